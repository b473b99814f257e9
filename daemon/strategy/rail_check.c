#include "daemon/strategy/rail_check.h"

#include <stdlib.h>

#include "daemon/strategy/pair_search.h"

enum {
    ROUNDS = 3, /* in which a rail must fail with new partners; enough for all pairs of four */
    LEAST_HOSTS = 3,
};

struct rail_strategy {
    struct rail_check *check;
    struct ranks passed; /* rails */
    int rounds;
};

static void list_rail(const struct step_run *step, int rail, struct ranks *ranks)
{
    const struct cluster *cluster = step->run->cluster;
    const struct ranks *all = &cluster->parts[cluster->host_count + (size_t)rail].ranks;
    for (size_t i = 0; i < all->count; i++)
        if (participants_has(&step->run->participants, all->at[i]))
            ranks_add(ranks, all->at[i]);
}

/* A round of a round robin, by the circle method. */
static void add_pairs(struct round *round, const struct ranks *ranks, size_t number)
{
    size_t circle = ranks->count - 1 + ranks->count % 2;
    for (size_t i = 0; i < circle; i++) {
        size_t partner = (number + circle - i) % circle;
        partner = partner == i ? circle : partner;
        if (i < partner && partner < ranks->count)
            round_add(round, ONE_RANK(ranks->at[i]), ONE_RANK(ranks->at[partner]));
    }
}

static void conclude(struct rail_strategy *rails, const struct step_run *step)
{
    const struct cluster *cluster = step->run->cluster;
    struct rail_check *check = rails->check;
    int *sizes = xcalloc(cluster->rail_count, sizeof *sizes);
    struct ranks all = {0};
    participants_list(&step->run->participants, &all);
    for (size_t i = 0; i < all.count; i++)
        sizes[cluster->ranks[all.at[i]].rail]++;
    for (size_t i = 0; i < all.count; i++) {
        int rail = cluster->ranks[all.at[i]].rail;
        if (ranks_contain(&rails->passed, rail))
            ranks_add(&check->split.kept, all.at[i]);
        else if (sizes[rail] >= LEAST_HOSTS)
            ranks_add(&check->split.lost, all.at[i]);
    }
    ranks_free(&all);
    free(sizes);
}

static bool rails_plan(void *state, struct step_run *step)
{
    struct rail_strategy *rails = state;
    if (rails->rounds > 0 && rails->passed.count == 0)
        return false;
    if (rails->rounds == ROUNDS) {
        conclude(rails, step);
        return false;
    }
    pair_search_use_retest(step, false);
    for (int rail = 0; rail < (int)step->run->cluster->rail_count; rail++) {
        struct ranks ranks = {0};
        list_rail(step, rail, &ranks);
        if (ranks.count >= LEAST_HOSTS && !ranks_contain(&rails->passed, rail))
            add_pairs(&step->round, &ranks, (size_t)rails->rounds);
        ranks_free(&ranks);
    }
    round_explain(&step->round, "testing each rail by itself");
    return step->round.task_count > 0;
}

static void rails_review(void *state, struct step_run *step)
{
    struct rail_strategy *rails = state;
    const struct round *round = &step->round;
    const struct cluster_rank *ranks = step->run->cluster->ranks;
    rails->rounds++;
    for (size_t i = 0; i < round->task_count; i++)
        if (round->results[i].end == TASK_FINISHED)
            ranks_add(&rails->passed, ranks[round->tasks[i].ranks.at[0]].rail);
    ranks_free(&rails->check->example);
    for (size_t i = 0; i < round->task_count && rails->check->example.count == 0; i++)
        if (!ranks_contain(&rails->passed, ranks[round->tasks[i].ranks.at[0]].rail))
            ranks_add_all(&rails->check->example, &round->tasks[i].ranks);
}

static void rails_destroy(void *state)
{
    struct rail_strategy *rails = state;
    ranks_free(&rails->passed);
    free(rails);
}

void rail_check_start(struct step_run *step, struct rail_check *check)
{
    static const struct strategy strategy = {rails_plan, rails_review, .destroy = rails_destroy};
    struct rail_strategy *rails = xcalloc(1, sizeof *rails);
    rails->check = check;
    step_push(step, &strategy, rails);
}
