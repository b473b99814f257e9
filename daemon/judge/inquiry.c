#include "daemon/judge/inquiry.h"

#include <stdlib.h>

#include "daemon/judge/hearing.h"
#include "daemon/judge/rule.h"
#include "proto/util/map.h"

struct inquiry {
    const struct world *world;
    const struct plan *plan;
    struct findings *findings;
    cJSON *cures;    /* settings without which this cluster hangs */
    cJSON *finished; /* the descriptions of the steps before `step` */
    cJSON *outlines; /* and their outlines */
    size_t step;
    struct hearing *hearing;   /* of `step`; NULL until it starts */
    const struct round *round; /* under way, or NULL */
    int attempts_made;         /* at `step`, before the checkpoint */
};

static void drop_long_tables(cJSON *step)
{
    cJSON *figures = json_get(step, "figures"), *figure, *next;
    if (cJSON_GetArraySize(figures) <= RULE_LIVE_FIGURES)
        return;
    struct map sizes = {0};
    cJSON_ArrayForEach(figure, figures) {
        const char *table = json_text(figure, "table", "");
        if (!map_get_text(&sizes, table))
            map_put_text(&sizes, table, xcalloc(1, sizeof(size_t)));
        ++*(size_t *)map_get_text(&sizes, table);
    }
    for (figure = figures->child; figure; figure = next) {
        next = figure->next;
        if (*(size_t *)map_get_text(&sizes, json_text(figure, "table", "")) > RULE_LIVE_FIGURES)
            cJSON_Delete(cJSON_DetachItemViaPointer(figures, figure));
    }
    map_clear(&sizes, free);
}

/* Takes the description over. */
static void add_finished(struct inquiry *inquiry, cJSON *step)
{
    json_add(inquiry->finished, NULL, step);
    drop_long_tables(json_add(inquiry->outlines, NULL, json_copy(step)));
}

static void restore(struct inquiry *inquiry, const cJSON *checkpoint)
{
    const cJSON *item;
    const cJSON *steps = json_get(checkpoint, "steps");
    cJSON_ArrayForEach(item, steps) {
        if (inquiry->step == inquiry->plan->step_count)
            break;
        add_finished(inquiry, json_copy(item));
        inquiry->step++;
    }
    const cJSON *cures = json_get(checkpoint, "cures");
    cJSON_ArrayForEach(item, cures)
        if (item->string)
            json_set(inquiry->cures, item->string, json_copy(item));
    inquiry->attempts_made = json_int(checkpoint, "attempts", 0);
    findings_restore(inquiry->findings, json_get(checkpoint, "findings"));
}

struct inquiry *inquiry_create(const struct world *world, const struct plan *plan,
                               const cJSON *checkpoint)
{
    struct inquiry *inquiry = xcalloc(1, sizeof *inquiry);
    inquiry->world = world;
    inquiry->plan = plan;
    inquiry->findings = findings_create(world);
    inquiry->cures = json_object();
    inquiry->finished = json_array();
    inquiry->outlines = json_array();
    if (checkpoint)
        restore(inquiry, checkpoint);
    return inquiry;
}

void inquiry_destroy(struct inquiry *inquiry)
{
    if (!inquiry)
        return;
    hearing_destroy(inquiry->hearing);
    findings_destroy(inquiry->findings);
    cJSON_Delete(inquiry->cures);
    cJSON_Delete(inquiry->finished);
    cJSON_Delete(inquiry->outlines);
    free(inquiry);
}

static void add_units(const struct probe_spec *probe, cJSON *units)
{
    for (const struct table_spec *table = probe->tables; table && table->name; table++) {
        if (table->source != TABLE_FIGURES)
            continue;
        for (const struct column_spec *column = table->columns; column->name; column++)
            if (column->unit && !json_get(units, column->name))
                json_add_text(units, column->name, column->unit);
    }
}

/* `hearing` is NULL for a step that has not started. */
static cJSON *describe_step(const struct step *step, const char *state,
                            const struct hearing *hearing)
{
    cJSON *description = json_object();
    json_add_text(description, "name", step->name);
    json_add_text(description, "probe", step->probe->name);
    json_add_text(description, "state", state);
    if (hearing) {
        hearing_describe(hearing, description);
    } else {
        json_add_text(description, "verdict", NULL);
        json_add_text(description, "reason", NULL);
        json_add_integer(description, "rows", 0);
        json_add_array(description, "figures");
    }
    add_units(step->probe, json_add_object(description, "units"));
    return description;
}

static void finish_step(struct inquiry *inquiry)
{
    const struct step *step = &inquiry->plan->steps[inquiry->step++];
    add_finished(inquiry, describe_step(step, "done", inquiry->hearing));
    hearing_destroy(inquiry->hearing);
    inquiry->hearing = NULL;
    inquiry->attempts_made = 0;
    findings_begin_step(inquiry->findings, NULL);
}

const struct round *inquiry_next_round(struct inquiry *inquiry)
{
    inquiry->round = NULL;
    while (inquiry->step < inquiry->plan->step_count) {
        if (!inquiry->hearing) {
            const struct step *step = &inquiry->plan->steps[inquiry->step];
            findings_begin_step(inquiry->findings, step->name);
            inquiry->hearing = hearing_create(inquiry->world, step, inquiry->findings,
                                              inquiry->cures, inquiry->attempts_made);
        }
        struct round *round = hearing_next_round(inquiry->hearing);
        if (round) {
            round->step = inquiry->step;
            inquiry->round = round;
            break;
        }
        finish_step(inquiry);
    }
    return inquiry->round;
}

static bool is_under_way(const struct inquiry *inquiry, size_t task)
{
    return inquiry->round && task < inquiry->round->task_count;
}

void inquiry_row(struct inquiry *inquiry, size_t task, int rank, const char *table,
                 const cJSON *data)
{
    if (is_under_way(inquiry, task) && !streq(table, "log") &&
        ranks_find(&inquiry->round->tasks[task].ranks, rank) >= 0)
        hearing_row(inquiry->hearing, task, rank, table, data);
}

void inquiry_task_ended(struct inquiry *inquiry, size_t task, const struct task_outcome *outcome)
{
    if (is_under_way(inquiry, task))
        hearing_task_ended(inquiry->hearing, task, outcome);
}

void inquiry_inventory(struct inquiry *inquiry, const int *ranks, size_t count,
                       const cJSON *inventory)
{
    const cJSON *devices = json_get(inventory, "devices");
    const cJSON *device = devices ? devices->child : NULL;
    for (size_t i = 0; i < count && device; i++, device = device->next)
        findings_learn_endpoint(inquiry->findings, ranks[i], json_text(device, "uuid", NULL),
                                json_text(device, "pci", NULL),
                                json_text(device, "interface", NULL));
}

cJSON *inquiry_checkpoint(const struct inquiry *inquiry)
{
    cJSON *checkpoint = json_object();
    json_add(checkpoint, "steps", json_copy(inquiry->finished));
    json_add(checkpoint, "cures", json_copy(inquiry->cures));
    json_add(checkpoint, "findings", findings_save(inquiry->findings));
    json_add_integer(checkpoint, "attempts",
                     inquiry->hearing ? hearing_attempts(inquiry->hearing)
                                      : inquiry->attempts_made);
    return checkpoint;
}

static void describe(const struct inquiry *inquiry, const cJSON *finished, cJSON *result)
{
    cJSON *steps = json_add(result, "steps", json_copy(finished));
    for (size_t i = inquiry->step; i < inquiry->plan->step_count; i++) {
        const struct hearing *hearing = i == inquiry->step ? inquiry->hearing : NULL;
        json_add(steps, NULL,
                 describe_step(&inquiry->plan->steps[i], hearing ? "running" : "pending", hearing));
    }
    findings_describe(inquiry->findings, result);
}

void inquiry_describe(const struct inquiry *inquiry, cJSON *result)
{
    describe(inquiry, inquiry->finished, result);
}

void inquiry_outline(const struct inquiry *inquiry, cJSON *result)
{
    describe(inquiry, inquiry->outlines, result);
    drop_long_tables(cJSON_GetArrayItem(json_get(result, "steps"), (int)inquiry->step));
}
