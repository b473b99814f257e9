#include "tests/unit/unit.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/fleet_overview.h"
#include "proto/report/metrics.h"
#include "proto/report/page.h"
#include "proto/util/log.h"
#include "tests/unit/quoted_json.h"
#include "tools/pgctl/output/csv.h"
#include "tools/pgctl/output/manifest.h"
#include "tools/pgctl/output/markdown.h"
#include "tools/pgctl/output/progress.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/output/table.h"
#include "tools/pgctl/output/trace.h"

static void expect_part(void (*render)(struct buf *, const cJSON *), const char *source,
                        const char *part)
{
    cJSON *document = parse_quoted(source);
    struct buf out = {0};
    render(&out, document);
    assert_contains(buf_text(&out), part);
    buf_free(&out);
    cJSON_Delete(document);
}

static void expect_shown(void (*render)(struct buf *, const struct result *), const char *source,
                         const char *part)
{
    cJSON *document = parse_quoted(source);
    struct result result = result_from_json(document);
    struct buf out = {0};
    render(&out, &result);
    assert_contains(buf_text(&out), part);
    buf_free(&out);
    result_free(&result);
    cJSON_Delete(document);
}

static void render_csv(struct buf *out, const cJSON *data)
{
    const struct table_spec table = {.columns = (const struct column_spec[]){{"a"}, {"b"}, {0}}};
    csv_heading(out, &table);
    csv_row(out, &table, data, NULL);
}

static void csv_keeps_numbers_and_disarms_text(void **state)
{
    expect_part(render_csv, "{'a': 8589934592, 'b': -0.125}", "a,b\n8589934592,-0.125\n");
    expect_part(render_csv, "{'b': [0, 2]}", "a,b\n,\"[0,2]\"\n");
    expect_part(render_csv, "{'a': 'x\\'y', 'b': 'one\\ntwo'}", "\n\"x\"\"y\",one\\x0atwo\n");
    expect_part(render_csv, "{'a': '=1+1', 'b': ' @SUM(A1)'}", "\n'=1+1,' @SUM(A1)\n");
    expect_part(render_csv, "{'a': '-1', 'b': '-1+1'}", "\n-1,'-1+1\n");
}

static void files_keep_a_name_on_its_line(void **state)
{
    const char *result = "{'run': 'r', 'steps': [{'name': 'a|<b>\\n# [c](d) all_reduce _e_'}],"
                         " 'inventory': [{'host': 'h', 'nccl': {'sha256': 'f\\nexclude=g'}}]}";
    expect_shown(markdown_render, result,
                 "| a\\|\\<b\\>\\\\x0a\\# \\[c\\](d) all_reduce \\_e\\_ |");
    expect_shown(manifest_render, result, "\nnccl.sha256=f\\x0aexclude=g\n");
}

static void metrics_escape_labels_and_never_repeat_a_series(void **state)
{
    const char *status = "{'run': 'r', 'exclude': 'gpu[1-2]', 'findings': ["
                         "{'kind': 'dead', 'severity': 'fail', 'hosts': ['a\\'} 1\\n']},"
                         "{'kind': 'dead', 'severity': 'fail'}]}";
    expect_shown(metrics_render, status,
                 "\npgstore_findings{kind=\"dead\",severity=\"fail\"} 2\n#");
    expect_shown(metrics_render, status, "{host=\"a\\\"} 1\\\\x0a\",kind=\"dead\"");
    expect_shown(metrics_render, status, "\npgstore_host_excluded{host=\"gpu2\"} 1\n");
}

static void a_part_is_shown_without_hosts_or_ranks(void **state)
{
    const char *status =
        "{'run': 'r', 'findings': [{'kind': 'slow_fabric', 'severity': 'fail',"
        " 'affected': 'gpu[1-2]', 'parts': [{'kind': 'switch', 'name': 'leaf2'},"
        " {'kind': 'nic', 'name': 'gpu1/eth0'}, {'kind': 'domain', 'name': 'r1'}]}]}";
    expect_shown(markdown_render, status, "switch leaf2, nic gpu1/eth0, domain r1");
    expect_shown(markdown_render, status, "Hosts affected");
    expect_shown(metrics_render, status,
                 "\npgstore_part_findings{part_kind=\"switch\",part=\"leaf2\",kind=\"slow_fabric\","
                 "severity=\"fail\"} 1\n");
}

static void time_left_counts_the_steps_to_come(void **state)
{
    expect_shown(describe_progress,
                 "{'progress': {'step': 's', 'step_index': 1, 'step_count': 3, 'fraction': 0.25,"
                 " 'elapsed': 30, 'step_elapsed': 10}}",
                 "s (step 2 of 3), 25%, about 60 s left");
    expect_shown(describe_progress,
                 "{'progress': {'step': 's', 'step_count': 1, 'round': 2, 'round_count': 10,"
                 " 'fraction': 0.5, 'elapsed': 5, 'step_elapsed': 5}}",
                 "25%, about 15 s left");
}

static void every_file_says_whom_to_drain_and_whom_to_avoid(void **state)
{
    const char *result =
        "{'run': 'r', 'exclude': 'a', 'avoid': 'a,b', 'findings': [{'confirmed': true}]}";
    expect_shown(markdown_render, "{'run': 'r', 'exclude': 'a'}", "- Exclude: a\n");
    expect_shown(markdown_render, result,
                 "- Exclude: a (drain it)\n- Avoid: a,b (start the next job elsewhere)\n");
    expect_shown(manifest_render, result, "\nexclude=a\navoid=a,b\n");
    expect_shown(manifest_render, "{'run': 'r'}", "\nexclude=\navoid=\n");
    expect_shown(metrics_render, result, "\npgstore_host_excluded{host=\"a\"} 1\n#");
    expect_shown(metrics_render, result,
                 "\npgstore_host_avoided{host=\"a\"} 1\npgstore_host_avoided{host=\"b\"} 1\n");
}

static void a_finding_that_accuses_nobody_has_a_bare_heading(void **state)
{
    expect_shown(markdown_render,
                 "{'findings': [{'kind': 'unjudged', 'severity': 'warn', 'step': 'pairs'}]}",
                 "\n### warn: unjudged\n\n- Step: pairs\n");
}

static struct result parse_result(const char *source)
{
    cJSON *document = parse_quoted(source);
    struct result result = result_from_json(document);
    cJSON_Delete(document);
    return result;
}

/* Shows a status, and checks the lines logged that start with `prefix`, less that prefix. */
static void expect_logged(struct progress *progress, const char *source, const char *prefix,
                          const char *expected)
{
    struct result status = parse_result(source);
    int log = memfd_create("log", 0), saved = dup(STDERR_FILENO);
    assert_true(log >= 0 && saved >= 0);
    log_init("pgctl", false);
    dup2(log, STDERR_FILENO);
    progress_show(progress, &status);
    dup2(saved, STDERR_FILENO);
    char text[4096] = "", *rest = text;
    assert_true(pread(log, text, sizeof text - 1, 0) >= 0);
    struct buf lines = {0};
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (starts_with(line, prefix))
            buf_printf(&lines, "%s\n", line + strlen(prefix));
    assert_string_equal(buf_text(&lines), expected);
    buf_free(&lines);
    result_free(&status);
    close(log);
    close(saved);
}

#define FAILURE(kind, fields) "{'kind': '" kind "', 'severity': 'fail', " fields "}"
#define PATH(a, b) FAILURE("slow_path", "'scope': 'path', 'hosts': ['" a "', '" b "']")
#define ABSENT_C FAILURE("absent", "'hosts': ['c']")
#define DEAD_A FAILURE("dead", "'hosts': ['a'], 'ranks': [0], 'evidence': 'it crashed'")
#define DEAD_B FAILURE("dead", "'hosts': ['b'], 'ranks': [1]")

static void each_finding_is_announced_once(void **state)
{
    static const struct {
        const char *findings, *announced;
    } polls[] = {
        {ABSENT_C, "absent c\n"},
        {DEAD_A "," ABSENT_C, "dead a (rank 0)\n"},
        {FAILURE("dead", "'hosts': ['a'], 'ranks': [0], 'scope': 'host', 'evidence': 'twice'"), ""},
        {DEAD_B, "dead b (rank 1)\n"},
        {FAILURE("dead", "'hosts': ['a', 'b'], 'ranks': [0, 1]") "," ABSENT_C, ""},
        {FAILURE("dead", "'hosts': ['a'], 'ranks': [0, 2]"), "dead a (ranks 0,2)\n"},
        {PATH("a", "b") "," PATH("a", "c"), "slow_path a,b\nslow_path a,c\n"},
        {PATH("b", "c") "," PATH("a", "b"), "slow_path b,c\n"},
        {"{'kind': 'unjudged', 'severity': 'note', 'step': 'pairs'}", ""},
        {"{'kind': 'unjudged', 'severity': 'warn', 'step': 'pairs'}", "unjudged in step pairs\n"},
        {"{'kind': 'unjudged', 'severity': 'warn', 'step': 'pairs'}", ""},
    };
    struct progress progress = {0};
    for (size_t i = 0; i < COUNT_OF(polls); i++) {
        char *status = xasprintf("{'findings': [%s]}", polls[i].findings);
        expect_logged(&progress, status, "pgctl: found: ", polls[i].announced);
        free(status);
    }
    progress_finish(&progress);
}

#define DIAGNOSING(purpose)                                                                \
    "{'state': 'running', 'progress': {'step': 'soak', 'step_count': 5, 'round_count': 9," \
    " 'fraction': 0.5, 'step_elapsed': 60, 'diagnosing': true, 'purpose': '" purpose "'}}"
#define HUNG "soak hung in all_reduce 187 of 4 KiB; "

static void render_live_line(struct buf *out, const struct result *status)
{
    struct terminal terminal = {.width = 80};
    summary_draw_progress(&terminal, status);
    assert_true(terminal_text_width(buf_text(&terminal.text)) < terminal.width);
    buf_printf(out, "<%s>", buf_text(&terminal.text));
    buf_free(&terminal.text);
}

static void render_page(struct buf *out, const struct result *status)
{
    page_render(out, status, NULL);
}

static void a_diagnosis_shows_its_purpose_and_no_estimate(void **state)
{
    const char *pairs = DIAGNOSING(HUNG "testing pairs of hosts");
    const char *wordy = DIAGNOSING(HUNG "every pair of hosts passed, so trying NCCL_P2P_DISABLE=1");
    expect_shown(render_live_line, pairs, "<" HUNG "testing pairs of hosts>");
    expect_shown(render_live_line, wordy, "<soak hung in all_reduce 187 of 4 KiB;...");
    expect_shown(render_live_line, wordy, " so trying NCCL_P2P_DISABLE=1>");
    expect_shown(render_live_line, DIAGNOSING(""), "<tracing a fault in soak>");
    expect_shown(render_page, pairs, "<progress></progress><p>" HUNG "testing pairs of hosts</p>");

    struct progress progress = {0};
    expect_logged(&progress, pairs, "pgctl: ", HUNG "testing pairs of hosts\n");
    expect_logged(&progress, DIAGNOSING(HUNG "testing b alone"),
                  "pgctl: ", HUNG "testing b alone\n");
    progress_finish(&progress);
}

#define IN_STEP(name) \
    "{'state': 'running', 'progress': {'step': '" name "', 'step_count': 2, 'round_count': 1}}"

static void a_log_gets_each_step_only_when_asked(void **state)
{
    for (int each_step = 0; each_step <= 1; each_step++) {
        struct progress progress = {.each_step = each_step};
        expect_logged(&progress, IN_STEP("a"), "pgctl: ", "a (step 1 of 2)\n");
        expect_logged(&progress, "{'state': 'running'}", "pgctl: ", "");
        progress.interval = INT64_MAX; /* however long this machine pauses */
        expect_logged(&progress, IN_STEP("b"), "pgctl: ", each_step ? "b (step 1 of 2)\n" : "");
        expect_logged(&progress, DIAGNOSING("b hung"), "pgctl: ", "b hung\n");
        progress_finish(&progress);
    }
}

static void the_manifest_has_a_fault_where_it_can_strike(void **state)
{
    expect_shown(manifest_render,
                 "{'version': 'v', 'inventory': [{'host': 'b', 'ranks': [1]}], 'injected': ["
                 "{'host': 'a', 'fault': 'crash:rank=1'}, {'host': 'b', 'fault': 'crash:rank=1'}]}",
                 "=v\ninjected.b=crash:rank=1\n\n");
}

static void a_narrow_terminal_wraps_text_and_never_a_number(void **state)
{
    struct grid grid = {0};
    grid_add_column(&grid, "hosts", NULL, false);
    grid_add_column(&grid, "median_time_taken", "us", true);
    grid_add_column(&grid, "more", NULL, true);
    grid_add(&grid, "gpü[001-099,101-199,201-512]");
    grid_add(&grid, "1234567.89");
    grid_add(&grid, "1");
    struct terminal terminal = {.width = 36};
    table_draw(&terminal, &grid, GRID_FITTED);
    assert_string_equal(buf_text(&terminal.text), "  hosts                     median\n"
                                                  "                        time_taken\n"
                                                  "                                us\n"
                                                  "  gpü[001-099,101-199,  1234567.89\n"
                                                  "  201-512]\n"
                                                  "  and 1 more column\n");
    buf_free(&terminal.text);
    grid_free(&grid);
}

static void render_trace(struct buf *out, const cJSON *rows)
{
    struct trace trace = {0};
    const cJSON *row;
    cJSON_ArrayForEach(row, rows)
        trace_add(&trace, out, row);
    trace_finish(&trace, out);
    struct error err;
    cJSON *document = json_parse(out->data, out->length, &err);
    assert_true(cJSON_IsArray(json_get(document, "traceEvents")));
    cJSON_Delete(document);
}

static void a_trace_gives_each_rank_and_lane_a_track(void **state)
{
    const char *rows = "[{'rank': 0, 'host': 'a', 'data': {'lane': 'stream 7'}},"
                       " {'rank': 1, 'host': 'b', 'data': {'lane': 'stream 7', 'name': 'k',"
                       "  'kind': 'nccl', 'start_us': 1.5, 'duration_us': 2}}]";
    expect_part(render_trace, rows, "\"pid\":2,\"tid\":0,\"args\":{\"name\":\"rank 1 on b\"}");
    expect_part(render_trace, rows, "\"pid\":2,\"tid\":2,\"args\":{\"name\":\"stream 7\"}");
    expect_part(render_trace, rows,
                "\"name\":\"k\",\"pid\":2,\"tid\":2,\"cat\":\"nccl\",\"ts\":1.5,\"dur\":2}");
}

static void metrics_of_gpus_have_each_figure_s_unit_and_each_host_s_slowest(void **state)
{
    const char *status =
        "{'steps': [{'name': 'b', 'probe': 'burn', 'figures': ["
        " {'table': 'burn_summary', 'test': 'bf16', 'model': 'm', 'speed': 2, 'unit': 'TFLOP/s'},"
        " {'table': 'burn_summary', 'test': 'memory', 'model': 'm', 'speed': 3, 'unit': 'GB/s'},"
        " {'table': 'burn_gpus', 'test': 'bf16', 'host': 'a', 'rank': 0, 'relative': 0.7},"
        " {'table': 'burn_gpus', 'test': 'bf16', 'host': 'a', 'rank': 1, 'relative': 1},"
        " {'table': 'burn_gpus', 'test': 'bf16', 'host': 'a', 'rank': 2}]}]}";
    expect_shown(
        metrics_render, status,
        "burn_speed_flops_per_second{step=\"b\",test=\"bf16\",model=\"m\"} 2000000000000\n");
    expect_shown(
        metrics_render, status,
        "burn_speed_bytes_per_second{step=\"b\",test=\"memory\",model=\"m\"} 3000000000\n");
    expect_shown(metrics_render, status,
                 "host_gpu_speed_ratio{step=\"b\",test=\"bf16\",host=\"a\"} 0.7\n");
}

static void what_clears_a_fault_is_said_in_sentences(void **state)
{
    struct retest retest = {.probe = "pairs", .backend = "cpu", .other_hosts = 1};
    struct open_fault fault = {
        .finding = {.evidence = "", .advice = "", .hosts = {(char *[]){"gpu03"}, 1}},
        .run = "r",
        .plan = "check",
        .retests = &retest,
        .retest_count = 1,
    };
    struct grid facts = {0};
    open_fault_facts(&facts, &fault);
    assert_string_equal(facts.cells.at[facts.cells.count - 1],
                        "Pass `pgctl run check` with the cpu backend, together with at least one "
                        "healthy host. Another plan also counts if it repeats the step \"pairs\".");
    grid_free(&facts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(csv_keeps_numbers_and_disarms_text),
        cmocka_unit_test(files_keep_a_name_on_its_line),
        cmocka_unit_test(metrics_escape_labels_and_never_repeat_a_series),
        cmocka_unit_test(metrics_of_gpus_have_each_figure_s_unit_and_each_host_s_slowest),
        cmocka_unit_test(a_part_is_shown_without_hosts_or_ranks),
        cmocka_unit_test(time_left_counts_the_steps_to_come),
        cmocka_unit_test(every_file_says_whom_to_drain_and_whom_to_avoid),
        cmocka_unit_test(a_finding_that_accuses_nobody_has_a_bare_heading),
        cmocka_unit_test(each_finding_is_announced_once),
        cmocka_unit_test(a_diagnosis_shows_its_purpose_and_no_estimate),
        cmocka_unit_test(a_log_gets_each_step_only_when_asked),
        cmocka_unit_test(the_manifest_has_a_fault_where_it_can_strike),
        cmocka_unit_test(a_narrow_terminal_wraps_text_and_never_a_number),
        cmocka_unit_test(what_clears_a_fault_is_said_in_sentences),
        cmocka_unit_test(a_trace_gives_each_rank_and_lane_a_track),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
