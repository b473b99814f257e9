/* Each try that hangs costs a deadline, so the settings are not simply taken in turn:
 *
 *     all at once, patiently ── hangs ──▶ none will do
 *       │ passes
 *     none, patiently ───────── passes ─▶ it was slow, or the fault has passed
 *       │ hangs
 *     one each, on as many tasks side by side as there are ─▶ the first that passes
 */
#include "daemon/strategy/workaround_search.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/strategy/pair_search.h"

struct workaround_strategy {
    struct workaround_search *search;
    enum {
        TRYING_ALL,
        TRYING_NONE,
        TRYING_EACH,
        TRYING_OVER,
    } stage;
    struct ranks untried; /* tasks, by index, that the stage has yet to run */
    struct ranks running; /* and those of the round under way */
    struct ranks hanging; /* those that pass with every setting, and hang without */
    size_t next;          /* the workaround that the next task tries */
    /* Which one each task of the round tries. */
    size_t of_task[WORKAROUND_COUNT];
};

/* Takes as many of the tasks as have no rank in common, up to `most`. */
static void choose_disjoint(const struct workaround_search *search, const struct ranks *tasks,
                            size_t most, struct ranks *chosen)
{
    struct ranks used = {0};
    ranks_free(chosen);
    for (size_t i = 0; i < tasks->count && chosen->count < most; i++) {
        const struct ranks *ranks = &search->tasks[tasks->at[i]].ranks;
        if (ranks_overlap(&used, ranks))
            continue;
        ranks_add_all(&used, ranks);
        ranks_add(chosen, tasks->at[i]);
    }
    ranks_free(&used);
}

static void plan_together(struct workaround_strategy *trying, struct round *round)
{
    const struct workaround_search *search = trying->search;
    const cJSON *settings = trying->stage == TRYING_ALL ? search->tried : NULL;
    round->terms.patience = PATIENCE_DECIDING;
    json_set_all(round->terms.env, settings);
    choose_disjoint(search, &trying->untried, SIZE_MAX, &trying->running);
    ranks_remove_all(&trying->untried, &trying->running);
    for (size_t i = 0; i < trying->running.count; i++)
        round_add(round, &search->tasks[trying->running.at[i]].ranks, NULL);
    round_explain(round, settings ? "trying NCCL's safest settings, and waiting longer"
                                  : "checking that the settings make the difference");
}

static void plan_each(struct workaround_strategy *trying, struct round *round)
{
    const struct workaround_search *search = trying->search;
    struct buf names = {0};
    round->terms.patience = PATIENCE_RETEST;
    choose_disjoint(search, &trying->hanging, WORKAROUND_COUNT, &trying->running);
    for (; trying->next < WORKAROUND_COUNT && round->task_count < trying->running.count;
         trying->next++) {
        const struct workaround *workaround = &workarounds[trying->next];
        if (!json_get(search->tried, workaround->variable))
            continue;
        trying->of_task[round->task_count] = trying->next;
        const struct ranks *ranks = &search->tasks[trying->running.at[round->task_count]].ranks;
        round_set_task_variable(round, round_add(round, ranks, NULL), workaround->variable,
                                workaround->value);
        buf_printf(&names, "%s%s=%s", names.length ? ", " : "", workaround->variable,
                   workaround->value);
    }
    round_explain(round, "trying %s", buf_text(&names));
    buf_free(&names);
}

static void settle_for_all(struct workaround_search *search)
{
    search->outcome = WORKAROUND_FOUND;
    search->found = json_copy(search->tried);
    search->feature = "several of NCCL's transports";
    search->advice = "No one of these settings is enough, so there is more than one fault. Leave "
                     "them out one at a time to learn which are needed.";
}

static bool all_take_part(const struct workaround_search *search, const struct step_run *step)
{
    for (size_t i = 0; i < search->task_count; i++)
        if (!participants_has_all(&step->run->participants, &search->tasks[i].ranks))
            return false;
    return true;
}

static bool workarounds_plan(void *state, struct step_run *step)
{
    struct workaround_strategy *trying = state;
    if (!all_take_part(trying->search, step)) {
        trying->search->outcome = WORKAROUND_INTERRUPTED;
        return false;
    }
    if (trying->stage == TRYING_OVER)
        return false;
    pair_search_use_retest(step, trying->search->own_probe);
    step->round.terms.experiment = true;
    if (trying->stage == TRYING_EACH)
        plan_each(trying, &step->round);
    else
        plan_together(trying, &step->round);
    if (step->round.task_count == 0)
        settle_for_all(trying->search);
    return step->round.task_count > 0;
}

static void review_all(struct workaround_strategy *trying, const struct round *round)
{
    struct workaround_search *search = trying->search;
    for (size_t i = 0; i < round->task_count; i++)
        search->tasks[trying->running.at[i]].passed = round->results[i].end == TASK_FINISHED;
    if (trying->untried.count > 0)
        return;
    for (size_t i = 0; i < search->task_count; i++)
        if (search->tasks[i].passed)
            ranks_add(&trying->untried, (int)i);
    size_t needed = search->others_work ? search->task_count : 1;
    trying->stage = trying->untried.count >= needed ? TRYING_NONE : TRYING_OVER;
}

static void review_none(struct workaround_strategy *trying, const struct round *round)
{
    for (size_t i = 0; i < round->task_count; i++)
        if (round->results[i].end == TASK_STALLED)
            ranks_add(&trying->hanging, trying->running.at[i]);
    bool curable = trying->hanging.count > 0 && trying->search->tried->child;
    trying->search->outcome = WORKAROUND_NOT_NEEDED;
    trying->stage = curable ? TRYING_EACH : TRYING_OVER;
}

static void review_each(struct workaround_strategy *trying, const struct round *round)
{
    struct workaround_search *search = trying->search;
    for (size_t i = 0; i < round->task_count && trying->stage != TRYING_OVER; i++) {
        const struct workaround *workaround = &workarounds[trying->of_task[i]];
        if (round->results[i].end != TASK_FINISHED)
            continue;
        search->outcome = WORKAROUND_FOUND;
        search->found = json_object();
        json_add_text(search->found, workaround->variable, workaround->value);
        search->feature = workaround->feature;
        search->advice = workaround->advice;
        trying->stage = TRYING_OVER;
    }
}

static void workarounds_review(void *state, struct step_run *step)
{
    struct workaround_strategy *trying = state;
    if (trying->stage == TRYING_ALL)
        review_all(trying, &step->round);
    else if (trying->stage == TRYING_NONE)
        review_none(trying, &step->round);
    else
        review_each(trying, &step->round);
}

static void workarounds_destroy(void *state)
{
    struct workaround_strategy *trying = state;
    ranks_free(&trying->untried);
    ranks_free(&trying->running);
    ranks_free(&trying->hanging);
    free(trying);
}

void workaround_search_add(struct workaround_search *search, const struct ranks *ranks)
{
    ranks_add_all(&ARRAY_PUSH(search->tasks, search->task_count)->ranks, ranks);
}

void workaround_search_start(struct step_run *step, struct workaround_search *search)
{
    static const struct strategy strategy = {workarounds_plan, workarounds_review,
                                             .destroy = workarounds_destroy};
    assert(search->task_count > 0 && !search->tried);
    search->tried = workarounds_untried(step->round.terms.env, search->others_work);
    struct workaround_strategy *trying = xcalloc(1, sizeof *trying);
    trying->search = search;
    for (size_t i = 0; i < search->task_count; i++)
        ranks_add(&trying->untried, (int)i);
    step_push(step, &strategy, trying);
}

void workaround_search_free(struct workaround_search *search)
{
    for (size_t i = 0; i < search->task_count; i++)
        ranks_free(&search->tasks[i].ranks);
    free(search->tasks);
    cJSON_Delete(search->tried);
    cJSON_Delete(search->found);
    *search = (struct workaround_search){0};
}
