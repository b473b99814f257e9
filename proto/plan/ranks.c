#include "proto/plan/ranks.h"

#include <stdlib.h>

/* Far beyond any cluster, and keeps a range in a damaged file from filling the memory. */
enum {
    HIGHEST_RANK = 1 << 22
};

/* The position of the first member that is not below `rank`. */
static size_t lower_bound(const struct ranks *set, int rank)
{
    size_t low = 0, high = set->count;
    if (high == 0 || set->at[high - 1] < rank)
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->at[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void ranks_add(struct ranks *set, int rank)
{
    size_t position = lower_bound(set, rank);
    if (position < set->count && set->at[position] == rank)
        return;
    set->at = array_grow(set->at, set->count, sizeof *set->at);
    memmove(set->at + position + 1, set->at + position, (set->count - position) * sizeof *set->at);
    set->at[position] = rank;
    set->count++;
}

void ranks_add_all(struct ranks *set, const struct ranks *more)
{
    for (size_t i = 0; i < more->count; i++)
        ranks_add(set, more->at[i]);
}

void ranks_remove_all(struct ranks *set, const struct ranks *unwanted)
{
    size_t kept = 0;
    for (size_t i = 0; set != unwanted && i < set->count; i++)
        if (ranks_find(unwanted, set->at[i]) < 0)
            set->at[kept++] = set->at[i];
    set->count = kept;
}

int ranks_find(const struct ranks *set, int rank)
{
    size_t position = lower_bound(set, rank);
    return position < set->count && set->at[position] == rank ? (int)position : -1;
}

bool ranks_contain(const struct ranks *set, int rank)
{
    return ranks_find(set, rank) >= 0;
}

bool ranks_contain_all(const struct ranks *set, const struct ranks *wanted)
{
    for (size_t i = 0; i < wanted->count; i++)
        if (!ranks_contain(set, wanted->at[i]))
            return false;
    return true;
}

bool ranks_overlap(const struct ranks *a, const struct ranks *b)
{
    const struct ranks *fewer = a->count < b->count ? a : b, *more = fewer == a ? b : a;
    for (size_t i = 0; i < fewer->count; i++)
        if (ranks_contain(more, fewer->at[i]))
            return true;
    return false;
}

void ranks_format(struct buf *out, const struct ranks *set)
{
    for (size_t first = 0, last; first < set->count; first = last + 1) {
        for (last = first; last + 1 < set->count && set->at[last + 1] - 1 == set->at[last];)
            last++;
        buf_printf(out, "%s%d", first ? "," : "", set->at[first]);
        if (last > first)
            buf_printf(out, "-%d", set->at[last]);
    }
}

void ranks_name(struct buf *out, const struct ranks *set)
{
    buf_puts(out, set->count == 1 ? "rank " : "ranks ");
    ranks_format(out, set);
}

cJSON *ranks_to_json(const struct ranks *set)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < set->count; i++)
        json_add_integer(array, NULL, set->at[i]);
    return array;
}

void ranks_parse(struct ranks *set, const char *text)
{
    long next = 0;
    for (char *end; *text; text = end + (*end == ',')) {
        long first = strtol(text, &end, 10), last = first;
        if (*end == '-')
            last = strtol(end + 1, &end, 10);
        if (end == text || first < next || last > HIGHEST_RANK)
            return;
        for (next = first; next <= last; next++)
            ranks_add(set, (int)next);
    }
}

void ranks_from_json(struct ranks *set, const cJSON *array)
{
    const cJSON *rank;
    cJSON_ArrayForEach(rank, array) {
        if (!cJSON_IsNumber(rank) || rank->valueint < 0)
            return;
        ranks_add(set, rank->valueint);
    }
}

void ranks_free(struct ranks *set)
{
    free(set->at);
    *set = (struct ranks){0};
}
