/* The search has held each unit against the normal speed of its class. What is left is to hold that
 * speed against the accepted one, which is all that can be done for a class of two hosts.
 *
 * Nothing makes a pair faster, and the other pairs of a round may slow it. So a class that looks
 * slow sends its fastest pairs, one at a time and in fresh processes, and the first that is fast
 * clears it. What stays slow is no host's fault: of two, either may be the cause, and more than two
 * that are all slow share one. */
#include "daemon/analysis/pair_baseline.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/pair_builds.h"
#include "daemon/analysis/rail_speed.h"
#include "proto/model/part_speeds.h"

/* Without GPUs, the load on the machines differs between runs as no run's own noise shows. */
static const double LEAST_TOLERANCE = 0.15, LEAST_NOISY_TOLERANCE = 0.4;
static const double LEAST_NOISY_FAILURE = 0.55;
static const double TOLERANCE_DEVIATIONS = 2.5;
/* A slow pair is this far above its own speed in one of its few timings, in one run of five. */
static const double LUCKY_DEVIATIONS = 2;
/* Where too few timings tell. */
static const double USUAL_NOISE = 0.03, USUAL_NOISE_WITHOUT_GPUS = 0.14;

enum {
    NOISY_RETESTS = 5,
    MOST_ROUNDS = 24,
};

/* Where a class's pairs were. The first two are known only with a topology. */
static const char *const INSIDE = "inside a leaf", *const ACROSS = "across leaves";
static const char *const ANYWHERE = "anywhere";
static const char *const host_links[LINK_KIND_COUNT] = {
    [LINK_INSIDE] = "in one host",
    [LINK_NVLINK] = "over NVLink",
    [LINK_PCI_SWITCH] = "over a PCIe switch",
    [LINK_HOST_BRIDGE] = "through a CPU",
    [LINK_SOCKETS] = "across sockets",
};

/* The caller frees it. Rails that are built alike share one. */
static char *describe_build(const struct pair_evidence *evidence, const struct pair_class *class,
                            const char *place)
{
    const struct ranks *ranks = &class->table->units[class->unit];
    struct buf text = {0};
    if (evidence->by_host && class->table->rail == NO_RAIL)
        pair_build_of_host(&text, evidence->cluster, ranks);
    else
        pair_build_of_rank(&text, evidence->cluster, ranks->at[0], evidence->by_host);
    buf_printf(&text, "; %s", evidence->by_host ? place : host_links[class->link]);
    return buf_take(&text);
}

static bool is_of(const struct pair_class *class, const struct timing *timing)
{
    return speed_fit_class(&class->table->fit, &class->table->record, timing) == class->fit;
}

#define PAIR_CLASS_FOREACH_TIMING(timing, class)             \
    PAIR_LOG_FOREACH_TIMING(timing, &(class)->table->record) \
        if (is_of(class, timing))

static const struct path *path_of(const struct pair_class *class, const struct timing *timing)
{
    return &class->table->record.paths[timing->path];
}

static void list_classes(struct pair_baseline *baseline, struct pair_table *table, bool slow_rail)
{
    bool *listed = xcalloc(table->fit.class_count, sizeof *listed);
    PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
        const struct speed_class *fit = speed_fit_class(&table->fit, &table->record, timing);
        if (!fit || fit->timings == 0 || listed[fit - table->fit.classes])
            continue;
        listed[fit - table->fit.classes] = true;
        int unit = table->record.paths[timing->path].a;
        /* The search has held the tiers against the leaves. */
        if (timing->link != LINK_UPLINKS ||
            speed_fit_inside(&table->fit, &table->record.units[unit])->timings == 0)
            *ARRAY_PUSH(baseline->classes, baseline->count) =
                (struct pair_class){table, fit, unit, timing->link, slow_rail};
    }
    free(listed);
}

static bool is_inside_a_leaf(const struct pair_class *class)
{
    const struct pair_log *record = &class->table->record;
    for (int i = 0; !record->wired && i < record->unit_count; i++)
        if (record->units[i].leaf == NO_PART || record->units[i].leaf != record->units[0].leaf)
            return false;
    return class->link != LINK_UPLINKS;
}

static const struct class_speed *find_accepted(const struct pair_evidence *evidence,
                                               const struct pair_class *class,
                                               const struct baseline_step *accepted,
                                               const char *place)
{
    char *build = describe_build(evidence, class, place);
    const struct class_speed *found = baseline_find_class(accepted, PART_TEST_NETWORK, build, "");
    free(build);
    return found;
}

/* A pair that may be anywhere need only reach the slowest tier. */
static void hold_against(struct pair_class *class, const struct pair_evidence *evidence,
                         const struct baseline_step *accepted)
{
    const struct pair_log *record = &class->table->record;
    bool inside = is_inside_a_leaf(class);
    const struct class_speed *found =
        find_accepted(evidence, class, accepted, inside ? INSIDE : ACROSS);
    bool placed = found && (inside || class->link == LINK_UPLINKS);
    if (!found && class->link != LINK_UPLINKS)
        found = find_accepted(evidence, class, accepted, INSIDE);
    if (!found && !(found = find_accepted(evidence, class, accepted, ANYWHERE)))
        return;
    class->accepted = found;
    /* Between GPUs, what else varies is collisions, which make nothing faster. */
    class->noise = fmax(found->spread, record->noisy ? class->table->fit.level.noise : 0);
    if (found->count < LEAST_TESTS)
        class->noise = fmax(class->noise, record->noisy ? USUAL_NOISE_WITHOUT_GPUS : USUAL_NOISE);
    class->tolerance = fmax(record->noisy ? LEAST_NOISY_TOLERANCE : LEAST_TOLERANCE,
                            TOLERANCE_DEVIATIONS * found->spread);
    int rank = class->table->units[class->unit].at[0];
    if (record->inside_only && !record->noisy && !placed &&
        pair_build_shared_domain(evidence->cluster, rank) == NO_PART)
        class->tolerance += MOST_BY_COLLISION;
    class->deficit = log(found->speed) - class->fit->normal;
    class->health =
        class->deficit > class->tolerance || class->slow_rail ? HEALTH_SUSPECT : HEALTH_CLEAR;
}

static void mark_judged(const struct pair_class *class, const struct path *path)
{
    struct pair_log *record = &class->table->record;
    record->units[path->a].accepted_within = record->units[path->b].accepted_within =
        class->tolerance + LUCKY_DEVIATIONS * class->noise;
    record->accepted_speed = class->accepted->speed;
}

void pair_baseline_start(struct pair_baseline *baseline, struct pair_evidence *evidence,
                         const struct baseline_step *accepted)
{
    const struct cluster *cluster = evidence->cluster;
    if (!evidence->timed || (!cluster->on_gpus && !evidence->by_host))
        return;
    /* Without GPUs, a rail is only a set of processes. A slow one has a finding of its own, but
     * between two hosts it may only have collided with the others, which a retest alone shows. */
    for (size_t i = 0; cluster->on_gpus && i < evidence->rail_count; i++) {
        struct pair_table *rail = &evidence->rails[i];
        bool slow = rail_speed_weigh(evidence, rail).health == HEALTH_SLOW;
        if (!slow || rail->record.unit_count == 2)
            list_classes(baseline, rail, slow);
    }
    list_classes(baseline, &evidence->whole, false);
    baseline->run = accepted ? accepted->run : NULL;
    for (size_t i = 0; accepted && i < baseline->count; i++) {
        struct pair_class *class = &baseline->classes[i];
        hold_against(class, evidence, accepted);
        if (!class->accepted || class->health != HEALTH_CLEAR)
            continue;
        PAIR_CLASS_FOREACH_TIMING(timing, class)
            if (log(class->accepted->speed) - timing->speed <= class->tolerance)
                mark_judged(class, path_of(class, timing));
    }
}

void pair_baseline_free(struct pair_baseline *baseline)
{
    free(baseline->classes);
    *baseline = (struct pair_baseline){0};
}

static int retests_needed(const struct pair_class *class)
{
    return class->table->record.noisy ? NOISY_RETESTS : LEAST_TESTS;
}

/* The fastest for the first retest, the next for the second, and so on round. */
static const struct path *choose_path(const struct pair_class *class)
{
    struct ranks used = {0};
    const struct path *chosen = NULL;
    for (int turn = 0; turn <= class->retests; turn++) {
        const struct timing *best = NULL;
        PAIR_CLASS_FOREACH_TIMING(timing, class)
            if (!ranks_contain(&used, timing->path) && (!best || timing->speed > best->speed))
                best = timing;
        if (!best)
            break;
        ranks_add(&used, best->path);
        chosen = path_of(class, best);
    }
    ranks_free(&used);
    return chosen;
}

/* One class that stays slow fails the step, and the rest are likely to share its cause. */
struct pair_class *pair_baseline_next_retest(struct pair_baseline *baseline,
                                             const struct path **path)
{
    struct pair_class *end = baseline->classes + baseline->count;
    int rounds = 0;
    for (const struct pair_class *class = baseline->classes; class < end; class ++) {
        if (class->health == HEALTH_SLOW)
            return NULL;
        rounds += class->retests;
    }
    for (struct pair_class *class = baseline->classes; class < end && rounds < MOST_ROUNDS;
         class ++)
        if (class->health == HEALTH_SUSPECT && class->retests == class->timed_retests &&
            (*path = choose_path(class)))
            return class;
    return NULL;
}

void pair_baseline_take_retest(struct pair_class *class, const struct path *path, double busbw)
{
    class->retests++;
    if (!(busbw > 0))
        return;
    double deficit = log(class->accepted->speed / busbw);
    class->deficit = class->timed_retests++ ? fmin(class->deficit, deficit) : deficit;
    if (class->deficit <= class->tolerance) {
        class->health = HEALTH_CLEAR;
        class->table->record.fast_alone = true;
        mark_judged(class, path);
    } else if (class->timed_retests == retests_needed(class)) {
        class->health = HEALTH_SLOW;
        PAIR_CLASS_FOREACH_TIMING(timing, class)
            mark_judged(class, path_of(class, timing));
    }
}

static void state_rails(struct buf *out, const struct pair_baseline *baseline)
{
    struct ranks rails = {0};
    for (size_t i = 0; i < baseline->count; i++)
        if (baseline->classes[i].health != HEALTH_CLEAR &&
            baseline->classes[i].table->rail != NO_RAIL)
            ranks_add(&rails, baseline->classes[i].table->rail);
    if (rails.count > 1) {
        buf_puts(out, ". Rails ");
        ranks_format(out, &rails);
        buf_puts(out, " all looked slow");
    }
    ranks_free(&rails);
}

static void report_class(const struct pair_baseline *baseline, const struct pair_class *class,
                         const struct pair_evidence *evidence, bool doubted,
                         struct findings *findings)
{
    const struct cluster *cluster = evidence->cluster;
    struct ranks hosts = {0}, ends = {0};
    PAIR_CLASS_FOREACH_TIMING(timing, class) {
        ranks_add(&hosts, pair_table_host(cluster, class->table, path_of(class, timing)->a));
        ranks_add(&hosts, pair_table_host(cluster, class->table, path_of(class, timing)->b));
    }
    bool one_pair = hosts.count == 2;
    struct buf text = {0};
    if (one_pair) {
        ranks_add_all(&ends, &cluster->parts[hosts.at[0]].ranks);
        ranks_add_all(&ends, &cluster->parts[hosts.at[1]].ranks);
        buf_printf(&text, "%s with %s", cluster->parts[hosts.at[0]].name,
                   cluster->parts[hosts.at[1]].name);
    } else if (evidence->by_host) {
        buf_printf(&text, "even the fastest pairs of %zu comparable hosts", hosts.count);
    } else {
        buf_puts(&text, "even the fastest pairs of GPUs");
    }
    if (class->table->rail != NO_RAIL)
        buf_printf(&text, ", on rail %d,", class->table->rail);
    double ratio = exp(-class->deficit), accepted = class->accepted->speed;
    buf_printf(&text,
               " ran at %.2g%% of what comparable pairs reached in run %s (%.3g against %.3g GB/s)",
               100 * ratio, baseline->run, accepted * ratio, accepted);
    buf_printf(&text,
               class->health == HEALTH_SLOW
                   ? ", at best, in %d tests alone with fresh processes"
                   : "; only %d retests finished, which is not proof of a fault",
               class->timed_retests);
    state_rails(&text, baseline);

    cJSON *details = json_object();
    finding_details_add_slowdown(details, 1 - ratio, baseline->run);
    doubted |= class->health != HEALTH_SLOW ||
               (class->table->record.noisy && class->deficit < LEAST_NOISY_FAILURE);
    const struct finding_draft draft = {
        FINDING_REGRESSION,
        doubted ? SEVERITY_WARN : SEVERITY_FAIL,
        one_pair ? SCOPE_PATH : SCOPE_JOB,
        &ends,
        .advice = one_pair ? "Two hosts cannot tell which end it is. Run again with a third "
                             "comparable host, which names the slow host or the path."
                           : "Look for what the hosts share: NCCL and its settings, the drivers or "
                             "the switches. If it is as it should be, accept a new run.",
        .details = details,
    };
    if (one_pair || !findings_have(findings, FINDING_UNDERSPEED, SEVERITY_FAIL))
        findings_add(findings, &draft, "%s", buf_text(&text));
    cJSON_Delete(details);
    buf_free(&text);
    ranks_free(&hosts);
    ranks_free(&ends);
}

void pair_baseline_report(const struct pair_baseline *baseline,
                          const struct pair_evidence *evidence, bool allow_busy,
                          struct findings *findings)
{
    const struct pair_class *worst = NULL;
    for (size_t i = 0; i < baseline->count; i++)
        if (!baseline->classes[i].slow_rail &&
            baseline->classes[i].health > (worst ? worst->health : HEALTH_CLEAR))
            worst = &baseline->classes[i];
    if (worst && !findings_have(findings, FINDING_SLOW_RAIL, SEVERITY_FAIL) &&
        !(worst->link == LINK_UPLINKS &&
          findings_have(findings, FINDING_SLOW_FABRIC, SEVERITY_FAIL)))
        report_class(baseline, worst, evidence, allow_busy, findings);
}

/* Hosts that all regressed may be what is accepted next. Two that did have a fault between them. */
void pair_baseline_drop_faulty(struct pair_baseline *baseline, const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        if ((finding->kind == FINDING_UNDERSPEED && finding->severity == SEVERITY_FAIL) ||
            (finding->kind == FINDING_REGRESSION && finding->scope == SCOPE_PATH))
            baseline->count = 0;
    }
    baseline->tiers_faulty = findings_have(findings, FINDING_SLOW_FABRIC, SEVERITY_FAIL);
}

/* What one pair loses that has the slowest tier to itself; NaN if none crossed. */
static double crossing_deficit(const struct fabric_fit *fabric)
{
    double deficit = NAN;
    for (int number = 1; number <= fabric->tree.top_tier; number++) {
        const struct tier_speed *tier = &fabric->tiers[number];
        const struct crossing_speed *seen = tier->alone.tests ? &tier->alone : &tier->loaded;
        if (seen->tests > 0 && !isnan(seen->deficit))
            deficit = fmax(deficit, fmax(seen->deficit, 0));
    }
    return deficit;
}

/* Rails differ a little by design, so the slowest stands for all that are built alike. */
static void keep_slowest(struct map *slowest, const struct pair_evidence *evidence,
                         const struct pair_class *class, const char *place, double normal)
{
    struct class_speed own = {
        PART_TEST_NETWORK, describe_build(evidence, class, place),       "",
        exp(normal),       pair_table_loaded_level(class->table)->noise, class->fit->count};
    struct class_speed *kept = map_get_text(slowest, own.build);
    if (!kept) {
        kept = xcalloc(1, sizeof *kept);
        *kept = own;
        map_put_text(slowest, own.build, kept);
        return;
    }
    kept->speed = fmin(kept->speed, own.speed);
    kept->spread = fmax(kept->spread, own.spread);
    kept->count += own.count;
    free(own.build);
}

void pair_baseline_add_classes(const struct pair_baseline *baseline,
                               const struct pair_evidence *evidence, cJSON *figures)
{
    struct map slowest = {0};
    double crossing = baseline->tiers_faulty ? NAN : crossing_deficit(&evidence->fabric);
    for (size_t i = 0; i < baseline->count; i++) {
        const struct pair_class *class = &baseline->classes[i];
        const struct pair_log *record = &class->table->record;
        bool across = class->link == LINK_UPLINKS;
        if (class->fit->count == 0 || class->slow_rail || (across && baseline->tiers_faulty))
            continue;
        const char *place = across ? ACROSS : record->wired ? INSIDE : ANYWHERE;
        keep_slowest(&slowest, evidence, class, place, class->fit->normal);
        if (place == INSIDE && !record->inside_only && !isnan(crossing))
            keep_slowest(&slowest, evidence, class, ACROSS, class->fit->normal - crossing);
    }
    MAP_FOREACH(at, &slowest) {
        struct class_speed *class = map_value(at);
        class_speed_add_figure(figures, "pairs", class);
        free(class->build);
    }
    map_clear(&slowest, free);
}
