/* The shortest kernel that any member had for a call waited for nobody, and so is the transfer
 * itself. For a communicator's largest call, that is held against its own best times, and against
 * its siblings: those that make the same call on as many ranks and hosts. Computing that overlaps a
 * call lengthens it too, so it is never held against an idle benchmark. */
#include "daemon/watch/slow_communicators.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "proto/util/units.h"

enum {
    SIZES_KEPT = 4,
    WINDOWS_KEPT = 3, /* all of which must be slow */
    FEWEST_SIBLINGS = 4,
    MOST_PARTS_NAMED = 64,
};

static const double SLOWER_THAN_BEFORE = 1.5, SLOWER_THAN_SIBLINGS = 2;

struct call_times {
    int op;
    int64_t bytes;
    int64_t latest[WINDOWS_KEPT];
    size_t windows;
    int64_t usual; /* the least that it has stayed within for that many windows; 0 until then */
};

struct transfer_record {
    struct call_times sizes[SIZES_KEPT];
    size_t current;
};

struct transfer_time {
    struct job_communicator *communicator;
    struct call_times *times;
    size_t hosts;
    int64_t least; /* of the latest windows */
    int64_t normal;
    bool by_siblings;
};

static bool synchronises(int op)
{
    return op == OP_ALL_REDUCE || op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER;
}

/* False unless every member has timed the same call: the one that came last might be missing. */
static bool take_window(struct job_communicator *communicator)
{
    struct quickest_call best = communicator->members[0]->quickest;
    bool alike = true;
    for (size_t i = 0; i < communicator->count; i++) {
        const struct quickest_call *own = &communicator->members[i]->quickest;
        if (!own->time)
            return false;
        alike &= own->op == best.op && own->bytes == best.bytes;
        best.time = MIN_OF(best.time, own->time);
    }
    for (size_t i = 0; i < communicator->count; i++)
        communicator->members[i]->quickest = (struct quickest_call){0};
    if (alike)
        communicator->quickest = best;
    return alike && synchronises(best.op) && !communicator->ambiguous &&
           communicator->count >= (size_t)MAX_OF(communicator->size, 2);
}

static void record_window(struct job_communicator *communicator)
{
    const struct quickest_call *call = &communicator->quickest;
    if (!communicator->transfers)
        communicator->transfers = xcalloc(1, sizeof *communicator->transfers);
    struct transfer_record *record = communicator->transfers;
    size_t at = 0;
    for (size_t i = 0; i < SIZES_KEPT; i++)
        if (record->sizes[i].windows < record->sizes[at].windows)
            at = i;
    for (size_t i = 0; i < SIZES_KEPT; i++)
        if (record->sizes[i].op == call->op && record->sizes[i].bytes == call->bytes)
            at = i;
    struct call_times *times = &record->sizes[record->current = at];
    if (times->op != call->op || times->bytes != call->bytes)
        *times = (struct call_times){call->op, call->bytes};
    times->latest[times->windows++ % WINDOWS_KEPT] = call->time;
    int64_t most = 0;
    for (size_t i = 0; i < WINDOWS_KEPT; i++)
        most = MAX_OF(most, times->latest[i]);
    if (times->windows >= WINDOWS_KEPT && (!times->usual || most < times->usual))
        times->usual = most;
}

static size_t count_hosts(const struct job_communicator *communicator)
{
    struct map hosts = {0};
    for (size_t i = 0; i < communicator->count; i++)
        map_put_text(&hosts, communicator->members[i]->rank->part->host, communicator->members[i]);
    size_t count = map_count(&hosts);
    map_clear(&hosts, NULL);
    return count;
}

static int compare_kinds(const struct transfer_time *a, const struct transfer_time *b)
{
    const int64_t differences[] = {a->times->bytes - b->times->bytes, a->times->op - b->times->op,
                                   (int64_t)a->communicator->count -
                                       (int64_t)b->communicator->count,
                                   (int64_t)a->hosts - (int64_t)b->hosts};
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static int by_kind_then_time(const void *left, const void *right)
{
    const struct transfer_time *a = left, *b = right;
    int order = compare_kinds(a, b);
    return order ? order : (a->least > b->least) - (a->least < b->least);
}

static size_t list_times(const struct roster *roster, struct transfer_time **list)
{
    size_t count = 0;
    MAP_FOREACH(entry, &roster->communicators) {
        struct job_communicator *communicator = map_value(entry);
        struct transfer_record *record = communicator->transfers;
        struct call_times *times = record ? &record->sizes[record->current] : NULL;
        if (!times || !times->usual)
            continue;
        struct transfer_time *time = ARRAY_PUSH(*list, count);
        *time = (struct transfer_time){communicator, times, count_hosts(communicator), INT64_MAX,
                                       times->usual};
        for (size_t i = 0; i < WINDOWS_KEPT; i++)
            time->least = MIN_OF(time->least, times->latest[i]);
    }
    if (*list)
        qsort(*list, count, sizeof **list, by_kind_then_time);
    return count;
}

static void compare_siblings(struct transfer_time *list, size_t count)
{
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first; end < count && compare_kinds(&list[first], &list[end]) == 0;)
            end++;
        int64_t median = list[(first + end - 1) / 2].least;
        for (struct transfer_time *at = list + first;
             end - first >= FEWEST_SIBLINGS && at < list + end; at++) {
            at->by_siblings = (double)at->least >= SLOWER_THAN_SIBLINGS * (double)median &&
                              (double)at->least < SLOWER_THAN_BEFORE * (double)at->normal;
            at->normal = at->by_siblings ? median : at->normal;
        }
    }
}

/* The share of its time that the member which waits least spends on the slowdown. */
static double cost_of(const struct transfer_time *time)
{
    double least = 1;
    for (size_t i = 0; i < time->communicator->count; i++)
        least = fmin(least, fading_share_value(&time->communicator->members[i]->lasting));
    double recent = 1;
    for (size_t i = 0; i < time->communicator->count; i++)
        recent = fmin(recent, fading_share_value(&time->communicator->members[i]->recent));
    return fmax(least, recent) * (1 - (double)time->normal / (double)time->least);
}

static bool is_slow(const struct transfer_time *time)
{
    return (double)time->least >= SLOWER_THAN_BEFORE * (double)time->normal &&
           cost_of(time) >= LATENESS_MATTERS / 2;
}

/* Its hosts, and the switches that it goes up through to get from one to another. */
static void find_crossed(const struct cluster *cluster, const struct ranks *positions,
                         struct ranks *parts)
{
    cluster_hosts_of(cluster, positions, parts);
    for (size_t i = 0; parts->count > 1 && i < positions->count; i++) {
        for (int part = cluster->ranks[positions->at[i]].leaf;
             part != NO_PART && !ranks_contain(parts, part); part = cluster->parts[part].parent) {
            ranks_add(parts, part);
            if (ranks_contain_all(&cluster->parts[part].ranks, positions))
                break;
        }
    }
}

static void keep_common(struct ranks *common, const struct ranks *parts)
{
    size_t kept = 0;
    for (size_t i = 0; i < common->count; i++)
        if (ranks_contain(parts, common->at[i]))
            common->at[kept++] = common->at[i];
    common->count = kept;
}

static void describe(struct buf *out, const struct roster *roster, const struct transfer_time *time)
{
    char size[UNITS_TEXT_SIZE];
    buf_puts(out, "the transfers of ");
    accuse_name_communicator(out, roster, time->communicator->name);
    buf_printf(
        out,
        " are %.1f times as slow as %s: %s of %s takes %.3g ms against %.3g ms, waiting left out",
        (double)time->least / (double)time->normal,
        time->by_siblings ? "its siblings'" : "they were", collective_op_names[time->times->op],
        units_format_bytes(time->times->bytes, size), (double)time->least / 1e6,
        (double)time->normal / 1e6);
}

/* One cause is likelier than several, so the slow ones make one finding, on the parts that they
 * share. */
static void name_slow(struct roster *roster, const struct transfer_time *list, size_t count,
                      struct findings *findings)
{
    const struct transfer_time *worst = NULL;
    struct ranks members = {0}, common = {0}, crossed_by_worst = {0};
    size_t slow = 0;
    for (const struct transfer_time *time = list; time < list + count; time++) {
        struct ranks positions = {0}, parts = {0};
        if (is_slow(time))
            job_communicator_positions(time->communicator, &positions);
        if (positions.count == 0)
            continue;
        find_crossed(accuse_cluster(roster), &positions, &parts);
        ranks_add_all(&members, &positions);
        if (slow++ == 0)
            ranks_add_all(&common, &parts);
        keep_common(&common, &parts);
        if (!worst || cost_of(time) > cost_of(worst)) {
            worst = time;
            ranks_free(&crossed_by_worst);
            ranks_add_all(&crossed_by_worst, &parts);
        }
        ranks_free(&positions);
        ranks_free(&parts);
    }
    if (worst) {
        struct buf evidence = {0};
        const struct ranks *parts = common.count ? &common : &crossed_by_worst;
        describe(&evidence, roster, worst);
        if (slow > 1)
            buf_printf(&evidence, ". %zu more are slow too, and %s", slow - 1,
                       common.count ? "all cross the parts named" : "they share no part");
        cJSON *details = json_object();
        json_add_number(details, "cost", round(cost_of(worst) * 1000) / 1000);
        json_add_text(details, "communicator", worst->communicator->name);
        accuse(
            roster, findings,
            (struct finding_draft){
                FINDING_SLOW_COMMUNICATOR, SEVERITY_WARN, SCOPE_JOB,
                .parts = parts->count <= MOST_PARTS_NAMED ? parts : NULL, .affected = &members,
                .details = details,
                .advice =
                    "Other traffic, a link that has degraded, or more computing beside the calls "
                    "can do this. `pgctl run` on these hosts, once they are idle, tells which."},
            &evidence);
        cJSON_Delete(details);
    }
    ranks_free(&members);
    ranks_free(&common);
    ranks_free(&crossed_by_worst);
}

void slow_communicators_review(struct roster *roster, struct findings *findings)
{
    bool any = false;
    MAP_FOREACH(entry, &roster->communicators) {
        if (take_window(map_value(entry))) {
            record_window(map_value(entry));
            any = true;
        }
    }
    if (!any)
        return;
    struct transfer_time *list = NULL;
    size_t count = list_times(roster, &list);
    compare_siblings(list, count);
    findings_free(findings);
    name_slow(roster, list, count, findings);
    free(list);
}
