/* Reports only update the roster. A review, a few times a second, then looks for hardware faults,
 * mismatched calls, deaths and hangs, in that order. Stragglers and slow communicators take longer
 * to show, and are looked for less often. */
#include "daemon/watch/job.h"

#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "daemon/watch/deaths.h"
#include "daemon/watch/figures.h"
#include "daemon/watch/job_state.h"
#include "daemon/watch/mismatches.h"
#include "daemon/watch/numbering.h"
#include "daemon/watch/slow_communicators.h"

#define REVIEW_PERIOD MILLISECONDS(250)
#define SLOW_REVIEW_PERIOD SECONDS(1)
/* Keeps a large job's reviews to a small share of the daemon's time. */
#define REVIEW_PERIOD_PER_RANK MICROSECONDS(50)
/* For the wrappers that a launcher has yet to start, after the others have ended. */
#define LATE_WRAPPERS SECONDS(10)
/* For silent watchers: once the others have ended, and otherwise. */
#define LAST_REPORTS_WITHIN SECONDS(10)
#define LOST_AFTER SECONDS(60)
/* While ranks arrive. */
#define SAVE_PERIOD SECONDS(2)

enum {
    MOST_PROVED = 32,
    LONGEST_LIMIT_S = 1000000,
};

struct job *job_create(const struct topology *topology, int64_t now)
{
    struct job *job = xcalloc(1, sizeof *job);
    *job = (struct job){.roster.topology = topology, .began = now, .now = now, .exit_status = -1};
    return job;
}

void job_destroy(struct job *job)
{
    if (!job)
        return;
    standstill_free(&job->standstill);
    stragglers_free(&job->stragglers);
    roster_free(&job->roster);
    findings_free(&job->proved);
    findings_free(&job->hardware);
    findings_free(&job->slow);
    findings_free(&job->findings);
    strings_free(&job->restored_hosts);
    free(job->stages);
    free(job->last_fact);
    free(job);
}

/* A hang or a slowdown that still holds will be found again. */
void job_restore(struct job *job, const struct result *saved)
{
    for (size_t i = 0; i < saved->findings.count; i++) {
        const struct finding *finding = &saved->findings.at[i];
        if (finding->severity == SEVERITY_FAIL && !json_flag(finding->details, PROVISIONAL))
            *ARRAY_PUSH(job->proved.at, job->proved.count) = finding_copy(finding);
    }
    findings_append(&job->findings, &saved->findings);
    if (saved->watch && saved->watch->hang_after > 0 && saved->watch->hang_after < LONGEST_LIMIT_S)
        job->standstill.longest = from_seconds(saved->watch->hang_after / LIMIT_OVER_LONGEST);
    job->restored = true;
    job->restored_size = saved->world_size;
    strings_add_all(&job->restored_hosts, &saved->tested);
}

struct job_part *job_part(struct job *job, const char *watcher, const char *host, int64_t now)
{
    struct job_part *part = map_get_text(&job->roster.parts, watcher);
    if (part || map_count(&job->roster.parts) >= MAX_JOB_PARTS)
        return part;
    part = xcalloc(1, sizeof *part);
    *part = (struct job_part){xstrdup(host), map_count(&job->roster.parts) + 1, .began_at = now,
                              .heard_at = now};
    map_put_text(&job->roster.parts, watcher, part);
    return part;
}

void job_part_left(struct job *job, struct job_part *part)
{
    part->left = true;
    if (!part->report.ended)
        roster_drop_ranks(&job->roster, part);
}

/* A host has one standing worker, so an earlier one's share is over. */
static void replace_earlier_parts(struct job *job, const struct job_part *part)
{
    MAP_FOREACH(entry, &job->roster.parts) {
        struct job_part *other = map_value(entry);
        if (other != part && streq(other->host, part->host) && !other->left)
            job_part_left(job, other);
    }
}

void job_take_report(struct job *job, struct job_part *part, struct job_report *report, int64_t now)
{
    if (*report->user && !*part->report.job)
        replace_earlier_parts(job, part);
    job->standstill.hang_after = MAX_OF(job->standstill.hang_after, report->hang_after);
    job->wrappers = MAX_OF(job->wrappers, report->wrappers);
    if (report->ended && job->exit_status <= 0 && report->exit_status >= 0)
        job->exit_status = report->exit_status;
    roster_take_report(&job->roster, part, report, now);
}

static bool is_named(const struct findings *findings, enum finding_kind kind, int number)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].kind == kind && ranks_contain(&findings->at[i].ranks, number))
            return true;
    return false;
}

static void review_hardware(struct job *job)
{
    for (size_t i = 0; i < job->roster.size && job->hardware.count < MOST_PROVED; i++) {
        const struct job_rank *rank = job->roster.ranks[i];
        const struct xid *xid = accuse_fatal_xid(rank);
        if (!xid || is_named(&job->hardware, FINDING_HARDWARE, rank->number))
            continue;
        struct buf evidence = {0};
        buf_printf(&evidence, "GPU %s of %s had Xid %d (%s) during the job", xid->pci,
                   rank->part->host, xid->number, xid_spec_of(xid)->meaning);
        accuse(&job->roster, &job->hardware,
               (struct finding_draft){
                   FINDING_HARDWARE, SEVERITY_FAIL, SCOPE_HOST, ONE_RANK(rank->position),
                   .part = PART_GPU, .confirmed = true,
                   .advice = "Drain the host. `pgctl run node` on it says what it needs."},
               &evidence);
    }
}

static void review(struct job *job, bool final, int64_t now)
{
    struct roster *roster = &job->roster;
    numbering_settle(roster, false, now);
    review_hardware(job);
    size_t proved = job->proved.count;
    mismatches_review(roster, &job->proved, final, now);
    job->out_of_step |= job->proved.count > proved;
    /* Deaths come first, so that the hang which follows one is not reported in its place. */
    standstill_check_movement(&job->standstill);
    deaths_review(&job->deaths, roster, &job->standstill, &job->proved, final, now);
    numbering_settle(roster, final, now);
    /* A job that was cancelled only in part hangs like any other. */
    standstill_review(&job->standstill, roster,
                      job->deaths.pending || (job->deaths.explained && !job->deaths.cancelled),
                      now);
    if (job->standstill.fact && !job->deaths.pending && !job->deaths.explained)
        text_replace(&job->last_fact, job->standstill.fact);
    else if (job->standstill.account.count == 0 && !job->deaths.explained)
        text_replace(&job->last_fact, NULL);
    while (job->proved.count > MOST_PROVED)
        findings_remove(&job->proved, MOST_PROVED / 2);

    bool ending = job->deaths.pending || job->deaths.explained;
    if (now >= job->next_slow_review && !ending) {
        job->next_slow_review = now + SLOW_REVIEW_PERIOD;
        stragglers_review(&job->stragglers, roster, now);
        figures_note(&job->history, roster, now);
    }
    if (now >= job->next_window && !ending) {
        job->next_window = now + TRANSFER_WINDOW;
        slow_communicators_review(roster, &job->slow);
        job_note_stages(job);
    }
}

bool job_review(struct job *job, int64_t now)
{
    job->now = now;
    if (now < job->next_review)
        return false;
    job->next_review = now + REVIEW_PERIOD + (int64_t)job->roster.size * REVIEW_PERIOD_PER_RANK;
    /* Until its watchers are back, a restarted daemon knows no better than it did. */
    if (job->restored &&
        (map_count(&job->roster.parts) == 0 || now - job->began < PART_SILENT_AFTER))
        return false;
    review(job, false, now);
    bool grown = job->roster.size != job->saved_size &&
                 (!job->saved_size || now - job->saved_at >= SAVE_PERIOD);
    int64_t limit = standstill_limit(&job->standstill);
    if (!job_collect_findings(job) && !grown && limit <= job->saved_limit)
        return false;
    job->saved_size = job->roster.size;
    job->saved_limit = limit;
    job->saved_at = now;
    return true;
}

void job_conclude(struct job *job, int exit_status, int64_t now)
{
    job->now = now;
    job->concluded = true;
    if (job->exit_status <= 0 && exit_status >= 0)
        job->exit_status = exit_status;
    review(job, true, now);
    bool signalled = false;
    MAP_FOREACH(entry, &job->roster.parts)
        signalled |= ((const struct job_part *)map_value(entry))->report.signalled;
    if (job->exit_status == 0 && !signalled &&
        !findings_have(&job->standstill.account, FINDING_MISMATCH, SEVERITY_NOTE))
        standstill_withdraw(&job->standstill);
    job_collect_findings(job);
}

static void add_requests(cJSON **order, const char *key, const struct job_rank *rank, bool recall)
{
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct membership *member = rank->memberships[i];
        if (recall ? !member->recalled : !member->traced || member->recalled)
            continue;
        *order = *order ? *order : json_object();
        cJSON *list = json_get(*order, key),
              *request = json_add_object(list ? list : json_add_array(*order, key), NULL);
        json_add_text(request, "id", rank->seen.id);
        json_add_text(request, "communicator", member->use.name);
    }
}

cJSON *job_take_order(struct job *job, struct job_part *part)
{
    /* Only a review changes it. */
    if (part->ordered_until == job->next_review)
        return NULL;
    part->ordered_until = job->next_review;
    cJSON *order = NULL;
    for (size_t i = 0; i < part->rank_count; i++) {
        const struct job_rank *rank = part->ranks[i];
        add_requests(&order, "trace", rank, false);
        add_requests(&order, "recall", rank, true);
        if (!rank->inspected)
            continue;
        order = order ? order : json_object();
        cJSON *list = json_get(order, "inspect");
        json_add_text(list ? list : json_add_array(order, "inspect"), NULL, rank->seen.id);
    }
    if (!order && !part->order)
        return NULL;
    struct buf text = {0};
    if (order)
        json_print(&text, order);
    bool same = streq(text.data, part->order);
    free(part->order);
    part->order = text.data;
    if (same)
        cJSON_Delete(order);
    return same ? NULL : order ? order : json_object();
}

void job_forget_order(struct job_part *part)
{
    text_replace(&part->order, "");
    part->ordered_until = -1;
}

/* A launcher may yet restart a job that has lost a rank, so that gets the whole limit. */
bool job_must_stop(const struct job *job)
{
    const struct standstill *standstill = &job->standstill;
    if (job->out_of_step || findings_have(&standstill->account, FINDING_MISMATCH, SEVERITY_NOTE))
        return true;
    return standstill->overdue &&
           (standstill->failed || (job->deaths.explained && !job->deaths.cancelled));
}

void job_stopped(struct job *job)
{
    job->deaths.stopped = true;
}

/* Where no launcher says how many it starts, the communicators show that some are missing. A
 * standing worker has waited already when it reports an end. */
static bool lacks_wrappers(const struct job *job)
{
    if (job->wrappers > 0)
        return map_count(&job->roster.parts) < (size_t)job->wrappers;
    size_t ranks = 0;
    MAP_FOREACH(entry, &job->roster.parts) {
        const struct job_part *part = map_value(entry);
        if (*part->report.user)
            return false;
        ranks += part->rank_count;
    }
    MAP_FOREACH(entry, &job->roster.communicators)
        if ((size_t)((const struct job_communicator *)map_value(entry))->size > ranks)
            return true;
    return false;
}

bool job_is_over(const struct job *job, int64_t now)
{
    size_t parts = map_count(&job->roster.parts), ended = 0;
    int64_t last_end = job->began, last_heard = job->began;
    MAP_FOREACH(entry, &job->roster.parts) {
        const struct job_part *part = map_value(entry);
        ended += part->report.ended;
        if (part->report.ended)
            last_end = MAX_OF(last_end, part->ended_at);
        else
            last_heard = MAX_OF(last_heard, part->heard_at);
    }
    if (ended > 0 && ended == parts)
        return job->restored ? now - job->began >= PART_SILENT_AFTER
                             : !lacks_wrappers(job) || now - last_end >= LATE_WRAPPERS;
    return now - last_heard >= (ended > 0 ? LAST_REPORTS_WITHIN : LOST_AFTER);
}

const struct findings *job_findings(const struct job *job)
{
    return &job->findings;
}
