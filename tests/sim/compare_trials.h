/* Two runs of the real pair tests on a simulated cluster, and what comparing them comes to. */
#pragma once

#include "proto/util/base.h"

struct compare_trial {
    int hosts;
    bool on_gpus;
    double noise; /* of one timing */
    double drift; /* the deviation of a whole run's pace, which no timing in it shows */
    double loss;  /* of the later run */
};

/* Shares of the trials, and the mean sensitivity that was stated. */
struct compare_score {
    double passed, failed, inconclusive, sensitivity;
};

struct compare_score compare_trial_score(const struct compare_trial *trial, int count);
