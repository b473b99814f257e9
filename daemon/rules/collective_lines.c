#include "daemon/rules/collective_lines.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/speed.h"

static const char *const time_keys[] = {"time", "in_place_time"};
static const char *const wrong_keys[] = {"wrong", "in_place_wrong"};
static const char *const label_keys[] = {
    "op",     "type",  "redop", "root",    "bytes",    "count",
    "kernel", "cycle", "iters", "samples", "fallback",
};

struct sweep_line *line_create(int64_t number)
{
    struct sweep_line *line = xcalloc(1, sizeof *line);
    *line =
        (struct sweep_line){.number = number, .p50 = NAN, .p99 = NAN, .max = NAN, .spread = NAN};
    return line;
}

void line_destroy(struct sweep_line *line)
{
    if (!line)
        return;
    cJSON_Delete(line->labels);
    free(line->groups);
    free(line);
}

void line_forget_groups(struct sweep_line *line)
{
    free(line->groups);
    line->groups = NULL;
    line->group_count = 0;
}

static void take_labels(struct sweep_line *line, int rank, double bus_factor, const cJSON *row)
{
    cJSON_Delete(line->labels);
    line->labels = json_object();
    for (size_t i = 0; i < COUNT_OF(label_keys); i++) {
        const cJSON *value = json_get(row, label_keys[i]);
        if (cJSON_IsString(value) || cJSON_IsNumber(value))
            json_add(line->labels, label_keys[i], json_copy(value));
    }
    line->labels_rank = rank;
    line->bus_factor = bus_factor;
}

static void add_half(struct line_half *half, bool from_first, double time, double wrong)
{
    if (isnan(time))
        return;
    if (from_first)
        half->first = time;
    half->min = half->reports ? fmin(half->min, time) : time;
    half->max = fmax(half->max, time);
    half->sum += time;
    half->reports++;
    half->checked |= !isnan(wrong);
    half->wrong += fmax(wrong, 0);
}

static void add_to_group(struct sweep_line *line, size_t index, const cJSON *row)
{
    while (line->group_count <= index)
        (void)ARRAY_PUSH(line->groups, line->group_count);
    struct group_line *group = &line->groups[index];
    int kernel = name_index(kernel_names, json_text(row, "kernel", ""));
    group->kernel = kernel < 0 ? NULL : kernel_names[kernel];
    group->bytes = json_number(row, "bytes", 0);
    group->reports++;
    for (size_t i = 0; i < COUNT_OF(time_keys); i++) {
        group->time_sum[i] += json_number(row, time_keys[i], NAN);
        group->wrong += json_number(row, wrong_keys[i], 0);
    }
}

void line_add(struct sweep_line *line, int rank, size_t group, double bus_factor, const cJSON *row)
{
    bool from_first = !line->labels || rank < line->labels_rank;
    if (from_first)
        take_labels(line, rank, bus_factor, row);
    if (json_number(row, "time", 0) > line->halves[0].max)
        line->slowest_rank = rank;
    for (size_t i = 0; i < COUNT_OF(time_keys); i++)
        add_half(&line->halves[i], from_first, json_number(row, time_keys[i], NAN),
                 json_number(row, wrong_keys[i], NAN));
    line->p50 = fmax(line->p50, json_number(row, "p50", NAN));
    line->p99 = fmax(line->p99, json_number(row, "p99", NAN));
    line->max = fmax(line->max, json_number(row, "max", NAN));
    line->spread = fmax(line->spread, json_number(row, "spread", NAN));
    add_to_group(line, group, row);
    line->reports++;
}

static double half_time(const struct line_half *half, enum average average)
{
    const double times[] = {
        [AVERAGE_FIRST] = half->first,
        [AVERAGE_MEAN] = half->sum / half->reports,
        [AVERAGE_MIN] = half->min,
        [AVERAGE_MAX] = half->max,
    };
    return times[average];
}

double line_busbw(const struct sweep_line *line, size_t half, enum average average)
{
    double bytes = json_number(line->labels, "bytes", 0);
    return bytes ? speed_of(bytes, half_time(&line->halves[half], average)) * line->bus_factor : 0;
}

void line_describe(const struct sweep_line *line, enum average average, cJSON *figure)
{
    const cJSON *label;
    cJSON_ArrayForEach(label, line->labels)
        json_add(figure, label->string, json_copy(label));
    json_add_integer(figure, "line", line->number);
    for (size_t i = 0; i < COUNT_OF(line->halves); i++) {
        const struct line_half *half = &line->halves[i];
        if (half->reports)
            speed_add(figure, i, half_time(half, average), json_number(line->labels, "bytes", 0),
                      line->bus_factor);
        if (half->checked)
            json_add_number(figure, wrong_keys[i], half->wrong);
    }
    speed_add_rounded(figure, "p50", line->p50);
    speed_add_rounded(figure, "p99", line->p99);
    speed_add_rounded(figure, "max", line->max);
    speed_add_rounded(figure, "spread", line->spread);
    json_add_integer(figure, "slowest_rank", line->slowest_rank);
    speed_add_rounded(figure, "slowest_time", line->halves[0].max);
}

void line_describe_group(const struct sweep_line *line, size_t group, double bus_factor,
                         cJSON *figure)
{
    const struct group_line *part = &line->groups[group];
    json_add_integer(figure, "line", line->number);
    json_add_number(figure, "bytes", part->bytes);
    json_add_text(figure, "kernel",
                  part->kernel ? part->kernel : json_text(line->labels, "kernel", ""));
    for (size_t i = 0; i < COUNT_OF(part->time_sum); i++)
        speed_add(figure, i, part->time_sum[i] / part->reports, part->bytes, bus_factor);
    if (line->halves[0].checked)
        json_add_number(figure, "wrong", part->wrong);
}

double line_best_time(const struct sweep_line *line, size_t group)
{
    const struct group_line *part = &line->groups[group];
    return part->reports ? fmin(part->time_sum[0], part->time_sum[1]) / part->reports : NAN;
}
