#include "tests/unit/unit.h"

#include <stdlib.h>

#include "proto/report/compare_findings.h"
#include "tests/sim/compare_trials.h"

static void an_unchanged_cluster_is_seldom_slower_and_a_slowed_one_seldom_passes(void **state)
{
    struct compare_trial steady = {8, true, 0.02, 0.01}, busy = {12, false, 0.15, 0.05};
    assert_true(compare_trial_score(&steady, 40).passed > 0.97);
    assert_true(compare_trial_score(&busy, 100).failed < 0.04);
    steady.loss = 0.15;
    busy.loss = 0.3;
    assert_true(compare_trial_score(&steady, 40).failed > 0.97);
    assert_true(compare_trial_score(&busy, 100).passed < 0.04);
}

static struct result pairs_run(const char *backend, double busbw, const char *noise, int pairs)
{
    struct error err;
    char *text = xasprintf(
        "{\"backend\": \"%s\", \"findings\": [{\"kind\": \"unjudged\", \"cause\": \"no_peers\","
        " \"severity\": \"warn\", \"step\": \"p\"}], \"steps\": [{\"name\": \"p\", \"probe\":"
        " \"pairs\", \"figures\": [{\"table\": \"pair_coverage\", \"between\": \"hosts\","
        " \"busbw\": %f, \"noise\": %s, \"pairs_tested\": %d}]}]}",
        backend, busbw, noise, pairs);
    cJSON *json = json_parse(text, strlen(text), &err);
    struct result result = result_from_json(json);
    cJSON_Delete(json);
    free(text);
    return result;
}

static void a_baseline_judges_pairs_unless_noise_hides_too_much(void **state)
{
    static const struct {
        const char *backend;
        double busbw;
        const char *noise;
        int pairs;
        const char *found;
        bool inconclusive;
    } runs[] = {
        {"cuda", 1, "null", 1, ""},
        {"cuda", 0.8, "null", 1, "fail regression"},
        {"cpu", 0.9, "null", 1, "note unjudged"},
        {"cpu", 0.7, "null", 1, "warn unjudged", true},
        {"cpu", 0.5, "null", 1, "fail regression"},
        {"cuda", 1, "0.4", 1, "warn unjudged"},
        {"cuda", 0.01, "0.4", 1, "fail regression"},
        /* The median of many pairs is known better than one of them. */
        {"cuda", 0.7, "0.15", 1, "warn unjudged", true},
        {"cuda", 0.7, "0.15", 24, "fail regression"},
        {"cuda", 1, "0.15", 24, ""},
    };
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        struct result baseline = pairs_run(runs[i].backend, 1, runs[i].noise, runs[i].pairs);
        struct result result =
            pairs_run(runs[i].backend, runs[i].busbw, runs[i].noise, runs[i].pairs);
        struct comparison comparison;
        struct error err;
        struct buf found = {0};
        assert_int_equal(compare_results(&baseline, &result, &comparison, &err), 0);
        struct findings added = {0};
        int status = compare_judge_run(&comparison, &result.findings, &added, &err);
        findings_append(&result.findings, &added);
        findings_free(&added);
        for (size_t j = 0; j < result.findings.count; j++)
            buf_printf(&found, "%s %s", severity_names[result.findings.at[j].severity],
                       finding_kind_name(&result.findings.at[j]));
        assert_string_equal(buf_text(&found), runs[i].found);
        assert_int_equal(status < 0, runs[i].inconclusive);
        buf_free(&found);
        comparison_free(&comparison);
        result_free(&baseline);
        result_free(&result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unchanged_cluster_is_seldom_slower_and_a_slowed_one_seldom_passes),
        cmocka_unit_test(a_baseline_judges_pairs_unless_noise_hides_too_much),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
