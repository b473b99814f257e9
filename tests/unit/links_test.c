/* What the planner makes of rows about transports and counters. */
#include <stdlib.h>

#include "daemon/analysis/reconcile.h"
#include "daemon/analysis/transports.h"
#include "tests/unit/simulated.h"

#define TWO_STEPS                                               \
    "{\"steps\": [{\"probe\": \"soak\", \"name\": \"first\"}, " \
    "{\"probe\": \"soak\", \"name\": \"second\"}]}"

#define DIRECT "'transport': 'P2P/CUMEM,NET/IB/GDRDMA'"
#define STAGED "'transport': 'P2P/CUMEM,NET/IB'"
#define SOCKETS "'transport': 'NET/Socket', 'interface': 'eth0'"

enum {
    MOST_RANKS = 64
};

/* The fields of the row that a rank sends in every task, with ' for ". */
static const char *said[MOST_RANKS];
static const char *table;
/* Optional: gives those fields for one task instead. */
static const char *(*say_in_task)(const struct task_order *order, int rank);
static bool restarts; /* the daemon does, between steps */

static void all_say(int hosts, int ranks_per_host, const char *in_table, const char *fields)
{
    cluster(hosts, ranks_per_host);
    table = in_table;
    say_in_task = NULL;
    restarts = false;
    for (size_t i = 0; i < MOST_RANKS; i++)
        said[i] = fields;
}

static cJSON *parse_row(const char *fields)
{
    char *text = xasprintf("{%s}", fields ? fields : "");
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *row = cJSON_Parse(text);
    assert_non_null(row);
    free(text);
    return row;
}

static void send_rows(struct planner *planner, size_t task, const struct task_order *order)
{
    for (const int *rank = order->ranks.at; rank < order->ranks.at + order->ranks.count; rank++) {
        cJSON *row = parse_row(say_in_task ? say_in_task(order, *rank) : said[*rank]);
        planner_row(planner, task, *rank, table, row);
        cJSON_Delete(row);
    }
}

static void expect_after_rows(const char *plan_text, const char *findings)
{
    struct plan *plan = sim_plan(plan_text);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    for (const struct round *round; (round = planner_next_round(planner));) {
        if (restarts && round->step > 0) {
            cJSON *checkpoint = planner_checkpoint(planner);
            planner_destroy(planner);
            planner = planner_create(&sim->cluster, plan, false, checkpoint);
            cJSON_Delete(checkpoint);
            restarts = false;
            continue;
        }
        for (size_t task = 0; task < round->task_count; task++)
            send_rows(planner, task, &round->tasks[task]);
        sim_play(sim, planner, round);
    }
    cJSON_Delete(result);
    result = sim_result(planner);
    planner_destroy(planner);
    plan_destroy(plan);
    take_unjudged();
    assert_findings(result, findings);
}

static const char *first_part(void)
{
    return json_text(json_get(json_get(result, "findings")->child, "parts")->child, "name", "");
}

static void sockets_fail_once_where_every_host_could_have_had_rdma(void **state)
{
    all_say(3, 1, "transport", SOCKETS ", 'rdma': 'faster'");
    expect_after_rows(CHECK, "config fail job 0,1,2");
    assert_string_equal(json_text(result, "avoid", NULL), "");
    all_say(3, 1, "collective_setup", SOCKETS ", 'rdma_up': 8");
    restarts = true;
    expect_after_rows(TWO_STEPS, "config fail job 0,1,2");
}

static void sockets_warn_where_some_host_could_not(void **state)
{
    all_say(3, 1, "transport", SOCKETS ", 'rdma': 'faster'");
    said[1] = SOCKETS ", 'rdma': 'unopenable'";
    expect_after_rows(PAIRS, "config warn job 0,1,2");
    assert_contains(finding_text(result, 0, "evidence"), "/dev/infiniband on n1");
    all_say(2, 1, "transport", SOCKETS ", 'rdma': 'none'");
    expect_after_rows(PAIRS, "config warn job 0,1");
    assert_contains(finding_text(result, 0, "evidence"), "there is no RDMA port on n[0-1]");
}

static void sockets_that_the_user_chose_are_a_note(void **state)
{
    all_say(2, 1, "transport", SOCKETS ", 'rdma': 'faster', 'chosen_by': 'NCCL_IB_DISABLE'");
    expect_after_rows(TWO_STEPS, "config note job 0,1");
    all_say(2, 1, "collective_setup", SOCKETS ", 'rdma_up': 8");
    expect_after_rows("{\"steps\": [{\"probe\": \"soak\", \"env\": {\"NCCL_NET\": \"Socket\"}}]}",
                      "config note job 0,1");
}

static void sockets_inside_a_host_or_a_gpu_or_without_gpus_are_nothing(void **state)
{
    all_say(1, 2, "transport", SOCKETS ", 'rdma': 'faster'");
    expect_after_rows(TWO_STEPS, "");
    all_say(2, 1, "transport", SOCKETS ", 'rdma': 'faster'");
    sim->cluster.ranks[0].shares_gpu = sim->cluster.ranks[1].shares_gpu = true;
    expect_after_rows(TWO_STEPS, "");
    all_say(2, 1, "transport", SOCKETS ", 'rdma': 'faster'");
    sim->cluster.on_gpus = false;
    expect_after_rows(TWO_STEPS, "");
}

static const char *obey_the_task(const struct task_order *order, int rank)
{
    return json_get(order->env, "NCCL_NET") ? SOCKETS ", 'rdma': 'faster', 'chosen_by': 'NCCL_NET'"
                                            : NULL;
}

static void our_own_workaround_is_no_second_finding(void **state)
{
    all_say(4, 1, "transport", NULL);
    say_in_task = obey_the_task;
    sim->needs = "NCCL_NET";
    expect_after_rows(TWO_STEPS, "config fail job");
    assert_string_equal(finding_text(result, 0, "cause"), CAUSE_TRANSPORT);
}

static void a_host_without_gpudirect_fails_and_is_not_drained_for_being_slow(void **state)
{
    all_say(8, 1, "transport", DIRECT);
    said[5] = STAGED;
    expect_after_rows(CHECK, "config fail job 5");
    assert_string_equal(json_text(result, "avoid", NULL), "n5");
    sim_set_host_speed(sim, 5, 0.4);
    expect_after_rows(PAIRS, "config fail job 5");
    assert_contains(finding_text(result, 0, "evidence"), "That slows it");
    expect_after_rows("{\"steps\": [{\"probe\": \"pairs\"}, {\"probe\": \"soak\"}]}",
                      "config fail job 5");
    assert_string_equal(json_text(result, "exclude", NULL), "");
}

static void one_of_four_boards_lacks_p2p(bool wiring_known)
{
    all_say(4, 2, "transport", DIRECT);
    said[4] = said[5] = "'transport': 'SHM,NET/IB/GDRDMA'";
    said[6] = "'transport': 'SHM'"; /* as across two sockets */
    for (int rank = 0; wiring_known && rank < 8; rank++)
        sim->cluster.ranks[rank].wiring.slot = 1 + rank % 2;
}

static void a_host_without_the_p2p_of_its_like_fails(void **state)
{
    one_of_four_boards_lacks_p2p(true);
    expect_after_rows(TWO_STEPS, "config fail job 4,5");
    assert_contains(finding_text(result, 0, "evidence"), "used SHM");
    assert_string_equal(json_text(result, "avoid", NULL), "n2");
    assert_string_equal(json_text(result, "exclude", NULL), "");

    sim->cluster.ranks[5].wiring.pci_switch = 2;
    expect_after_rows(TWO_STEPS, "");
    one_of_four_boards_lacks_p2p(false);
    expect_after_rows(TWO_STEPS, "");
}

/* Two steps in which preflight has warned of a setting on some ranks, and the rest are `said`. */
static struct findings review_with(const char *cause, const struct ranks *ranks)
{
    struct findings found = {&sim->cluster};
    findings_add(
        &found,
        &(struct finding_draft){FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, ranks, .cause = cause},
        "set");
    struct transport_log log = {&sim->cluster};
    const struct transport_task task = {&cluster_rail_of(&sim->cluster, 0)->ranks};
    for (int rank = 0; rank < (int)sim->cluster.size; rank++) {
        cJSON *row = parse_row(said[rank]);
        transport_log_row(&log, &task, rank, row);
        cJSON_Delete(row);
    }
    for (int step = 0; step < 2; step++) {
        transport_log_report(&log, "soak", &found);
        reconcile_findings(&found);
    }
    transport_log_free(&log);
    return found;
}

static void a_setting_and_the_transport_that_it_causes_are_one_failure(void **state)
{
    const int last = 3;
    all_say(4, 1, "transport", DIRECT);
    said[last] = STAGED;
    struct findings found = review_with(CAUSE_PEER_MEMORY, ONE_RANK(last));
    assert_int_equal(found.count, 1);
    assert_int_equal(found.at->severity, SEVERITY_FAIL);
    assert_string_equal(found.at->evidence, "set. NCCL used NET/IB without GPUDirect, where hosts "
                                            "of the same model and wiring used NET/IB/GDRDMA");
    assert_true(strings_contain(&found.at->affected, "n3"));
    findings_free(&found);

    all_say(4, 1, "transport", SOCKETS ", 'rdma': 'faster'");
    found = review_with(CAUSE_IB_HCA, &cluster_rail_of(&sim->cluster, 0)->ranks);
    assert_int_equal(found.count, 1);
    assert_string_equal(found.at->cause, CAUSE_IB_HCA);
    assert_int_equal(found.at->severity, SEVERITY_FAIL);
    findings_free(&found);
}

static void a_setting_fails_no_host_that_it_did_not_harm(void **state)
{
    const int last = 3;
    all_say(4, 1, "transport", DIRECT);
    said[last] = STAGED;
    struct findings found =
        review_with(CAUSE_PEER_MEMORY, &cluster_rail_of(&sim->cluster, 0)->ranks);
    assert_int_equal(found.count, 2);
    assert_int_equal(found.at->severity, SEVERITY_WARN);
    findings_free(&found);

    said[last] = SOCKETS;
    found = review_with(CAUSE_PEER_MEMORY, ONE_RANK(last));
    assert_int_equal(found.count, 2);
    findings_free(&found);
}

static const char *prefer_nvlink(const struct task_order *order, int rank)
{
    return json_get(order->env, "NCCL_MNNVL_ENABLE") ? SOCKETS ", 'rdma': 'faster'"
                                                     : "'transport': 'P2P/MNNVL'";
}

static void expect_in_racks(int racks, const char *findings)
{
    all_say(4, 1, "transport", NULL);
    say_in_task = prefer_nvlink;
    for (int rank = 0; rank < 4; rank++)
        cluster_learn_wiring(&sim->cluster, rank,
                             &(struct wiring){.domain = rank < 4 / racks ? "a" : "b"});
    cluster_wire(&sim->cluster);
    expect_after_rows(PAIRS, findings);
}

static void sockets_matter_only_beyond_an_nvlink_domain(void **state)
{
    expect_in_racks(1, "config note job 0,1,2,3");
    expect_in_racks(2, "config fail job 0,1,2,3");
}

static void the_host_that_does_better_is_never_the_odd_one(void **state)
{
    all_say(3, 1, "transport", STAGED);
    expect_after_rows(TWO_STEPS, "");
    said[0] = DIRECT;
    expect_after_rows(TWO_STEPS, "config warn job 1,2");
}

static void a_host_on_sockets_among_rdma_is_one_finding(void **state)
{
    all_say(3, 1, "transport", DIRECT);
    said[2] = SOCKETS ", 'rdma': 'faster'";
    expect_after_rows(TWO_STEPS, "config fail job 2");
}

static void differences_by_design_pass(void **state)
{
    all_say(3, 1, "transport", "'transport': 'NET/IBext_v8/GDRDMA'");
    said[1] = "'transport': 'NET/IBext_v10/GDRDMA'";
    said[2] = "'transport': 'NET/IBext_v8'";
    cluster_learn_wiring(&sim->cluster, 2, &(struct wiring){.nic_distance = PCI_SOCKETS});
    expect_after_rows(TWO_STEPS, "");

    /* The ring enters each host somewhere else, and NVLink alone reaches the last. */
    all_say(4, 3, "transport", "'transport': 'P2P/MNNVL'");
    said[0] = said[3] = said[8] = DIRECT;
    said[2] = said[4] = said[6] = STAGED;
    expect_after_rows(TWO_STEPS, "");
    said[8] = STAGED;
    expect_after_rows(TWO_STEPS, "config fail job 6,7,8");
}

static void a_finding_names_the_port_that_was_used_and_not_the_nearest(void **state)
{
    all_say(2, 1, "transport", DIRECT ", 'interface': 'mlx5_4:1'");
    cluster_learn_wiring(&sim->cluster, 1, &(struct wiring){.nic = "mlx5_0"});
    expect_after_rows(TWO_STEPS, "");
    struct findings found = {&sim->cluster};
    const int rank = 1;
    const struct finding *finding = findings_add(
        &found,
        &(struct finding_draft){FINDING_SLOW_GPU, .ranks = ONE_RANK(rank), .part = PART_NIC},
        "slow");
    assert_int_equal(finding->part_count, 1);
    assert_string_equal(finding->parts->name, "n1/mlx5_4");
    findings_free(&found);
}

#define RISE(counter, count) "'port': 'mlx5_0:1', 'counter': '" counter "', 'count': " #count

static void rises_add_up_over_steps_and_restarts_but_not_over_workers(void **state)
{
    all_say(2, 2, "counters", NULL);
    said[2] = RISE("link_downed", 2) ", 'first_rank': 2";
    said[3] = RISE("link_downed", 2) ", 'first_rank': 3";
    cluster_learn_endpoint(&sim->cluster, &(struct endpoint){.rank = 3, .interface = "mlx5_0:1"});
    restarts = true;
    expect_after_rows(TWO_STEPS, "link_errors fail host 3");
    assert_contains(finding_text(result, 0, "evidence"), "mlx5_0:1 of n1 flaps: it went down 4 t");
    assert_string_equal(finding_text(result, 0, "step"), "first");
    assert_string_equal(first_part(), "n1/mlx5_0");
    assert_string_equal(json_text(result, "exclude", NULL), "");
    assert_string_equal(json_text(result, "avoid", NULL), "n1");
}

static void each_rise_has_its_meaning(void **state)
{
    static const char *const cases[][2] = {
        {RISE("symbol_error", 50) ", 'bytes': 1e11", "link_errors warn host 1"},
        {RISE("symbol_error", 2) ", 'bytes': 1e11", ""},
        {RISE("symbol_error", 50) ", 'bytes': 9e14", ""},
        {RISE("port_rcv_remote_physical_errors", 5000), ""},
        {RISE("local_ack_timeout_err", 5000), ""},
        {RISE("port_xmit_wait", 5000), ""},
        {RISE("tcp_retransmits", 5000) ", 'segments': 6000", ""},
        {RISE("no_completion_cmds", 1), "link_errors fail host 1"},
        {RISE("link_downed", 0) ", 'stuck': true", "link_errors note host 1"},
        {RISE("link_downed", 3) ", 'bytes': 1000", "link_errors note host 1"},
        {"'port': 'eno2', 'counter': 'carrier_changes', 'count': 9, 'bytes': 0", ""},
        {RISE("link_downed", -1), ""},
        {"'port': 7, 'counter': 'link_downed', 'count': 1", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        all_say(3, 1, "counters", NULL);
        said[1] = cases[i][0];
        expect_after_rows(TWO_STEPS, cases[i][1]);
    }
}

static void a_flap_on_a_busy_port_that_nccl_does_not_use_only_warns(void **state)
{
    all_say(2, 1, "counters", NULL);
    said[1] = RISE("link_downed", 1) ", 'bytes': 1e9";
    cluster_learn_endpoint(&sim->cluster, &(struct endpoint){.rank = 1, .interface = "mlx5_3:1"});
    expect_after_rows(TWO_STEPS, "link_errors warn host 1");
}

#define FLAP(port) "'port': '" port "', 'counter': 'carrier_changes', 'count': 2, 'bytes': 1e9"

static void only_interfaces_that_could_carry_the_data_are_judged(void **state)
{
    static const struct {
        int hosts;
        char *used;
        const char *rise;
        bool judged;
    } cases[] = {
        {2, "eth0", FLAP("eth0"), true},
        {2, "eth0", FLAP("docker0"), false},
        {2, "eth0", FLAP("eno1") ", 'wired': true", false},
        {2, "bond0.7", FLAP("eno1") ", 'carries': 'bond0,bond0.7'", true},
        {2, "mlx5_bond_0:1", FLAP("eno1") ", 'carries': 'bond0,mlx5_bond_0:1'", true},
        {2, NULL, FLAP("eno1") ", 'wired': true", true},
        {2, NULL, FLAP("wlan0"), false},
        {1, "eth0", FLAP("eth0") ", 'wired': true", false},
        {1, NULL, FLAP("mlx5_0:1"), false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        all_say(cases[i].hosts, 1, "counters", NULL);
        said[0] = cases[i].rise;
        restarts = true;
        cluster_learn_endpoint(&sim->cluster, &(struct endpoint){.interface = cases[i].used});
        expect_after_rows(TWO_STEPS, cases[i].judged ? "link_errors warn host 0" : "");
    }
}

static void many_hosts_that_count_alike_are_one_finding(void **state)
{
    all_say(18, 1, "counters", RISE("symbol_error", 50));
    said[0] = NULL;
    expect_after_rows(TWO_STEPS, "link_errors warn host 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17");
}

static void a_slow_hosts_finding_has_the_counts(void **state)
{
    all_say(8, 1, "counters", NULL);
    said[2] = RISE("port_rcv_errors", 100);
    sim_set_host_speed(sim, 2, 0.4);
    expect_after_rows(PAIRS, "slow_host fail host 2; link_errors warn host 2");
    assert_contains(finding_text(result, 0, "evidence"), "port_rcv_errors rose by");
    assert_string_equal(finding_text(result, 0, "advice"), finding_text(result, 1, "advice"));
}

/* Sets of hosts, as bits. */
static unsigned lossy_links, behind_lossy_uplink, congested;

/* Only the sender knows that a packet is lost. */
static const char *resend(const struct task_order *order, int rank)
{
    unsigned own = 1U << rank, others = 0;
    for (size_t i = 0; i < order->ranks.count; i++)
        others |= (1U << order->ranks.at[i]) & ~own;
    bool crosses =
        others & (own & behind_lossy_uplink ? ~behind_lossy_uplink : behind_lossy_uplink);
    bool overflows = (others & congested) && order->probe->strategy == STRATEGY_PAIRS;
    return (others & lossy_links) || crosses || overflows
               ? "'port': '', 'counter': 'tcp_retransmits', 'count': 20, 'segments': 2000"
               : NULL;
}

static void lose_packets(int hosts)
{
    all_say(hosts, 1, "counters", NULL);
    say_in_task = resend;
    sim->cluster.on_gpus = false;
}

static void expect_loss(int hosts, const char *findings)
{
    lose_packets(hosts);
    expect_after_rows(PAIRS, findings);
}

/* Nine hosts on three leaves, whose names say nothing: host n is on leaf n % 3. */
static void expect_loss_on_leaves(const char *findings)
{
    static const struct topology_group groups[] = {
        {"leaf0", 3}, {"leaf1", 3}, {"leaf2", 3}, {"spine", NO_GROUP}};
    lose_packets(9);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        topology_add_group(&sim->cluster.topology, groups[i]);
    for (int host = 0; host < 9; host++)
        topology_add_port(&sim->cluster.topology,
                          (struct topology_port){sim->cluster.parts[host].name, .group = host % 3});
    cluster_wire(&sim->cluster);
    expect_after_rows(PAIRS, findings);
}

static void a_topology_tells_a_lossy_uplink_from_a_lossy_link(void **state)
{
    congested = lossy_links = 0;
    for (int leaf = 0; leaf < 3; leaf++) {
        behind_lossy_uplink = 0111U << leaf;
        expect_loss_on_leaves("");
    }
    behind_lossy_uplink = 0;
    for (int lossy = 0; lossy < 9; lossy++) {
        char *expected = xasprintf("link_errors warn host %d", lossy);
        lossy_links = 1U << lossy;
        expect_loss_on_leaves(expected);
        free(expected);
    }
}

static void loss_is_traced_to_the_link_wherever_it_is(void **state)
{
    congested = behind_lossy_uplink = 0;
    for (int hosts = 3; hosts <= 9; hosts++) {
        for (int lossy = 0; lossy < hosts; lossy++) {
            char *expected = xasprintf("link_errors warn host %d", lossy);
            lossy_links = 1U << lossy;
            expect_loss(hosts, expected);
            free(expected);
        }
    }
    lossy_links = 1U << 2 | 1U << 4;
    expect_loss(8, "link_errors warn host 2; link_errors warn host 4");
}

static void loss_that_is_not_one_links_blames_no_host(void **state)
{
    lossy_links = behind_lossy_uplink = 0;
    congested = 1U << 3;
    expect_loss(8, "");
    congested = 0;
    behind_lossy_uplink = 0x38;
    expect_loss(9, "");
    behind_lossy_uplink = 0;
    lossy_links = 0xff;
    expect_loss(8, "");

    /* On GPUs that do not use sockets. */
    lossy_links = 1U << 2;
    all_say(8, 1, "counters", NULL);
    say_in_task = resend;
    expect_after_rows(PAIRS, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sockets_fail_once_where_every_host_could_have_had_rdma),
        cmocka_unit_test(sockets_warn_where_some_host_could_not),
        cmocka_unit_test(sockets_that_the_user_chose_are_a_note),
        cmocka_unit_test(sockets_inside_a_host_or_a_gpu_or_without_gpus_are_nothing),
        cmocka_unit_test(our_own_workaround_is_no_second_finding),
        cmocka_unit_test(a_host_without_gpudirect_fails_and_is_not_drained_for_being_slow),
        cmocka_unit_test(the_host_that_does_better_is_never_the_odd_one),
        cmocka_unit_test(a_host_on_sockets_among_rdma_is_one_finding),
        cmocka_unit_test(a_host_without_the_p2p_of_its_like_fails),
        cmocka_unit_test(a_setting_and_the_transport_that_it_causes_are_one_failure),
        cmocka_unit_test(a_setting_fails_no_host_that_it_did_not_harm),
        cmocka_unit_test(sockets_matter_only_beyond_an_nvlink_domain),
        cmocka_unit_test(only_interfaces_that_could_carry_the_data_are_judged),
        cmocka_unit_test(differences_by_design_pass),
        cmocka_unit_test(a_finding_names_the_port_that_was_used_and_not_the_nearest),
        cmocka_unit_test(rises_add_up_over_steps_and_restarts_but_not_over_workers),
        cmocka_unit_test(each_rise_has_its_meaning),
        cmocka_unit_test(a_flap_on_a_busy_port_that_nccl_does_not_use_only_warns),
        cmocka_unit_test(many_hosts_that_count_alike_are_one_finding),
        cmocka_unit_test(a_slow_hosts_finding_has_the_counts),
        cmocka_unit_test(a_topology_tells_a_lossy_uplink_from_a_lossy_link),
        cmocka_unit_test(loss_is_traced_to_the_link_wherever_it_is),
        cmocka_unit_test(loss_that_is_not_one_links_blames_no_host),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
