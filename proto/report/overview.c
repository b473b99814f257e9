#include "proto/report/overview.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/report/injections.h"
#include "proto/report/omissions.h"
#include "proto/util/map.h"

static void add_hosts_fact(struct grid *grid, const char *name, const struct strings *hosts)
{
    struct buf text = {0};
    hostlist_format(&text, hosts);
    grid_take_fact(grid, name, &text);
}

static void add_what_to_do(struct grid *grid, const struct result *result)
{
    struct buf exclude = {0}, avoid = {0};
    hostlist_format(&exclude, &result->exclude);
    hostlist_format(&avoid, &result->avoid);
    /* The first release excluded hosts without proof. */
    bool proved = false, drill = result->injected_count > 0;
    for (size_t i = 0; i < result->findings.count; i++)
        proved |= result->findings.at[i].confirmed;
    if (exclude.length > 0) {
        const char *advice = result->exclude.count == 1 ? " (drain it)" : " (drain them)";
        if (drill)
            advice = " (if this were no drill)";
        grid_add(grid, "Exclude");
        strings_addf(&grid->cells, "%s%s", buf_text(&exclude), proved ? advice : "");
    }
    if (avoid.length > 0 && !streq(buf_text(&avoid), buf_text(&exclude))) {
        grid_add(grid, "Avoid");
        strings_addf(&grid->cells, "%s (%s)", buf_text(&avoid),
                     drill ? "if this were no drill" : "start the next job elsewhere");
    }
    buf_free(&exclude);
    buf_free(&avoid);
}

static void add_injected(struct grid *grid, const struct result *result)
{
    struct injections injections = injections_list(result);
    struct buf text = {0};
    for (size_t i = 0; i < injections.count; i++) {
        const struct injection *injection = &injections.at[i];
        buf_printf(&text, "%s%s", i > 0 ? "; " : "", injection->fault);
        if (!injection->unplaced)
            buf_puts(&text, injection->hosts.count > 0 ? " on " : " on no host");
        hostlist_format(&text, &injection->hosts);
    }
    grid_take_fact(grid, "Injected", &text);
    injections_free(&injections);
}

static void add_omissions(struct grid *grid, const struct result *result)
{
    struct strings omissions = {0};
    omissions_list(result, &omissions);
    for (size_t i = 0; i < omissions.count; i++)
        grid_add_fact(grid, "Left out", omissions.at[i]);
    strings_free(&omissions);
}

static void add_job_facts(struct grid *grid, const struct job_figures *watch)
{
    grid_add_fact(grid, "User", known_or(watch->user, ""));
    if (watch->exit_status >= 0) {
        grid_add(grid, "Exit status");
        grid_add_count(grid, watch->exit_status);
    }
}

void overview_exceptions(struct grid *grid, const struct result *result)
{
    add_what_to_do(grid, result);
    add_hosts_fact(grid, result->job ? "Not seen" : "Untested", &result->untested);
    add_injected(grid, result);
    add_omissions(grid, result);
}

void overview_facts(struct grid *grid, const struct result *result)
{
    grid_begin_facts(grid);
    grid_add_fact(grid, "Note", known_or(result->note, ""));
    grid_add_fact(grid, "Run", known_or(result->run, ""));
    grid_add_fact(grid, "Started", known_or(result->started, ""));
    struct buf text = {0};
    if (describe_seconds_taken(result) >= 0)
        describe_seconds(&text, describe_seconds_taken(result));
    grid_take_fact(grid, result->ended ? "Took" : "Elapsed", &text);
    add_hosts_fact(grid, result->job ? "Hosts" : "Tested", &result->tested);
    if (result->watch)
        add_job_facts(grid, result->watch);
    overview_exceptions(grid, result);
}

/* What a watched job's finding may have attached. */
static void add_details(struct grid *grid, const struct finding *finding)
{
    static const struct {
        const char *key, *name;
    } texts[] = {
        {"communicator", "Communicator"},
        {"process", "Process"},
        {"xids", "Xids"},
        {"counters", "Counters"},
    };
    if (finding->kind == FINDING_STRAGGLER)
        grid_add_fact(grid, "Cause", known_or(finding->cause, ""));
    struct buf cost = {0};
    describe_share(&cost, json_number(finding->details, "cost", NAN));
    buf_puts(&cost, cost.length ? " of the job's time" : "");
    grid_take_fact(grid, "Cost", &cost);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        grid_add_fact(grid, texts[i].name, json_text(finding->details, texts[i].key, ""));
}

void overview_consequences(struct grid *grid, const struct finding *finding)
{
    grid_begin_facts(grid);
    add_details(grid, finding);
    add_hosts_fact(grid, "Hosts affected", &finding->affected);
    struct buf waiting = {0};
    ranks_format(&waiting, &finding->waiting);
    bool corrupt = finding->kind == FINDING_CORRUPT;
    grid_take_fact(grid, corrupt ? "Ranks that got wrong data" : "Ranks kept waiting", &waiting);
    grid_add_fact(grid, "Advice", finding->advice);
}

void overview_steps(struct grid *grid, const struct result *result)
{
    grid_add_column(grid, "step", NULL, false);
    grid_add_column(grid, "outcome", NULL, false);
    grid_add_column(grid, "sensitivity", NULL, true);
    grid_add_column(grid, "reason", NULL, false);
    RESULT_FOREACH_STEP(step, result) {
        grid_add(grid, known_or(step->name, "?"));
        bool unreached = result->verdict != VERDICT_NONE && step->verdict == VERDICT_NONE &&
                         step->state == STEP_PENDING;
        grid_add(grid, unreached ? "not run" : describe_step_outcome(step));
        struct buf sensitivity = {0};
        describe_sensitivity(&sensitivity, step->sensitivity);
        grid_take(grid, &sensitivity);
        grid_add(grid, known_or(step->reason, ""));
    }
    grid_drop_empty_columns(grid);
}

/* A row of a table, for all the hosts that have the same values in it. */
struct shared_row {
    struct strings traits;
    struct map hosts;
    int64_t ranks;
    int urgency;
    size_t arrival;
};

struct shared_rows {
    struct map by_traits;
    struct shared_row **at;
    size_t count;
};

/* Takes `traits` over. */
static struct shared_row *rows_join(struct shared_rows *rows, struct strings *traits,
                                    const char *host)
{
    struct buf key = {0};
    for (size_t i = 0; i < traits->count; i++)
        buf_append(&key, traits->at[i], strlen(traits->at[i]) + 1);
    struct shared_row *row = map_get(&rows->by_traits, key.data, key.length);
    if (row) {
        strings_free(traits);
    } else {
        row = xcalloc(1, sizeof *row);
        *row = (struct shared_row){.traits = *traits, .arrival = rows->count};
        map_put(&rows->by_traits, key.data, key.length, row);
        *ARRAY_PUSH(rows->at, rows->count) = row;
    }
    buf_free(&key);
    map_put_text(&row->hosts, host, row);
    return row;
}

static int compare_rows(const void *left, const void *right)
{
    const struct shared_row *a = *(struct shared_row *const *)left,
                            *b = *(struct shared_row *const *)right;
    if (a->urgency != b->urgency)
        return a->urgency > b->urgency ? -1 : 1;
    if (map_count(&a->hosts) != map_count(&b->hosts))
        return map_count(&a->hosts) < map_count(&b->hosts) ? -1 : 1;
    return a->arrival < b->arrival ? -1 : 1;
}

/* Adds each to the grid (hosts, ranks, then its traits), and frees them all. */
static void rows_finish(struct shared_rows *rows, struct grid *grid)
{
    if (rows->count > 0)
        qsort(rows->at, rows->count, sizeof(struct shared_row *), compare_rows);
    for (size_t i = 0; i < rows->count; i++) {
        struct shared_row *row = rows->at[i];
        struct strings names = {0};
        MAP_FOREACH(entry, &row->hosts)
            strings_add(&names, map_key(entry, NULL));
        struct buf hosts = {0};
        hostlist_format(&hosts, &names);
        grid_take(grid, &hosts);
        grid_add_count(grid, row->ranks);
        for (size_t trait = 0; trait < row->traits.count; trait++)
            grid_add(grid, row->traits.at[trait]);
        strings_free(&names);
        strings_free(&row->traits);
        map_clear(&row->hosts, NULL);
        free(row);
    }
    map_clear(&rows->by_traits, NULL);
    free(rows->at);
    grid_drop_empty_columns(grid);
}

static void add_host_columns(struct grid *grid, const char *const *traits)
{
    grid_add_column(grid, "hosts", NULL, false);
    grid_add_column(grid, "ranks", NULL, true);
    for (; *traits; traits++)
        grid_add_column(grid, *traits, NULL, false);
}

static int worker_urgency(const char *state)
{
    if (streq(state, "idle"))
        return 0;
    return streq(state, "running") ? 1 : 2;
}

void overview_workers(struct grid *grid, const struct result *status)
{
    add_host_columns(grid, (const char *const[]){"state", "backend", "detail", NULL});
    struct shared_rows rows = {0};
    const cJSON *worker;
    cJSON_ArrayForEach(worker, status->workers) {
        const char *state = json_text(worker, "state", "?");
        struct strings traits = {0};
        strings_add(&traits, state);
        strings_add(&traits, json_text(worker, "backend", ""));
        strings_add(&traits, json_text(worker, "error", json_text(worker, "phase", "")));
        struct shared_row *row = rows_join(&rows, &traits, json_text(worker, "host", "?"));
        row->ranks += json_int(worker, "ranks", 0);
        row->urgency = worker_urgency(state);
    }
    rows_finish(&rows, grid);
}

static void add_trait(struct strings *traits, const cJSON *value)
{
    struct buf text = {0};
    grid_format_value(&text, value, NULL);
    strings_add(traits, buf_text(&text));
    buf_free(&text);
}

void overview_inventory(struct grid *grid, const struct result *result)
{
    add_host_columns(grid,
                     (const char *const[]){"device", "driver", "CUDA", "NCCL", "kernel", NULL});
    struct shared_rows rows = {0};
    const cJSON *worker;
    cJSON_ArrayForEach(worker, result->inventory) {
        struct strings traits = {0};
        add_trait(&traits, json_get(cJSON_GetArrayItem(json_get(worker, "devices"), 0), "name"));
        add_trait(&traits, json_get(worker, "driver"));
        add_trait(&traits, json_get(worker, "cuda"));
        add_trait(&traits, json_get(json_get(worker, "nccl"), "version"));
        add_trait(&traits, json_get(worker, "kernel"));
        struct shared_row *row = rows_join(&rows, &traits, json_text(worker, "host", "?"));
        row->ranks += cJSON_GetArraySize(json_get(worker, "ranks"));
    }
    rows_finish(&rows, grid);
}

void overview_devices(struct grid *grid, const struct result *result)
{
    static const char *const columns[] = {"rank", "host", "ordinal", "name",
                                          "uuid", "pci",  "serial",  "interface"};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(grid, columns[i], NULL, false);
    const cJSON *worker;
    cJSON_ArrayForEach(worker, result->inventory) {
        const cJSON *rank = cJSON_GetArrayItem(json_get(worker, "ranks"), 0);
        const cJSON *device;
        cJSON_ArrayForEach(device, json_get(worker, "devices")) {
            cJSON *context = json_object();
            json_add_text(context, "host", json_text(worker, "host", "?"));
            if (rank) {
                json_add(context, "rank", json_copy(rank));
                rank = rank->next;
            }
            grid_add_table_row(grid, device, context);
            cJSON_Delete(context);
        }
    }
    grid_drop_empty_columns(grid);
}

const struct table_spec *overview_step_tables(const struct step_result *step)
{
    static const struct table_spec none[1];
    if (streq(step->probe, WATCH_STEP))
        return job_tables;
    const struct probe_spec *probe = catalog_find(known_or(step->probe, ""));
    return probe && probe->tables ? probe->tables : none;
}

void overview_visit_figures(const struct result *result, const struct step_result *step,
                            const struct table_spec *table, figure_visitor *visit, void *arg)
{
    if (result->watch && streq(step->probe, WATCH_STEP))
        job_table_visit(result->watch, table, visit, arg);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        if (figure_is_of(figure, table->name))
            visit(arg, figure);
}

const char *overview_unit_of(const cJSON *figure, const struct column_spec *column)
{
    return column->unit ? column->unit : json_text(figure, "unit", NULL);
}

struct ranked_figure {
    const cJSON *figure;
    double merit;
};

static int compare_merit(const void *left, const void *right)
{
    const struct ranked_figure *a = left, *b = right;
    return (a->merit > b->merit) - (a->merit < b->merit);
}

/* The column by which a table of hosts or ranks says who is slow; NULL for any other table. */
static const struct column_spec *merit_column(const struct table_spec *table)
{
    const struct column_spec *merit = NULL;
    bool of_parts = false;
    for (const struct column_spec *column = table->columns; column->name; column++) {
        of_parts |= starts_with(column->name, "host") || streq(column->name, "rank");
        if (!merit && column_is_compared(column))
            merit = column;
    }
    return of_parts ? merit : NULL;
}

static double merit_of(const cJSON *figure, const struct column_spec *column)
{
    if (column->flags & COLUMN_HIGHER_BETTER)
        return json_number(figure, column->name, -INFINITY);
    return -json_number(figure, column->name, INFINITY);
}

void overview_figures(struct grid *grid, const struct step_result *step,
                      const struct table_spec *table, size_t limit)
{
    const struct column_spec *merit = merit_column(table);
    struct ranked_figure *figures = NULL;
    size_t count = 0;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        if (figure_is_of(figure, table->name))
            *ARRAY_PUSH(figures, count) =
                (struct ranked_figure){figure, merit ? merit_of(figure, merit) : 0};
    if (merit && count > limit)
        qsort(figures, count, sizeof *figures, compare_merit);

    grid_add_table_columns(grid, table, COLUMN_SHOWN);
    for (size_t i = 0; i < count && i < limit; i++)
        grid_add_table_row(grid, figures[i].figure, NULL);
    grid->omitted = count - MIN_OF(count, limit);
    grid_drop_empty_columns(grid);
    free(figures);
}
