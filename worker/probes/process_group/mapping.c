/* Which device each rank has, and that three overlapping groupings reduce independently. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "worker/probes/probes.h"

enum {
    MEMBERS_SPELLED_OUT = 32
};

/* One of this rank's groups, whose members are evenly spaced. */
struct grouping {
    struct group *group;
    int step;
    double sum;
};

static int member(const struct grouping *grouping, int number)
{
    return group_first_member(grouping->group) + number * grouping->step;
}

/* Members `first`, `first + step` and so on, below `end`. */
static int make_group(struct probe_context *context, int first, int step, int end,
                      struct grouping *grouping, struct error *err)
{
    struct ranks members = {0};
    for (int rank = first; rank < MIN_OF(end, context->size); rank += step)
        ranks_add(&members, rank);
    *grouping = (struct grouping){group_create(context->pg, &members, NULL, err), step};
    ranks_free(&members);
    return grouping->group ? 0 : -1;
}

static void report_wrong_sum(struct probe_context *context, const struct collective *call,
                             double expected, double actual)
{
    struct mismatches found = {.count = 1, .expected = expected, .actual = actual};
    memcpy(&found.expected_bits, &expected, sizeof expected);
    memcpy(&found.actual_bits, &actual, sizeof actual);
    probe_report_wrong(context, call, &found, NULL);
}

/* Sums rank + 1 over the group, in doubles: floats stop being exact near 5,800 ranks. */
static int reduce(struct probe_context *context, struct grouping *grouping, void *cell,
                  bool *correct, struct error *err)
{
    const struct backend *backend = context->backend;
    struct stream *stream = context->stream;
    struct group *group = grouping->group;
    double *sum = &grouping->sum;
    const struct collective call = {
        .op = OP_ALL_REDUCE,
        .send = cell,
        .recv = cell,
        .count = 1,
        .type = TYPE_DOUBLE,
        .reduction = REDUCE_SUM,
    };

    *sum = context->rank + 1;
    if (backend->copy(cell, sum, sizeof *sum, stream, err) < 0 ||
        group_drain(group, stream, err) < 0)
        return -1;
    struct work *work = group_enqueue(group, &call, stream, err);
    int result = work ? work_wait(work, stream, err) : -1;
    work_release(work);
    if (result < 0 || group_drain(group, stream, err) < 0 ||
        backend->copy(sum, cell, sizeof *sum, stream, err) < 0 ||
        group_drain(group, stream, err) < 0)
        return -1;

    double expected = 0;
    for (int i = 0; i < group_size(group); i++)
        expected += member(grouping, i) + 1;
    if (*sum != expected) {
        report_wrong_sum(context, &call, expected, *sum);
        *correct = false;
    }
    return 0;
}

/* "0-2-4", or "0-2-...-1022" for a long list. */
static void add_members(cJSON *row, const char *column, const struct grouping *grouping)
{
    struct buf text = {0};
    int size = group_size(grouping->group);

    if (size > MEMBERS_SPELLED_OUT)
        buf_printf(&text, "%d-%d-...-%d", member(grouping, 0), member(grouping, 1),
                   member(grouping, size - 1));
    else
        for (int i = 0; i < size; i++)
            buf_printf(&text, "%s%d", i ? "-" : "", member(grouping, i));
    json_add_text(row, column, buf_text(&text));
    buf_free(&text);
}

static void add_group(cJSON *row, const char *name, const struct grouping *grouping)
{
    char column[32];

    snprintf(column, sizeof column, "%s_members", name);
    add_members(row, column, grouping);
    snprintf(column, sizeof column, "%s_group_rank", name);
    json_add_integer(row, column, group_rank(grouping->group));
    snprintf(column, sizeof column, "%s_group_size", name);
    json_add_integer(row, column, group_size(grouping->group));
    snprintf(column, sizeof column, "%s_sum", name);
    json_add_number(row, column, grouping->sum);
}

static cJSON *describe_rank(const struct probe_context *context, const struct device_info *device)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    cJSON *row = json_object();

    json_add_integer(row, "pid", getpid());
    json_add_integer(row, "rank", context->world_rank);
    json_add_integer(row, "local_rank", context->local_rank);
    json_add_integer(row, "world_size", context->size);
    json_add_integer(row, "visible_device_ordinal", device->ordinal);
    json_add_text(row, "physical_uuid", device->uuid);
    json_add_text(row, "physical_pci_bus_id", device->pci);
    json_add_text(row, "cuda_visible_devices", visible ? visible : "<unset>");
    json_add_text(row, "hostname", context->host);
    json_add_text(row, "device_name", device->name);
    return row;
}

static enum probe_result mapping_run(struct probe_context *context, struct error *err)
{
    const struct backend *backend = context->backend;
    int pair_start = context->rank - context->rank % 2;
    struct device_info device;

    if (backend->describe_device(context->device, &device, err) < 0)
        return PROBE_FAILED;

    unsigned creations = backend->comm_creations();
    struct grouping parity, pair, world = {pg_world(context->pg), 1};
    if (make_group(context, context->rank % 2, 2, context->size, &parity, err) < 0 ||
        make_group(context, pair_start, 1, pair_start + 2, &pair, err) < 0)
        return PROBE_FAILED;
    unsigned early_creations = backend->comm_creations() - creations;

    void *cell = backend->allocate(sizeof(double), false, err);
    bool correct = true;
    if (!cell || reduce(context, &parity, cell, &correct, err) < 0 ||
        reduce(context, &pair, cell, &correct, err) < 0 ||
        reduce(context, &world, cell, &correct, err) < 0)
        return PROBE_FAILED;
    backend->release(cell);

    cJSON *row = describe_rank(context, &device);
    add_group(row, "parity", &parity);
    add_group(row, "pair", &pair);
    json_add_number(row, "world_sum", world.sum);
    json_add_flag(row, "correct", correct);
    json_add_integer(row, "creations_before_first_use", early_creations);
    context->emit(context, "mapping", row);
    return PROBE_DONE;
}

const struct probe mapping_probe = {.name = "mapping", .run = mapping_run};
