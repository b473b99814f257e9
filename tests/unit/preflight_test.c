/* Preflight's rules, on rows that only the cuda backend or a confused peer sends. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"
#include "tests/unit/unit.h"

enum {
    HOSTS = 3
};

static struct cluster cluster;

static int build_cluster(void **unused)
{
    for (int i = 0; i < HOSTS; i++)
        cluster_add_rank(&cluster, (const char[]){(char)('a' + i), '\0'}, false);
    cluster.on_gpus = true;
    cluster_finish(&cluster);
    for (int i = 0; i < HOSTS; i++)
        cluster.parts[i].address = xasprintf("10.0.0.%d", i + 1);
    return 0;
}

struct row {
    int rank;
    const char *table, *text; /* with ' for " */
};

static cJSON *parse(const char *text)
{
    char json[512];
    struct error err;
    snprintf(json, sizeof json, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *parsed = json_parse(json, strlen(json), &err);
    assert_non_null(parsed);
    return parsed;
}

/* Ranks whose row is not among `rows`, which ends with a zeroed one, get an unremarkable one. */
static cJSON *result_of(const struct row *rows)
{
    struct error err;
    struct plan *plan = plan_load("preflight", NULL, &err);
    struct planner *planner = planner_create(&cluster, plan, false, NULL);
    planner_next_round(planner);
    for (; rows->table; rows++) {
        cJSON *data = parse(rows->text);
        planner_row(planner, 0, rows->rank, rows->table, data);
        cJSON_Delete(data);
    }
    struct rank_outcome outcomes[HOSTS];
    cJSON *plain = json_object();
    for (int rank = 0; rank < HOSTS; rank++) {
        planner_row(planner, 0, rank, "preflight_ranks", plain);
        outcomes[rank] = (struct rank_outcome){FATE_FINISHED};
    }
    planner_task_ended(planner, 0, &(struct task_outcome){.ranks = outcomes});
    assert_null(planner_next_round(planner));
    cJSON *result = sim_result(planner);
    cJSON_Delete(plain);
    planner_destroy(planner);
    plan_destroy(plan);
    return result;
}

static void expect(const struct row *rows, int count, const char *avoid)
{
    cJSON *result = result_of(rows);
    assert_int_equal(cJSON_GetArraySize(json_get(result, "findings")), count);
    assert_string_equal(json_text(result, "avoid", NULL), avoid);
    cJSON_Delete(result);
}

static void a_host_is_avoided_for_a_missing_gpu_only_if_the_fault_is_its_own(void **unused)
{
    const struct row healthy = {0, "preflight_gpus", "{'uuid': 'u0'}"};
    const struct row broken = {1, "preflight_ranks", "{'gpu_error': 'none'}"};
    const struct row hidden = {1, "preflight_ranks",
                               "{'gpu_error': 'none', 'cuda_visible_devices': ''}"};
    expect((struct row[]){healthy, broken, {0}}, 1, "b");
    expect((struct row[]){healthy, hidden, {0}}, 1, "");
    expect((struct row[]){broken, {0}}, 1, "");
    expect((struct row[]){healthy, {2, "gpu_states", "{'presence': 'lost'}"}, {0}}, 1, "c");
}

static void a_known_gpu_error_has_its_cause_and_drains_no_host(void **unused)
{
    cJSON *result = result_of((struct row[]){
        {0, "preflight_gpus", "{'uuid': 'u0'}"},
        {1, "preflight_ranks",
         "{'gpu_error': 'no usable GPU: system not yet initialized', 'cuda_visible_devices': '0'}"},
        {0}});
    const cJSON *finding = cJSON_GetArrayItem(json_get(result, "findings"), 0);
    assert_string_equal(json_text(finding, "cause", ""), "fabric_manager");
    assert_contains(json_text(finding, "evidence", ""), "Fabric Manager is not running");
    assert_contains(json_text(finding, "advice", ""), "nvidia-fabricmanager");
    assert_string_equal(json_text(result, "avoid", NULL), "b");
    assert_string_equal(json_text(result, "exclude", NULL), "");
    cJSON_Delete(result);
}

static void calls_that_are_not_judged_are_noted(void **unused)
{
    const size_t calls = (1 << 18) + 1;
    struct row *rows = xcalloc(calls + 1, sizeof *rows);
    for (size_t i = 0; i < calls; i++)
        rows[i] = (struct row){0, "preflight_paths", "{}"};
    cJSON *result = result_of(rows);
    const cJSON *finding = cJSON_GetArrayItem(json_get(result, "findings"), 0);
    assert_contains(json_text(finding, "evidence", ""), "first 262144 of 262145 calls");
    assert_string_equal(json_text(result, "avoid", NULL), "");
    cJSON_Delete(result);
    free(rows);
}

static void open_files_are_held_against_what_nccl_may_open(void **unused)
{
#define USUAL_LIMITS "'nofile_soft': 1024, 'nofile_hard': 524288"
#define MANY_SOCKETS "'NCCL_SOCKET_NTHREADS': '8', 'NCCL_NSOCKS_PERTHREAD': '8'"
    static const struct {
        const char *row;
        int findings;
    } cases[] = {
        {"{" USUAL_LIMITS "}", 0},
        {"{'nofile_soft': 200, 'nofile_hard': 524288}", 1},
        {"{" USUAL_LIMITS ", 'settings': {" MANY_SOCKETS "}}", 1},
        {"{" USUAL_LIMITS ", 'settings': {" MANY_SOCKETS "}, 'rdma_up': 8}", 0},
        {"{" USUAL_LIMITS ", 'settings': {" MANY_SOCKETS ", 'NCCL_MAX_NCHANNELS': '2'}}", 0},
        {"{" USUAL_LIMITS ", 'settings': {'NCCL_NSOCKS_PERTHREAD': '64'}}", 0},
        {"{" USUAL_LIMITS ", 'settings': {'NCCL_SOCKET_NTHREADS': '99999999999999999999'}}", 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct row rows[HOSTS + 1] = {0};
        for (int rank = 0; rank < HOSTS; rank++)
            rows[rank] = (struct row){rank, "preflight_ranks", cases[i].row};
        expect(rows, cases[i].findings, "");
    }
}

static void links_that_are_narrow_on_every_gpu_are_the_boards_design(void **unused)
{
    const struct row narrow[] = {
        {0, "preflight_gpus", "{'uuid': 'u0', 'pcie_width': 1, 'pcie_max_width': 16}"},
        {1, "preflight_gpus", "{'uuid': 'u1', 'pcie_width': 1, 'pcie_max_width': 16}"},
        {2, "preflight_gpus", "{'uuid': 'u2', 'nvlinks': 18, 'nvlinks_up': 0}"},
        {0},
    };
    expect(narrow, 0, "");
}

static void a_setting_that_every_host_has_its_own_value_of_is_an_identity(void **unused)
{
    struct row rows[] = {
        {0, "preflight_ranks", "{'settings': {'NCCL_SITE_NODE': '1'}}"},
        {1, "preflight_ranks", "{'settings': {'NCCL_SITE_NODE': '2'}}"},
        {2, "preflight_ranks", "{'settings': {'NCCL_SITE_NODE': '3'}}"},
        {0},
    };
    expect(rows, 0, "");
    rows[2].text = rows[1].text;
    expect(rows, 1, "");
}

static void clones_of_a_running_machine_are_one_host_to_nccl(void **unused)
{
#define CLONE "'kernel_hostname': 'vm', 'boot_id': 'b', 'network_namespace': "
    struct row rows[] = {
        {0, "preflight_ranks", "{" CLONE "'1', 'mac': '01'}"},
        {1, "preflight_ranks", "{" CLONE "'1', 'mac': '02'}"},
        {0},
    };
    expect(rows, 1, "");
    rows[1].text = "{" CLONE "'2', 'mac': '02'}";
    expect(rows, 0, "");
}

static void an_allocation_of_fewer_cpus_than_ranks_starves_only_gpus(void **unused)
{
    static const char row[] =
        "{'cpu_list': '0', 'cpus': 1, 'cpus_allocated': 1, 'cpus_online': 64}";
    struct cluster three_hosts = cluster;
    cluster = (struct cluster){0};
    for (int i = 0; i < HOSTS; i++)
        cluster_add_rank(&cluster, "a", false);
    cluster_finish(&cluster);
    cluster.parts[0].address = xstrdup("10.0.0.1");
    const struct row rows[] = {{0, "preflight_ranks", row}, {1, "preflight_ranks", row}, {0}};
    expect(rows, 0, "");
    cluster.on_gpus = true;
    expect(rows, 1, "");
    cluster_free(&cluster);
    cluster = three_hosts;
}

static void rows_of_the_wrong_shape_accuse_no_host(void **unused)
{
    const struct row rows[] = {
        {0, "preflight_ranks", "{'settings': [1], 'interfaces': 3, 'memlock': 'x', 'driver': {}}"},
        {1, "preflight_ranks", "{'settings': {'NCCL_X': 1}, 'rdma_rates': 'x', 'shm_free': -1}"},
        {1, "preflight_gpus", "{'uuid': null, 'name': [], 'nvlinks_up': 1e300}"},
        {1, "preflight_paths", "{'to_rank': 99, 'from_rank': -5}"},
        {2, "preflight_paths", "[]"},
        {2, "preflight_paths", "{'to_rank': 2, 'reached': true, 'packet_passed': -1, 'route': 7}"},
        {2, "preflight_ranks", "{'rdma_selected': '?', 'addresses': ',,', 'cpu_list': ''}"},
        {2, "preflight_ports", "{'up': 1, 'rate': -1e300, 'port': [], 'mtu': 1e300}"},
        {0},
    };
    expect(rows, 0, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_is_avoided_for_a_missing_gpu_only_if_the_fault_is_its_own),
        cmocka_unit_test(a_known_gpu_error_has_its_cause_and_drains_no_host),
        cmocka_unit_test(calls_that_are_not_judged_are_noted),
        cmocka_unit_test(open_files_are_held_against_what_nccl_may_open),
        cmocka_unit_test(links_that_are_narrow_on_every_gpu_are_the_boards_design),
        cmocka_unit_test(a_setting_that_every_host_has_its_own_value_of_is_an_identity),
        cmocka_unit_test(clones_of_a_running_machine_are_one_host_to_nccl),
        cmocka_unit_test(an_allocation_of_fewer_cpus_than_ranks_starves_only_gpus),
        cmocka_unit_test(rows_of_the_wrong_shape_accuse_no_host),
    };
    return cmocka_run_group_tests(tests, build_cluster, NULL);
}
