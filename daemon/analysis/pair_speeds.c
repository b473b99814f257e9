/* Turns what the speed fits have marked into findings, each on the smallest part that explains the
 * timings: a NIC if other NICs of its host are clear, or else the host; a leaf if all of its units
 * are slow; a path if both ends are fast with others; a rail if it is slower than the other rails.
 * What is not confirmed is reported only if it is gross, and then as a warning. */
#include "daemon/analysis/pair_evidence.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/rail_speed.h"
#include "proto/util/map.h"

enum {
    STRAYS_TO_EXCUSE = 2,
};

/* A doubt that the noise will not let be confirmed is worth a warning only if it is gross. */
static const double GROSS_DEFICIT = 1.1;
static const double LEAST_STRAY = 0.15;

/* The evidence against one host, GPU, rail or path. */
struct slowdown {
    enum finding_kind kind;
    enum scope scope;
    const struct ranks *accused;
    enum part_kind part;
    struct speed_level level;
    double deficit;
    bool confirmed;
    bool unplaced; /* a topology lacks it, so its switch may be the cause */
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
    return !unit->withdrawn && !unit->speed.unmet && !unit->speed.by_leaf &&
           !unit->speed.awaits_alone && unit->speed.partners > 1 &&
           unit->speed.best >= unit->speed.deficit / 3 &&
           is_reportable(unit->health, unit->speed.deficit, unit->speed.tests);
}

static void state_speed(struct buf *out, const struct slowdown *slowdown)
{
    double ratio = exp(-slowdown->deficit), normal = exp(slowdown->level.normal);
    buf_printf(out, " ran at %.2g%% of its peers' speed (%.3g against %.3g GB/s)", 100 * ratio,
               normal * ratio, normal);
}

cJSON *pair_speeds_details(double deficit)
{
    cJSON *details = json_object();
    json_add_number(details, "relative_speed", round(1000 * exp(-deficit)) / 1000);
    finding_details_add_slowdown(details, -expm1(-deficit), NULL);
    return details;
}

static void add_finding(struct findings *findings, const struct pair_evidence *evidence,
                        const struct slowdown *slowdown, struct buf *text)
{
    buf_printf(text, " (noise %.1f%%; ", 100 * slowdown->level.noise);
    pair_evidence_state_coverage(text, evidence);
    buf_puts(text, slowdown->confirmed ? ")" : "); that is not proof of a fault");

    if (slowdown->unplaced)
        buf_puts(
            text,
            ". It is not excluded, because the topology lacks it and its switch may be the cause");
    cJSON *details = pair_speeds_details(slowdown->deficit);
    findings_add(findings,
                 &(struct finding_draft){
                     .kind = slowdown->kind,
                     .severity = slowdown->confirmed ? SEVERITY_FAIL : SEVERITY_WARN,
                     .scope = slowdown->scope,
                     .ranks = slowdown->accused,
                     .advice = slowdown->advice,
                     .details = details,
                     .part = slowdown->part,
                     .confirmed = slowdown->confirmed && slowdown->scope == SCOPE_HOST &&
                                  !slowdown->unplaced,
                 },
                 "%s", buf_text(text));
    cJSON_Delete(details);
    buf_free(text);
}

/* A unit, and the table that it is in. */
struct tested_unit {
    const struct pair_table *table;
    const struct unit *unit;
};

static void report_unit(struct findings *findings, const struct pair_evidence *evidence,
                        struct tested_unit tested, const struct ranks *accused, enum part_kind part)
{
    const struct unit *unit = tested.unit;
    const struct slowdown slowdown = {
        .kind = part == PART_HOST ? FINDING_SLOW_HOST : FINDING_SLOW_GPU,
        .scope = SCOPE_HOST,
        .accused = accused,
        .part = part,
        .level = speed_fit_level_of(&tested.table->fit, unit),
        .deficit = unit->speed.deficit,
        .confirmed = unit->health == HEALTH_SLOW,
        .unplaced = tested.table->record.wired && unit->leaf == NO_PART,
        .advice = part == PART_HOST
                      ? "Check the host's link rates, its PCIe links, and what else runs on it."
                      : "Check this GPU's clocks and PCIe link, and the network interface, "
                        "cable and switch port that serve it.",
    };
    struct buf text = {0};
    cluster_name_briefly(&text, evidence->cluster, accused);
    state_speed(&text, &slowdown);
    buf_printf(&text, " in %d tests with %d healthy partners", unit->speed.tests,
               unit->speed.partners);
    add_finding(findings, evidence, &slowdown, &text);
}

/* Each rank's unit on its rail; zeroed for a rank that has none. The caller frees it. */
static struct tested_unit *index_rail_units(const struct pair_evidence *evidence)
{
    struct tested_unit *units = xcalloc(evidence->cluster->size, sizeof *units);
    for (const struct pair_table *table = evidence->rails;
         table < evidence->rails + evidence->rail_count; table++)
        for (int i = 0; i < table->record.unit_count; i++)
            units[table->units[i].at[0]] = (struct tested_unit){table, &table->record.units[i]};
    return units;
}

/* The only unit of its leaf on one rail cannot be told from the leaf, unless other rails can. */
static bool is_slow_on_rail(const struct cluster *cluster, const struct tested_unit *on_rails,
                            int rank)
{
    const struct unit *unit = on_rails[rank].unit;
    if (!unit || !unit->speed.by_leaf || unit->health != HEALTH_SLOW)
        return unit && unit_is_reported_slow(unit);
    const struct ranks *behind = &cluster->parts[unit->leaf].ranks;
    bool any_clear = false;
    for (size_t i = 0; i < behind->count; i++) {
        const struct unit *other = on_rails[behind->at[i]].unit;
        if (other && other != unit && on_rails[behind->at[i]].table == on_rails[rank].table)
            return false;
        any_clear |= other && other->health == HEALTH_CLEAR;
    }
    return any_clear;
}

/* A host is narrowed down to some NICs only if others of its NICs are clear. */
static void review_host(struct findings *findings, const struct pair_evidence *evidence, int index,
                        const struct tested_unit *on_rails)
{
    const struct cluster *cluster = evidence->cluster;
    const struct tested_unit whole = {&evidence->whole, &evidence->whole.record.units[index]},
                             *slow = NULL;
    const struct ranks *own = &evidence->whole.units[index];
    bool any_clear = false;
    for (size_t i = 0; i < own->count; i++) {
        const struct tested_unit *tested = &on_rails[own->at[i]];
        any_clear |= tested->unit && tested->unit->health == HEALTH_CLEAR;
        if (is_slow_on_rail(cluster, on_rails, own->at[i]) &&
            (!slow || tested->unit->health == HEALTH_SLOW))
            slow = tested;
    }
    for (size_t i = 0; slow && any_clear && i < own->count; i++) {
        int nic = cluster->ranks[own->at[i]].nic;
        if (is_slow_on_rail(cluster, on_rails, own->at[i]))
            report_unit(findings, evidence, on_rails[own->at[i]],
                        nic == NO_PART ? ONE_RANK(own->at[i]) : &cluster->parts[nic].ranks,
                        PART_NIC);
    }
    if (slow && !any_clear)
        report_unit(findings, evidence, *slow, own, PART_HOST);
    else if (!slow && unit_is_reported_slow(whole.unit))
        report_unit(findings, evidence, whole, own, PART_HOST);
}

/* A leaf all of whose units are slow, in some tables. */
struct slow_leaf {
    struct ranks ranks, rails, parts;
    struct tested_unit example;
    bool partly; /* other units of it are clear */
};

static void report_leaf(struct findings *findings, const struct pair_evidence *evidence,
                        const struct slow_leaf *leaf)
{
    const struct cluster *cluster = evidence->cluster;
    const struct unit *unit = leaf->example.unit;
    const struct slowdown slowdown = {.level = speed_fit_level_of(&leaf->example.table->fit, unit),
                                      .deficit = unit->speed.deficit};
    bool lone = cluster_count_hosts(cluster, &leaf->ranks) == 1;
    struct ranks parts = {0};
    struct buf text = {0};
    ranks_add_all(&parts, &leaf->parts);
    for (size_t i = 0; leaf->partly && i < leaf->rails.count; i++)
        ranks_add(&parts, (int)cluster->host_count + leaf->rails.at[i]);
    buf_puts(&text, lone ? "the only host on " : "every host on ");
    for (size_t i = 0; i < leaf->parts.count; i++)
        buf_printf(&text, "%s%s", i ? ", " : "", cluster->parts[leaf->parts.at[i]].name);
    buf_puts(&text, " (");
    cluster_name_hosts(&text, cluster, &leaf->ranks);
    buf_puts(&text, ")");
    if (leaf->partly) {
        buf_puts(&text, ", on rail ");
        ranks_format(&text, &leaf->rails);
        buf_puts(&text, ",");
    }
    state_speed(&text, &slowdown);
    buf_puts(&text, lone ? "; it is undecidable whether the host or the switch is at fault"
                         : ", with each other too");
    cJSON *details = pair_speeds_details(slowdown.deficit);
    findings_add(
        findings,
        &(struct finding_draft){FINDING_SLOW_FABRIC, SEVERITY_FAIL, SCOPE_FABRIC, .parts = &parts,
                                .affected = &leaf->ranks, .cause = "ports",
                                .advice = lone ? "Run again with a second host of this switch."
                                               : "Check the switch itself: its ports' rates and "
                                                 "settings, its load and its temperature.",
                                .details = details},
        "%s", buf_text(&text));
    cJSON_Delete(details);
    buf_free(&text);
    ranks_free(&parts);
}

static void review_leaves(struct findings *findings, const struct pair_evidence *evidence,
                          const struct tested_unit *on_rails)
{
    const struct cluster *cluster = evidence->cluster;
    struct slow_leaf *leaves = xcalloc(cluster->part_count, sizeof *leaves);
    for (size_t i = 0; i <= evidence->rail_count; i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        for (int j = 0; table->record.wired && j < table->record.unit_count; j++) {
            const struct unit *unit = &table->record.units[j];
            if (unit->leaf == NO_PART || unit->withdrawn)
                continue;
            /* A host that is alone on all of its leaves is one finding. */
            bool lone = cluster_count_hosts(cluster, &cluster->parts[unit->leaf].ranks) == 1;
            struct slow_leaf *leaf =
                &leaves[lone ? pair_table_host(cluster, table, j) : unit->leaf];
            leaf->partly |= i > 0 && unit->health == HEALTH_CLEAR;
            if (unit->health != HEALTH_SLOW || !unit->speed.by_leaf ||
                (i > 0 && is_slow_on_rail(cluster, on_rails, table->units[j].at[0])))
                continue;
            leaf->example = (struct tested_unit){table, unit};
            ranks_add(&leaf->parts, unit->leaf);
            ranks_add_all(&leaf->ranks, &table->units[j]);
            if (i > 0)
                ranks_add(&leaf->rails, table->rail);
        }
    }
    for (size_t part = 0; part < cluster->part_count; part++) {
        if (leaves[part].ranks.count > 0)
            report_leaf(findings, evidence, &leaves[part]);
        ranks_free(&leaves[part].parts);
        ranks_free(&leaves[part].ranks);
        ranks_free(&leaves[part].rails);
    }
    free(leaves);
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
        .level = speed_fit_level_of(&table->fit, &table->record.units[path->a]),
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

static bool crosses_slow_tier(const struct pair_evidence *evidence, const struct pair_log *record,
                              const struct path *path)
{
    int top = record->wired && path->health != HEALTH_CLEAR
                  ? switch_tree_route(&evidence->fabric.tree, record->units[path->a].leaf,
                                      record->units[path->b].leaf)
                        .tier
                  : 0;
    for (int tier = 1; tier <= top; tier++)
        if (fabric_fit_tier_fails(&evidence->fabric, tier, record->noisy))
            return true;
    return false;
}

/* A host that the topology lacks may be behind any switch. */
static bool may_cross_slow_switch(const struct pair_evidence *evidence,
                                  const struct pair_log *record, const struct path *path)
{
    bool unplaced =
        record->units[path->a].leaf == NO_PART || record->units[path->b].leaf == NO_PART;
    for (size_t i = 0; unplaced && i < evidence->fabric.suspect_count; i++)
        if (evidence->fabric.suspects[i].confirmed)
            return true;
    return false;
}

/* One path is one finding, however many rails show it. Common ones are the fabric's. */
static void review_paths(struct findings *findings, const struct pair_evidence *evidence)
{
    struct map reported = {0};
    for (size_t i = 0; i <= evidence->rail_count; i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        const struct pair_log *record = &table->record;
        for (const struct path *path = record->paths; path < record->paths + record->path_count;
             path++) {
            const int ends[] = {
                evidence->by_host ? pair_table_host(evidence->cluster, table, path->a) : path->a,
                evidence->by_host ? pair_table_host(evidence->cluster, table, path->b) : path->b};
            if (!path->sampled && !path->awaits_alone &&
                !crosses_slow_tier(evidence, record, path) &&
                !may_cross_slow_switch(evidence, record, path) &&
                is_reportable(path->health, path->deficit, path->timings) &&
                !map_put(&reported, ends, sizeof ends, findings))
                report_path(findings, evidence, table, path);
        }
    }
    map_clear(&reported, NULL);
}

static void review_rail(struct findings *findings, const struct pair_evidence *evidence,
                        const struct pair_table *rail)
{
    const struct rail_speed speed = rail_speed_weigh(evidence, rail);
    if (rail->record.fast_alone || !is_reportable(speed.health, speed.deficit, speed.tests))
        return;
    struct ranks ranks = {0};
    for (int i = 0; i < rail->record.unit_count; i++)
        ranks_add_all(&ranks, &rail->units[i]);
    const struct slowdown slowdown = {
        .kind = FINDING_SLOW_RAIL,
        .scope = SCOPE_PATH,
        .accused = &ranks,
        .part = PART_RAIL,
        .level = speed.peers,
        .deficit = speed.deficit,
        .confirmed = speed.health == HEALTH_SLOW,
        .advice = ranks.count > 2 ? "Check this rail's switch, and the settings of its interfaces."
                                  : "Run again with a third host, which tells a GPU from a rail.",
    };
    struct buf text = {0};
    buf_printf(&text, "rail %d", rail->rail);
    state_speed(&text, &slowdown);
    buf_printf(&text, " in %d tests", speed.tests);
    if (ranks.count == 2)
        buf_puts(&text, "; with only two hosts it is undecidable which end is at fault");
    add_finding(findings, evidence, &slowdown, &text);
    ranks_free(&ranks);
}

/* For each host, the slow timings of its NICs that are fast at other times. The caller frees it. */
static int *count_strays(const struct pair_evidence *evidence)
{
    int *strays = xcalloc(evidence->cluster->host_count, sizeof *strays);
    for (const struct pair_table *rail = evidence->rails;
         rail < evidence->rails + evidence->rail_count; rail++) {
        PAIR_LOG_FOREACH_TIMING(timing, &rail->record) {
            const struct path *path = &rail->record.paths[timing->path];
            bool stray = timing->deficit > fmax(speed_fit_window(&rail->fit), LEAST_STRAY) &&
                         rail->record.units[path->a].speed.proofs > 0 &&
                         rail->record.units[path->b].speed.proofs > 0;
            strays[pair_table_host(evidence->cluster, rail, path->a)] += stray;
            strays[pair_table_host(evidence->cluster, rail, path->b)] += stray;
        }
    }
    return strays;
}

void pair_speeds_excuse_hosts(struct pair_evidence *evidence)
{
    struct pair_table *whole = &evidence->whole;
    struct tested_unit *on_rails = index_rail_units(evidence);
    int *strays = count_strays(evidence);
    bool all = evidence->cuts.count > 0;
    for (size_t i = 0; i < evidence->rail_count; i++)
        all |= evidence->rails[i].fit.uneven ||
               rail_speed_weigh(evidence, &evidence->rails[i]).health != HEALTH_CLEAR;
    for (int i = 0; i < whole->record.unit_count; i++) {
        struct unit *unit = &whole->record.units[i];
        /* Where single NICs collide, a whole host's flows may do so with each other. */
        unit->excused = !whole->record.wired && (all || strays[i] >= STRAYS_TO_EXCUSE);
        for (size_t j = 0; j < whole->units[i].count; j++) {
            const struct unit *on_rail = on_rails[whole->units[i].at[j]].unit;
            unit->excused |= on_rail && on_rail->health != HEALTH_CLEAR;
        }
    }
    free(strays);
    free(on_rails);
}

void pair_speeds_report(const struct pair_evidence *evidence, struct findings *findings)
{
    const struct pair_table *whole = &evidence->whole;
    if (!evidence->timed)
        return;
    struct tested_unit *on_rails = index_rail_units(evidence);
    for (int i = 0; i < whole->record.unit_count; i++) {
        const struct tested_unit tested = {whole, &whole->record.units[i]};
        if (evidence->by_host)
            review_host(findings, evidence, i, on_rails);
        else if (unit_is_reported_slow(tested.unit))
            report_unit(findings, evidence, tested, &whole->units[i], PART_GPU);
    }
    review_leaves(findings, evidence, on_rails);
    review_paths(findings, evidence);
    for (size_t i = 0; i < evidence->rail_count; i++)
        review_rail(findings, evidence, &evidence->rails[i]);

    free(on_rails);
}
