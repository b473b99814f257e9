/* A run's workers: who takes part under which rank numbers, the cluster that their ranks make up,
 * and what is wrong with those who do not take part. */
#pragma once

#include "daemon/run/candidates.h"
#include "proto/model/result.h"

struct member {
    struct worker *worker;
    int first_rank;                    /* its ranks are consecutive */
    int rank_count;                    /* 0 for a worker that is left out */
    char *inventory;                   /* the text of its entry in the result, or NULL */
    bool begun;                        /* it was sent `begin` on its present connection */
    int device_count;                  /* the GPUs that it sees, by its inventory */
    int listed_gpus;                   /* likewise, those that NVML shows it, on any backend */
    char slurm_job[SLURM_JOB_ID_SIZE]; /* to which it must give way, or empty */
    bool yielded;                      /* it has done so */
};

struct members {
    struct member *at; /* in rank order, and then those left out */
    size_t count;
    struct member **of_rank;
    struct cluster cluster;
    bool topology_given; /* a person chose the cluster's topology */
    char *backend;
    struct findings findings; /* about the absent, the unusable and the misnumbered */
    struct strings untested;  /* the hosts that are left out */
    char *shortfall;          /* why the run cannot pass without them, or NULL */
};

/* Reorders the candidates. `topology` is the daemon's own, or NULL. */
struct members *members_choose(struct candidates *candidates, const struct topology *topology);
/* For a worker that was meant for the run, and joined after it had started. */
void members_note_latecomer(struct members *members, const struct worker *worker);
/* Reports the members to which a Slurm job has come since, as untested. Their ranks are added to
 * `ranks`, and they count as having yielded. */
void members_yield_to_slurm(struct members *members, struct ranks *ranks);
/* Does not touch the workers. */
void members_destroy(struct members *members);

/* The form in which they survive a restart. Workers that are not known by then count as lost. */
cJSON *members_to_json(const struct members *members);
struct members *members_from_json(const cJSON *json, struct workers *workers, struct error *err);

/* `line` is the text of the member's `inventory` message. */
void members_take_inventory(struct members *members, struct member *member, const char *line,
                            size_t length);
/* The `inventory` of a result, only to be printed. */
cJSON *members_inventory(const struct members *members);
/* Adds the backend, the size, rehearsed faults, and the hosts that are left out, with findings. */
void members_describe(const struct members *members, struct result *result);

/* Whether several hosts have just fallen silent together, and no other is heard. */
bool members_cut_off(const struct members *members, int64_t now);

static inline bool member_has_rank(const struct member *member, int rank)
{
    return rank >= member->first_rank && rank - member->first_rank < member->rank_count;
}
