#include "daemon/judge/postmortem.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/judge/calls.h"
#include "daemon/judge/causes.h"
#include "daemon/judge/names.h"
#include "proto/util/units.h"

/* The fates that need no interpretation. */
static const struct casualty {
    const char *kind;
    enum rank_fate fate, also;
    const char *what, *advice;
} casualties[] = {
    {"dead", FATE_DIED, FATE_LOST, "died",
     "Read the worker's log and dmesg on that host: look for the out-of-memory killer, an Xid "
     "error or a reboot."},
    {"silent", FATE_SILENT, FATE_SILENT, "stopped answering the daemon",
     "The host is down, suspended or cut off. Check its power, console and management network."},
    {"frozen", FATE_FROZEN, FATE_FROZEN, "froze",
     "Look at the process's state with ps: T means that something stopped it, D that it is stuck "
     "in a driver or a file system."},
};

static const char MISMATCH_ADVICE[] =
    "Every rank must make the same calls. Check that the hosts run the same build of pgworker.";

static size_t task_size(const struct postmortem *postmortem)
{
    return postmortem->order->ranks.count;
}

static const struct rank_outcome *outcome_of(const struct postmortem *postmortem, int world_rank)
{
    return &postmortem->outcome->ranks[ranks_find(&postmortem->order->ranks, world_rank)];
}

static void select_fate(const struct postmortem *postmortem, enum rank_fate fate,
                        struct ranks *ranks)
{
    for (size_t i = 0; i < task_size(postmortem); i++)
        if (postmortem->outcome->ranks[i].fate == fate)
            ranks_add(ranks, postmortem->order->ranks.at[i]);
}

static void to_world_ranks(const struct postmortem *postmortem, struct ranks *positions)
{
    for (size_t i = 0; i < positions->count; i++)
        positions->at[i] = postmortem->order->ranks.at[positions->at[i]];
}

/* Whoever was still in the task, and is not among `culprits`. */
static void select_victims(const struct postmortem *postmortem, const struct ranks *culprits,
                           struct ranks *victims)
{
    for (size_t i = 0; i < task_size(postmortem); i++) {
        enum rank_fate fate = postmortem->outcome->ranks[i].fate;
        if (fate == FATE_UNFINISHED || fate == FATE_ERROR)
            ranks_add(victims, postmortem->order->ranks.at[i]);
    }
    ranks_remove_all(victims, culprits);
}

static const char *warning_of(const struct rank_outcome *rank)
{
    const char *warning = json_text(rank->state, "warning", "");
    return *warning ? warning : NULL;
}

static const char *complaint_of(const struct rank_outcome *rank)
{
    if (warning_of(rank))
        return warning_of(rank);
    return rank->fate == FATE_ERROR ? rank->reason : NULL;
}

static bool is_fallout(const char *complaint)
{
    const struct cause *cause = cause_find(complaint);
    return cause && cause->blame == BLAME_PEER;
}

/* Quotes the first complaint, passing over those that only say that a peer went first. */
static const struct cause *quote_first_complaint(const struct postmortem *postmortem,
                                                 struct buf *out)
{
    const struct rank_outcome *ranks = postmortem->outcome->ranks, *first = NULL;
    if (postmortem->order->probe->provokes_errors)
        return NULL;
    for (const struct rank_outcome *rank = ranks; rank < ranks + task_size(postmortem); rank++) {
        if (!complaint_of(rank))
            continue;
        int preference =
            first ? is_fallout(complaint_of(first)) - is_fallout(complaint_of(rank)) : 1;
        if (preference > 0 || (preference == 0 && rank->at < first->at))
            first = rank;
    }
    if (!first)
        return NULL;
    cause_quote(out, postmortem->order->ranks.at[first - ranks], complaint_of(first));
    return cause_find(complaint_of(first));
}

static void describe_whereabouts(struct buf *out, const cJSON *state)
{
    const char *phase = json_text(state, "phase", "");
    if (calls_any_pending(state)) {
        buf_puts(out, " in ");
        calls_describe_pending(out, state);
    } else if (*phase) {
        buf_printf(out, " in phase \"%s\"", phase);
    }
}

static void accuse(const struct postmortem *postmortem, struct finding finding,
                   struct buf *evidence)
{
    finding.severity = SEVERITY_FAIL;
    finding.evidence = buf_text(evidence);
    finding.set_aside = true;
    findings_add(postmortem->findings, &finding);
    buf_free(evidence);
}

static void report_casualty(const struct postmortem *postmortem, const struct casualty *casualty,
                            const struct ranks *accused, enum scope scope)
{
    const struct rank_outcome *first = outcome_of(postmortem, accused->at[0]);
    struct buf evidence = {0};
    name_ranks(&evidence, accused);
    buf_puts(&evidence, " on ");
    name_hosts(&evidence, postmortem->world, accused);
    buf_printf(&evidence, " %s", casualty->what);
    describe_whereabouts(&evidence, first->state);
    if (first->reason && *first->reason)
        buf_printf(&evidence, ": %s", first->reason);
    else if (first->fate == FATE_LOST)
        buf_puts(&evidence, ": the worker's connection to the daemon closed");
    quote_first_complaint(postmortem, &evidence);

    struct ranks victims = {0};
    select_victims(postmortem, accused, &victims);
    const char *shared = "It befell every rank at once, so look for what they share: the job's "
                         "limits, the libraries, or the daemon's own network.";
    accuse(postmortem,
           (struct finding){.kind = casualty->kind,
                            .scope = scope,
                            .accused = accused,
                            .waiting = &victims,
                            .advice = scope == SCOPE_JOB ? shared : casualty->advice},
           &evidence);
    ranks_free(&victims);
}

static bool name_casualty(const struct postmortem *postmortem, const struct casualty *casualty)
{
    struct ranks fallen = {0}, hosts = {0};
    select_fate(postmortem, casualty->fate, &fallen);
    select_fate(postmortem, casualty->also, &fallen);
    world_hosts_of(postmortem->world, &fallen, &hosts);
    if (hosts.count > 1 && fallen.count == task_size(postmortem)) {
        report_casualty(postmortem, casualty, &fallen, SCOPE_JOB);
    } else {
        for (size_t i = 0; i < hosts.count; i++) {
            struct ranks accused = {0};
            world_ranks_on(postmortem->world, hosts.at[i], &fallen, &accused);
            report_casualty(postmortem, casualty, &accused, SCOPE_HOST);
            ranks_free(&accused);
        }
    }
    bool named = fallen.count > 0;
    ranks_free(&fallen);
    ranks_free(&hosts);
    return named;
}

static bool name_casualties(const struct postmortem *postmortem)
{
    bool named = false;
    for (size_t i = 0; i < COUNT_OF(casualties); i++)
        named |= name_casualty(postmortem, &casualties[i]);
    return named;
}

/* NCCL's own error text is vague, so its warning is the better guide. */
static const struct cause *cause_of(const struct rank_outcome *rank)
{
    const struct cause *cause = cause_find(warning_of(rank));
    return cause ? cause : cause_find(rank->reason);
}

/* An unknown error is the rank's own if it has never made a call that a peer could spoil. */
static bool failed_by_itself(const struct rank_outcome *rank)
{
    if (rank->fate != FATE_ERROR)
        return false;
    const struct cause *cause = cause_of(rank);
    if (cause)
        return cause->blame == BLAME_DEVICE || cause->blame == BLAME_SETTINGS;
    return !calls_any_pending(rank->state);
}

static void report_error(const struct postmortem *postmortem, int world_rank, bool everyone,
                         const struct ranks *victims)
{
    const struct rank_outcome *rank = outcome_of(postmortem, world_rank);
    const struct cause *cause = cause_of(rank);
    bool device = cause && cause->blame == BLAME_DEVICE;
    struct buf evidence = {0};
    buf_puts(&evidence, rank->reason ? rank->reason : "failed without giving a reason");
    if (warning_of(rank) && !strstr(buf_text(&evidence), warning_of(rank)))
        buf_printf(&evidence, "; NCCL warned \"%s\"", warning_of(rank));
    if (cause)
        buf_printf(&evidence, " (usual cause: %s)", cause->meaning);
    accuse(postmortem,
           (struct finding){.kind = device ? "hardware" : "config",
                            .scope = device && !everyone ? SCOPE_HOST : SCOPE_JOB,
                            .accused = &(struct ranks){&world_rank, 1},
                            .waiting = victims,
                            .advice = cause ? cause->advice
                                            : "Put right what the message names, and run again."},
           &evidence);
}

/* The evidence holds no rank number, so ranks that fail alike end up in one finding. */
static bool name_own_errors(const struct postmortem *postmortem)
{
    struct ranks failed = {0}, victims = {0};
    for (size_t i = 0; i < task_size(postmortem); i++)
        if (failed_by_itself(&postmortem->outcome->ranks[i]))
            ranks_add(&failed, postmortem->order->ranks.at[i]);
    select_victims(postmortem, &failed, &victims);
    for (size_t i = 0; i < failed.count; i++) {
        bool repeated = i > 0 && streq(outcome_of(postmortem, failed.at[i])->reason,
                                       outcome_of(postmortem, failed.at[i - 1])->reason);
        report_error(postmortem, failed.at[i], failed.count == task_size(postmortem),
                     repeated ? NULL : &victims);
    }
    bool named = failed.count > 0;
    ranks_free(&failed);
    ranks_free(&victims);
    return named;
}

static void describe_mismatch(struct buf *out, const struct disagreement *split)
{
    buf_printf(out, "as call %" PRId64 ", ", split->number);
    name_ranks(out, &split->odd);
    buf_printf(out, " entered %s, but ", split->odd_call);
    name_ranks(out, &split->usual);
    buf_printf(out, " entered %s", split->usual_call);
}

static void report_mismatch(const struct postmortem *postmortem, const struct ranks *odd,
                            struct buf *evidence)
{
    struct ranks victims = {0};
    select_victims(postmortem, odd, &victims);
    accuse(postmortem,
           (struct finding){.kind = "mismatch",
                            .scope = SCOPE_HOST,
                            .accused = odd,
                            .waiting = &victims,
                            .advice = MISMATCH_ADVICE},
           evidence);
    ranks_free(&victims);
}

/* Without a majority it names nobody, and the trial stays a stall. */
static bool settle_mismatch(const struct postmortem *postmortem, struct trial *trial)
{
    struct disagreement split = {0};
    if (!calls_find_mismatch(postmortem->outcome, task_size(postmortem), &split))
        return false;
    to_world_ranks(postmortem, &split.odd);
    to_world_ranks(postmortem, &split.usual);
    struct buf evidence = {0};
    describe_mismatch(&evidence, &split);
    trial->mismatched = true;
    if (split.decided) {
        report_mismatch(postmortem, &split.odd, &evidence);
    } else {
        trial->result = TRIAL_STALLED;
        trial->account = buf_take(&evidence);
        trial->advice = MISMATCH_ADVICE;
    }
    ranks_free(&split.odd);
    ranks_free(&split.usual);
    return true;
}

static void report_behind(const struct postmortem *postmortem, const struct ranks *behind,
                          const char *awaited)
{
    struct ranks hosts = {0}, victims = {0};
    world_hosts_of(postmortem->world, behind, &hosts);
    select_victims(postmortem, behind, &victims);
    for (size_t i = 0; i < hosts.count; i++) {
        struct ranks accused = {0};
        struct buf evidence = {0};
        world_ranks_on(postmortem->world, hosts.at[i], behind, &accused);
        name_ranks(&evidence, &accused);
        buf_printf(&evidence,
                   " on %s never entered %s as the others did; it is alive, in phase \"%s\"",
                   postmortem->world->hosts[hosts.at[i]].name, awaited,
                   json_text(outcome_of(postmortem, accused.at[0])->state, "phase", ""));
        quote_first_complaint(postmortem, &evidence);
        accuse(postmortem,
               (struct finding){.kind = "behind",
                                .scope = SCOPE_HOST,
                                .accused = &accused,
                                .waiting = &victims,
                                .advice = "The rank is held up outside the collective, so the "
                                          "network is not at fault. Check its GPU and driver, and "
                                          "the host's load. If it is only slow, raise --timeout."},
               &evidence);
        ranks_free(&accused);
    }
    ranks_free(&hosts);
    ranks_free(&victims);
}

static bool name_behind(const struct postmortem *postmortem)
{
    struct ranks behind = {0};
    struct buf awaited = {0};
    bool named = postmortem->outcome->timed_out &&
                 calls_find_behind(postmortem->outcome, task_size(postmortem), &behind, &awaited);
    if (named) {
        to_world_ranks(postmortem, &behind);
        report_behind(postmortem, &behind, buf_text(&awaited));
    }
    ranks_free(&behind);
    buf_free(&awaited);
    return named;
}

static void describe_stall(const struct postmortem *postmortem, struct trial *trial)
{
    const cJSON *example = NULL;
    size_t entered = 0;
    for (size_t i = 0; i < task_size(postmortem); i++) {
        const struct rank_outcome *rank = &postmortem->outcome->ranks[i];
        bool pending = calls_any_pending(rank->state);
        entered += pending;
        if (pending ? entered == 1 : !example && rank->fate != FATE_FINISHED)
            example = rank->state;
    }
    struct buf account = {0};
    char limit[UNITS_TEXT_SIZE];
    if (entered == task_size(postmortem))
        buf_puts(&account, "every rank entered and none finished: ");
    if (postmortem->outcome->timed_out)
        buf_printf(&account, "%s made no progress for %s", postmortem->order->probe->name,
                   units_format_duration(postmortem->order->timeout, limit));
    else
        buf_printf(&account, "%s failed", postmortem->order->probe->name);
    describe_whereabouts(&account, example);
    const struct cause *cause = quote_first_complaint(postmortem, &account);
    trial->advice = cause ? cause->advice : NULL;
    trial->account = buf_take(&account);
}

/* Ranks that skip while others finish had no part to play; the task still counts. */
static bool ran_its_course(const struct postmortem *postmortem, struct trial *trial)
{
    size_t skipped = 0;
    for (size_t i = 0; i < task_size(postmortem); i++) {
        enum rank_fate fate = postmortem->outcome->ranks[i].fate;
        if (fate != FATE_FINISHED && fate != FATE_SKIPPED)
            return false;
        skipped += fate == FATE_SKIPPED;
    }
    trial->result = skipped == task_size(postmortem) ? TRIAL_SKIPPED : TRIAL_FINISHED;
    if (trial->result == TRIAL_SKIPPED) {
        const char *reason = postmortem->outcome->ranks[0].reason;
        trial->account = xstrdup(reason ? reason : "every rank skipped it");
    }
    return true;
}

void postmortem_examine(const struct postmortem *postmortem, struct trial *trial)
{
    if (ran_its_course(postmortem, trial))
        return;
    trial->result = TRIAL_EXPLAINED;
    if (name_casualties(postmortem) || settle_mismatch(postmortem, trial) ||
        name_own_errors(postmortem) || name_behind(postmortem))
        return;
    trial->result = TRIAL_STALLED;
    describe_stall(postmortem, trial);
}
