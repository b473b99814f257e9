/* A cluster made of numbers, which carries out the rounds of the real planner. A task is a ring
 * through its ranks, as fast as its slowest rank or path, times noise drawn anew for each task. */
#pragma once

#include "daemon/strategy/planner.h"

struct sim_rank {
    double speed;        /* 1 is normal, and 0 passes no data */
    int from_round;      /* before this round of the run, the speed is normal */
    bool corrupts;       /* even alone */
    bool corrupts_net;   /* what it sends to other hosts */
    enum rank_fate fate; /* befalls it in `from_round`, unless FATE_UNFINISHED */
    enum error_code code;
    const char *reason;
    bool once;               /* only the first process of it meets that fate */
    bool slow_once;          /* a fresh process is of normal speed */
    const char *needs;       /* a variable without which its tasks hang */
    bool hangs_on_rail;      /* in tasks of two ranks, and only in those */
    int side;                /* ranks of one rail exchange data only within a side */
    int leaf;                /* from 0; matters only with `uplinks` */
    bool spared;             /* by `capacity`, in tasks whose ranks all are */
    const char *corrupts_in; /* the only probe in which it does; NULL for all */
};

/* Between two hosts. */
struct sim_path {
    int a, b;
    double speed;
    bool corrupts;
    const char *probe; /* the only one that it affects; NULL for all */
};

struct sim {
    struct cluster cluster;
    struct sim_rank *ranks;
    struct sim_path *paths;
    size_t path_count;
    double *uplinks;               /* borrowed, or NULL: by leaf, the speed that its tasks share */
    double unfairness;             /* the deviation of the logarithm of each one's share */
    double capacity;               /* the speed that all tasks of a round share; 0 for no limit */
    double noise;                  /* relative deviation */
    const char *needs;             /* a variable without which every task hangs */
    int outage_from, outage_until; /* in these rounds, every task hangs */
    const char *refuses;           /* a variable with which every rank fails */
    int64_t pause;                 /* for which every task stands still, before it finishes */
    int sides_from;                /* before this round of the run, all are on one side */
    double sides_spare;            /* the share of tasks across sides that come to no harm */
    bool sides_corrupt;            /* data does get to another side, but wrong */
    bool first_crashes;            /* the first rank of any task of several does */
    bool mute;                     /* tasks send no rows */
    const struct baseline *baseline; /* borrowed, or NULL */
    uint64_t random;

    int rounds, timeouts; /* of the last run; `timeouts` counts rounds that held a hang */
    int64_t waited;       /* for the deadlines of those */
};

/* Hosts n0, n1 and so on, all healthy. */
struct sim *sim_create(int hosts, int ranks_per_host, uint64_t seed);
void sim_destroy(struct sim *sim);

void sim_set_host_speed(struct sim *sim, int host, double speed);
struct sim_path *sim_add_path(struct sim *sim, int a, int b, double speed);
int sim_below(struct sim *sim, int limit);
double sim_normal(struct sim *sim);

/* Ends the process if the text is no plan. */
struct plan *sim_plan(const char *text);
/* Whatever the faults, a rank has one task at a time. Aborts otherwise. */
void sim_check_disjoint(const struct sim *sim, const struct round *round);
void sim_play(struct sim *sim, struct planner *planner, const struct round *round);
/* The result, were the run to end now. */
cJSON *sim_result(const struct planner *planner);
/* Such a result of this cluster as a baseline, after its way through `submit`. */
struct baseline *sim_accept(const struct sim *sim, const struct plan *plan, const cJSON *result);
/* Runs the whole plan, and returns its result. */
cJSON *sim_run(struct sim *sim, const struct plan *plan);
