#include <sys/stat.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/overview.h"
#include "proto/report/page.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/trace.h"
#include "tools/pgctl/run_source.h"

struct report_options {
    const char *out;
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

/* Replacing a device or a pipe, such as /dev/stdout, would not write to it. */
static int write_page(const char *path, const struct buf *page, struct error *err)
{
    struct stat info;
    if (lstat(path, &info) < 0 || S_ISREG(info.st_mode))
        return file_replace(path, page->data, page->length, 0644, err);
    FILE *file = fopen(path, "we");
    if (!file)
        return error_errno(err, "cannot write %s", path);
    bool written = fwrite(page->data, 1, page->length, file) == page->length;
    return fclose(file) == 0 && written ? 0 : error_errno(err, "cannot write %s", path);
}

static int deliver(const struct run_source *source, const char *path, struct error *err)
{
    cJSON *spans = collect_trace(source);
    struct buf page = {0};
    page_render(&page, &source->result, &(struct page_options){.trace = spans});
    cJSON_Delete(spans);
    if (!path && isatty(STDOUT_FILENO))
        path = "report.html";
    int status = 0;
    if (!path || streq(path, "-"))
        cli_print(&page);
    else if ((status = write_page(path, &page, err)) == 0)
        log_info("wrote %s", path);
    buf_free(&page);
    return status;
}

int report_command(int argc, char **argv)
{
    struct report_options options = {0};
    const struct command_line line = {
        .usage = "pgctl report [RUN|DIR] [OPTION]...",
        .summary = "Writes a run, by default the pool's latest, as one self-contained HTML page.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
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
    status =
        run_source_open_run(&source, cli_operand(&operands, 0), &options.client, &client, &err);
    if (status == 0 && deliver(&source, options.out, &err) < 0)
        status = EXIT_USAGE;
    run_source_close(&source);
    client_close(&client);
    strings_free(&operands);
    return status == 0 ? EXIT_PASS : cli_fail(status, &err);
}
