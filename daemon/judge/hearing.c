#include "daemon/judge/hearing.h"

#include <stdlib.h>

#include "daemon/judge/postmortem.h"
#include "daemon/judge/rule.h"

struct hearing {
    const struct world *world;
    const struct step *step;
    struct findings *findings;
    cJSON *cures;
    struct docket docket;
    int attempt;
    struct ranks ranks;
    struct rule_scene scene;
    const struct rule *rule;
    void *state;
    size_t rows;
    char *skipped;
    bool over;
};

struct hearing *hearing_create(const struct world *world, const struct step *step,
                               struct findings *findings, cJSON *cures, int attempts_made)
{
    static const struct rule no_rule = {0};
    const struct rule *rule = rule_find(step->probe->name);
    struct hearing *hearing = xcalloc(1, sizeof *hearing);
    *hearing = (struct hearing){.world = world,
                                .step = step,
                                .findings = findings,
                                .cures = cures,
                                .attempt = attempts_made,
                                .scene = {world, step, &hearing->ranks},
                                .rule = rule ? rule : &no_rule};
    return hearing;
}

static void drop_state(struct hearing *hearing)
{
    if (hearing->state && hearing->rule->release)
        hearing->rule->release(hearing->state);
    free(hearing->state);
    hearing->state = NULL;
    ranks_free(&hearing->ranks);
}

void hearing_destroy(struct hearing *hearing)
{
    if (!hearing)
        return;
    drop_state(hearing);
    docket_clear(&hearing->docket);
    free(hearing->skipped);
    free(hearing);
}

static bool attempt(struct hearing *hearing)
{
    drop_state(hearing);
    findings_ranks_in_play(hearing->findings, &hearing->ranks);
    const char *skip = hearing->ranks.count == 0 ? "no rank is left to test"
                       : hearing->rule->skip     ? hearing->rule->skip(&hearing->scene)
                                                 : NULL;
    if (skip) {
        hearing->skipped = xstrdup(skip);
        return false;
    }
    hearing->state = xcalloc(1, hearing->rule->state_size + 1);
    hearing->rows = 0;
    docket_open(&hearing->docket, hearing->step, hearing->cures);
    docket_add(&hearing->docket, &hearing->ranks, NULL);
    hearing->docket.round.attempt = ++hearing->attempt;
    findings_mark_tested(hearing->findings, &hearing->ranks);
    return true;
}

struct round *hearing_next_round(struct hearing *hearing)
{
    const struct trial *trial = hearing->docket.trials;
    if (!trial || trial->result == TRIAL_EXPLAINED) {
        if (attempt(hearing))
            return &hearing->docket.round;
    } else if (trial->result == TRIAL_SKIPPED) {
        hearing->skipped = xstrdup(trial->account);
    } else if (trial->result == TRIAL_STALLED || trial->wrong.row) {
        findings_add(hearing->findings,
                     &(struct finding){.kind = trial->account ? "stalled" : "corrupt",
                                       .severity = SEVERITY_FAIL,
                                       .scope = SCOPE_JOB,
                                       .waiting = &hearing->ranks,
                                       .evidence = trial->account ? trial->account
                                                                  : "a rank received wrong data"});
    } else if (hearing->rule->conclude) {
        hearing->rule->conclude(hearing->state, &hearing->scene, hearing->findings);
    }
    hearing->over = true;
    return NULL;
}

void hearing_row(struct hearing *hearing, size_t task, int rank, const char *table,
                 const cJSON *data)
{
    hearing->rows++;
    docket_row(&hearing->docket, task, rank, table, data);
    if (hearing->rule->row)
        hearing->rule->row(hearing->state, &hearing->scene, rank, table, data);
}

void hearing_task_ended(struct hearing *hearing, size_t task, const struct task_outcome *outcome)
{
    postmortem_examine(&(struct postmortem){hearing->world, &hearing->docket.round.tasks[task],
                                            outcome, hearing->findings},
                       &hearing->docket.trials[task]);
}

int hearing_attempts(const struct hearing *hearing)
{
    return hearing->attempt;
}

void hearing_describe(const struct hearing *hearing, cJSON *step)
{
    enum severity worst = findings_step_severity(hearing->findings);
    const char *verdict = worst == SEVERITY_FAIL   ? "fail"
                          : worst == SEVERITY_WARN ? "warn"
                          : hearing->skipped       ? "skipped"
                                                   : "pass";
    json_add_text(step, "verdict", hearing->over ? verdict : NULL);
    json_add_text(step, "reason", hearing->skipped);
    json_add_integer(step, "rows", (int64_t)hearing->rows);
    cJSON *figures = json_add_array(step, "figures");
    if (hearing->state && hearing->rule->figures)
        hearing->rule->figures(hearing->state, &hearing->scene, figures);
}
