#include "daemon/judge/tracing.h"

#include <stdlib.h>

#include "daemon/judge/names.h"
#include "daemon/judge/verdicts.h"
#include "proto/plan/sweep.h"

enum {
    QUICK_BYTES = 64 << 10,
    QUICK_ITERATIONS = 1000,
    /* A faithful rerun lasts this many times as long as it took the fault to show, within bounds.
     */
    PATIENCE = 4,
    LEAST_ITERATIONS = 200,
    MOST_ITERATIONS = 1000 * 1000,
    MOST_BYTES = 1 << 30,
};

enum stage {
    STAGE_ALONE_QUICK, /* many small calls */
    STAGE_ALONE,       /* calls like the one that went wrong */
    STAGE_PAIRS,
    STAGE_OVER,
};

struct tracing {
    const struct world *world;
    struct findings *findings;
    const struct sighting *sighting;
    enum stage stage;
    struct survey *survey;
    cJSON *details;
    struct buf symptom;
};

static void describe_value(struct buf *out, const cJSON *row, const char *key, const char *bits_key)
{
    if (cJSON_IsNumber(json_get(row, key)))
        buf_printf(out, "%.9g", json_number(row, key, 0));
    else
        buf_puts(out, "no finite number");
    buf_printf(out, " (%s)", json_text(row, bits_key, "?"));
}

static void describe_row(struct buf *out, const cJSON *row)
{
    buf_printf(out, "in iteration %.0f of %s, offset %.0f held ", json_number(row, "iteration", 0),
               json_text(row, "op", "?"), json_number(row, "offset", 0));
    describe_value(out, row, "actual", "actual_bits");
    buf_puts(out, " where ");
    describe_value(out, row, "expected", "expected_bits");
    buf_puts(out, " was expected");
}

static cJSON *details_of(const cJSON *row)
{
    static const char *const copied[] = {"op",       "type",   "iteration",     "offset",
                                         "expected", "actual", "expected_bits", "actual_bits"};
    cJSON *details = json_object();
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        if (json_get(row, copied[i]))
            json_add(details, copied[i], json_copy(json_get(row, copied[i])));
    return details;
}

struct tracing *tracing_create(const struct world *world, struct findings *findings,
                               const struct sighting *sighting)
{
    struct tracing *tracing = xcalloc(1, sizeof *tracing);
    *tracing = (struct tracing){world, findings, sighting, .details = details_of(sighting->row)};
    name_ranks(&tracing->symptom, &sighting->witnesses);
    buf_puts(&tracing->symptom, " received wrong data: ");
    describe_row(&tracing->symptom, sighting->row);
    return tracing;
}

void tracing_destroy(struct tracing *tracing)
{
    if (!tracing)
        return;
    survey_destroy(tracing->survey);
    cJSON_Delete(tracing->details);
    buf_free(&tracing->symptom);
    free(tracing);
}

static double within(double value, double low, double high)
{
    return value < low ? low : MIN_OF(value, high);
}

static void set_up_soak(const struct tracing *tracing, struct docket *docket)
{
    const cJSON *row = tracing->sighting->row;
    bool was_soak = streq(docket->terms.probe->name, "soak");
    docket_use_probe(docket, "soak");
    if (tracing->stage == STAGE_ALONE_QUICK) {
        docket_set(docket, "bytes", QUICK_BYTES);
        docket_set(docket, "iterations", QUICK_ITERATIONS);
        return;
    }
    docket_set(docket, "iterations",
               within(PATIENCE * ((double)json_integer(row, "iteration", 0) + 1), LEAST_ITERATIONS,
                      was_soak ? MOST_ITERATIONS : QUICK_ITERATIONS));
    int type = name_index(data_type_names, json_text(row, "type", ""));
    if (was_soak || type < 0)
        return;
    double bytes = (double)json_integer(row, "count", 1) * (double)data_type_size(type);
    json_set(docket->terms.params, "type", json_copy(json_get(row, "type")));
    if (name_index(group_op_names, json_text(row, "op", "")) >= 0)
        json_set(docket->terms.params, "op", json_copy(json_get(row, "op")));
    docket_set(docket, "bytes", within(bytes, QUICK_BYTES, MOST_BYTES));
}

static bool plan_alone(struct tracing *tracing, struct docket *docket)
{
    findings_lift_detours(tracing->findings);
    for (int rank = 0; rank < (int)tracing->world->size; rank++)
        if (findings_in_play(tracing->findings, rank))
            docket_add(docket, &(struct ranks){&rank, 1}, NULL);
    docket_explain(docket, "tracing wrong data: each rank alone");
    return docket->round.task_count > 0;
}

static void report_untraced(const struct tracing *tracing)
{
    struct buf evidence = {0};
    buf_printf(&evidence, "%s. Its source is not known: no rank computed wrongly alone, and %s (",
               buf_text(&tracing->symptom),
               verdicts_any_failure(tracing->survey) ? "wrong data in pairs followed no one host"
                                                     : "it did not recur in pairs");
    verdicts_state_coverage(&evidence, tracing->survey);
    buf_puts(&evidence, ")");
    findings_add(tracing->findings,
                 &(struct finding){
                     .kind = "corrupt",
                     .severity = SEVERITY_FAIL,
                     .scope = SCOPE_JOB,
                     .waiting = &tracing->sighting->witnesses,
                     .evidence = buf_text(&evidence),
                     .advice = "Run a long soak on each half of these hosts, and look for Xid and "
                               "ECC errors in dmesg.",
                     .details = tracing->details,
                 });
    buf_free(&evidence);
}

static bool plan_pairs(struct tracing *tracing, struct docket *docket)
{
    if (!tracing->survey) {
        findings_apply_detours(tracing->findings);
        tracing->survey =
            survey_create(tracing->world, tracing->findings, AIM_CORRUPTION, COVER_NEIGHBOURS);
    }
    if (survey_plan(tracing->survey, docket)) {
        docket_explain(docket, "tracing wrong data: in pairs");
        return true;
    }
    const struct complaint complaint = {.symptom = buf_text(&tracing->symptom),
                                        .details = tracing->details,
                                        .victims = &tracing->sighting->witnesses};
    if (verdicts_on_failures(tracing->survey, &complaint) == 0)
        report_untraced(tracing);
    return false;
}

bool tracing_plan(struct tracing *tracing, struct docket *docket)
{
    if (tracing->stage == STAGE_OVER)
        return false;
    set_up_soak(tracing, docket);
    if (tracing->stage != STAGE_PAIRS && plan_alone(tracing, docket))
        return true;
    return plan_pairs(tracing, docket);
}

/* Where there are other sources, the value first seen may be theirs, so `row` gives the details. */
static void report_source(const struct tracing *tracing, const struct ranks *sources,
                          const struct ranks *all_sources, const cJSON *row, enum scope scope)
{
    bool sole = sources->count == all_sources->count;
    cJSON *details = sole ? json_copy(tracing->details) : details_of(row);
    struct ranks victims = {0};
    ranks_add_all(&victims, &tracing->sighting->witnesses);
    ranks_remove_all(&victims, all_sources);

    struct buf evidence = {0};
    buf_printf(&evidence, "%s. %s source is ", buf_text(&tracing->symptom), sole ? "The" : "One");
    name_ranks(&evidence, sources);
    buf_puts(&evidence, " on ");
    name_hosts(&evidence, tracing->world, sources);
    buf_puts(&evidence, ", wrong even in a group of its own: ");
    describe_row(&evidence, row);
    findings_add(tracing->findings,
                 &(struct finding){
                     .kind = "corrupt",
                     .severity = SEVERITY_FAIL,
                     .scope = scope,
                     .accused = sources,
                     .waiting = &victims,
                     .evidence = buf_text(&evidence),
                     .advice = scope == SCOPE_HOST
                                   ? "Drain the host, and distrust what this GPU has computed. Run "
                                     "dcgmi diag -r 3 on it, and look for Xid errors in dmesg."
                                   : "Every rank on every host is wrong, so suspect what they "
                                     "share: the NCCL library, the driver, or a setting.",
                     .details = details,
                     .set_aside = true,
                 });
    cJSON_Delete(details);
    ranks_free(&victims);
    buf_free(&evidence);
}

/* Returns whether any rank was wrong by itself. */
static bool review_alone(const struct tracing *tracing, const struct docket *docket)
{
    const struct round *round = &docket->round;
    struct ranks sources = {0};
    for (size_t i = 0; i < round->task_count; i++)
        if (docket->trials[i].wrong.row)
            ranks_add_all(&sources, &round->tasks[i].ranks);

    if (sources.count == round->task_count && world_count_hosts(tracing->world, &sources) > 1) {
        report_source(tracing, &sources, &sources, docket->trials[0].wrong.row, SCOPE_JOB);
    } else {
        for (size_t i = 0; i < round->task_count; i++)
            if (docket->trials[i].wrong.row)
                report_source(tracing, &round->tasks[i].ranks, &sources,
                              docket->trials[i].wrong.row, SCOPE_HOST);
    }
    bool found = sources.count > 0;
    ranks_free(&sources);
    return found;
}

void tracing_review(struct tracing *tracing, const struct docket *docket)
{
    if (tracing->survey)
        survey_review(tracing->survey, docket);
    else
        tracing->stage = review_alone(tracing, docket) ? STAGE_OVER : tracing->stage + 1;
}
