/* The record of pair tests among some units, and what has been made of it. A unit is whatever is
 * paired: a host, or a single rank. Units are numbered so that neighbours are likely to be close
 * in the network, and to be neighbours in a ring. */
#pragma once

#include "proto/util/base.h"

enum health {
    HEALTH_CLEAR,   /* nothing speaks against it */
    HEALTH_SUSPECT, /* it looks slow, and that is not confirmed */
    HEALTH_SLOW,
    HEALTH_BROKEN,
};

/* Speeds are kept as logarithms, so that noise is the same for fast and slow, and a deficit is the
 * logarithm of how many times slower than normal something is. */
struct path {
    int a, b; /* a < b */
    int passes, failures;
    int first_failure, last_failure, last_pass; /* rounds, from 1; 0 for never */
    int timings;
    double first_timing, timing_sum;
    bool sought;  /* tested for coverage, rather than to keep idle units loaded */
    bool eased;   /* a test with every allowance made did not hang */
    bool skipped; /* known to be broken beforehand, and so never tested */

    enum health health;
    bool retried; /* it was doubted once, whatever came of that */
    double deficit;
};

struct partner {
    int unit;
    int path; /* index into the log's */
};

struct unit {
    struct partner *met; /* in ascending order */
    size_t met_count;
    int last_failure, last_pass;
    bool withdrawn;
    bool eased;      /* as for a path */
    bool restarted;  /* its processes have been replaced since it was first timed */
    int fresh_tests; /* since then */
    double fresh_sum;

    enum health health;
    /* The evidence, from tests against partners that are not doubted themselves. */
    double deficit;
    int tests, partners;
    bool in_slow_group; /* it would be slow, but is fast with others that look slow */
};

struct timing {
    int path;
    double speed;
};

struct pair_log {
    struct unit *units;
    int unit_count;
    struct path *paths;
    size_t path_count;
    int *failed; /* the paths that have ever failed */
    size_t failed_count;
    struct timing *timings;
    size_t timing_count;
    int *passing_rounds; /* those in which any test passed, in order */
    size_t passing_round_count;
    bool outages; /* every test may fail for a while, and no unit be at fault */
    int round;    /* the latest, from 1 */
    bool noisy;   /* other work disturbs the timings, often for several rounds on end */
};

struct pair {
    int a, b;
    bool sought;
    bool fresh; /* both ends get new processes for it */
};

void pair_log_init(struct pair_log *record, int unit_count);
void pair_log_free(struct pair_log *record);
/* `speed` is in any unit, or 0 if the test was not timed. */
void pair_log_record(struct pair_log *record, const struct pair *pair, bool passed, double speed);
/* Marks its ends and its path as `eased`. */
void pair_log_note_eased(struct pair_log *record, const struct pair *pair);
/* Keeps two units from being paired. Call before the first record. */
void pair_log_skip(struct pair_log *record, int a, int b);
/* NULL if the two have not met. Valid until the next record. */
struct path *pair_log_path(const struct pair_log *record, int a, int b);

/* Whether any test passed in a round after `after`, up to `through`. */
bool pair_log_any_passed(const struct pair_log *record, int after, int through);
/* Tests have failed, and none has passed. */
bool pair_log_all_failed(const struct pair_log *record);

/* Whether it can still take part in tests. */
static inline bool unit_active(const struct unit *unit)
{
    return !unit->withdrawn && unit->health != HEALTH_BROKEN;
}

static inline bool path_active(const struct pair_log *record, const struct path *path)
{
    return unit_active(&record->units[path->a]) && unit_active(&record->units[path->b]);
}

static inline bool path_is_timed(const struct pair_log *record, const struct path *path)
{
    return path->timings > 0 && path->health != HEALTH_BROKEN && path_active(record, path);
}

/* Of a path that has timings. */
static inline double path_speed(const struct path *path)
{
    return path->timing_sum / path->timings;
}
