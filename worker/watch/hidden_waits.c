/* NCCL stamps a kernel's end when its first thread is done. In a tree, or with NVLS, that thread
 * may only have sent, so a rank can wait for long in a kernel that looks short. But the ranks of
 * one host share a clock. So for them a call is taken to last from each one's start to the latest
 * of their ends, which shows who came last among them, though not how they stand to other hosts.
 *
 * NCCL notices a start some time after the GPU has stamped it. The least of those delays among a
 * rank's latest calls ties its GPU's clock to the host's. */
#include "worker/watch/hidden_waits.h"

#include <stdlib.h>

#define LONGEST_CALL SECONDS(100000)

static int by_communicator(const void *left, const void *right)
{
    return strcmp(((const struct early_calls *)left)->use->name,
                  ((const struct early_calls *)right)->use->name);
}

/* A board's numbers may be any at all, so sums are made where they cannot overflow. */
static int64_t bounded(double time)
{
    return time <= 0 ? 0 : time < 1e18 ? (int64_t)time : INT64_C(1000000000000000000);
}

static void move_to_host_clock(struct early_calls *member)
{
    int64_t offset = INT64_MAX;
    struct board_timed_call *end = member->calls + member->count;
    for (const struct board_timed_call *call = member->calls; call < end; call++)
        offset = MIN_OF(offset, (int64_t)((uint64_t)call->noticed_at - (uint64_t)call->start));
    for (struct board_timed_call *call = member->calls; call < end; call++) {
        call->start = bounded((double)(int64_t)((uint64_t)call->start + (uint64_t)offset));
        call->duration = MIN_OF(call->duration, LONGEST_CALL);
    }
}

static int by_number(const void *key, const void *element)
{
    uint64_t a = *(const uint64_t *)key, b = ((const struct board_timed_call *)element)->number;
    return (a > b) - (a < b);
}

static const struct board_timed_call *find_call(const struct early_calls *member, uint64_t number)
{
    return member->count
               ? bsearch(&number, member->calls, member->count, sizeof *member->calls, by_number)
               : NULL;
}

/* 0 unless they have all finished that call. */
static int64_t whole_duration(const struct early_calls *members, size_t count,
                              const struct early_calls *member, uint64_t number)
{
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        const struct board_timed_call *call = find_call(&members[i], number);
        if (!call)
            return 0;
        end = MAX_OF(end, call->start + call->duration);
    }
    return MIN_OF(end - find_call(member, number)->start, LONGEST_CALL);
}

static void reveal(const struct early_calls *members, size_t count,
                   const struct early_calls *member)
{
    struct hidden_wait *hidden = member->hidden;
    for (const struct board_timed_call *call = member->calls; call < member->calls + member->count;
         call++) {
        int64_t whole = call->number > hidden->counted_to
                            ? whole_duration(members, count, member, call->number)
                            : 0;
        if (whole > 0) {
            hidden->time =
                MIN_OF(hidden->time + MAX_OF(whole - call->duration, 0), 100 * LONGEST_CALL);
            hidden->counted_to = call->number;
        }
    }
    struct communicator_use *use = member->use;
    for (struct timed_call *call = use->trace; call < use->trace + use->trace_count; call++)
        if (!call->duration)
            call->duration = whole_duration(members, count, member, (uint64_t)call->call.number);
}

static void reveal_communicator(struct early_calls *members, size_t count)
{
    bool whole = members->use->size == (int)count, dominate = false;
    for (size_t i = 0; i < count; i++) {
        dominate |= members[i].dominate;
        move_to_host_clock(&members[i]);
    }
    for (struct early_calls *member = members; member < members + count; member++) {
        if (count > 1 && (whole || dominate))
            reveal(members, count, member);
        member->use->busy += member->hidden->time;
        member->use->local_waits = dominate && !whole;
    }
}

void hidden_waits_reveal(struct early_call_lists *lists)
{
    if (!lists->at)
        return;
    qsort(lists->at, lists->count, sizeof *lists->at, by_communicator);
    for (size_t first = 0, end; first < lists->count; first = end) {
        for (end = first;
             end < lists->count && by_communicator(&lists->at[first], &lists->at[end]) == 0;)
            end++;
        reveal_communicator(lists->at + first, end - first);
    }
    for (size_t i = 0; i < lists->count; i++)
        free(lists->at[i].calls);
    free(lists->at);
    *lists = (struct early_call_lists){0};
}
