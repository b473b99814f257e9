/* What the files of the fleet share. */
#pragma once

#include "daemon/fleet/fleet.h"
#include "daemon/fleet/trends.h"

/* Owns all. Any text but `name` may be NULL. */
struct fleet_host {
    char *name;
    char *long_name;           /* if it was first seen under its short one */
    char *tested, *run, *plan; /* the last time */
    char *network_tested;      /* when it last passed with other hosts */
    bool passed;               /* some run has, since an operator last cleared it */
    bool on_gpus;              /* it has been tested on them */
    char *changed;             /* when it last became healthy or unknown */
    struct open_faults faults;
    struct clearance cleared;
    struct host_trends trends;
    bool unsaved;
};

struct fleet {
    struct host_set names; /* each value is one of `hosts` */
    struct fleet_host **hosts;
    size_t host_count;
    struct open_faults shared; /* of paths between hosts, and of the fabric */
    bool shared_unsaved;
    struct strings forgotten; /* whose records are yet to be deleted */
    struct map classes;       /* from trends_survey */
    int64_t surveyed_at;
};

enum {
    /* A check that passes answers a job's suspicion, unless this many jobs have had it. */
    JOBS_TO_OUTWEIGH_CHECKS = 3,
};

/* NULL if there is none. */
struct fleet_host *fleet_find_host(const struct fleet *fleet, const char *name);
/* Adds it if need be. NULL if the fleet is full. */
struct fleet_host *fleet_enter_host(struct fleet *fleet, const char *name);
void fleet_list_names(const struct fleet *fleet, struct strings *names);
void fleet_remove_host(struct fleet *fleet, struct fleet_host *host);

static inline bool open_fault_counts(const struct open_fault *fault)
{
    return !fault->retested || fault->times >= JOBS_TO_OUTWEIGH_CHECKS;
}

/* As opposed to a rail, say, which many hosts share. One of its two ends may be to blame. */
static inline bool finding_is_of_one_path(const struct finding *finding)
{
    return finding->scope == SCOPE_PATH && finding->hosts.count == 2;
}
