/* The gauges of the latest run and of the workers. A run's id is a label of
 * pgstore_run_info alone, so the other series go on from run to run. */
#include "proto/report/metrics.h"

#include <math.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/gpu_figures.h"
#include "proto/report/host_metrics.h"
#include "proto/report/job_metrics.h"
#include "proto/report/overview.h"

/* Metrics are in base units. */
static const struct metric_unit {
    const char *name, *suffix;
    double factor;
} units[] = {
    {"GB/s", "_bytes_per_second", 1e9},
    {"TFLOP/s", "_flops_per_second", 1e12},
    {"us", "_seconds", 1e-6},
    {"ms", "_seconds", 1e-3},
    {"s", "_seconds", 1},
    {"B", "_bytes", 1},
};

static void add_workers(struct map *families, const struct result *status)
{
    static const char *const states[] = {"idle",     "running",  "silent", "lost",
                                         "unusable", "starting", "busy"};
    static const char help[] = "Workers, by state.";
    for (size_t i = 0; i < COUNT_OF(states); i++)
        gauge(families, "workers", help, LABELS({"state", states[i]}));
    const cJSON *worker;
    cJSON_ArrayForEach(worker, status->workers)
        *gauge(families, "workers", help, LABELS({"state", json_text(worker, "state", "")})) += 1;
}

static void add_run(struct map *families, const struct result *status)
{
    static const char *const outcomes[] = {"idle", "waiting", "running",     "pass",
                                           "warn", "fail",    "inconclusive"};
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        *gauge(families, "run_outcome", "1 for the latest run's verdict, or else its state.",
               LABELS({"outcome", outcomes[i]})) = streq(describe_outcome(status), outcomes[i]);
    if (!status->run)
        return;
    *gauge(families, "run_info", "The latest run.",
           LABELS({"run", status->run}, {"pool", known_or(status->pool, "")},
                  {"plan", json_text(status->plan, "name", "")},
                  {"backend", known_or(status->backend, "")})) = 1;
    *gauge(families, "run_drill", "1 if faults were injected into the run.", NULL) =
        status->injected_count > 0;
    *gauge(families, "run_ranks", "Ranks in the run.", NULL) = status->world_size;
    bool done = status->state == RESULT_DONE;
    *gauge(families, "run_progress_ratio", "How much of the run is done.", NULL) =
        done ? 1 : describe_fraction_done(status);
    if (describe_seconds_taken(status) >= 0)
        *gauge(families, "run_duration_seconds", "How long the run has taken.", NULL) =
            describe_seconds_taken(status);
    if (describe_end_time(status) > 0)
        *gauge(families, "run_end_time_seconds", "When the run ended.", NULL) =
            describe_end_time(status);
}

static void add_findings(struct map *families, const struct result *status)
{
    for (size_t i = 0; i < status->findings.count; i++) {
        const struct finding *finding = &status->findings.at[i];
        *gauge(families, "findings", "The run's findings.",
               LABELS({"kind", finding_kind_name(finding)},
                      {"severity", severity_names[finding->severity]})) += 1;
    }
}

/* A column's unit may be part of its name, as in "mean (us)". */
static const struct metric_unit *unit_of(const cJSON *figure, const struct column_spec *column)
{
    static const struct metric_unit none = {"", "", 1};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        char *spelled = xasprintf(" (%s)", units[i].name);
        bool matches =
            streq(overview_unit_of(figure, column), units[i].name) || strstr(column->name, spelled);
        free(spelled);
        if (matches)
            return &units[i];
    }
    return &none;
}

static void add_figure(struct map *families, const struct step_result *step,
                       const struct table_spec *table, const struct column_spec *measured,
                       const cJSON *figure)
{
    struct buf name = {0}, labels = {0};
    const struct metric_unit *unit = unit_of(figure, measured);
    /* To Prometheus, "summary" names a type of metric. */
    const char *summary = strstr(table->name, "_summary");
    gauge_append_name(&name, table->name,
                      summary ? (size_t)(summary - table->name) : strlen(table->name));
    buf_puts(&name, "_");
    gauge_append_name(&name, measured->name, strcspn(measured->name, " "));
    buf_puts(&name, unit->suffix);
    gauge_append_label(&labels, "step", known_or(step->name, ""));
    for (const struct column_spec *column = table->columns; column->name; column++) {
        /* Every cycle would start new series; the last one's figure stands. */
        if (!(column->flags & COLUMN_KEY) || streq(column->name, "cycle"))
            continue;
        struct buf value = {0};
        grid_format_value(&value, json_get(figure, column->name), NULL);
        gauge_append_label(&labels, column->name, buf_text(&value));
        buf_free(&value);
    }
    *gauge_with_labels(families, buf_text(&name), "A measurement of the run.", buf_text(&labels)) =
        json_number(figure, measured->name, 0) * unit->factor;
    buf_free(&name);
    buf_free(&labels);
}

/* The figures exported are those by which runs are compared. */
static void add_table(struct map *families, const struct step_result *step,
                      const struct table_spec *table)
{
    for (const struct column_spec *column = table->columns; column->name; column++) {
        if (!column_is_compared(column))
            continue;
        const cJSON *figure;
        cJSON_ArrayForEach(figure, step->figures)
            if (figure_is_of(figure, table->name) && cJSON_IsNumber(json_get(figure, column->name)))
                add_figure(families, step, table, column, figure);
    }
}

/* By host, as a rank names another GPU in each run. */
static void add_slowest_gpus(struct map *families, const struct step_result *step)
{
    struct peer_groups groups = peer_groups_of(step);
    for (size_t i = 0; i < groups.count; i++) {
        const struct peer_group *group = groups.at[i];
        for (const struct gpu_figure *gpu = group->at; gpu < group->at + group->count; gpu++) {
            if (isnan(gpu->relative) || gpu->relative == 0)
                continue;
            double *least = gauge(families, "host_gpu_speed_ratio",
                                  "The speed of a host's slowest GPU, over its peers' median.",
                                  LABELS({"step", known_or(step->name, "")}, {"test", group->test},
                                         {"host", gpu->host}));
            *least = *least > 0 ? fmin(*least, gpu->relative) : gpu->relative;
        }
    }
    peer_groups_free(&groups);
}

static void add_steps(struct map *families, const struct result *status)
{
    RESULT_FOREACH_STEP(step, status) {
        *gauge(families, "step_outcome", "1 for each step's verdict, or else its state.",
               LABELS({"step", known_or(step->name, "")},
                      {"outcome", describe_step_outcome(step)})) = 1;
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            add_table(families, step, table);
        add_slowest_gpus(families, step);
    }
}

static void add_check(struct map *families, const struct result *status)
{
    add_workers(families, status);
    add_run(families, status);
    add_findings(families, status);
    add_steps(families, status);
}

void metrics_render(struct buf *out, const struct result *status)
{
    struct map families = {0};
    if (status->job) {
        job_metrics_add(&families, status);
    } else {
        add_check(&families, status);
        host_metrics_of_run(&families, status);
    }
    gauges_finish(out, &families);
}

void metrics_render_daemon(struct buf *out, const struct result *latest, const cJSON *jobs,
                           const struct fleet_status *fleet)
{
    struct map families = {0};
    /* The latest run is a job only where there has been no check. */
    const struct result idle = {.workers = latest->workers};
    add_check(&families, latest->job ? &idle : latest);
    host_metrics_of_fleet(&families, fleet);
    const cJSON *json;
    cJSON_ArrayForEach(json, jobs) {
        struct result job = result_from_json(json);
        if (job.job)
            job_metrics_add(&families, &job);
        result_free(&job);
    }
    gauges_finish(out, &families);
}
