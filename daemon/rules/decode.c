/* One figure for each shape and length: the first rank's host times, beside the device times of
 * the slowest. */
#include <math.h>
#include <stdlib.h>

#include "daemon/rules/rules.h"
#include "proto/plan/sweep.h"
#include "proto/util/speed.h"

struct shape {
    cJSON *first; /* the first rank's row */
    size_t reports;
    int slowest_rank;
    double device, library_device, spread, wrong;
};

struct decode_totals {
    struct shape *shapes;
    size_t count;
};

static void take_row(void *state, const struct rule_context *context, int rank, const char *table,
                     const cJSON *row)
{
    struct decode_totals *totals = state;
    int line = json_int(row, "line", -1);
    if (!streq(table, "decode") || line < 0 || (size_t)line > totals->count)
        return;
    if ((size_t)line == totals->count) {
        struct shape *added = ARRAY_PUSH(totals->shapes, totals->count);
        added->device = added->library_device = added->spread = NAN;
    }
    struct shape *shape = &totals->shapes[line];
    if (rank == context->ranks->at[0] && !shape->first)
        shape->first = json_copy(row);
    double device = json_number(row, "device", NAN);
    if (device > shape->device || isnan(shape->device)) {
        shape->device = device;
        shape->spread = json_number(row, "spread", NAN);
        shape->slowest_rank = rank;
    }
    shape->library_device = fmax(shape->library_device, json_number(row, "nccl_device", NAN));
    shape->wrong += json_number(row, "wrong", 0);
    shape->reports++;
}

static void describe_times(const struct shape *shape, int size, cJSON *figure)
{
    static const struct {
        const char *row, *figure;
    } host_times[] = {
        {"mean", "mean (us)"}, {"median", "median (us)"}, {"max", "max (us)"},
        {"min", "min (us)"},   {"std", "std (us)"},       {"nccl_mean", "nccl mean (us)"},
    };
    for (size_t i = 0; i < COUNT_OF(host_times); i++)
        speed_add_rounded(figure, host_times[i].figure,
                          json_number(shape->first, host_times[i].row, NAN));
    speed_add_rounded(figure, "device (us)", shape->device);
    speed_add_rounded(figure, "nccl device (us)", shape->library_device);
    speed_add_rounded(figure, "gain", shape->library_device / shape->device);
    json_add_integer(figure, "slowest_rank", shape->slowest_rank);
    speed_add_rounded(figure, "busbw",
                      speed_of(json_number(shape->first, "bytes", 0), shape->device) *
                          collective_bus_factor(OP_ALL_REDUCE, size));
    speed_add_rounded(figure, "spread", shape->spread);
}

static void describe_shape(const struct shape *shape, int size, cJSON *figure)
{
    const cJSON *row = shape->first;
    const char *kernel = json_text(row, "kernel", "");
    bool ours = name_index(kernel_names, kernel) > KERNEL_LIBRARY;
    double bytes = json_number(row, "bytes", 0);
    json_add_text(figure, "table", "allreduce_shapes");
    json_add_textf(figure, "algo", "all_reduce_%d", json_int(row, "shape", 0));
    json_add_integer(figure, "sequence_length", json_int(row, "sequence_length", 0));
    speed_add_rounded(figure, "data_size (MB)", bytes / (1 << 20));
    json_add_textf(figure, "algo type", "%s%s", kernel, ours ? " allreduce" : "");
    if (!isnan(shape->device))
        describe_times(shape, size, figure);
    json_add_number(figure, "bytes", bytes);
    json_add_number(figure, "wrong", shape->wrong);
    if (json_text(row, "fallback", NULL))
        json_add_text(figure, "fallback", json_text(row, "fallback", NULL));
}

static void describe(void *state, const struct rule_context *context, cJSON *figures)
{
    const struct decode_totals *totals = state;
    size_t size = context->ranks->count;
    for (size_t i = 0; i < totals->count; i++)
        if (totals->shapes[i].reports >= size)
            describe_shape(&totals->shapes[i], (int)size, json_add_object(figures, NULL));
}

static void release(void *state)
{
    struct decode_totals *totals = state;
    for (size_t i = 0; i < totals->count; i++)
        cJSON_Delete(totals->shapes[i].first);
    free(totals->shapes);
}

const struct rule decode_rule = {
    .probe = &decode_spec,
    .state_size = sizeof(struct decode_totals),
    .row = take_row,
    .figures = describe,
    .release = release,
};
