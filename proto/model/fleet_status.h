/* How the hosts stand across runs: the document of `pgctl hosts --json`. */
#pragma once

#include "proto/model/open_fault.h"

/* The most severe last. */
enum host_state {
    HOST_HEALTHY,
    HOST_UNKNOWN,
    HOST_SUSPECT,
    HOST_FAILED,
    HOST_STATE_COUNT,
};

/* Ends with NULL. */
extern const char *const host_state_names[];

enum {
    TREND_DAYS = 56,
    MOST_DETAILED_HOSTS = 8, /* if more are asked for, each part has one trend and no history */
};

/* In the types below any text may be NULL, an unknown number is NaN, and all is owned. Times are
 * as clock_format writes them. */

/* One part in one test. */
struct part_trend {
    struct part_name part; /* a GPU, or the host for its network */
    char *pci, *test, *unit;
    double speed, relative; /* the latest, and that over its peers' */
    double weekly;          /* the change in a week, as a fraction */
    int days;               /* on which it was measured */
    bool drifting;
    double *history; /* a speed for each day, up to the latest */
    size_t history_count;
};

/* An operator's statement that a host's faults are dealt with. */
struct clearance {
    char *time, *user, *reason;
};

struct host_status {
    char *host;
    enum host_state state;
    char *reason, *since;
    char *tested, *run;   /* the last time */
    char *network_tested; /* when it last passed with other hosts */
    bool avoid;
    struct open_faults faults; /* the most severe first */
    struct clearance cleared;  /* the latest, if any */
    struct part_trend *trends;
    size_t trend_count;
};

/* Zeroed is empty. */
struct fleet_status {
    struct host_status *hosts; /* in natural order */
    size_t host_count;
    struct open_faults fabric; /* faults of switches, rails and tiers, or of all hosts alike */
    char *near; /* near misses of the hosts that were asked for and are not known, or NULL */
};

/* Adds its fields to the object. */
void fleet_status_to_json(cJSON *json, const struct fleet_status *status);
/* Takes any JSON at all. */
struct fleet_status fleet_status_from_json(const cJSON *json);
void fleet_status_free(struct fleet_status *status);

/* Adds the field `cleared` if there is a clearance; and back. */
void clearance_to_json(cJSON *object, const struct clearance *cleared);
struct clearance clearance_from_json(const cJSON *object);
void clearance_free(struct clearance *cleared);
