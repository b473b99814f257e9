/* From what workers tell of their GPUs to findings. Each host has two ranks, on GPUs A and B. */
#include <stdlib.h>

#include "daemon/analysis/gpu_report.h"
#include "daemon/analysis/reconcile.h"
#include "proto/plan/hostlist.h"
#include "tests/unit/unit.h"

#define A "'pci': '0000:1a:00'"
#define B "'pci': '0000:1b:00'"
#define OTHER "'pci': '0000:1c:00'"
#define PRESENT ", 'presence': 'present'"
#define SWITCHED(up) PRESENT ", 'nvswitch': true, 'nvlinks_up': " #up
#define BRIDGED(up) PRESENT ", 'nvlinks_up': " #up
#define HOT ", 'samples': 10, 'hw_thermal': 0.8, 'temperature': 90"

static struct cluster cluster;
static struct gpu_errors errors;
static struct findings findings;

static int clear(void **unused)
{
    findings_free(&findings);
    gpu_errors_free(&errors);
    cluster_free(&cluster);
    return 0;
}

static void build(int hosts)
{
    clear(NULL);
    for (int rank = 0; rank < 2 * hosts; rank++) {
        char *name = xasprintf("h%d", rank / 2);
        cluster_add_rank(&cluster, name, false);
        free(name);
    }
    cluster.on_gpus = true;
    cluster_finish(&cluster);
    for (int rank = 0; rank < 2 * hosts; rank++)
        cluster_learn_endpoint(&cluster, &(struct endpoint){.rank = rank,
                                                            .pci = rank % 2 ? "00000000:1B:00.0"
                                                                            : "00000000:1a:00.0"});
    errors = (struct gpu_errors){&cluster, .settled = true};
    findings = (struct findings){&cluster};
}

/* The fields of a row, with ' for ". */
static void tell(int host, const char *table, const char *fields)
{
    struct error err;
    char *text = xasprintf("{%s}", fields);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *row = json_parse(text, strlen(text), &err);
    assert_non_null(row);
    gpu_errors_add(&errors, "step", 2 * host, table, row);
    cJSON_Delete(row);
    free(text);
}

static void state(int host, const char *fields)
{
    tell(host, GPU_STATES_TABLE, fields);
}

static void xid(int host, int number, const char *fields)
{
    char *all = xasprintf("'xid': %d, 'count': 1, %s", number, fields);
    tell(host, XIDS_TABLE, all);
    free(all);
}

/* "hardware/ecc fail! h0 1": the mark is for a confirmed one, and the number is its rank. */
static void expect(const char *expected)
{
    struct buf text = {0};
    gpu_report(&errors, "step", &findings);
    reconcile_findings(&findings);
    for (const struct finding *one = findings.at; one < findings.at + findings.count; one++) {
        buf_printf(&text, "%s%s/%s %s%s%s", text.length ? "; " : "", finding_kind_name(one),
                   one->cause ? one->cause : "", severity_names[one->severity],
                   one->confirmed ? "!" : "", one->hosts.count ? " " : "");
        hostlist_format(&text, &one->hosts);
        buf_puts(&text, one->ranks.count ? " " : "");
        ranks_format(&text, &one->ranks);
    }
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

static void accuse(enum finding_kind kind, const char *cause, int rank)
{
    const struct finding_draft draft = {kind, SEVERITY_FAIL, SCOPE_HOST, ONE_RANK(rank),
                                        .cause = cause};
    findings_add(&findings, &draft, "what rank %d saw", rank);
}

static void each_class_of_xid_has_its_verdict(void **unused)
{
    static const struct {
        int number;
        const char *fields, *verdict;
    } cases[] = {
        {45, B, ""},
        {31, B, "config/application_xid note"},
        {999, B, "unjudged/unknown_xid note"},
        {94, B, "hardware/ecc warn h0 1"},
        {64, B, "hardware/remap_failed fail! h0 1"},
        {120, B, "hardware/firmware fail! h0 1"},
        {79, B, "hardware/lost fail! h0 1"},
        {74, B, "hardware/nvlink fail! h0 1"},
        {145, B ", 'message': 'RLW_RX Nonfatal XC0'", "link_errors/nvlink warn h0 1"},
        {145, B ", 'message': 'RLW_RX Fatal XC0'", "hardware/nvlink fail! h0 1"},
        {154, B, ""},
        {154, B ", 'message': 'from 0x0 (None) to 0x1 (GPU Reset Required)'",
         "hardware/recovery_action fail! h0 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        build(1);
        xid(0, cases[i].number, cases[i].fields);
        expect(cases[i].verdict);
    }
}

static void an_old_xid_holds_until_the_driver_says_otherwise(void **unused)
{
    static const char cleared[] = "hardware/cleared_xid note";
    static const struct {
        int number;
        const char *age, *state, *verdict;
    } cases[] = {
        {48, "0", B PRESENT, "hardware/ecc fail! h0 1"},
        {48, "90000", B PRESENT, cleared},
        {48, "0", B PRESENT ", 'recovery_action': 'none'", cleared},
        {48, "90000", B PRESENT ", 'recovery_action': 'none', 'remap_pending': true",
         "hardware/ecc fail! h0 1"},
        {119, "0", B PRESENT ", 'recovery_action': 'reset'", "hardware/firmware fail! h0 1"},
        {79, "0", B PRESENT, cleared},
        {74, "0", B PRESENT, "link_errors/nvlink warn h0 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *fields = xasprintf(B ", 'before_run': true, 'age': %s", cases[i].age);
        build(1);
        xid(0, cases[i].number, fields);
        errors.settled = false;
        expect("");
        state(0, cases[i].state);
        expect(cases[i].verdict);
        free(fields);
    }
}

static void another_jobs_gpu_fails_the_host_only_by_being_gone(void **unused)
{
    build(3);
    state(0, OTHER ", 'presence': 'hidden', 'unallocated': true");
    xid(0, 48, OTHER);
    state(1, OTHER ", 'presence': 'lost', 'unallocated': true");
    /* One worker of several was not given it. */
    state(2, OTHER PRESENT ", 'remap_failed': true");
    state(2, OTHER PRESENT ", 'remap_failed': true, 'unallocated': true");
    expect("hardware/ecc warn h0; hardware/lost fail! h1; hardware/remap_failed fail! h2");
}

static void one_fault_with_all_its_echoes_is_one_finding(void **unused)
{
    build(2);
    accuse(FINDING_HARDWARE, "kernel_fault", 1);
    accuse(FINDING_DEAD, NULL, 2);
    for (int worker = 0; worker < 2; worker++) {
        xid(0, 79, B);
        xid(0, 74, A);
        state(0, "'presence': 'lost'");
        state(0, A PRESENT ", 'recovery_action': 'reboot'");
        expect("dead/ fail h1 2; hardware/lost fail! h0 1");
        assert_string_equal(findings.at[1].evidence, "GPU 0000:1b:00 of h0 had Xid 79 (it fell off "
                                                     "the bus). It showed as: what rank 1 saw");
    }
}

static void fewer_nvlinks_fail_unless_the_wiring_explains_them(void **unused)
{
    static const struct {
        const char *best, *own, *verdict;
    } cases[] = {
        {A SWITCHED(18), B SWITCHED(17), "hardware/nvlink fail! h0 1"},
        {A SWITCHED(18), B BRIDGED(0), "hardware/nvlink fail! h0 1"},
        {A SWITCHED(18), B BRIDGED(0) ", 'mig': true", ""},
        {A SWITCHED(18), B BRIDGED(12), ""},
        {A SWITCHED(18), B SWITCHED(12) ", 'model': 'a lesser one'", ""},
        {A BRIDGED(12), B BRIDGED(11), "hardware/nvlink fail! h0 1"},
        {A BRIDGED(12), B BRIDGED(8), "hardware/nvlink warn h0 1"},
        {A BRIDGED(12), B BRIDGED(0), "hardware/nvlink warn h0 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        build(1);
        state(0, cases[i].best);
        state(0, cases[i].own);
        expect(cases[i].verdict);
    }
    build(2);
    state(0, A SWITCHED(18) ", 'host_gpus': 8");
    state(1, A BRIDGED(0) ", 'host_gpus': 1");
    expect("");
}

static void nvlink_errors_that_may_be_anothers_convict_nobody(void **unused)
{
    build(3);
    cluster_learn_wiring(&cluster, 0, &(struct wiring){.domain = "rack"});
    xid(0, 74, A);
    expect("link_errors/nvlink fail h0 0");
    state(1, B SWITCHED(18));
    state(1, B SWITCHED(16));
    expect("link_errors/nvlink fail");
    assert_int_equal(findings.at->affected.count, 2);
}

static void a_few_replays_are_no_fault(void **unused)
{
    build(3);
    state(0, A PRESENT ", 'pcie_replays': 79, 'nvlink_replays': 99, 'corrected_ecc': 5");
    state(1, A PRESENT ", 'pcie_replays': 200, 'seconds': 3600");
    state(2, A PRESENT ", 'nvlink_bad_packets': 200, 'seconds': 10");
    expect("link_errors/nvlink warn h2 4");
}

static void a_host_is_short_of_a_gpu_only_among_its_like(void **unused)
{
    static const char *const hosts[] = {
        "8", "8", "8", "7", "4", "6", "7, 'machine': 'another'", "7, 'bus_hidden': true", "1"};
    build(COUNT_OF(hosts));
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        char *fields = xasprintf(A PRESENT ", 'host_gpus': %s", hosts[i]);
        state((int)i, fields);
        free(fields);
    }
    expect("hardware/missing_gpu fail! h3; hardware/missing_gpu fail h5; hardware/missing_gpu fail "
           "h7");
}

static void throttling_is_the_cause_of_a_slow_gpu_or_else_a_warning(void **unused)
{
    build(5);
    accuse(FINDING_SLOW_GPU, NULL, 0);
    accuse(FINDING_SLOW_GPU, "thermal", 2);
    for (int host = 0; host < 4; host++)
        tell(host, GPU_LOADS_TABLE, A HOT);
    tell(3, GPU_LOADS_TABLE, A ", 'samples': 80, 'hw_thermal': 0.1, 'power_capped': 1");
    for (int again = 0; again < 2; again++)
        expect("slow_gpu/thermal fail h0 0; slow_gpu/thermal fail h1 2; "
               "hardware/throttling warn h2 4");
    assert_contains(findings.at[0].evidence, "thermal slowdown in 80% of the samples");
    assert_contains(findings.at[0].advice, "fans");
    assert_string_equal(findings.at[1].evidence, "what rank 2 saw");
}

static void a_link_that_trained_low_replaces_the_warning_of_its_width(void **unused)
{
    build(3);
    accuse(FINDING_HARDWARE, "pcie_width", 0);
    accuse(FINDING_HARDWARE, "pcie_width", 1);
    accuse(FINDING_HARDWARE, "pcie_link", 1);
    expect("hardware/pcie_width fail h0 0; hardware/pcie_link fail h0 1");
}

static void a_checkpoint_keeps_the_evidence(void **unused)
{
    build(4);
    xid(0, 119, B);
    state(1, A SWITCHED(18));
    state(1, A SWITCHED(17));
    tell(2, GPU_LOADS_TABLE, A HOT);
    state(3, A PRESENT ", 'uncorrected_ecc': 1");
    cJSON *saved = gpu_errors_to_json(&errors);
    build(4);
    gpu_errors_from_json(&errors, saved);
    expect("hardware/firmware fail! h0 1; hardware/ecc fail! h3 6; hardware/nvlink fail! h1 2; "
           "hardware/throttling warn h2 4");
    cJSON_Delete(saved);
}

static void rows_of_the_wrong_shape_accuse_nobody(void **unused)
{
    build(1);
    state(0, "'pci': 7, 'presence': [], 'uncorrected_ecc': -4, 'nvlinks_up': 1e300");
    tell(0, XIDS_TABLE, "'pci': 'zz', 'xid': 48, 'count': 1");
    tell(0, XIDS_TABLE, A ", 'xid': 48, 'count': -1");
    tell(0, GPU_LOADS_TABLE, A ", 'samples': 1e300, 'hw_thermal': 7");
    expect("");
}

static void a_hot_hall_makes_few_findings(void **unused)
{
    build(2048);
    for (int host = 0; host < 2048; host++)
        tell(host, GPU_LOADS_TABLE, A HOT);
    gpu_report(&errors, "step", &findings);
    assert_int_equal(findings.count, 65);
    assert_int_equal(findings.at[64].ranks.count, 2048 - 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_class_of_xid_has_its_verdict),
        cmocka_unit_test(an_old_xid_holds_until_the_driver_says_otherwise),
        cmocka_unit_test(another_jobs_gpu_fails_the_host_only_by_being_gone),
        cmocka_unit_test(one_fault_with_all_its_echoes_is_one_finding),
        cmocka_unit_test(fewer_nvlinks_fail_unless_the_wiring_explains_them),
        cmocka_unit_test(nvlink_errors_that_may_be_anothers_convict_nobody),
        cmocka_unit_test(a_few_replays_are_no_fault),
        cmocka_unit_test(a_host_is_short_of_a_gpu_only_among_its_like),
        cmocka_unit_test(throttling_is_the_cause_of_a_slow_gpu_or_else_a_warning),
        cmocka_unit_test(a_link_that_trained_low_replaces_the_warning_of_its_width),
        cmocka_unit_test(a_checkpoint_keeps_the_evidence),
        cmocka_unit_test(rows_of_the_wrong_shape_accuse_nobody),
        cmocka_unit_test(a_hot_hall_makes_few_findings),
    };
    return cmocka_run_group_tests(tests, NULL, clear);
}
