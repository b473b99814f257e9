#include "tools/pgctl/save/run_files.h"

#include <stdlib.h>

#include "proto/model/counters.h"
#include "proto/model/transport.h"
#include "proto/model/xid.h"
#include "proto/report/describe.h"
#include "proto/report/overview.h"
#include "proto/report/page.h"
#include "proto/util/file.h"
#include "tools/pgctl/output/csv.h"
#include "tools/pgctl/output/lines.h"
#include "tools/pgctl/output/manifest.h"
#include "tools/pgctl/output/markdown.h"
#include "tools/pgctl/output/trace.h"

#define MANIFEST_FILE "manifest.txt"
#define SUMMARY_FILE "summary.md"
#define TRACE_FILE "trace.json"
#define LAUNCH_LOG_FILE LOGS_FOLDER "/launch.log"
#define RANK_LOG_FILE LOGS_FOLDER "/rank-%d.log"

enum {
    FLUSH_BYTES = 1 << 16,
    MOST_RANKS = 1 << 20,
};

static const struct column_spec wrong_columns[] = {
    {"step"},   {"rank"},          {"host"},        {"op"},     {"type"},
    {"count"},  {"wrong"},         {"iteration"},   {"offset"}, {"expected"},
    {"actual"}, {"expected_bits"}, {"actual_bits"}, {"note"},   {NULL},
};

static const struct column_spec counter_columns[] = {
    {"step"},  {"round"}, {"host"},     {"port"},       {"counter"}, {"count"},
    {"stuck"}, {"bytes"}, {"segments"}, {"first_rank"}, {NULL},
};

static const struct column_spec transport_columns[] = {
    {"step"},      {"round"}, {"rank"},      {"host"},    {"transport"},
    {"interface"}, {"rdma"},  {"chosen_by"}, {"partial"}, {NULL},
};

/* clang-format off */
static const struct column_spec gpu_state_columns[] = {
    {"step"}, {"round"}, {"host"}, {"pci"}, {"model"}, {"serial"}, {"presence"}, {"unallocated"},
    {"mig"}, {"recovery_action"}, {"uncorrected_ecc"}, {"remap_pending"}, {"remap_failed"},
    {"nvlinks"}, {"nvlinks_up"}, {"nvswitch"}, {"nvlink_fabric"}, {"corrected_ecc"},
    {"pcie_replays"}, {"pcie_rollovers"}, {"pcie_fatal_errors"}, {"nvlink_replays"},
    {"nvlink_bad_packets"}, {"nvlink_recoveries"}, {"nvlink_failed_recoveries"}, {"seconds"},
    {"host_gpus"}, {"bus_hidden"}, {"machine"}, {"kernel_log"}, {"unwatched"}, {NULL},
};

static const struct column_spec xid_columns[] = {
    {"step"}, {"round"}, {"host"}, {"pci"}, {"xid"}, {"count"}, {"before_run"}, {"age"},
    {"message"}, {NULL},
};

static const struct column_spec gpu_load_columns[] = {
    {"step"}, {"round"}, {"host"}, {"pci"}, {"samples"}, {"sm_clock"}, {"max_sm_clock"}, {"power"},
    {"power_limit"}, {"temperature"}, {"power_capped"}, {"clock_set"}, {"sw_thermal"},
    {"hw_thermal"}, {"power_brake"}, {"hw_slowdown"}, {"pcie_generation"}, {"pcie_width"}, {NULL},
};
/* clang-format on */

/* Any task may send these rows. Each table has one file for the whole run, if it has any rows. */
static const struct run_table {
    struct table_spec table;
    const char *file, *mark;
} run_tables[] = {
    {{"wrong", TABLE_ROWS, wrong_columns}, "wrong.csv", "step,rank,host,op,"},
    {{COUNTERS_TABLE, TABLE_ROWS, counter_columns}, "counters.csv", "step,round,host,port,"},
    {{TRANSPORT_TABLE, TABLE_ROWS, transport_columns}, "transport.csv", "step,round,rank,host,"},
    {{GPU_STATES_TABLE, TABLE_ROWS, gpu_state_columns}, "gpu_states.csv", "step,round,host,pci,"},
    {{XIDS_TABLE, TABLE_ROWS, xid_columns}, "gpu_xids.csv", "step,round,host,pci,"},
    {{GPU_LOADS_TABLE, TABLE_ROWS, gpu_load_columns}, "gpu_loads.csv", "step,round,host,pci,"},
};

/* A file that grows row by row. It is open only while it is flushed, as there is one a rank. */
struct output {
    struct buf pending;
    bool begun;
    struct lines held; /* of a table: they follow what is pending, once all are there */
    const struct step_result *step; /* of a log: whose lines came last */
};

struct saver {
    const char *path; /* if NULL, everything stays pending */
    const struct result *result;
    struct map outputs; /* by file name */
    struct trace trace;
    struct excerpts *excerpts;
    cJSON *spans;
    struct error *err;
    int status;
};

static bool prefixes_files(const struct result *result, const struct step_result *step)
{
    const cJSON *steps = json_get(result->plan, "steps");
    return json_flag(cJSON_GetArrayItem(steps, (int)(step - result->steps)), "prefix_files");
}

/* How many steps would give a table of that name a file of that name. */
static int count_steps_with(const struct result *result, const char *name)
{
    int count = 0;
    RESULT_FOREACH_STEP(step, result)
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            count += streq(table->name, name) && !prefixes_files(result, step);
    return count;
}

static char *csv_name(const struct result *result, const struct step_result *step,
                      const struct table_spec *table)
{
    if (!prefixes_files(result, step) && count_steps_with(result, table->name) == 1)
        return xasprintf("%s.csv", table->name);
    char *name = xasprintf("%s.%s.csv", known_or(step->name, ""), table->name);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
    return name;
}

/* Of those that have a log. A watched job keeps its own output. */
static int count_ranks(const struct result *result)
{
    return result->job ? 0 : MIN_OF(result->world_size, MOST_RANKS);
}

static void list_file(struct map *files, const char *name, const char *mark)
{
    free(map_put_text(files, name, xstrdup(mark)));
}

static void list_tables(struct map *files, const struct result *result,
                        const struct step_result *step)
{
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        if (streq(table->name, "trace")) {
            list_file(files, TRACE_FILE, "traceEvents");
            continue;
        }
        /* Other releases have other columns, but keep the first. */
        char *name = csv_name(result, step, table), *mark = xasprintf("%s,", table->columns->name);
        list_file(files, name, mark);
        free(name);
        free(mark);
    }
}

struct map run_files_list(const struct result *result, bool launched)
{
    struct map files = {0};
    const char *run = known_or(result->run, "");
    list_file(&files, ROWS_FILE, "\"table\"");
    list_file(&files, MANIFEST_FILE, run);
    list_file(&files, SUMMARY_FILE, run);
    list_file(&files, REPORT_FILE, PAGE_MARK);
    for (size_t i = 0; i < COUNT_OF(run_tables); i++)
        list_file(&files, run_tables[i].file, run_tables[i].mark);
    RESULT_FOREACH_STEP(step, result)
        list_tables(&files, result, step);
    if (launched)
        list_file(&files, LAUNCH_LOG_FILE, result->job ? "Z pgstored: " : "Z pgworker: ");
    return files;
}

bool run_files_is_rank_log(const char *name)
{
    static const char prefix[] = LOGS_FOLDER "/rank-";
    if (!starts_with(name, prefix))
        return false;
    const char *number = name + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    return digits > 0 && streq(number + digits, ".log");
}

static void flush(struct saver *saver, const char *name, struct output *output)
{
    char *path = xasprintf("%s/%s", saver->path, name);
    FILE *file = fopen(path, output->begun ? "ae" : "wxe");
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
    struct output *output = map_ensure_text(&saver->outputs, name, sizeof *output);
    if (saver->path && output->pending.length >= FLUSH_BYTES)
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

static void save_only_log_row(void *saver, const cJSON *row)
{
    if (streq(json_text(row, "table", NULL), "log"))
        save_log_row(saver, row);
}

struct map run_files_rank_logs(const struct run_source *source)
{
    struct saver saver = {.result = &source->result};
    struct error unreadable;
    bool whole = run_source_visit_rows(source, NULL, save_only_log_row, &saver, &unreadable) == 0;
    for (int rank = 0; rank < count_ranks(saver.result); rank++)
        rank_log(&saver, rank);
    struct map logs = {0};
    MAP_FOREACH(entry, &saver.outputs) {
        struct output *log = map_value(entry);
        if (whole)
            list_file(&logs, map_key(entry, NULL), buf_text(&log->pending));
        buf_free(&log->pending);
    }
    map_clear(&saver.outputs, free);
    return logs;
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

static const struct run_table *find_run_table(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(run_tables); i++)
        if (streq(run_tables[i].table.name, name))
            return &run_tables[i];
    return NULL;
}

static void save_row(void *arg, const cJSON *row)
{
    struct saver *saver = arg;
    struct buf *rows = &output_named(saver, ROWS_FILE)->pending;
    json_print(rows, row);
    buf_puts(rows, "\n");
    excerpts_add_row(saver->excerpts, row);

    /* What went wrong in a superseded attempt is still evidence. */
    const char *table = json_text(row, "table", NULL);
    const struct run_table *of_run = find_run_table(table);
    if (streq(table, "log")) {
        save_log_row(saver, row);
    } else if (of_run) {
        csv_row(csv_output(saver, of_run->file, &of_run->table), &of_run->table,
                json_get(row, "data"), row);
    } else if (trace_is_span(row)) {
        trace_add(&saver->trace, &output_named(saver, TRACE_FILE)->pending, row);
        trace_collect(saver->spans, row);
    } else if (json_flag(row, "final")) {
        save_table_row(saver, row);
    }
}

struct figure_file {
    struct saver *saver;
    const char *name;
    const struct table_spec *table;
};

static void save_figure(void *arg, const cJSON *figure)
{
    const struct figure_file *file = arg;
    csv_row(csv_output(file->saver, file->name, file->table), file->table, figure, NULL);
}

/* Every table gets its file, if only for the heading: scripts need not ask whether it exists. */
static void save_figures(struct saver *saver, const struct step_result *step)
{
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        if (streq(table->name, "trace"))
            continue;
        char *name = csv_name(saver->result, step, table);
        csv_output(saver, name, table);
        overview_visit_figures(saver->result, step, table, save_figure,
                               &(struct figure_file){saver, name, table});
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
    manifest_render(&output_named(saver, MANIFEST_FILE)->pending, saver->result);
    markdown_render(&output_named(saver, SUMMARY_FILE)->pending, saver->result);
    page_render(&output_named(saver, REPORT_FILE)->pending, saver->result,
                &(struct page_options){.trace = saver->spans, .excerpts = saver->excerpts});
}

static void save_result(struct saver *saver, const cJSON *document)
{
    struct buf *text = &output_named(saver, RESULT_FILE)->pending;
    json_print_indented(text, document);
    buf_puts(text, "\n");
}

int run_files_write(const char *path, const struct run_source *source, const char *launch_log,
                    struct error *err)
{
    char *logs = xasprintf("%s/" LOGS_FOLDER, path);
    int status = file_make_folders(logs, 0777, err);
    free(logs);
    if (status < 0)
        return -1;
    struct saver saver = {.path = path,
                          .result = &source->result,
                          .spans = json_array(),
                          .excerpts = excerpts_create(&source->result),
                          .err = err};
    if (run_source_visit_rows(source, NULL, save_row, &saver, err) < 0)
        saver.status = -1;
    save_documents(&saver, launch_log);
    save_result(&saver, source->document);
    MAP_FOREACH(entry, &saver.outputs)
        finish(&saver, map_key(entry, NULL), map_value(entry));
    map_clear(&saver.outputs, free);
    cJSON_Delete(saver.spans);
    excerpts_destroy(saver.excerpts);
    return saver.status;
}
