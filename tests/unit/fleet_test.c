/* Which runs open a host's faults, and which close them. */
#include <stdlib.h>

#include "daemon/fleet/fleet.h"
#include "proto/model/verdict.h"
#include "proto/util/clock.h"
#include "tests/unit/unit.h"

static struct fleet *fleet;
static int day;

/* Texts are JSON with ' for ". */
struct story_run {
    const char *hosts;
    const char *step; /* its entry in the plan, and its only step */
    const char *findings;
    const char *more;    /* fields that replace the usual ones */
    int first_gpu, gpus; /* two by default */
    const char *pairs;   /* figures */
};

static cJSON *parse(const char *start, const char *text)
{
    char *copy = xasprintf("%s%s%c", start, text ? text : "", *start == '[' ? ']' : '}');
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    struct error err;
    cJSON *json = json_parse(copy, strlen(copy), &err);
    if (!json)
        fail_msg("%s: %s", copy, err.text);
    free(copy);
    return json;
}

static void add_gpus(cJSON *json, cJSON *figures, const struct story_run *run)
{
    struct strings hosts = {0};
    hostlist_from_json(json, "tested", &hosts);
    cJSON *inventory = json_add_array(json, "inventory");
    int rank = 0;
    for (size_t i = 0; i < hosts.count; i++) {
        cJSON *worker = json_add_object(inventory, NULL);
        json_add_text(worker, "host", hosts.at[i]);
        if (json_get(json, "settings"))
            json_add(worker, "settings", json_copy(json_get(json, "settings")));
        cJSON *ranks = json_add_array(worker, "ranks"),
              *devices = json_add_array(worker, "devices");
        for (int gpu = 0; gpu < (run->gpus ? run->gpus : 2); gpu++, rank++) {
            json_add_integer(ranks, NULL, rank);
            json_add_textf(json_add_object(devices, NULL), "pci", "00000000:A%d:00.0",
                           run->first_gpu + gpu);
            cJSON *figure = json_add(figures, NULL, parse("{", "'test':'bf16','speed':600"));
            json_add_text(figure, "host", hosts.at[i]);
            json_add_integer(figure, "rank", rank);
        }
    }
    json_add_integer(json, "world_size", rank);
    json_add_integer(json, "tested_ranks", rank);
    strings_free(&hosts);
}

static struct map stored;

static void store(void *arg, const char *name, const cJSON *record)
{
    cJSON_Delete(record ? map_put_text(&stored, name, json_copy(record))
                        : map_remove_text(&stored, name));
}

/* As a daemon that is restarted after every change. */
static void reload(void)
{
    fleet_save(fleet, store, NULL);
    fleet_destroy(fleet);
    fleet = fleet_create();
    MAP_FOREACH(entry, &stored)
        fleet_restore(fleet, map_key(entry, NULL), map_value(entry));
}

static void record(struct story_run run)
{
    char ended[CLOCK_TEXT_SIZE];
    cJSON *json = parse("{", run.more);
    cJSON *planned = parse("{'name':'s',", run.step);
    cJSON *step =
        json_add(json_add_array(json, "steps"), NULL, parse("{", "'name':'s','state':'done'"));
    json_add_text(step, "verdict", json_text(json, "step_verdict", "pass"));
    json_add_text(step, "probe", json_text(planned, "probe", ""));
    if (json_get(json, "step_env"))
        json_add(step, "env", json_copy(json_get(json, "step_env")));
    json_add_flag(step, "by_baseline", json_get(json, "baseline") && !json_flag(json, "unlike"));
    json_add_number(step, "sensitivity", json_number(json, "sensitivity", 0.1));
    json_add(json_add_array(json_add_object(json, "plan"), "steps"), NULL, planned);
    json_add_textf(json, "run", "run%d", ++day);
    json_add_text(json, "ended", clock_format(DAYS(20818 + day), ended));
    json_add_text(json, "state", "done");
    json_add_text(json, "tested", run.hosts);
    json_add_text(json, "backend", json_get(json, "job") ? NULL : "cuda");
    json_add(json, "findings", parse("[", run.findings));
    add_gpus(json, json_add(step, "figures", parse("[", run.pairs)), &run);
    struct result result = result_from_json(json);
    verdict_decide(&result, NULL);
    fleet_record(fleet, &result);
    result_free(&result);
    cJSON_Delete(json);
    reload();
}

#define RECORD(...) record((struct story_run){__VA_ARGS__})

/* A letter for each host's state, a capital if it is to be avoided, and a # for each fault of the
 * fabric. */
static const char *states(void)
{
    static char text[64];
    struct fleet_status status = fleet_describe(fleet, NULL);
    memset(text, 0, sizeof text);
    for (size_t i = 0; i < status.host_count; i++)
        text[i] = (status.hosts[i].avoid ? "HUSF" : "husf")[status.hosts[i].state];
    memset(text + status.host_count, '#', status.fabric.count);
    fleet_status_free(&status);
    return text;
}

#define EXPECT(letters) assert_string_equal(states(), letters)

static int clear(const char *hosts, bool forget)
{
    struct hostlist names;
    struct strings closed = {0};
    struct error err;
    assert_int_equal(hostlist_parse(hosts, &names, &err), 0);
    const struct clearance word = {"2027-03-01T00:00:00.000Z", "root", "repaired"};
    int count =
        fleet_clear(fleet, &names, &word, forget, &closed, &err) < 0 ? -1 : (int)closed.count;
    strings_free(&closed);
    hostlist_free(&names);
    reload();
    return count;
}

#define PAIRS "'probe':'pairs'"
#define COMPUTE "'probe':'compute'"
#define WATCH "'probe':'watch'"
#define FAULT(kind, scope, hosts) \
    "'kind':'" kind "','severity':'fail','step':'s','scope':'" scope "','hosts':[" hosts "]"
#define CONFIRMED(kind, hosts) FAULT(kind, "host", hosts) ",'confirmed':true"
#define SECOND_GPU \
    ",'parts':[{'kind':'gpu','name':'n2/gpu1'}],'endpoints':[{'host':'n2','pci':'0000:a1:00'}]"
#define UNJUDGED "{'kind':'unjudged','severity':'warn','step':'s'}"
#define DRILL "'injected':[{'host':'n2','fault':'crash'}]"

static void a_slow_network_stays_until_it_is_timed_and_judged_again(void **state)
{
    RECORD("n[1-4]", PAIRS, "{" CONFIRMED("slow_host", "'n2'") ",'slowdown':0.3}");
    EXPECT("hFhh");
    RECORD("n[3-4]", PAIRS);
    RECORD("n[1-4]", "'probe':'preflight'");
    RECORD("n[1-4]", COMPUTE);
    RECORD("n2", PAIRS);
    RECORD("n[1-2]", PAIRS, UNJUDGED);
    RECORD("n[1-4]", PAIRS, .more = "'backend':'cpu'");
    RECORD("n[1-4]", PAIRS, .more = DRILL);
    RECORD("n[1-4]", PAIRS, .more = "'sensitivity':0.4");
    RECORD("n[1-4]", PAIRS, .more = "'step_verdict':'inconclusive'");
    RECORD("n[1-4]", PAIRS, "{" FAULT("config", "job", "") "}");
    RECORD("n[1-4]", PAIRS, .more = "'settings':{'NCCL_IB_DISABLE':'1'}");
    RECORD("n[1-4]", PAIRS ",'env':{'NCCL_IB_DISABLE':'1'}");
    RECORD("n[1-4]", PAIRS, .gpus = 1);
    RECORD("n[1-4]", PAIRS, .more = "'sensitivity':0");
    RECORD("n[1-2]", PAIRS, "{" FAULT("regression", "path", "'n1','n2'") "}");
    RECORD("n[1-4]", PAIRS, "{" FAULT("slow_host", "host", "'n2'") "}");
    EXPECT("hFhh");
    struct fleet_status status = fleet_describe(fleet, NULL);
    assert_string_equal(status.hosts[1].since, "2027-01-01T00:00:00.000Z");
    assert_string_equal(status.hosts[1].tested, "2027-01-17T00:00:00.000Z");
    assert_int_equal(status.hosts[1].faults.at->times, 2);
    fleet_status_free(&status);

    /* Neither another host's failure in the same step is an obstacle, nor that one is unjudged. */
    RECORD(
        "n[1-4]", PAIRS ",'coverage':'all'",
        "{" CONFIRMED("slow_host",
                      "'n4'") "},{'kind':'unjudged','severity':'warn','step':'s','unjudged':'n3'}");
    EXPECT("hhhF");
}

static void wrong_data_needs_the_same_gpu_under_as_hard_a_test(void **state)
{
    RECORD("n[1-3]", COMPUTE ",'duration':10", "{" CONFIRMED("corrupt", "'n2'") SECOND_GPU "}");
    RECORD("n2", COMPUTE ",'duration':1");
    RECORD("n2", COMPUTE ",'duration':10,'types':'bf16'");
    RECORD("n2", COMPUTE ",'duration':10", .first_gpu = 2);
    EXPECT("hFh");
    RECORD("n2", COMPUTE ",'duration':20", .first_gpu = 1, .gpus = 1);
    EXPECT("hhh");
}

static void a_host_that_needed_a_cure_is_cleared_by_a_run_that_needs_none(void **state)
{
    static const char cure[] = "'step_env':{'NCCL_P2P_DISABLE':'1'}";
    RECORD("n[1-3]", PAIRS, "{" FAULT("config", "job", "'n2'") ",'cause':'transport'}", cure);
    EXPECT("hSh");
    RECORD("n[1-3]", PAIRS);
    EXPECT("hhh");
}

#define PAIR(a, b, speed) "{'host_a':'" a "','host_b':'" b "','busbw':" speed "}"

static void a_host_as_slow_as_ever_is_not_cleared_by_others_that_have_slowed(void **state)
{
    RECORD("n[1-3]", PAIRS, "{" CONFIRMED("slow_host", "'n2'") "}",
           .pairs = PAIR("n1", "n2", "2") "," PAIR("n2", "n3", "2") "," PAIR("n1", "n3", "10"));
    RECORD("n[1-3]", PAIRS,
           .pairs = PAIR("n1", "n2", "2") "," PAIR("n2", "n3", "2") "," PAIR("n1", "n3", "2"));
    EXPECT("hFh");
    RECORD("n[1-3]", PAIRS ",'env':{'NCCL_DEBUG':'INFO'}",
           .pairs = PAIR("n1", "n2", "9") "," PAIR("n1", "n3", "9"));
    EXPECT("hhh");
}

static void a_third_host_frees_the_healthy_end_of_a_slow_pair(void **state)
{
    RECORD("n[1-2]", PAIRS, "{" FAULT("regression", "path", "'n1','n2'") ",'baseline':'b'}");
    EXPECT("sS");
    RECORD("n[1-3]", PAIRS, "{" CONFIRMED("slow_host", "'n1'") "}");
    EXPECT("Fhh");
}

static void any_test_that_has_seen_a_fault_clears_it(void **state)
{
    static const char wrong[] = "{" CONFIRMED("corrupt", "'n2'") "}";
    RECORD("n[1-3]", PAIRS ",'bytes':1024", wrong);
    RECORD("n[1-3]", PAIRS, wrong);
    RECORD("n[1-3]", PAIRS ",'env':{'NCCL_PROTO':'LL'}", wrong);
    EXPECT("hFh");
    RECORD("n[1-3]", PAIRS);
    EXPECT("hhh");
}

static void logging_does_not_excuse_a_hang_of_all_hosts(void **state)
{
    RECORD("n[1-4]", PAIRS);
    RECORD("n[1-4]", PAIRS ",'env':{'NCCL_DEBUG':'INFO'}", "{" FAULT("stalled", "job", "") "}");
    EXPECT("hhhh#");
}

static void a_check_that_fails_on_all_hosts_stands_and_tests_none(void **state)
{
    static const char hang[] = "{" FAULT("stalled", "job", "") "}";
    RECORD("n[1-4]", PAIRS);
    RECORD("n[1-4]", PAIRS ",'env':{'NCCL_PROTO':'LL'}", hang);
    EXPECT("hhhh");
    RECORD("n[1-4]", PAIRS, hang);
    RECORD("n[1-3]", PAIRS, hang);
    RECORD("n2", COMPUTE);
    EXPECT("hhhh#");
    struct fleet_status status = fleet_describe(fleet, NULL);
    assert_string_equal(status.hosts->run, "run1");
    fleet_status_free(&status);
    assert_int_equal(clear("run4", false), 1);
    RECORD("n[1-4]", PAIRS, hang);
    RECORD("n[2-4]", PAIRS);
    EXPECT("hhhh");
}

static void slow_hosts_do_not_clear_each_other(void **state)
{
    RECORD("n[1-4]", COMPUTE, "{" CONFIRMED("slow_host", "'n1','n2'") "}");
    RECORD("n1", COMPUTE);
    RECORD("n[1-2]", COMPUTE);
    EXPECT("FFhh");
    RECORD("n1", COMPUTE, .more = "'baseline':'accepted'");
    EXPECT("hFhh");
    RECORD("n[1-2]", COMPUTE);
    EXPECT("hhhh");
}

static void what_a_baseline_showed_takes_a_baseline_to_clear(void **state)
{
    RECORD("n2", COMPUTE, "{" CONFIRMED("slow_host", "'n2'") ",'baseline':'accepted'}");
    RECORD("n2", COMPUTE);
    RECORD("n2", COMPUTE, .more = "'baseline':'of other GPUs','unlike':true");
    EXPECT("F");
    RECORD("n2", COMPUTE, .more = "'baseline':'accepted'");
    EXPECT("h");
}

static void a_node_check_clears_what_the_hardware_said_but_not_what_the_network_did(void **state)
{
    static const char alone[] = "'probe':'preflight','peers':0", baseline[] = "'baseline':'b'";
    RECORD("n[1-4]", "'probe':'preflight'",
           "{" CONFIRMED("hardware", "'n2'") SECOND_GPU "},{" CONFIRMED("broken_host", "'n3'") "}");
    RECORD("n1", PAIRS, "{" CONFIRMED("hardware", "'n1'") ",'baseline':'b'}", baseline);
    RECORD("n[1-4]", alone);
    EXPECT("FhFh");
    RECORD("n1", alone, .more = baseline);
    RECORD("n3", "'probe':'preflight'", .more = baseline);
    EXPECT("hhFh");
}

static void only_a_confirmed_fault_fails_a_host_and_no_drill_does(void **state)
{
    RECORD("n[1-3]", PAIRS, "{" CONFIRMED("dead", "'n2'") "}", DRILL);
    EXPECT("");
    RECORD("n[1-3]", PAIRS,
           "{" FAULT("dead", "host", "'n2'") "},{" FAULT("absent", "host", "'n4'") "},{" FAULT(
               "absent", "job", "'slip'") "}");
    EXPECT("hShU");
    RECORD("n[2-3]", PAIRS,
           "{" FAULT("absent", "host", "'n1'") "},{" FAULT("busy", "job", "'n4'") "}");
    EXPECT("ShhU");
    RECORD("n[1-4]", PAIRS, "{" FAULT("mismatch", "job", "'n3'") "}");
    EXPECT("hhhh");
}

static void a_path_makes_both_ends_suspect_until_they_are_paired(void **state)
{
    RECORD("n[1-4]", PAIRS, "{" FAULT("slow_path", "path", "'n1','n3'") "}");
    EXPECT("shSh");
    RECORD("n[1-4]", PAIRS, .pairs = "{'host_a':'n1','host_b':'n2','busbw':9}");
    RECORD("n1,n3", PAIRS, .gpus = 1);
    EXPECT("shSh");
    RECORD("n[1-4]", PAIRS, .pairs = "{'host_a':'n3','host_b':'n1','busbw':9}");
    EXPECT("hhhh");
}

#define SLOW_LEAF                      \
    "{" FAULT("slow_fabric", "fabric", \
              "") ",'affected':'n[5-8]','parts':[{'kind':'switch','name':'leaf2'}]}"

static void a_switch_accuses_no_host_and_needs_load_across_it_to_clear(void **state)
{
    RECORD("n[1-8]", PAIRS);
    RECORD("n[1-8]", PAIRS, SLOW_LEAF);
    RECORD("n[1-7]", PAIRS, SLOW_LEAF);
    RECORD("n[5-8]", PAIRS);
    RECORD("n[1-5]", PAIRS);
    RECORD("n[4-8]", PAIRS);
    EXPECT("hhhhHHHH#");
    RECORD("n[2-7]", PAIRS);
    EXPECT("hhhhhhhh");
    RECORD("n[1-8]", PAIRS, SLOW_LEAF);
    assert_int_equal(clear("n5", false), 0);
    assert_int_equal(clear("leaf2", false), 1);
    EXPECT("hhhhhhhh");
}

/* As when no large packet passes between any two hosts, so that all are left out. */
static void a_fault_of_the_fabric_that_left_no_host_tested_is_cleared_by_those_hosts(void **state)
{
    RECORD("n[1-3]", PAIRS);
    RECORD("", "'probe':'preflight'", "{" FAULT("config", "fabric", "") ",'cause':'mtu'}",
           "'untested':'n[1-2]'");
    EXPECT("hhh#");
    assert_int_equal(clear("n3", false), 0);
    EXPECT("hhh#");
    RECORD("n[1-2]", "'probe':'preflight'");
    EXPECT("hhh");
}

static void jobs_add_suspicion_that_a_check_answers_unless_it_keeps_coming(void **state)
{
    static const char straggler[] = "{'kind':'straggler','severity':'warn','hosts':['n2']}";
    RECORD("n[1-3]", COMPUTE);
    RECORD("n[1-3]", WATCH,
           "{" FAULT("dead", "job", "'n1'") "},{" FAULT("mismatch", "job", "'n3'") "}",
           "'job':'a'");
    EXPECT("hhh");
    const char *jobs[] = {"'job':'a'", "'job':'a'", "'job':'b'", "'job':'c'"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        RECORD("n[1-3]", WATCH, straggler, jobs[i]);
        RECORD("n[1-3]", WATCH, .more = "'job':'fine'");
        RECORD("n[1-3]", COMPUTE, .more = "'backend':'cpu'");
        EXPECT("hsh");
        RECORD("n2", COMPUTE);
        EXPECT(i < 3 ? "hhh" : "hsh");
    }
    day += 14;
    RECORD("n2", COMPUTE);
    EXPECT("hhh");

    RECORD("n[1-3]", WATCH, "{" CONFIRMED("hardware", "'n2'") SECOND_GPU "}", "'job':'d'");
    RECORD("n2", "'probe':'preflight'");
    EXPECT("hFh");
    RECORD("n2", COMPUTE);
    EXPECT("hhh");
}

static void an_operator_clears_a_host_but_only_a_run_makes_it_healthy(void **state)
{
    RECORD("n[1-3]", PAIRS, "{" CONFIRMED("broken_host", "'n2'") "}");
    assert_int_equal(clear("n[2-4]", false), -1);
    EXPECT("hFh");
    assert_int_equal(clear("N[1-2].example", false), 1);
    EXPECT("huh");
    RECORD("n2", COMPUTE);
    assert_int_equal(clear("n3", true), 1);
    EXPECT("hh");
}

static void a_host_is_one_under_its_short_and_long_names_but_not_across_domains(void **state)
{
    RECORD("n[1-3]", PAIRS, "{" CONFIRMED("broken_host", "'n2'") "}");
    RECORD("N[1-3].a", COMPUTE);
    RECORD("n[1-3].b", PAIRS);
    EXPECT("hhFhhh");
    RECORD("n[1-3].a", PAIRS);
    EXPECT("hhhhhh");
}

static int set_up(void **state)
{
    fleet = fleet_create();
    day = 0;
    return 0;
}

static int tear_down(void **state)
{
    fleet_destroy(fleet);
    MAP_FOREACH(entry, &stored)
        cJSON_Delete(map_value(entry));
    map_clear(&stored, NULL);
    return 0;
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_slow_network_stays_until_it_is_timed_and_judged_again),
        TEST(wrong_data_needs_the_same_gpu_under_as_hard_a_test),
        TEST(a_host_that_needed_a_cure_is_cleared_by_a_run_that_needs_none),
        TEST(a_host_as_slow_as_ever_is_not_cleared_by_others_that_have_slowed),
        TEST(a_third_host_frees_the_healthy_end_of_a_slow_pair),
        TEST(any_test_that_has_seen_a_fault_clears_it),
        TEST(a_check_that_fails_on_all_hosts_stands_and_tests_none),
        TEST(logging_does_not_excuse_a_hang_of_all_hosts),
        TEST(slow_hosts_do_not_clear_each_other),
        TEST(what_a_baseline_showed_takes_a_baseline_to_clear),
        TEST(a_node_check_clears_what_the_hardware_said_but_not_what_the_network_did),
        TEST(only_a_confirmed_fault_fails_a_host_and_no_drill_does),
        TEST(a_path_makes_both_ends_suspect_until_they_are_paired),
        TEST(a_switch_accuses_no_host_and_needs_load_across_it_to_clear),
        TEST(a_fault_of_the_fabric_that_left_no_host_tested_is_cleared_by_those_hosts),
        TEST(jobs_add_suspicion_that_a_check_answers_unless_it_keeps_coming),
        TEST(an_operator_clears_a_host_but_only_a_run_makes_it_healthy),
        TEST(a_host_is_one_under_its_short_and_long_names_but_not_across_domains),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
