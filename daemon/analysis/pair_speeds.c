#include "daemon/analysis/pair_evidence.h"

#include <math.h>

#include "proto/util/stats.h"

enum {
    LEAST_TESTS_TO_WARN = 6
};

/* A doubt that the noise will not let be confirmed is worth a warning only if it is gross. */
static const double GROSS_DEFICIT = 1.1;

/* Rails differ more than hosts do, by design: some GPUs are further from their interface. */
static const double LEAST_RAIL_DEFICIT = 0.15;
/* A rail's ranks only ever meet each other, and may all have settled on the busiest core. */
static const double LEAST_NOISY_RAIL_DEFICIT = 1.2;

/* The evidence against one host, GPU, rail or path. */
struct slowdown {
    enum finding_kind kind;
    enum scope scope;
    const struct ranks *accused;
    enum part_kind part;
    const struct speed_fit *fit;
    double deficit;
    bool confirmed;
    const char *advice;
};

static bool is_reportable(enum health health, double deficit, int tests)
{
    return health == HEALTH_SLOW ||
           (health == HEALTH_SUSPECT && deficit > GROSS_DEFICIT && tests >= LEAST_TESTS_TO_WARN);
}

/* With one partner, it may as well be the path between the two. */
bool unit_is_reported_slow(const struct unit *unit)
{
    return !unit->withdrawn && unit->partners > 1 && !unit->in_slow_group &&
           is_reportable(unit->health, unit->deficit, unit->tests);
}

static void state_speed(struct buf *out, const struct slowdown *slowdown)
{
    double ratio = exp(-slowdown->deficit), normal = exp(slowdown->fit->normal);
    buf_printf(out, " ran at %.2g%% of its peers' speed (%.3g against %.3g GB/s)", 100 * ratio,
               normal * ratio, normal);
}

static void add_finding(struct findings *findings, const struct pair_evidence *evidence,
                        const struct slowdown *slowdown, struct buf *text)
{
    buf_printf(text, " (noise %.1f%%; ", 100 * slowdown->fit->noise);
    pair_evidence_state_coverage(text, evidence);
    buf_puts(text, slowdown->confirmed ? ")" : "); that is not proof of a fault");

    cJSON *details = json_object();
    json_add_number(details, "relative_speed", round(1000 * exp(-slowdown->deficit)) / 1000);
    findings_add(findings,
                 &(struct finding_draft){
                     .kind = slowdown->kind,
                     .severity = slowdown->confirmed ? SEVERITY_FAIL : SEVERITY_WARN,
                     .scope = slowdown->scope,
                     .ranks = slowdown->accused,
                     .advice = slowdown->advice,
                     .details = details,
                     .part = slowdown->part,
                     .confirmed = slowdown->confirmed && slowdown->scope == SCOPE_HOST,
                 },
                 "%s", buf_text(text));
    cJSON_Delete(details);
    buf_free(text);
}

static void report_unit(struct findings *findings, const struct pair_evidence *evidence,
                        const struct pair_table *table, const struct unit *unit,
                        const struct ranks *accused, bool whole_host)
{
    const struct slowdown slowdown = {
        .kind = whole_host ? FINDING_SLOW_HOST : FINDING_SLOW_GPU,
        .scope = SCOPE_HOST,
        .accused = accused,
        .part = whole_host ? PART_HOST : PART_GPU,
        .fit = &table->fit,
        .deficit = unit->deficit,
        .confirmed = unit->health == HEALTH_SLOW,
        .advice = whole_host ? "Check the host's link rates and error counters, its PCIe links, "
                               "and what else runs on it."
                             : "Check this GPU's clocks and PCIe link, and the network interface, "
                               "cable and switch port that serve it.",
    };
    struct buf text = {0};
    cluster_name_briefly(&text, evidence->cluster, accused);
    state_speed(&text, &slowdown);
    buf_printf(&text, " in %d tests with %d healthy partners", unit->tests, unit->partners);
    add_finding(findings, evidence, &slowdown, &text);
}

/* The rank's unit in the table of its rail, or NULL. */
static const struct unit *unit_on_rail(const struct pair_evidence *evidence, int rank,
                                       const struct pair_table **table)
{
    for (*table = evidence->rails; *table < evidence->rails + evidence->rail_count; ++*table) {
        const struct pair_log *record = &(*table)->record;
        for (int i = 0;
             (*table)->rail == evidence->cluster->ranks[rank].rail && i < record->unit_count; i++)
            if ((*table)->units[i].at[0] == rank)
                return &record->units[i];
    }
    return NULL;
}

/* A host is narrowed down to some GPUs only if others of its GPUs are clear. */
static void review_host(struct findings *findings, const struct pair_evidence *evidence, int index,
                        struct ranks *slow_hosts)
{
    const struct unit *whole = &evidence->whole.record.units[index], *slow = NULL;
    const struct pair_table *table, *slow_table = NULL;
    int host = evidence->cluster->ranks[evidence->whole.units[index].at[0]].host;
    struct ranks own = {0};
    cluster_ranks_on(evidence->cluster, host, &evidence->ranks, &own);
    bool any_clear = false;
    for (size_t i = 0; i < own.count; i++) {
        const struct unit *unit = unit_on_rail(evidence, own.at[i], &table);
        any_clear |= unit && unit->health == HEALTH_CLEAR;
        if (unit && unit_is_reported_slow(unit) && (!slow || unit->health == HEALTH_SLOW)) {
            slow = unit;
            slow_table = table;
        }
    }
    for (size_t i = 0; slow && any_clear && i < own.count; i++) {
        const struct unit *unit = unit_on_rail(evidence, own.at[i], &table);
        if (unit && unit_is_reported_slow(unit))
            report_unit(findings, evidence, table, unit, ONE_RANK(own.at[i]), false);
    }
    if (unit_is_reported_slow(whole) && !(slow && any_clear))
        report_unit(findings, evidence, &evidence->whole, whole, &own, true);
    else if (slow && !any_clear)
        report_unit(findings, evidence, slow_table, slow, &own, true);
    if (slow || unit_is_reported_slow(whole))
        ranks_add(slow_hosts, host);
    ranks_free(&own);
}

/* GPUs of one host may be wired unevenly by design, so a slow path there is only a warning. */
static void report_path(struct findings *findings, const struct pair_evidence *evidence,
                        const struct pair_table *table, const struct path *path)
{
    struct ranks ends = {0};
    ranks_add_all(&ends, &table->units[path->a]);
    ranks_add_all(&ends, &table->units[path->b]);
    const struct slowdown slowdown = {
        .kind = FINDING_SLOW_PATH,
        .scope = SCOPE_PATH,
        .accused = &ends,
        .fit = &table->fit,
        .deficit = path->deficit,
        .confirmed = path->health == HEALTH_SLOW && evidence->by_host,
        .advice =
            evidence->by_host
                ? "Neither end is at fault. Check the switches, cables and routes between them."
                : "Compare with nvidia-smi topo -m, and check the NVLinks of the two GPUs.",
    };
    struct buf text = {0};
    buf_puts(&text, "the path between ");
    cluster_name_briefly(&text, evidence->cluster, &table->units[path->a]);
    buf_puts(&text, " and ");
    cluster_name_briefly(&text, evidence->cluster, &table->units[path->b]);
    state_speed(&text, &slowdown);
    buf_printf(&text, " in %d tests, while both ends are fast with others", path->timings);
    add_finding(findings, evidence, &slowdown, &text);
    ranks_free(&ends);
}

static bool path_is_slow(const struct path *path)
{
    return path && is_reportable(path->health, path->deficit, path->timings);
}

static int host_of_unit(const struct pair_evidence *evidence, const struct pair_table *table,
                        int unit)
{
    return evidence->cluster->ranks[table->units[unit].at[0]].host;
}

/* Whether the hosts at the ends of a rail's path were found to have a slow path as a whole. */
static bool repeats_whole(const struct pair_evidence *evidence, int host_a, int host_b)
{
    const struct pair_log *record = &evidence->whole.record;
    int a = -1, b = -1;
    for (int i = 0; i < record->unit_count; i++) {
        a = host_of_unit(evidence, &evidence->whole, i) == host_a ? i : a;
        b = host_of_unit(evidence, &evidence->whole, i) == host_b ? i : b;
    }
    return a >= 0 && b >= 0 && path_is_slow(pair_log_path(record, a, b));
}

static void review_paths(struct findings *findings, const struct pair_evidence *evidence,
                         const struct pair_table *table, const struct ranks *slow_hosts)
{
    const struct pair_log *record = &table->record;
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        if (!path_is_slow(path))
            continue;
        int a = host_of_unit(evidence, table, path->a), b = host_of_unit(evidence, table, path->b);
        if (ranks_find(slow_hosts, a) < 0 && ranks_find(slow_hosts, b) < 0 &&
            (table == &evidence->whole || !repeats_whole(evidence, a, b)))
            report_path(findings, evidence, table, path);
    }
}

enum health pair_speeds_rail_health(const struct pair_evidence *evidence,
                                    const struct pair_table *rail, double *deficit)
{
    const struct speed_fit *own = &rail->fit;
    struct samples speeds = {0};
    struct speed_fit peers = {.noisy = own->noisy};
    double squares = 0;
    for (const struct pair_table *other = evidence->rails;
         other < evidence->rails + evidence->rail_count; other++) {
        const struct speed_fit *fit = &other->fit;
        if (other == rail || fit->count == 0)
            continue;
        samples_add(&speeds, fit->normal);
        squares += fit->noise * fit->noise * fit->freedom;
        peers.freedom += fit->freedom;
        peers.count = MAX_OF(peers.count, fit->count);
    }
    *deficit = samples_median(&speeds) - own->normal;
    samples_free(&speeds);
    if (own->count == 0 || peers.count == 0)
        return HEALTH_CLEAR;

    peers.noise = MAX_OF(sqrt(squares / MAX_OF(peers.freedom, 1)), own->noise);
    peers.freedom += own->freedom;
    double least = own->noisy ? LEAST_NOISY_RAIL_DEFICIT : LEAST_RAIL_DEFICIT;
    if (*deficit < MAX_OF(speed_fit_doubt(&peers), least))
        return HEALTH_CLEAR;
    return own->count >= LEAST_RAIL_ROUNDS &&
                   speed_fit_confirms(&peers, *deficit, own->count, (int)evidence->rail_count)
               ? HEALTH_SLOW
               : HEALTH_SUSPECT;
}

static void review_rail(struct findings *findings, const struct pair_evidence *evidence,
                        const struct pair_table *rail)
{
    struct speed_fit peers = rail->fit;
    double deficit;
    enum health health = pair_speeds_rail_health(evidence, rail, &deficit);
    if (!is_reportable(health, deficit, peers.count))
        return;
    peers.normal += deficit;
    struct ranks ranks = {0};
    for (int i = 0; i < rail->record.unit_count; i++)
        ranks_add_all(&ranks, &rail->units[i]);
    const struct slowdown slowdown = {
        .kind = FINDING_SLOW_RAIL,
        .scope = SCOPE_PATH,
        .accused = &ranks,
        .part = PART_RAIL,
        .fit = &peers,
        .deficit = deficit,
        .confirmed = health == HEALTH_SLOW,
        .advice = ranks.count > 2 ? "Check this rail's switch, and the settings of its interfaces."
                                  : "Run again with a third host, which tells a GPU from a rail.",
    };
    struct buf text = {0};
    buf_printf(&text, "rail %d", rail->rail);
    state_speed(&text, &slowdown);
    buf_printf(&text, " in %d tests", peers.count);
    if (ranks.count == 2)
        buf_puts(&text, "; with only two hosts it is undecidable which end is at fault");
    add_finding(findings, evidence, &slowdown, &text);
    ranks_free(&ranks);
}

void pair_speeds_report(const struct pair_evidence *evidence, struct findings *findings)
{
    const struct pair_table *whole = &evidence->whole;
    struct ranks slow_hosts = {0};
    for (int i = 0; evidence->timed && i < whole->record.unit_count; i++) {
        const struct unit *unit = &whole->record.units[i];
        if (!evidence->by_host && unit_is_reported_slow(unit))
            report_unit(findings, evidence, whole, unit, &whole->units[i], false);
        else if (evidence->by_host && (evidence->rail_count > 0 || unit_is_reported_slow(unit)))
            review_host(findings, evidence, i, &slow_hosts);
    }
    review_paths(findings, evidence, whole, &slow_hosts);
    for (size_t i = 0; i < evidence->rail_count; i++) {
        review_paths(findings, evidence, &evidence->rails[i], &slow_hosts);
        review_rail(findings, evidence, &evidence->rails[i]);
    }
    ranks_free(&slow_hosts);
}
