#include "worker/watch/local_job.h"

#include <stdlib.h>

#define LEAST_REPORT_GAP MILLISECONDS(200)
#define USUAL_REPORT_GAP (JOB_REPORT_PERIOD - MILLISECONDS(20)) /* ticks come early and late */
#define REPLACED_AFTER SECONDS(30)
/* After such a gap the job may have been suspended together with its watcher. */
#define LONGEST_POLL_GAP SECONDS(5)

enum {
    MAX_REPORT_VALUES = 400000,
    VALUES_OF_PART = 32, /* a rank, a communicator or a group */
    VALUES_OF_CALL = 9,
    VALUES_OF_PEER = 3,
};

struct local_job *local_job_create(const char *name, uid_t user)
{
    struct local_job *job = xcalloc(1, sizeof *job);
    text_copy(job->heading.job, sizeof job->heading.job, name);
    job->heading.exit_status = -1;
    job->user = user;
    return job;
}

void local_job_destroy(struct local_job *job)
{
    if (!job)
        return;
    for (size_t i = 0; i < job->process_count; i++)
        job_process_destroy(job->processes[i]);
    free(job->processes);
    fault_counts_free(&job->faults_before);
    job_report_free(&job->heading);
    free(job);
}

struct job_process *local_job_find(const struct local_job *job, pid_t pid)
{
    for (size_t i = job->process_count; i-- > 0;)
        if (life_is(&job->processes[i]->life, pid))
            return job->processes[i];
    return NULL;
}

void local_job_remove(struct local_job *job, struct job_process *process)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->process_count; i++)
        if (job->processes[i] != process)
            job->processes[kept++] = job->processes[i];
    job->process_count = kept;
    job_process_destroy(process);
}

static void notice_too_many(struct local_job *job)
{
    local_job_notice(job,
                     "Some ranks are left out: a host reports at most %d, and fewer if they have "
                     "very many communicators.",
                     MAX_REPORTED_RANKS);
}

struct job_process *local_job_add(struct local_job *job, pid_t pid, int64_t now)
{
    for (size_t i = 0; i < job->process_count && job->process_count == MAX_REPORTED_RANKS; i++)
        if (job->processes[i]->gone_at)
            local_job_remove(job, job->processes[i]);
    if (job->process_count == MAX_REPORTED_RANKS) {
        notice_too_many(job);
        return NULL;
    }
    struct job_process *process = job_process_create(pid, job->user, now);
    *ARRAY_PUSH(job->processes, job->process_count) = process;
    return process;
}

void local_job_notice(struct local_job *job, const char *format, ...)
{
    struct strings *notices = &job->heading.notices;
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    if (notices->count < MAX_JOB_NOTICES && !strings_contain(notices, buf_text(&text)))
        strings_add(notices, buf_text(&text));
    buf_free(&text);
}

void local_job_take_board(struct local_job *job, struct job_process *process,
                          const struct handed_board *handed, int64_t now)
{
    if (!process) {
        board_detach(handed->board);
    } else if (handed->board) {
        job_process_take_board(process, handed->board, handed->file, now);
    } else {
        process->unseen = true;
        local_job_notice(job,
                         "The job's plug-in is of another release than its pgworker, which is %s, "
                         "so its calls cannot be read.",
                         PGSTORE_VERSION);
    }
}

static void notice_sight(struct local_job *job, const struct job_process *process)
{
    enum board_sight sight =
        process->view ? board_view_process(process->view).sight : BOARD_SEES_KERNELS;
    if (sight == BOARD_SEES_CALLS)
        local_job_notice(
            job, "Only calls are seen and not their kernels, so a stuck GPU, deadlock, stall or "
                 "slowdown can go unnoticed, also by --on-hang. Either NCCL is older than 2.28, "
                 "/dev/shm is too small, PGSTORE_WATCH_EVENTS says so, or NCCL misreports kernels "
                 "for the job's calls.");
    else if (sight == BOARD_SEES_NOTHING)
        local_job_notice(
            job,
            "The plug-in has gone quiet in a process, as it does with over %d communicators open.",
            BOARD_GROUPS);
}

static bool poll_lives(struct local_job *job, int64_t now)
{
    bool any_ended = false;
    for (size_t i = 0; i < job->process_count; i++)
        any_ended |= job_process_poll_life(job->processes[i], now);
    return any_ended;
}

static void drop_replaced(struct local_job *job, int64_t now)
{
    int64_t newest = job->process_count ? job->processes[job->process_count - 1]->seen_at : 0;
    for (size_t i = job->process_count; i-- > 0;) {
        struct job_process *process = job->processes[i];
        if (process->gone_at && (process->reported_gone || job->released) &&
            process->gone_at < newest && now - process->gone_at > REPLACED_AFTER)
            local_job_remove(job, process);
    }
}

void local_job_poll(struct local_job *job, struct process_tree *tree, struct mask *mask,
                    int64_t now)
{
    /* One that was looked at early in the pass may have gone before one that was found gone. */
    if (poll_lives(job, now))
        poll_lives(job, now);
    for (size_t i = 0; i < job->process_count && !job->released; i++) {
        if (job->polled_at && now - job->polled_at > LONGEST_POLL_GAP)
            job->processes[i]->moved_at = now;
        job->has_news |= job_process_poll(job->processes[i], tree, mask, now);
        notice_sight(job, job->processes[i]);
    }
    job->polled_at = now;
    drop_replaced(job, now);
}

bool local_job_has_unseen_end(const struct local_job *job)
{
    struct pollset living = {0};
    for (size_t i = 0; i < job->process_count; i++)
        life_watch(&job->processes[i]->life, &living);
    bool any = living.count && poll(living.at, living.count, 0) > 0;
    free(living.at);
    return any;
}

int64_t local_job_gone_at(const struct local_job *job)
{
    int64_t last = 0;
    for (size_t i = 0; i < job->process_count; i++) {
        if (!job->processes[i]->gone_at)
            return 0;
        last = MAX_OF(last, job->processes[i]->gone_at);
    }
    return last;
}

static void order_calls(struct job_process *process, const cJSON *list, bool recall)
{
    const cJSON *item;
    size_t index;
    cJSON_ArrayForEach(item, list)
        if (job_process_has_rank(process, json_text(item, "id", ""), &index))
            board_view_order(process->view, index, json_text(item, "communicator", ""), recall);
}

void local_job_take_order(struct local_job *job, const cJSON *order)
{
    for (size_t i = 0, index; i < job->process_count; i++) {
        struct job_process *process = job->processes[i];
        const cJSON *id;
        process->inspected = false;
        cJSON_ArrayForEach(id, json_get(order, "inspect"))
            process->inspected |=
                cJSON_IsString(id) && job_process_has_rank(process, id->valuestring, &index);
        if (!process->view)
            continue;
        board_view_clear_order(process->view);
        order_calls(process, json_get(order, "trace"), false);
        order_calls(process, json_get(order, "recall"), true);
    }
    job->has_news = true;
}

bool local_job_report_is_due(const struct local_job *job, int64_t now)
{
    if (job->released || job->end_reported)
        return false;
    return job->heading.ended ||
           now - job->reported_at >= (job->has_news ? LEAST_REPORT_GAP : USUAL_REPORT_GAP);
}

/* At least as many as its JSON has, without traces. */
static size_t count_values(const struct watched_rank *rank)
{
    size_t count = VALUES_OF_PART * (1 + rank->communicator_count);
    for (size_t i = 0; rank->state && i < rank->state->group_count; i++) {
        const struct group_state *group = &rank->state->groups[i];
        count += VALUES_OF_PART + VALUES_OF_CALL * (group->pending_count + group->finished_count) +
                 VALUES_OF_PEER * group->peer_count;
    }
    return count;
}

/* The daemon would close the connection, which other users' jobs share. */
static void cut_to_limits(struct local_job *job, struct job_report *report)
{
    size_t values = 0, kept = 0;
    while (kept < MIN_OF(report->rank_count, MAX_REPORTED_RANKS) &&
           values + count_values(&report->ranks[kept]) <= MAX_REPORT_VALUES)
        values += count_values(&report->ranks[kept++]);
    if (kept < report->rank_count)
        notice_too_many(job);
    while (kept < report->rank_count)
        watched_rank_free(&report->ranks[--report->rank_count]);
    for (struct watched_rank *rank = report->ranks; rank < report->ranks + kept; rank++)
        for (size_t i = 0; i < rank->communicator_count; i++) {
            struct communicator_use *use = &rank->communicators[i];
            if (values + VALUES_OF_CALL * use->trace_count > MAX_REPORT_VALUES)
                use->trace_count = 0;
            values += VALUES_OF_CALL * use->trace_count;
        }
}

static void notice_local_waits(struct local_job *job, const struct job_report *report)
{
    bool any = false;
    for (const struct watched_rank *rank = report->ranks; rank < report->ranks + report->rank_count;
         rank++)
        for (size_t i = 0; i < rank->communicator_count; i++)
            any |= rank->communicators[i].local_waits;
    if (any)
        local_job_notice(job, "NCCL does not time the waits in trees and NVLS. In communicators "
                              "that use them between hosts, a straggler is only seen among its own "
                              "host's ranks. With NCCL_ALGO=Ring it is seen among all.");
}

cJSON *local_job_report(struct local_job *job, const struct fault_counts *faults, int64_t now)
{
    struct job_report report = job->heading;
    struct early_call_lists early = {0};
    report.clock = now;
    for (size_t i = 0; i < job->process_count; i++)
        job_process_report(job->processes[i], &report, &early, now);
    hidden_waits_reveal(&early);
    notice_local_waits(job, &report);
    cut_to_limits(job, &report);
    report.notices = job->heading.notices;
    fault_counts_report(faults, &job->faults_before, &report);

    cJSON *message = json_object();
    json_add_text(message, "type", "job");
    job_report_to_json(&report, message);
    job->reported_at = now;
    job->end_reported = report.ended;
    job->has_news = job->waiting = false;
    for (size_t i = 0; i < report.rank_count; i++)
        job->waiting |= report.ranks[i].state != NULL;

    report.command = NULL; /* these two are the heading's */
    report.notices = (struct strings){0};
    job_report_free(&report);
    return message;
}
