#include "proto/report/injections.h"

#include <limits.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/util/map.h"
#include "proto/util/units.h"

/* The option `rank` of KIND[=VALUE][:OPTION=VALUE,...], or -1. The rest is not checked: it may be a
 * later release's. */
static int rank_named(const char *fault)
{
    int64_t rank = -1;
    char *copy = xstrdup(fault), *rest = copy;
    strsep(&rest, ":");
    while (rest) {
        char *value = strsep(&rest, ",");
        const char *name = text_trim(strsep(&value, "="));
        struct error ignored;
        if (value && streq(name, "rank") &&
            units_parse_integer(value, 0, INT_MAX, &rank, &ignored) < 0)
            rank = -1;
    }
    free(copy);
    return (int)rank;
}

static const char *host_of_rank(const cJSON *inventory, int rank)
{
    const cJSON *worker, *number;
    cJSON_ArrayForEach(worker, inventory)
        cJSON_ArrayForEach(number, json_get(worker, "ranks"))
            if (cJSON_IsNumber(number) && number->valueint == rank)
                return json_text(worker, "host", NULL);
    return NULL;
}

/* `given` has the hosts whose workers were given the fault. */
static struct injection place(const struct result *result, const char *fault,
                              const struct map *given)
{
    int rank = rank_named(fault);
    struct injection injection = {fault, .unplaced = rank >= 0 &&
                                                     cJSON_GetArraySize(result->inventory) == 0};
    const char *target = rank >= 0 ? host_of_rank(result->inventory, rank) : NULL;
    MAP_FOREACH(host, given)
        if (rank < 0 || streq(map_key(host, NULL), target))
            strings_add(&injection.hosts, map_key(host, NULL));
    return injection;
}

struct injections injections_list(const struct result *result)
{
    struct map hosts_by_fault = {0};
    const char **faults = NULL;
    size_t count = 0;
    for (size_t i = 0; i < result->injected_count; i++) {
        const char *fault = known_or(result->injected[i].fault, "?");
        struct map *hosts = map_get_text(&hosts_by_fault, fault);
        if (!hosts) {
            hosts = xcalloc(1, sizeof *hosts);
            map_put_text(&hosts_by_fault, fault, hosts);
            *ARRAY_PUSH(faults, count) = fault;
        }
        map_put_text(hosts, known_or(result->injected[i].host, "?"), hosts);
    }
    struct injections injections = {0};
    for (size_t i = 0; i < count; i++) {
        struct map *hosts = map_get_text(&hosts_by_fault, faults[i]);
        *ARRAY_PUSH(injections.at, injections.count) = place(result, faults[i], hosts);
        map_clear(hosts, NULL);
    }
    map_clear(&hosts_by_fault, free);
    free(faults);
    return injections;
}

void injections_free(struct injections *injections)
{
    for (size_t i = 0; i < injections->count; i++)
        strings_free(&injections->at[i].hosts);
    free(injections->at);
    *injections = (struct injections){0};
}
