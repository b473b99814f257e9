#include <stdlib.h>

#include "daemon/watch/job_state.h"
#include "daemon/watch/late_ranks.h"
#include "daemon/watch/numbering.h"
#include "proto/model/verdict.h"
#include "proto/plan/hostlist.h"

enum {
    MOST_NOTICES = 8
};

void job_note_stages(struct job *job)
{
    char *stages = late_ranks_describe_stages(&job->roster);
    if (stages) {
        free(job->stages);
        job->stages = stages;
    }
}

static bool same_fault(const struct finding *a, const struct finding *b)
{
    return finding_same_fault(a, b) && a->severity == b->severity && a->scope == b->scope &&
           a->ranks.count == b->ranks.count && ranks_contain_all(&a->ranks, &b->ranks);
}

/* Calls out of step end in a hang sooner or later, and the ranks' other communicators follow. */
static bool is_covered(const struct findings *all, const struct finding *finding)
{
    for (const struct finding *known = all->at; known < all->at + all->count; known++)
        if (known->kind == FINDING_MISMATCH ||
            (same_fault(known, finding) &&
             (known->kind == FINDING_DEAD || streq(known->evidence, finding->evidence))))
            return true;
    return false;
}

static void add_failures(const struct job *job, struct findings *all)
{
    for (size_t i = 0; i < job->proved.count; i++)
        if (!is_covered(all, &job->proved.at[i]))
            *ARRAY_PUSH(all->at, all->count) = finding_copy(&job->proved.at[i]);
    const struct findings *account = &job->standstill.account;
    for (size_t i = 0; job->standstill.failed && i < account->count; i++) {
        if (is_covered(all, &account->at[i]))
            continue;
        struct finding *copy = ARRAY_PUSH(all->at, all->count);
        *copy = finding_copy(&account->at[i]);
        if (job->concluded)
            continue;
        copy->details = copy->details ? copy->details : json_object();
        json_add_flag(copy->details, PROVISIONAL, true);
    }
}

/* One cause is one finding: a GPU's own error makes its rank's failure the host's. */
static void add_hardware(const struct job *job, struct findings *all)
{
    for (const struct finding *error = job->hardware.at;
         error < job->hardware.at + job->hardware.count; error++) {
        struct finding *symptom = NULL;
        for (size_t i = 0; i < all->count; i++)
            if (all->at[i].hosts.count == 1 && finding_kinds[all->at[i].kind].may_exclude &&
                ranks_overlap(&all->at[i].ranks, &error->ranks))
                symptom = &all->at[i];
        if (!symptom) {
            *ARRAY_PUSH(all->at, all->count) = finding_copy(error);
        } else if (!symptom->confirmed) {
            symptom->scope = SCOPE_HOST;
            symptom->confirmed = true;
            finding_add_evidence(symptom, error->evidence);
            text_replace(&symptom->advice, error->advice);
        }
    }
}

static void list_hosts(const struct job *job, struct strings *hosts)
{
    struct map seen = {0};
    MAP_FOREACH(entry, &job->roster.parts) {
        struct job_part *part = map_value(entry);
        if (!map_put_text(&seen, part->host, part))
            strings_add(hosts, part->host);
    }
    map_clear(&seen, NULL);
    strings_sort(hosts);
}

/* One cause on all of several hosts is no host's. */
static void excuse_common_cause(const struct job *job, struct findings *all)
{
    struct strings hosts = {0};
    if (job->hardware.count > 1)
        list_hosts(job, &hosts);
    bool several = hosts.count > 1;
    for (size_t i = 0; i < job->hardware.count; i++)
        strings_remove_all(&hosts, &job->hardware.at[i].hosts);
    for (size_t i = 0; several && hosts.count == 0 && i < all->count; i++) {
        all->at[i].scope = SCOPE_JOB;
        all->at[i].confirmed = false;
    }
    strings_free(&hosts);
}

bool job_collect_findings(struct job *job)
{
    struct findings all = {0};
    add_failures(job, &all);
    add_hardware(job, &all);
    excuse_common_cause(job, &all);
    findings_append(&all, &job->stragglers.findings);
    findings_append(&all, &job->slow);
    findings_append(&all, &job->stragglers.past);
    bool changed = all.count != job->findings.count;
    for (size_t i = 0; !changed && i < all.count; i++)
        changed = !same_fault(&all.at[i], &job->findings.at[i]) ||
                  !json_get(all.at[i].details, "stack") !=
                      !json_get(job->findings.at[i].details, "stack");
    findings_free(&job->findings);
    job->findings = all;
    return changed;
}

static void note(struct map *notices, const char *text, const char *host)
{
    struct strings *hosts = map_get_text(notices, text);
    if (!hosts && map_count(notices) < MOST_NOTICES)
        map_put_text(notices, text, hosts = xcalloc(1, sizeof *hosts));
    if (hosts && (hosts->count == 0 || !streq(hosts->at[hosts->count - 1], host)))
        strings_add(hosts, host);
}

/* Each is said once, with the hosts that it is true of. */
static void add_notices(const struct job *job, struct strings *remarks)
{
    struct map notices = {0};
    MAP_FOREACH(entry, &job->roster.parts) {
        const struct job_part *part = map_value(entry);
        for (size_t i = 0; i < part->report.notices.count; i++)
            note(&notices, part->report.notices.at[i], part->host);
        if (job_part_is_silent(part, job->now))
            note(&notices, "the watcher has stopped reporting", part->host);
    }
    MAP_FOREACH(entry, &notices) {
        struct strings *hosts = map_value(entry);
        struct buf list = {0};
        strings_sort(hosts);
        hostlist_format(&list, hosts);
        strings_addf(remarks, "On %s: %s", buf_text(&list), map_key(entry, NULL));
        buf_free(&list);
        strings_free(hosts);
    }
    map_clear(&notices, free);
}

static const char *first_notice(const struct job *job)
{
    MAP_FOREACH(entry, &job->roster.parts) {
        const struct job_part *part = map_value(entry);
        if (part->report.notices.count > 0)
            return part->report.notices.at[0];
    }
    return NULL;
}

static bool has_seen_calls(const struct job *job)
{
    for (size_t i = 0; i < job->roster.size; i++)
        if (job->roster.ranks[i]->launched > 0)
            return true;
    return job->roster.ended.count > 0;
}

/* NULL if the job ran to its end in sight. For the caller to free. */
static char *why_inconclusive(const struct job *job, int size)
{
    bool unfinished = false, any_ended = false;
    MAP_FOREACH(entry, &job->roster.parts) {
        const struct job_part *part = map_value(entry);
        unfinished |= !part->report.ended && !part->left;
        any_ended |= part->report.ended;
    }
    struct buf why = {0};
    if (job->restored && map_count(&job->roster.parts) == 0)
        buf_puts(&why, "the job ended, or was lost, while the daemon was away");
    else if (job->deaths.cancelled)
        buf_puts(&why, "the job was ended from outside");
    else if (job->exit_status > 0)
        buf_printf(&why, "the command ended with status %d, and no rank was seen to cause that",
                   job->exit_status);
    else if (map_count(&job->roster.parts) == 0)
        buf_puts(&why, "no host reported on the job");
    else if (unfinished || !any_ended)
        buf_puts(&why, "not all of the job was watched to its end");
    else if (job->roster.size < (size_t)size)
        buf_printf(&why, "only %zu of its %d ranks were watched", job->roster.size, size);
    else if (!has_seen_calls(job))
        buf_printf(&why, "no NCCL call was seen%s%s", first_notice(job) ? ": " : "",
                   first_notice(job) ? first_notice(job) : "");
    if (why.length > 0 && job->last_fact)
        buf_printf(&why, "; it had been %s", job->last_fact);
    return why.data;
}

static int world_size_of(const struct job *job)
{
    const struct roster *roster = &job->roster;
    int size = roster->size ? roster->ranks[roster->size - 1]->number + 1 : job->restored_size;
    for (size_t i = 0; i < roster->size; i++)
        for (size_t j = 0; j < roster->ranks[i]->membership_count; j++)
            size = MAX_OF(size, roster->ranks[i]->memberships[j]->use.size);
    return size;
}

static bool has_uncounted_calls(const struct roster *roster)
{
    for (size_t i = 0; i < roster->size; i++)
        for (size_t j = 0; j < roster->ranks[i]->membership_count; j++)
            if (roster->ranks[i]->memberships[j]->use.uncounted)
                return true;
    return false;
}

static void add_own_remarks(const struct job *job, struct strings *remarks)
{
    if (job->restored)
        strings_add(remarks, "The daemon was restarted. What happened while it was away is "
                             "unknown, and the measurements cover only the time since.");
    if (job->roster.shared_numbers)
        strings_add(remarks, "Several processes have one RANK, so the ranks are numbered "
                             "otherwise. If they are separate jobs, give each a name of its own.");
    if (has_uncounted_calls(&job->roster))
        strings_add(remarks, "A communicator is used in CUDA graphs whose replays NCCL does not "
                             "report on every rank. A rank that is behind or makes a different "
                             "call in that communicator cannot be named.");
    /* A rank that hangs would seem to be a slow stage. */
    if (job->stages && !job->standstill.fact &&
        (job->findings.count == 0 || job->findings.at->severity != SEVERITY_FAIL))
        strings_add(remarks, job->stages);
}

static void describe_outcome(const struct job *job, struct result *result)
{
    const struct roster *roster = &job->roster;
    bool done = result->state == RESULT_DONE;
    if (!done && roster->size == 0 && job->findings.count == 0) {
        result->state = RESULT_WAITING;
        text_replace(&result->reason,
                     map_count(&roster->parts) ? "waiting for the job to start NCCL"
                     : job->restored           ? "waiting for the job's watchers to reconnect"
                                               : "waiting for the job to start");
    }
    result->world_size = world_size_of(job);
    result->tested_ranks = -1;
    list_hosts(job, &result->tested);
    if (result->tested.count == 0)
        strings_add_all(&result->tested, &job->restored_hosts);
    findings_append(&result->findings, &job->findings);

    char *why = NULL;
    if (done)
        why = result->reason ? xstrdup(result->reason) : why_inconclusive(job, result->world_size);
    *ARRAY_PUSH(result->steps, result->step_count) = (struct step_result){
        xstrdup(WATCH_STEP), xstrdup(WATCH_STEP), done ? STEP_DONE : STEP_RUNNING,
        !done ? VERDICT_NONE
        : why ? VERDICT_INCONCLUSIVE
              : VERDICT_PASS};
    verdict_decide(result, why);
    if (done && job->restored && map_count(&roster->parts) == 0)
        text_replace(&result->reason, why);
    free(why);
}

static void describe(struct job *job, bool brief, struct result *result)
{
    const struct standstill *standstill = &job->standstill;
    static const struct ranks nobody;
    numbering_settle(&job->roster, job->concluded, job->now);
    describe_outcome(job, result);

    bool done = result->state == RESULT_DONE;
    struct job_figures *figures = result->watch = xcalloc(1, sizeof *figures);
    *figures = (struct job_figures){
        .exit_status = job->exit_status,
        .stopped = job->deaths.stopped,
        .seconds = to_seconds(job->now - job->began),
        .hang_after = to_seconds(standstill_limit(standstill)),
        .waiting = done ? NULL : text_dup(standstill->fact),
        .waited = done ? 0 : to_seconds(standstill->waited),
    };
    if (!done)
        ranks_add_all(&figures->awaited, &standstill->awaited);
    add_notices(job, &figures->remarks);
    add_own_remarks(job, &figures->remarks);
    stragglers_add_remarks(&job->stragglers, &figures->remarks);
    figures_describe(&job->roster, &job->history, &figures->awaited,
                     done ? &nobody : &standstill->waiting,
                     done    ? FIGURES_FINAL
                     : brief ? FIGURES_BRIEF
                             : FIGURES_LIVE,
                     figures);
}

void job_describe(struct job *job, struct result *result)
{
    describe(job, false, result);
}

void job_describe_briefly(struct job *job, struct result *result)
{
    describe(job, true, result);
}
