/* When one rank fails, all the others hang or report errors too, and often say so first. So the
 * kinds of evidence are taken from the most direct to the least, and the first that names anyone
 * makes victims of the rest:
 *
 *     1. a process or an agent is gone, or stands still
 *     2. ranks entered different calls under one number, which can also make errors
 *     3. a rank's error is about its own device or settings, and not about a peer
 *     4. a rank has not entered the call that the others wait in
 *
 * If all entered and none finished, the fault lies between them, and only further tests can tell
 * where. Nothing here is tuned: how long a rank may stand still is decided by its agent, and how
 * long a call may take by whoever gathered the evidence. */
#include "daemon/analysis/hang.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/known_errors.h"
#include "proto/util/units.h"

enum {
    ODD_CALLS_DESCRIBED = 6
};

/* The fates that need no interpretation. */
static const struct loss {
    enum finding_kind kind;
    enum rank_fate fate, also;
    const char *what, *advice;
} losses[] = {
    {FINDING_DEAD, FATE_DIED, FATE_LOST, "died",
     "Read the worker's log and dmesg on that host: look for the out-of-memory killer, an Xid "
     "error or a reboot."},
    {FINDING_SILENT, FATE_SILENT, FATE_SILENT, "stopped answering the daemon",
     "The host is down, suspended or cut off. Check its power, console and management network."},
    {FINDING_FROZEN, FATE_FROZEN, FATE_FROZEN, "froze",
     "Look at the process's state with ps: T means that something stopped it, D that it is stuck "
     "in a driver or a file system."},
};

static const char MISMATCH_ADVICE[] =
    "Every rank must make the same calls. Check that the hosts run the same build of pgworker.";

static const struct rank_outcome *outcome_of(const struct hang_evidence *hang, int rank)
{
    return &hang->outcomes[ranks_find(hang->ranks, rank)];
}

/* To be killed for going over a limit is an error of the job's, and no loss. */
static enum rank_fate fate_of(const struct rank_outcome *rank)
{
    return rank->fate == FATE_DIED && rank->code == ERROR_LIMIT ? FATE_ERROR : rank->fate;
}

static void select_fate(const struct hang_evidence *hang, enum rank_fate fate, struct ranks *ranks)
{
    for (size_t i = 0; i < hang->ranks->count; i++)
        if (fate_of(&hang->outcomes[i]) == fate)
            ranks_add(ranks, hang->ranks->at[i]);
}

static void positions_to_ranks(const struct hang_evidence *hang, struct ranks *positions)
{
    for (size_t i = 0; i < positions->count; i++)
        positions->at[i] = hang->ranks->at[positions->at[i]];
}

/* Whoever was still at work, and is not among `culprits`. */
static void select_victims(const struct hang_evidence *hang, const struct ranks *culprits,
                           struct ranks *victims)
{
    for (size_t i = 0; i < hang->ranks->count; i++)
        if (hang->outcomes[i].fate == FATE_UNFINISHED || hang->outcomes[i].fate == FATE_ERROR)
            ranks_add(victims, hang->ranks->at[i]);
    ranks_remove_all(victims, culprits);
}

static const char *warning_of(const struct rank_outcome *rank)
{
    return known_error_best_warning(&rank->state.warnings);
}

/* NCCL's warning is the best guide, as its error texts are vague. But a limit is certain, and a
 * text can only say which. */
static const struct known_error *known_error_of(const struct rank_outcome *rank)
{
    const struct known_error *known = known_error_find(warning_of(rank));
    if (!known && rank->fate == FATE_ERROR)
        known = known_error_find(rank->reason);
    if (!known || (rank->code == ERROR_LIMIT && known->blame != BLAME_SETTINGS &&
                   known->blame != BLAME_REQUEST))
        known = known_error_of_code(rank->code);
    return known;
}

static const char *message_of(const struct rank_outcome *rank)
{
    if (warning_of(rank))
        return warning_of(rank);
    return rank->fate == FATE_ERROR ? rank->reason : NULL;
}

static bool only_follows_a_peer(const struct rank_outcome *rank)
{
    const struct known_error *known = known_error_of(rank);
    return known && known->blame == BLAME_PEER;
}

/* Quotes the first message, passing over those that only say that a peer went first. */
static const struct known_error *quote_first_message(const struct hang_evidence *hang,
                                                     struct buf *out)
{
    const struct rank_outcome *ranks = hang->outcomes, *first = NULL;
    if (hang->errors_expected)
        return NULL;
    for (const struct rank_outcome *rank = ranks; rank < ranks + hang->ranks->count; rank++) {
        if (!message_of(rank))
            continue;
        int preference = first ? only_follows_a_peer(first) - only_follows_a_peer(rank) : 1;
        if (preference > 0 || (preference == 0 && rank->at < first->at))
            first = rank;
    }
    if (!first)
        return NULL;
    const struct known_error *known = known_error_of(first);
    buf_printf(out, "; rank %d reported \"%s\"", hang->ranks->at[first - ranks], message_of(first));
    if (known)
        known_error_explain(out, known, message_of(first));
    return known;
}

static void describe_activity(struct buf *out, const struct rank_state *state)
{
    const struct call *call = rank_state_pending(state);
    char size[UNITS_TEXT_SIZE];
    if (call)
        buf_printf(out, " in %s %" PRId64, call_name(call), call->number);
    else if (state->phase && *state->phase)
        buf_printf(out, " in phase \"%s\"", state->phase);
    if (call && state->activity == ACTIVITY_CONNECTING)
        buf_puts(out, ", while connecting");
    else if (call && call->count > 0)
        buf_printf(out, " of %s", units_format_bytes((int64_t)call_bytes(call), size));
}

/* Frees the evidence. */
static void accuse(const struct hang_evidence *hang, struct findings *findings,
                   struct finding_draft draft, struct buf *evidence)
{
    struct ranks victims = {0};
    if (!draft.waiting) {
        select_victims(hang, draft.ranks, &victims);
        draft.waiting = &victims;
    }
    draft.severity = SEVERITY_FAIL;
    findings_add(findings, &draft, "%s", buf_text(evidence));
    buf_free(evidence);
    ranks_free(&victims);
}

static const char *cause_of_loss(const struct rank_outcome *rank)
{
    if (rank->fate == FATE_LOST)
        return "worker_lost";
    return rank->code == ERROR_CRASHED || rank->code == ERROR_KILLED ? error_code_names[rank->code]
                                                                     : NULL;
}

static void report_loss(const struct hang_evidence *hang, struct findings *findings,
                        const struct loss *loss, const struct ranks *accused, enum scope scope)
{
    assert(accused->at);
    const struct rank_outcome *first = outcome_of(hang, accused->at[0]);
    struct buf evidence = {0};
    cluster_name_ranks(&evidence, findings->cluster, accused);
    buf_printf(&evidence, " %s", loss->what);
    describe_activity(&evidence, &first->state);
    if (first->reason && *first->reason)
        buf_printf(&evidence, ": %s", first->reason);
    else if (first->fate == FATE_LOST)
        buf_puts(&evidence, ": the worker's connection to the daemon closed");
    quote_first_message(hang, &evidence);

    const char *shared =
        "It happened to every rank at once, so look for what they share: the job's "
        "limits, the libraries, or the daemon's own network.";
    accuse(hang, findings,
           (struct finding_draft){.kind = loss->kind,
                                  .scope = scope,
                                  .ranks = accused,
                                  .cause = cause_of_loss(first),
                                  .advice = scope == SCOPE_JOB ? shared : loss->advice},
           &evidence);
}

static void name_loss(const struct hang_evidence *hang, struct findings *findings,
                      const struct loss *loss)
{
    struct ranks lost = {0}, hosts = {0};
    select_fate(hang, loss->fate, &lost);
    select_fate(hang, loss->also, &lost);
    cluster_hosts_of(findings->cluster, &lost, &hosts);
    if (hosts.count > 1 && lost.count == hang->ranks->count) {
        report_loss(hang, findings, loss, &lost, SCOPE_JOB);
    } else {
        for (size_t i = 0; i < hosts.count; i++) {
            struct ranks accused = {0};
            cluster_ranks_on(findings->cluster, hosts.at[i], &lost, &accused);
            report_loss(hang, findings, loss, &accused, SCOPE_HOST);
            ranks_free(&accused);
        }
    }
    ranks_free(&lost);
    ranks_free(&hosts);
}

/* An NVLink error shows in every process that touches the link, which may be on other hosts. It is
 * a host's own if no other has it, and there were others, or could not be, to have had it. */
static bool nvlink_error_is_local(const struct hang_evidence *hang, const struct cluster *cluster)
{
    struct ranks reporters = {0};
    for (size_t i = 0; i < hang->ranks->count; i++) {
        const struct known_error *known = known_error_of(&hang->outcomes[i]);
        if (known && known->blame == BLAME_NVLINK)
            ranks_add(&reporters, hang->ranks->at[i]);
    }
    bool local = cluster_count_hosts(cluster, &reporters) == 1 &&
                 (cluster_count_hosts(cluster, hang->ranks) != 2 || cluster->host_count == 2);
    ranks_free(&reporters);
    return local;
}

/* An unknown error is the rank's own if it was in nothing that a peer could spoil. */
static bool failed_by_itself(const struct rank_outcome *rank, bool nvlink_is_local)
{
    if (fate_of(rank) != FATE_ERROR)
        return false;
    const struct known_error *known = known_error_of(rank);
    if (!known)
        return !rank_state_pending(&rank->state);
    return known->blame == BLAME_NVLINK
               ? nvlink_is_local
               : known->blame != BLAME_NETWORK && known->blame != BLAME_PEER;
}

static struct finding_draft draft_for_error(const struct known_error *known)
{
    if (!known)
        return (struct finding_draft){FINDING_CONFIG,
                                      .advice = "Fix what the message names, and run again."};
    struct finding_draft draft = {FINDING_CONFIG, .cause = known->cause, .advice = known->advice};
    if (known->blame == BLAME_HARDWARE || known->blame == BLAME_NVLINK ||
        known->blame == BLAME_GPU_WORK) {
        draft.kind = FINDING_HARDWARE;
        draft.confirmed = known->blame != BLAME_GPU_WORK;
    }
    if (draft.kind == FINDING_HARDWARE || known->blame == BLAME_SERVICE)
        draft.scope = SCOPE_HOST;
    return draft;
}

static void report_error(const struct hang_evidence *hang, struct findings *findings, int accused,
                         bool everyone, const struct ranks *victims)
{
    const struct rank_outcome *rank = outcome_of(hang, accused);
    const struct known_error *known = known_error_of(rank);
    struct buf evidence = {0};
    buf_puts(&evidence, rank->reason ? rank->reason : "failed without giving a reason");
    if (warning_of(rank) && !strstr(buf_text(&evidence), warning_of(rank)))
        buf_printf(&evidence, "; NCCL warned \"%s\"", warning_of(rank));
    if (known)
        known_error_explain(&evidence, known, message_of(rank));

    struct finding_draft draft = draft_for_error(known);
    draft.ranks = ONE_RANK(accused);
    draft.waiting = victims;
    /* A kernel that fails on every GPU is at fault itself. */
    if (everyone && known && known->blame == BLAME_GPU_WORK)
        draft.scope = SCOPE_JOB;
    accuse(hang, findings, draft, &evidence);
}

static bool refused_the_work(const struct rank_outcome *rank, bool everyone)
{
    const struct known_error *known = known_error_of(rank);
    if (!known)
        return rank->state.activity != ACTIVITY_STARTING;
    return known->blame == BLAME_REQUEST || (known->blame == BLAME_GPU_WORK && everyone);
}

/* The evidence holds no rank number, so ranks that fail alike end up in one finding. */
static void name_own_errors(const struct hang_evidence *hang, struct findings *findings,
                            struct symptom *symptom)
{
    static const struct ranks nobody;
    struct ranks failed = {0}, victims = {0};
    bool nvlink_is_local = nvlink_error_is_local(hang, findings->cluster);
    for (size_t i = 0; i < hang->ranks->count; i++)
        if (failed_by_itself(&hang->outcomes[i], nvlink_is_local))
            ranks_add(&failed, hang->ranks->at[i]);
    select_victims(hang, &failed, &victims);
    symptom->refused = failed.count > 0;
    /* A rank that works alone says nothing of the others' GPUs. */
    bool everyone =
        failed.count == hang->ranks->count && (failed.count > 1 || findings->cluster->size == 1);
    for (size_t i = 0; i < failed.count; i++) {
        symptom->refused &= refused_the_work(outcome_of(hang, failed.at[i]), everyone);
        bool repeated = i > 0 && streq(outcome_of(hang, failed.at[i])->reason,
                                       outcome_of(hang, failed.at[i - 1])->reason);
        report_error(hang, findings, failed.at[i], everyone, repeated ? &nobody : &victims);
    }
    ranks_free(&failed);
    ranks_free(&victims);
}

/* Without a majority it names nobody. */
static void name_mismatch(const struct hang_evidence *hang, struct findings *findings,
                          struct symptom *symptom)
{
    struct disagreement split = {0};
    symptom->mismatched = calls_find_mismatch(hang->outcomes, hang->ranks->count, &split);
    const struct answer *usual = NULL;
    MAP_FOREACH(entry, &split.calls.answers) {
        struct answer *answer = map_value(entry);
        positions_to_ranks(hang, &answer->ranks);
        usual = !usual || answer->ranks.count > usual->ranks.count ? answer : usual;
    }
    if (!usual)
        return;

    struct ranks odd = {0};
    struct buf evidence = {0};
    size_t described = 0;
    buf_printf(&evidence, "as call %" PRId64 ", ", split.number);
    MAP_FOREACH(entry, &split.calls.answers) {
        const struct answer *answer = map_value(entry);
        if (answer == usual)
            continue;
        ranks_add_all(&odd, &answer->ranks);
        if (++described > ODD_CALLS_DESCRIBED)
            continue;
        ranks_name(&evidence, &answer->ranks);
        buf_printf(&evidence, " entered %s, ", answer->text);
    }
    buf_puts(&evidence, described > ODD_CALLS_DESCRIBED ? "and so on, but " : "but ");
    ranks_name(&evidence, &usual->ranks);
    buf_printf(&evidence, " entered %s", usual->text);
    text_replace(&symptom->account, buf_text(&evidence));
    symptom->advice = MISMATCH_ADVICE;
    if (usual->ranks.count > odd.count)
        accuse(hang, findings,
               (struct finding_draft){.kind = FINDING_MISMATCH,
                                      .scope = SCOPE_JOB,
                                      .ranks = &odd,
                                      .advice = MISMATCH_ADVICE},
               &evidence);
    buf_free(&evidence);
    ranks_free(&odd);
    vote_free(&split.calls);
}

static void report_behind(const struct hang_evidence *hang, struct findings *findings,
                          const struct ranks *accused, const struct ranks *victims,
                          const char *awaited)
{
    const char *phase = outcome_of(hang, accused->at[0])->state.phase;
    struct buf evidence = {0};
    cluster_name_ranks(&evidence, findings->cluster, accused);
    buf_printf(&evidence, " never entered %s as the others did; it is alive, in phase \"%s\"",
               awaited, phase ? phase : "");
    quote_first_message(hang, &evidence);
    accuse(hang, findings,
           (struct finding_draft){.kind = FINDING_BEHIND,
                                  .scope = SCOPE_HOST,
                                  .ranks = accused,
                                  .waiting = victims,
                                  .advice =
                                      "The rank is held up outside the collective, so the "
                                      "network is not at fault. Check its GPU and driver, and "
                                      "the host's load. If it is only slow, raise --timeout."},
           &evidence);
}

static void name_behind(const struct hang_evidence *hang, struct findings *findings,
                        struct symptom *symptom)
{
    struct ranks behind = {0}, hosts = {0}, victims = {0};
    struct buf awaited = {0};
    calls_find_behind(hang->outcomes, hang->ranks->count, &behind, &awaited);
    positions_to_ranks(hang, &behind);
    cluster_hosts_of(findings->cluster, &behind, &hosts);
    select_victims(hang, &behind, &victims);
    for (size_t i = 0; i < hosts.count; i++) {
        struct ranks accused = {0};
        cluster_ranks_on(findings->cluster, hosts.at[i], &behind, &accused);
        report_behind(hang, findings, &accused, &victims, buf_text(&awaited));
        ranks_free(&accused);
    }
    symptom->behind = behind.count > 0;
    if (symptom->behind) {
        struct buf headline = {0};
        buf_printf(&headline, "%s hung in %s, waiting for ", hang->work, buf_text(&awaited));
        cluster_name_ranks(&headline, findings->cluster, &behind);
        text_replace(&symptom->headline, buf_text(&headline));
        buf_free(&headline);
    }
    ranks_free(&behind);
    ranks_free(&hosts);
    ranks_free(&victims);
    buf_free(&awaited);
}

static void describe_stall(const struct hang_evidence *hang, struct symptom *symptom)
{
    const struct rank_outcome *example = NULL;
    size_t entered = 0;
    bool in_setup = false, other_signs = false;
    for (size_t i = 0; i < hang->ranks->count; i++) {
        const struct rank_outcome *rank = &hang->outcomes[i];
        bool pending = rank_state_pending(&rank->state) != NULL;
        in_setup |= rank_state_is_setting_up(&rank->state);
        other_signs |= rank->state.retransmitted || rank->fate == FATE_ERROR;
        entered += pending;
        if (pending ? entered == 1 : !example && rank->fate != FATE_FINISHED)
            example = rank;
    }
    struct buf account = {0}, where = {0};
    char waited[UNITS_TEXT_SIZE];
    if (example)
        describe_activity(&where, &example->state);
    if (entered == hang->ranks->count && !in_setup)
        buf_puts(&account, "every rank entered and none finished: ");
    if (hang->waited)
        buf_printf(&account, "%s made no progress for %s", hang->work,
                   units_format_duration(hang->waited, waited));
    else
        buf_printf(&account, "%s failed", hang->work);
    buf_puts(&account, buf_text(&where));
    const struct known_error *known = quote_first_message(hang, &account);
    *symptom = (struct symptom){
        .account = buf_take(&account),
        .headline =
            xasprintf("%s %s%s", hang->work, hang->waited ? "hung" : "failed", buf_text(&where)),
        .advice = known ? known->advice : NULL,
        .waited = hang->waited,
        .early = hang->waited && hang->early,
        .in_setup = in_setup,
        .maybe_starting = in_setup && hang->waited && hang->hurried && !other_signs,
    };
    buf_free(&where);
}

void hang_explain(const struct hang_evidence *evidence, struct findings *findings,
                  struct symptom *symptom)
{
    assert(findings->count == 0 && !symptom->account);
    describe_stall(evidence, symptom);
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        name_loss(evidence, findings, &losses[i]);
    if (findings->count == 0)
        name_mismatch(evidence, findings, symptom);
    if (findings->count == 0 && !symptom->mismatched)
        name_own_errors(evidence, findings, symptom);
    if (findings->count == 0 && !symptom->mismatched && evidence->waited)
        name_behind(evidence, findings, symptom);
    if (findings->count > 0)
        text_replace(&symptom->account, findings->at->evidence);
}

struct symptom symptom_copy(const struct symptom *symptom)
{
    struct symptom copy = *symptom;
    copy.account = text_dup(symptom->account);
    copy.headline = text_dup(symptom->headline);
    return copy;
}

void symptom_free(struct symptom *symptom)
{
    free(symptom->account);
    free(symptom->headline);
    *symptom = (struct symptom){0};
}
