#include "daemon/analysis/pair_evidence.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/catalog.h"
#include "proto/util/speed.h"

static void free_table(struct pair_table *table)
{
    for (int i = 0; i < table->record.unit_count; i++)
        ranks_free(&table->units[i]);
    free(table->units);
    pair_log_free(&table->record);
    speed_fit_free(&table->fit);
}

void pair_evidence_free(struct pair_evidence *evidence)
{
    free_table(&evidence->whole);
    for (size_t i = 0; i < evidence->rail_count; i++)
        free_table(&evidence->rails[i]);
    for (size_t i = 0; i < evidence->failed_pair_count; i++) {
        ranks_free(&evidence->failed_pairs[i].ranks);
        symptom_free(&evidence->failed_pairs[i].symptom);
    }
    fabric_fit_free(&evidence->fabric);
    cut_fit_free(&evidence->cuts);
    ranks_free(&evidence->ranks);
    ranks_free(&evidence->failed_alone);
    free(evidence->rails);
    free(evidence->failed_pairs);
}

static size_t possible_pairs(const struct pair_log *record)
{
    size_t count = (size_t)record->unit_count;
    return count * (count - 1) / 2;
}

static const char *unit_name(const struct pair_evidence *evidence)
{
    return evidence->by_host ? "hosts" : "ranks";
}

void pair_evidence_state_coverage(struct buf *out, const struct pair_evidence *evidence)
{
    const struct pair_log *record = &evidence->whole.record;
    buf_printf(out, "%zu of %zu pairs of %s tested", record->path_count, possible_pairs(record),
               unit_name(evidence));
}

static void add_speed(cJSON *figure, const struct pair_table *table)
{
    const struct speed_level *loaded = pair_table_loaded_level(table);
    struct speed_level fit = loaded->count ? *loaded : speed_fit_measure(&table->record);
    if (fit.count > 0)
        speed_add_rounded(figure, "busbw", exp(fit.normal));
    if (fit.freedom > 0)
        speed_add_rounded(figure, "noise", fit.noise);
    if (table->record.accepted_speed > 0)
        speed_add_rounded(figure, "accepted", table->record.accepted_speed);
}

static void add_path(const struct pair_evidence *evidence, const struct path *path, cJSON *figures)
{
    int a = evidence->whole.units[path->a].at[0], b = evidence->whole.units[path->b].at[0];
    cJSON *figure =
        table_add_figure(figures, evidence->by_host ? "pair_bandwidth" : "rank_pair_bandwidth");
    if (evidence->by_host) {
        json_add_text(figure, "host_a", cluster_host_of(evidence->cluster, a)->name);
        json_add_text(figure, "host_b", cluster_host_of(evidence->cluster, b)->name);
    } else {
        json_add_integer(figure, "rank_a", a);
        json_add_integer(figure, "rank_b", b);
    }
    double busbw = path->timings ? exp(path_speed(path)) : 0;
    json_add_number(figure, "busbw", round(busbw * 1e6) / 1e6);
    json_add_integer(figure, "tests", path->passes + path->failures);
    json_add_integer(figure, "failures", path->failures);
}

void pair_evidence_figures(const struct pair_evidence *evidence, cJSON *figures)
{
    const struct pair_log *record = &evidence->whole.record;
    cJSON *coverage = table_add_figure(figures, "pair_coverage");
    json_add_text(coverage, "between", unit_name(evidence));
    json_add_integer(coverage, "pairs_tested", (int64_t)record->path_count);
    json_add_integer(coverage, "pairs_possible", (int64_t)possible_pairs(record));
    json_add_integer(coverage, "rounds", record->round);
    add_speed(coverage, &evidence->whole);

    for (size_t i = 0; i < evidence->rail_count; i++) {
        const struct pair_table *rail = &evidence->rails[i];
        cJSON *figure = table_add_figure(figures, "rail_bandwidth");
        json_add_integer(figure, "rail", rail->rail);
        json_add_integer(figure, "pairs_tested", (int64_t)rail->record.path_count);
        add_speed(figure, rail);
    }

    for (size_t i = 0; i < record->path_count; i++)
        if (!record->paths[i].skipped)
            add_path(evidence, &record->paths[i], figures);
}
