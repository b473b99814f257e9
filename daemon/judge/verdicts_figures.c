#include "daemon/judge/verdicts.h"

#include <math.h>

#include "daemon/judge/names.h"
#include "proto/util/speed.h"

static size_t possible_pairs(const struct ledger *ledger)
{
    size_t count = (size_t)ledger->unit_count;
    return count * (count - 1) / 2;
}

static const char *unit_name(const struct survey *survey)
{
    return survey->by_host ? "hosts" : "ranks";
}

void verdicts_state_coverage(struct buf *out, const struct survey *survey)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    buf_printf(out, "%zu of %zu pairs of %s tested", ledger->path_count, possible_pairs(ledger),
               unit_name(survey));
}

static cJSON *add_figure(cJSON *figures, const char *table)
{
    cJSON *figure = json_add_object(figures, NULL);
    json_add_text(figure, "table", table);
    return figure;
}

static void add_pace(cJSON *figure, const struct locator *locator)
{
    struct pace pace = locator->pace.count ? locator->pace : pace_measure(&locator->ledger);
    if (pace.count > 0)
        speed_add_rounded(figure, "busbw", exp(pace.normal));
    if (pace.freedom > 0)
        speed_add_rounded(figure, "noise", pace.noise);
}

static void add_path(const struct survey *survey, const struct path *path, cJSON *figures)
{
    int a = survey->whole.units[path->a].at[0], b = survey->whole.units[path->b].at[0];
    cJSON *figure = add_figure(figures, survey->by_host ? "pair_bandwidth" : "rank_pair_bandwidth");
    if (survey->by_host) {
        json_add_text(figure, "host_a", world_host_of(survey->world, a)->name);
        json_add_text(figure, "host_b", world_host_of(survey->world, b)->name);
    } else {
        json_add_integer(figure, "rank_a", a);
        json_add_integer(figure, "rank_b", b);
    }
    double busbw = path->timings ? exp(path_speed(path)) : 0;
    json_add_number(figure, "busbw", round(busbw * 1e6) / 1e6);
    json_add_integer(figure, "tests", path->passes + path->failures);
    json_add_integer(figure, "failures", path->failures);
}

void verdicts_figures(const struct survey *survey, cJSON *figures)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    cJSON *coverage = add_figure(figures, "pair_coverage");
    json_add_text(coverage, "between", unit_name(survey));
    json_add_integer(coverage, "pairs_tested", (int64_t)ledger->path_count);
    json_add_integer(coverage, "pairs_possible", (int64_t)possible_pairs(ledger));
    json_add_integer(coverage, "rounds", ledger->round);
    add_pace(coverage, &survey->whole.locator);

    for (size_t i = 0; i < survey->rail_count; i++) {
        const struct arena *rail = &survey->rails[i];
        cJSON *figure = add_figure(figures, "rail_bandwidth");
        json_add_integer(figure, "rail", rail->rail);
        json_add_integer(figure, "pairs_tested", (int64_t)rail->locator.ledger.path_count);
        add_pace(figure, &rail->locator);
    }
    for (size_t i = 0; i < ledger->path_count; i++)
        if (!ledger->paths[i].barred)
            add_path(survey, &ledger->paths[i], figures);
}
