/* What a baseline keeps of a result, and what the comparison of a whole run adds. */
#include <stdlib.h>

#include "daemon/analysis/reconcile.h"
#include "daemon/run/run_baseline.h"
#include "daemon/run/session.h"
#include "tests/unit/accepted.h"

#define CLASS \
    "{'table':'compute_classes','test':'bf16','build':'X','setup':'','speed':600,'count':8}"
#define COMPUTE(verdict)                                                                           \
    "{'name':'compute','probe':'compute','state':'done','verdict':'" verdict "','figures':[" CLASS \
    "]}"
#define SOAK(busbw)                                                                      \
    "{'name':'soak','probe':'soak','state':'done','verdict':'pass','figures':[{'table':" \
    "'soak_summary','op':'all_reduce','bytes':4096,'iterations':1000,'busbw':" busbw "}]}"
#define RESULT(fields) "{'run':'r','state':'done','backend':'cuda','world_size':8," fields "}"

/* In which ' stands for ". */
static cJSON *parse(const char *text)
{
    struct error err;
    char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    cJSON *json = json_parse(copy, strlen(copy), &err);
    assert_non_null(json);
    free(copy);
    return json;
}

static struct result read_result(const char *text)
{
    cJSON *json = parse(text);
    struct result read = result_from_json(json);
    cJSON_Delete(json);
    return read;
}

/* Returns why it was refused, or "". */
static const char *accept(const char *text)
{
    static struct error err;
    struct result accepted = read_result(text);
    forget_baseline();
    baseline = baseline_create(&accepted, &err);
    result_free(&accepted);
    return baseline ? "" : err.text;
}

static const struct baseline_step *find_compute(void)
{
    return baseline_find_step(baseline, "", &(struct step_terms){catalog_find("compute")});
}

static int tear_down(void **state)
{
    forget_baseline();
    return clean_up(state);
}

static void only_what_was_really_measured_is_kept(void **unused)
{
    assert_string_equal(accept(RESULT("'steps':[" COMPUTE("pass") "]")), "");
    assert_float_equal(baseline_find_class(find_compute(), "bf16", "X", "new")->speed, 600, 0);
    assert_null(baseline_find_class(find_compute(), "bf16", "Y", ""));

    assert_string_equal(accept(RESULT("'steps':[" SOAK("9") "," COMPUTE("inconclusive") "]")), "");
    assert_null(find_compute());
    assert_string_equal(accept(RESULT("'injected':[{'host':'a'}],'steps':[" COMPUTE("pass") "]")),
                        "");
    assert_null(find_compute());
    assert_string_equal(accept(RESULT("'steps':[" COMPUTE("inconclusive") "]")),
                        "run r finished no step");
    assert_string_equal(accept("{'run':'r','state':'running','steps':[" COMPUTE("pass") "]}"),
                        "run r has not ended");
}

static void any_json_is_read(void **unused)
{
    const char *const texts[] = {
        "{'steps':[1,null,{'gpus':[1,'a']},{'figures':[3,{'test':1}]}]}",
        "{'steps':[{'probe':'compute','figures':[" CLASS "],'gpus':{'bf16//n0':'0 =  0=-1 0='}}]}",
        "{'steps':[{'probe':'compute','figures':[" CLASS "],'gpus':{'bf16//n0':'00=5 0=inf'}}]}",
    };
    cluster(1, 1);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        cJSON *json = parse(texts[i]);
        baseline = baseline_from_json(json);
        assert_true(!find_compute() == (i == 0));
        assert_true(i == 0 ||
                    baseline_gpu_speed(find_compute(), "bf16", NULL, sim->cluster.ranks) == 0);
        forget_baseline();
        cJSON_Delete(json);
    }
}

static void the_largest_cluster_fits_a_request(void **unused)
{
    static const char *const tests[] = {"bf16", "fp32", "fp8", "memory", "to_device", "to_host"};
    cluster(2048, 8);
    result = parse(RESULT("'steps':[" COMPUTE("pass") "]"));
    for (int rank = 0; rank < (int)sim->cluster.size; rank++) {
        char pci[32];
        snprintf(pci, sizeof pci, "00000000:%02x:00.0", rank % 8);
        cluster_learn_endpoint(&sim->cluster, &(struct endpoint){.rank = rank, .pci = pci});
        for (size_t i = 0; i < COUNT_OF(tests); i++) {
            cJSON *figure = json_add_object(json_get(step_of(0), "figures"), NULL);
            json_add_text(figure, "test", tests[i]);
            json_add_integer(figure, "rank", rank);
            json_add_text(figure, "host", cluster_host_of(&sim->cluster, rank)->name);
            json_add_text(figure, "model", "NVIDIA H100 80GB HBM3");
            json_add_number(figure, "speed", 600.5 + rank % 8);
        }
    }
    accept_result(sim, "{\"steps\": [{\"probe\": \"compute\"}]}");
    const struct cluster_rank *last = &sim->cluster.ranks[sim->cluster.size - 1];
    assert_float_equal(baseline_gpu_speed(find_compute(), "to_host", "NVIDIA H100 80GB HBM3", last),
                       607.5, 0);

    struct error err;
    struct buf text = {0};
    cJSON *sent = baseline_to_json(baseline);
    json_print(&text, sent);
    cJSON *received = json_parse_limited(text.data, text.length, MAX_MESSAGE_VALUES / 8, &err);
    assert_non_null(received);
    assert_in_range(text.length, 1, 4 << 20);
    cJSON_Delete(received);
    cJSON_Delete(sent);
    buf_free(&text);
}

static size_t count_findings_after_comparison(const char *text)
{
    struct error err;
    struct result later = read_result(text);
    assert_int_equal(run_baseline_compare(&later, baseline, false, &err), 0);
    size_t count = later.findings.count;
    result_free(&later);
    return count;
}

static void a_slow_host_is_not_also_a_regression_of_the_collectives(void **unused)
{
#define SLOW_SOAK(severity)                                                                \
    RESULT("'steps':[" SOAK("1") "],'findings':[{'kind':'slow_host','severity':'" severity \
                                 "','scope':'host','step':'pairs'}]")
    accept(RESULT("'steps':[" SOAK("9") "]"));
    assert_int_equal(count_findings_after_comparison(SLOW_SOAK("fail")), 1);
    assert_int_equal(count_findings_after_comparison(SLOW_SOAK("warn")), 2);
}

static void a_lack_of_cpus_keeps_a_lone_host_out_of_exclude(void **unused)
{
    cluster(1, 2);
    const struct ranks *all = &sim->cluster.parts[0].ranks;
    struct findings findings = {&sim->cluster};
    cJSON *details = json_object();
    finding_details_add_slowdown(details, 0.3, "r");
    findings_add(&findings,
                 &(struct finding_draft){FINDING_SLOW_HOST, SEVERITY_FAIL, SCOPE_HOST, all,
                                         .confirmed = true, .details = details},
                 "slow");
    reconcile_findings(&findings);
    assert_true(findings.at[0].confirmed);
    findings_add(&findings,
                 &(struct finding_draft){FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, all,
                                         .cause = CAUSE_CPU_BINDING},
                 "two ranks have one CPU");
    reconcile_findings(&findings);
    assert_false(findings.at[0].confirmed);
    cJSON_Delete(details);
    findings_free(&findings);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(only_what_was_really_measured_is_kept),
        TEST(any_json_is_read),
        TEST(the_largest_cluster_fits_a_request),
        TEST(a_slow_host_is_not_also_a_regression_of_the_collectives),
        TEST(a_lack_of_cpus_keeps_a_lone_host_out_of_exclude),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
