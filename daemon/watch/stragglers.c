/* Shares of time only raise suspicion. A suspect's calls are then traced beside those of a few
 * peers, which tells what it costs, whether it is steady, and whether its host or its GPU is late.
 *
 * A rank that waits in one communicator comes late to the next. So what it waits there beyond its
 * like is taken off its cost, and it is cleared by a late neighbour that waits less than it does.
 * Where all of a communicator's members on several hosts are late, that is how the job divides its
 * work.
 *
 * With no suspect, a few ranks are traced now and then, to see lateness that wanders. */
#include "daemon/watch/stragglers.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "daemon/watch/late_ranks.h"
#include "daemon/watch/straggler_finding.h"

#define SHORTEST_INQUIRY SECONDS(8)
#define SURVEY_PERIOD SECONDS(30)
#define RECOVERED_AFTER SECONDS(30)
/* Of a trace, beyond which the lasting shares go with it. */
#define LONG_SPAN SECONDS(20)

enum {
    MOST_INQUIRIES = 24,
    MOST_TRACED = MOST_INQUIRIES * MAX_COMPARED,
    MOST_PAST = 8,
    LEAST_SUPPORT = 2,
    MOST_SUPPORT = 10,
};

static const double SUSPICIOUS = 0.6 * LATENESS_MATTERS;
/* A pipeline's buckets overlap one microbatch's backward pass, which is no more of a step. */
static const double MOST_OVERLAP = 0.15;
/* Overlap swells a deficit, so this much of it spent waiting elsewhere is enough to explain it. */
static const double EXPLAINS = 1.0 / 3;

struct inquiry {
    char communicator[COMMUNICATOR_NAME_SIZE];
    struct rank_ref ranks[MAX_COMPARED]; /* the suspect first */
    size_t count, like;
    bool survey; /* it is not suspected */
    int64_t began, suspected_at, late_at;
    struct lateness lateness; /* the latest that was steady, once one was */
    int support;              /* reviews that found it at fault, less those that did not */
    bool named;
};

static struct membership *member_of(const struct inquiry *inquiry, size_t index)
{
    const struct job_rank *rank = rank_ref_find(&inquiry->ranks[index]);
    return rank && rank->position >= 0 ? job_rank_find_membership(rank, inquiry->communicator)
                                       : NULL;
}

static struct inquiry *find_inquiry(const struct stragglers *stragglers,
                                    const struct job_rank *rank)
{
    for (size_t i = 0; i < stragglers->inquiry_count; i++)
        if (stragglers->inquiries[i].ranks->part == rank->part &&
            streq(stragglers->inquiries[i].ranks->id, rank->seen.id))
            return &stragglers->inquiries[i];
    return NULL;
}

static void close_inquiry(struct stragglers *stragglers, size_t index)
{
    stragglers->inquiries[index] = stragglers->inquiries[--stragglers->inquiry_count];
}

/* A checkpoint leaves many suspects behind, who must not keep a present one out. */
static bool make_room(struct stragglers *stragglers, int64_t now)
{
    if (stragglers->inquiry_count < MOST_INQUIRIES)
        return true;
    const struct inquiry *all = stragglers->inquiries, *stalest = NULL;
    for (const struct inquiry *at = all; at < all + MOST_INQUIRIES; at++)
        if (!at->named && at->suspected_at < (stalest ? stalest->suspected_at : now))
            stalest = at;
    if (stalest)
        close_inquiry(stragglers, (size_t)(stalest - all));
    return stalest != NULL;
}

static void open_inquiry(struct stragglers *stragglers, const struct rank_lead *lead, bool survey,
                         int64_t now)
{
    struct membership *suspect = lead->membership, *members[MAX_COMPARED] = {suspect};
    size_t count = 1 + late_ranks_choose_peers(suspect, members + 1, MAX_COMPARED - 1);
    if (count == 1 || !make_room(stragglers, now))
        return;
    struct inquiry *inquiry = ARRAY_PUSH(stragglers->inquiries, stragglers->inquiry_count);
    *inquiry = (struct inquiry){
        .count = count, .like = lead->like, .survey = survey, .began = now, .suspected_at = now};
    memcpy(inquiry->communicator, suspect->use.name, sizeof inquiry->communicator);
    for (size_t i = 0; i < count; i++)
        inquiry->ranks[i] = rank_ref_of(members[i]->rank);
}

static double suspicion(const struct rank_lead *lead)
{
    return lead->membership && lead->elsewhere < lead->deficit * EXPLAINS
               ? lead->deficit - fmax(lead->elsewhere, 0)
               : 0;
}

static int by_suspicion(const void *left, const void *right)
{
    double a = suspicion(left), b = suspicion(right);
    return (a < b) - (a > b);
}

static void suspect(struct stragglers *stragglers, const struct rank_lead *leads, size_t size,
                    size_t most, int64_t now)
{
    struct rank_lead *order = NULL;
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        if (suspicion(&leads[i]) >= SUSPICIOUS)
            *ARRAY_PUSH(order, count) = leads[i];
    if (order)
        qsort(order, count, sizeof *order, by_suspicion);
    for (size_t i = 0; i < count && i < most; i++) {
        struct inquiry *inquiry = find_inquiry(stragglers, order[i].membership->rank);
        if (!inquiry) {
            open_inquiry(stragglers, &order[i], false, now);
        } else if (order[i].membership->communicator == member_of(inquiry, 0)->communicator) {
            inquiry->suspected_at = now;
            inquiry->survey = false;
        }
    }
    free(order);
}

static void survey(struct stragglers *stragglers, const struct rank_lead *leads, size_t size,
                   int64_t now)
{
    const struct rank_lead *busiest = NULL;
    for (size_t i = 0; now >= stragglers->next_survey && stragglers->inquiry_count == 0 && i < size;
         i++)
        if (leads[i].membership &&
            (!busiest || fading_share_value(&leads[i].membership->recent) >
                             fading_share_value(&busiest->membership->recent)))
            busiest = &leads[i];
    if (!busiest)
        return;
    open_inquiry(stragglers, busiest, true, now);
    stragglers->next_survey = now + SURVEY_PERIOD;
}

static size_t list_traced(const struct stragglers *stragglers, struct membership **members)
{
    size_t count = 0;
    for (size_t i = 0; i < stragglers->inquiry_count; i++)
        for (size_t j = 0; j < stragglers->inquiries[i].count; j++)
            count += (members[count] = member_of(&stragglers->inquiries[i], j)) != NULL;
    return count;
}

/* One that passes from one inquiry to another keeps its trace, which its watcher will not repeat.
 */
static void order_traces(const struct stragglers *stragglers, struct membership **before,
                         size_t before_count)
{
    struct membership *members[MOST_TRACED];
    for (size_t i = 0; i < before_count; i++)
        before[i]->traced = false;
    for (size_t i = list_traced(stragglers, members); i > 0; i--)
        members[i - 1]->traced = true;
    for (size_t i = 0; i < before_count; i++)
        if (!before[i]->traced && !before[i]->recalled)
            membership_stop_tracing(before[i]);
}

static bool is_whole(const struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->count; i++)
        if (!member_of(inquiry, i))
            return false;
    return true;
}

/* In a pipeline the longest gaps are bubbles, so a tensor group's calls cannot be told from buckets
 * that overlap. Its waits are added up, as far as the lateness also shows in another communicator.
 * That leaves out what the bubbles absorb. */
static struct lateness measure(const struct inquiry *inquiry, const struct rank_lead *recent,
                               const struct rank_lead *lasting)
{
    const struct job_rank *rank = member_of(inquiry, 0)->rank;
    struct compared_calls compared = {.count = inquiry->count, .like = inquiry->like};
    for (size_t i = 0; i < inquiry->count; i++)
        compared.traces[i] = member_of(inquiry, i)->trace;
    compared.among_others = rank->launched / 4 > member_of(inquiry, 0)->use.collectives;
    if (rank->stage) {
        compared.blocking = true;
        struct lateness summed = lateness_measure(&compared);
        double shown = (summed.span > LONG_SPAN ? lasting : recent)[rank->position].next_deficit;
        summed.cost = fmin(summed.cost, fmax(shown, summed.cost - MOST_OVERLAP));
        if (summed.steady && summed.cost >= LATENESS_MATTERS)
            return summed;
        compared.blocking = false;
    }
    return lateness_measure(&compared);
}

/* Whether it only passes on another's lateness, or shares that of a whole group, which goes in
 * `group`. */
static bool is_excused(const struct job_rank *rank, const struct rank_lead *leads, double cost,
                       const struct job_communicator **group)
{
    const struct rank_lead *own = &leads[rank->position];
    if (!own->membership || own->elsewhere > fmin(cost, own->deficit) * EXPLAINS)
        return true;
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct job_communicator *communicator = rank->memberships[i]->communicator;
        size_t late = 0, far = 0;
        for (size_t j = 0; communicator != own->membership->communicator && j < communicator->count;
             j++) {
            const struct job_rank *other = communicator->members[j]->rank;
            if (other->position < 0 ||
                leads[other->position].deficit < fmin(own->deficit, cost) / 2)
                continue;
            if (leads[other->position].elsewhere < own->elsewhere - cost / 2 &&
                leads[other->position].deficit >= own->deficit / 2)
                return true;
            late += leads[other->position].elsewhere < own->elsewhere + cost / 2;
            far += !streq(other->part->host, rank->part->host);
        }
        if (late == communicator->count && far > 0) {
            *group = communicator;
            return true;
        }
    }
    return false;
}

static void remark_on_group(struct stragglers *stragglers, const struct roster *roster,
                            const struct job_communicator *group, double cost)
{
    struct buf remark = {0};
    buf_puts(&remark, "All the members of ");
    accuse_name_communicator(&remark, roster, group->name);
    buf_printf(&remark,
               " come late to their other calls, by %.0f%% of the time. A whole late stage or "
               "group is the job's own imbalance.",
               100 * cost);
    free(stragglers->imbalance);
    stragglers->imbalance = buf_take(&remark);
}

/* Whether a new inquiry would do better: the suspect is now later in another communicator, or peers
 * have become late too. */
static bool is_outdated(const struct inquiry *inquiry, const struct rank_lead *recent, int64_t now)
{
    const struct membership *own = member_of(inquiry, 0);
    if (suspicion(&recent[own->rank->position]) >= SUSPICIOUS &&
        recent[own->rank->position].membership != own &&
        now - inquiry->began >= SHORTEST_INQUIRY / 2)
        return true;
    size_t late = 0;
    for (size_t i = 1; i < inquiry->count; i++) {
        const struct rank_lead *lead = &recent[member_of(inquiry, i)->rank->position];
        late += suspicion(lead) >= fmax(SUSPICIOUS, recent[own->rank->position].deficit / 2) &&
                lead->membership->communicator == own->communicator;
    }
    return late > 0 && inquiry->like > inquiry->count;
}

/* False once it has been cleared. */
static bool advance_inquiry(struct stragglers *stragglers, const struct roster *roster,
                            struct inquiry *inquiry, const struct rank_lead *recent,
                            const struct rank_lead *lasting, int64_t now)
{
    const struct job_rank *rank = member_of(inquiry, 0)->rank;
    const struct job_communicator *group = NULL;
    struct lateness lateness = measure(inquiry, recent, lasting);
    if (lateness.span && !lateness.steady)
        stragglers->wandering = lateness.wandering;
    const struct rank_lead *leads = lateness.span > LONG_SPAN ? lasting : recent;
    bool accused = lateness.steady && !is_excused(rank, leads, lateness.cost, &group);
    if (accused) {
        inquiry->lateness = lateness;
        inquiry->late_at = now;
    }
    /* Hosts are read at different points of a step, so one review's shares may mislead. */
    int support = inquiry->support + (accused ? 1 : lateness.steady || !inquiry->named ? -1 : 0);
    inquiry->support = CLAMP(support, 0, MOST_SUPPORT);
    inquiry->named = inquiry->support >= (inquiry->named ? 1 : LEAST_SUPPORT);
    if (group)
        remark_on_group(stragglers, roster, group, lateness.cost);
    /* A job that pauses, or is ending, shows nothing either way. */
    if (inquiry->named && (rank->seen.state || suspicion(&recent[rank->position]) >= SUSPICIOUS))
        inquiry->late_at = now;
    if (inquiry->named)
        return now - inquiry->late_at < RECOVERED_AFTER;
    return now - inquiry->suspected_at < SHORTEST_INQUIRY && !is_outdated(inquiry, recent, now);
}

static bool go_together(const struct inquiry *a, const struct inquiry *b)
{
    return a->named && b->named && streq(a->ranks->part->host, b->ranks->part->host) &&
           a->lateness.cause == b->lateness.cause;
}

static void name_all(struct stragglers *stragglers, struct roster *roster)
{
    const struct inquiry *all = stragglers->inquiries, *end = all + stragglers->inquiry_count;
    findings_free(&stragglers->findings);
    for (const struct inquiry *inquiry = all; inquiry < end; inquiry++) {
        struct ranks accused = {0};
        bool first = true;
        for (const struct inquiry *other = all; other < end; other++) {
            first &= other >= inquiry || !go_together(inquiry, other);
            if (go_together(inquiry, other))
                ranks_add(&accused, member_of(other, 0)->rank->position);
        }
        if (inquiry->named && first)
            straggler_finding_add(roster, member_of(inquiry, 0), &inquiry->lateness, &accused,
                                  SEVERITY_WARN, &stragglers->findings);
        ranks_free(&accused);
    }
}

static void remember(struct stragglers *stragglers, const struct finding *finding)
{
    struct findings *past = &stragglers->past;
    for (size_t i = past->count; i > 0; i--)
        if (ranks_overlap(&past->at[i - 1].ranks, &finding->ranks))
            findings_remove(past, i - 1);
    if (past->count == MOST_PAST)
        findings_remove(past, 0);
    *ARRAY_PUSH(past->at, past->count) = finding_copy(finding);
}

/* One that is late until its communicator ends has not recovered, and keeps its warning. */
static void close_broken_inquiries(struct stragglers *stragglers)
{
    for (size_t i = stragglers->inquiry_count; i > 0; i--) {
        const struct inquiry *inquiry = &stragglers->inquiries[i - 1];
        if (is_whole(inquiry))
            continue;
        for (size_t j = 0; inquiry->named && j < stragglers->findings.count; j++)
            if (strings_contain(&stragglers->findings.at[j].hosts, inquiry->ranks->part->host))
                remember(stragglers, &stragglers->findings.at[j]);
        close_inquiry(stragglers, i - 1);
    }
}

void stragglers_review(struct stragglers *stragglers, struct roster *roster, int64_t now)
{
    struct rank_lead *leads[SHARE_SPANS];
    late_ranks_measure(roster, leads);
    struct rank_lead *recent = leads[SHARE_RECENT], *lasting = leads[SHARE_LASTING];
    struct membership *traced[MOST_TRACED];
    size_t traced_count = list_traced(stragglers, traced);
    close_broken_inquiries(stragglers);
    for (size_t i = stragglers->inquiry_count; i > 0; i--) {
        struct inquiry *inquiry = &stragglers->inquiries[i - 1];
        if (advance_inquiry(stragglers, roster, inquiry, recent, lasting, now))
            continue;
        if (inquiry->named) {
            struct findings note = {0};
            straggler_finding_add(roster, member_of(inquiry, 0), &inquiry->lateness,
                                  ONE_RANK(member_of(inquiry, 0)->rank->position), SEVERITY_NOTE,
                                  &note);
            remember(stragglers, note.at);
            findings_free(&note);
        }
        close_inquiry(stragglers, i - 1);
    }
    suspect(stragglers, recent, roster->size, MOST_INQUIRIES / 2, now);
    suspect(stragglers, lasting, roster->size, MOST_INQUIRIES / 3, now);
    survey(stragglers, recent, roster->size, now);
    order_traces(stragglers, traced, traced_count);
    name_all(stragglers, roster);
    for (size_t i = stragglers->past.count; i > 0; i--)
        for (size_t j = 0; i <= stragglers->past.count && j < stragglers->findings.count; j++)
            if (ranks_overlap(&stragglers->past.at[i - 1].ranks, &stragglers->findings.at[j].ranks))
                findings_remove(&stragglers->past, i - 1);
    free(recent);
    free(lasting);
}

void stragglers_add_remarks(const struct stragglers *stragglers, struct strings *remarks)
{
    if (stragglers->imbalance)
        strings_add(remarks, stragglers->imbalance);
    if (stragglers->wandering >= LATENESS_MATTERS)
        strings_addf(remarks,
                     "About %.0f%% of the time goes in waiting for whichever rank comes last, and "
                     "that changes from call to call. Lateness that wanders is the job's own, as "
                     "from its data or garbage collection.",
                     100 * stragglers->wandering);
}

void stragglers_free(struct stragglers *stragglers)
{
    free(stragglers->inquiries);
    free(stragglers->imbalance);
    findings_free(&stragglers->findings);
    findings_free(&stragglers->past);
}
