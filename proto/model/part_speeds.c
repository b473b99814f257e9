#include "proto/model/part_speeds.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/map.h"

/* A rank's GPU, by the inventory. */
struct ranked_gpu {
    int position;
    char *pci, *uuid;
    bool shared;
};

struct host_pair {
    char *ends[2];
    double speed;
};

struct speed_reader {
    struct part_speeds speeds;
    size_t step;
    struct map gpus;         /* by rank */
    struct map by_uuid;      /* the same values */
    struct map rank_counts;  /* by host, of the workers read so far */
    struct host_pair *pairs; /* of this step */
    size_t pair_count;
};

static void free_gpu(void *value)
{
    struct ranked_gpu *gpu = value;
    free(gpu->pci);
    free(gpu->uuid);
    free(gpu);
}

static void read_worker(void *arg, const cJSON *worker)
{
    struct speed_reader *reader = arg;
    int *count =
        map_ensure_text(&reader->rank_counts, json_text(worker, "host", ""), sizeof *count);
    const cJSON *rank, *device = cJSON_GetArrayItem(json_get(worker, "devices"), 0);
    cJSON_ArrayForEach(rank, json_get(worker, "ranks")) {
        if (map_get(&reader->gpus, &rank->valueint, sizeof(int)))
            continue;
        struct ranked_gpu *gpu = xcalloc(1, sizeof *gpu);
        *gpu = (struct ranked_gpu){(*count)++, json_dup_text(device, "pci"),
                                   json_dup_text(device, "uuid")};
        map_put(&reader->gpus, &rank->valueint, sizeof(int), gpu);
        struct ranked_gpu *twin = gpu->uuid ? map_put_text(&reader->by_uuid, gpu->uuid, gpu) : NULL;
        if (twin)
            twin->shared = gpu->shared = true;
        device = device ? device->next : NULL;
    }
}

static void read_figure(void *arg, const cJSON *figure)
{
    struct speed_reader *reader = arg;
    const char *a = json_text(figure, "host_a", NULL), *b = json_text(figure, "host_b", NULL);
    if (a && b && json_number(figure, "busbw", 0) > 0)
        *ARRAY_PUSH(reader->pairs, reader->pair_count) =
            (struct host_pair){{xstrdup(a), xstrdup(b)}, json_number(figure, "busbw", 0)};

    /* Only the figures of gpu_figure_columns have all of these. */
    const char *host = json_text(figure, "host", NULL), *test = json_text(figure, "test", NULL);
    int rank = json_int(figure, "rank", -1);
    double speed = json_number(figure, "speed", 0);
    const struct ranked_gpu *gpu = map_get(&reader->gpus, &rank, sizeof rank);
    if (!host || !test || !gpu || !(speed > 0))
        return;
    *ARRAY_PUSH(reader->speeds.at, reader->speeds.count) = (struct part_speed){
        .step = reader->step,
        .host = xstrdup(host),
        .position = gpu->position,
        .pci = text_dup(gpu->pci),
        .uuid = text_dup(gpu->uuid),
        .model = json_dup_text(figure, "model"),
        .test = xstrdup(test),
        .unit = xstrdup(json_text(figure, "unit", "")),
        .speed = speed,
        .peer_speed = json_number(figure, "peer_speed", 0),
        .shared = gpu->shared,
    };
}

struct host_network {
    double best, best_of_partners;
    size_t pairs;
};

static void add_networks(struct speed_reader *reader)
{
    struct map hosts = {0};
    struct host_pair *end = reader->pairs + reader->pair_count;
    for (const struct host_pair *pair = reader->pairs; pair < end; pair++) {
        for (int side = 0; side < 2; side++) {
            struct host_network *host = map_ensure_text(&hosts, pair->ends[side], sizeof *host);
            host->best = fmax(host->best, pair->speed);
            host->pairs++;
        }
    }
    for (struct host_pair *pair = reader->pairs; pair < end; pair++) {
        for (int side = 0; side < 2; side++) {
            struct host_network *host = map_get_text(&hosts, pair->ends[side]);
            const struct host_network *partner = map_get_text(&hosts, pair->ends[!side]);
            if (partner->pairs > 1)
                host->best_of_partners = fmax(host->best_of_partners, partner->best);
        }
        free(pair->ends[0]);
        free(pair->ends[1]);
    }
    reader->pair_count = 0;
    MAP_FOREACH(entry, &hosts) {
        const struct host_network *host = map_value(entry);
        *ARRAY_PUSH(reader->speeds.at, reader->speeds.count) = (struct part_speed){
            .step = reader->step,
            .host = xstrdup(map_key(entry, NULL)),
            .position = -1,
            .test = xstrdup(PART_TEST_NETWORK),
            .unit = xstrdup("GB/s"),
            .speed = host->best,
            .peer_speed = host->best_of_partners,
        };
    }
    map_clear(&hosts, free);
}

struct part_speeds part_speeds_of(const struct result *result)
{
    struct speed_reader reader = {0};
    json_visit_items(result->inventory, read_worker, &reader);
    for (; reader.step < result->step_count; reader.step++) {
        json_visit_items(result->steps[reader.step].figures, read_figure, &reader);
        if (reader.pair_count > 0)
            add_networks(&reader);
    }
    free(reader.pairs);
    map_clear(&reader.by_uuid, NULL);
    map_clear(&reader.gpus, free_gpu);
    map_clear(&reader.rank_counts, free);
    return reader.speeds;
}

void part_speeds_free(struct part_speeds *speeds)
{
    for (struct part_speed *speed = speeds->at; speed && speed < speeds->at + speeds->count;
         speed++) {
        char *texts[] = {speed->host,  speed->pci,  speed->uuid,
                         speed->model, speed->test, speed->unit};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            free(texts[i]);
    }
    free(speeds->at);
    *speeds = (struct part_speeds){0};
}
