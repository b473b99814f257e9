/* The daily speeds of a host's parts, and the classes of like parts that they are held against. */
#pragma once

#include "daemon/fleet/drift.h"
#include "proto/model/part_speeds.h"
#include "proto/util/map.h"

/* One part in one test. Owns its texts. */
struct speed_series {
    char *like;   /* shared by the series that may be held against each other */
    int position; /* as in struct part_speed, from the run that had the most of the host's GPUs */
    int position_among;
    char *pci, *uuid, *test, *unit;
    double speed;     /* the latest */
    int64_t measured; /* its time, in seconds */
    struct speed_history history;
    struct drift drift;
    char *drifting_since;
    bool unjudged; /* it has a new speed, whose like has yet to be looked at */
};

/* Zeroed is empty. */
struct host_trends {
    struct speed_series *at;
    size_t count;
};

/* What the parts of one class reach at present. */
struct like_class {
    double speed; /* their median; 0 if they are all on one host */
    double noise;
};

/* For each `like`, a struct like_class. The caller frees them. */
struct map trends_survey(struct host_trends *const *hosts, size_t count, int day);

/* Notes a measurement, which `like` describes, on a host that had `ranks` in the run. */
void trends_add(struct host_trends *trends, const struct part_speed *speed, const char *like,
                int ranks, int64_t now);
/* Judges the series that trends_add has changed, at the time `now`. */
void trends_judge(struct host_trends *trends, const struct map *classes, const char *now);
/* The one that has lost the most, of those that drift; or NULL. */
const struct speed_series *trends_worst_drift(const struct host_trends *trends);
/* Those that drift start afresh. */
void trends_forget_drifting(struct host_trends *trends);

/* Each part's latest series of each test, with its history, if `detailed`, and otherwise each
 * part's worst. */
void trends_describe(const struct host_trends *trends, bool detailed, struct host_status *status);

cJSON *trends_to_json(const struct host_trends *trends);
struct host_trends trends_from_json(const cJSON *array);
void trends_free(struct host_trends *trends);
