#include "tests/sim/job_watchers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PERIOD = JOB_REPORT_PERIOD / 1000,
    POLL = 100000,      /* how often a watcher looks at boards and processes */
    LEAST_GAP = 200000, /* between reports */
    FIRST_PID = 4000,
};

struct rank_view {
    struct job_calls calls[SLOT_COUNT];
    char names[SLOT_COUNT][COMMUNICATOR_NAME_SIZE];
    size_t count;
    char id[WATCHED_RANK_ID_SIZE], pci[GPU_ADDRESS_SIZE], uuid[48];
    bool inspected;
};

static int first_rank(const struct job_watchers *watchers, int host)
{
    return MIN_OF(host * watchers->timeline->shape.per_host, watchers->timeline->size);
}

void job_name_group(const struct job_timeline *timeline, int group,
                    char name[COMMUNICATOR_NAME_SIZE])
{
    uint64_t id = (uint64_t)(job_random(~timeline->seed, (uint64_t)group) * 0x1p64);
    snprintf(name, COMMUNICATOR_NAME_SIZE, "%016" PRIx64, id);
}

static void introduce_rank(struct job_watchers *watchers, int rank)
{
    const struct job_timeline *timeline = watchers->timeline;
    struct rank_view *view = &watchers->ranks[rank];
    int local = rank % timeline->shape.per_host;
    snprintf(view->id, sizeof view->id, "%d.%d", FIRST_PID + local, local);
    snprintf(view->pci, sizeof view->pci, "0000:%02x:00.0", 16 * (local + 1));
    snprintf(view->uuid, sizeof view->uuid, "GPU-%08x-0000-4000-8000-%012x", rank, local);
    for (enum job_slot slot = 0; slot < SLOT_COUNT; slot++) {
        int group = timeline->ranks[rank].streams[slot].group;
        if (group < 0)
            continue;
        job_name_group(timeline, group, view->names[view->count]);
        view->calls[view->count++] = (struct job_calls){timeline, rank, slot};
    }
}

struct job_watchers *job_watchers_create(struct job_timeline *timeline, int64_t hang_after)
{
    struct job_watchers *watchers = xcalloc(1, sizeof *watchers);
    int count = (timeline->size + timeline->shape.per_host - 1) / timeline->shape.per_host;
    *watchers =
        (struct job_watchers){timeline, hang_after, xcalloc((size_t)count, sizeof *watchers->at),
                              count, xcalloc((size_t)timeline->size, sizeof *watchers->ranks)};
    for (int host = 0; host < count; host++) {
        struct job_watcher *watcher = &watchers->at[host];
        snprintf(watcher->host, sizeof watcher->host, "gpu%04d", host);
        watcher->clock = (int64_t)(1e16 * job_random(timeline->seed + 1, (uint64_t)host));
        watcher->phase = watcher->due = (job_time)(watcher->clock % PERIOD);
        watcher->silent_from = watcher->signalled_at = JOB_NEVER;
    }
    for (int rank = 0; rank < timeline->size; rank++)
        introduce_rank(watchers, rank);
    return watchers;
}

void job_watchers_destroy(struct job_watchers *watchers)
{
    free(watchers->at);
    free(watchers->ranks);
    free(watchers);
}

static job_time noticed_at(const struct job_watcher *watcher, job_time event)
{
    return event == JOB_NEVER ? JOB_NEVER : event + POLL - 1 - (event + watcher->phase) % POLL;
}

static void describe_standstill(const struct job_watchers *watchers, int index, job_time seen,
                                struct watched_rank *out)
{
    const struct job_timeline *timeline = watchers->timeline;
    const struct rank_view *view = &watchers->ranks[index];
    out->state = xcalloc(1, sizeof *out->state);
    for (size_t i = 0; i < view->count; i++) {
        struct group_state *group = ARRAY_PUSH(out->state->groups, out->state->group_count);
        group->name = xstrdup(view->names[i]);
        job_calls_list(&view->calls[i], seen, &out->communicators[i], group);
    }
    if (watched_rank_is_gone(out))
        return;
    int step = timeline->checkpoint_step;
    if (step >= 0 && (size_t)step < timeline->step_count && job_timeline_writes(timeline, index)) {
        job_time written = job_timeline_records(timeline, index, step)->launched;
        out->working = seen < written && seen > written - timeline->checkpoint_time;
    }
    out->process = xstrdup(out->life == LIFE_STOPPED ? "is stopped" : "runs, using 100% of a CPU");
    if (view->inspected)
        out->stack = xstrdup("train_step (train.py:212)\nmain (train.py:340)");
}

static void describe_rank(struct job_watchers *watchers, const struct job_watcher *watcher,
                          int index, job_time now, struct watched_rank *out)
{
    const struct job_rank *rank = &watchers->timeline->ranks[index];
    struct rank_view *view = &watchers->ranks[index];
    out->pid = FIRST_PID + index % watchers->timeline->shape.per_host;
    out->launcher_rank = index;
    memcpy(out->id, view->id, sizeof view->id);
    memcpy(out->pci, view->pci, sizeof view->pci);
    memcpy(out->uuid, view->uuid, sizeof view->uuid);

    /* A GPU goes on while its process is stopped, but nobody writes that down. */
    bool stopped = now >= rank->stopped_at && now < rank->continued_at;
    job_time seen = MIN_OF(stopped ? rank->stopped_at : now, rank->killed_at);
    job_time last_event = now >= rank->continued_at ? rank->continued_at : 0;
    out->life = stopped ? LIFE_STOPPED : LIFE_RUNNING;
    if (now >= noticed_at(watcher, rank->killed_at)) {
        out->life = LIFE_KILLED;
        out->signal = rank->signal;
        out->gone_for = MICROSECONDS(now - noticed_at(watcher, rank->killed_at));
    }

    out->communicator_count = view->count;
    out->communicators = xcalloc(view->count, sizeof *out->communicators);
    for (size_t i = 0; i < view->count; i++) {
        memcpy(out->communicators[i].name, view->names[i], COMMUNICATOR_NAME_SIZE);
        job_calls_read(&view->calls[i], seen, &out->communicators[i]);
        last_event = MAX_OF(last_event, view->calls[i].last_event);
    }
    out->still_for = MICROSECONDS(MAX_OF(now - noticed_at(watcher, last_event), 0));
    if (out->still_for >= JOB_STILL_AFTER || watched_rank_is_gone(out))
        describe_standstill(watchers, index, seen, out);
}

/* When the rank, as just described, will next give its watcher a reason to report early. */
static job_time news_at(const struct job_watchers *watchers, const struct job_watcher *watcher,
                        int index, const struct watched_rank *described, job_time now)
{
    const struct job_rank *rank = &watchers->timeline->ranks[index];
    const struct rank_view *view = &watchers->ranks[index];
    job_time gone =
        watched_rank_is_gone(described) ? JOB_NEVER : noticed_at(watcher, rank->killed_at);
    job_time still = now + (job_time)((JOB_STILL_AFTER - described->still_for) / 1000);
    if (described->state || still > now + PERIOD)
        return gone;
    for (size_t i = 0; i < view->count; i++) {
        job_time next = job_calls_next_event(&view->calls[i]);
        if (next <= MIN_OF(still, MIN_OF(rank->stopped_at, rank->killed_at)))
            return gone;
    }
    return MIN_OF(gone, still);
}

bool job_watchers_report(struct job_watchers *watchers, int host, job_time now,
                         struct job_report *report)
{
    struct job_watcher *watcher = &watchers->at[host];
    if (now < watcher->due || now >= watcher->silent_from)
        return false;
    job_timeline_advance(watchers->timeline, now + PERIOD);
    int first = first_rank(watchers, host), count = first_rank(watchers, host + 1) - first;
    *report = (struct job_report){
        .job = SIMULATED_JOB,
        .clock = watcher->clock + MICROSECONDS(now),
        .command = xstrdup("torchrun train.py"),
        .hang_after = watchers->hang_after,
        .wrappers = watchers->count,
        .signalled = now >= watcher->signalled_at,
        .ended = true,
        .ranks = xcalloc((size_t)count, sizeof *report->ranks),
        .rank_count = (size_t)count,
    };
    watcher->due = now + PERIOD;
    for (int i = 0; i < count; i++) {
        describe_rank(watchers, watcher, first + i, now, &report->ranks[i]);
        job_time news = news_at(watchers, watcher, first + i, &report->ranks[i], now);
        watcher->due = MIN_OF(watcher->due, MAX_OF(news, now + LEAST_GAP));
        report->ended &= watched_rank_is_gone(&report->ranks[i]);
    }
    report->exit_status = report->ended ? 1 : -1;
    if (report->ended)
        watcher->due = JOB_NEVER;
    return true;
}

static bool lists(const cJSON *list, const char *id, const char *communicator)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, list)
        if (communicator ? streq(json_text(item, "id", NULL), id) &&
                               streq(json_text(item, "communicator", NULL), communicator)
                         : streq(cJSON_GetStringValue(item), id))
            return true;
    return false;
}

void job_watchers_obey(struct job_watchers *watchers, int host, const cJSON *order, job_time now)
{
    for (int rank = first_rank(watchers, host); rank < first_rank(watchers, host + 1); rank++) {
        struct rank_view *view = &watchers->ranks[rank];
        view->inspected = lists(json_get(order, "inspect"), view->id, NULL);
        for (size_t i = 0; i < view->count; i++) {
            view->calls[i].traces = lists(json_get(order, "trace"), view->id, view->names[i]);
            view->calls[i].recalls = lists(json_get(order, "recall"), view->id, view->names[i]);
        }
    }
    if (watchers->at[host].due != JOB_NEVER)
        watchers->at[host].due = now;
}
