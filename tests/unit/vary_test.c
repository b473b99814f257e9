/* The real planner compares settings on a cluster whose times are drawn here. */
#include <math.h>
#include <stdlib.h>

#include "proto/plan/variations.h"
#include "tests/unit/simulated.h"

enum {
    SIZES = 4,
    SETTINGS = 5, /* the default, and NCCL_NTHREADS from 1 to 4 */
    RUNS = 400,
};

#define VARY \
    "{\"steps\": [{\"probe\": \"vary\", \"variables\": {\"NCCL_NTHREADS\": [1, 2, 3, 4]}}]}"

enum mishap {
    NONE,
    REFUSES,
    HANGS,
    CRASHES,
    CORRUPTS,
};

struct model {
    double gain[SETTINGS][SIZES]; /* 0.1 is 10% faster */
    double noise;                 /* of a process; each size has half as much again of its own */
    double drift, walk;           /* from trial to trial: steady, and at random */
    double outliers;              /* the share of trials that take twice as long */
    enum mishap mishap[SETTINGS];
    int mishaps_from; /* the round */
    double level;
    int trials[SETTINGS];
};

static void speed_up(struct model *model, int setting, double gain)
{
    for (int size = 0; size < SIZES; size++)
        model->gain[setting][size] = gain;
}

static void send_times(struct model *model, struct planner *planner, const struct ranks *ranks,
                       int setting)
{
    model->level += model->drift + model->walk * sim_normal(sim);
    double process = model->level + model->noise * sim_normal(sim) +
                     (sim_below(sim, 1000) < 1000 * model->outliers ? log(2) : 0);
    for (int size = -1; size < SIZES; size++) {
        cJSON *row = json_object();
        json_add_integer(row, "group_size", (int64_t)ranks->count);
        json_add_integer(row, "nccl_version", 22809);
        if (size >= 0) {
            double time = 20 * exp(process + model->noise / 2 * sim_normal(sim)) * (1 << size);
            json_add_integer(row, "line", size);
            json_add_integer(row, "bytes", 1024 << size);
            json_add_number(row, "time", time / (1 + model->gain[setting][size]));
        }
        for (size_t i = 0; i < ranks->count; i++)
            planner_row(planner, 0, ranks->at[i], size < 0 ? "collective_members" : "collective",
                        row);
        cJSON_Delete(row);
    }
}

static void play_trial(struct model *model, struct planner *planner, const struct round *round)
{
    const struct task_order *order = round->tasks;
    int setting = json_text(order->env, "NCCL_NTHREADS", "0")[0] - '0';
    enum mishap mishap = sim->rounds++ >= model->mishaps_from ? model->mishap[setting] : NONE;
    struct rank_outcome ranks[2] = {{FATE_FINISHED}, {FATE_FINISHED}};
    assert_true(order->fresh && round->task_count == 1 && order->ranks.count == 2);
    model->trials[setting]++;
    if (mishap == NONE || mishap == CORRUPTS)
        send_times(model, planner, &order->ranks, setting);
    else if (mishap == REFUSES)
        ranks[0] = ranks[1] = (struct rank_outcome){FATE_ERROR, "no algorithm/protocol available"};
    else
        ranks[0] = ranks[1] = (struct rank_outcome){FATE_UNFINISHED};
    if (mishap == CRASHES)
        ranks[0] = (struct rank_outcome){FATE_DIED, .code = ERROR_CRASHED};
    cJSON *wrong = json_object();
    if (mishap == CORRUPTS)
        planner_row(planner, 0, 1, "wrong", wrong);
    cJSON_Delete(wrong);
    planner_task_ended(planner, 0,
                       &(struct task_outcome){mishap == HANGS ? order->deadline.least : 0, ranks});
}

/* Leaves the rounds of a diagnosis to the simulated cluster. */
static void compare(struct model *model, const char *plan_text)
{
    struct plan *plan = sim_plan(plan_text);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    sim->rounds = 0;
    model->level = 0;
    for (const struct round *round; (round = planner_next_round(planner));) {
        assert_non_null(strstr("collective soak pairs", round->tasks->probe->name));
        if (round->diagnosing)
            sim_play(sim, planner, round);
        else
            play_trial(model, planner, round);
    }
    cJSON_Delete(result);
    result = sim_result(planner);
    planner_destroy(planner);
    plan_destroy(plan);
}

/* That column of the table's figures, joined by blanks. */
static const char *column_of(const char *table, const char *column)
{
    static char text[4096];
    struct buf all = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, json_get(json_get(result, "steps")->child, "figures"))
        if (streq(json_text(figure, "table", NULL), table))
            buf_printf(&all, "%s%s", all.length ? " " : "", json_text(figure, column, ""));
    text_copy(text, sizeof text, buf_text(&all));
    buf_free(&all);
    return text;
}

static void assert_outcome(const char *outcome, const char *states, const char *verdict)
{
    assert_string_equal(column_of("vary_outcome", "outcome"), outcome);
    assert_string_equal(column_of("vary_settings", "state"), states);
    assert_string_equal(json_text(result, "verdict", ""), verdict);
    assert_int_equal(*column_of("vary_conf", "line") != '\0', streq(outcome, "winner"));
}

/* In percent of runs; `winner` is NULL for any. */
static double wins(const char *what, struct model model, const char *winner)
{
    int count = 0;
    for (int i = 0; i < RUNS; i++) {
        compare(&model, VARY);
        const char *named = column_of("vary_outcome", "winner");
        count += winner ? streq(named, winner) : *named != '\0';
    }
    print_message("%s: %d wins in %d runs\n", what, count, RUNS);
    return 100.0 * count / RUNS;
}

static void equal_settings_hardly_ever_have_a_winner(void **state)
{
    static const struct {
        const char *name;
        struct model model;
    } cases[] = {
        {"noise 2%", {.noise = 0.02}},
        {"noise 20%", {.noise = 0.2}},
        {"steady drift", {.noise = 0.02, .drift = 0.03}},
        {"random drift", {.noise = 0.02, .walk = 0.1}},
        {"outliers", {.noise = 0.05, .outliers = 0.1}},
    };
    cluster(2, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_true(wins(cases[i].name, cases[i].model, NULL) <= 1);

    struct model twins = {.noise = 0.05};
    speed_up(&twins, 1, 0.5);
    speed_up(&twins, 3, 0.5);
    assert_true(wins("two that beat the default alike", twins, NULL) <= 2.5);
}

static void a_gain_of_a_few_times_the_noise_is_found(void **state)
{
    static const struct {
        const char *name;
        struct model model;
        double gain, least;
    } cases[] = {
        {"5% in noise of 1%", {.noise = 0.01}, 0.05, 95},
        {"10% in noise of 3%", {.noise = 0.03}, 0.1, 65},
        {"25% in noise of 5%", {.noise = 0.05}, 0.25, 90},
        {"25% with drift", {.noise = 0.02, .drift = 0.01, .walk = 0.02}, 0.25, 95},
        {"25% with outliers", {.noise = 0.02, .outliers = 0.05}, 0.25, 60},
    };
    cluster(2, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = cases[i].model;
        speed_up(&model, 2, cases[i].gain);
        assert_true(wins(cases[i].name, model, "NCCL_NTHREADS=2") >= cases[i].least);
    }
}

static void a_gain_too_small_to_matter_is_not_retested(void **state)
{
    struct model model = {0};
    cluster(2, 1);
    speed_up(&model, 1, 0.01);
    speed_up(&model, 2, -0.3);
    compare(&model, VARY);
    assert_outcome("no_gain", "measured same slower same same", "pass");
    assert_int_equal(sim->rounds, 1 + 4 * SETTINGS);
}

static void settings_that_beat_the_default_alike_are_tied(void **state)
{
    struct model model = {0};
    cluster(2, 1);
    speed_up(&model, 1, 0.3);
    speed_up(&model, 2, 0.1);
    speed_up(&model, 4, 0.31);
    compare(&model, VARY);
    assert_outcome("tie", "measured tied faster same tied", "pass");
}

static void a_loss_at_one_size_is_never_recommended(void **state)
{
    struct model model = {.gain[1] = {1, 1, 1, -0.1}};
    cluster(2, 1);
    compare(&model, VARY);
    assert_outcome("mixed", "measured mixed same same same", "pass");
    assert_non_null(strstr(column_of("vary_outcome", "conclusion"), "8 KiB it was 10.0% slower"));

    speed_up(&model, 3, 0.1);
    compare(&model, VARY);
    assert_outcome("winner", "measured mixed same winner same", "pass");

    model.gain[1][3] = -0.03;
    compare(&model, VARY);
    assert_outcome("winner", "measured winner same faster same", "pass");
    assert_non_null(strstr(column_of("vary_notes", "note"), "8 KiB, NCCL_NTHREADS=1 was 3.0% slo"));
}

static void a_setting_that_fails_is_a_row_and_accuses_nobody(void **state)
{
    static const char *const cases[][3] = {
        [REFUSES] = {"measured refused winner same same", "pass"},
        [HANGS] = {"measured hung winner same same", "warn"},
        [CRASHES] = {"measured failed winner same same", "warn"},
        [CORRUPTS] = {"measured corrupt winner same same", "fail"},
    };
    cluster(2, 1);
    for (int mishap = REFUSES; mishap <= CORRUPTS; mishap++) {
        /* At once, and when it is about to win the retest. */
        for (int from = 0; from <= 40; from += 40) {
            struct model model = {.mishap[1] = mishap, .mishaps_from = from};
            speed_up(&model, 1, 1);
            speed_up(&model, 2, 0.2);
            compare(&model, VARY);
            assert_outcome("winner", cases[mishap][0], cases[mishap][1]);
            assert_string_equal(json_text(result, "avoid", NULL), "");
            assert_true(from ? model.trials[1] > 8 : model.trials[1] == 1);
            const cJSON *finding = json_get(result, "findings")->child;
            assert_true(!finding || (!finding->next && !json_get(finding, "hosts")->child));
        }
    }
}

static void with_only_the_default_working_nothing_is_decided(void **state)
{
    cluster(2, 1);
    compare(&(struct model){.mishap = {NONE, REFUSES, REFUSES, REFUSES, REFUSES}}, VARY);
    assert_outcome("undecided", "measured refused refused refused refused", "inconclusive");
}

static void a_default_that_fails_is_the_clusters_fault(void **state)
{
    cluster(2, 1);
    sim->ranks[1].corrupts = true;
    compare(&(struct model){.mishap = {CORRUPTS, CORRUPTS, CORRUPTS, CORRUPTS, CORRUPTS}}, VARY);
    assert_outcome("undecided", "corrupt corrupt corrupt corrupt corrupt", "fail");
    assert_int_equal(cJSON_GetArraySize(json_get(result, "findings")), 1);
    assert_string_equal(json_text(result, "exclude", NULL), "n1");

    cluster(2, 1);
    sim->needs = "NCCL_NTHREADS";
    compare(&(struct model){.mishap = {HANGS, NONE, HANGS}}, VARY);
    assert_outcome("undecided", "hung measured hung measured measured", "fail");

    /* The setting that happens to run when the cluster breaks is not blamed. */
    struct model model = {.mishap = {HANGS, HANGS, HANGS, HANGS, HANGS}, .mishaps_from = 8};
    compare(&model, VARY);
    assert_string_equal(json_text(result, "verdict", ""), "fail");
    assert_non_null(strstr(column_of("vary_settings", "reason"), "the default failed next"));
    const cJSON *finding;
    cJSON_ArrayForEach(finding, json_get(result, "findings"))
        assert_string_not_equal(json_text(finding, "cause", ""), "setting");
}

static void an_algorithm_is_recommended_for_its_own_collective(void **state)
{
    struct model model = {0};
    cluster(2, 1);
    speed_up(&model, 1, 0.2);
    compare(&model, "{\"steps\": [{\"probe\": \"vary\", \"variables\": "
                    "\"NCCL_ALGO=Tree NCCL_NTHREADS=1,2 NCCL_BUFFSIZE=4M\"}]}");
    assert_string_equal(column_of("vary_conf", "line"),
                        "NCCL_ALGO=allreduce:Tree NCCL_NTHREADS=1 NCCL_BUFFSIZE=4M");
    assert_non_null(strstr(column_of("vary_notes", "note"), "4M is read as 4."));
}

static struct planner *restart(struct planner *planner, const struct plan *plan)
{
    cJSON *checkpoint = planner_checkpoint(planner);
    planner_destroy(planner);
    planner = planner_create(&sim->cluster, plan, false, checkpoint);
    cJSON_Delete(checkpoint);
    return planner;
}

static void a_comparison_outlasts_restarts(void **state)
{
    struct model model = {0};
    struct plan *plan = sim_plan("{\"steps\": [{\"probe\": \"vary\", \"variables\": "
                                 "\"NCCL_NTHREADS=1,2\"}, {\"probe\": \"soak\"}]}");
    cluster(2, 1);
    speed_up(&model, 2, 0.2);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    while (sim->rounds < 20)
        play_trial(&model, planner, planner_next_round(planner));
    planner = restart(planner, plan);
    for (const struct round *round; (round = planner_next_round(planner))->step == 0;)
        play_trial(&model, planner, round);
    planner = restart(planner, plan);
    result = sim_result(planner);
    assert_string_equal(column_of("vary_conf", "line"), "NCCL_NTHREADS=2");
    planner_destroy(planner);
    plan_destroy(plan);
}

static void values_that_hold_commas_stand_in_brackets(void **state)
{
    struct error err;
    struct buf text = {0};
    cJSON *variations = json_object();
    assert_int_equal(variations_add(variations, "NCCL_PROTO=[LL,Simple], ^LL128", &err), 0);
    assert_int_equal(variations_add(variations, "NCCL_IB_HCA==mlx5_0,[=a,b]", &err), 0);
    cJSON *picked = variations_pick(variations, 1);
    json_print(&text, picked);
    assert_int_equal(variations_count(variations), 4);
    assert_string_equal(text.data, "{\"NCCL_PROTO\":\"LL,Simple\",\"NCCL_IB_HCA\":\"=a,b\"}");
    cJSON_Delete(picked);
    cJSON_Delete(variations);
    buf_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_settings_hardly_ever_have_a_winner),
        cmocka_unit_test(a_gain_of_a_few_times_the_noise_is_found),
        cmocka_unit_test(a_gain_too_small_to_matter_is_not_retested),
        cmocka_unit_test(settings_that_beat_the_default_alike_are_tied),
        cmocka_unit_test(a_loss_at_one_size_is_never_recommended),
        cmocka_unit_test(a_setting_that_fails_is_a_row_and_accuses_nobody),
        cmocka_unit_test(with_only_the_default_working_nothing_is_decided),
        cmocka_unit_test(a_default_that_fails_is_the_clusters_fault),
        cmocka_unit_test(an_algorithm_is_recommended_for_its_own_collective),
        cmocka_unit_test(a_comparison_outlasts_restarts),
        cmocka_unit_test(values_that_hold_commas_stand_in_brackets),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
