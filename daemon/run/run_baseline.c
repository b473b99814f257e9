#include "daemon/run/run_baseline.h"

#include <stdlib.h>

#include "daemon/analysis/underspeed.h"
#include "proto/report/compare_findings.h"

/* Medians mix classes, and are never retested. Those of pairs still show what a fabric has lost
 * under the same load, which no retest of one pair does. */
static bool is_left_to_its_parts(const struct result *result, const struct step_result *step,
                                 const struct baseline *baseline)
{
    const struct step_terms terms = result_step_terms(result, step);
    if (!terms.probe || !baseline_find_step(baseline, step->name, &terms))
        return false;
    if (terms.probe->strategy == STRATEGY_PAIRS)
        return result->world_size != baseline->result.world_size || result->tested.count == 2;
    return terms.probe->strategy == STRATEGY_EACH;
}

static bool slows_every_ring(const struct finding *finding)
{
    return finding->severity == SEVERITY_FAIL && underspeed_is_explained_by(finding);
}

static bool repeats(const struct result *result, const struct finding *regression,
                    const struct finding *earlier)
{
    const struct step_result *step = result_find_step(result, regression->step);
    const struct step_result *other = result_find_step(result, earlier->step);
    const struct probe_spec *probe = step ? catalog_find(step->probe) : NULL;
    const struct probe_spec *other_probe = other ? catalog_find(other->probe) : NULL;
    if (earlier->kind != FINDING_REGRESSION || earlier->scope != SCOPE_JOB)
        return slows_every_ring(earlier) && (step == other || (probe && probe_needs_peers(probe)));
    return earlier->severity == SEVERITY_FAIL &&
           (step == other || (probe && probe_needs_peers(probe) && other_probe &&
                              other_probe->strategy == STRATEGY_PAIRS));
}

/* One cause is one finding. Those from `first` on are the comparison's. */
static void drop_repeats(struct result *result, size_t first)
{
    struct findings *findings = &result->findings;
    for (size_t i = findings->count; i-- > first;) {
        bool repeated = false;
        for (size_t j = 0; j < first && findings->at[i].kind == FINDING_REGRESSION; j++)
            repeated = repeated || repeats(result, &findings->at[i], &findings->at[j]);
        if (repeated)
            findings_remove(findings, i);
    }
}

int run_baseline_compare(struct result *result, const struct baseline *baseline, bool judged,
                         struct error *err)
{
    result->baseline = text_dup(baseline->result.run);
    struct result rest = *result; /* borrows all but its list of steps */
    rest.steps = xcalloc(result->step_count, sizeof *rest.steps);
    rest.step_count = 0;
    RESULT_FOREACH_STEP(step, result) {
        judged |= step->by_baseline;
        if (!is_left_to_its_parts(result, step, baseline))
            rest.steps[rest.step_count++] = *step;
    }
    struct comparison comparison;
    int status = compare_results(&baseline->result, &rest, &comparison, err);
    if (status == 0 && comparison.count == 0 && !judged) {
        char *lack = compare_explain_lack(&comparison);
        status = error_set(err, "%s",
                           rest.step_count < result->step_count
                               ? "it has no GPU or pair of hosts like those of this run"
                               : lack);
        free(lack);
    }
    if (status == 0) {
        struct findings found = {0};
        status = compare_judge_run(&comparison, &result->findings, &found, err);
        size_t first = result->findings.count;
        findings_append(&result->findings, &found);
        findings_free(&found);
        drop_repeats(result, first);
    } else {
        error_wrap(err, "the baseline could not be used");
    }
    comparison_free(&comparison);
    free(rest.steps);
    return status;
}
