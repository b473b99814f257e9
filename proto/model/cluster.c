#include "proto/model/cluster.h"

#include <assert.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/util/map.h"

const char *const part_kind_names[] = {"host", "gpu", "nic", "rail", "switch", "domain", NULL};

void cluster_add_rank(struct cluster *cluster, const char *host, bool shares_gpu)
{
    assert(cluster->part_count == 0);
    struct endpoint endpoint = {.host = xstrdup(host), .rank = (int)cluster->size};
    *ARRAY_PUSH(cluster->ranks, cluster->size) =
        (struct cluster_rank){.shares_gpu = shares_gpu, .endpoint = endpoint};
}

static int by_name(const void *left, const void *right)
{
    const struct part *a = left, *b = right;
    int order = text_compare_natural(a->name, b->name);
    return order ? order : strcmp(a->name, b->name);
}

static void add_hosts(struct cluster *cluster)
{
    struct map first_ranks = {0};
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        struct cluster_rank *own = &cluster->ranks[rank];
        const struct cluster_rank *first = map_get_text(&first_ranks, own->endpoint.host);
        own->host = first ? first->host : (int)cluster->part_count;
        if (!first) {
            map_put_text(&first_ranks, own->endpoint.host, own);
            *ARRAY_PUSH(cluster->parts, cluster->part_count) =
                (struct part){PART_HOST, xstrdup(own->endpoint.host), NO_PART};
        }
        ranks_add(&cluster->parts[own->host].ranks, rank);
    }
    map_clear(&first_ranks, NULL);
    cluster->host_count = cluster->part_count;
    if (!cluster->parts)
        return;
    qsort(cluster->parts, cluster->host_count, sizeof *cluster->parts, by_name);

    for (int host = 0; host < (int)cluster->host_count; host++) {
        const struct ranks *ranks = &cluster->parts[host].ranks;
        for (size_t i = 0; i < ranks->count; i++)
            cluster->ranks[ranks->at[i]].host = host;
    }
}

void cluster_finish(struct cluster *cluster)
{
    add_hosts(cluster);
    cluster_wire(cluster);
}

void cluster_free(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->part_count; i++) {
        free(cluster->parts[i].name);
        free(cluster->parts[i].address);
        free(cluster->parts[i].driver);
        free(cluster->parts[i].nccl);
        ranks_free(&cluster->parts[i].ranks);
    }
    for (size_t rank = 0; rank < cluster->size; rank++) {
        endpoint_free(&cluster->ranks[rank].endpoint);
        wiring_free(&cluster->ranks[rank].wiring);
    }
    topology_free(&cluster->topology);
    free(cluster->parts);
    free(cluster->ranks);
    *cluster = (struct cluster){0};
}

static void learn(char **field, const char *text)
{
    if (text && *text)
        text_replace(field, text);
}

void cluster_learn_endpoint(struct cluster *cluster, const struct endpoint *known)
{
    if (known->rank < 0 || (size_t)known->rank >= cluster->size)
        return;
    struct endpoint *endpoint = &cluster->ranks[known->rank].endpoint;
    cluster->rewire |= known->pci && *known->pci && !streq(known->pci, endpoint->pci);
    learn(&endpoint->uuid, known->uuid);
    learn(&endpoint->pci, known->pci);
    learn(&endpoint->interface, known->interface);
    learn(&endpoint->serial, known->serial);
}

bool cluster_has_ranks(const struct cluster *cluster, const struct ranks *ranks)
{
    return ranks->count == 0 ||
           (ranks->at[0] >= 0 && (size_t)ranks->at[ranks->count - 1] < cluster->size);
}

void cluster_hosts_of(const struct cluster *cluster, const struct ranks *ranks, struct ranks *hosts)
{
    for (size_t i = 0; i < ranks->count; i++)
        ranks_add(hosts, cluster->ranks[ranks->at[i]].host);
}

size_t cluster_count_hosts(const struct cluster *cluster, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    cluster_hosts_of(cluster, ranks, &hosts);
    size_t count = hosts.count;
    ranks_free(&hosts);
    return count;
}

void cluster_ranks_on(const struct cluster *cluster, int part, const struct ranks *ranks,
                      struct ranks *found)
{
    const struct ranks *own = &cluster->parts[part].ranks;
    for (size_t i = 0; i < own->count; i++)
        if (ranks_contain(ranks, own->at[i]))
            ranks_add(found, own->at[i]);
}

bool cluster_time_slices(const struct cluster *cluster, const struct ranks *ranks)
{
    for (size_t i = 0; cluster->on_gpus && i < ranks->count; i++)
        if (cluster->ranks[ranks->at[i]].shares_gpu)
            return true;
    return false;
}

void cluster_name_hosts(struct buf *out, const struct cluster *cluster, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    cluster_hosts_of(cluster, ranks, &hosts);
    char **names = xcalloc(hosts.count, sizeof *names);
    for (size_t i = 0; i < hosts.count; i++)
        names[i] = cluster->parts[hosts.at[i]].name;
    hostlist_format(out, &(const struct strings){names, hosts.count});
    free(names);
    ranks_free(&hosts);
}

void cluster_name_ranks(struct buf *out, const struct cluster *cluster, const struct ranks *ranks)
{
    ranks_name(out, ranks);
    buf_puts(out, " on ");
    cluster_name_hosts(out, cluster, ranks);
}

void cluster_name_briefly(struct buf *out, const struct cluster *cluster, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    size_t capacity = 0;
    cluster_hosts_of(cluster, ranks, &hosts);
    for (size_t i = 0; i < hosts.count; i++)
        capacity += cluster->parts[hosts.at[i]].ranks.count;
    ranks_free(&hosts);
    if (ranks->count < capacity)
        cluster_name_ranks(out, cluster, ranks);
    else
        cluster_name_hosts(out, cluster, ranks);
}

cJSON *endpoint_to_json(const struct endpoint *endpoint)
{
    cJSON *json = json_object();
    json_add_known_text(json, "host", endpoint->host);
    json_add_integer(json, "rank", endpoint->rank);
    json_add_known_text(json, "uuid", endpoint->uuid);
    json_add_known_text(json, "pci", endpoint->pci);
    json_add_known_text(json, "interface", endpoint->interface);
    json_add_known_text(json, "serial", endpoint->serial);
    return json;
}

struct endpoint endpoint_from_json(const cJSON *json)
{
    return (struct endpoint){
        .host = (char *)json_text(json, "host", NULL),
        .rank = json_int(json, "rank", -1),
        .uuid = (char *)json_text(json, "uuid", NULL),
        .pci = (char *)json_text(json, "pci", NULL),
        .interface = (char *)json_text(json, "interface", NULL),
        .serial = (char *)json_text(json, "serial", NULL),
    };
}

struct endpoint endpoint_copy(const struct endpoint *endpoint)
{
    return (struct endpoint){text_dup(endpoint->host),      endpoint->rank,
                             text_dup(endpoint->uuid),      text_dup(endpoint->pci),
                             text_dup(endpoint->interface), text_dup(endpoint->serial)};
}

void endpoint_free(struct endpoint *endpoint)
{
    free(endpoint->host);
    free(endpoint->uuid);
    free(endpoint->pci);
    free(endpoint->interface);
    free(endpoint->serial);
}
