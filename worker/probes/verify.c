#include "worker/probes/verify.h"

enum {
    MOST_REPORTS = 8, /* from one rank in one task; the counts in its rows are complete */
    SPOILT_BYTE = 0xa5,
};

bool verify_applies(const struct exercise *exercise)
{
    return !exercise->in_place || (exercise->op != OP_ALLTOALL && exercise->op != OP_SENDRECV);
}

static bool gathers(enum collective_op op)
{
    return op == OP_ALL_GATHER || op == OP_GATHER;
}

static bool scatters(enum collective_op op)
{
    return op == OP_REDUCE_SCATTER || op == OP_SCATTER;
}

/* Data that is only moved is made as for a maximum, the pattern that uses every bit. */
static struct pattern own_pattern(const struct rig *rig, const struct exercise *exercise,
                                  uint64_t iteration)
{
    return (struct pattern){
        .type = exercise->type,
        .reduction = collective_reduces(exercise->op) ? exercise->reduction : REDUCE_MAX,
        .size = rig->size,
        .rank = rig->rank,
        .iteration = iteration,
    };
}

int verify_prepare(struct rig *rig, const struct exercise *exercise, uint64_t iteration,
                   struct error *err)
{
    size_t bytes = rig_bytes(rig, exercise);
    if (bytes == 0)
        return 0;
    struct collective call = rig_call(rig, exercise, 0);
    struct pattern pattern = own_pattern(rig, exercise, iteration);
    size_t count = bytes / data_type_size(call.type);
    if (gathers(call.op)) {
        count = call.count;
        pattern.offset = (size_t)rig->rank * call.count;
    }
    char *output = rig_buffers(rig, exercise)->recv;
    if (rig->backend->set(output, SPOILT_BYTE, bytes, rig->stream, err) < 0)
        return -1;
    return rig->backend->fill((void *)call.send, count, &pattern, rig->stream, err);
}

/* Whose input share number `share` of the output must equal. */
static int source_of(const struct rig *rig, const struct collective *call, int share)
{
    if (collective_reduces(call->op))
        return PATTERN_REDUCED;
    if (call->op == OP_BROADCAST || call->op == OP_SCATTER)
        return call->root;
    return call->op == OP_SENDRECV ? (rig->rank + rig->size - 1) % rig->size : share;
}

static int enqueue_comparison(struct rig *rig, const struct collective *call,
                              struct pattern pattern, struct error *err)
{
    if ((call->op == OP_REDUCE || call->op == OP_GATHER) && rig->rank != call->root)
        return 0;
    int shares = gathers(call->op) || call->op == OP_ALLTOALL ? rig->size : 1;
    bool from_own_share = scatters(call->op) || call->op == OP_ALLTOALL;
    for (int share = 0; share < shares; share++) {
        pattern.rank = source_of(rig, call, share);
        pattern.offset = (size_t)(from_own_share ? rig->rank : share) * call->count;
        const char *output =
            (char *)call->recv + (size_t)share * call->count * data_type_size(call->type);
        if (rig->backend->verify(output, call->count, &pattern, rig->found, rig->stream, err) < 0)
            return -1;
    }
    return 0;
}

int verify_output(struct rig *rig, const struct exercise *exercise, uint64_t iteration,
                  int64_t *wrong, struct error *err)
{
    struct collective call = rig_call(rig, exercise, 0);
    if (call.count &&
        enqueue_comparison(rig, &call, own_pattern(rig, exercise, iteration), err) < 0)
        return -1;

    /* A copy to the host may block, so the bounded wait comes first. */
    struct mismatches found;
    if (rig_drain(rig, err) < 0 ||
        rig->backend->copy(&found, rig->found, sizeof found, rig->stream, err) < 0 ||
        rig->backend->stream_synchronize(rig->stream, err) < 0)
        return -1;
    *wrong = (int64_t)found.count;
    if (found.count == 0)
        return 0;
    if (rig->wrong_reports < MOST_REPORTS) {
        rig->wrong_reports++;
        probe_report_wrong(rig->context, &call, &found);
    }
    return rig->backend->set(rig->found, 0, sizeof found, rig->stream, err);
}
