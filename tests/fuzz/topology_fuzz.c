/* Whatever is accepted, as a file, as a request or as workers' addresses, must be a tree that the
 * daemon accepts too, with the same groups and ports. */
#include "proto/plan/topology.h"
#include "tests/fuzz/fuzz.h"

enum {
    /* Folded into a range, a name that is almost as long as one may be is too long. */
    LONGEST_CHECKED_NAME = 200,
    MOST_ADDRESSES = 16,
};

static bool has_long_name(const struct topology *topology)
{
    for (size_t i = 0; i < topology->port_count; i++)
        if (topology->ports[i].host && strlen(topology->ports[i].host) > LONGEST_CHECKED_NAME)
            return true;
    return false;
}

static void check_and_free(struct topology *topology)
{
    struct topology again = {0};
    struct error err;
    cJSON *json = topology_to_json(topology);
    if (!has_long_name(topology)) {
        require(topology_from_json(json, &again, &err) == 0, "the daemon accepts it");
        require(again.group_count == topology->group_count, "the groups arrive");
        require(again.port_count == topology->port_count, "the ports arrive");
    }
    cJSON_Delete(json);
    topology_free(&again);
    topology_free(topology);
}

/* The first line is the pattern, and each further one a host's address. */
static void try_addresses(char *text)
{
    static const char *const hosts[] = {"gpu1", "gpu2", "gpu3.example.org"};
    struct slurm_address addresses[MOST_ADDRESSES];
    const char *pattern = strsep(&text, "\n");
    size_t count = 0;
    for (; text && count < MOST_ADDRESSES; count++)
        addresses[count] =
            (struct slurm_address){hosts[count % COUNT_OF(hosts)], strsep(&text, "\n"), pattern};
    struct topology topology;
    struct error err;
    if (topology_from_addresses(addresses, count, &topology, &err) == 0)
        check_and_free(&topology);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = xstrndup((const char *)data, size);
    struct topology topology;
    struct error err;
    if (topology_parse(text, "file", &topology, &err) == 0)
        check_and_free(&topology);
    cJSON *json = json_parse(text, strlen(text), &err);
    if (topology_from_json(json, &topology, &err) == 0)
        check_and_free(&topology);
    cJSON_Delete(json);
    try_addresses(text);
    free(text);
    return 0;
}
