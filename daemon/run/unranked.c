#include "daemon/run/unranked.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"

struct gpu_tally {
    int ranks;
    int held; /* by the Slurm job */
    int seen; /* by one worker: several may see the same */
};

static struct gpu_tally *tally_of(struct map *hosts, const char *host)
{
    return map_ensure_text(hosts, host, sizeof(struct gpu_tally));
}

static bool rehearses_gpus(const struct plan *plan)
{
    for (size_t i = 0; plan && i < plan->step_count; i++)
        if (json_flag(plan->steps[i].params, "as_cuda"))
            return true;
    return false;
}

static void count_gpus(const struct members *members, const struct submission *submission,
                       struct map *hosts)
{
    const cJSON *held = json_get(submission->request, "job_gpus"), *entry;
    bool on_gpus = members->cluster.on_gpus, judged = on_gpus || rehearses_gpus(submission->plan);
    cJSON_ArrayForEach(entry, held)
        if (entry->string && cJSON_IsNumber(entry) && map_count(hosts) < HOSTLIST_MAX_HOSTS)
            tally_of(hosts, entry->string)->held = entry->valueint;
    for (const struct member *member = members->at; member < members->at + members->count;
         member++) {
        struct gpu_tally *tally = tally_of(hosts, member->worker->host);
        tally->ranks += member->rank_count;
        tally->held = MAX_OF(tally->held, member->worker->slurm_gpus);
        if (judged && !member->worker->ranks_given)
            tally->seen = MAX_OF(tally->seen, on_gpus ? member->device_count : member->listed_gpus);
    }
    /* Each of these has a finding that says why. */
    for (size_t i = 0; i < members->untested.count; i++)
        free(map_remove_text(hosts, members->untested.at[i]));
}

void unranked_report(const struct members *members, const struct submission *submission,
                     struct findings *findings)
{
    struct map tallies = {0};
    struct strings hosts = {0};
    int64_t total = 0, unranked = 0;
    bool in_job = false;
    count_gpus(members, submission, &tallies);
    MAP_FOREACH(entry, &tallies) {
        const struct gpu_tally *tally = map_value(entry);
        int gpus = MAX_OF(tally->held, tally->seen);
        if (gpus <= tally->ranks)
            continue;
        total += gpus;
        unranked += gpus - tally->ranks;
        in_job |= tally->held > tally->ranks;
        strings_add(&hosts, map_key(entry, NULL));
    }
    const struct finding_draft draft = {
        FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, .cause = "unranked_gpus",
        .advice = in_job ? "Use pgctl gate, which takes every GPU of the job, or have srun start a "
                           "task for each GPU."
                         : "Start one worker on each host, or one for each GPU. To leave GPUs out "
                           "on purpose, give --ranks or set CUDA_VISIBLE_DEVICES."};
    struct buf names = {0};
    hostlist_mention(&names, &hosts);
    if (hosts.count > 0)
        findings_add(findings, &draft,
                     "%" PRId64 " of the %" PRId64 " GPUs that %s on %s got no rank, and %s tested",
                     unranked, total, in_job ? "the job holds" : "the workers see",
                     buf_text(&names), unranked == 1 ? "was not" : "were not");
    buf_free(&names);
    strings_free(&hosts);
    map_clear(&tallies, free);
}
