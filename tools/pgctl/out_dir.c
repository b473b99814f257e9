#include "tools/pgctl/out_dir.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/overview.h"
#include "proto/report/page.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/output/csv.h"
#include "tools/pgctl/output/lines.h"
#include "tools/pgctl/output/manifest.h"
#include "tools/pgctl/output/markdown.h"
#include "tools/pgctl/output/trace.h"

#define OLD_RESULT_FILE RESULT_FILE ".old"
#define TRACE_FILE "trace.json"
#define WRONG_FILE "wrong.csv"
#define LAUNCH_LOG_FILE "logs/launch.log"
#define RANK_LOG_FILE "logs/rank-%d.log"

enum {
    FLUSH_BYTES = 1 << 16,
    MOST_RANKS = 1 << 20,
};

/* Any probe may send these rows. */
static const struct table_spec wrong_table = {"wrong", TABLE_ROWS,
                                              (const struct column_spec[]){{"step"},
                                                                           {"rank"},
                                                                           {"host"},
                                                                           {"op"},
                                                                           {"type"},
                                                                           {"count"},
                                                                           {"wrong"},
                                                                           {"iteration"},
                                                                           {"offset"},
                                                                           {"expected"},
                                                                           {"actual"},
                                                                           {"expected_bits"},
                                                                           {"actual_bits"},
                                                                           {0}}};

/* A file that grows row by row. It is open only while it is flushed, as there is one a rank. */
struct output {
    struct buf pending;
    bool begun;
    struct lines held; /* of a table: they follow what is pending, once all are there */
    const struct step_result *step; /* of a log: whose lines came last */
};

struct saver {
    const char *path;
    const struct result *result;
    struct map outputs; /* by file name */
    struct trace trace;
    cJSON *spans;
    struct error *err;
    int status;
};

static int count_steps_with(const struct result *result, const char *name)
{
    int count = 0;
    RESULT_FOREACH_STEP(step, result)
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            count += streq(table->name, name);
    return count;
}

static char *csv_name(const struct result *result, const struct step_result *step,
                      const struct table_spec *table)
{
    if (count_steps_with(result, table->name) == 1)
        return xasprintf("%s.csv", table->name);
    char *name = xasprintf("%s.%s.csv", known_or(step->name, ""), table->name);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
    return name;
}

static int count_ranks(const struct result *result)
{
    return MIN_OF(result->world_size, MOST_RANKS);
}

/* The files that one run may have and the next may lack. */
static void list_files(const struct result *result, struct strings *names)
{
    strings_add(names, TRACE_FILE);
    strings_add(names, WRONG_FILE);
    strings_add(names, LAUNCH_LOG_FILE);
    for (int rank = 0; rank < count_ranks(result); rank++)
        strings_addf(names, RANK_LOG_FILE, rank);
    RESULT_FOREACH_STEP(step, result) {
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
            char *name = csv_name(result, step, table);
            strings_add(names, name);
            free(name);
        }
    }
}

static int make_writable(const char *path, struct error *err)
{
    if (file_make_folders(path, 0777, err) < 0)
        return -1;
    return access(path, W_OK | X_OK) < 0 ? error_errno(err, "cannot write in %s", path) : 0;
}

char *out_dir_choose(const char *run)
{
    struct error err;
    if (make_writable(RESULTS_FOLDER, &err) < 0) {
        const char *parent = getenv("TMPDIR");
        char *path = xasprintf("%s/pgstore-%s-XXXXXX", parent && *parent ? parent : "/tmp", run);
        log_warn("%s", err.text);
        if (mkdtemp(path))
            return path;
        free(path);
    }
    return xasprintf(RESULTS_FOLDER "/%s", run);
}

int out_dir_prepare(const char *path, struct error *err)
{
    if (make_writable(path, err) < 0)
        return -1;
    char *result = xasprintf("%s/" RESULT_FILE, path);
    char *aside = xasprintf("%s/" OLD_RESULT_FILE, path);
    int status = 0;
    if (rename(result, aside) < 0 && errno != ENOENT)
        status = error_errno(err, "cannot remove %s", result);
    free(result);
    free(aside);
    return status;
}

static void flush(struct saver *saver, const char *name, struct output *output)
{
    char *path = xasprintf("%s/%s", saver->path, name);
    FILE *file = fopen(path, output->begun ? "ae" : "we");
    size_t length = output->pending.length;
    bool written = file && fwrite(buf_text(&output->pending), 1, length, file) == length;
    if (file && fclose(file) != 0)
        written = false;
    if (!written && saver->status == 0)
        saver->status = error_errno(saver->err, "cannot write %s", path);
    output->begun = true;
    buf_free(&output->pending);
    free(path);
}

static void finish(struct saver *saver, const char *name, struct output *output)
{
    lines_sort(&output->held);
    for (size_t i = 0; i < output->held.count; i++)
        buf_puts(&output->pending, output->held.at[i].text);
    lines_free(&output->held);
    flush(saver, name, output);
}

static struct output *output_named(struct saver *saver, const char *name)
{
    struct output *output = map_get_text(&saver->outputs, name);
    if (!output) {
        output = xcalloc(1, sizeof *output);
        map_put_text(&saver->outputs, name, output);
    }
    if (output->pending.length >= FLUSH_BYTES)
        flush(saver, name, output);
    return output;
}

static struct output *rank_log(struct saver *saver, int rank)
{
    char *name = xasprintf(RANK_LOG_FILE, rank);
    struct output *output = output_named(saver, name);
    free(name);
    return output;
}

static void append_printable_line(struct buf *out, const char *text, size_t length)
{
    text_append_printable(out, text, length);
    buf_puts(out, "\n");
}

static void append_printable_lines(struct buf *out, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        append_printable_line(out, text, length);
        text += length + (text[length] == '\n');
    }
}

static void save_log_row(struct saver *saver, const cJSON *row)
{
    struct output *log = rank_log(saver, json_int(row, "rank", 0));
    const struct step_result *step = result_find_step(saver->result, json_text(row, "step", NULL));
    if (step && step != log->step) {
        char *line =
            xasprintf("# step %s, on %s", known_or(step->name, "?"), json_text(row, "host", "?"));
        append_printable_line(&log->pending, line, strlen(line));
        free(line);
    }
    log->step = step;
    append_printable_lines(&log->pending, json_text(json_get(row, "data"), "text", ""));
}

static struct buf *csv_output(struct saver *saver, const char *name, const struct table_spec *table)
{
    struct output *output = output_named(saver, name);
    if (!output->begun && output->pending.length == 0)
        csv_heading(&output->pending, table);
    return &output->pending;
}

static void save_table_row(struct saver *saver, const cJSON *row)
{
    const struct step_result *step = result_find_step(saver->result, json_text(row, "step", NULL));
    if (!step)
        return;
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        if (table->source != TABLE_ROWS || !streq(table->name, json_text(row, "table", NULL)))
            continue;
        char *name = csv_name(saver->result, step, table);
        struct buf line = {0};
        csv_row(&line, table, json_get(row, "data"), row);
        lines_add(&output_named(saver, name)->held, row, &line);
        free(name);
    }
}

static void save_row(void *arg, const cJSON *row)
{
    struct saver *saver = arg;
    struct buf *rows = &output_named(saver, ROWS_FILE)->pending;
    json_print(rows, row);
    buf_puts(rows, "\n");

    /* What went wrong in a superseded attempt is still evidence. */
    const char *table = json_text(row, "table", NULL);
    if (streq(table, "log")) {
        save_log_row(saver, row);
    } else if (streq(table, wrong_table.name)) {
        csv_row(csv_output(saver, WRONG_FILE, &wrong_table), &wrong_table, json_get(row, "data"),
                row);
    } else if (trace_is_span(row)) {
        trace_add(&saver->trace, &output_named(saver, TRACE_FILE)->pending, row);
        trace_collect(saver->spans, row);
    } else if (json_flag(row, "final")) {
        save_table_row(saver, row);
    }
}

/* Every table gets its file, if only for the heading: scripts need not ask whether it exists. */
static void save_figures(struct saver *saver, const struct step_result *step)
{
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        if (streq(table->name, "trace"))
            continue;
        char *name = csv_name(saver->result, step, table);
        struct buf *out = csv_output(saver, name, table);
        const cJSON *figure;
        cJSON_ArrayForEach(figure, step->figures)
            if (overview_is_figure_of(figure, table->name))
                csv_row(out, table, figure, NULL);
        free(name);
    }
}

static void save_documents(struct saver *saver, const char *launch_log)
{
    RESULT_FOREACH_STEP(step, saver->result)
        save_figures(saver, step);
    output_named(saver, ROWS_FILE);
    for (int rank = 0; rank < count_ranks(saver->result); rank++)
        rank_log(saver, rank);
    if (launch_log)
        append_printable_lines(&output_named(saver, LAUNCH_LOG_FILE)->pending, launch_log);
    if (saver->trace.begun)
        trace_finish(&saver->trace, &output_named(saver, TRACE_FILE)->pending);
    manifest_render(&output_named(saver, "manifest.txt")->pending, saver->result);
    markdown_render(&output_named(saver, "summary.md")->pending, saver->result);
    page_render(&output_named(saver, "report.html")->pending, saver->result,
                &(struct page_options){.trace = saver->spans});
}

static int save_result(const char *folder, const cJSON *document, struct error *err)
{
    char *path = xasprintf("%s/" RESULT_FILE, folder);
    struct buf text = {0};
    json_print_indented(&text, document);
    buf_puts(&text, "\n");
    int status = file_replace(path, text.data, text.length, 0644, err);
    buf_free(&text);
    free(path);
    return status;
}

static void remove_earlier_run(const char *folder)
{
    struct error absent;
    struct strings names = {0};
    char *aside = xasprintf("%s/" OLD_RESULT_FILE, folder);
    struct run_source old = {0};
    if (run_source_read(&old, aside, &absent) == 0)
        list_files(&old.result, &names);
    strings_add(&names, OLD_RESULT_FILE);
    for (size_t i = 0; i < names.count; i++) {
        char *path = xasprintf("%s/%s", folder, names.at[i]);
        unlink(path);
        free(path);
    }
    strings_free(&names);
    run_source_close(&old);
    free(aside);
}

static int clear_folder(const char *folder, struct error *err)
{
    remove_earlier_run(folder);
    char *logs = xasprintf("%s/logs", folder);
    int status = file_make_folders(logs, 0777, err);
    free(logs);
    return status;
}

int out_dir_save(const char *path, const struct run_source *source, const char *launch_log,
                 struct error *err)
{
    if (clear_folder(path, err) < 0)
        return -1;
    struct saver saver = {
        .path = path, .result = &source->result, .spans = json_array(), .err = err};
    if (run_source_visit_rows(source, NULL, save_row, &saver, err) < 0)
        saver.status = -1;
    save_documents(&saver, launch_log);
    MAP_FOREACH(entry, &saver.outputs)
        finish(&saver, map_key(entry, NULL), map_value(entry));
    map_clear(&saver.outputs, free);
    cJSON_Delete(saver.spans);
    return saver.status < 0 ? -1 : save_result(path, source->document, err);
}
