/* A checkpoint looks just like a hang. So a wait is a fact at once, and a failure only with proof
 * or past a limit. Unless the user sets that, it is three times the longest wait that the job has
 * come out of, and longer while the job is starting. It counts from when the awaited process was
 * last visibly at work. */
#include "daemon/watch/standstill.h"

#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "daemon/watch/hang_findings.h"

#define LEAST_LIMIT SECONDS(60)
#define STARTING_LIMIT SECONDS(300)
#define WORKING_LIMIT SECONDS(1800)
/* By then every rank that stopped with the first has been reported as still. */
#define SETTLED_AFTER MILLISECONDS(2500)
#define INSPECT_AFTER SECONDS(10)

enum {
    STARTING_CALLS = 50,
    MOST_INSPECTED = 8,
};

int64_t standstill_limit(const struct standstill *standstill)
{
    return standstill->hang_after ? MAX_OF(standstill->hang_after, SETTLED_AFTER)
                                  : MAX_OF(LEAST_LIMIT, LIMIT_OVER_LONGEST * standstill->longest);
}

static enum standing standing_of(const struct job_rank *rank, int64_t now)
{
    const struct job_part *part = rank->part;
    if (watched_rank_is_gone(&rank->seen))
        return STANDING_GONE;
    if (part->report.ended)
        return STANDING_UNSEEN;
    if (now - part->heard_at > REPORT_FRESH_FOR)
        return STANDING_SILENT;
    if (rank->seen.life == LIFE_STOPPED)
        return STANDING_STOPPED;
    if (rank->seen.sight == SIGHT_NOTHING)
        return STANDING_UNSEEN;
    return rank->seen.state ? STANDING_STILL : STANDING_MOVING;
}

static bool may_wait(const struct job_rank *rank)
{
    const struct rank_state *state = rank->seen.state;
    for (size_t i = 0; i < state->group_count; i++)
        if (state->groups[i].in_call || state->groups[i].in_transfer)
            return true;
    /* NCCL may have reported the end of a call that another member has yet to start. */
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct membership *own = rank->memberships[i];
        const struct job_communicator *shared = own->communicator;
        if (own->use.started > shared->members[(own->index + 1) % shared->count]->use.started)
            return true;
    }
    return rank_state_pending(state) || rank->seen.joining.size || rank->seen.sight == SIGHT_CALLS;
}

/* Its groups borrow from the rank. Those whose counts prove nothing are left out. */
static struct rank_state borrow_state(const struct job_rank *rank)
{
    struct rank_state state = {.groups = xcalloc(rank->membership_count, sizeof *state.groups)};
    for (size_t i = 0; i < rank->membership_count; i++) {
        struct membership *membership = rank->memberships[i];
        struct communicator_use *use = &membership->use;
        const struct group_state *full =
            rank->seen.state ? rank_state_group(rank->seen.state, use->name) : NULL;
        if (membership->communicator->ambiguous || use->uncounted)
            continue;
        state.groups[state.group_count++] =
            full ? *full
                 : (struct group_state){use->name, use->size, .enqueued.number = use->collectives,
                                        .rank = use->rank,
                                        .queued = use->collectives - use->started};
    }
    return state;
}

/* A watcher that fell silent long before the job stood still is not why it did. */
static void excuse_old_silence(struct waiting_rank *ranks, const struct roster *roster, int64_t now)
{
    int64_t longest = 0;
    for (size_t i = 0; i < roster->size; i++)
        if (ranks[i].standing == STANDING_STILL)
            longest = MAX_OF(longest, ranks[i].still_for);
    for (size_t i = 0; i < roster->size; i++) {
        if (ranks[i].standing != STANDING_SILENT)
            continue;
        ranks[i].still_for = now - roster->ranks[i]->part->heard_at;
        if (ranks[i].still_for > longest + LEAST_LIMIT / 2 ||
            job_rank_outlived_watcher(roster->ranks[i]))
            ranks[i].standing = STANDING_UNSEEN;
    }
}

static struct hang_context look(struct roster *roster, int64_t now)
{
    struct hang_context context = {roster, .now = now};
    bool anybody_waits = false;
    for (size_t i = 0; i < roster->size && !anybody_waits; i++)
        anybody_waits =
            standing_of(roster->ranks[i], now) == STANDING_STILL && may_wait(roster->ranks[i]);
    if (!anybody_waits)
        return context;
    context.ranks = xcalloc(roster->size, sizeof *context.ranks);
    context.states = xcalloc(roster->size, sizeof *context.states);
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        context.states[i] = borrow_state(rank);
        context.ranks[i] = (struct waiting_rank){
            .standing = standing_of(rank, now),
            .state = &context.states[i],
            .still_for =
                watched_rank_is_gone(&rank->seen) ? now - rank->gone_at : rank->seen.still_for,
            .counts_only = rank->seen.sight == SIGHT_CALLS,
            .ends_early = true,
            .number = rank->number,
            .joining = rank->seen.joining,
        };
    }
    excuse_old_silence(context.ranks, roster, now);
    context.waits = waits_follow(context.ranks, roster->size);
    return context;
}

static void free_context(struct hang_context *context)
{
    for (size_t i = 0; context->states && i < context->roster->size; i++)
        free(context->states[i].groups);
    free(context->states);
    free(context->ranks);
    waits_free(&context->waits);
}

static const struct job_rank *first_of(const struct hang_context *context,
                                       const struct wait_end *end)
{
    return context->roster->ranks[end->kind == END_ABSENT ? end->in.waiter : end->ranks.at[0]];
}

static int64_t limit_of(const struct standstill *standstill, const struct hang_context *context,
                        const struct wait_end *end)
{
    const struct job_rank *rank = first_of(context, end);
    int64_t limit = standstill_limit(standstill);
    if (!standstill->hang_after &&
        context->roster->ranks[end->in.waiter]->launched < STARTING_CALLS)
        limit = MAX_OF(limit, STARTING_LIMIT);
    int64_t worked_for = end->waited - (context->now - rank->worked_at);
    if (!standstill->hang_after && end->kind == END_BEHIND && rank->worked_at && worked_for > 0)
        limit = MAX_OF(limit, MIN_OF(worked_for + limit, WORKING_LIMIT));
    return MAX_OF(limit, end->kind == END_SILENT ? PART_SILENT_AFTER : 0);
}

/* A program may leave a receive open for a rank that has done its work, and a script may start
 * another program in its place. Ranks that died are for deaths.c, or else may be the first of a job
 * that is being cancelled. */
static bool is_proved(const struct hang_context *context, const struct wait_end *end)
{
    if (end->kind == END_GONE)
        return end->waited >= SETTLED_AFTER && end->in.group && !call_is_transfer(&end->in.call) &&
               !watched_rank_has_died(&first_of(context, end)->seen);
    return end->kind == END_MISMATCH ||
           (end->waited >= SETTLED_AFTER && accuse_fatal_xid(first_of(context, end)));
}

/* One thread that drives several GPUs cannot go on to the others while one of them is stuck. */
static bool follows_its_sibling(const struct hang_context *context, const struct wait_end *end)
{
    const struct job_rank *rank = first_of(context, end);
    for (size_t i = 0; end->kind == END_BEHIND && i < rank->part->rank_count; i++) {
        const struct job_rank *other = rank->part->ranks[i];
        if (other != rank && other->seen.pid == rank->seen.pid && other->position >= 0 &&
            context->waits.ends->kind <= END_STUCK &&
            rank_state_pending(&context->states[other->position]))
            return true;
    }
    return false;
}

/* Keeps the ends that have been awaited for nearly as long as any. The others came of those. */
static int64_t keep_oldest_ends(struct hang_context *context)
{
    struct waits *waits = &context->waits;
    int64_t longest = 0;
    for (size_t i = 0; i < waits->end_count; i++)
        if (waits->ends[i].kind != END_MOVING || waits->ends->kind == END_MOVING)
            longest = MAX_OF(longest, waits->ends[i].waited);
    size_t kept = 0;
    for (size_t i = 0; i < waits->end_count; i++) {
        struct wait_end *end = &waits->ends[i];
        if ((end->kind != END_MOVING || kept == 0 || waits->ends->kind == END_MOVING) &&
            (end->waited >= longest / 2 || end->kind <= END_MISMATCH) &&
            !follows_its_sibling(context, end))
            waits->ends[kept++] = *end;
        else
            ranks_free(&end->ranks);
    }
    waits->end_count = kept;
    return longest;
}

static bool has_moved(const struct standstill *standstill)
{
    for (size_t i = 0; i < standstill->accused_count; i++) {
        const struct awaited_rank *then = &standstill->accused[i];
        const struct job_rank *rank = rank_ref_find(&then->ref);
        if (!rank || rank->position < 0 || rank->launched > then->launched ||
            rank->membership_count > then->memberships)
            return true;
    }
    return false;
}

void standstill_withdraw(struct standstill *standstill)
{
    for (size_t i = 0; i < standstill->accused_count; i++) {
        struct job_rank *rank = rank_ref_find(&standstill->accused[i].ref);
        if (rank)
            rank->inspected = false;
    }
    findings_free(&standstill->account);
    free(standstill->accused);
    ranks_free(&standstill->victims);
    standstill->accused = NULL;
    standstill->accused_count = 0;
    standstill->account_began = standstill->account_waited = 0;
    standstill->account_worked = false;
    standstill->failed = false;
}

static void note_accused(struct standstill *standstill, struct job_rank *rank, bool inspect)
{
    standstill->account_worked |= rank->worked_at >= standstill->account_began;
    rank->inspected = inspect && standstill->accused_count < MOST_INSPECTED;
    *ARRAY_PUSH(standstill->accused, standstill->accused_count) =
        (struct awaited_rank){rank_ref_of(rank), rank->launched, rank->membership_count};
}

static void give_account(struct standstill *standstill, const struct hang_context *context,
                         bool failed)
{
    const struct waits *waits = &context->waits;
    bool inspect = standstill->waited >= MIN_OF(INSPECT_AFTER, standstill_limit(standstill) / 4);
    /* A victim that has aborted its call waits no more, and is a victim all the same. */
    int64_t began = standstill->account_began ? standstill->account_began : context->now;
    struct ranks victims = standstill->victims;
    standstill->victims = (struct ranks){0};
    standstill_withdraw(standstill);
    standstill->victims = victims;
    standstill->account_began = began;
    hang_findings_add(context, &standstill->account);
    for (const struct wait_end *end = waits->ends; end < waits->ends + waits->end_count; end++) {
        for (size_t i = 0; end->kind != END_ABSENT && i < end->ranks.count; i++)
            note_accused(standstill, context->roster->ranks[end->ranks.at[i]], inspect || failed);
        /* Nothing more is heard from these, so it is their victims that show the job to move. */
        if (end->kind == END_ABSENT || end->kind == END_SILENT)
            note_accused(standstill, context->roster->ranks[end->in.waiter], false);
    }
    accuse_numbers(context->roster, &waits->waiting, &standstill->victims);
    standstill->account_waited = standstill->waited;
    standstill->failed = failed;
}

static void state_fact(struct standstill *standstill, const struct hang_context *context)
{
    const struct waits *waits = &context->waits;
    struct ranks awaited = {0};
    for (const struct wait_end *end = waits->ends; end < waits->ends + waits->end_count; end++)
        for (size_t i = 0; end->kind != END_ABSENT && end->kind != END_STALLED &&
                           end->kind != END_UNSEEN && i < end->ranks.count;
             i++)
            ranks_add(&awaited, end->ranks.at[i]);
    accuse_numbers(context->roster, &awaited, &standstill->awaited);
    accuse_numbers(context->roster, &waits->waiting, &standstill->waiting);
    standstill->fact = hang_findings_fact(context, &awaited, standstill->waited);
    if (waits->ends->kind == END_ABSENT)
        ranks_add_all(&standstill->awaited, &waits->ends->ranks);
    ranks_free(&awaited);
}

static void forget_fact(struct standstill *standstill)
{
    free(standstill->fact);
    standstill->fact = NULL;
    ranks_free(&standstill->awaited);
    ranks_free(&standstill->waiting);
    standstill->waited = 0;
    standstill->overdue = false;
}

/* A victim that stops waiting though the accused have not moved has aborted its calls. They then
 * look started and finished, which would spoil a new account. */
static bool has_lost_a_victim(const struct standstill *standstill, const struct waits *waits)
{
    for (size_t i = 0; i < standstill->victims.count; i++)
        if (!ranks_contain(&standstill->waiting, standstill->victims.at[i]) &&
            (waits->ends->kind == END_GONE ||
             !ranks_contain(&standstill->awaited, standstill->victims.at[i])))
            return true;
    return false;
}

static void judge(struct standstill *standstill, const struct hang_context *context, bool explained)
{
    const struct waits *waits = &context->waits;
    bool proved = false, overdue = true;
    for (const struct wait_end *end = waits->ends; end < waits->ends + waits->end_count; end++) {
        proved |= is_proved(context, end);
        overdue &=
            end->kind != END_MOVING && standstill->waited >= limit_of(standstill, context, end);
    }
    standstill->overdue = overdue;
    bool failed = proved || overdue;
    bool fuller =
        standstill->waited >= standstill->account_waited && !has_lost_a_victim(standstill, waits);
    if (!explained && waits->ends->kind != END_MOVING &&
        (fuller || (failed && !standstill->failed)))
        give_account(standstill, context, failed || standstill->failed);
}

void standstill_check_movement(struct standstill *standstill)
{
    if (has_moved(standstill)) {
        standstill->longest = MAX_OF(standstill->longest, standstill->account_waited);
        standstill_withdraw(standstill);
    }
}

void standstill_review(struct standstill *standstill, struct roster *roster, bool explained,
                       int64_t now)
{
    forget_fact(standstill);
    struct hang_context context = look(roster, now);
    int64_t waited = keep_oldest_ends(&context);
    if (context.waits.end_count > 0 &&
        (waited >= SETTLED_AFTER || is_proved(&context, context.waits.ends))) {
        standstill->waited = waited;
        state_fact(standstill, &context);
        judge(standstill, &context, explained);
    }
    free_context(&context);
}

void standstill_free(struct standstill *standstill)
{
    forget_fact(standstill);
    standstill_withdraw(standstill);
}
