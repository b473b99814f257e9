#include "tests/sim/compare_trials.h"

#include <math.h>

#include "proto/report/compare_findings.h"
#include "tests/sim/sim.h"

static struct result run_once(const struct compare_trial *trial, const struct plan *plan,
                              double loss, uint64_t seed)
{
    struct sim *sim = sim_create(trial->hosts, 1, seed);
    double pace = (1 - loss) * exp(trial->drift * sim_normal(sim));
    sim->noise = trial->noise;
    sim->cluster.on_gpus = trial->on_gpus;
    for (int host = 0; host < trial->hosts; host++)
        sim_set_host_speed(sim, host, pace);
    cJSON *json = sim_run(sim, plan);
    struct result result = result_from_json(json);
    text_replace(&result.backend, trial->on_gpus ? "cuda" : "cpu");
    cJSON_Delete(json);
    sim_destroy(sim);
    return result;
}

struct compare_score compare_trial_score(const struct compare_trial *trial, int count)
{
    struct plan *plan = sim_plan("{\"steps\": [{\"probe\": \"pairs\"}]}");
    struct compare_score score = {0};
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        struct result before = run_once(trial, plan, 0, 2 * i + 1);
        struct result after = run_once(trial, plan, trial->loss, 2 * i + 2);
        struct comparison comparison;
        struct error ignored;
        compare_results(&before, &after, &comparison, &ignored);
        struct compare_conclusion conclusion = compare_conclude(&comparison);
        score.passed += (double)(conclusion.verdict == VERDICT_PASS) / count;
        score.failed += (double)(conclusion.verdict == VERDICT_FAIL) / count;
        score.inconclusive += (double)(conclusion.verdict == VERDICT_INCONCLUSIVE) / count;
        score.sensitivity += conclusion.sensitivity / count;
        compare_conclusion_free(&conclusion);
        comparison_free(&comparison);
        result_free(&before);
        result_free(&after);
    }
    plan_destroy(plan);
    return score;
}
