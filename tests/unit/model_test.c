/* The model's JSON, and what findings add up to. */
#include "daemon/analysis/reconcile.h"
#include "proto/model/rank_state.h"
#include "proto/model/verdict.h"
#include "proto/plan/hostlist.h"
#include "tests/unit/unit.h"

/* Single quotes stand for double ones. */
static cJSON *parse(const char *text)
{
    struct error err;
    struct buf copy = {0};
    buf_puts(&copy, text);
    for (char *quote; (quote = strchr(copy.data, '\''));)
        *quote = '"';
    cJSON *json = json_parse(copy.data, copy.length, &err);
    assert_non_null(json);
    buf_free(&copy);
    return json;
}

/* Deletes `written`. */
static void assert_has_all(cJSON *written, const cJSON *original)
{
    const cJSON *field;
    cJSON_ArrayForEach(field, original)
        if (!cJSON_Compare(json_get(written, field->string), field, true))
            fail_msg("\"%s\" has changed", field->string);
    cJSON_Delete(written);
}

static void a_finding_of_a_later_release_is_kept_whole(void **state)
{
    cJSON *json = parse("{'kind':'slow_teleporter','severity':'fail','scope':'fabric','step':'s',"
                        "'cause':'c','confirmed':false,'hosts':['a'],'ranks':[3],'waiting':'0-2,9',"
                        "'parts':[{'kind':'switch','name':'leaf2'}],'affected':'gpu[17-32]',"
                        "'endpoints':[{'host':'a','rank':3,'uuid':'GPU-1'}],'evidence':'e',"
                        "'advice':'a','novelty':{'x':1}}");
    struct finding finding = finding_from_json(json), copy = finding_copy(&finding);
    assert_int_equal(copy.affected.count, 16);
    assert_has_all(finding_to_json(&copy), json);
    finding_free(&finding);
    finding_free(&copy);
    cJSON_Delete(json);
}

static void a_rank_state_is_read_as_it_is_written(void **state)
{
    cJSON *json =
        parse("{'rank':17,'task':3,'pid':42,'frozen':false,'beating':true,'activity':'connecting',"
              "'phase':'p','connected':true,'progress':812,'done':5,'total':12,'traffic':9000,"
              "'setup_time':1.5,'call_time':0.25,'call_bytes':64,'warnings':['w','x'],"
              "'groups':[{'name':'g','size':2,'completed':4,'in_call':true,"
              "'enqueued':{'number':6,'op':'reduce','count':8,'type':'half'},"
              "'pending':[{'number':5,'through':6,'op':'reduce','count':8,'type':'half'}],"
              "'finished':[{'number':1,'through':4,'op':'gather','count':2,'type':'int8'}]}]}");
    struct rank_state read = rank_state_from_json(json);
    assert_true(call_bytes(rank_state_pending(&read)) == 16);
    assert_has_all(rank_state_to_json(&read), json);
    rank_state_free(&read);
    cJSON_Delete(json);
}

static void assert_hosts(const struct strings *hosts, const char *expected)
{
    struct buf text = {0};
    hostlist_format(&text, hosts);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

/* Of a finished run of one step, on hosts a to d. */
static void expect(const char *untested, const char *findings, enum verdict verdict,
                   const char *exclude, const char *avoid)
{
    struct buf text = {0};
    buf_printf(&text,
               "{'state':'done','world_size':4,'tested_ranks':%d,'untested':'%s','findings':[%s],"
               "'steps':[{'name':'s','state':'done','verdict':'pass'}]}",
               streq(untested, "a,b,c,d") ? 0 : 1, untested, findings);
    cJSON *json = parse(text.data);
    struct result result = result_from_json(json);
    verdict_decide(&result, NULL);
    assert_int_equal(result.verdict, verdict);
    assert_hosts(&result.exclude, exclude);
    assert_hosts(&result.avoid, avoid);
    assert_int_equal(result.steps->verdict == VERDICT_FAIL, verdict == VERDICT_FAIL);
    result_free(&result);
    cJSON_Delete(json);
    buf_free(&text);
}

#define FINDING(kind, severity, scope, rest) \
    "{'step':'s','kind':'" kind "','severity':'" severity "','scope':'" scope "'," rest "}"
#define PATH(a, b) FINDING("broken_path", "fail", "path", "'hosts':['" a "','" b "']")

static void exclude_takes_proof_and_avoid_takes_what_moving_cures(void **state)
{
    expect("", "", VERDICT_PASS, "", "");
    expect("", FINDING("slow_host", "fail", "host", "'hosts':['b'],'confirmed':true"), VERDICT_FAIL,
           "b", "b");
    expect("", FINDING("slow_host", "warn", "host", "'hosts':['b']"), VERDICT_WARN, "", "");
    expect("", FINDING("dead", "fail", "host", "'hosts':['b']"), VERDICT_FAIL, "", "b");
    expect("b", FINDING("absent", "fail", "host", "'hosts':['b'],'confirmed':true"), VERDICT_FAIL,
           "", "b");
    expect("b", FINDING("absent", "fail", "job", "'hosts':['b']"), VERDICT_FAIL, "", "b");
    expect("", FINDING("config", "fail", "job", "'hosts':['b']"), VERDICT_FAIL, "", "");
    expect("", FINDING("regression", "fail", "job", "'hosts':[]"), VERDICT_FAIL, "", "");
    expect("", FINDING("slow_rail", "fail", "path", "'hosts':['a','b','c']"), VERDICT_FAIL, "", "");
    expect("", FINDING("slow_fabric", "fail", "fabric", "'affected':'c,d'"), VERDICT_FAIL, "",
           "c,d");
    expect("", PATH("a", "b") "," PATH("a", "c") "," PATH("a", "d"), VERDICT_FAIL, "", "a");
}

static void who_was_left_out_decides_between_warn_and_inconclusive(void **state)
{
    expect("b", "", VERDICT_WARN, "", "");
    expect("b", FINDING("busy", "warn", "host", "'hosts':['b']"), VERDICT_WARN, "", "b");
    expect("", FINDING("busy", "warn", "host", "'hosts':['b']"), VERDICT_WARN, "", "");
    expect("a,b,c,d", FINDING("busy", "warn", "host", "'hosts':['a','b','c','d']"),
           VERDICT_INCONCLUSIVE, "", "a,b,c,d");
}

static void a_setting_that_sets_a_host_apart_keeps_it_from_being_excluded(void **state)
{
    struct cluster cluster = {0};
    cluster_add_rank(&cluster, "a", false);
    cluster_add_rank(&cluster, "b", false);
    cluster_add_rank(&cluster, "c", false);
    cluster_finish(&cluster);
    const struct ranks *b = &cluster.parts[1].ranks, *all = &cluster_rail_of(&cluster, 0)->ranks;
    for (int everywhere = 0; everywhere <= 1; everywhere++) {
        struct findings findings = {&cluster};
        struct finding_draft draft = {FINDING_SLOW_HOST, SEVERITY_FAIL, SCOPE_HOST, b,
                                      .confirmed = true};
        findings_add(&findings, &draft, "slow");
        draft.kind = FINDING_HARDWARE;
        findings_add(&findings, &draft, "ECC errors");
        draft =
            (struct finding_draft){FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, everywhere ? all : b};
        findings_add(&findings, &draft, "NCCL_MAX_NCHANNELS is 1");
        reconcile_findings(&findings);
        assert_int_equal(findings.at[0].confirmed, everywhere);
        assert_int_equal(strstr(findings.at[0].evidence, "NCCL_MAX_NCHANNELS") == NULL, everywhere);
        assert_true(findings.at[1].confirmed);
        findings_free(&findings);
    }
    cluster_free(&cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_finding_of_a_later_release_is_kept_whole),
        cmocka_unit_test(a_rank_state_is_read_as_it_is_written),
        cmocka_unit_test(exclude_takes_proof_and_avoid_takes_what_moving_cures),
        cmocka_unit_test(who_was_left_out_decides_between_warn_and_inconclusive),
        cmocka_unit_test(a_setting_that_sets_a_host_apart_keeps_it_from_being_excluded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
