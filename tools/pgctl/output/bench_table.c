#include "tools/pgctl/output/bench_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/util/text.h"

void bench_table_init(struct bench_table *table, const cJSON *params)
{
    *table = (struct bench_table){.has_floor = json_get(params, "min_avg_busbw") ||
                                               json_get(params, "min_busbw")};
    struct error checked_already;
    sweep_read(params, &table->sweep, &checked_already);
}

const cJSON *bench_figures(const struct result *result)
{
    return result->step_count > 0 ? result->steps[0].figures : NULL;
}

const char *bench_redop(const cJSON *line)
{
    return streq(json_text(line, "op", NULL), "sendrecv") ? "sum" : json_text(line, "redop", "");
}

const char *bench_bus_id(const cJSON *rank, char text[16])
{
    unsigned long parts[3] = {0};
    const char *next = json_text(rank, "pci", "");
    for (size_t i = 0; i < COUNT_OF(parts) && *next; i++) {
        char *end;
        parts[i] = strtoul(next, &end, 16);
        next = end + (*end != '\0');
    }
    snprintf(text, 16, "%04lx:%02lx:%02lx", parts[0], parts[1], parts[2]);
    return text;
}

double bench_table_mean(const struct bench_table *table)
{
    return table->busbw_sum / MAX_OF(table->busbw_count, 1);
}

/* Right-aligned. */
static void put_text(struct buf *out, int width, const char *text)
{
    buf_printf(out, "%*s", MAX_OF(width - (int)strlen(text), 0), "");
    text_append_printable(out, text, strlen(text));
}

static void put_member(struct buf *out, const cJSON *rank)
{
    char bus_id[16];
    buf_printf(out, "#  Rank %2d Group %2d Pid %6d on ", json_int(rank, "rank", 0),
               json_int(rank, "group", 0), json_int(rank, "pid", 0));
    put_text(out, 10, json_text(rank, "host", ""));
    buf_printf(out, " device %2d [%s] ", json_int(rank, "device", 0), bench_bus_id(rank, bus_id));
    put_text(out, 0, json_text(rank, "model", ""));
    buf_puts(out, "\n");
}

static void put_settings(struct buf *out, const struct sweep *sweep, int64_t max_bytes)
{
    bool by_factor = sweep->step_factor > 1;
    buf_printf(out,
               "# nThread 1 nGpus 1 minBytes %" PRId64 " maxBytes %" PRId64 " step: %" PRId64
               "(%s) warmup iters: %d iters: %d agg iters: %d validation: %d graph: %d "
               "unalign: 0\n",
               MIN_OF(sweep->min_bytes, max_bytes), max_bytes,
               by_factor ? sweep->step_factor : sweep->step_bytes, by_factor ? "factor" : "bytes",
               sweep->warmup_iters, sweep->iters, sweep->agg_iters, sweep->checks,
               sweep->graph_launches);
    if (max_bytes < sweep->max_bytes)
        buf_printf(out, "# Reducing maxBytes to %" PRId64 " due to memory limitation\n", max_bytes);
    if (sweep->blocking != BLOCKING_NONE)
        buf_printf(out, "# Blocking Enabled: %s\n", blocking_names[sweep->blocking]);
}

static void put_heading(struct buf *out, const struct sweep *sweep, const struct result *result,
                        const cJSON *first_rank)
{
    buf_puts(out, "# pgstore version " PGSTORE_VERSION " backend=");
    put_text(out, 0, known_or(result->backend, ""));
    buf_printf(out, " nccl-library=%d\n", json_int(first_rank, "nccl_version", 0));
    buf_printf(out, "# Collective test starting: %s_perf\n", collective_op_names[sweep->op]);
    put_settings(out, sweep, json_integer(first_rank, "max_bytes", 0));
    buf_puts(out, "#\n# Using devices\n");
    for (const cJSON *figure = first_rank; figure; figure = figure->next)
        if (figure_is_of(figure, "collective_ranks"))
            put_member(out, figure);

    buf_printf(out, "#\n#%62s%-35s%-18s\n", "", "out-of-place", "in-place");
    buf_puts(out, "#       size         count      type   redop    root"
                  "     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong \n"
                  "#        (B)    (elements)                          "
                  "     (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)         \n");
}

/* With as many of two decimals as fit. */
static void put_number(struct buf *out, int width, double value)
{
    int decimals = 2;
    while (decimals >= 0 && snprintf(NULL, 0, "%.*f", decimals, value) > width)
        decimals--;
    if (decimals >= 0)
        buf_printf(out, "  %*.*f", width, decimals, value);
    else
        buf_printf(out, "  %*.*e", width, width > 6, value);
}

static void put_half(struct bench_table *table, struct buf *out, const cJSON *line, bool in_place)
{
    double busbw = json_number(line, in_place ? "in_place_busbw" : "busbw", 0);
    double time = json_number(line, in_place ? "in_place_time" : "time", NAN);
    int64_t wrong = json_integer(line, in_place ? "in_place_wrong" : "wrong", -1);
    if (isnan(time)) {
        buf_puts(out, "      N/A     N/A     N/A     N/A");
        return;
    }
    put_number(out, 7, time);
    put_number(out, 6, json_number(line, in_place ? "in_place_algbw" : "algbw", 0));
    put_number(out, 6, busbw);
    if (wrong < 0)
        buf_puts(out, "     N/A");
    else
        buf_printf(out, "  %6" PRId64, wrong);
    table->busbw_sum += busbw;
    table->busbw_count++;
    table->failed_checks += wrong > 0;
}

/* The table has no column for it, so a comment says what runs whenever that changes. */
static void note_kernel(struct bench_table *table, struct buf *out, const cJSON *line)
{
    const char *fallback = json_text(line, "fallback", NULL);
    char note[sizeof table->kernel];
    snprintf(note, sizeof note, "%s%s%s", json_text(line, "kernel", ""),
             fallback ? ", because " : "", fallback ? fallback : "");
    if (table->sweep.kernel == KERNEL_LIBRARY || streq(note, table->kernel))
        return;
    text_copy(table->kernel, sizeof table->kernel, note);
    buf_puts(out, "# Kernel: ");
    put_text(out, 0, note);
    buf_puts(out, "\n");
}

static void put_line(struct bench_table *table, struct buf *out, const cJSON *line)
{
    int64_t number = json_integer(line, "line", 0);
    if (number < table->next_line)
        return;
    if (number > table->next_line)
        buf_printf(out, "# %" PRId64 " lines are left out here; pgctl results has their rows\n",
                   number - table->next_line);
    table->next_line = number + 1;
    note_kernel(table, out, line);
    buf_printf(out, "%12" PRId64 "  %12" PRId64 "  ", json_integer(line, "bytes", 0),
               json_integer(line, "count", 0));
    put_text(out, 8, json_text(line, "type", ""));
    put_text(out, 8, bench_redop(line));
    buf_printf(out, "  %6d", json_int(line, "root", -1));
    put_half(table, out, line, false);
    put_half(table, out, line, true);
    buf_puts(out, "\n");
}

/* A table on the ranks that were left does not show that all the requested ones are healthy. */
static void apply_findings(struct bench_table *table, const struct result *result)
{
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (finding->severity != SEVERITY_FAIL)
            continue;
        if (finding->kind == FINDING_REGRESSION)
            table->too_slow = true;
        else if (table->failed_checks == 0)
            table->complete = false;
    }
}

void bench_table_update(struct bench_table *table, const struct result *result, struct buf *out)
{
    const cJSON *figure;
    const cJSON *first_rank = NULL;
    uint64_t members = 0;
    cJSON_ArrayForEach(figure, bench_figures(result)) {
        if (!figure_is_of(figure, "collective_ranks"))
            continue;
        first_rank = first_rank ? first_rank : figure;
        members = members * 1000003 + (uint64_t)json_int(figure, "pid", 0) + 1;
    }
    table->complete = false;
    if (!first_rank)
        return;
    if (members != table->members) {
        *table = (struct bench_table){
            .sweep = table->sweep,
            .has_floor = table->has_floor,
            .members = members,
            .failed_checks = table->failed_checks,
        };
        put_heading(out, &table->sweep, result, first_rank);
    }
    cJSON_ArrayForEach(figure, bench_figures(result)) {
        if (figure_is_of(figure, "collective_summary"))
            put_line(table, out, figure);
        table->complete |= figure_is_of(figure, "collective_groups");
    }
    apply_findings(table, result);
}

static void put_group(struct buf *out, const cJSON *group)
{
    const char *transport = json_text(group, "transport", "");
    const char *interface = json_text(group, "interface", "");
    buf_printf(out,
               "# Group %2d: best busbw %.4g GB/s; communicator %.1f ms, first use %.1f ms; via ",
               json_int(group, "group", 0), json_number(group, "best_busbw", 0),
               json_number(group, "create", 0), json_number(group, "first_use", 0));
    put_text(out, 0, *transport ? transport : "no known transport");
    buf_puts(out, *interface ? " on " : "");
    put_text(out, 0, interface);
    buf_puts(out, "\n");
}

void bench_table_finish(const struct bench_table *table, const struct result *result,
                        struct buf *out)
{
    if (!table->complete)
        return;
    double mean = bench_table_mean(table);
    const char *passed = table->has_floor ? "OK" : "";
    buf_printf(out, "# Out of bounds values : %d %s\n", table->failed_checks,
               table->failed_checks ? "FAILED" : "OK");
    /* Those who read this line would take 3e-05 for 3. */
    buf_printf(out,
               mean > 0 && mean < 1e-4 ? "# Avg bus bandwidth    : %.10f %s\n#\n"
                                       : "# Avg bus bandwidth    : %g %s\n#\n",
               mean, table->too_slow ? "FAILED" : passed);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, bench_figures(result))
        if (figure_is_of(figure, "collective_groups"))
            put_group(out, figure);
    buf_printf(out, "#\n# Collective test concluded: %s_perf\n\n",
               collective_op_names[table->sweep.op]);
}
