/* What the speeds of pairs cannot show. That nothing stood out is a pass only if a part at half the
 * speed would have. */
#include "daemon/analysis/pair_evidence.h"

#include <math.h>

/* Whether every unit has been timed, and left out of some other timing to hold it against. */
static bool has_peers(const struct pair_log *record)
{
    size_t timed = 0;
    for (size_t i = 0; i < record->path_count; i++)
        timed += path_is_timed(record, &record->paths[i]);
    for (const struct unit *unit = record->units; unit < record->units + record->unit_count;
         unit++) {
        size_t own = 0;
        for (size_t i = 0; i < unit->met_count; i++)
            own += path_is_timed(record, &record->paths[unit->met[i].path]);
        if (unit_active(unit) && unit->last_pass > 0 && (own == 0 || own == timed))
            return false;
    }
    return timed > 0;
}

/* What is still in doubt, and not reported, shows that so much can hide. */
static double smallest_deficit_seen(const struct pair_table *table)
{
    const struct pair_log *record = &table->record;
    double deficit = speed_fit_detectable(&table->fit, record->unit_count);
    for (const struct unit *unit = record->units; unit < record->units + record->unit_count; unit++)
        if (unit_active(unit) && unit->health == HEALTH_SUSPECT && !unit_is_reported_slow(unit))
            deficit = fmax(deficit, unit->deficit);
    return deficit;
}

/* Without GPUs, a rail is only a set of processes, and has no hardware to be slow. */
static size_t judged_table_count(const struct pair_evidence *evidence)
{
    return evidence->cluster->on_gpus ? 1 + evidence->rail_count : 1;
}

double pair_doubts_sensitivity(const struct pair_evidence *evidence)
{
    double deficit = 0;
    if (!evidence->timed || evidence->whole.fit.count == 0 || !has_peers(&evidence->whole.record))
        return 0;
    for (size_t i = 0; i < judged_table_count(evidence); i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        if (table->fit.count > 0 && has_peers(&table->record))
            deficit = fmax(deficit, smallest_deficit_seen(table));
    }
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

static bool describe_slow_group(struct buf *out, const struct pair_evidence *evidence,
                                const struct pair_table *table)
{
    struct ranks group = {0};
    double deficit = 0;
    for (int i = 0; i < table->record.unit_count; i++) {
        if (table->record.units[i].in_slow_group) {
            ranks_add_all(&group, &table->units[i]);
            deficit = fmax(deficit, table->record.units[i].deficit);
        }
    }
    if (group.count == 0)
        return false;
    cluster_name_briefly(out, evidence->cluster, &group);
    buf_printf(out, " run at full speed with each other, and at %.0f%% of it with the rest",
               100 * exp(-deficit));
    ranks_free(&group);
    return true;
}

static bool describe_two_speeds(struct buf *out, const struct pair_evidence *evidence,
                                const struct pair_table *table)
{
    struct speed_split split;
    if (!speed_fit_find_split(&table->record, &split))
        return false;
    buf_printf(out, "pairs run at two speeds, %zu at %.3g GB/s (such as ", split.slow.count,
               exp(split.slow.speed));
    name_pair(out, evidence, table, split.slow.example);
    buf_printf(out, ") and %zu at %.3g GB/s (such as ", split.fast.count, exp(split.fast.speed));
    name_pair(out, evidence, table, split.fast.example);
    buf_puts(out, "), and no one host or path explains that");
    return true;
}

static bool describe_pattern(struct buf *out, const struct pair_evidence *evidence)
{
    for (size_t i = 0; i < judged_table_count(evidence); i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        if (describe_slow_group(out, evidence, table) || describe_two_speeds(out, evidence, table))
            return true;
    }
    return false;
}

static void describe_lack_of_peers(struct buf *out, const struct pair_evidence *evidence)
{
    const struct pair_log *record = &evidence->whole.record;
    size_t described = 0;
    buf_puts(out, "too few pairs could be timed to hold each end against others");
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        if (!path_is_timed(record, path) || described == 2)
            continue;
        buf_puts(out, described++ ? ", " : ": ");
        name_pair(out, evidence, &evidence->whole, path);
        buf_printf(out, " ran at %.3g GB/s", exp(path_speed(path)));
    }
}

void pair_doubts_report(const struct pair_evidence *evidence, struct findings *findings)
{
    struct finding_draft draft = {FINDING_UNJUDGED,
                                  pair_doubts_severity(evidence->cluster, &evidence->ranks)};
    struct buf text = {0};
    double sensitivity = pair_doubts_sensitivity(evidence);
    if (!evidence->timed) {
        draft.cause = "shared_gpu";
        draft.advice = "To judge speed, give each rank a GPU of its own.";
        buf_puts(&text, "ranks take turns on one GPU, so their speed is not judged");
    } else if (describe_pattern(&text, evidence)) {
        draft.cause = "pattern";
        draft.advice =
            "Hold the pair_bandwidth table against the wiring. If the slow pairs cross a "
            "switch or bridge that is built to be slower, all is well; otherwise look "
            "at its uplinks.";
    } else if (sensitivity == 0) {
        draft.cause = CAUSE_NO_PEERS;
        draft.advice =
            "Run again with --baseline, or with more to compare: it takes at least three.";
        describe_lack_of_peers(&text, evidence);
    } else if (sensitivity > 0.5) {
        draft.cause = "noise";
        draft.advice = "Run again when the machines and the network are quiet, or measure for "
                       "longer by raising the step's duration.";
        buf_printf(&text,
                   "timings vary so much (noise %.0f%%) that a part up to %.0f%% slower than the "
                   "rest could have hidden",
                   100 * evidence->whole.fit.noise, 100 * sensitivity);
    }
    if (draft.cause)
        findings_add(findings, &draft, "%s", buf_text(&text));
    buf_free(&text);
}
