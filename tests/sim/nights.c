/* A speed is the product of its part's own, which differs by 1.5% from part to part; the weather,
 * which all share; its host's slow wander; and the night's noise, with one measurement in a hundred
 * disturbed by up to 9%. A twentieth of the hosts are busy on any night. */
#include "tests/sim/nights.h"

#include <math.h>
#include <stdlib.h>

#include "proto/model/verdict.h"
#include "proto/util/clock.h"
#include "proto/util/speed.h"

#define FIRST_NIGHT (DAYS(20819) + SECONDS(3 * 3600))

static const struct night_test {
    const char *step, *test, *unit;
    double speed;
} tests[] = {
    {"compute", "bf16", "TFLOP/s", 690}, {"memory", "memory", "GB/s", 2900},
    {"copies", "to_device", "GB/s", 54}, {"copies", "from_device", "GB/s", 53},
    {"copies", "peer", "GB/s", 370},     {"copies", "all_reduce", "GB/s", 460},
};

enum draw {
    DRAW_PART,
    DRAW_NOISE,
    DRAW_OUTLIER,
    DRAW_WANDER,
    DRAW_BUSY,
};

/* In (0, 1), and always the same for the same arguments. */
static double uniform(const struct nights *nights, enum draw draw, int night, int part)
{
    uint64_t x = nights->seed;
    const uint64_t words[] = {draw, (uint64_t)night, (uint64_t)part};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        x += words[i] + 0x9e3779b97f4a7c15;
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
        x = (x ^ x >> 27) * 0x94d049bb133111eb;
        x ^= x >> 31;
    }
    return ((double)(x >> 11) + 0.5) / 0x1p53;
}

static double normal(const struct nights *nights, enum draw draw, int night, int part)
{
    return sqrt(-2 * log(uniform(nights, draw, night, 2 * part))) *
           cos(2 * M_PI * uniform(nights, draw, night, 2 * part + 1));
}

static double shared_factor(const struct nights *nights, int night, int host)
{
    double phase = 2 * M_PI * uniform(nights, DRAW_WANDER, 0, host);
    bool upgraded = nights->upgrade_night && night >= nights->upgrade_night;
    return (1 + 0.015 * sin(night / 9.0)) * (1 + 0.004 * sin(phase + night / 5.0)) *
           (upgraded ? 0.94 : 1);
}

static double disturbance(const struct nights *nights, int night, int part, double noise)
{
    double chance = uniform(nights, DRAW_OUTLIER, night, part);
    return exp(noise * normal(nights, DRAW_NOISE, night, part)) *
           (chance < 0.01 ? 1 - 9 * chance : 1);
}

static double drift_factor(const struct nights *nights, int night)
{
    return pow(1 - nights->weekly_loss, MAX_OF(night - nights->drift_begins, 0) / 7.0);
}

static double gpu_speed(const struct nights *nights, int night, int host, int gpu, size_t test)
{
    int part = (host * nights->gpus + gpu) * 8 + (int)test;
    bool drifts = host == nights->drifting_host &&
                  ((nights->drift == DRIFT_HOST && test == 0) ||
                   (nights->drift == DRIFT_GPU && test == 1 && gpu == nights->gpus - 1));
    return tests[test].speed * exp(0.015 * normal(nights, DRAW_PART, 0, part)) *
           shared_factor(nights, night, host) * disturbance(nights, night, part, nights->noise) *
           (drifts ? drift_factor(nights, night) : 1);
}

static double pair_speed(const struct nights *nights, int night, int a, int b)
{
    int slow = nights->drifting_host;
    bool drifts = nights->drift == DRIFT_NETWORK &&
                  (a == slow || b == slow || a == slow + 2 || b == slow + 2);
    return 370 * shared_factor(nights, night, a) * (drifts ? drift_factor(nights, night) : 1) *
           disturbance(nights, night, a * nights->gpus * 8 + 7, 2 * nights->noise);
}

char *nights_host_name(int host)
{
    return xasprintf("gpu%03d", host + 1);
}

static struct step_result *step_named(struct result *result, const char *name)
{
    if (result_find_step(result, name))
        return result_find_step(result, name);
    cJSON *planned = json_add_object(json_get(result->plan, "steps"), NULL);
    json_add_text(planned, "name", name);
    json_add_text(planned, "probe", name);
    struct step_result *step = ARRAY_PUSH(result->steps, result->step_count);
    *step = (struct step_result){xstrdup(name), xstrdup(name), STEP_DONE, VERDICT_PASS,
                                 .figures = json_array()};
    return step;
}

static void add_host(struct result *result, const struct nights *nights, int night, int host)
{
    char *name = nights_host_name(host);
    cJSON *worker = json_add_object(result->inventory, NULL);
    json_add_text(worker, "host", name);
    cJSON *ranks = json_add_array(worker, "ranks"), *devices = json_add_array(worker, "devices");
    for (int gpu = 0; gpu < nights->gpus; gpu++) {
        int rank = result->world_size++;
        json_add_integer(ranks, NULL, rank);
        cJSON *device = json_add_object(devices, NULL);
        json_add_textf(device, "uuid", "GPU-%08x-0000-4000-8000-%012x", host, gpu);
        json_add_textf(device, "pci", "0000:%02x:00.0", 0x18 + 0x10 * gpu);
        for (size_t test = 0; test < COUNT_OF(tests); test++) {
            cJSON *figure = json_add_object(step_named(result, tests[test].step)->figures, NULL);
            json_add_textf(figure, "table", "%s_gpus", tests[test].step);
            json_add_text(figure, "test", tests[test].test);
            json_add_text(figure, "model", "NVIDIA H100 80GB HBM3");
            json_add_text(figure, "unit", tests[test].unit);
            json_add_integer(figure, "rank", rank);
            json_add_text(figure, "host", name);
            speed_add_rounded(figure, "speed", gpu_speed(nights, night, host, gpu, test));
            json_add_text(figure, "state", "ok");
        }
    }
    strings_add(&result->tested, name);
    free(name);
}

/* Each with its neighbours, as `pairs` does by default. */
static void add_pairs(struct result *result, const struct nights *nights, int night,
                      const struct ranks *hosts)
{
    for (size_t i = 0; hosts->count > 2 && i < hosts->count; i++) {
        size_t next = (i + 1) % hosts->count;
        cJSON *figure = json_add_object(step_named(result, "pairs")->figures, NULL);
        json_add_text(figure, "table", "pair_bandwidth");
        json_add_text(figure, "host_a", result->tested.at[i]);
        json_add_text(figure, "host_b", result->tested.at[next]);
        speed_add_rounded(figure, "busbw",
                          pair_speed(nights, night, hosts->at[i], hosts->at[next]));
        json_add_integer(figure, "tests", 1);
        json_add_integer(figure, "failures", 0);
    }
}

struct result nights_result(const struct nights *nights, int night, int host)
{
    char started[CLOCK_TEXT_SIZE], ended[CLOCK_TEXT_SIZE];
    int64_t start = FIRST_NIGHT + DAYS(night) + SECONDS(host);
    struct result result = {
        .run = xasprintf("night-%03d-%d", night, host),
        .pool = xstrdup("default"),
        .state = RESULT_DONE,
        .started = xstrdup(clock_format(start, started)),
        .ended = xstrdup(clock_format(start + SECONDS(40), ended)),
        .backend = xstrdup("cuda"),
        .plan = json_object(),
        .inventory = json_array(),
    };
    json_add_text(result.plan, "name", nights->alone ? "node" : "check");
    json_add_array(result.plan, "steps");
    struct ranks hosts = {0};
    for (int i = 0; i < nights->hosts; i++)
        if (nights->alone ? i == host : uniform(nights, DRAW_BUSY, night, i) >= 0.05)
            ranks_add(&hosts, i);
    for (size_t i = 0; i < hosts.count; i++)
        add_host(&result, nights, night, hosts.at[i]);
    add_pairs(&result, nights, night, &hosts);
    ranks_free(&hosts);
    result.tested_ranks = result.world_size;
    verdict_decide(&result, NULL);
    return result;
}
