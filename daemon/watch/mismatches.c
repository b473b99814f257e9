/* Members report the digests of their collectives at round numbers, and one difference is proof.
 * The vote is taken at the differing number that most members have reported. Meanwhile one member
 * of each side is asked to recall its calls, to say which was the first to differ. */
#include "daemon/watch/mismatches.h"

#include <inttypes.h>

#include "daemon/watch/accuse.h"
#include "daemon/watch/hang_findings.h"

/* For the others' marks, and for the recalled calls. */
#define PATIENCE MILLISECONDS(2500)

static bool can_vote(const struct membership *member)
{
    return member->rank->position >= 0 && member->rank->seen.sight != SIGHT_NOTHING &&
           !member->use.uncounted && member->marks_seen > 0;
}

static const struct call_mark *find_mark(const struct membership *member, int64_t number)
{
    for (size_t i = 0; number > 0 && can_vote(member) && i < MARKS_KEPT; i++)
        if (member->marks[i].number == number)
            return &member->marks[i];
    return NULL;
}

static bool differ_at(const struct membership *a, const struct membership *b, int64_t number)
{
    const struct call_mark *one = find_mark(a, number), *other = one ? find_mark(b, number) : NULL;
    return other && one->digest != other->digest;
}

/* Each is held against the one before it, so a member that is read late spoils only its own pairs.
 */
static bool find_differing_pair(const struct job_communicator *communicator,
                                struct membership *pair[2])
{
    struct membership *before = NULL;
    for (size_t i = 0; i < communicator->count; i++) {
        struct membership *member = communicator->members[i];
        if (member->use.uncounted)
            return false;
        for (size_t j = 0; before && j < MARKS_KEPT; j++) {
            if (!differ_at(member, before, member->marks[j].number))
                continue;
            pair[0] = before;
            pair[1] = member;
            return true;
        }
        before = can_vote(member) ? member : before;
    }
    return false;
}

static size_t count_voters(const struct job_communicator *communicator, int64_t number)
{
    size_t voters = 0;
    for (size_t i = 0; i < communicator->count; i++)
        voters += find_mark(communicator->members[i], number) != NULL;
    return voters;
}

static int64_t best_attended(const struct job_communicator *communicator,
                             struct membership *const pair[2])
{
    int64_t best = 0;
    size_t most = 0;
    for (const struct call_mark *mark = pair[0]->marks; mark < pair[0]->marks + MARKS_KEPT;
         mark++) {
        size_t voters = differ_at(pair[0], pair[1], mark->number)
                            ? count_voters(communicator, mark->number)
                            : 0;
        if (voters > most) {
            most = voters;
            best = mark->number;
        }
    }
    return best;
}

/* All who voted, unless more than half of them agree. */
static void find_minority(const struct job_communicator *communicator, int64_t number,
                          struct ranks *odd)
{
    uint32_t usual = 0;
    size_t lead = 0, agreeing = 0;
    for (size_t i = 0; i < communicator->count; i++) {
        const struct call_mark *mark = find_mark(communicator->members[i], number);
        if (!mark)
            continue;
        usual = lead ? usual : mark->digest;
        lead = mark->digest == usual ? lead + 1 : lead - 1;
    }
    for (size_t i = 0; i < communicator->count; i++) {
        const struct call_mark *mark = find_mark(communicator->members[i], number);
        agreeing += mark && mark->digest == usual;
    }
    bool majority = 2 * agreeing > count_voters(communicator, number);
    for (size_t i = 0; i < communicator->count; i++) {
        const struct call_mark *mark = find_mark(communicator->members[i], number);
        if (mark && (!majority || mark->digest != usual))
            ranks_add(odd, communicator->members[i]->rank->position);
    }
}

static bool describe_difference(struct buf *out, const struct roster *roster,
                                struct membership *const pair[2])
{
    const struct call_trace *a = &pair[0]->trace, *b = &pair[1]->trace;
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        const struct call *calls[] = {&a->at[i].call, &b->at[j].call};
        if (calls[0]->number == calls[1]->number && !call_is_like(calls[0], calls[1])) {
            buf_printf(out, "as collective %" PRId64 " of ", calls[0]->number);
            accuse_name_communicator(out, roster, pair[0]->use.name);
            for (size_t side = 0; side < 2; side++) {
                buf_puts(out, side ? "; " : ", ");
                accuse_name(out, roster, ONE_RANK(pair[side]->rank->position));
                buf_puts(out, " made ");
                call_describe(out, calls[side]);
            }
            return true;
        }
        i += calls[0]->number <= calls[1]->number;
        j += calls[1]->number <= calls[0]->number;
    }
    return false;
}

static void review(struct roster *roster, struct job_communicator *communicator,
                   struct findings *proved, bool final, int64_t now)
{
    struct membership *pair[2];
    if (!find_differing_pair(communicator, pair))
        return;
    if (!communicator->differed_at)
        communicator->differed_at = now;
    for (size_t side = 0; side < 2; side++) {
        if (!pair[side]->recalled)
            membership_stop_tracing(pair[side]);
        pair[side]->recalled = true;
    }
    int64_t number = best_attended(communicator, pair);
    bool complete = count_voters(communicator, number) == communicator->count &&
                    pair[0]->trace.count > 0 && pair[1]->trace.count > 0;
    if (!complete && !final && now - communicator->differed_at < PATIENCE)
        return;

    struct ranks odd = {0};
    struct buf evidence = {0};
    find_minority(communicator, number, &odd);
    if (!describe_difference(&evidence, roster, pair)) {
        buf_printf(&evidence, "of the first %" PRId64 " collectives of ", number);
        accuse_name_communicator(&evidence, roster, communicator->name);
        buf_puts(&evidence, ", the members did not all make the same");
    }
    if (odd.count < count_voters(communicator, number)) {
        buf_puts(&evidence, ". Only ");
        accuse_name(&evidence, roster, &odd);
        buf_puts(&evidence, " differed from the rest");
    }
    accuse(roster, proved,
           (struct finding_draft){FINDING_MISMATCH, SEVERITY_FAIL, SCOPE_JOB, &odd,
                                  .advice = MISMATCH_IN_JOB_ADVICE},
           &evidence);
    communicator->mismatch_named = true;
    for (size_t i = 0; i < communicator->count; i++)
        if (communicator->members[i]->recalled)
            membership_stop_tracing(communicator->members[i]);
    ranks_free(&odd);
}

void mismatches_review(struct roster *roster, struct findings *proved, bool final, int64_t now)
{
    MAP_FOREACH(entry, &roster->communicators) {
        struct job_communicator *communicator = map_value(entry);
        if (!communicator->ambiguous && !communicator->mismatch_named)
            review(roster, communicator, proved, final, now);
    }
}
