/* A launcher gives each rank's process RANK and LOCAL_RANK, and that process's children inherit
 * them. So a rank is a process in which the two differ from its parent's. It may be a script that
 * runs one Python after another, and then stands for whichever is running.
 *
 * Such a process is only a candidate. It gives way to any process beneath it that begins to create
 * a communicator, and it was a launcher if another candidate turns up there: some clusters put the
 * host's number in the RANK of torchrun itself. Either way it is never a candidate again, or it
 * would take the place of a rank that has died. */
#include "worker/watch/rank_search.h"

#include <libgen.h>
#include <stdlib.h>

#include "proto/util/units.h"
#include "worker/backend/nccl_file.h"
#include "worker/watch/log_file.h"

#define SEARCH_PERIOD MILLISECONDS(500)
#define MAPS_PERIOD SECONDS(10)
#define BOARD_LIMIT SECONDS(2) /* the plug-in hands it over before NCCL logs the end of an init */

enum {
    MAX_LOGS = 2 * MAX_REPORTED_RANKS,
    MAX_DEPTH = 64,
    LINES_AT_A_TIME = 4096,
};

struct followed_log {
    struct tree_entry process;
    struct log_file file;
    struct init_log content;
    int64_t completed_at;
};

struct rank_search {
    struct local_job *job;
    pid_t command;
    const char *log_pattern;
    bool has_plugin;
    int64_t started, next_search, next_maps; /* the first on the wall clock */
    struct followed_log **logs;
    size_t log_count;
    struct tree_entry *retired; /* no longer candidates */
    size_t retired_count;
};

/* One of the command's processes, during a search. */
struct family_member {
    struct tree_entry entry;
    struct family_member *parent;
    int rank, local_rank;
    bool in_nccl; /* it, or one above it */
    bool is_candidate;
    pid_t python;
};

struct rank_search *rank_search_create(struct local_job *job, pid_t command,
                                       const char *log_pattern, bool has_plugin)
{
    struct rank_search *search = xcalloc(1, sizeof *search);
    *search = (struct rank_search){job, command, log_pattern, has_plugin, clock_wall()};
    return search;
}

static void drop_log(struct rank_search *search, size_t index)
{
    struct followed_log *log = search->logs[index];
    log_file_close(&log->file);
    init_log_free(&log->content);
    free(log);
    search->logs[index] = search->logs[--search->log_count];
}

void rank_search_destroy(struct rank_search *search)
{
    while (search->log_count)
        drop_log(search, 0);
    free(search->logs);
    free(search->retired);
    free(search);
}

static bool is_same(const struct tree_entry *a, const struct tree_entry *b)
{
    return b && a->pid == b->pid && a->start == b->start;
}

static bool is_retired(const struct rank_search *search, const struct tree_entry *entry)
{
    for (size_t i = 0; i < search->retired_count; i++)
        if (is_same(&search->retired[i], entry))
            return true;
    return false;
}

static void retire(struct rank_search *search, const struct tree_entry *entry)
{
    if (entry && !is_retired(search, entry))
        *ARRAY_PUSH(search->retired, search->retired_count) = *entry;
}

static void retire_ancestors(struct rank_search *search, const struct process_tree *tree, pid_t pid)
{
    const struct tree_entry *entry = process_tree_find(tree, pid);
    for (int depth = 0; entry && entry->pid != search->command && depth < MAX_DEPTH; depth++)
        retire(search, entry = process_tree_find(tree, entry->parent));
}

static int number_in(const struct buf *environment, const char *name)
{
    const char *text = proc_variable(environment, name);
    struct error ignored;
    int64_t number;
    return text && units_parse_integer(text, 0, INT32_MAX, &number, &ignored) == 0 ? (int)number
                                                                                   : -1;
}

static void read_ranks(struct family_member *member)
{
    struct buf environment = {0};
    proc_read_file(member->entry.pid, "environ", &environment);
    member->rank = number_in(&environment, "RANK");
    member->local_rank = number_in(&environment, "LOCAL_RANK");
    buf_free(&environment);
}

static bool is_python(pid_t pid)
{
    char *program = proc_read_link(pid, "exe");
    bool found = program && starts_with(basename(program), "python");
    free(program);
    return found;
}

/* By the name that it was started with, since a virtual environment's Python is a link. */
static void find_python_folder(struct job_process *process, pid_t pid)
{
    struct buf line = {0};
    proc_read_file(pid, "cmdline", &line);
    char *program = *buf_text(&line) == '/' ? xstrdup(line.data) : proc_read_link(pid, "exe");
    text_replace(&process->python_folder, program ? dirname(program) : NULL);
    free(program);
    buf_free(&line);
}

/* The process takes over the id of the candidate that stood for its rank. */
static void replace_candidate(struct rank_search *search, struct job_process *process,
                              const struct process_tree *tree)
{
    struct local_job *job = search->job;
    for (size_t i = job->process_count; i-- > 0;) {
        struct job_process *other = job->processes[i];
        if (other->in_nccl || other->gone_at || other->launcher_rank != process->launcher_rank)
            continue;
        process->serial = other->serial;
        retire(search, process_tree_find(tree, other->life.pid));
        local_job_remove(job, other);
    }
}

/* NULL if the job has too many. */
static struct job_process *enter_nccl(struct rank_search *search, pid_t pid,
                                      const struct handed_board *handed, struct process_tree *tree,
                                      int64_t now)
{
    struct job_process *process = local_job_find(search->job, pid);
    if (!process && (process = local_job_add(search->job, pid, now))) {
        struct family_member member = {{pid}};
        read_ranks(&member);
        process->launcher_rank = member.rank;
        process->unseen = !search->has_plugin;
    }
    if (handed)
        local_job_take_board(search->job, process, handed, now);
    if (!process || process->in_nccl)
        return process;
    process->in_nccl = true;
    process->python = 0;
    find_python_folder(process, pid);
    if (!process_tree_find(tree, pid))
        process_tree_refresh(tree, 0, now);
    retire_ancestors(search, tree, pid);
    replace_candidate(search, process, tree);
    search->next_search = 0;
    return process;
}

void rank_search_take_board(struct rank_search *search, const struct handed_board *handed,
                            struct process_tree *tree, int64_t now)
{
    enter_nccl(search, handed->pid, handed, tree, now);
}

static void open_log(struct rank_search *search, const struct tree_entry *entry)
{
    for (size_t i = 0; i < search->log_count; i++)
        if (is_same(&search->logs[i]->process, entry))
            return;
    if (!search->log_pattern || search->log_count == MAX_LOGS)
        return;
    struct followed_log log = {*entry};
    char *path = nccl_log_path(search->log_pattern, entry->pid);
    if (log_file_open(&log.file, path, search->started)) {
        struct followed_log *kept = xcalloc(1, sizeof *kept);
        *kept = log;
        *ARRAY_PUSH(search->logs, search->log_count) = kept;
    }
    free(path);
}

static void notice_version(struct local_job *job, struct job_process *process, int version)
{
    if (!version || version >= FIRST_WATCHABLE_NCCL || process->view)
        return;
    process->unseen = true;
    local_job_notice(job,
                     "The job's calls cannot be seen: it has NCCL %d.%d.%d, and that takes 2.26.",
                     version / 10000, version / 100 % 100, version % 100);
}

static void apply_log(struct rank_search *search, struct followed_log *log,
                      struct job_process *process, int64_t now)
{
    process->log = &log->content;
    notice_version(search->job, process, log->content.version);
    if (log->content.completed && !log->completed_at)
        log->completed_at = now;
    if (process->view || process->unseen || !log->completed_at ||
        now - log->completed_at < BOARD_LIMIT)
        return;
    process->unseen = true;
    local_job_notice(search->job, "The job's calls cannot be seen: its NCCL has created a "
                                  "communicator without the plug-in reporting it.");
}

static struct job_process *owner_of(const struct rank_search *search,
                                    const struct followed_log *log)
{
    for (size_t i = 0; i < search->job->process_count; i++)
        if (search->job->processes[i]->log == &log->content)
            return search->job->processes[i];
    return NULL;
}

/* False once it is of no more use. */
static bool follow_log(struct rank_search *search, struct followed_log *log,
                       struct process_tree *tree, int64_t now)
{
    const char *line;
    bool moved = false;
    for (int i = 0; i < LINES_AT_A_TIME && (line = log_file_next(&log->file)); i++) {
        if (log->file.skipped) /* perhaps the end of an init */
            log->content.count = 0;
        log->file.skipped = false;
        moved |= init_log_take_line(&log->content, line);
    }
    struct job_process *process = owner_of(search, log);
    bool lives = is_same(&log->process, process_tree_find(tree, log->process.pid));
    if (!process && lives && log->content.begun)
        process = enter_nccl(search, log->process.pid, NULL, tree, now);
    if (process && moved)
        process->moved_at = now;
    if (process)
        apply_log(search, log, process, now);
    return process || lives;
}

static void examine(struct rank_search *search, struct family_member *member,
                    const struct process_tree *tree)
{
    const struct family_member *parent = member->parent;
    const struct job_process *known = local_job_find(search->job, member->entry.pid);
    open_log(search, &member->entry);
    member->in_nccl = (parent && parent->in_nccl) || (known && known->in_nccl);
    if (member->in_nccl)
        return;
    read_ranks(member);
    member->is_candidate = member->rank >= 0 && (!parent || parent->rank != member->rank ||
                                                 parent->local_rank != member->local_rank);
    if (member->is_candidate)
        retire_ancestors(search, tree, member->entry.pid);
    struct family_member *top = member;
    while (top && !top->is_candidate)
        top = top->parent;
    if (top && !top->python && member->rank == top->rank && is_python(member->entry.pid))
        top->python = member->entry.pid;
}

static bool has_living_rank(const struct local_job *job, int rank)
{
    for (size_t i = 0; i < job->process_count; i++)
        if (!job->processes[i]->gone_at && job->processes[i]->launcher_rank == rank)
            return true;
    return false;
}

static void settle(struct rank_search *search, const struct family_member *member, int64_t now)
{
    struct local_job *job = search->job;
    struct job_process *process = local_job_find(job, member->entry.pid);
    if (process && (process->in_nccl || process->gone_at))
        return;
    if (member->in_nccl || is_retired(search, &member->entry)) {
        if (process)
            local_job_remove(job, process);
        return;
    }
    if (!member->is_candidate)
        return;
    if (!process && has_living_rank(job, member->rank))
        retire(search, &member->entry);
    else if (!process)
        process = local_job_add(job, member->entry.pid, now);
    if (!process)
        return;
    process->launcher_rank = member->rank;
    process->unseen |= !search->has_plugin;
    if (member->python && member->python != process->python)
        find_python_folder(process, member->python);
    process->python = member->python;
}

static void search_family(struct rank_search *search, const struct process_tree *tree, int64_t now)
{
    size_t count, kept = 0;
    for (size_t i = 0; i < search->retired_count; i++)
        if (is_same(&search->retired[i], process_tree_find(tree, search->retired[i].pid)))
            search->retired[kept++] = search->retired[i];
    search->retired_count = kept;

    struct tree_entry *entries = process_tree_family(tree, search->command, &count);
    struct family_member *family = xcalloc(count + 1, sizeof *family);
    for (size_t i = 0, parent = 0; i < count; i++) {
        while (parent < i && entries[parent].pid != entries[i].parent)
            parent++;
        family[i] = (struct family_member){entries[i], parent < i ? &family[parent] : NULL};
        examine(search, &family[i], tree);
    }
    for (size_t i = 0; i < count; i++)
        settle(search, &family[i], now);
    free(family);
    free(entries);
}

/* Where there is no log. A wheel's library has no version in its name. */
static void look_for_old_library(struct local_job *job, struct job_process *process)
{
    struct buf maps = {0};
    proc_read_file(process->python ? process->python : process->life.pid, "maps", &maps);
    const char *name = strstr(buf_text(&maps), "/libnccl.so.");
    if (name)
        notice_version(job, process, init_log_parse_version(name + strlen("/libnccl.so.")));
    buf_free(&maps);
}

void rank_search_poll(struct rank_search *search, struct process_tree *tree, bool trims_logs,
                      int64_t now)
{
    if (now >= search->next_search) {
        process_tree_refresh(tree, 0, now);
        search_family(search, tree, now);
        search->next_search = now + SEARCH_PERIOD;
    }
    for (size_t i = search->log_count; i-- > 0;)
        if (!follow_log(search, search->logs[i], tree, now))
            drop_log(search, i);
        else if (trims_logs)
            log_file_trim(&search->logs[i]->file);
    if (now < search->next_maps)
        return;
    for (size_t i = 0; i < search->job->process_count; i++) {
        struct job_process *process = search->job->processes[i];
        if (!process->in_nccl && !process->unseen && !process->gone_at)
            look_for_old_library(search->job, process);
    }
    search->next_maps = now + MAPS_PERIOD;
}
