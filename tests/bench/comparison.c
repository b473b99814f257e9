/* Prints the table in docs/accuracy.md: how often `pgctl compare` is right on simulated pairs. */
#include <stdio.h>

#include "tests/sim/compare_trials.h"

enum {
    TRIALS = 1000
};

int main(void)
{
    static const struct compare_trial clusters[] = {
        {4, true, 0.02, 0.01},   {32, true, 0.02, 0.01}, {4, true, 0.10, 0.025},
        {32, true, 0.10, 0.025}, {4, false, 0.15, 0.05}, {12, false, 0.15, 0.05},
        {12, false, 0.25, 0.10},
    };
    puts("| Backend | Hosts | Noise | Drift | Unchanged: slower | Unchanged: inconclusive | "
         "30% lost: slower | 30% lost: passes | Stated sensitivity | That loss: slower |");
    for (size_t i = 0; i < COUNT_OF(clusters); i++) {
        struct compare_trial trial = clusters[i];
        struct compare_score unchanged = compare_trial_score(&trial, TRIALS);
        trial.loss = 0.3;
        struct compare_score slowed = compare_trial_score(&trial, TRIALS);
        trial.loss = unchanged.sensitivity;
        struct compare_score stated = compare_trial_score(&trial, TRIALS);
        printf(
            "| `%s` | %d | %g%% | %g%% | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %.0f%% | %.0f%% |\n",
            trial.on_gpus ? "cuda" : "cpu", trial.hosts, 100 * trial.noise, 100 * trial.drift,
            100 * unchanged.failed, 100 * unchanged.inconclusive, 100 * slowed.failed,
            100 * slowed.passed, 100 * unchanged.sensitivity, 100 * stated.failed);
        fflush(stdout);
    }
    return 0;
}
