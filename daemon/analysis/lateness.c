/* A collective ends at about the same moment on all its members. So by however much a rank's kernel
 * is shorter than its peers', it came late.
 *
 * Those waits cannot just be added up. Where calls overlap computing, a rank that is a little
 * behind is that much late for every bucket of a step, and the job loses the time once. So the
 * calls are cut into stretches at the rank's longest gaps between calls, as before a backward pass,
 * and a stretch counts with its longest wait. Even then the lateness may be carried over from the
 * stretch before: if the peers ran on into the call without a gap, or if it builds up and falls
 * back like a sawtooth. Then only its rise counts, or the rate at which it rises where the peers
 * are not held back.
 *
 * The peers are measured in the same way, and their cost is taken off. That leaves nothing of
 * lateness that wanders. What is left must be far above its own scatter, and show in each third of
 * the time. A checkpoint or another rare pause would drown that, so the longest waits are cut down
 * first. */
#include "daemon/analysis/lateness.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

#define SHORTEST_SPAN SECONDS(5)
/* A broadcast does not hold its root back, so only a long wait for a small one says anything. */
#define LEAST_BROADCAST_WAIT MILLISECONDS(1)

enum {
    SMALL_BROADCAST = 256 << 10,
    FEWEST_CALLS = 16,
    PARTS = 3,
    SLICES = 32,
    RARE_PAUSES = 2,
};

/* Gaps count as long from half the length of those that make up this share of all gaps' time. */
static const double LONGEST_GAPS = 0.15;
/* How unlikely it must be, in bits, that one of the members always came last by chance. */
static const double SURPRISE = 24;
static const double FEWEST_DELAYS = 8, MOST_DELAYS = 20;
/* Of the suspect's lateness. If the peers have more, it has not always come last. */
static const double PEERS_SHARE = 0.1;
static const double SAWTOOTH_CORRELATION = 0.5;

/* One call, on each of the ranks, with the call before it. */
struct shared_call {
    const struct timed_call *on[MAX_COMPARED], *before[MAX_COMPARED];
    int64_t elapsed; /* since the call before ended */
    double time;     /* the same without a rare pause */
    double net;      /* the time that it lost to the suspect, less that lost to a peer */
};

struct stretch {
    size_t call; /* that has its longest wait */
    double wait, gap;
    bool carried;
    enum lateness_cause cause;
};

static size_t match_calls(const struct call_trace *traces, size_t ranks, struct shared_call **calls)
{
    size_t next[MAX_COMPARED] = {0}, count = 0;
    for (size_t i = 1; i < traces->count; i++) {
        struct shared_call call = {0};
        int64_t number = traces->at[i].call.number;
        size_t found = 0;
        for (size_t rank = 0; rank < ranks; rank++) {
            const struct call_trace *trace = &traces[rank];
            while (next[rank] < trace->count && trace->at[next[rank]].call.number < number)
                next[rank]++;
            if (next[rank] == 0 || next[rank] == trace->count)
                break;
            const struct timed_call *on = &trace->at[next[rank]], *before = on - 1;
            call.on[rank] = on;
            call.before[rank] = before;
            found += on->call.number == number && before->call.number == number - 1 &&
                     on->duration > 0 && before->duration > 0 && on->start >= before->start;
        }
        if (found < ranks || !call.on[0])
            continue;
        call.elapsed = call.on[0]->start + call.on[0]->duration - call.before[0]->start -
                       call.before[0]->duration;
        if (call.elapsed > 0) /* or else it shared a kernel with the one before */
            *ARRAY_PUSH(*calls, count) = call;
    }
    return count;
}

static double gap_of(const struct shared_call *call, size_t rank)
{
    const struct timed_call *before = call->before[rank];
    return (double)MAX_OF(call->on[rank]->start - before->start - before->duration, 0);
}

/* The one of the others whose kernel was of the middle length, or the shorter of two. */
static size_t typical_peer(const struct shared_call *call, size_t ranks, size_t rank)
{
    size_t order[MAX_COMPARED] = {0}, count = 0;
    for (size_t peer = 0; peer < ranks; peer++) {
        if (peer == rank)
            continue;
        size_t at = count++;
        for (; at > 0 && call->on[order[at - 1]]->duration > call->on[peer]->duration; at--)
            order[at] = order[at - 1];
        order[at] = peer;
    }
    return order[count ? (count - 1) / 2 : 0];
}

static double wait_for(const struct shared_call *call, size_t rank, size_t peer)
{
    const struct call *made = &call->on[rank]->call;
    int64_t wait = call->on[peer]->duration - call->on[rank]->duration;
    bool telling = made->op == OP_BROADCAST
                       ? call_bytes(made) <= SMALL_BROADCAST && wait >= LEAST_BROADCAST_WAIT
                       : made->op != OP_REDUCE;
    return telling && wait > 0 ? (double)wait : 0;
}

static double long_gap(const struct shared_call *calls, size_t count, size_t rank)
{
    struct samples gaps = {0};
    for (size_t i = 0; i < count; i++)
        samples_add(&gaps, gap_of(&calls[i], rank));
    samples_sort(&gaps);
    double left = samples_mean(&gaps) * (double)count * LONGEST_GAPS, gap = 0;
    for (size_t i = count; i > 0 && left > 0; left -= gap)
        gap = gaps.at[--i];
    samples_free(&gaps);
    return gap / 2;
}

/* It was launched in time if that was before the last call ended, or if it then sat in its queue
 * for longer than on the peer. If it was hardly longer in the peer's queue either, both hosts may
 * have waited for their GPUs to finish other calls. */
static enum lateness_cause cause_of(const struct shared_call *call, size_t rank, size_t peer,
                                    double wait, bool among_others)
{
    double delay = (double)call->on[rank]->delay, peer_delay = (double)call->on[peer]->delay;
    if (delay > gap_of(call, rank) || delay - peer_delay >= wait / 2)
        return LATE_GPU;
    return among_others && peer_delay - delay < wait / 2 ? LATE_UNKNOWN : LATE_HOST;
}

static size_t cut_stretches(const struct shared_call *calls, size_t count,
                            const struct compared_calls *compared, size_t rank,
                            struct stretch **stretches)
{
    double threshold = compared->blocking ? 0 : long_gap(calls, count, rank);
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        const struct shared_call *call = &calls[i];
        size_t peer = typical_peer(call, compared->count, rank);
        double gap = gap_of(call, rank), wait = wait_for(call, rank, peer);
        enum lateness_cause cause = cause_of(call, rank, peer, wait, compared->among_others);
        if (length == 0 || gap >= threshold) {
            double peer_gap = gap_of(call, peer);
            bool ran_on = peer_gap < gap / 4 && (double)call->on[peer]->delay > peer_gap;
            *ARRAY_PUSH(*stretches, length) =
                (struct stretch){.carried = ran_on && cause == LATE_GPU};
        }
        struct stretch *stretch = &(*stretches)[length - 1];
        stretch->gap += gap;
        /* The first long wait tells the cause. Later ones may only follow from it. */
        if (wait > 2 * stretch->wait) {
            stretch->call = i;
            stretch->cause = cause;
        }
        stretch->wait = fmax(stretch->wait, wait);
    }
    return length;
}

static bool is_sawtooth(const struct stretch *stretches, size_t count)
{
    double mean = 0, variance = 0, covariance = 0;
    for (size_t i = 0; i < count; i++)
        mean += stretches[i].wait / (double)count;
    for (size_t i = 1; i < count; i++) {
        variance += pow(stretches[i].wait - mean, 2);
        covariance += (stretches[i].wait - mean) * (stretches[i - 1].wait - mean);
    }
    return covariance > SAWTOOTH_CORRELATION * variance &&
           variance > pow(mean / 4, 2) * (double)count;
}

/* By what share of its own time the rank falls behind, where nothing holds its peers back. */
static double rate_of_falling_behind(const struct stretch *stretches, size_t count)
{
    struct samples rates = {0};
    for (size_t i = 1; i < count; i++)
        if (!stretches[i].carried && stretches[i].gap > 0)
            samples_add(&rates, (stretches[i].wait - stretches[i - 1].wait) / stretches[i].gap);
    double rate = rates.count >= FEWEST_CALLS ? samples_median(&rates) : 0;
    samples_free(&rates);
    return fmax(rate, 0);
}

struct lost_time {
    double all, by_cause[LATE_GPU + 1];
};

/* Adds the time that each call lost to the rank, times `weight`, to its `net`. */
static struct lost_time charge(struct shared_call *calls, size_t count,
                               const struct compared_calls *compared, size_t rank, double weight)
{
    struct stretch *stretches = NULL;
    size_t length = cut_stretches(calls, count, compared, rank, &stretches);
    bool sawtooth = !compared->blocking && is_sawtooth(stretches, length);
    double rate = rate_of_falling_behind(stretches, length);
    struct lost_time lost = {0};
    for (size_t i = 1; i < length; i++) {
        const struct stretch *stretch = &stretches[i];
        double time = stretch->wait;
        if (sawtooth || stretch->carried)
            time = fmax(time - stretch[-1].wait,
                        stretch->carried ? fmin(time, rate * stretch->gap) : 0);
        calls[stretch->call].net += weight * time;
        lost.all += time;
        if (!calls[stretch->call].on[rank]->replayed)
            lost.by_cause[stretch->cause] += time;
    }
    free(stretches);
    return lost;
}

/* Cuts the longest losses down to the next, and returns the time that the calls then take. */
static double cut_pauses(struct shared_call *calls, size_t count, double peers)
{
    double longest[RARE_PAUSES + 1] = {0}, span = 0;
    for (size_t i = 0; i < count; i++) {
        double loss = fabs(calls[i].net);
        for (size_t at = 0; at <= RARE_PAUSES; at++) {
            double shorter = fmin(loss, longest[at]);
            longest[at] = fmax(loss, longest[at]);
            loss = shorter;
        }
    }
    for (struct shared_call *call = calls; call < calls + count; call++) {
        double kept = fmin(fabs(call->net), longest[RARE_PAUSES]);
        double pause = (fabs(call->net) - kept) * (call->net < 0 ? peers : 1);
        call->net = copysign(kept, call->net);
        call->time = fmax((double)call->elapsed - pause, 1);
        span += call->time;
    }
    return span;
}

/* The square of the sum over the sum of the squares counts the delays, as if all were equal. Those
 * in one slice of the time count as one, since they will have one cause. */
static bool is_steady(const struct shared_call *calls, size_t count,
                      const struct compared_calls *compared, double span)
{
    double parts[PARTS] = {0}, slices[SLICES] = {0}, sum = 0, squares = 0, elapsed = 0;
    for (const struct shared_call *call = calls; call < calls + count; call++) {
        parts[MIN_OF((int)(PARTS * elapsed / span), PARTS - 1)] += call->net;
        elapsed += call->time;
        slices[MIN_OF((int)(SLICES * elapsed / span), SLICES - 1)] += call->net;
        sum += call->net;
    }
    double to_peers = 0;
    for (size_t i = 0; i < SLICES; i++) {
        squares += slices[i] * slices[i];
        to_peers += fmax(-slices[i], 0) * (double)(compared->count - 1);
    }
    double delays = fmax(1 + SURPRISE / log2((double)MAX_OF(compared->like, 2)), FEWEST_DELAYS);
    delays = to_peers > PEERS_SHARE * sum ? MOST_DELAYS : fmin(delays, MOST_DELAYS);
    bool steady = sum >= LATENESS_MATTERS * span && sum * sum >= delays * squares;
    for (size_t i = 0; i < PARTS; i++)
        steady &= parts[i] >= sum / PARTS / 2;
    return steady;
}

static struct lateness measure(struct shared_call *calls, size_t count,
                               const struct compared_calls *compared, double span)
{
    for (size_t i = 0; i < count; i++)
        calls[i].net = 0;
    struct lost_time own = charge(calls, count, compared, 0, 1);
    double least = own.all, peers = (double)(compared->count - 1), net = 0;
    for (size_t rank = 1; rank < compared->count; rank++)
        least = fmin(least, charge(calls, count, compared, rank, -1 / peers).all);
    double unpaused = cut_pauses(calls, count, peers);
    for (size_t i = 0; i < count; i++)
        net += calls[i].net;
    struct lateness lateness = {
        .span = (int64_t)fmin(span, 1e18),
        .cost = fmin(net / unpaused, 1),
        .steady = is_steady(calls, count, compared, unpaused),
        .wandering = fmin(least * (double)compared->count / span, 1),
    };
    for (enum lateness_cause cause = LATE_HOST; cause <= LATE_GPU; cause++)
        if (own.by_cause[cause] > own.all * 2 / 3)
            lateness.cause = cause;
    return lateness;
}

/* The latest seconds show a change soonest, and long steps need more of them. */
struct lateness lateness_measure(const struct compared_calls *compared)
{
    struct shared_call *calls = NULL;
    size_t count = match_calls(compared->traces, compared->count, &calls);
    struct lateness lateness = {0};
    double span = 0, wanted = SHORTEST_SPAN;
    for (size_t taken = 1; taken <= count && !lateness.steady; taken++) {
        span += (double)calls[count - taken].elapsed;
        /* A fast job's trace has gaps, and fills up before it covers that long. */
        bool last = taken == count && (span >= SHORTEST_SPAN || count >= MAX_TRACED_CALLS);
        if (taken < FEWEST_CALLS || (span < wanted && !last))
            continue;
        lateness = measure(calls + count - taken, taken, compared, span);
        wanted = M_SQRT2 * span;
    }
    free(calls);
    return lateness;
}
