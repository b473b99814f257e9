/* The step as a task for each GPU, so that one which fails leaves the others' work alone. All run
 * at once, except ranks that share a GPU, and a host's copies, which share its memory and often a
 * PCIe switch. A probe that tests links then gets a task for each host. Whatever stands out runs
 * again in fresh processes, beside sound GPUs of its kind, before it is accused. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_baseline.h"
#include "daemon/analysis/gpu_doubts.h"
#include "daemon/analysis/gpu_figures.h"
#include "daemon/analysis/gpu_peers.h"
#include "daemon/analysis/gpu_results.h"
#include "daemon/analysis/reconcile.h"
#include "daemon/strategy/strategies.h"
#include "daemon/strategy/turns.h"

enum {
    /* A retest moves the median, and so may make others stand out. */
    MAX_RETESTS = 12
};

static const double WARM_UP_SECONDS = 0.01;

/* A task that hung, or failed in a way that names nobody. */
struct stalled_turn {
    struct ranks ranks;
    char *account;
    bool recurred, hung;
};

struct each_strategy {
    enum {
        EACH_STARTING,
        EACH_WARMING_UP,
        EACH_GPU,
        EACH_HOST,
        EACH_RETESTING,
        EACH_OVER,
    } stage;
    struct turns turns;
    cJSON *env; /* of the first measurements */
    struct gpu_log log;
    int retests;
    bool any_finished[2];        /* a task of one rank, and one of several */
    struct stalled_turn *stalls; /* whose fault they are shows only at the end */
    size_t stall_count;
    struct ranks without_rows; /* they finished without a row */
    double sensitivity;
};

static void add_gpu_turns(struct each_strategy *each, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        turns_add(&each->turns, (struct turn){{&ranks->at[i], 1}, each->stage == EACH_RETESTING});
}

static void add_host_turns(struct each_strategy *each, const struct ranks *ranks)
{
    const struct cluster *cluster = each->log.cluster;
    struct ranks hosts = {0};
    cluster_hosts_of(cluster, ranks, &hosts);
    for (size_t i = 0; i < hosts.count; i++)
        if (cluster->parts[hosts.at[i]].ranks.count > 1)
            turns_add(&each->turns, (struct turn){cluster->parts[hosts.at[i]].ranks,
                                                  each->stage == EACH_RETESTING});
    ranks_free(&hosts);
}

/* At once, because the run may be cancelled during the retests. */
static void report_wrong_results(const struct each_strategy *each, struct step_run *step)
{
    GPU_LOG_FOREACH(entry, &each->log) {
        if (entry->measurement.wrong.count == 0 || entry->ranks.count > 1 ||
            (entry->class && entry->class->all_wrong))
            continue;
        /* A limit that the MPS server sets shows only beside the others. */
        struct gpu_measurement wrong = entry->measurement;
        wrong.limited |= entry->class && wrong.multiprocessors < entry->class->multiprocessors;
        gpu_results_report(&wrong, entry->wrong_again ? "It recurred in a fresh process" : NULL,
                           step->step->name, &step->run->findings);
    }
}

static void add_retests(struct each_strategy *each)
{
    struct ranks alone = {0}, together = {0};
    if (each->retests++ < MAX_RETESTS)
        gpu_suspects_list(&each->log, &alone, &together);
    each->stage = alone.count + together.count > 0 ? EACH_RETESTING : EACH_OVER;
    add_gpu_turns(each, &alone);
    add_host_turns(each, &together);
    ranks_free(&alone);
    ranks_free(&together);
}

static void begin_next_stage(struct each_strategy *each, struct step_run *step)
{
    if (each->stage <= EACH_WARMING_UP) {
        /* Ranks that will take turns first load their library all at once. */
        bool warm_up = each->stage == EACH_STARTING && step->step->probe->loads_library &&
                       each->turns.most_sharers > 1;
        if (each->stage == EACH_WARMING_UP)
            step_supersede(step);
        each->stage = warm_up ? EACH_WARMING_UP : EACH_GPU;
        add_gpu_turns(each, &step->ranks);
        return;
    }
    if (each->stage == EACH_GPU && step->step->probe->tests_links) {
        each->stage = EACH_HOST;
        add_host_turns(each, &step->ranks);
        return;
    }
    if (each->stage == EACH_RETESTING) {
        gpu_suspects_review(&each->log);
        gpu_baseline_review(&each->log);
    } else {
        each->log.env = each->env = json_copy(step->env);
        gpu_log_compare(&each->log);
        gpu_baseline_attach(&each->log, step->rule_context.accepted);
        gpu_results_compare(&each->log, step->step->name, &step->run->findings);
    }
    report_wrong_results(each, step);
    add_retests(each);
}

/* A step that was cut short only screens, so a retest lasts at least the usual time. */
static void set_terms(const struct each_strategy *each, struct step_run *step)
{
    struct round *round = &step->round;
    double duration = json_number(round->terms.params, "duration", 0);
    round->kind = ROUND_MEASURE;
    if (each->stage == EACH_RETESTING) {
        struct error err;
        cJSON *usual = plan_resolve_params(round->terms.probe, NULL, &err);
        round_set_number(round, "duration", fmax(duration, json_number(usual, "duration", 0)));
        cJSON_Delete(usual);
        round_explain(round, "retesting GPUs that stand out");
    } else if (each->stage == EACH_WARMING_UP) {
        round_set_number(round, "duration", WARM_UP_SECONDS);
    } else {
        round_set_number(round, "duration", duration / each->turns.most_sharers);
    }
    /* The first round has been over a shared GPU's memory. */
    if (each->stage == EACH_GPU && each->turns.most_sharers > 1 && step->next_round > 0)
        round_spare_memory(round);
}

static enum turn_limit limit_of(const struct each_strategy *each, const struct step_run *step)
{
    if (each->stage == EACH_WARMING_UP)
        return TURNS_ALL_AT_ONCE;
    if (each->stage == EACH_RETESTING && !each->log.cluster->on_gpus)
        return TURNS_ONE_BY_ONE;
    return step->step->probe->tests_links ? TURNS_BY_HOST : TURNS_BY_GPU;
}

/* Work that hangs twice is its GPU's fault, if others could do it. Between a host's GPUs a setting
 * may be the cause, which is not looked for here. */
static void report_stall(const struct each_strategy *each, const struct stalled_turn *stall,
                         struct findings *found)
{
    bool several = stall->ranks.count > 1, own = stall->recurred && each->any_finished[several];
    const struct finding_draft draft = {
        own ? FINDING_BROKEN_HOST : FINDING_STALLED,
        stall->recurred ? SEVERITY_FAIL : SEVERITY_WARN,
        own || found->cluster->host_count == 1 ? SCOPE_HOST : SCOPE_JOB,
        &stall->ranks,
        .part = several ? PART_HOST : PART_GPU,
        .cause = several ? "links_hang" : "gpu_hang",
        .confirmed = own && stall->hung && !several,
        .advice =
            several
                ? "pgctl run locate on that host alone names the GPU, or the setting that cures it."
                : "Reset the GPU, and have it replaced if it hangs again.",
    };
    findings_add(found, &draft, "%s. It %s in a fresh process", stall->account,
                 stall->recurred ? "did so again" : "did not recur");
}

/* The host's other GPUs go on, so that all of its faults come out in one run. */
static void set_aside_the_accused(struct step_run *step)
{
    const struct findings *findings = &step->run->findings;
    for (const struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++)
        if (streq(finding->step, step->step->name) && finding->severity == SEVERITY_FAIL &&
            finding->scope != SCOPE_PATH && finding->kind != FINDING_UNDERSPEED &&
            !streq(finding->cause, CAUSE_LIBRARY))
            participants_set_aside(&step->run->participants, &finding->ranks);
}

static void skip_if_untested(const struct each_strategy *each, struct step_run *step)
{
    const char *why = NULL;
    GPU_LOG_FOREACH(entry, &each->log) {
        if (entry->class)
            return;
        why = why ? why : entry->measurement.untested;
    }
    if (why)
        step->skipped = xasprintf("%s went untested: %s", step->step->probe->name, why);
}

static void conclude(struct each_strategy *each, struct step_run *step)
{
    const struct gpu_conditions conditions = {true, step->run->allow_busy, each->turns.sharers};
    struct findings found = step_new_findings(step);
    for (size_t i = 0; i < each->stall_count; i++)
        report_stall(each, &each->stalls[i], &found);
    gpu_speeds_report(&each->log, &conditions, &found);
    gpu_peers_report(&each->log, &conditions, step->env, &found);
    gpu_baseline_report(&each->log, &conditions, &found);
    each->sensitivity = gpu_doubts_report(&each->log, step->step->probe->name, &found);
    step_report(step, &found);
    reconcile_findings(&step->run->findings);
    set_aside_the_accused(step);
    skip_if_untested(each, step);
    if (each->without_rows.count > 0)
        step_lacks_rows(step, &each->without_rows);
}

static bool each_plan(void *state, struct step_run *step)
{
    struct each_strategy *each = state;
    struct turns *turns = &each->turns;
    if (each->stage == EACH_STARTING) {
        participants_allow_avoided_links(&step->run->participants);
        if (!step_begin_attempt(step))
            return false;
    }
    if (turns->waiting_count == 0)
        begin_next_stage(each, step);
    if (each->stage == EACH_OVER) {
        conclude(each, step);
        return false;
    }
    set_terms(each, step);
    turns_choose(turns, &step->run->participants, limit_of(each, step));
    for (size_t i = 0; i < turns->running_count; i++)
        round_add(&step->round, &turns->running[i].ranks, NULL)->fresh = turns->running[i].fresh;
    return true;
}

static void take_measurements(struct each_strategy *each, struct step_run *step, size_t task)
{
    const struct ranks *ranks = &step->round.tasks[task].ranks;
    struct task_result *result = &step->round.results[task];
    if (result->end == TASK_FINISHED && result->measurement_count == 0)
        ranks_add_all(&each->without_rows, ranks);
    for (size_t i = 0; i < result->measurement_count; i++) {
        if (result->measurements[i].speed > 0)
            participants_mark_tested(&step->run->participants, ranks);
        if (each->stage == EACH_WARMING_UP)
            result->measurements[i].speed = 0;
        if (each->stage == EACH_RETESTING)
            gpu_log_add_retest(&each->log, result->measurements[i]);
        else
            gpu_log_add(&each->log, result->measurements[i], ranks);
    }
    result->measurement_count = 0;
}

/* It gets one more try. */
static void note_stall(struct each_strategy *each, struct step_run *step, const struct turn *turn,
                       const struct symptom *symptom)
{
    struct stalled_turn *stall = NULL;
    for (size_t i = 0; i < each->stall_count && !stall; i++)
        if (each->stalls[i].ranks.at[0] == turn->ranks.at[0] &&
            each->stalls[i].ranks.count == turn->ranks.count)
            stall = &each->stalls[i];
    if (stall) {
        stall->recurred = true;
        stall->hung &= symptom->waited > 0;
        step_set_aside(step, &turn->ranks);
        return;
    }
    stall = ARRAY_PUSH(each->stalls, each->stall_count);
    *stall =
        (struct stalled_turn){.account = xstrdup(symptom->account), .hung = symptom->waited > 0};
    ranks_add_all(&stall->ranks, &turn->ranks);
    if (each->stage != EACH_WARMING_UP)
        turns_add(&each->turns, (struct turn){turn->ranks, .fresh = true});
}

static void each_review(void *state, struct step_run *step)
{
    struct each_strategy *each = state;
    for (size_t task = 0; task < step->round.task_count; task++) {
        const struct turn *turn = &each->turns.running[task];
        const struct task_result *result = &step->round.results[task];
        take_measurements(each, step, task);
        each->any_finished[turn->ranks.count > 1] |= result->end == TASK_FINISHED;
        if (result->end == TASK_STALLED)
            note_stall(each, step, turn, &result->symptom);
        /* Those of a host that are left do it without the culprit. */
        else if (result->end == TASK_EXPLAINED &&
                 !participants_has_all(&step->run->participants, &turn->ranks))
            turns_add(&each->turns, *turn);
    }
    step->can_be_done |= each->any_finished[0];
    if (step->any_failure)
        reconcile_findings(&step->run->findings);
}

static void each_describe(const void *state, struct step_result *result)
{
    const struct each_strategy *each = state;
    if (each->stage != EACH_OVER)
        return;
    gpu_figures_add(&each->log, result->probe, result->figures);
    result->sensitivity = each->sensitivity;
}

static void each_destroy(void *state)
{
    struct each_strategy *each = state;
    turns_free(&each->turns);
    gpu_log_free(&each->log);
    cJSON_Delete(each->env);
    for (size_t i = 0; i < each->stall_count; i++) {
        ranks_free(&each->stalls[i].ranks);
        free(each->stalls[i].account);
    }
    free(each->stalls);
    ranks_free(&each->without_rows);
    free(each);
}

void each_start(struct step_run *step)
{
    static const struct strategy strategy = {each_plan, each_review, each_describe, each_destroy};
    const struct cluster *cluster = step->run->cluster;
    struct each_strategy *each = xcalloc(1, sizeof *each);
    *each = (struct each_strategy){.turns = turns_create(cluster), .log.cluster = cluster};
    step_push(step, &strategy, each);
}
