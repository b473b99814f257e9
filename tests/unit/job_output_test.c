#include "tests/unit/unit.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/report/job_overview.h"
#include "proto/report/metrics.h"
#include "proto/report/page.h"
#include "proto/util/file.h"
#include "tools/pgctl/output/manifest.h"
#include "tools/pgctl/output/markdown.h"
#include "tools/pgctl/output/progress.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/save/run_files.h"

/* Every rank waits a tenth of the time, but for the last, which does not wait. */
static struct result make_job(const char *name, int size)
{
    struct job_figures *watch = xcalloc(1, sizeof *watch);
    *watch = (struct job_figures){.seconds = 25,
                                  .in_calls = 0.3,
                                  .waiting_share = 0.1,
                                  .calls_per_second = NAN,
                                  .history_length = 2,
                                  .history_period = 10,
                                  .rank_total = (size_t)size,
                                  .communicator_total = (size_t)size};
    for (int rank = 0; rank < size; rank++) {
        int8_t waiting = rank == size - 1 ? 0 : 10;
        *ARRAY_PUSH(watch->ranks, watch->rank_count) =
            (struct rank_figures){.rank = rank,
                                  .host = xasprintf("gpu%d", rank / 8),
                                  .state = xstrdup("running"),
                                  .waiting = waiting / 100.0,
                                  .history = {NO_PERCENTAGE, waiting}};
        *ARRAY_PUSH(watch->communicators, watch->communicator_count) =
            (struct communicator_figures){.name = xasprintf("group%d", rank), .busbw = 2.5};
    }
    struct result job = {.run = xasprintf("run-%s", name),
                         .pool = xstrdup("default"),
                         .state = RESULT_RUNNING,
                         .world_size = size,
                         .job = xstrdup(name),
                         .watch = watch};
    *ARRAY_PUSH(job.steps, job.step_count) =
        (struct step_result){xstrdup(WATCH_STEP), xstrdup(WATCH_STEP)};
    return job;
}

static void accuse(struct result *result, int rank)
{
    struct finding *finding = ARRAY_PUSH(result->findings.at, result->findings.count);
    *finding = (struct finding){.kind = FINDING_BEHIND,
                                .severity = SEVERITY_FAIL,
                                .evidence = xstrdup(""),
                                .advice = xstrdup("")};
    ranks_add(&finding->ranks, rank);
    strings_addf(&finding->hosts, "gpu%d", rank / 8);
}

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* As it comes from the scheduler, in print. Frees the job. */
static void add_job(cJSON *jobs, struct result *job)
{
    cJSON *json = result_to_json(job);
    struct buf text = {0};
    struct error err;
    json_print(&text, json);
    json_add(jobs, NULL, json_parse(text.data, text.length, &err));
    buf_free(&text);
    cJSON_Delete(json);
    result_free(job);
}

static void jobs_add_bounded_series_and_leave_a_check_s_alone(void **state)
{
    struct result check = {.run = xstrdup("r"), .state = RESULT_DONE, .verdict = VERDICT_PASS};
    struct result large = make_job("large", 1000), small = make_job("a\"b", 2);
    accuse(&large, 500);
    ranks_add(&large.watch->awaited, 500);
    strings_add(&large.exclude, "gpu62");
    cJSON *jobs = json_array();
    add_job(jobs, &large);
    add_job(jobs, &small);
    struct buf alone = {0}, both = {0};
    metrics_render(&alone, &check);
    metrics_render_daemon(&both, &check, jobs, &(struct fleet_status){0});

    assert_true(starts_with(buf_text(&both), buf_text(&alone)));
    const char *added = buf_text(&both) + alone.length;
    assert_int_equal(count_of(added, "pgstore_job_"), count_of(added, "\n"));
    assert_int_equal(count_of(added, "# TYPE pgstore_job_ranks "), 1);
    assert_in_range(count_of(added, "job_name=\"large\""), 32, 120);
    assert_contains(added, "_ranks{job_name=\"a\\\"b\",pool=\"default\"} 2\n");
    assert_contains(added, "_awaited{job_name=\"large\",pool=\"default\",rank=\"500\",");
    assert_contains(added, "rank=\"999\",host=\"gpu124\"} 0\n");
    assert_contains(added, "communicator=\"group0\",first_rank=\"\"} 2500000000\n");
    assert_contains(added, "host=\"gpu62\",kind=\"behind\",severity=\"fail\"} 1\n");
    assert_null(strstr(added, "calls_per_second"));
    buf_free(&alone);
    buf_free(&both);
    cJSON_Delete(jobs);
    result_free(&check);
}

static void a_job_is_never_the_latest_check(void **state)
{
    struct result job = make_job("train", 2);
    accuse(&job, 1);
    struct buf idle = {0}, shown = {0};
    metrics_render(&idle, &(struct result){0});
    metrics_render_daemon(&shown, &job, NULL, &(struct fleet_status){0});
    assert_string_equal(buf_text(&shown), buf_text(&idle));
    buf_free(&idle);
    buf_free(&shown);
    result_free(&job);
}

static void the_legend_has_every_mark_of_a_rank_s_history(void **state)
{
    struct result job = make_job("train", 2);
    struct grid ranks = {0};
    struct strings notes = {0};
    job_overview_ranks(&ranks, &job, 2);
    job_explain_ranks(&notes, &job, 2);
    assert_string_equal(ranks.cells.at[ranks.cells.count - 1], "?_");
    assert_contains(notes.at[0], "  _ <2%");
    assert_contains(notes.at[0], "  ? unknown");
    strings_free(&notes);
    grid_free(&ranks);
    result_free(&job);
}

static void a_log_gets_a_line_for_each_change(void **state)
{
    struct result job = make_job("train", 4);
    struct progress progress = {0};
    int log = memfd_create("log", 0), saved = dup(STDERR_FILENO);
    dup2(log, STDERR_FILENO);
    for (int hang = 0; hang < 2; hang++) {
        strings_addf(&job.watch->remarks, "Bubbles cost %d%%.", 7 + hang);
        strings_addf(&job.watch->remarks, "On gpu%d: NCCL is too old", hang);
        progress_show(&progress, &job);
        ranks_add(&job.watch->awaited, 3);
        for (int second = 1; second < 4; second++) {
            free(job.watch->waiting);
            job.watch->waiting = xasprintf("waiting for rank 3, for %d s", second);
            progress_show(&progress, &job);
        }
        accuse(&job, 3);
        progress_show(&progress, &job);
        findings_free(&job.findings);
        text_replace(&job.watch->waiting, NULL);
        progress_show(&progress, &job);
    }
    progress_finish(&progress);
    dup2(saved, STDERR_FILENO);
    char text[4096] = {0};
    assert_true(pread(log, text, sizeof text - 1, 0) > 0);
    close(log);
    close(saved);

    assert_int_equal(count_of(text, "for 1 s"), 2);
    assert_int_equal(count_of(text, "for 2 s"), 0);
    assert_int_equal(count_of(text, "found: behind gpu0 (rank 3)"), 2);
    assert_int_equal(count_of(text, "withdrawn: behind rank 3"), 2);
    assert_int_equal(count_of(text, "job train on 4 ranks: running, 30% of the time"), 3);
    assert_int_equal(count_of(text, "Bubbles"), 1);
    assert_int_equal(count_of(text, "too old"), 2);
    result_free(&job);
}

static void expect_file(const char *folder, const char *name, const char *part)
{
    char *path = xasprintf("%s/%s", folder, name);
    struct buf text = {0};
    struct error err;
    assert_int_equal(file_read_text(path, 1 << 20, &text, &err), 0);
    assert_contains(buf_text(&text), part);
    assert_int_equal(unlink(path), 0);
    buf_free(&text);
    free(path);
}

static void a_folder_has_the_job_s_tables_and_no_logs(void **state)
{
    struct run_source source = {
        .document = json_object(), .result = make_job("train", 2), .rows = tmpfile()};
    accuse(&source.result, 1);
    source.result.findings.at[0].details = json_object();
    json_add_text(source.result.findings.at[0].details, "stack", "```\n# f\033[2J\n");
    source.folder = xasprintf("%s/job-XXXXXX", file_temporary_folder());
    assert_non_null(mkdtemp(source.folder));
    struct error err;
    assert_int_equal(run_files_write(source.folder, &source, NULL, &err), 0);

    static const char *const files[][2] = {
        {"waiting.csv", "rank,host,elapsed,waiting\n0,gpu0,15,0.1\n1,gpu0,15,0\n"},
        {"ranks.csv", "waiting\n0,gpu0,0,running,0,0,0.1\n1,gpu0,0,running,0,0,0\n"},
        {"communicators.csv", "\ngroup1,0,,0,false,0,0,0,,0,2.5\n"},
        {"summary.md", "\nStack:\n\n    ```\n    # f\\x1b[2J\n\n## Communicators"},
        {"manifest.txt", "\njob=train\n"},
        {REPORT_FILE, "<pre>```\n# f\\x1b[2J</pre>"},
        {ROWS_FILE, ""},
        {RESULT_FILE, "{"},
    };
    struct map owned = run_files_list(&source.result, false);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        expect_file(source.folder, files[i][0], files[i][1]);
        assert_true(map_get_text(&owned, files[i][0]) || streq(files[i][0], RESULT_FILE));
    }
    map_clear(&owned, free);
    char *logs = xasprintf("%s/" LOGS_FOLDER, source.folder);
    assert_int_equal(rmdir(logs), 0);
    assert_int_equal(rmdir(source.folder), 0);
    free(logs);
    run_source_close(&source);
}

/* A result may come from a file. */
static void odd_times_and_missing_figures_are_still_shown(void **state)
{
    static const double times[] = {0, -1e300, -5, 1e-300, 1e-3, 1e8, 1e300};
    for (size_t i = 0; i <= COUNT_OF(times) * COUNT_OF(times); i++) {
        struct result job = make_job("train", 2);
        job.watch->seconds = times[i % COUNT_OF(times)];
        job.watch->history_period = times[i / COUNT_OF(times) % COUNT_OF(times)];
        if (i == 0) {
            job_figures_destroy(job.watch);
            job.watch = NULL;
        }
        struct terminal terminal = {.width = 20};
        summary_draw(&terminal, &job, SUMMARY_VERDICT_LAST);
        page_render(&terminal.text, &job, NULL);
        markdown_render(&terminal.text, &job);
        manifest_render(&terminal.text, &job);
        metrics_render(&terminal.text, &job);
        assert_contains(buf_text(&terminal.text), "<h1>job train on 2 ranks</h1>");
        assert_in_range(terminal.text.length, 1, 50000);
        buf_free(&terminal.text);
        result_free(&job);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_add_bounded_series_and_leave_a_check_s_alone),
        cmocka_unit_test(a_job_is_never_the_latest_check),
        cmocka_unit_test(the_legend_has_every_mark_of_a_rank_s_history),
        cmocka_unit_test(a_log_gets_a_line_for_each_change),
        cmocka_unit_test(a_folder_has_the_job_s_tables_and_no_logs),
        cmocka_unit_test(odd_times_and_missing_figures_are_still_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
