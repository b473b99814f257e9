/* Adds a sweep's rows up by line, by group and by rank, and holds them to the step's floors. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/underspeed.h"
#include "daemon/rules/collective_lines.h"
#include "daemon/rules/rules.h"
#include "proto/util/map.h"
#include "proto/util/speed.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum {
    /* An endless sweep keeps its latest lines as figures; the rows have them all. */
    MOST_LINES = SWEEP_MAX_SIZES,
    /* Beyond this many, the figures only have each group's best. */
    MOST_GROUP_LINES = 4096,
    MOST_GROUPS_NAMED = 8,
};

struct sweep_group {
    size_t index;
    int colour, size;
    double bus_factor;
    struct ranks ranks;
    double best_busbw, best_bytes, most_bytes;
    double create, first_use;
    struct strings transports, interfaces;
};

struct sweep_rank {
    struct sweep_group *group; /* NULL until the rank has introduced itself */
    int pid, device, nccl_version;
    char pci[24], model[64];
    int64_t max_bytes, next_line;
    double best_busbw, best_p50, create, first_use;
    bool ran_own_kernel, ran_library;
    char *transport, *interface; /* NULL until it has finished */
};

struct collective_totals {
    struct sweep_rank *members; /* in task order */
    size_t member_count, joined, finished;
    struct map groups; /* by colour */
    struct map lines;  /* by number, oldest first */
    int64_t line_count;
    enum average average;
    double busbw_sum, busbw_count; /* over the finished lines, in and out of place */
};

static void join(struct collective_totals *totals, const struct rule_context *context,
                 struct sweep_rank *member, int rank, const cJSON *row)
{
    int colour = json_int(row, "group", 0);
    struct sweep_group *group = map_get(&totals->groups, &colour, sizeof colour);
    if (!group) {
        int op = name_index(collective_op_names, json_text(context->step->params, "op", ""));
        group = xcalloc(1, sizeof *group);
        group->index = map_count(&totals->groups);
        group->colour = colour;
        group->size = MAX_OF(json_int(row, "group_size", 1), 1);
        group->bus_factor = collective_bus_factor(op, group->size);
        map_put(&totals->groups, &colour, sizeof colour, group);
    }
    ranks_add(&group->ranks, rank);
    *member = (struct sweep_rank){
        .group = group,
        .pid = json_int(row, "pid", 0),
        .device = json_int(row, "device", 0),
        .nccl_version = json_int(row, "nccl_version", 0),
        .max_bytes = json_integer(row, "max_bytes", 0),
        .best_p50 = NAN,
    };
    text_copy(member->pci, sizeof member->pci, json_text(row, "pci", ""));
    text_copy(member->model, sizeof member->model, json_text(row, "model", ""));
    totals->joined++;
}

static struct sweep_line *find_line(struct collective_totals *totals, int64_t number)
{
    if (number < totals->line_count)
        return map_get(&totals->lines, &number, sizeof number);
    int64_t oldest = number - MOST_LINES;
    line_destroy(map_remove(&totals->lines, &oldest, sizeof oldest));
    struct sweep_line *line = line_create(number);
    map_put(&totals->lines, &number, sizeof number, line);
    totals->line_count++;
    return line;
}

static void close_line(struct collective_totals *totals, struct sweep_line *line)
{
    MAP_FOREACH(entry, &totals->groups) {
        struct sweep_group *group = map_value(entry);
        double bytes = line->groups[group->index].bytes;
        double busbw = speed_of(bytes, line_best_time(line, group->index)) * group->bus_factor;
        if (busbw >= group->best_busbw && isfinite(busbw)) {
            group->best_busbw = busbw;
            group->best_bytes = bytes;
        }
        if (isfinite(busbw))
            group->most_bytes = fmax(group->most_bytes, bytes);
    }
    for (size_t i = 0; i < COUNT_OF(line->halves) && line->halves[i].reports; i++) {
        totals->busbw_sum += line_busbw(line, i, totals->average);
        totals->busbw_count++;
    }
    size_t groups = map_count(&totals->groups);
    if (groups == 1 || (size_t)(line->number + 1) * groups > MOST_GROUP_LINES)
        line_forget_groups(line);
}

/* A rank's lines come in order, which also keeps a confused one from counting twice. */
static void add_line(struct collective_totals *totals, struct sweep_rank *member, int rank,
                     const cJSON *row)
{
    if (json_integer(row, "line", -1) != member->next_line)
        return;
    member->best_busbw = fmax(member->best_busbw, fmax(json_number(row, "busbw", 0),
                                                       json_number(row, "in_place_busbw", 0)));
    member->best_p50 = fmin(member->best_p50, json_number(row, "p50", NAN));
    bool own = name_index(kernel_names, json_text(row, "kernel", "")) > KERNEL_LIBRARY;
    member->ran_own_kernel |= own;
    member->ran_library |= !own;
    struct sweep_line *line = find_line(totals, member->next_line++);
    if (!line)
        return;
    line_add(line, rank, member->group->index, member->group->bus_factor, row);
    if (line->reports == totals->member_count)
        close_line(totals, line);
}

/* Adds each item of a list such as "P2P/CUMEM,NET/IB" that is not there yet. */
static void collect(struct strings *seen, const char *list)
{
    while (*list) {
        size_t length = strcspn(list, ",");
        char *item = xstrndup(list, length);
        if (length && !strings_contain(seen, item))
            strings_add(seen, item);
        free(item);
        list += length + (list[length] == ',');
    }
}

/* A rank reports what NCCL chose, even if NCCL carried nothing but the barriers. */
static void name_carriers(struct sweep_rank *member, const cJSON *row)
{
    bool library = member->ran_library || !member->ran_own_kernel;
    const char *ours = member->ran_own_kernel ? "peer memory" : "";
    const char *theirs = library ? json_text(row, "transport", "") : "";
    member->transport = xasprintf("%s%s%s", ours, *ours && *theirs ? "," : "", theirs);
    member->interface = xstrdup(library ? json_text(row, "interface", "") : "");
}

static void finish(struct collective_totals *totals, struct sweep_rank *member, const cJSON *row)
{
    struct sweep_group *group = member->group;
    member->create = json_number(row, "create", NAN);
    member->first_use = json_number(row, "first_use", NAN);
    name_carriers(member, row);
    group->create = fmax(group->create, member->create);
    group->first_use = fmax(group->first_use, member->first_use);
    collect(&group->transports, member->transport);
    collect(&group->interfaces, member->interface);
    totals->finished++;
}

static void take_row(void *state, const struct rule_context *context, int rank, const char *table,
                     const cJSON *row)
{
    struct collective_totals *totals = state;
    int position = ranks_find(context->ranks, rank);
    if (position < 0)
        return;
    if (!totals->members) {
        totals->average =
            name_index(average_names, json_text(context->step->params, "average", "mean"));
        totals->member_count = context->ranks->count;
        totals->members = xcalloc(totals->member_count, sizeof *totals->members);
    }
    struct sweep_rank *member = &totals->members[position];
    if (streq(table, "collective_members") && !member->group)
        join(totals, context, member, rank, row);
    else if (streq(table, "collective") && member->group)
        add_line(totals, member, rank, row);
    else if (streq(table, "collective_setup") && member->group && !member->transport)
        finish(totals, member, row);
}

static void add_list(cJSON *figure, const char *key, const struct strings *items)
{
    struct buf text = {0};
    for (size_t i = 0; i < items->count; i++)
        buf_printf(&text, "%s%s", i ? "," : "", items->at[i]);
    json_add_text(figure, key, buf_text(&text));
    buf_free(&text);
}

/* The group that the member is the lowest rank of, or NULL: rank order is the groups' order. */
static const struct sweep_group *group_led_by(const struct collective_totals *totals,
                                              const struct rule_context *context, size_t position)
{
    const struct sweep_group *group = totals->members[position].group;
    return group && group->ranks.at[0] == context->ranks->at[position] ? group : NULL;
}

/* The bus bandwidth of other calls, and of our own kernels, is no ring's. */
static bool runs_as_ring(const struct step *step)
{
    int op = name_index(collective_op_names, json_text(step->params, "op", ""));
    return (op == OP_ALL_REDUCE || op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER) &&
           name_index(kernel_names, json_text(step->params, "kernel", "")) == KERNEL_LIBRARY;
}

/* Its best speed stands for that at its largest size, where noise may have hidden it. */
static struct ring_speed speed_of_group(const struct step *step, const struct sweep_group *group)
{
    struct ring_speed speed = {json_text(step->params, "op", ""), &group->ranks, group->most_bytes,
                               group->best_busbw, step->env};
    for (size_t i = 0; i < group->transports.count; i++)
        ring_speed_add_transport(&speed, group->transports.at[i]);
    return speed;
}

/* NaN if there is none. */
static double predict(const struct rule_context *context, const struct sweep_group *group)
{
    struct ring_speed speed = speed_of_group(context->step, group);
    double busbw =
        runs_as_ring(context->step) ? underspeed_predict(context->cluster, &speed).busbw : 0;
    return busbw > 0 ? busbw : NAN;
}

static void describe_group(const struct collective_totals *totals,
                           const struct rule_context *context, const struct sweep_group *group,
                           cJSON *figures)
{
    struct buf ranks = {0};
    ranks_format(&ranks, &group->ranks);
    cJSON *figure = table_add_figure(figures, "collective_groups");
    json_add_integer(figure, "group", group->colour);
    json_add_text(figure, "ranks", buf_text(&ranks));
    json_add_integer(figure, "size", group->size);
    speed_add_rounded(figure, "best_busbw", group->best_busbw);
    json_add_number(figure, "best_bytes", group->best_bytes);
    speed_add_rounded(figure, "create", group->create);
    speed_add_rounded(figure, "first_use", group->first_use);
    add_list(figure, "transport", &group->transports);
    add_list(figure, "interface", &group->interfaces);
    speed_add_rounded(figure, "predicted_busbw", predict(context, group));
    buf_free(&ranks);

    MAP_FOREACH(entry, &totals->lines) {
        const struct sweep_line *line = map_value(entry);
        if (line->reports < totals->member_count || !line->groups)
            break;
        figure = table_add_figure(figures, "collective_group_sizes");
        json_add_integer(figure, "group", group->colour);
        line_describe_group(line, group->index, group->bus_factor, figure);
    }
}

static void describe_member(const struct sweep_rank *member, const struct cluster *cluster,
                            int rank, cJSON *figures)
{
    cJSON *figure = table_add_figure(figures, "collective_ranks");
    json_add_integer(figure, "rank", rank);
    json_add_text(figure, "host", cluster->parts[cluster->ranks[rank].host].name);
    json_add_integer(figure, "group", member->group->colour);
    json_add_integer(figure, "pid", member->pid);
    json_add_integer(figure, "device", member->device);
    json_add_text(figure, "pci", member->pci);
    json_add_text(figure, "model", member->model);
    json_add_integer(figure, "nccl_version", member->nccl_version);
    json_add_integer(figure, "max_bytes", member->max_bytes);
    if (!member->transport)
        return;
    speed_add_rounded(figure, "best_busbw", member->best_busbw);
    speed_add_rounded(figure, "best_p50", member->best_p50);
    speed_add_rounded(figure, "create", member->create);
    speed_add_rounded(figure, "first_use", member->first_use);
    json_add_text(figure, "transport", member->transport);
    json_add_text(figure, "interface", member->interface);
}

/* Nothing is shown until every rank has had its say in it. */
static void describe(void *state, const struct rule_context *context, cJSON *figures)
{
    const struct collective_totals *totals = state;
    if (!totals->members)
        return;
    bool finished = totals->finished == totals->member_count;
    double predicted = finished ? predict(context, totals->members->group) : NAN;
    MAP_FOREACH(entry, &totals->lines) {
        const struct sweep_line *line = map_value(entry);
        if (line->reports != totals->member_count)
            continue;
        cJSON *figure = table_add_figure(figures, "collective_summary");
        line_describe(line, totals->average, figure);
        speed_add_rounded(figure, "predicted_busbw", predicted);
    }
    for (size_t i = 0; finished && i < totals->member_count; i++) {
        const struct sweep_group *group = group_led_by(totals, context, i);
        if (group)
            describe_group(totals, context, group, figures);
    }
    size_t ready = totals->member_count > RULE_LIVE_FIGURES ? totals->finished : totals->joined;
    for (size_t i = 0; ready == totals->member_count && i < totals->member_count; i++)
        describe_member(&totals->members[i], context->cluster, context->ranks->at[i], figures);
}

static void name_slow_group(struct buf *evidence, const struct sweep_group *group)
{
    char size[UNITS_TEXT_SIZE];
    ranks_name(evidence, &group->ranks);
    buf_printf(evidence, " reached %.4g GB/s (at %s)", group->best_busbw,
               units_format_bytes((int64_t)fmin(fmax(group->best_bytes, 0), 1e18), size));
}

/* A floor says that something is slow, not who: nobody is accused. */
static void add_regression(struct findings *findings, const char *evidence)
{
    findings_add(findings,
                 &(struct finding_draft){
                     .kind = FINDING_REGRESSION,
                     .severity = SEVERITY_FAIL,
                     .scope = SCOPE_JOB,
                     .advice = "Check the transport in this step's results, and that its "
                               "sizes are large enough. Use pgctl run locate to find a slow "
                               "host or path.",
                 },
                 "%s", evidence);
}

static void check_groups(const struct collective_totals *totals, const struct rule_context *context,
                         struct findings *findings)
{
    double least = json_number(context->step->params, "min_busbw", 0);
    struct buf evidence = {0};
    buf_printf(&evidence, "the floor for the busbw of %s is %g GB/s, but at best ",
               json_text(context->step->params, "op", ""), least);
    size_t slow = 0;
    for (size_t i = 0; i < totals->member_count; i++) {
        const struct sweep_group *group = group_led_by(totals, context, i);
        if (!group || group->best_busbw >= least || ++slow > MOST_GROUPS_NAMED)
            continue;
        buf_puts(&evidence, slow > 1 ? "; " : "");
        name_slow_group(&evidence, group);
    }
    if (slow > MOST_GROUPS_NAMED)
        buf_printf(&evidence, "; %zu more groups are below it", slow - MOST_GROUPS_NAMED);
    if (slow)
        add_regression(findings, buf_text(&evidence));
    buf_free(&evidence);
}

/* Everyone is slow only if the group that comes closest to its prediction is. A GPU that may be
 * another job's is not ours to fill. */
static void check_prediction(const struct collective_totals *totals,
                             const struct rule_context *context, struct findings *findings)
{
    struct ring_speed closest = {0};
    double best = 0;
    if (!runs_as_ring(context->step) || context->allow_busy ||
        totals->finished < totals->member_count)
        return;
    MAP_FOREACH(entry, &totals->groups) {
        struct ring_speed speed = speed_of_group(context->step, map_value(entry));
        double fraction = underspeed_fraction(context->cluster, &speed);
        if (fraction > best) {
            best = fraction;
            closest = speed;
        }
    }
    if (closest.ranks)
        underspeed_report(&closest, findings);
}

static void conclude(void *state, const struct rule_context *context, struct findings *findings)
{
    const struct collective_totals *totals = state;
    check_groups(totals, context, findings);
    check_prediction(totals, context, findings);

    double least = json_number(context->step->params, "min_avg_busbw", 0);
    double mean = totals->busbw_sum / fmax(totals->busbw_count, 1);
    if (mean >= least)
        return;
    char *evidence =
        xasprintf("the floor for the mean busbw of %s is %g GB/s, but it was %.4g GB/s",
                  json_text(context->step->params, "op", ""), least, mean);
    add_regression(findings, evidence);
    free(evidence);
}

static void release_group(void *value)
{
    struct sweep_group *group = value;
    ranks_free(&group->ranks);
    strings_free(&group->transports);
    strings_free(&group->interfaces);
    free(group);
}

static void release_line(void *line)
{
    line_destroy(line);
}

static void release(void *state)
{
    struct collective_totals *totals = state;
    for (size_t i = 0; i < totals->member_count; i++) {
        free(totals->members[i].transport);
        free(totals->members[i].interface);
    }
    free(totals->members);
    map_clear(&totals->groups, release_group);
    map_clear(&totals->lines, release_line);
}

const struct rule collective_rule = {
    .probe = &collective_spec,
    .state_size = sizeof(struct collective_totals),
    .row = take_row,
    .figures = describe,
    .conclude = conclude,
    .release = release,
};
