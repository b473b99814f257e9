#include "tools/pgctl/output/bench_json.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "proto/util/text.h"

enum {
    FILE_VERSION = 3
};

int bench_json_check(const char *path, struct error *err)
{
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return error_set(err, "%s is a folder", path);
    char *copy = xstrdup(path);
    char *inside = xasprintf("%s/.", dirname(copy));
    int status = access(inside, W_OK | X_OK) < 0 ? error_errno(err, "cannot write %s", path) : 0;
    free(inside);
    free(copy);
    return status;
}

/* Booleans are strings in this format. */
static void add_truth(cJSON *object, const char *key, bool truth)
{
    json_add_text(object, key, truth ? "true" : "false");
}

static void copy_field(cJSON *to, const char *key, const cJSON *from, const char *name)
{
    const cJSON *value = json_get(from, name);
    json_add(to, key, value ? json_copy(value) : cJSON_CreateNull());
}

/* "2027-01-04T10:15:00.123Z" becomes "2027-01-04 10:15:00". */
static void add_time(cJSON *document, const char *key, const char *time)
{
    bool known = strlen(time) > 10;
    json_add_textf(document, key, "%.10s %.8s", time, known ? time + 11 : "");
}

static void add_device(cJSON *devices, const cJSON *rank)
{
    char bus_id[16];
    cJSON *device = json_add_object(devices, NULL);
    copy_field(device, "rank", rank, "rank");
    copy_field(device, "group", rank, "group");
    copy_field(device, "pid", rank, "pid");
    copy_field(device, "hostname", rank, "host");
    copy_field(device, "device", rank, "device");
    json_add_text(device, "device_hex", bench_bus_id(rank, bus_id));
    copy_field(device, "device_info", rank, "model");
    copy_field(device, "create_ms", rank, "create");
    copy_field(device, "first_use_ms", rank, "first_use");
    copy_field(device, "transport", rank, "transport");
    copy_field(device, "interface", rank, "interface");
}

static void add_config(cJSON *document, const struct sweep *sweep, const cJSON *figures)
{
    cJSON *devices = json_array();
    int nccl_version = 0;
    int64_t max_bytes = sweep->max_bytes;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures) {
        if (!figure_is_of(figure, "collective_ranks"))
            continue;
        add_device(devices, figure);
        nccl_version = json_int(figure, "nccl_version", 0);
        max_bytes = json_integer(figure, "max_bytes", max_bytes);
    }
    json_add_integer(document, "nccl_version", nccl_version);

    cJSON *config = json_add_object(document, "config");
    json_add_integer(config, "nthreads", 1);
    json_add_integer(config, "ngpus", 1);
    json_add_integer(config, "minimum_bytes", MIN_OF(sweep->min_bytes, max_bytes));
    json_add_integer(config, "maximum_bytes", max_bytes);
    if (sweep->step_factor > 1)
        json_add_integer(config, "step_factor", sweep->step_factor);
    else
        json_add_integer(config, "step_bytes", sweep->step_bytes);
    json_add_integer(config, "warmup_iters", sweep->warmup_iters);
    json_add_integer(config, "iterations", sweep->iters);
    json_add_integer(config, "aggregated_iterations", sweep->agg_iters);
    json_add_integer(config, "validation", sweep->checks);
    json_add_integer(config, "graph", sweep->graph_launches);
    add_truth(config, "blocking_collectives", sweep->blocking != BLOCKING_NONE);
    add_truth(config, "per_iter_timing", false);
    json_add_integer(config, "per_iter_skip", 0);
    add_truth(config, "parallel_init", false);
    json_add(config, "devices", devices);
}

static void add_half(cJSON *result, const cJSON *line, bool in_place)
{
    cJSON *half = json_add_object(result, in_place ? "in_place" : "out_of_place");
    copy_field(half, "time", line, in_place ? "in_place_time" : "time");
    copy_field(half, "alg_bw", line, in_place ? "in_place_algbw" : "algbw");
    copy_field(half, "bus_bw", line, in_place ? "in_place_busbw" : "busbw");
    copy_field(half, "nwrong", line, in_place ? "in_place_wrong" : "wrong");
}

static void add_result(cJSON *results, const cJSON *line)
{
    cJSON *result = json_add_object(results, NULL);
    copy_field(result, "size", line, "bytes");
    copy_field(result, "count", line, "count");
    copy_field(result, "type", line, "type");
    json_add_text(result, "redop", bench_redop(line));
    json_add_textf(result, "root", "%6d", json_int(line, "root", -1));
    add_half(result, line, false);
    add_half(result, line, true);
    copy_field(result, "actual_iterations", line, "iters");
    json_add_text(result, "experiment_name", "");

    copy_field(result, "line", line, "line");
    copy_field(result, "kernel", line, "kernel");
    copy_field(result, "fallback", line, "fallback");
    cJSON *latency = json_add_object(result, "latency");
    copy_field(latency, "samples", line, "samples");
    copy_field(latency, "p50_us", line, "p50");
    copy_field(latency, "p99_us", line, "p99");
    copy_field(latency, "max_us", line, "max");
}

static void add_figures(cJSON *document, const cJSON *figures)
{
    cJSON *results = json_add_array(document, "results");
    cJSON *groups = json_add_array(document, "groups");
    cJSON *group_results = json_add_array(document, "group_results");
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures) {
        if (figure_is_of(figure, "collective_summary"))
            add_result(results, figure);
        else if (figure_is_of(figure, "collective_groups"))
            json_add(groups, NULL, json_copy(figure));
        else if (figure_is_of(figure, "collective_group_sizes"))
            json_add(group_results, NULL, json_copy(figure));
    }
}

static void add_outcome(cJSON *document, const struct bench_table *table,
                        const struct result *result)
{
    cJSON *bounds = json_add_object(document, "out_of_bounds");
    json_add_integer(bounds, "count", table->failed_checks);
    add_truth(bounds, "okay", table->complete && table->failed_checks == 0);

    cJSON *average = json_add_object(document, "average_bus_bandwidth");
    json_add_number(average, "bandwidth", bench_table_mean(table));
    if (!table->has_floor && !table->too_slow)
        json_add_text(average, "okay", "unchecked");
    else
        add_truth(average, "okay", !table->too_slow);

    cJSON *errors = json_add_array(document, "errors");
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (finding->severity == SEVERITY_FAIL)
            json_add_textf(errors, NULL, "%s: %s", finding_kind_name(finding), finding->evidence);
    }
    add_time(document, "end_time", known_or(result->ended, ""));
}

/* From the recorded command, which is masked. */
static void add_arguments(cJSON *document, const struct result *result)
{
    struct strings words = {0};
    text_split_shell_words(known_or(result->command, "pgctl"), &words);
    json_add_texts(document, "args", &words);
    strings_free(&words);
}

static cJSON *describe(const struct bench_table *table, const struct result *result)
{
    cJSON *document = json_object();
    json_add_integer(document, "version", FILE_VERSION);
    add_time(document, "start_time", known_or(result->started, ""));
    add_arguments(document, result);

    cJSON *env = json_add_array(document, "env");
    const cJSON *setting;
    const cJSON *settings = json_get(cJSON_GetArrayItem(result->inventory, 0), "settings");
    cJSON_ArrayForEach(setting, settings)
        if (setting->string && cJSON_IsString(setting))
            json_add_textf(env, NULL, "%s=%s", setting->string, setting->valuestring);

    add_config(document, &table->sweep, bench_figures(result));
    add_figures(document, bench_figures(result));
    add_outcome(document, table, result);
    json_add_text(document, "run", result->run);
    json_add_text(document, "backend", result->backend);
    json_add_text(document, "verdict", describe_outcome(result));
    return document;
}

struct row_writer {
    FILE *file;
    const char *separator;
};

static void write_row(void *arg, const cJSON *row)
{
    struct row_writer *writer = arg;
    if (!json_flag(row, "final") || !streq(json_text(row, "table", NULL), "collective") ||
        !json_get(row, "data"))
        return;
    struct buf text = {0};
    json_print(&text, json_get(row, "data"));
    fprintf(writer->file, "%s\n%s", writer->separator, buf_text(&text));
    writer->separator = ",";
    buf_free(&text);
}

/* The ranks' own results may be millions, so they are streamed in before the closing brace. */
static int write_document(FILE *file, const cJSON *document, const struct run_source *source,
                          struct error *err)
{
    struct buf text = {0};
    json_print(&text, document);
    fwrite(text.data, 1, text.length - 1, file);
    buf_free(&text);
    fputs(",\"rank_results\":[", file);
    int status =
        run_source_visit_rows(source, NULL, write_row, &(struct row_writer){file, ""}, err);
    fputs("]}\n", file);
    return status;
}

int bench_json_write(const char *path, const struct bench_table *table,
                     const struct run_source *source, struct error *err)
{
    char *name = xstrdup(path);
    FILE *file;
    for (int sibling = 0; !(file = fopen(name, "wxe")) && errno == EEXIST; sibling++) {
        free(name);
        name = xasprintf("%s.%d", path, sibling);
    }
    int status = file ? 0 : error_errno(err, "cannot write %s", name);
    if (file) {
        cJSON *document = describe(table, &source->result);
        status = write_document(file, document, source, err);
        cJSON_Delete(document);
        bool failed = ferror(file);
        if (fclose(file) != 0 || failed)
            status = error_errno(err, "cannot write %s", name);
        if (status < 0)
            unlink(name);
    }
    if (status == 0)
        log_info("wrote %s", name);
    free(name);
    return status;
}
