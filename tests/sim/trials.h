/* How often localisation is right, over many simulated clusters with faults in random places. */
#pragma once

#include "proto/util/base.h"

enum sim_fault {
    SIM_HEALTHY,
    SIM_HOSTS, /* one to three, at `speed` */
    SIM_MIXED, /* one to three, each broken or at `speed` */
    SIM_PATH,  /* one, at `speed`, sought as plan locate does */
};

struct scenario {
    const char *name;
    enum sim_fault fault;
    double speed;        /* 0 is broken */
    double noise;        /* of each pair in each round */
    double spread;       /* lasting, between hosts */
    bool on_one_machine; /* the cpu backend, and no more than 8 hosts */
};

struct score {
    int trials;
    int exact;        /* the findings were the faults, no more and no fewer */
    int in_time;      /* and the step was over within the round limit */
    int false_alarms; /* some finding named what is healthy */
    int unjudged;     /* it said that it could not tell, which accuses nobody */
    double mean_rounds;
};

/* Ends with a zeroed row. */
extern const struct scenario scenarios[];

/* Whether the scenario is tried on so many hosts. Paths are sought on up to 128. */
bool scenario_suits(const struct scenario *scenario, int hosts);
/* The number of rounds that localisation aims to stay within; 0 for no limit. */
int scenario_round_limit(const struct scenario *scenario, int hosts);
struct score scenario_score(const struct scenario *scenario, int hosts, int trials, uint64_t seed);
