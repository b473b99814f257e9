/* Works out each rank's groups and sums afresh, and holds the rows to them. */
#include <math.h>
#include <stdio.h>

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"

enum grouping {
    PARITY,
    PAIR,
    WORLD,
    GROUPINGS
};

enum {
    SUMS_SHOWN = 4
};

static const char *const grouping_names[GROUPINGS] = {"parity", "pair", "world"};

/* A rank's group, as the progression of its members. */
struct place {
    int group, rank, size;
    int first, step;
};

struct mapping_totals {
    int ranks, correct;
    bool seen[SUMS_SHOWN];
    double sums[SUMS_SHOWN]; /* as the first groups reported them */
};

struct mapping_rows {
    struct mapping_totals totals[GROUPINGS];
    struct row_counts rows;
    struct ranks misplaced, eager, unexplained;
};

static struct place place_of(enum grouping grouping, int rank, int world)
{
    int odd = rank % 2;

    if (grouping == PARITY)
        return (struct place){odd, rank / 2, (world + 1 - odd) / 2, odd, 2};
    if (grouping == PAIR)
        return (struct place){rank / 2, odd, MIN_OF(2, world - (rank - odd)), rank - odd, 1};
    return (struct place){0, rank, world, 0, 1};
}

static int group_count(enum grouping grouping, int world)
{
    return grouping == PARITY ? MIN_OF(2, world) : grouping == PAIR ? (world + 1) / 2 : 1;
}

static double expected_sum(const struct place *place)
{
    double size = place->size;
    return size * (place->first + 1) + place->step * size * (size - 1) / 2;
}

static double field(const cJSON *data, enum grouping grouping, const char *name)
{
    char column[32];
    snprintf(column, sizeof column, "%s_%s", grouping_names[grouping], name);
    return json_number(data, column, NAN);
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct mapping_rows *state = arg;
    int position = ranks_find(context->ranks, rank);

    if (!streq(table, "mapping") || position < 0)
        return;
    row_counts_add(&state->rows, context, rank);
    if (json_integer(data, "creations_before_first_use", -1) != 0)
        ranks_add(&state->eager, rank);

    for (enum grouping grouping = 0; grouping < GROUPINGS; grouping++) {
        struct place place = place_of(grouping, position, (int)context->ranks->count);
        struct mapping_totals *totals = &state->totals[grouping];
        double sum = field(data, grouping, "sum");
        bool right = sum == expected_sum(&place);

        totals->ranks++;
        totals->correct += right;
        if (place.group < SUMS_SHOWN && (!totals->seen[place.group] || !right)) {
            totals->seen[place.group] = true;
            totals->sums[place.group] = sum;
        }
        /* A rank that knows its sum is wrong has also reported that, and the source is traced. */
        if (!right && json_flag(data, "correct"))
            ranks_add(&state->unexplained, rank);
        if (grouping != WORLD && (field(data, grouping, "group_rank") != place.rank ||
                                  field(data, grouping, "group_size") != place.size))
            ranks_add(&state->misplaced, rank);
    }
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    const struct mapping_rows *state = arg;

    for (enum grouping grouping = 0; grouping < GROUPINGS; grouping++) {
        const struct mapping_totals *totals = &state->totals[grouping];
        int groups = group_count(grouping, (int)context->ranks->count);
        struct buf sums = {0};

        if (totals->ranks == 0)
            continue;
        for (int group = 0; group < SUMS_SHOWN; group++)
            if (totals->seen[group])
                buf_printf(&sums, "%s%.15g", sums.length ? ", " : "", totals->sums[group]);
        if (groups > SUMS_SHOWN)
            buf_puts(&sums, ", ...");

        cJSON *figure = table_add_figure(out, "mapping_summary");
        json_add_text(figure, "grouping", grouping_names[grouping]);
        json_add_integer(figure, "groups", groups);
        json_add_text(figure, "sums", buf_text(&sums));
        json_add_integer(figure, "ranks", totals->ranks);
        json_add_integer(figure, "ranks_correct", totals->correct);
        buf_free(&sums);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    const struct mapping_rows *state = arg;

    row_counts_check(&state->rows, context, 1, findings);
    contract_finding_add(findings, &state->misplaced,
                         "a group has the wrong size or order of members");
    contract_finding_add(findings, &state->unexplained, "a sum is not that of the group's members");
    contract_finding_add(findings, &state->eager, "creating a group created a communicator");
}

static void release(void *arg)
{
    struct mapping_rows *state = arg;

    row_counts_free(&state->rows);
    ranks_free(&state->misplaced);
    ranks_free(&state->eager);
    ranks_free(&state->unexplained);
}

const struct rule mapping_rule = {
    .probe = &mapping_spec,
    .state_size = sizeof(struct mapping_rows),
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
