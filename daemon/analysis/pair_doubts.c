/* What the speeds of pairs cannot show. That nothing stood out is a pass only if a part at half the
 * speed would have. */
#include "daemon/analysis/pair_evidence.h"

#include <math.h>
#include <stdlib.h>

static bool is_judged(const struct unit *unit)
{
    return unit->speed.judged || unit->accepted_within > 0;
}

/* Adds the ranks of hosts that were timed, and never compared with similar ones. */
static void list_unjudged(const struct pair_evidence *evidence, struct ranks *ranks)
{
    const struct pair_table *whole = &evidence->whole;
    bool *judged = xcalloc(evidence->cluster->host_count, sizeof *judged);
    for (const struct pair_table *rail = evidence->rails;
         rail < evidence->rails + evidence->rail_count; rail++)
        for (int i = 0; i < rail->record.unit_count; i++)
            judged[pair_table_host(evidence->cluster, rail, i)] |=
                is_judged(&rail->record.units[i]);
    for (int i = 0; i < whole->record.unit_count; i++) {
        const struct unit *unit = &whole->record.units[i];
        if (unit_active(unit) && unit->last_pass > 0 && !is_judged(unit) && !unit->excused &&
            !judged[pair_table_host(evidence->cluster, whole, i)])
            ranks_add_all(ranks, &whole->units[i]);
    }
    free(judged);
}

/* A unit that never ran at full speed, and is not reported, shows that so much can hide. */
static double smallest_deficit_seen(const struct pair_table *table)
{
    const struct pair_log *record = &table->record;
    double deficit = 0;
    double among_peers =
        speed_detectable(pair_table_loaded_level(table), pair_log_candidates(record));
    for (const struct unit *unit = record->units; unit < record->units + record->unit_count;
         unit++) {
        if (!unit_active(unit) || !is_judged(unit))
            continue;
        double seen = unit->speed.judged ? among_peers : INFINITY;
        if (unit->speed.proofs == 0 && unit->health != HEALTH_SLOW && !unit_is_reported_slow(unit))
            seen = fmax(seen, unit->speed.best);
        deficit =
            fmax(deficit, unit->accepted_within > 0 ? fmin(seen, unit->accepted_within) : seen);
    }
    return deficit;
}

static size_t count_leaves(const struct pair_log *record)
{
    struct ranks leaves = {0};
    for (int i = 0; i < record->unit_count; i++)
        ranks_add(&leaves, record->units[i].leaf);
    size_t count = leaves.count;
    ranks_free(&leaves);
    return count;
}

/* Adds the ranks that never came near full speed, and that no test could tell from their uplinks.
 * Returns the least of their deficits. */
static double list_unproved(const struct pair_evidence *evidence, struct ranks *ranks)
{
    double least = INFINITY;
    PAIR_TABLES_FOREACH(table, pair_evidence_network(evidence)) {
        const struct pair_log *record = &table->record;
        /* Between two leaves, no other pairs show what uplinks should give. */
        bool vouched = count_leaves(record) > 2;
        for (int i = 0; record->wired && !record->noisy && i < record->unit_count; i++) {
            const struct unit_speed *speed = &record->units[i].speed;
            if (!unit_active(&record->units[i]) || isinf(speed->best) ||
                speed->best < GROSS_SLOWDOWN || (vouched && speed->proofs > 0))
                continue;
            ranks_add_all(ranks, &table->units[i]);
            least = fmin(least, speed->best);
        }
    }
    return least;
}

static bool any_fails_or_warns(const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].severity > SEVERITY_NOTE)
            return true;
    return false;
}

double pair_doubts_sensitivity(const struct pair_evidence *evidence)
{
    double deficit = smallest_deficit_seen(&evidence->whole);
    /* Two hosts may be far apart, where their flows collide. Their rails say more. */
    if (evidence->whole.record.unit_count == 2 && evidence->rail_count > 0 &&
        evidence->rails->record.accepted_speed > 0)
        deficit = 0;
    /* Without GPUs, a rail is only a set of processes, and has no hardware to be slow. */
    bool by_rails = evidence->cluster->on_gpus || deficit == 0;
    for (size_t i = 0; by_rails && i < evidence->rail_count; i++)
        deficit = fmax(deficit, smallest_deficit_seen(&evidence->rails[i]));
    return ceil(100 * -expm1(-deficit)) / 100;
}

enum severity pair_doubts_severity(const struct cluster *cluster, const struct ranks *ranks)
{
    bool nothing_to_find =
        cluster_time_slices(cluster, ranks) || (!cluster->on_gpus && cluster->host_count == 1);
    return nothing_to_find ? SEVERITY_NOTE : SEVERITY_WARN;
}

static void name_pair(struct buf *out, const struct pair_evidence *evidence,
                      const struct pair_table *table, const struct path *path)
{
    cluster_name_briefly(out, evidence->cluster, &table->units[path->a]);
    buf_puts(out, " with ");
    cluster_name_briefly(out, evidence->cluster, &table->units[path->b]);
}

static void describe_lack_of_peers(struct buf *out, const struct pair_evidence *evidence)
{
    const struct pair_log *record = &evidence->whole.record;
    size_t described = 0;
    buf_puts(out, "too few pairs could be timed to compare each end with others");
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        if (!path_is_timed(record, path) || described == 2)
            continue;
        buf_puts(out, described++ ? ", " : ": ");
        name_pair(out, evidence, &evidence->whole, path);
        buf_printf(out, " ran at %.3g GB/s", exp(path_speed(path)));
    }
}

void pair_doubts_report(const struct pair_evidence *evidence, bool predicted,
                        struct findings *findings)
{
    struct finding_draft draft = {FINDING_UNJUDGED,
                                  pair_doubts_severity(evidence->cluster, &evidence->ranks)};
    struct buf text = {0};
    struct ranks unjudged = {0}, unproved = {0};
    const struct ranks *about = NULL;
    list_unjudged(evidence, &unjudged);
    double sensitivity = pair_doubts_sensitivity(evidence),
           least = list_unproved(evidence, &unproved);
    if (!evidence->timed) {
        draft.cause = "shared_gpu";
        draft.advice = "To judge speed, give each rank a GPU of its own.";
        buf_puts(&text, "ranks take turns on one GPU, so their speed is not judged");
    } else if (!predicted && (sensitivity == 0 ||
                              (unjudged.count > 0 && evidence->whole.record.unit_count <= 3))) {
        draft.cause = CAUSE_NO_PEERS;
        draft.advice = "Run again with a --baseline that has comparable pairs, or with more to "
                       "compare: it takes at least three.";
        describe_lack_of_peers(&text, evidence);
    } else if (unproved.count > 0 && !any_fails_or_warns(findings)) {
        draft.cause = "unproved";
        about = &unproved;
        draft.advice = "Run again with a comparable host on the same switch.";
        cluster_name_briefly(&text, evidence->cluster, &unproved);
        buf_printf(&text,
                   " never ran at over %.0f%% of full speed, and it is undecidable whether a host "
                   "or its uplinks are the cause",
                   100 * exp(-least));
    } else if (sensitivity > 0.5) {
        draft.cause = CAUSE_NOISE;
        draft.advice = "Run again when the machines and the network are quiet, or measure for "
                       "longer by raising the step's duration.";
        buf_printf(&text,
                   "timings vary so much that a part up to %.0f%% slower than the rest could have "
                   "hidden",
                   100 * sensitivity);
    } else if (sensitivity > 0 && unjudged.count > 0) {
        draft.cause = CAUSE_NO_PEERS;
        draft.advice =
            "Run again with a --baseline that has comparable pairs, or with three of each kind.";
        about = &unjudged;
        buf_puts(&text, "too few others are built like ");
        cluster_name_briefly(&text, evidence->cluster, &unjudged);
        buf_puts(&text, " to judge the speed");
    }
    struct finding *finding =
        draft.cause ? findings_add(findings, &draft, "%s", buf_text(&text)) : NULL;
    if (about)
        finding_set_unjudged_ranks(finding, evidence->cluster, about);
    buf_free(&text);
    ranks_free(&unjudged);
    ranks_free(&unproved);
}
