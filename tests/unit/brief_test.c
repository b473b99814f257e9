#include "tests/unit/unit.h"

#include <stdlib.h>

#include "tests/unit/quoted_json.h"
#include "tools/pgctl/output/brief.h"

#define RUN                                                                       \
    "'run': 'r1', 'state': 'done', 'plan': {'name': 'check'}, 'backend': 'cuda'," \
    " 'world_size': 16, 'tested': 'gpu[1-2]', 'started': '2027-01-01T00:00:00Z'," \
    " 'ended': '2027-01-01T00:00:07Z', "
#define SWEEP                                                                          \
    "{'name': 'collective', 'probe': 'collective', 'verdict': 'pass', 'figures': ["    \
    " {'table': 'collective_summary', 'op': 'all_reduce', 'bytes': 8, 'busbw': 0.5},"  \
    " {'table': 'collective_summary', 'op': 'all_reduce', 'bytes': 64, 'busbw': 470}," \
    " {'table': 'collective_summary', 'op': 'all_reduce', 'bytes': 512, 'busbw': 460}]}"
#define PAIRS                                                                                 \
    "{'name': 'pairs', 'probe': 'pairs', 'verdict': 'pass', 'sensitivity': 0.062, 'figures':" \
    " [{'table': 'pair_coverage', 'between': 'hosts', 'noise': 0.159}]}"

/* The caller frees it. */
static char *draw(const char *json, const char *folder, const struct client_options *connection,
                  enum brief_detail detail)
{
    struct run_source source = {.folder = folder ? xstrdup(folder) : NULL};
    run_source_take(&source, parse_quoted(json));
    struct terminal terminal = {.width = 80};
    brief_draw(&terminal, &source, connection, detail);
    run_source_close(&source);
    return buf_take(&terminal.text);
}

static void expect_drawn(const char *json, enum brief_detail detail, const char *expected)
{
    char *text = draw(json, "out", NULL, detail);
    assert_string_equal(text, expected);
    free(text);
}

static void a_pass_is_five_lines(void **state)
{
    expect_drawn("{" RUN "'verdict': 'pass', 'steps': [" SWEEP "," PAIRS "]}", BRIEF_USUAL,
                 "PASS  check on 16 cuda ranks: no findings\n"
                 "  Tested     gpu[1-2], in 7.0 s\n"
                 "  Peak       all_reduce 470 GB/s\n"
                 "  Would see  pairs 7% slower\n"
                 "  Details    pgctl status ./out\n");
}

static void tables_come_with_verbose_or_a_single_step(void **state)
{
    static const struct {
        const char *json;
        enum brief_detail detail;
        bool tables;
    } runs[] = {
        {"{" RUN "'verdict': 'pass', 'steps': [" PAIRS "]}", BRIEF_USUAL, true},
        {"{" RUN "'verdict': 'pass', 'steps': [" PAIRS "]}", BRIEF_QUIET, false},
        {"{" RUN "'verdict': 'fail', 'steps': [" PAIRS "]}", BRIEF_USUAL, false},
        {"{" RUN "'verdict': 'fail', 'steps': [" SWEEP "," PAIRS "]}", BRIEF_VERBOSE, true},
    };
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        char *text = draw(runs[i].json, "out", NULL, runs[i].detail);
        assert_int_equal(strstr(text, "pairs: pairs tested\n") && strstr(text, " 15.9%\n"),
                         runs[i].tables);
        free(text);
    }
}

static void many_findings_of_one_kind_hide_no_other(void **state)
{
    struct buf json = {0};
    buf_puts(&json, "{" RUN "'verdict': 'fail', 'exclude': 'gpu99', 'findings': ["
                    "{'kind': 'unjudged', 'severity': 'note', 'step': 'memory'},"
                    "{'kind': 'config', 'severity': 'warn', 'hosts': ['gpu7']},");
    for (int i = 1; i <= 40; i++)
        buf_printf(&json,
                   "{'kind': 'slow_path', 'severity': 'fail', 'hosts': ['gpu%d', 'gpu%d'],"
                   " 'evidence': 'slow'},",
                   i, i + 1);
    buf_puts(&json, "{'kind': 'silent', 'severity': 'fail', 'hosts': ['gpu98']},");
    buf_puts(&json, "{'kind': 'dead', 'severity': 'fail', 'hosts': ['gpu99'], 'confirmed': true,"
                    " 'evidence': 'it crashed', 'advice': 'Reboot it.'}]}");
    expect_drawn(buf_text(&json), BRIEF_USUAL,
                 "FAIL  check on 16 cuda ranks: 42 failures, 1 warning, 1 note\n"
                 "  FAIL  dead  gpu99\n"
                 "        it crashed\n"
                 "        Advice: Reboot it.\n"
                 "  FAIL  slow_path  gpu[1-2]\n"
                 "        slow\n"
                 "  FAIL  silent  gpu98\n"
                 "\n"
                 "  More failures  39 slow_path on gpu[2-41]\n"
                 "  Warnings       config on gpu7\n"
                 "  Notes          unjudged in memory\n"
                 "  Exclude        gpu99 (drain it)\n"
                 "  Tested         gpu[1-2], in 7.0 s\n"
                 "  Details        pgctl status ./out\n");
    buf_free(&json);
}

static void a_note_without_a_step_seems_to_name_none(void **state)
{
    char *text = draw("{" RUN "'verdict': 'pass', 'findings': [{'kind': 'unjudged',"
                      " 'severity': 'note', 'cause': 'not_compared'}]}",
                      "out", NULL, BRIEF_USUAL);
    assert_contains(text, "  some results are unjudged (not_compared)\n");
    free(text);
}

static void those_who_got_wrong_data_did_not_wait(void **state)
{
    char *text = draw("{" RUN "'verdict': 'fail', 'findings': ["
                      "{'kind': 'corrupt', 'severity': 'fail', 'ranks': [1], 'waiting': '0,2-3'},"
                      "{'kind': 'dead', 'severity': 'fail', 'ranks': [4], 'waiting': '5-7'}]}",
                      "out", NULL, BRIEF_VERBOSE);
    assert_contains(text, "Ranks that got wrong data: 0,2-3\n");
    assert_contains(text, "Ranks kept waiting: 5-7\n");
    free(text);
}

static void what_went_untested_is_said(void **state)
{
    expect_drawn("{" RUN "'verdict': 'inconclusive', 'reason': 'cancelled', 'untested': 'gpu3',"
                 " 'steps': [{'name': 'a', 'verdict': 'skipped', 'reason': 'one rank'},"
                 " {'name': 'b', 'verdict': 'skipped', 'reason': 'one rank'},"
                 " {'name': 'c', 'verdict': 'skipped', 'reason': 'no GPU'},"
                 " {'name': 'd', 'state': 'pending'}, {'name': 'e', 'state': 'pending'}]}",
                 BRIEF_USUAL,
                 "INCONCLUSIVE  check on 16 cuda ranks: cancelled, 3 skipped steps\n"
                 "  Untested  gpu3\n"
                 "  Skipped   a, b: one rank; c: no GPU\n"
                 "  Not run   d, e\n"
                 "  Tested    gpu[1-2], in 7.0 s\n"
                 "  Details   pgctl status ./out\n");
}

static void a_drill_tells_nobody_to_drain(void **state)
{
    char *text = draw("{" RUN "'verdict': 'fail', 'exclude': 'gpu1', 'injected': [{'host': 'gpu1',"
                      " 'fault': 'crash'}], 'findings': [{'kind': 'dead', 'severity': 'fail',"
                      " 'confirmed': true}]}",
                      "out", NULL, BRIEF_USUAL);
    assert_true(starts_with(text, "FAIL  check on 16 cuda ranks: 1 failure, in a drill\n"));
    assert_contains(text, "gpu1 (if this were no drill)\n  Injected  crash on gpu1\n");
    free(text);
}

#define LONG "/a/folder/whose/name/is/so/long/that/the/command/does/not/fit/on/a/line"

static void the_last_line_can_be_pasted_into_a_shell(void **state)
{
    const struct client_options typed = {.server = "head:1", .key_file = "my key"};
    const struct {
        const char *folder;
        const struct client_options *connection;
        const char *line;
    } ways[] = {
        {"-a b", &typed, "  Details  pgctl status ./'-a b'\n"},
        {LONG, NULL, "  Details  pgctl status " LONG "\n"},
        {NULL, &typed, "  Details  pgctl status r1 --server head:1 --key-file 'my key'\n"},
        {NULL, NULL, "  Details  not saved; --verbose prints them\n"},
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        char *text =
            draw("{" RUN "'verdict': 'pass'}", ways[i].folder, ways[i].connection, BRIEF_USUAL);
        assert_string_equal(strstr(text, "  Details"), ways[i].line);
        free(text);
    }
}

static void every_table_that_is_shown_has_a_title(void **state)
{
    for (const struct probe_spec *const *probe = catalog; *probe; probe++)
        for (const struct table_spec *table = (*probe)->tables; table && table->name; table++)
            for (const struct column_spec *column = table->columns; column->name; column++)
                if (table->source == TABLE_FIGURES && (column->flags & COLUMN_SHOWN) &&
                    !table->title)
                    fail_msg("%s has no title", table->name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_is_five_lines),
        cmocka_unit_test(tables_come_with_verbose_or_a_single_step),
        cmocka_unit_test(many_findings_of_one_kind_hide_no_other),
        cmocka_unit_test(a_note_without_a_step_seems_to_name_none),
        cmocka_unit_test(those_who_got_wrong_data_did_not_wait),
        cmocka_unit_test(what_went_untested_is_said),
        cmocka_unit_test(a_drill_tells_nobody_to_drain),
        cmocka_unit_test(the_last_line_can_be_pasted_into_a_shell),
        cmocka_unit_test(every_table_that_is_shown_has_a_title),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
