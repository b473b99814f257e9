/* Max-min fair sharing. A collective splits its data evenly over its channels, so all flows of a
 * task keep the pace of the slowest, and leave to others what they cannot use.
 *
 * Each pass offers every flow an equal share of what is left of each link. A link none of whose
 * flows is offered less elsewhere is their bottleneck: their tasks are settled at that share. The
 * link with the smallest share always is one, so every pass settles some. */
#include "tests/sim/fabric_flows.h"

#include <math.h>
#include <stdlib.h>

static const double ROUNDING = 1e-9;

#define FOREACH_CROSSING(crossing, flows, task)                                     \
    for (const struct flow_crossing *crossing = (flows)->crossings + (task)->first; \
         crossing < (flows)->crossings + (task)->end; crossing++)

int flows_add_links(struct flows *flows, int count, double capacity)
{
    for (int i = 0; i < count; i++)
        ARRAY_PUSH(flows->links, flows->link_count)->capacity = capacity;
    return (int)flows->link_count - count;
}

void flows_add_task(struct flows *flows)
{
    struct flow_task *task = ARRAY_PUSH(flows->tasks, flows->task_count);
    task->first = task->end = flows->crossing_count;
}

void flows_cross(struct flows *flows, int link, int count)
{
    if (flows->crossing_count == flows->crossing_room) {
        flows->crossing_room = 2 * flows->crossing_room + 1024;
        flows->crossings =
            xreallocarray(flows->crossings, flows->crossing_room, sizeof *flows->crossings);
    }
    flows->crossings[flows->crossing_count++] = (struct flow_crossing){link, count};
    flows->tasks[flows->task_count - 1].end = flows->crossing_count;
    flows->links[link].left = flows->links[link].capacity;
    flows->links[link].flows += count;
    flows->links[link].least = INFINITY;
}

static void offer(struct flows *flows, struct flow_task *task)
{
    double pace = INFINITY;
    FOREACH_CROSSING(crossing, flows, task) {
        const struct flow_link *link = &flows->links[crossing->link];
        pace = MIN_OF(pace, link->left / link->flows);
    }
    FOREACH_CROSSING(crossing, flows, task) {
        struct flow_link *link = &flows->links[crossing->link];
        link->least = MIN_OF(link->least, pace);
    }
    task->pace = pace;
}

static bool has_bottleneck(const struct flows *flows, const struct flow_task *task)
{
    FOREACH_CROSSING(crossing, flows, task) {
        const struct flow_link *link = &flows->links[crossing->link];
        if (link->left <= link->least * link->flows * (1 + ROUNDING))
            return true;
    }
    return false;
}

static void end_pass(struct flows *flows, const struct flow_task *task, bool settled)
{
    FOREACH_CROSSING(crossing, flows, task) {
        struct flow_link *link = &flows->links[crossing->link];
        link->least = INFINITY;
        if (settled) {
            link->left -= task->pace * crossing->flows;
            link->flows -= crossing->flows;
        }
    }
}

void flows_share(struct flows *flows)
{
    struct {
        struct flow_task *task;
        bool settled;
    } *open = xcalloc(flows->task_count, sizeof *open);
    size_t count = 0;
    for (size_t i = 0; i < flows->task_count; i++)
        if (flows->tasks[i].first < flows->tasks[i].end)
            open[count++].task = &flows->tasks[i];
    while (count > 0) {
        for (size_t i = 0; i < count; i++)
            offer(flows, open[i].task);
        for (size_t i = 0; i < count; i++)
            open[i].settled = has_bottleneck(flows, open[i].task);
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            end_pass(flows, open[i].task, open[i].settled);
            if (!open[i].settled)
                open[kept++] = open[i];
        }
        count = kept;
    }
    free(open);
}

void flows_clear_tasks(struct flows *flows)
{
    flows->task_count = flows->crossing_count = 0;
}

void flows_free(struct flows *flows)
{
    free(flows->links);
    free(flows->tasks);
    free(flows->crossings);
    *flows = (struct flows){0};
}
