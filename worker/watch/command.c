#include "worker/watch/command.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/log.h"
#include "worker/watch/rank_search.h"

/* A command that ends so soon after its wrapper was killed together with it. */
#define KILLED_TOGETHER SECONDS(1)

struct wrapped_command {
    struct local_job *job;
    struct rank_search *search;
    struct process_life life;
    const char *log_folder; /* the wrapper's own, or NULL */
    size_t notices_printed;
    int64_t wrapper_lost_at;

    int64_t kill_at;              /* 0 unless it is being stopped */
    struct process_life *stopped; /* those that are yet to end */
    size_t stopped_count;
};

struct wrapped_command *command_create(struct local_job *job, const cJSON *orders)
{
    struct wrapped_command *command = xcalloc(1, sizeof *command);
    const char *notice = json_text(orders, "notice", NULL);
    pid_t pid = json_int(orders, "pid", 0);
    command->job = job;
    command->life = life_open(pid, geteuid());
    command->log_folder = json_text(orders, "log_folder", NULL);
    command->search = rank_search_create(job, pid, json_text(orders, "log_pattern", NULL), !notice);
    job->heading.command = text_dup(json_text(orders, "command", NULL));
    job->heading.hang_after = from_seconds(json_number(orders, "hang_after", 0));
    job->heading.stops = json_flag(orders, "stops");
    job->heading.wrappers = json_int(orders, "wrappers", 0);
    if (notice)
        local_job_notice(job, "%s", notice);
    return command;
}

void command_destroy(struct wrapped_command *command)
{
    if (!command)
        return;
    if (command->wrapper_lost_at && command->log_folder)
        file_remove_tree(command->log_folder);
    rank_search_destroy(command->search);
    life_close(&command->life);
    free(command->stopped);
    free(command);
}

void command_signalled(struct wrapped_command *command)
{
    command->job->heading.signalled |= !command->kill_at;
    command->job->has_news = true;
}

void command_ended(struct wrapped_command *command, int exit_status)
{
    command->job->heading.ended = true;
    command->job->heading.exit_status = exit_status;
}

void command_lost_wrapper(struct wrapped_command *command, int64_t now)
{
    command->wrapper_lost_at = now;
}

void command_take_board(struct wrapped_command *command, const struct handed_board *handed,
                        struct process_tree *tree, int64_t now)
{
    rank_search_take_board(command->search, handed, tree, now);
}

static void follow_without_wrapper(struct wrapped_command *command, int64_t now)
{
    const struct process_life *life = &command->life;
    life_poll(&command->life);
    if (!life->ending)
        return;
    if (now - command->wrapper_lost_at < KILLED_TOGETHER)
        command_signalled(command);
    command_ended(command, life->has_status ? shell_status(life->status) : -1);
}

static void signal_process(const struct process_life *life, int number)
{
    if (life_is(life, life->pid))
        kill(life->pid, number);
}

static void add_family(struct wrapped_command *command, const struct process_tree *tree,
                       const struct process_life *root)
{
    size_t count = 0;
    struct tree_entry *family =
        life_is(root, root->pid) ? process_tree_family(tree, root->pid, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        bool known = false;
        for (size_t k = 0; k < command->stopped_count; k++)
            known |= command->stopped[k].pid == family[i].pid;
        if (!known)
            *ARRAY_PUSH(command->stopped, command->stopped_count) =
                (struct process_life){family[i].pid, family[i].start, .pidfd = -1};
    }
    free(family);
}

/* They are known by descent, since torchrun gives each worker a session of its own. */
static void keep_stopping(struct wrapped_command *command, struct process_tree *tree, int64_t now)
{
    process_tree_refresh(tree, 0, now);
    for (size_t i = 0, count = command->stopped_count; i < count; i++) {
        struct process_life root = command->stopped[i];
        add_family(command, tree, &root);
    }
    size_t kept = 0;
    for (size_t i = 0; i < command->stopped_count; i++) {
        struct process_life *life = &command->stopped[i];
        life_poll(life);
        if (now >= command->kill_at)
            signal_process(life, SIGKILL);
        else if (!life->ending)
            command->stopped[kept++] = *life;
    }
    command->stopped_count = kept;
}

bool command_may_stop(const struct wrapped_command *command)
{
    return command->job->heading.stops && !command->kill_at && !command->job->heading.ended;
}

void command_stop(struct wrapped_command *command, struct process_tree *tree, int64_t now)
{
    command->kill_at = now + COMMAND_STOP_GRACE;
    process_tree_refresh(tree, 0, now);
    add_family(command, tree, &command->life);
    for (size_t i = 0; i < command->job->process_count; i++)
        add_family(command, tree, &command->job->processes[i]->life);
    for (size_t i = 0; i < command->stopped_count; i++) {
        signal_process(&command->stopped[i], SIGTERM);
        signal_process(&command->stopped[i], SIGCONT);
    }
}

void command_poll(struct wrapped_command *command, struct process_tree *tree, int64_t now)
{
    const struct local_job *job = command->job;
    if (command->wrapper_lost_at && !job->heading.ended)
        follow_without_wrapper(command, now);
    if (command->stopped_count)
        keep_stopping(command, tree, now);
    rank_search_poll(command->search, tree, command->wrapper_lost_at && command->log_folder, now);
    for (; command->notices_printed < job->heading.notices.count; command->notices_printed++)
        log_warn("%s", job->heading.notices.at[command->notices_printed]);
}

bool command_is_over(const struct wrapped_command *command)
{
    return command->job->heading.ended && !command->stopped_count;
}
