/* The ranks read in turn, so that no two copies meet on a link. Where GPUs have no way into each
 * other's memory, which is usual over PCIe, the rows say so. */
#include "worker/probes/gpu/peer_copies.h"

#include <stdio.h>

#include "proto/util/clock.h"
#include "worker/probes/gpu/timed_copy.h"

struct peer_buffer {
    int world_rank;
    bool exported;
    unsigned char handle[PEER_HANDLE_SIZE];
};

struct peer_key {
    char text[32];
};

static struct peer_key key_of(int rank)
{
    struct peer_key key;
    snprintf(key.text, sizeof key.text, "peers/%d", rank);
    return key;
}

static struct word_pattern pattern_of(const struct peer_buffer *shared)
{
    return (struct word_pattern){(uint64_t)shared->world_rank + 1};
}

static int read_peer(struct meter *meter, int peer, void *to, size_t bytes, struct error *err)
{
    const struct probe_context *context = meter->context;
    const struct memory_test_ops *tests = meter->backend->memory_tests;
    struct peer_buffer shared;
    if (store_client_get_exactly(context->store, key_of(peer).text, &shared, sizeof shared,
                                 clock_now() + context->timeout, err) < 0)
        return -1;
    struct tally tally = meter_tally(meter, GPU_TEST_PEER, bytes);
    tally.measurement.peer = shared.world_rank;
    error_set(err, "the peer may not or cannot share its memory");
    void *from = shared.exported ? tests->map(shared.handle, bytes, err) : NULL;
    if (!from)
        tally.measurement.untested = err->text;
    if (from
            ? timed_copy_repeat(meter, &tally, to, from, pattern_of(&shared), (double)bytes, 0, err)
            : err->code == ERROR_DEVICE)
        return -1;
    /* The samples would repeat what the copies to the host have said. */
    tally.measurement.load = (struct gpu_load){0};
    meter_report(meter, &tally, "copies");
    if (from)
        tests->unmap(from, bytes);
    return 0;
}

static int take_turns(struct meter *meter, void *to, size_t bytes, struct error *err)
{
    const struct probe_context *context = meter->context;
    for (int reader = 0; reader < context->size; reader++) {
        if (group_host_barrier(pg_world(context->pg), err) < 0)
            return -1;
        for (int peer = 0; reader == context->rank && peer < context->size; peer++)
            if (peer != reader && read_peer(meter, peer, to, bytes, err) < 0)
                return -1;
    }
    return group_host_barrier(pg_world(context->pg), err);
}

int peer_copies_run(struct meter *meter, size_t bytes, struct error *err)
{
    const struct probe_context *context = meter->context;
    const struct memory_test_ops *tests = meter->backend->memory_tests;
    struct peer_buffer shared = {context->world_rank};
    board_phase(context->board, "copying between GPUs");
    void *own = tests->allocate_exported(bytes, shared.handle, err);
    shared.exported = own != NULL;
    void *to = meter->backend->allocate(bytes, false, err);
    if (!to ||
        (own &&
         tests->fill(own, bytes / sizeof(uint64_t), pattern_of(&shared), meter->stream, err)) ||
        meter_wait(meter, err) < 0 ||
        store_client_set(context->store, key_of(context->rank).text, &shared, sizeof shared,
                         clock_now() + context->timeout, err) < 0 ||
        take_turns(meter, to, bytes, err) < 0)
        return -1;
    if (own)
        tests->release_exported(own, shared.handle);
    meter->backend->release(to);
    return 0;
}
