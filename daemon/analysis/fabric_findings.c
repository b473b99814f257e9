/* What is said of uplinks, tiers and cuts. A tier that is alike everywhere was built so, and is a
 * note, unless a pair that has it to itself gets under half of what the same NICs give inside. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/pair_evidence.h"
#include "daemon/analysis/strays.h"
#include "proto/util/stats.h"

/* A smaller loss is not worth a note. */
static const double LEAST_NOTED = 0.1, LEAST_NOISY_NOTED = 0.3;
/* A pair alone that loses less shows that the link itself is sound. */
static const double SOUND_ALONE = 0.15;

static const char UPLINK_ADVICE[] =
    "No host is at fault. Check the rates and error counters of the cables between the switches.";
static const char CAPACITY_ADVICE[] =
    "No host is at fault. Look for uplinks that are down, or for other traffic on them.";
static const char DESIGN_ADVICE[] = "Compare the ratio with the fabric's design.";
static const char TOPOLOGY_ADVICE[] = " Give --topology to have the switch named.";

static double least_noted(const struct pair_evidence *evidence)
{
    return evidence->cluster->on_gpus ? LEAST_NOTED : LEAST_NOISY_NOTED;
}

static double percent(double deficit)
{
    return 100 * exp(-fmax(deficit, 0));
}

static void add_finding(struct findings *findings, struct finding_draft draft, double deficit,
                        struct buf *text)
{
    cJSON *details = pair_speeds_details(deficit);
    static const enum finding_kind kinds[] = {[SEVERITY_NOTE] = FINDING_UNEVEN,
                                              [SEVERITY_WARN] = FINDING_UNJUDGED,
                                              [SEVERITY_FAIL] = FINDING_SLOW_FABRIC};
    draft.kind = kinds[draft.severity];
    draft.scope = SCOPE_FABRIC;
    draft.details = details;
    findings_add(findings, &draft, "%s", buf_text(text));
    cJSON_Delete(details);
    buf_free(text);
}

static struct finding_draft draft_fault(const struct crossing_speed *alone, double deficit,
                                        const struct ranks *parts, const struct ranks *affected)
{
    bool capacity = !(alone->deficit > fmax(SOUND_ALONE, fmin(deficit / 2, HALF_SPEED)));
    return (struct finding_draft){.severity = SEVERITY_FAIL,
                                  .parts = parts,
                                  .affected = affected,
                                  .cause = capacity ? "capacity" : "uplinks",
                                  .advice = capacity ? CAPACITY_ADVICE : UPLINK_ADVICE};
}

static void state_alone(struct buf *text, const struct crossing_speed *alone)
{
    if (alone->tests > 0 && !isnan(alone->deficit))
        buf_printf(text, "; one pair at a time gets %.3g%% of the speed inside (%.3g GB/s)",
                   percent(alone->deficit), exp(alone->speed));
}

static void add_tested_ranks(const struct pair_evidence *evidence, int part, int rail,
                             struct ranks *ranks)
{
    const struct cluster *cluster = evidence->cluster;
    const struct ranks *behind = &cluster->parts[part].ranks;
    for (size_t i = 0; i < behind->count; i++)
        if (rail == NO_RAIL || cluster->ranks[behind->at[i]].rail == rail)
            ranks_add(ranks, behind->at[i]);
}

static void report_suspect(const struct pair_evidence *evidence,
                           const struct fabric_suspect *suspect, struct findings *findings)
{
    const struct cluster *cluster = evidence->cluster;
    struct ranks parts = {0}, affected = {0};
    struct buf text = {0};
    buf_puts(&text, "with all crossing at once, pairs ");
    if (suspect->part == NO_PART) {
        buf_printf(&text, "across tier %d", suspect->tier);
    } else {
        ranks_add(&parts, suspect->part);
        add_tested_ranks(evidence, suspect->part, suspect->rail, &affected);
        buf_printf(&text, "%s %s (", suspect->turn ? "through" : "over the uplinks of",
                   cluster->parts[suspect->part].name);
        cluster_name_hosts(&text, cluster, &affected);
        buf_puts(&text, ")");
    }
    if (suspect->rail != NO_RAIL) {
        ranks_add(&parts, (int)cluster->host_count + suspect->rail);
        buf_printf(&text, " on rail %d", suspect->rail);
    }
    /* The fit's estimate errs on the switch's side, and may have another suspect in the rest. */
    double deficit =
        fmax(suspect->deficit, suspect->loaded.deficit -
                                   fmax(evidence->fabric.tiers[suspect->tier].loaded.deficit, 0));
    buf_printf(&text,
               " ran at %.3g%% of the speed of the rest of their tier (%.3g GB/s, in %d tests)",
               percent(deficit), exp(suspect->loaded.speed), suspect->loaded.tests);
    state_alone(&text, &suspect->alone);
    struct finding_draft draft = draft_fault(&suspect->alone, suspect->deficit, &parts, &affected);
    if (!suspect->confirmed) {
        buf_puts(&text, "; the timings vary too much for that to be proof");
        draft = (struct finding_draft){.severity = SEVERITY_WARN,
                                       .cause = "unproved",
                                       .advice = "Run again when the network is quiet."};
    }
    add_finding(findings, draft, deficit, &text);
    ranks_free(&parts);
    ranks_free(&affected);
}

/* Between two switches, a job can keep to the larger one. Between more, the fault is their parent's
 * or they share it, and no move helps. */
static void name_tier(const struct pair_evidence *evidence, int tier, struct ranks *parts,
                      struct ranks *affected, struct buf *text)
{
    const struct cluster *cluster = evidence->cluster;
    struct ranks groups = {0};
    PAIR_TABLES_FOREACH(table, pair_evidence_network(evidence)) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct switch_route route =
                fabric_fit_route(&evidence->fabric, &table->record, timing);
            for (int end = 0; route.tier == tier && route.ends[0] != NO_PART && end < 2; end++)
                ranks_add(&groups, route.ends[end]);
        }
    }
    for (size_t i = 0; i < groups.count; i++) {
        int parent = cluster->parts[groups.at[i]].parent;
        ranks_add(parts, groups.count == 2 || parent == NO_PART ? groups.at[i] : parent);
    }
    if (groups.count == 2) {
        const struct part *a = &cluster->parts[groups.at[0]], *b = &cluster->parts[groups.at[1]];
        buf_printf(text, "pairs between %s (", a->name);
        cluster_name_hosts(text, cluster, &a->ranks);
        buf_printf(text, ") and %s (", b->name);
        cluster_name_hosts(text, cluster, &b->ranks);
        buf_puts(text, ")");
        ranks_add_all(affected, a->ranks.count < b->ranks.count ? &a->ranks : &b->ranks);
    } else {
        buf_printf(text, "pairs between the %zu %s of tier %d", groups.count,
                   tier == 1 ? "leaves" : "groups", tier);
    }
    ranks_free(&groups);
}

/* Returns whether it fails, in which case higher tiers cannot do better. */
static bool report_tier(const struct pair_evidence *evidence, int number, struct findings *findings)
{
    const struct tier_speed *tier = &evidence->fabric.tiers[number];
    bool fails = fabric_fit_tier_fails(&evidence->fabric, number, !evidence->cluster->on_gpus);
    double below = 0;
    for (int lower = 1; lower < number; lower++)
        below = fmax(below, evidence->fabric.tiers[lower].loaded.deficit);
    if (!fails && !(tier->loaded.deficit > below + least_noted(evidence)))
        return false;
    struct ranks parts = {0}, affected = {0};
    struct buf text = {0};
    name_tier(evidence, number, &parts, &affected, &text);
    buf_printf(
        &text,
        " run at %.3g%% of the speed inside a leaf when all cross at once (%.2g:1, %.3g GB/s)",
        percent(tier->loaded.deficit), exp(tier->loaded.deficit), exp(tier->loaded.speed));
    state_alone(&text, &tier->alone);
    add_finding(findings,
                fails ? (struct finding_draft){.severity = SEVERITY_FAIL,
                                               .parts = &parts,
                                               .affected = &affected,
                                               .cause = "tier",
                                               .advice = UPLINK_ADVICE}
                      : (struct finding_draft){.severity = SEVERITY_NOTE,
                                               .cause = "tier",
                                               .advice = DESIGN_ADVICE},
                fails ? tier->alone.deficit : tier->loaded.deficit, &text);
    ranks_free(&parts);
    ranks_free(&affected);
    return fails;
}

static void report_cut(const struct pair_evidence *evidence, const struct cut *cut,
                       struct findings *findings)
{
    const struct cluster *cluster = evidence->cluster;
    struct ranks inside = {0}, outside = {0}, parts = {0};
    struct buf text = {0};
    cut_list_side(cut, pair_evidence_network(evidence), CUT_INSIDE, &inside);
    cut_list_side(cut, pair_evidence_network(evidence), CUT_OUTSIDE, &outside);
    buf_puts(&text, "pairs between ");
    cluster_name_hosts(&text, cluster, &inside);
    buf_puts(&text, " and ");
    cluster_name_hosts(&text, cluster, &outside);
    if (cut->rail != NO_RAIL) {
        buf_printf(&text, " on rail %d", cut->rail);
        ranks_add(&parts, (int)cluster->host_count + cut->rail);
    }
    buf_printf(&text,
               " run at %.3g%% of the speed of other pairs when all cross at once (%.3g GB/s), "
               "although each side is fast within itself",
               percent(cut->deficit), exp(cut->loaded.speed));
    state_alone(&text, &cut->alone);
    struct finding_draft draft = {
        .severity = SEVERITY_NOTE, .cause = "cut", .advice = DESIGN_ADVICE};
    if (cut->verdict == CUT_UNDECIDABLE)
        draft = (struct finding_draft){
            .severity = SEVERITY_WARN,
            .cause = "pattern",
            .advice =
                "Their switch has lost uplinks, or has more hosts in this run than the others."};
    else if (cut->verdict != CUT_BY_DESIGN)
        draft = draft_fault(&cut->alone, cut->deficit, &parts, &inside);
    if (cut->moved)
        buf_puts(&text, "; the timings vary too much to be sure of every host's side");
    char *advice = xasprintf("%s%s", draft.advice, TOPOLOGY_ADVICE);
    draft.advice = advice;
    add_finding(findings, draft, cut->deficit, &text);
    free(advice);
    ranks_free(&inside);
    ranks_free(&outside);
    ranks_free(&parts);
}

/* Adds the deficits of the table's loaded pairs, and returns how many of them are slow. */
static size_t collect_loaded(const struct pair_evidence *evidence, const struct pair_table *table,
                             struct samples *deficits)
{
    const struct pair_log *record = &table->record;
    size_t slow = 0;
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        const struct path *path = &record->paths[timing->path];
        if ((timing->pattern != PATTERN_ACROSS && timing->pattern != PATTERN_COVER) ||
            timing->explained || !speed_fit_class(&table->fit, record, timing) ||
            record->units[path->a].health == HEALTH_SLOW ||
            record->units[path->b].health == HEALTH_SLOW)
            continue;
        samples_add(deficits, timing->deficit);
        slow += timing->deficit > fmax(speed_fit_window(&table->fit), least_noted(evidence));
    }
    return slow;
}

static void state_lone_strays(struct buf *text, const struct pair_evidence *evidence)
{
    const struct lone_strays lone = strays_alone(pair_evidence_network(evidence));
    if (!lone.path)
        return;
    buf_printf(text, "; one at a time they get %.3g%% (such as ", percent(lone.deficit));
    cluster_name_briefly(text, evidence->cluster, &lone.table->units[lone.path->a]);
    buf_puts(text, " with ");
    cluster_name_briefly(text, evidence->cluster, &lone.table->units[lone.path->b]);
    buf_puts(text, ")");
}

/* Beside a cut that fails, only another failure is worth telling. */
static void report_strays(const struct pair_evidence *evidence, bool cut_fails,
                          struct findings *findings)
{
    struct samples loaded = {0};
    size_t slow = 0;
    struct pair_tables tables = pair_evidence_network(evidence);
    PAIR_TABLES_FOREACH(table, tables)
        slow += strays_are_common(table) ? collect_loaded(evidence, table, &loaded) : 0;
    double count = (double)loaded.count;
    bool fails = slow > 0 && strays_show_slow_links(tables);
    if (fails || (!cut_fails && slow > 2 && (double)slow > LEAST_NOTED * count)) {
        double deficit = samples_quantile(&loaded, 1 - (double)slow / 2 / count);
        struct buf text = {0};
        buf_printf(&text,
                   "with all sending at once, %zu of %.0f pairs run at about %.3g%% of full speed "
                   "(%.2g:1), and no one host or group explains that",
                   slow, count, percent(deficit), exp(deficit));
        state_lone_strays(&text, evidence);
        char *advice = xasprintf("%s%s", fails ? UPLINK_ADVICE : DESIGN_ADVICE, TOPOLOGY_ADVICE);
        add_finding(findings,
                    (struct finding_draft){.severity = fails ? SEVERITY_FAIL : SEVERITY_NOTE,
                                           .cause = "tier",
                                           .advice = advice},
                    deficit, &text);
        free(advice);
    }
    samples_free(&loaded);
}

void fabric_findings_report(const struct pair_evidence *evidence, struct findings *findings)
{
    const struct fabric_fit *fabric = &evidence->fabric;
    for (size_t i = 0; i < fabric->suspect_count; i++)
        if (fabric->suspects[i].confirmed || fabric->suspects[i].deficit > HALF_SPEED)
            report_suspect(evidence, &fabric->suspects[i], findings);
    for (int tier = 1; tier <= fabric->tree.top_tier; tier++)
        if (report_tier(evidence, tier, findings))
            break;
    bool cut_fails = false;
    for (const struct cut *cut = evidence->cuts.cuts;
         cut < evidence->cuts.cuts + evidence->cuts.count; cut++) {
        if (cut->verdict != CUT_OPEN)
            report_cut(evidence, cut, findings);
        cut_fails |= cut->verdict >= CUT_LOST_CAPACITY;
    }
    report_strays(evidence, cut_fails, findings);
}
