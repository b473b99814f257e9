#include "worker/probes/verify.h"

enum {
    MOST_REPORTS = 8, /* from one rank in one task; the counts in its rows are complete */
    POISON_BYTE = 0xa5,
};

bool verify_applies(const struct bench_call *call)
{
    return !call->in_place || (call->op != OP_ALLTOALL && call->op != OP_SENDRECV);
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
static struct pattern own_pattern(const struct bench_state *bench, const struct bench_call *call,
                                  uint64_t iteration)
{
    return (struct pattern){
        .type = call->type,
        .reduction = collective_reduces(call->op) ? call->reduction : REDUCE_MAX,
        .size = bench->size,
        .rank = bench->rank,
        .iteration = iteration,
    };
}

int verify_prepare(struct bench_state *bench, const struct bench_call *call, uint64_t iteration,
                   struct error *err)
{
    size_t bytes = bench_bytes(bench, call);
    if (bytes == 0)
        return 0;
    struct collective collective = bench_collective(bench, call, 0);
    struct pattern pattern = own_pattern(bench, call, iteration);
    size_t count = bytes / data_type_size(collective.type);
    if (gathers(collective.op)) {
        count = collective.count;
        pattern.offset = (size_t)bench->rank * collective.count;
    }
    char *output = bench_buffers(bench, call)->recv;
    if (bench->backend->set(output, POISON_BYTE, bytes, bench->stream, err) < 0)
        return -1;
    return bench->backend->fill((void *)collective.send, count, &pattern, bench->stream, err);
}

/* Whose input share number `share` of the output must equal. */
static int source_of(const struct bench_state *bench, const struct collective *collective,
                     int share)
{
    if (collective_reduces(collective->op))
        return PATTERN_REDUCED;
    if (collective->op == OP_BROADCAST || collective->op == OP_SCATTER)
        return collective->root;
    return collective->op == OP_SENDRECV ? (bench->rank + bench->size - 1) % bench->size : share;
}

static int enqueue_comparison(struct bench_state *bench, const struct collective *collective,
                              struct pattern pattern, struct error *err)
{
    if ((collective->op == OP_REDUCE || collective->op == OP_GATHER) &&
        bench->rank != collective->root)
        return 0;
    int shares = gathers(collective->op) || collective->op == OP_ALLTOALL ? bench->size : 1;
    bool from_own_share = scatters(collective->op) || collective->op == OP_ALLTOALL;
    for (int share = 0; share < shares; share++) {
        pattern.rank = source_of(bench, collective, share);
        pattern.offset = (size_t)(from_own_share ? bench->rank : share) * collective->count;
        const char *output = (char *)collective->recv +
                             (size_t)share * collective->count * data_type_size(collective->type);
        if (bench->backend->verify(output, collective->count, &pattern, bench->found, bench->stream,
                                   err) < 0)
            return -1;
    }
    return 0;
}

int verify_output(struct bench_state *bench, const struct bench_call *call, uint64_t iteration,
                  int64_t *wrong, struct error *err)
{
    struct collective collective = bench_collective(bench, call, 0);
    if (collective.count &&
        enqueue_comparison(bench, &collective, own_pattern(bench, call, iteration), err) < 0)
        return -1;

    /* A copy to the host may block, so the bounded wait comes first. */
    struct mismatches found;
    if (bench_drain(bench, err) < 0 ||
        bench->backend->copy(&found, bench->found, sizeof found, bench->stream, err) < 0 ||
        bench->backend->stream_synchronize(bench->stream, err) < 0)
        return -1;
    *wrong = (int64_t)found.count;
    if (found.count == 0)
        return 0;
    if (bench->wrong_reports < MOST_REPORTS) {
        bool last = ++bench->wrong_reports == MOST_REPORTS;
        probe_report_wrong(bench->context, &collective, &found,
                           last ? "any later cases of this rank in this task are only counted"
                                : NULL);
    }
    return bench->backend->set(bench->found, 0, sizeof found, bench->stream, err);
}
