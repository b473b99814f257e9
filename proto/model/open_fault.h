/* A finding that has outlived its run, and stands until a test like that run's passes. */
#pragma once

#include "proto/model/finding.h"

/* The test that found a fault, and so what a run must repeat to clear it. Owns all. */
struct retest {
    char *backend;             /* NULL for a watched job */
    char *probe;               /* NULL if no step found it */
    cJSON *params, *env;       /* as in struct step_terms; may be NULL */
    struct strings gpus;       /* by PCI address */
    int ranks;                 /* on the host, where the GPUs have no address */
    int installed_gpus, ports; /* that the host must be seen to have */
    char *network; /* the host's settings that decide which links NCCL uses; NULL for any */
    /* If the part was seen to be slow in a test: the speed from which it no longer is. */
    char *slow_test;
    double least_speed;
    int other_hosts; /* that it took to see the fault */
    bool baseline;   /* it took one */
    bool shared;     /* ranks took turns on the GPUs, as they then may again */
};

/* Owns all. Times are as clock_format writes them. */
struct open_fault {
    struct finding finding; /* without ranks, which meant something only in its run */
    char *since;
    char *seen, *run, *plan, *job; /* the last time; `job` in place of `plan` */
    int times;
    bool excludes;
    struct strings avoid;
    bool retested;          /* a job's suspicion, which a check has since failed to bear out */
    struct retest *retests; /* each test that has seen it, the first first; any of them clears it */
    size_t retest_count;    /* at least 1 */
};

/* Zeroed is empty. */
struct open_faults {
    struct open_fault *at;
    size_t count;
};

/* Takes `retest` over. Of many, it keeps the first and the latest. */
void open_fault_add_retest(struct open_fault *fault, struct retest retest);
void open_fault_free(struct open_fault *fault);
void open_faults_add_copy(struct open_faults *faults, const struct open_fault *fault);
void open_faults_remove(struct open_faults *faults, size_t index);
void open_faults_free(struct open_faults *faults);

cJSON *open_faults_to_json(const struct open_faults *faults);
/* Takes any JSON at all. */
struct open_faults open_faults_from_json(const cJSON *array);
