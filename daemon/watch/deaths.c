/* When one rank ends, NCCL or the launcher ends the rest within moments. So only the first to go is
 * named, once every host has reported since. It is a victim itself if it had long been waiting for
 * another, or if a host fell silent before it went. And nobody is named if the job was cancelled:
 * its wrapper got a signal, or whole hosts lost all their ranks at once.
 *
 * A process that skips its exit handlers looks killed, though Python's forked children always do.
 * So that needs a second sign: a signal, a failed command, or a peer left waiting. */
#include "daemon/watch/deaths.h"

#include <signal.h>

#include "daemon/watch/accuse.h"
#include "daemon/watch/hang_findings.h"

#define TOGETHER_ON_A_HOST MILLISECONDS(20)
#define TOGETHER_IN_A_JOB MILLISECONDS(250)
/* For a batch system's signal to reach the hosts. */
#define CANCEL_SPREAD SECONDS(1)
/* For the others to be seen waiting for a rank that was asked to end, or to be seen to go on. */
#define AFTERMATH SECONDS(5)
/* Shorter than any timeout that a job would give its collectives. */
#define LONG_WAIT SECONDS(10)
#define RECENT_SILENCE SECONDS(60)

enum {
    SHELL_SIGNAL_BASE = 128,
    MOST_ASKED = 16, /* of a host's ranks, and of their communicators */
};

static bool has_died(const struct job_rank *rank)
{
    return watched_rank_has_died(&rank->seen);
}

static int signal_of(const struct job_rank *rank)
{
    return rank->seen.life == LIFE_KILLED ? rank->seen.signal
                                          : rank->seen.exit_status - SHELL_SIGNAL_BASE;
}

static bool was_asked_to_end(const struct job_rank *rank)
{
    return signal_of(rank) == SIGTERM || signal_of(rank) == SIGINT || signal_of(rank) == SIGHUP;
}

/* Whether the peer was left in a call which the rank had not finished. */
static bool was_left_waiting(const struct job_rank *peer, const struct membership *own)
{
    const struct group_state *group =
        peer->seen.state ? rank_state_group(peer->seen.state, own->use.name) : NULL;
    return group && peer != own->rank && peer->position >= 0 &&
           (group->pending_count > 0 ||
            (group->enqueued.number > own->use.collectives && !own->use.uncounted));
}

static void find_left_waiting(const struct job_rank *rank, struct ranks *waiting)
{
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct job_communicator *communicator = rank->memberships[i]->communicator;
        for (size_t j = 0; j < communicator->count; j++)
            if (was_left_waiting(communicator->members[j]->rank, rank->memberships[i]))
                ranks_add(waiting, communicator->members[j]->rank->position);
    }
}

static bool shows_failure(const struct job_rank *rank, const struct standstill *standstill)
{
    const struct job_report *report = &rank->part->report;
    if (rank->seen.life == LIFE_EXITED || rank->seen.signal ||
        (report->ended && report->exit_status > 0) ||
        ranks_contain(&standstill->awaited, rank->number))
        return true;
    for (size_t i = 0; i < MIN_OF(rank->part->rank_count, MOST_ASKED); i++)
        for (size_t j = 0;
             has_died(rank->part->ranks[i]) && j < MIN_OF(rank->membership_count, MOST_ASKED); j++)
            if (was_left_waiting(rank->part->ranks[i], rank->memberships[j]))
                return true;
    return false;
}

static bool counts(const struct job_rank *rank, const struct standstill *standstill)
{
    return has_died(rank) && !rank->death_judged && shows_failure(rank, standstill);
}

static const struct job_rank *find_first(const struct roster *roster,
                                         const struct standstill *standstill)
{
    const struct job_rank *first = NULL;
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        if (has_died(rank) && (!first || rank->gone_at < first->gone_at) &&
            counts(rank, standstill))
            first = rank;
    }
    /* Another's failure is a second sign for one that was killed shortly before. */
    for (size_t i = 0; first && i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        if (has_died(rank) && !rank->death_judged && rank->membership_count > 0 &&
            rank->gone_at < first->gone_at && first->gone_at - rank->gone_at < RECENT_SILENCE)
            first = rank;
    }
    return first;
}

static bool all_have_reported(const struct roster *roster, int64_t since, int64_t now)
{
    MAP_FOREACH(entry, &roster->parts) {
        const struct job_part *part = map_value(entry);
        if (part->heard_at < since && !part->left && !part->report.ended &&
            !job_part_is_silent(part, now))
            return false;
    }
    return now >= since;
}

/* A launcher may end the rest before the watcher has seen the first go. How they ended then tells
 * them apart. */
static int telling_of(const struct job_rank *rank)
{
    return was_asked_to_end(rank) ? 0 : rank->seen.life == LIFE_KILLED ? 1 : 2;
}

static bool went_with(const struct job_rank *rank, const struct job_rank *first, int64_t within)
{
    return rank->position >= 0 && has_died(rank) && !rank->death_judged &&
           rank->seen.gone_for + within >= first->seen.gone_for;
}

static const struct job_rank *most_telling(const struct job_rank *first)
{
    const struct job_rank *best = first;
    for (size_t i = 0; i < first->part->rank_count; i++) {
        const struct job_rank *rank = first->part->ranks[i];
        if (went_with(rank, first, 0) && telling_of(rank) > telling_of(best))
            best = rank;
    }
    return best;
}

/* A wrapper knows when its job is cancelled. Otherwise that shows only as ranks that go nearly at
 * once. */
static void find_companions(const struct job_rank *first, struct ranks *together)
{
    int64_t within = was_asked_to_end(first)     ? TOGETHER_IN_A_JOB
                     : *first->part->report.user ? TOGETHER_ON_A_HOST
                                                 : 0;
    for (size_t i = 0; i < first->part->rank_count; i++) {
        const struct job_rank *rank = first->part->ranks[i];
        if (went_with(rank, first, within) &&
            (telling_of(rank) == telling_of(first) || telling_of(first) == 0))
            ranks_add(together, rank->position);
    }
}

/* A watcher may look between one signal and the next. So where something else speaks for it, ranks
 * that ended alike within moments count as together. */
static bool was_cancelled(const struct roster *roster, const struct job_rank *first,
                          const struct ranks *together)
{
    size_t on_host = 0, alike = 0, elsewhere = 0, elsewhere_too = 0, in_spread = 0;
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        if (watched_rank_is_gone(&rank->seen) && rank->gone_at < first->gone_at - TOGETHER_IN_A_JOB)
            continue;
        bool soon = has_died(rank) && rank->gone_at <= first->gone_at + TOGETHER_IN_A_JOB;
        on_host += rank->part == first->part;
        alike += rank->part == first->part && soon && signal_of(rank) == signal_of(first) &&
                 rank->seen.life == first->seen.life;
        elsewhere += rank->part != first->part;
        elsewhere_too += rank->part != first->part && soon && !rank->part->report.signalled;
        in_spread += rank->part != first->part && has_died(rank) && !rank->part->report.signalled &&
                     rank->gone_at <= first->gone_at + CANCEL_SPREAD;
    }
    /* Few failures end all of a host's ranks at once and in one way. */
    if (on_host > 1 && alike == on_host && (together->count == on_host || was_asked_to_end(first)))
        elsewhere_too = in_spread;
    bool whole_host =
        together->count == on_host || (alike == on_host && (elsewhere || was_asked_to_end(first)));
    return first->part->report.signalled ||
           (whole_host && (elsewhere ? 2 * elsewhere_too > elsewhere : on_host > 1));
}

/* A timeout ends a rank with an abort or an error, but so may a fault of its own during another's
 * checkpoint. What speaks for a timeout is a call that ended without its peer, or a long wait. */
static bool gave_up(const struct job_rank *rank, const struct standstill *standstill)
{
    if (!ranks_contain(&standstill->victims, rank->number) ||
        (signal_of(rank) > 0 && signal_of(rank) != SIGABRT))
        return false;
    bool aborted = rank->seen.state && !rank_state_pending(rank->seen.state) &&
                   rank->part->heard_at - rank->seen.still_for > standstill->account_began;
    int64_t limit = standstill_limit(standstill);
    return aborted || standstill->account_waited >=
                          (standstill->account_worked ? limit : MIN_OF(LONG_WAIT, limit / 2));
}

static bool blame_standstill(const struct job_rank *first, const struct standstill *standstill,
                             bool stopped, struct findings *proved)
{
    if (!standstill->failed && !gave_up(first, standstill))
        return false;
    if (standstill->account.count > 0 && standstill->account.at->kind == FINDING_DEAD &&
        ranks_contain(&standstill->account.at->ranks, first->number))
        return false;
    size_t from = proved->count;
    findings_append(proved, &standstill->account);
    struct buf sentence = {0};
    if (stopped) {
        buf_puts(&sentence, "Then --on-hang stop ended the job");
    } else {
        buf_printf(&sentence, "Then rank %d ", first->number);
        hang_findings_describe_end(&sentence, &first->seen);
    }
    for (size_t i = from; i < proved->count; i++)
        finding_add_evidence(&proved->at[i], buf_text(&sentence));
    buf_free(&sentence);
    return proved->count > from;
}

static bool blame_silence(struct roster *roster, const struct job_rank *first,
                          struct findings *proved, int64_t now)
{
    struct ranks silent = {0};
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_part *part = roster->ranks[i]->part;
        if (job_part_is_silent(part, now) && part != first->part &&
            part->heard_at < first->gone_at + TOGETHER_IN_A_JOB &&
            first->gone_at - part->heard_at < RECENT_SILENCE &&
            !watched_rank_is_gone(&roster->ranks[i]->seen) &&
            !job_rank_outlived_watcher(roster->ranks[i]))
            ranks_add(&silent, (int)i);
    }
    bool any = silent.count > 0;
    if (any) {
        struct buf evidence = {0};
        accuse_name(&evidence, roster, &silent);
        buf_printf(&evidence, " fell silent, and then rank %d ", first->number);
        hang_findings_describe_end(&evidence, &first->seen);
        accuse(roster, proved,
               (struct finding_draft){FINDING_SILENT, SEVERITY_FAIL, SCOPE_JOB, &silent,
                                      .advice = SILENT_IN_JOB_ADVICE},
               &evidence);
    }
    ranks_free(&silent);
    return any;
}

static void blame_first(struct roster *roster, const struct job_rank *first,
                        const struct ranks *together, const struct standstill *standstill,
                        struct findings *proved)
{
    struct ranks waiting = {0};
    struct buf evidence = {0};
    find_left_waiting(first, &waiting);
    for (size_t i = 0; i < roster->size; i++)
        if (ranks_contain(&standstill->waiting, roster->ranks[i]->number))
            ranks_add(&waiting, (int)i);
    accuse_name(&evidence, roster, together);
    buf_puts(&evidence,
             together->count > 1 ? " ended first, and together. One " : " ended first: it ");
    hang_findings_describe_end(&evidence, &first->seen);
    if (standstill->account.count > 0 && ranks_contain(&standstill->victims, first->number))
        buf_printf(&evidence, ". If that was a timeout, it is a victim: %s",
                   standstill->account.at->evidence);
    const char *advice =
        first->seen.life == LIFE_EXITED
            ? "Read that rank's output. The other ranks' errors only follow from it."
            : "Read that rank's output, and dmesg on its host for the out-of-memory killer. The "
              "other ranks' errors only follow from it.";
    accuse_attach(accuse(roster, proved,
                         (struct finding_draft){FINDING_DEAD, SEVERITY_FAIL, SCOPE_JOB, together,
                                                &waiting, .advice = advice},
                         &evidence),
                  first);
    ranks_free(&waiting);
}

/* One that was asked to end is at fault only once the others are seen to have stayed. */
static bool judge(struct deaths *deaths, struct roster *roster, const struct job_rank *first,
                  struct standstill *standstill, struct findings *proved, bool final, int64_t now)
{
    struct ranks together = {0};
    find_companions(first, &together);
    bool blamed = false, cancelled = was_cancelled(roster, first, &together) && !standstill->failed;
    if (!cancelled)
        blamed = blame_standstill(first, standstill, deaths->stopped, proved) ||
                 blame_silence(roster, first, proved, now);
    if (!cancelled && !blamed &&
        (!was_asked_to_end(first) || ranks_contain(&standstill->awaited, first->number) ||
         (first->part->report.ended && first->part->report.exit_status > 0))) {
        blame_first(roster, first, &together, standstill, proved);
        blamed = true;
    }
    deaths->cancelled = !blamed && (cancelled || final || now - first->gone_at >= AFTERMATH);
    ranks_free(&together);
    return blamed || deaths->cancelled;
}

/* The time up to which others' ends bear on it. */
static int64_t judged_up_to(const struct job_rank *first)
{
    for (size_t i = 0; i < first->part->rank_count; i++)
        if (!watched_rank_is_gone(&first->part->ranks[i]->seen))
            return first->gone_at + TOGETHER_IN_A_JOB;
    return first->gone_at + CANCEL_SPREAD;
}

/* Ranks that go on making calls have survived it, and are judged afresh. */
static bool is_still_ending(const struct deaths *deaths, const struct roster *roster)
{
    bool any_gone = false, any_going_on = false;
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        bool gone = watched_rank_is_gone(&rank->seen);
        bool goes_on = !gone && rank->launched_at > deaths->judged_at + AFTERMATH;
        rank->death_judged &= !goes_on;
        any_gone |= gone && rank->death_judged;
        any_going_on |= goes_on;
    }
    return any_gone && !any_going_on;
}

void deaths_review(struct deaths *deaths, struct roster *roster, struct standstill *standstill,
                   struct findings *proved, bool final, int64_t now)
{
    deaths->explained &= is_still_ending(deaths, roster);
    deaths->cancelled &= deaths->explained;

    const struct job_rank *first = find_first(roster, standstill);
    deaths->pending = first != NULL;
    if (!first || (!final && !all_have_reported(roster, judged_up_to(first), now)) ||
        !judge(deaths, roster, most_telling(first), standstill, proved, final, now))
        return;
    standstill_withdraw(standstill);
    deaths->pending = false;
    deaths->explained = true;
    deaths->judged_at = now;
    /* Whoever was running then ends for the same reason, however much later. */
    for (size_t i = 0; i < roster->size; i++)
        roster->ranks[i]->death_judged = true;
    roster->changed = true;
}
