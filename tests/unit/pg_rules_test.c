/* The rules of the layer's probes, on rows that no healthy run produces. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/rules/rule.h"
#include "proto/plan/probes/contracts.h"
#include "proto/plan/probes/work_wait.h"
#include "tests/unit/unit.h"

/* One host with two ranks. */
static struct cluster cluster;

static struct step step;
static struct rule_context context;
static const struct rule *rule;
static void *rule_state;
static struct buf verdict; /* the findings and figures, as JSON */

static void begin(const char *probe)
{
    struct error err;

    cluster_add_rank(&cluster, "gpu1", false);
    cluster_add_rank(&cluster, "gpu1", false);
    cluster.on_gpus = true;
    cluster_finish(&cluster);
    context = (struct rule_context){&cluster, &step, &cluster.parts->ranks};
    rule = rule_find(catalog_find(probe));
    rule_state = xcalloc(1, rule->state_size);
    step.probe = catalog_find(probe);
    step.params = plan_resolve_params(step.probe, NULL, &err);
    assert_null(rule->skip ? (rule->skip)(&context) : NULL);
}

/* Single quotes stand for double ones. */
PRINTF_LIKE(3) static void feed(int rank, const char *table, const char *format, ...)
{
    char text[1024];
    struct error err;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    cJSON *data = json_parse(text, strlen(text), &err);
    assert_non_null(data);
    rule->row(rule_state, &context, rank, table, data);
    cJSON_Delete(data);
}

/* Returns the number of findings. */
static int conclude(void)
{
    struct findings findings = {&cluster};
    cJSON *result = json_object();

    rule->conclude(rule_state, &context, &findings);
    json_add(result, "findings", findings_to_json(&findings));
    rule->figures(rule_state, &context, json_add_array(result, "figures"));
    buf_free(&verdict);
    json_print(&verdict, result);
    int count = cJSON_GetArraySize(json_get(result, "findings"));
    for (int i = 0; i < count; i++)
        assert_int_equal(findings.at[i].scope, SCOPE_JOB);

    cJSON_Delete(result);
    findings_free(&findings);
    rule->release(rule_state);
    free(rule_state);
    cJSON_Delete(step.params);
    cluster_free(&cluster);
    return count;
}

static void no_rule_passes_on_silence_or_on_empty_rows(void **state)
{
    const char *probes[] = {"mapping",   "duplicate-gpu", "comm-cache",
                            "work-wait", "contracts",     "stream-trace"};

    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        begin(probes[i]);
        assert_true(conclude() > 0);

        begin(probes[i]);
        for (const struct table_spec *table = step.probe->tables; table->name; table++)
            for (int rank = 0; rank < 2; rank++)
                feed(rank, table->name, "{}");
        assert_true(conclude() > 0);
    }
}

static int judge_duplicates(const char *first, const char *second)
{
    begin("duplicate-gpu");
    feed(0, "duplicate_gpu", "{'first_sharer':0,'outcome':'%s','message':'no memory'}", first);
    feed(1, "duplicate_gpu", "{'first_sharer':0,'outcome':'%s','message':'no memory'}", second);
    return conclude();
}

static void a_shared_gpu_must_be_refused_for_that_reason(void **state)
{
    assert_int_equal(judge_duplicates("refused", "refused"), 0);
    assert_int_equal(judge_duplicates("refused", "failed"), 0);
    assert_int_equal(judge_duplicates("accepted", "accepted"), 1);
    assert_contains(verdict.data, "NCCL accepted");
    assert_int_equal(judge_duplicates("failed", "failed"), 1);
    assert_contains(verdict.data, "not for that reason: no memory");
}

static void the_daemon_works_out_the_sums_itself(void **state)
{
    begin("mapping");
    for (int rank = 0; rank < 2; rank++)
        feed(rank, "mapping",
             "{'parity_group_rank':0,'parity_group_size':1,'parity_sum':%d,'pair_group_rank':%d,"
             "'pair_group_size':2,'pair_sum':3,'world_sum':%d,'correct':true,"
             "'creations_before_first_use':0}",
             rank + 1, rank, 3 + rank);
    assert_int_equal(conclude(), 1);
    assert_contains(verdict.data, "not that of the group's members (seen on rank 1)");
}

static void an_early_creation_and_a_lost_priority_show(void **state)
{
    const char *groups[] = {"world", "standard", "high_priority"};

    begin("comm-cache");
    for (int rank = 0; rank < 2; rank++)
        for (int row = 0; row < 9; row++)
            feed(rank, "communicator_cache_runtime",
                 "{'pg':'%s','cycle':%d,'high_priority':0,'correct':1,'creations_before':%d,"
                 "'creations_after':%d}",
                 groups[row / 3], row % 3, rank + row / 3 + (row % 3 > 0), rank + row / 3 + 1);
    assert_int_equal(conclude(), 2);
    assert_contains(verdict.data, "outside any operation (seen on rank 1)");
    assert_contains(verdict.data, "group high_priority does not have the priority");
    assert_contains(verdict.data, "\"creations_before_first_use\":1");
}

/* The actions take 0 to 19 us more than the time given, in holds of 1000 us. */
static int judge_waits(int default_action, int blocking_action)
{
    begin("work-wait");
    for (const struct wait_config *config = wait_configs; config < wait_configs + WAIT_CONFIGS;
         config++)
        for (int sample = 0; sample < 20; sample++)
            feed(sample % 2, "work_semantics_measurements",
                 "{'config':'%s','sleep_gpu_us':1000,'action_host_us':%d,'correct':1,"
                 "'completed_after_enqueue':0,'completed_after_action':%d,'input_fenced':1,"
                 "'future_done_after_enqueue':1,'future_done_after_action':1,'output_ordered':1}",
                 config->name, sample + (config->blocking ? blocking_action : default_action),
                 config->blocking);
    return conclude();
}

static void waits_are_judged_against_half_the_hold(void **state)
{
    assert_int_equal(judge_waits(0, 1000), 0);
    assert_contains(verdict.data, "\"median_action_host_us\":9.5,");
    assert_contains(verdict.data, "\"p95_action_host_us\":18.05");
    assert_int_equal(judge_waits(490, 491), 0);
    assert_int_equal(judge_waits(491, 491), 3);
    assert_int_equal(judge_waits(490, 490), 1);
    assert_contains(verdict.data, "work_wait_blocking must block");
}

static void one_dissenting_rank_fails_a_contract(void **state)
{
    begin("contracts");
    for (int rank = 1; rank >= 0; rank--)
        for (int i = 0; i < CONTRACTS; i++)
            feed(rank, "contract_observations",
                 "{'topic':'%s','case':'%s','expected':'1','observed':'%d'}",
                 contract_cases[i].topic, contract_cases[i].name,
                 rank == 0 || i != SAME_KEY_OTHER_PG);
    assert_int_equal(conclude(), 1);
    assert_contains(verdict.data,
                    "\"same_key_other_pg\",\"expected\":\"1\",\"observed\":\"0\",\"pass\":0");
}

static void a_trace_without_kernels_is_not_disjoint(void **state)
{
    begin("stream-trace");
    for (int rank = 0; rank < 2; rank++) {
        feed(rank, "stream_summary",
             "{'nccl_kernel_count':%d,'sleep_kernel_count':1,'streams_disjoint':1,'correct':1}",
             rank);
        feed(rank, "cuda_api_calls", "{'api':'cudaStreamWaitEvent','calls':4}");
    }
    assert_int_equal(conclude(), 1);
    assert_contains(verdict.data, "\"ranks_disjoint\":1");
    assert_contains(verdict.data, "\"cudaStreamWaitEvent\",\"calls\":8");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_rule_passes_on_silence_or_on_empty_rows),
        cmocka_unit_test(a_shared_gpu_must_be_refused_for_that_reason),
        cmocka_unit_test(the_daemon_works_out_the_sums_itself),
        cmocka_unit_test(an_early_creation_and_a_lost_priority_show),
        cmocka_unit_test(waits_are_judged_against_half_the_hold),
        cmocka_unit_test(one_dissenting_rank_fails_a_contract),
        cmocka_unit_test(a_trace_without_kernels_is_not_disjoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
