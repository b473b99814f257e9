#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/analysis/pair_evidence.h"
#include "daemon/analysis/reconcile.h"
#include "daemon/analysis/underspeed.h"
#include "daemon/rules/rules.h"
#include "daemon/strategy/pair_units.h"
#include "tests/unit/unit.h"

#define MIB (1024.0 * 1024)
#define GIB (1024 * MIB)

/* Line rates are for each GPU. */
struct system {
    const char *name;
    int hosts, gpus;
    double nvlink, pcie, nic;
    double bytes, busbw;
    int hosts_in_domain;
    bool nic_beyond_cpu;
};

static const struct system two_h100_hosts = {"", 2, 8, 450, 63, 50};

static struct cluster cluster;
static struct ranks everyone;
static struct findings findings = {&cluster};

static int clear(void **unused)
{
    findings_free(&findings);
    cluster_free(&cluster);
    ranks_free(&everyone);
    return 0;
}

static void build(const struct system *system)
{
    char name[32];
    clear(NULL);
    for (int rank = 0; rank < system->hosts * system->gpus; rank++) {
        snprintf(name, sizeof name, "gpu%d", rank / system->gpus);
        cluster_add_rank(&cluster, name, false);
        ranks_add(&everyone, rank);
    }
    cluster.on_gpus = true;
    cluster_finish(&cluster);
    for (int rank = 0; rank < (int)cluster.size; rank++) {
        snprintf(name, sizeof name, "rack%d",
                 rank / system->gpus / MAX_OF(system->hosts_in_domain, 1));
        const struct wiring wiring = {
            .domain = system->hosts_in_domain ? name : NULL,
            .nvlink_group = system->nvlink > 0,
            .pci_switch = rank % system->gpus + 1,
            .nvlink_rate = system->nvlink,
            .pcie_rate = system->pcie,
            .nic_distance = system->nic_beyond_cpu ? PCI_HOST_BRIDGE : PCI_SWITCH,
            .nic_rate = system->nic,
        };
        cluster_learn_wiring(&cluster, rank, &wiring);
    }
}

static struct ring_speed ring(double bytes, double busbw)
{
    return (struct ring_speed){"all_reduce", &everyone, bytes, busbw};
}

static const char *judge(struct ring_speed speed)
{
    findings_free(&findings);
    if (!underspeed_report(&speed, &findings))
        return "unjudged";
    return findings.count ? severity_names[findings.at->severity] : "pass";
}

/* What NVIDIA, the clouds and users have published of systems with no known fault. */
static const struct system healthy[] = {
    {"8 A100", 1, 8, 300, 31.5, 0, GIB, 231},
    {"8 H100", 1, 8, 450, 63, 0, GIB, 368},
    {"8 H100, NVLS", 1, 8, 450, 63, 0, GIB, 480},
    {"8 H800", 1, 8, 200, 63, 0, GIB, 215},
    {"8 B200", 1, 8, 900, 63, 0, 8 * GIB, 682},
    {"8 B200, smaller calls", 1, 8, 900, 63, 0, 256 * MIB, 0.76 * 682},
    {"4 GB200", 1, 4, 900, 0, 50, 8 * GIB, 680, 18, true},
    {"NVL72", 18, 4, 900, 0, 50, 16 * GIB, 840, 18, true},
    {"two NVL72", 36, 4, 900, 0, 50, 16 * GIB, 197, 18, true},
    {"8 x 200 Gb/s", 4, 8, 300, 31.5, 25, GIB, 192},
    {"2 x 200 Gb/s", 4, 8, 300, 31.5, 6.25, GIB, 48},
    {"RoCE", 4, 8, 450, 63, 50, GIB, 0.8 * 400},
    {"EFA, 3200 Gb/s", 4, 8, 450, 63, 50, 8 * GIB, 365},
    {"EFA, 3200 Gb/s, two hosts", 2, 8, 450, 63, 50, 8 * GIB, 488},
    {"EFA, B200, smaller calls", 4, 8, 900, 63, 50, 256 * MIB, 0.6 * 382},
    {"EFA, 400 Gb/s", 2, 8, 300, 15.8, 6.25, GIB, 44},
    {"4 A100 on PCIe", 1, 4, 0, 31.5, 0, GIB, 25},
    {"8 RTX 5090", 1, 8, 0, 63, 0, GIB, 28},
};

static void healthy_systems_pass_and_fail_at_a_third_of_their_speed(void **unused)
{
    for (const struct system *system = healthy; system < healthy + COUNT_OF(healthy); system++) {
        build(system);
        const char *verdict = judge(ring(system->bytes, system->busbw));
        if (!streq(verdict, "pass"))
            fail_msg("%s: %s", system->name, verdict);
        verdict = judge(ring(system->bytes, system->busbw / 3));
        bool firm = prediction_for(&cluster, &everyone, false).firm;
        if (!streq(verdict, firm ? "fail" : "warn"))
            fail_msg("%s, slowed: %s", system->name, verdict);
    }
}

static void the_slowest_known_system_only_warns(void **unused)
{
    build(&(struct system){"EFA, 400 Gb/s", 4, 8, 300, 15.8, 6.25});
    assert_string_equal(judge(ring(GIB, 30)), "warn");
}

static void a_cpu_on_the_way_only_warns(void **unused)
{
    build(&(struct system){"", 1, 8, 0, 31.5});
    assert_string_equal(judge(ring(GIB, 2)), "warn");
    build(&(struct system){"", 2, 8, 450, 63, 50, .nic_beyond_cpu = true});
    assert_string_equal(judge(ring(GIB, 40)), "warn");
}

static void one_gpu_a_host_gets_one_nic(void **unused)
{
    build(&two_h100_hosts);
    const struct ranks rail = {(int[]){1, 9}, 2};
    assert_float_equal(prediction_for(&cluster, &rail, false).busbw, 46, 0.01);
    cluster.ranks[9].wiring.pcie_rate = 25;
    assert_float_equal(prediction_for(&cluster, &rail, false).busbw, 23, 0.01);
}

static void leave_one_nic_in(size_t every)
{
    build(&two_h100_hosts);
    for (size_t rank = 0; rank < cluster.size; rank++) {
        cluster.ranks[rank].wiring.built_nic_rate = 50;
        cluster.ranks[rank].wiring.nic_rate = rank % every ? 0 : 50;
    }
}

static void idle_nics_warn_and_only_those_in_use_can_fail(void **unused)
{
    leave_one_nic_in(8);
    assert_float_equal(prediction_for(&cluster, &everyone, false).busbw, 351, 0.01);
    assert_string_equal(judge(ring(GIB, 45)), "warn");
    assert_string_equal(judge(ring(GIB, 15)), "fail");
    leave_one_nic_in(2);
    assert_string_equal(judge(ring(GIB, 160)), "warn");
    assert_string_equal(judge(ring(GIB, 60)), "fail");
}

static size_t count_beside_a_dead_rail(double busbw)
{
    judge(ring(GIB, busbw));
    const struct finding_draft rail = {FINDING_HARDWARE, SEVERITY_WARN, SCOPE_FABRIC,
                                       .cause = CAUSE_RDMA_RAIL, .advice = ""};
    findings_add(&findings, &rail, "down");
    underspeed_review(&findings);
    return findings.count;
}

static void idle_nics_that_preflight_named_are_not_reported_again(void **unused)
{
    leave_one_nic_in(2);
    assert_int_equal(count_beside_a_dead_rail(180), 1);
    assert_int_equal(count_beside_a_dead_rail(100), 2);
}

static void without_a_switch_only_links_between_the_ranks_count(void **unused)
{
    build(&(struct system){"", 1, 4, 300, 31.5});
    for (size_t rank = 0; rank < 4; rank++)
        cluster.ranks[rank].wiring.nvlink_peers = 3;
    const struct ranks two = {everyone.at, 2};
    assert_float_equal(prediction_for(&cluster, &everyone, false).busbw, 234, 0.01);
    assert_float_equal(prediction_for(&cluster, &two, false).busbw, 78, 0.01);
}

static void nics_inside_a_domain_are_held_against_nics(void **unused)
{
    build(&(struct system){"", 2, 4, 900, 0, 50, .hosts_in_domain = 18});
    struct ring_speed speed = ring(GIB, 190);
    assert_string_equal(judge(speed), "fail");
    ring_speed_add_transport(&speed, "P2P/CUMEM,NET/IB");
    assert_string_equal(judge(speed), "pass");
}

static void small_calls_are_not_judged(void **unused)
{
    build(&two_h100_hosts);
    assert_string_equal(judge(ring(16 * MIB, 20)), "unjudged");
    assert_string_equal(judge(ring(16 * MIB, 0.5)), "fail");
    build(&(struct system){"", 18, 4, 900, 0, 50, .hosts_in_domain = 18});
    assert_string_equal(judge(ring(512 * MIB, 586)), "unjudged");
    build(&(struct system){"", 512, 8, 450, 63, 50});
    assert_string_equal(judge(ring(GIB, 15)), "unjudged");
    assert_string_equal(judge(ring(64 * GIB, 100)), "fail");
}

static void nor_are_tcp_the_cpu_shared_gpus_and_unknown_wiring(void **unused)
{
    struct ring_speed slow = ring(GIB, 3), tcp = slow;
    build(&two_h100_hosts);
    ring_speed_add_transport(&tcp, "P2P/CUMEM,NET/Socket");
    assert_string_equal(judge(tcp), "unjudged");
    cluster.on_gpus = false;
    assert_string_equal(judge(slow), "unjudged");
    build(&two_h100_hosts);
    cluster.ranks[0].shares_gpu = true;
    assert_string_equal(judge(slow), "unjudged");
    build(&two_h100_hosts);
    cluster_learn_wiring(&cluster, 3, &(struct wiring){0});
    assert_string_equal(judge(slow), "unjudged");
    build(&(struct system){"no RDMA", 2, 8, 450, 63});
    assert_string_equal(judge(slow), "unjudged");
}

static void nor_is_a_step_that_slows_itself(void **unused)
{
    build(&two_h100_hosts);
    cJSON *env = json_object();
    struct ring_speed speed = ring(GIB, 30);
    speed.env = env;
    json_add_text(env, "NCCL_ALGO", "Ring");
    json_add_text(env, "NCCL_DEBUG", "INFO");
    assert_string_equal(judge(speed), "fail");
    json_add_text(env, "NCCL_MAX_NCHANNELS", "1");
    assert_string_equal(judge(speed), "unjudged");
    cJSON_Delete(env);
}

static void add(struct finding_draft draft)
{
    findings_add(&findings, &draft, "so");
    reconcile_findings(&findings);
}

static void one_cause_gives_one_finding(void **unused)
{
    build(&two_h100_hosts);
    assert_string_equal(judge(ring(GIB, 200)), "warn");
    underspeed_report(&(struct ring_speed){"all_gather", &everyone, GIB, 100}, &findings);
    add((struct finding_draft){FINDING_CONFIG, SEVERITY_FAIL, .cause = "locked_memory"});
    assert_int_equal(findings.count, 2);
    assert_contains(findings.at->evidence, "all_gather reached 100 GB/s, which is 31% of the 325");
    assert_int_equal(findings.at->hosts.count, 0);
    add((struct finding_draft){FINDING_SLOW_FABRIC, SEVERITY_FAIL, SCOPE_FABRIC});
    assert_int_equal(findings.count, 2);
    assert_int_equal(findings.at->kind, FINDING_CONFIG);
}

static void a_fault_of_the_transport_explains_it(void **unused)
{
    static const char *const causes[] = {CAUSE_TRANSPORT, CAUSE_ODD_TRANSPORT, CAUSE_SOCKETS};
    build(&two_h100_hosts);
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        assert_string_equal(judge(ring(GIB, 3)), "fail");
        add((struct finding_draft){FINDING_CONFIG, SEVERITY_WARN, .cause = causes[i]});
        assert_true(findings.count == 1 && findings.at->kind == FINDING_CONFIG);
    }
}

static enum severity beside_a_tier_at(double relative_speed, double busbw)
{
    cJSON *details = json_object();
    json_add_number(details, "relative_speed", relative_speed);
    judge(ring(GIB, busbw));
    add((struct finding_draft){FINDING_UNEVEN, SEVERITY_NOTE, SCOPE_FABRIC, .details = details});
    cJSON_Delete(details);
    return findings.at->severity;
}

static void a_slower_tier_explains_as_much_as_it_is_slower(void **unused)
{
    build(&two_h100_hosts);
    assert_int_equal(beside_a_tier_at(0.25, 80), SEVERITY_NOTE);
    assert_int_equal(beside_a_tier_at(0.8, 80), SEVERITY_FAIL);
}

static void the_network_does_not_explain_a_ring_inside_one_host(void **unused)
{
    cJSON *details = json_object();
    json_add_number(details, "relative_speed", 0.5);
    const struct finding_draft of_the_network[] = {
        {FINDING_UNEVEN, SEVERITY_NOTE, SCOPE_FABRIC, .details = details},
        {FINDING_CONFIG, SEVERITY_WARN, .cause = CAUSE_SOCKETS},
    };
    build(&two_h100_hosts);
    for (size_t i = 0; i < COUNT_OF(of_the_network); i++) {
        assert_string_equal(judge((struct ring_speed){"", &cluster.parts->ranks, GIB, 140}),
                            "fail");
        add(of_the_network[i]);
        assert_true(findings_have(&findings, FINDING_UNDERSPEED, SEVERITY_FAIL));
    }
    cJSON_Delete(details);
}

static enum severity fastest_pair_beside_a_tier(bool wired)
{
    struct pair_evidence evidence = {&cluster, .timed = true, .whole.rail = NO_RAIL};
    pair_units_from_hosts(&cluster, &everyone, &evidence.whole);
    evidence.whole.bytes = GIB;
    evidence.whole.record.wired = wired;
    evidence.whole.record.round = 1;
    pair_log_record(&evidence.whole.record, &(struct pair){0, 1, .link = LINK_INSIDE}, true, 20);
    findings_free(&findings);
    pair_underspeed_report(&evidence, &(struct transport_log){&cluster}, NULL, &findings);
    pair_evidence_free(&evidence);

    cJSON *details = json_object();
    json_add_number(details, "relative_speed", 0.5);
    add((struct finding_draft){FINDING_UNEVEN, SEVERITY_NOTE, SCOPE_FABRIC, .details = details});
    cJSON_Delete(details);
    assert_int_equal(findings.at->kind, FINDING_UNDERSPEED);
    return findings.at->severity;
}

static void a_slower_tier_does_not_explain_a_pair_inside_a_leaf(void **unused)
{
    build(&(struct system){"", 2, 1, 450, 63, 50});
    assert_int_equal(fastest_pair_beside_a_tier(false), SEVERITY_NOTE);
    assert_int_equal(fastest_pair_beside_a_tier(true), SEVERITY_FAIL);
}

static void send_row(void *state, const struct rule_context *context, int rank, const char *table,
                     const char *text)
{
    struct error err;
    cJSON *row = json_parse(text, strlen(text), &err);
    collective_rule.row(state, context, rank, table, row);
    cJSON_Delete(row);
}

/* Sweeps one size at some 100 GB/s, and returns the prediction in its figure. */
static double sweep(const char *op, const char *setup)
{
    struct error err;
    cJSON *given = json_object(), *figures = json_array();
    json_add_text(given, "op", op);
    struct step step = {.params = plan_resolve_params(catalog_find("collective"), given, &err)};
    const struct rule_context context = {&cluster, &step, &everyone};
    void *state = xcalloc(1, collective_rule.state_size);
    for (int rank = 0; rank < (int)cluster.size; rank++) {
        send_row(state, &context, rank, "collective_members", "{\"group_size\":16}");
        send_row(state, &context, rank, "collective", "{\"line\":0,\"bytes\":1e9,\"time\":19000}");
        send_row(state, &context, rank, "collective_setup", setup);
    }
    findings_free(&findings);
    collective_rule.conclude(state, &context, &findings);
    collective_rule.figures(state, &context, figures);
    double predicted = json_number(figures->child, "predicted_busbw", 0);
    collective_rule.release(state);
    free(state);
    cJSON_Delete(step.params);
    cJSON_Delete(figures);
    cJSON_Delete(given);
    return predicted;
}

static void a_sweep_is_held_against_it(void **unused)
{
    build(&two_h100_hosts);
    assert_float_equal(sweep("all_reduce", "{\"transport\":\"NET/IB\"}"), 351, 0.01);
    assert_true(findings.count == 1 && findings.at->kind == FINDING_UNDERSPEED);
    assert_string_equal(findings.at->cause, "rdma");
    assert_float_equal(sweep("alltoall", "{\"transport\":\"NET/IB\"}"), 0, 0);
    assert_int_equal(findings.count, 0);
    assert_float_equal(sweep("all_reduce", "{\"transport\":\"NET/Socket\"}"), 0, 0);
    assert_int_equal(findings.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_systems_pass_and_fail_at_a_third_of_their_speed),
        cmocka_unit_test(the_slowest_known_system_only_warns),
        cmocka_unit_test(a_cpu_on_the_way_only_warns),
        cmocka_unit_test(one_gpu_a_host_gets_one_nic),
        cmocka_unit_test(idle_nics_warn_and_only_those_in_use_can_fail),
        cmocka_unit_test(idle_nics_that_preflight_named_are_not_reported_again),
        cmocka_unit_test(without_a_switch_only_links_between_the_ranks_count),
        cmocka_unit_test(nics_inside_a_domain_are_held_against_nics),
        cmocka_unit_test(small_calls_are_not_judged),
        cmocka_unit_test(nor_are_tcp_the_cpu_shared_gpus_and_unknown_wiring),
        cmocka_unit_test(nor_is_a_step_that_slows_itself),
        cmocka_unit_test(one_cause_gives_one_finding),
        cmocka_unit_test(a_fault_of_the_transport_explains_it),
        cmocka_unit_test(a_slower_tier_explains_as_much_as_it_is_slower),
        cmocka_unit_test(the_network_does_not_explain_a_ring_inside_one_host),
        cmocka_unit_test(a_slower_tier_does_not_explain_a_pair_inside_a_leaf),
        cmocka_unit_test(a_sweep_is_held_against_it),
    };
    return cmocka_run_group_tests(tests, NULL, clear);
}
