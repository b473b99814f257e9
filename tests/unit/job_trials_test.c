/* Watching simulated training jobs, with every fault in every shape. */
#include "tests/sim/job_trials.h"
#include "tests/unit/unit.h"

static void assert_all_exact(struct job_score *score)
{
    assert_true(score->trials > 0);
    assert_int_equal(score->victims, 0);
    assert_int_equal(score->exact, score->trials);
}

static struct job_score try_small_jobs(enum job_fault first, enum job_fault last)
{
    struct job_score score = {0};
    for (enum job_fault fault = first; fault <= last; fault++) {
        for (const struct job_shape *shape = small_job_shapes; shape->name; shape++) {
            /* Without replicas, bubbles hide a rank that is only this late. */
            if ((fault == JOB_LATE_HOST || fault == JOB_LATE_GPU) && shape->data == 1)
                continue;
            uint64_t trials = job_shape_size(shape) > 8 ? 1 : 3;
            for (uint64_t seed = 1; seed <= trials && job_fault_suits(fault, shape); seed++)
                job_run_trial(shape, fault, seed, stderr, &score);
        }
    }
    assert_all_exact(&score);
    return score;
}

static void the_rank_behind_a_hang_is_named_alone(void **state)
{
    struct job_score score = try_small_jobs(JOB_ASLEEP, JOB_VICTIM_ABORTS);
    job_score_free(&score);
}

static void a_straggler_is_named_with_its_cause_and_cost(void **state)
{
    struct job_score score = try_small_jobs(JOB_LATE_HOST, JOB_SLOW_HOST);
    assert_int_equal(score.cost_ratios.count, score.trials);
    assert_in_range(100 * samples_quantile(&score.cost_ratios, 0.1), 60, 110);
    assert_in_range(100 * samples_quantile(&score.cost_ratios, 0.9), 90, 170);
    job_score_free(&score);
}

static void a_slow_communicator_is_named_and_no_straggler(void **state)
{
    struct job_score score = try_small_jobs(JOB_SLOW_GROUP, JOB_SLOW_GROUP);
    job_score_free(&score);
}

static void what_is_the_jobs_own_gives_no_finding(void **state)
{
    struct job_score score = try_small_jobs(JOB_HEALTHY, JOB_SUSPENDED);
    job_score_free(&score);
}

static void one_of_16384_ranks_is_named(void **state)
{
    struct job_score score = {0};
    job_run_trial(job_find_shape("8x16x128"), JOB_ASLEEP, 1, stderr, &score);
    assert_all_exact(&score);
    job_score_free(&score);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rank_behind_a_hang_is_named_alone),
        cmocka_unit_test(a_straggler_is_named_with_its_cause_and_cost),
        cmocka_unit_test(a_slow_communicator_is_named_and_no_straggler),
        cmocka_unit_test(what_is_the_jobs_own_gives_no_finding),
        cmocka_unit_test(one_of_16384_ranks_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
