#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/overview.h"
#include "proto/report/page.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/lookup/last_launch.h"
#include "tools/pgctl/output/trace.h"
#include "tools/pgctl/run/labels.h"
#include "tools/pgctl/save/run_files.h"

struct report_options {
    const char *out;
    struct label_options labels;
    struct client_options client;
};

static const struct option_spec specs[] = {
    {"out", .kind = OPTION_TEXT, .offset = offsetof(struct report_options, out), .argument = "FILE",
     .help = "where to write it (default: standard output, or report.html if that is a terminal)"},
    {0},
};

/* A forwarded result.json comes without its rows, and still makes a report. */
static cJSON *collect_trace(const struct run_source *source)
{
    cJSON *spans = json_array();
    RESULT_FOREACH_STEP(step, &source->result) {
        struct error err;
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            if (streq(table->name, "trace") &&
                run_source_visit_rows(source, known_or(step->name, ""), trace_collect, spans,
                                      &err) < 0)
                log_warn("the report has no timeline: %s", err.text);
    }
    return spans;
}

static struct excerpts *collect_excerpts(const struct run_source *source)
{
    struct excerpts *excerpts = excerpts_create(&source->result);
    struct error err;
    if (!source->result.job && excerpts_hosts(excerpts)->count > 0 &&
        run_source_visit_rows(source, NULL, excerpts_add_row, excerpts, &err) < 0)
        log_warn("the report has no counters or logs: %s", err.text);
    return excerpts;
}

/* For this page only: the run keeps its own. */
static int relabel(struct result *result, const struct label_options *labels, struct error *err)
{
    if (result_check_labels(labels->cluster, labels->note, err) < 0)
        return -1;
    if (labels->cluster)
        text_replace(&result->cluster, labels->cluster);
    if (labels->note)
        text_replace(&result->note, labels->note);
    return 0;
}

/* These are links, but to what the caller has opened for us. */
static bool names_descriptor(const char *path)
{
    return streq(path, "/dev/stdout") || streq(path, "/dev/stderr") ||
           starts_with(path, "/dev/fd/") || starts_with(path, "/proc/self/fd/");
}

/* In a run's folder, that name stands for the run's own report. */
static int check_not_another_runs(const char *path, const char *run, struct error *err)
{
    const char *slash = strrchr(path, '/');
    if (!streq(slash ? slash + 1 : path, REPORT_FILE))
        return 0;
    char *copy = xstrdup(path);
    struct run_source saved = {0};
    int status = 0;
    if (run_source_open_folder(&saved, dirname(copy), err) == 0 && saved.result.run &&
        !streq(saved.result.run, run))
        status = error_set(
            err, "%s belongs to run %s, which is saved there; choose another name with --out", path,
            saved.result.run);
    run_source_close(&saved);
    free(copy);
    return status;
}

static int write_page(const char *path, const char *run, const struct buf *page, struct error *err)
{
    if (check_not_another_runs(path, run, err) < 0)
        return -1;
    mode_t kind = file_kind(path);
    if (!kind || file_has_mark(path, PAGE_MARK))
        return file_replace(path, page->data, page->length, 0644, err);
    if (kind != S_IFIFO && kind != S_IFCHR && !names_descriptor(path))
        return error_set(err, "%s is %s; move it away, or choose another name with --out", path,
                         kind == S_IFREG ? "not an earlier report" : file_kind_name(kind));
    FILE *file = fopen(path, "we");
    if (!file)
        return error_errno(err, "cannot write %s", path);
    bool written = fwrite(page->data, 1, page->length, file) == page->length;
    return fclose(file) == 0 && written ? 0 : error_errno(err, "cannot write %s", path);
}

static int deliver(const struct run_source *source, const char *path, struct error *err)
{
    cJSON *spans = collect_trace(source);
    struct excerpts *excerpts = collect_excerpts(source);
    struct buf page = {0};
    page_render(&page, &source->result,
                &(struct page_options){.trace = spans, .excerpts = excerpts});
    excerpts_destroy(excerpts);
    cJSON_Delete(spans);
    if (!path && isatty(STDOUT_FILENO))
        path = REPORT_FILE;
    int status = 0;
    bool printed = !path || streq(path, "-");
    if (printed)
        cli_print(&page);
    else
        status = write_page(path, source->result.run, &page, err);
    if (status == 0)
        log_info("wrote %s: run %s, from %s", printed ? "the report" : path, source->result.run,
                 source->folder ? source->folder : "the daemon");
    buf_free(&page);
    return status;
}

int report_command(int argc, char **argv)
{
    struct report_options options = {0};
    const struct command_line line = {
        .usage = "pgctl report [RUN|JOB|DIR] [OPTION]...",
        .summary = "Writes a run as one self-contained HTML page. The default is the latest run, "
                   "either in the daemon's pool or launched from this folder.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, label_option_specs, &options.labels},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct client client = {0};
    struct run_source source;
    struct error err;
    status = last_launch_or_run(&source, cli_operand(&operands, 0), &options.client, &client, &err);
    if (status == 0 && (relabel(&source.result, &options.labels, &err) < 0 ||
                        deliver(&source, options.out, &err) < 0))
        status = EXIT_USAGE;
    run_source_close(&source);
    client_close(&client);
    strings_free(&operands);
    return status == 0 ? EXIT_PASS : cli_fail(status, &err);
}
