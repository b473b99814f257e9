#include "daemon/watch/hang_findings.h"

#include <inttypes.h>

#include "daemon/analysis/majority.h"
#include "daemon/watch/accuse.h"
#include "proto/util/units.h"

enum {
    CALLS_DESCRIBED = 4
};

const char MISMATCH_IN_JOB_ADVICE[] =
    "Every member must make the same collectives in the same order. Look for a branch that depends "
    "on the rank or its data. Results from that call on are wrong, even if the job runs on.";
const char SILENT_IN_JOB_ADVICE[] =
    "The host is down, suspended or cut off, or its pgworker was killed. Check its power, console "
    "and network, and test it with `pgctl run` before the next job.";

static const struct {
    enum finding_kind kind;
    const char *advice;
} verdicts[] = {
    [END_GONE] = {FINDING_DEAD,
                  "The rank left before its peers were done with it. Look for an early return, or "
                  "for ranks that have different numbers of batches."},
    [END_SILENT] = {FINDING_SILENT, SILENT_IN_JOB_ADVICE},
    [END_STOPPED] = {FINDING_FROZEN,
                     "A signal or a debugger has stopped the process. `kill -CONT` lets it go on."},
    [END_MISMATCH] = {FINDING_MISMATCH, MISMATCH_IN_JOB_ADVICE},
    [END_STUCK] =
        {FINDING_STUCK,
         "The GPU is held up in earlier work, so the network is not at fault. Look for a kernel "
         "that does not end. If it happens again on this GPU, test it with `pgctl run node`."},
    [END_BEHIND] =
        {FINDING_BEHIND,
         "The rank is held up outside NCCL, so the network is not at fault. Look at what its "
         "process is doing. If it is only slow, as in a checkpoint, raise --hang-after."},
    [END_ABSENT] = {FINDING_BEHIND,
                    "Read that rank's output, and check that the launcher started it."},
    [END_DEADLOCK] =
        {FINDING_DEADLOCK,
         "Ranks that share communicators must use them in one order, and a send needs its receive "
         "posted. Look for a branch that depends on the rank or its data."},
    [END_STALLED] = {FINDING_STALLED, "The fault lies between these ranks, in a link, a switch or "
                                      "a GPU. Run `pgctl run` on their hosts to find it."},
    [END_UNSEEN] = {FINDING_STALLED, "The cause is out of sight. Watch every host of the job, and "
                                     "read the job's output with NCCL_DEBUG=INFO."},
};

void hang_findings_describe_end(struct buf *out, const struct watched_rank *rank)
{
    if (rank->life == LIFE_EXITED)
        buf_printf(out, "exited with status %d", rank->exit_status);
    else if (rank->signal)
        buf_printf(out, "was ended by signal %d (%s)", rank->signal, strsignal(rank->signal));
    else
        buf_puts(out, "was killed, or crashed");
}

static void describe_call(struct buf *out, const struct awaited_call *in)
{
    if (!in->group)
        buf_puts(out, "the creation of a communicator");
    else if (in->connecting && !in->call.number)
        buf_puts(out, "a first send or receive");
    else if (in->call.number == UNNUMBERED)
        buf_printf(out, "a %s", call_name(&in->call));
    else
        buf_printf(out, "%s %" PRId64,
                   in->call.op == UNKNOWN_INDEX ? "collective" : call_name(&in->call),
                   in->call.number);
}

static void describe_place(struct buf *out, const struct hang_context *context,
                           const struct awaited_call *in)
{
    describe_call(out, in);
    if (!in->group)
        return;
    buf_puts(out, " of ");
    accuse_name_communicator(out, context->roster, in->group->name);
}

static void add_duration(struct buf *out, int64_t duration)
{
    char text[UNITS_TEXT_SIZE];
    buf_puts(out, units_format_duration(duration / SECONDS(1) * SECONDS(1), text));
}

char *hang_findings_fact(const struct hang_context *context, const struct ranks *awaited,
                         int64_t waited)
{
    const struct wait_end *end = context->waits.ends;
    struct buf fact = {0};
    buf_puts(&fact, awaited->count || end->kind == END_ABSENT ? "waiting for " : "waiting");
    if (awaited->count)
        accuse_name(&fact, context->roster, awaited);
    else if (end->kind == END_ABSENT)
        ranks_name(&fact, &end->ranks);
    buf_puts(&fact, " in ");
    describe_place(&fact, context, &end->in);
    buf_puts(&fact, end->kind == END_STALLED ? ", which all have started, for " : ", for ");
    add_duration(&fact, waited);
    return buf_take(&fact);
}

static void describe_mismatch(struct buf *out, const struct hang_context *context,
                              const struct wait_end *end)
{
    struct vote vote = {0};
    for (size_t i = 0; i < context->roster->size; i++) {
        const struct group_state *group =
            rank_state_group(&context->states[i], end->in.group->name);
        const struct call *call = group ? group_state_find(group, end->in.call.number) : NULL;
        struct buf text = {0};
        if (call)
            call_describe(&text, call);
        vote_add(&vote, (int)i, text.data);
        buf_free(&text);
    }
    buf_printf(out, "as collective %" PRId64 " of ", end->in.call.number);
    accuse_name_communicator(out, context->roster, end->in.group->name);
    size_t described = 0;
    MAP_FOREACH(entry, &vote.answers) {
        const struct answer *answer = map_value(entry);
        if (described++ == CALLS_DESCRIBED)
            break;
        buf_puts(out, described > 1 ? "; " : ", ");
        accuse_name(out, context->roster, &answer->ranks);
        buf_printf(out, " made %s", answer->text);
    }
    vote_free(&vote);
}

static void describe_cycle(struct buf *out, const struct hang_context *context,
                           const struct wait_end *end)
{
    buf_puts(out, "ranks have waited for each other for ");
    add_duration(out, end->waited);
    for (size_t i = 0; i < end->cycle_length; i++) {
        buf_puts(out, i ? "; " : ": ");
        accuse_name(out, context->roster, ONE_RANK(end->cycle[i].waiter));
        buf_puts(out, " is in ");
        describe_place(out, context, &end->cycle[i]);
    }
}

/* What follows "rank 3 on gpu02". */
static void describe_failing(struct buf *out, const struct hang_context *context,
                             const struct wait_end *end, const struct ranks *accused)
{
    const struct job_rank *rank = context->roster->ranks[end->ranks.at[0]];
    const char *has = accused->count > 1 ? "have" : "has";
    if (end->kind == END_GONE) {
        hang_findings_describe_end(out, &rank->seen);
    } else if (end->kind == END_SILENT) {
        buf_printf(out, "%s not been heard of for ", has);
        add_duration(out, context->now - rank->part->heard_at);
    } else if (end->kind == END_STOPPED) {
        buf_printf(out, "%s been stopped", has);
    } else if (end->kind == END_STUCK && rank_state_pending(&context->states[rank->position])) {
        buf_printf(out, "%s enqueued calls that the GPU has not started", has);
    } else if (end->kind == END_STUCK) {
        buf_printf(out, "%s called NCCL, which cannot launch its kernel", has);
    } else if (!end->in.group && rank->membership_count == 0) {
        buf_printf(out, "%s not reached NCCL's initialisation", has);
    } else {
        buf_printf(out, "%s not made the call", has);
    }
}

static void describe_wait(struct buf *out, const struct hang_context *context,
                          const struct wait_end *end)
{
    accuse_name(out, context->roster, ONE_RANK(end->in.waiter));
    buf_puts(out, " has waited in ");
    describe_place(out, context, &end->in);
    buf_puts(out, " for ");
    add_duration(out, end->waited);
}

static void describe_stall(struct buf *out, const struct hang_context *context,
                           const struct wait_end *end, size_t ends)
{
    describe_wait(out, context, end);
    if (end->kind == END_BEHIND)
        buf_puts(out, ". Several ranks have made fewer calls, but kernels cannot be seen in this "
                      "job, so they may be waiting themselves");
    else if (end->kind == END_UNSEEN)
        buf_puts(out, ", for a rank that is not watched, or that NCCL does not name");
    else if (end->in.connecting || !end->in.group)
        buf_puts(out, ". Every member has made the call, and NCCL has not connected them");
    else
        buf_puts(out, ". Every member has started the call, and it does not end");
    if (ends > 1 && end->kind != END_BEHIND)
        buf_printf(out, ". So it is with %zu more", ends - 1);
}

static void add_absent(const struct hang_context *context, const struct wait_end *end,
                       struct findings *findings)
{
    struct buf evidence = {0};
    ranks_name(&evidence, &end->ranks);
    buf_puts(&evidence, " never reached NCCL's initialisation, on any host that is watched, and ");
    describe_wait(&evidence, context, end);
    struct finding *finding =
        accuse(context->roster, findings,
               (struct finding_draft){FINDING_BEHIND, SEVERITY_FAIL, SCOPE_JOB,
                                      .waiting = &context->waits.waiting,
                                      .advice = verdicts[END_ABSENT].advice},
               &evidence);
    ranks_add_all(&finding->ranks, &end->ranks);
}

/* A stall names its group, of which one host with errors is the likeliest to tell. */
static const struct job_rank *most_telling(const struct roster *roster, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++) {
        const struct job_rank *rank = roster->ranks[ranks->at[i]];
        if (rank->part->report.xid_count > 0 || rank->part->report.counter_count > 0)
            return rank;
    }
    return roster->ranks[ranks->at[0]];
}

static void add_finding(const struct hang_context *context, const struct wait_end *end, size_t ends,
                        const struct ranks *accused, struct findings *findings)
{
    bool unsure = end->kind == END_BEHIND && ends > 1 && context->ranks[*accused->at].counts_only;
    enum wait_end_kind kind = unsure ? END_UNSEEN : end->kind;
    struct buf evidence = {0};
    if (kind == END_MISMATCH) {
        describe_mismatch(&evidence, context, end);
    } else if (kind == END_DEADLOCK) {
        describe_cycle(&evidence, context, end);
    } else if (kind >= END_STALLED) {
        describe_stall(&evidence, context, end, ends);
    } else {
        accuse_name(&evidence, context->roster, accused);
        buf_puts(&evidence, " ");
        describe_failing(&evidence, context, end, accused);
        buf_puts(&evidence, ", and ");
        describe_wait(&evidence, context, end);
    }
    if (end->has_receive)
        buf_puts(&evidence,
                 ". It has a receive open; if it waits for that, the ranks are deadlocked");
    /* Those who wait for a rank out of sight are not to be named for it. */
    struct finding_draft draft = {verdicts[kind].kind,
                                  SEVERITY_FAIL,
                                  SCOPE_JOB,
                                  kind == END_UNSEEN ? NULL : accused,
                                  &context->waits.waiting,
                                  .advice = verdicts[kind].advice};
    struct finding *finding = accuse(context->roster, findings, draft, &evidence);
    if (kind != END_UNSEEN)
        accuse_attach(finding, kind == END_STALLED ? most_telling(context->roster, accused)
                                                   : context->roster->ranks[*end->ranks.at]);
}

/* A host falls silent with all its ranks, awaited or not. */
static void add_accused(const struct roster *roster, const struct wait_end *end,
                        struct ranks *accused)
{
    ranks_add_all(accused, &end->ranks);
    const struct job_part *part =
        end->kind == END_SILENT ? roster->ranks[*end->ranks.at]->part : NULL;
    for (size_t i = 0; part && i < part->rank_count; i++)
        if (part->ranks[i]->position >= 0 && !watched_rank_is_gone(&part->ranks[i]->seen))
            ranks_add(accused, part->ranks[i]->position);
}

void hang_findings_add(const struct hang_context *context, struct findings *findings)
{
    const struct wait_end *last = context->waits.ends + context->waits.end_count;
    for (const struct wait_end *first = context->waits.ends, *end; first < last; first = end) {
        struct ranks accused = {0};
        for (end = first; end < last && end->kind == first->kind; end++)
            add_accused(context->roster, end, &accused);
        if (first->kind == END_ABSENT)
            add_absent(context, first, findings);
        else if (first->kind != END_MOVING)
            add_finding(context, first, (size_t)(end - first), &accused, findings);
        ranks_free(&accused);
    }
}
