/* kernel_check RANKS SCENARIO...: tests of the one-shot and two-shot kernels. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/gpu/test_rank.h"
#include "worker/backend/pattern.h"

enum {
    GUARD_BYTES = 32,
    GUARD = 0xa5,
    BURST = 8,
    BURST_SLOT_BYTES = 4 << 20,
    SHORT_FLOATS = 40001,
    LONG_FLOATS = 300001, /* which the two-shot stages, from plain buffers */
};

static const struct route {
    const char *name;
    enum peer_kernel kernel;
    bool shared;
} routes[] = {
    {"one-shot", PEER_ONE_SHOT, false},
    {"two-shot", PEER_TWO_SHOT, false},
    {"two-shot in shared memory", PEER_TWO_SHOT, true},
};

static const enum data_type types[] = {TYPE_BFLOAT16, TYPE_HALF, TYPE_FLOAT};

struct trial {
    const struct route *route;
    enum data_type type;
    size_t count;
    uint32_t seed;
    bool in_place, misaligned;
};

/* Random, with runs of what a kernel might take for "no data yet": set bits, and negative zeros. */
static uint64_t input_bits(const struct trial *trial, int rank, size_t index)
{
    if (index % 97 >= 92)
        return index % 97 == 92 ? top_bit(trial->type) : all_bits(trial->type) * (rank == 1);
    uint32_t random = noise(noise(trial->seed, (uint32_t)rank), (uint32_t)index);
    return element_from_float(trial->type,
                              (float)(int32_t)random * power_of_two(-26 - (int)(random % 8)));
}

/* The error allowed is that of summing in fp32 and rounding once. */
static void compare_with_doubles(struct test_rank *self, const struct trial *trial,
                                 const void *result)
{
    double rounding = ldexp(1, -fraction_bits(trial->type) - 1), tiniest_half = ldexp(1, -25);
    for (size_t i = 0; i < trial->count; i++) {
        double sum = 0, magnitudes = 0;
        for (int rank = 0; rank < self->size; rank++) {
            double term = element_to_double(trial->type, input_bits(trial, rank, i));
            sum += term;
            magnitudes += fabs(term);
        }
        double actual = element_to_double(trial->type, element_load(trial->type, result, i));
        double allowed = fabs(sum) * rounding + magnitudes * self->size * 0x1p-24 + tiniest_half;
        if (isnan(sum) ? !isnan(actual) : !(fabs(actual - sum) <= allowed))
            test_rank_require(self, false, "%s of %zu %s: element %zu is %g, not %g",
                              trial->route->name, trial->count, data_type_names[trial->type], i,
                              actual, sum);
    }
}

static void compare_with_peers(struct test_rank *self, const struct trial *trial,
                               const void *result)
{
    uint32_t digest = 0;
    for (size_t i = 0; i < trial->count; i++)
        digest = noise(digest, (uint32_t)element_load(trial->type, result, i));
    unsigned char own[PEER_HANDLE_SIZE] = {0}, all[PEER_MAX_RANKS * PEER_HANDLE_SIZE];
    memcpy(own, &digest, sizeof digest);
    test_rank_exchange(self, own, all);
    test_rank_require(self, memcmp(own, all, sizeof own) == 0,
                      "%s of %zu %s: bits differ from rank 0's", trial->route->name, trial->count,
                      data_type_names[trial->type]);
}

static void run_trial(struct test_rank *self, struct peer_reducer *reducer,
                      const struct trial *trial)
{
    size_t width = data_type_size(trial->type), bytes = trial->count * width;
    size_t shift = trial->misaligned ? width * (trial->route->shared ? 1 : (size_t)self->rank) : 0;
    size_t lead = GUARD_BYTES + shift, total = lead + bytes + GUARD_BYTES;
    unsigned char *host = xcalloc(1, total);
    memset(host, GUARD, total);
    for (size_t i = 0; i < trial->count; i++)
        element_store(trial->type, host + lead, i, input_bits(trial, self->rank, i));

    /* The input ends with its allocation, so that a memory checker sees any read beyond it. */
    char *shared = trial->route->shared ? self->cuda->peers->shared_memory(reducer) : NULL;
    char *input = shared ? shared + PEER_SHARED_BYTES / 2 : test_rank_allocate(self, lead + bytes);
    char *output = shared ? shared : test_rank_allocate(self, total);
    test_rank_copy(self, input, host, lead + bytes);
    test_rank_copy(self, output, host, total);
    test_rank_sum(self, reducer, trial->route->kernel,
                  (struct collective){OP_ALL_REDUCE, (trial->in_place ? output : input) + lead,
                                      output + lead, trial->count, trial->type});
    test_rank_copy(self, host, output, total);
    test_rank_require(self, self->cuda->peers->check(reducer, &self->err) == 0, "%s",
                      trial->route->name);

    for (size_t i = 0; i < GUARD_BYTES; i++)
        test_rank_require(self, host[shift + i] == GUARD && host[lead + bytes + i] == GUARD,
                          "%s of %zu wrote outside its buffer", trial->route->name, trial->count);
    compare_with_peers(self, trial, host + lead);
    if ((int)(trial->seed % (uint32_t)self->size) == self->rank)
        compare_with_doubles(self, trial, host + lead);
    if (!shared) {
        self->cuda->release(input);
        self->cuda->release(output);
    }
    free(host);
}

/* Long messages get one of the twelve combinations of type and placement; short ones get all. */
static void run_trials(struct test_rank *self, const size_t *counts, size_t total, size_t long_from)
{
    struct peer_reducer *reducer = test_rank_connect_peers(self, SECONDS(20));
    uint32_t seed = 0;
    for (const size_t *count = counts; count < counts + total; count++) {
        for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
            for (int i = 0; i < (*count < long_from ? 12 : 1); i++, seed++)
                run_trial(self, reducer,
                          &(struct trial){route, types[(seed + seed / 12) % 3], *count, seed,
                                          seed & 1, seed & 2});
        }
    }
    test_rank_disconnect_peers(self, reducer);
}

/* The staged two-shot: its shortest message in all twelve combinations, and then messages that
 * fill its staging area, with little or much left for another launch. */
static void run_staged_trials(struct test_rank *self)
{
    static const size_t longest[] = {16 << 20, (16 << 20) + 12, (19 << 20) + 4, (33 << 20) + 20};
    struct peer_reducer *reducer = test_rank_connect_peers(self, SECONDS(20));
    for (uint32_t seed = 0; seed < 12 + COUNT_OF(longest); seed++) {
        enum data_type type = types[seed % 3];
        size_t width = data_type_size(type);
        size_t bytes = seed < 12 ? (1 << 20) + width : longest[seed - 12];
        run_trial(self, reducer,
                  &(struct trial){&routes[1], type, bytes / width, seed, seed & 1, seed & 2});
    }
    test_rank_disconnect_peers(self, reducer);
}

static void reference(struct test_rank *self)
{
    static const size_t counts[] = {0, 1, 7, 9, 255, 1025, 6144, 16411, 131073, 307201, 2200003};
    run_trials(self, counts, COUNT_OF(counts), 100000);
    run_staged_trials(self);
}

/* Few calls, for a memory checker under which ranks take turns on the GPU. */
static void brief(struct test_rank *self)
{
    static const size_t counts[] = {1, 9, 1025, 16411, 131073, 1100003};
    run_trials(self, counts, COUNT_OF(counts), 0);
}

/* The calls of a burst follow one another directly, but for the delays. One burst in eight has
 * long messages, so that staged calls also follow one another. */
static void run_burst(struct test_rank *self, struct peer_reducer *reducer, char *plain,
                      struct mismatches *found, uint32_t first)
{
    const struct backend *cuda = self->cuda;
    struct collective calls[BURST];
    struct pattern patterns[BURST];
    const struct route *chosen[BURST];
    for (uint32_t i = 0; i < BURST; i++) {
        uint32_t random = noise(0, first + i);
        chosen[i] = &routes[random % 3];
        char *base = chosen[i]->shared ? cuda->peers->shared_memory(reducer) : plain;
        char *send = base + (size_t)i * 2 * BURST_SLOT_BYTES;
        uint32_t halvings = first / BURST % 8 == 0 ? 0 : 2 + random / 3 % 16;
        size_t count = 1 + noise(1, first + i) % (BURST_SLOT_BYTES / 4 >> halvings);
        calls[i] = (struct collective){OP_ALL_REDUCE, send,
                                       send + (random >> 31) * (size_t)BURST_SLOT_BYTES, count,
                                       types[random / 48 % 3]};
        patterns[i] =
            (struct pattern){calls[i].type, REDUCE_SUM, self->size, self->rank, first + i};
        cuda->fill(send, count, &patterns[i], self->stream, &self->err);
    }
    for (uint32_t i = 0; i < BURST; i++) {
        uint32_t random = noise(2 + (uint32_t)self->rank, first + i);
        if (random % 32 == 0)
            cuda->spin(random % MICROSECONDS(100), self->stream, &self->err);
        if (random % 4096 == 1)
            clock_sleep(MILLISECONDS(3));
        test_rank_sum(self, reducer, chosen[i]->kernel, calls[i]);
    }
    for (uint32_t i = 0; i < BURST; i++) {
        patterns[i].rank = PATTERN_REDUCED;
        cuda->verify(calls[i].recv, calls[i].count, &patterns[i], found, self->stream, &self->err);
    }
    test_rank_require(self, !*self->err.text, "enqueue");
}

static void stress(struct test_rank *self)
{
    struct peer_reducer *reducer = test_rank_connect_peers(self, SECONDS(20));
    char *plain = test_rank_allocate(self, (size_t)BURST * 2 * BURST_SLOT_BYTES);
    struct mismatches result = {0}, *found = test_rank_allocate(self, sizeof *found);
    test_rank_copy(self, found, &result, sizeof result);
    for (uint32_t call = 0; call < 100000; call += BURST)
        run_burst(self, reducer, plain, found, call);
    test_rank_copy(self, &result, found, sizeof result);
    test_rank_require(self, self->cuda->peers->check(reducer, &self->err) == 0 && result.count == 0,
                      "%ju wrong elements, one in call %ju", (uintmax_t)result.count,
                      (uintmax_t)result.iteration);
    test_rank_disconnect_peers(self, reducer);
    self->cuda->release(plain);
    self->cuda->release(found);
}

/* Each call sums the result of the one before, and replays must not meet their own old data. */
static void replay_graphs(struct test_rank *self, int count)
{
    enum {
        CALLS = 5
    };
    static float host[LONG_FLOATS];
    size_t bytes = count * sizeof *host;
    const struct graph_ops *graphs = self->cuda->graphs;
    struct peer_reducer *reducer = test_rank_connect_peers(self, SECONDS(20));
    void *plain = test_rank_allocate(self, bytes);
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        void *data = route->shared ? self->cuda->peers->shared_memory(reducer) : plain;
        test_rank_require(self, graphs->begin(self->stream, &self->err) == 0, "begin a graph");
        for (int i = 0; i < CALLS; i++)
            test_rank_sum(self, reducer, route->kernel,
                          (struct collective){OP_ALL_REDUCE, data, data, count, TYPE_FLOAT});
        struct graph *captured = graphs->end(self->stream, &self->err);
        test_rank_require(self, captured, "end a graph");

        for (int replay = 0; replay < 20; replay++) {
            for (int i = 0; i < count; i++)
                host[i] = (float)((i + replay) % 61);
            test_rank_copy(self, data, host, bytes);
            test_rank_require(self, graphs->launch(captured, self->stream, &self->err) == 0,
                              "replay");
            test_rank_copy(self, host, data, bytes);
            double growth = pow(self->size, CALLS);
            for (int i = 0; i < count; i++)
                test_rank_require(self, host[i] == (i + replay) % 61 * growth,
                                  "%s, replay %d, element %d", route->name, replay, i);
        }
        graphs->destroy(captured);
    }
    test_rank_disconnect_peers(self, reducer);
    self->cuda->release(plain);
}

static void graph(struct test_rank *self)
{
    replay_graphs(self, SHORT_FLOATS);
    replay_graphs(self, LONG_FLOATS);
}

/* The last rank stays away from three calls. */
static void abandon(struct test_rank *self, const struct route *route, size_t count, bool aborts)
{
    const struct peer_ops *peers = self->cuda->peers;
    struct peer_reducer *reducer =
        test_rank_connect_peers(self, aborts ? SECONDS(60) : MILLISECONDS(200));
    void *plain = test_rank_allocate(self, count * sizeof(float));
    void *data = route->shared ? peers->shared_memory(reducer) : plain;
    if (self->rank < self->size - 1) {
        struct collective call = {OP_ALL_REDUCE, data, data, count, TYPE_FLOAT};
        test_rank_sum(self, reducer, route->kernel, call);
        for (int i = 0; i < 2; i++) /* refused, should the first have timed out already */
            peers->all_reduce(reducer, route->kernel, &call, self->stream, &self->err);
        if (aborts) {
            clock_sleep(MILLISECONDS(20));
            test_rank_require(self,
                              self->cuda->stream_query(self->stream, &self->err) == READY_NOT_YET,
                              "%s did not wait", route->name);
            peers->abort(reducer);
        }
        test_rank_synchronize(self);
        char expected[32] = "aborted";
        if (!aborts)
            snprintf(expected, sizeof expected, "for group rank %d", self->size - 1);
        test_rank_require(self,
                          peers->check(reducer, &self->err) < 0 && strstr(self->err.text, expected),
                          "%s does not report \"%s\"", route->name, expected);
        self->err = (struct error){0};
    }
    test_rank_barrier(self);
    test_rank_disconnect_peers(self, reducer);
    self->cuda->release(plain);
}

static void give_up(struct test_rank *self)
{
    for (size_t i = 0; i < COUNT_OF(routes) * 4; i++)
        abandon(self, &routes[i / 4], i & 2 ? LONG_FLOATS : SHORT_FLOATS, i & 1);
}

static const struct scenario {
    const char *name;
    void (*run)(struct test_rank *self);
} scenarios[] = {
    {"reference", reference}, {"brief", brief},     {"stress", stress},
    {"graph", graph},         {"give-up", give_up}, {NULL, NULL},
};

static char **chosen_names;

static void run_scenarios(struct test_rank *self)
{
    for (char **name = chosen_names; *name; name++) {
        const struct scenario *scenario = scenarios;
        while (scenario->name && !streq(scenario->name, *name))
            scenario++;
        if (scenario->run)
            scenario->run(self);
        else
            error_unknown(&self->err, "scenario", *name, scenarios, sizeof *scenarios);
        test_rank_require(self, scenario->run, "usage");
        test_rank_barrier(self);
        if (self->rank == 0)
            printf("%s passed on %d ranks\n", *name, self->size);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: kernel_check RANKS SCENARIO...\n", stderr);
        return EXIT_USAGE;
    }
    chosen_names = argv + 2;
    return test_rank_run((int)strtol(argv[1], NULL, 10), run_scenarios);
}
