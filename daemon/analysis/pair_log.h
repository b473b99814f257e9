/* The record of pair tests among some units, and what has been made of it. A unit is whatever is
 * paired: a host, or a single rank. Units are numbered so that neighbours are likely to be close
 * in the network, and to be neighbours in a ring. */
#pragma once

#include "proto/model/cluster.h"

enum health {
    HEALTH_CLEAR,   /* nothing speaks against it */
    HEALTH_SUSPECT, /* it looks slow, and that is not confirmed */
    HEALTH_SLOW,
    HEALTH_BROKEN,
};

/* How a round's pairs were chosen. */
enum pattern_kind {
    PATTERN_COVER,          /* for the links of a ring, or for every pair */
    PATTERN_INSIDE,         /* within leaves; without a topology, neighbours */
    PATTERN_ACROSS,         /* all cross one tier at once; without a topology, at random */
    PATTERN_ALONE,          /* one pair crosses each switch's uplinks, or a cut */
    PATTERN_AMONG,          /* those that seem to be behind a cut, with each other */
    PATTERN_WITH_OUTSIDERS, /* the same, all with outsiders */
    PATTERN_SUSPECT_ALONE,  /* one suspect, and no others */
    PATTERN_RETEST,         /* suspects, and few others */
};

static inline bool pattern_is_retest(enum pattern_kind kind)
{
    return kind == PATTERN_RETEST || kind == PATTERN_SUSPECT_ALONE;
}

/* What joins the two units of a pair. Each has a normal speed of its own. */
enum link_kind {
    LINK_INSIDE, /* a leaf or an NVLink domain, or an unknown fabric */
    LINK_UPLINKS,
    LINK_NVLINK,
    LINK_PCI_SWITCH,
    LINK_HOST_BRIDGE,
    LINK_SOCKETS,
    LINK_KIND_COUNT,
};

/* Speeds and deficits are logarithms, as in speed_level.h. */
struct path {
    int a, b; /* a < b */
    int passes, failures;
    int first_failure, last_failure, last_pass; /* rounds, from 1; 0 for never */
    int timings;
    double timing_sum;
    bool eased;   /* a test with every allowance made did not hang */
    bool skipped; /* known to be broken beforehand, and so never tested */

    enum health health;
    bool counts;       /* some timing of it counts against its ends */
    bool sampled;      /* its speed is one of many alike, and stands for them */
    int retests;       /* of its speed */
    bool awaits_alone; /* it would be reported, but other pairs may have slowed it */
    double deficit;
};

struct partner {
    int unit;
    int path; /* index into the log's */
};

/* What the speed fit makes of a unit. */
struct unit_speed {
    int proofs;  /* timings at full speed, which a slow unit cannot have */
    double best; /* its least deficit; INFINITY if it has none */
    bool judged; /* it has been held against timings that are not its own */

    /* From timings that count, with partners that have proofs. */
    double deficit;
    int tests, partners;
    int light_tests, quiet_tests, inside_tests, fresh_tests;

    /* From those with any partner. */
    double sum;
    int timings, fresh_timings;
    int idle_retests; /* that a switch in doubt explains, so that they show nothing */

    int meetings;        /* with units that it may share a slow link with */
    bool lacks_partners; /* it takes more, and there are */
    bool unmet;          /* it has yet to meet more of those */
    bool awaits_alone;   /* as for a path */
    bool by_leaf;        /* all of its leaf look slow */
    bool past_cut;       /* on the far side of a cut; not the fit's to set */
};

struct unit {
    int likeness;        /* from 0: units with one number are built alike */
    int leaf;            /* the part that it hangs from, or NO_PART */
    struct partner *met; /* in ascending order */
    size_t met_count;
    int last_failure, last_pass;
    bool withdrawn;
    bool eased;     /* as for a path */
    bool restarted; /* its processes have been replaced since it was first timed */
    bool excused;   /* another table's finding explains whatever it does here */
    bool apart;     /* its side has failed with another, and is not the largest */
    int cut_off;    /* if that is why it was withdrawn: a number, from 1, that its side shares */

    enum health health;
    int tests, partners; /* that showed it to be broken */
    struct unit_speed speed;
    double accepted_within; /* unless 0: the baseline would have shown this deficit in it */
};

struct timing {
    int path, round;
    double speed;
    enum pattern_kind pattern;
    enum link_kind link;
    int sharers;   /* pairs that may have shared a link, itself included */
    bool doubted;  /* it is a retest of its path */
    bool fresh[2]; /* the path's ends had been restarted */

    double deficit; /* from the fit */
    bool explained; /* by a cut */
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
    bool outages;      /* every test may fail for a while, and no unit be at fault */
    int round;         /* the latest, from 1 */
    int seed;          /* tells its random pairings from those of other logs */
    int others;        /* units of other logs, such as of other rails, that are judged with these */
    bool wired;        /* the units' leaves are known */
    bool noisy;        /* other work disturbs the timings, often for several rounds on end */
    int trouble_since; /* the round from which on passes make sides */
    int side_count;    /* after the latest round; 0 while no failure is open */
    int alone_after;  /* unless 0: after this round pairs run one at a time, and only those count */
    bool inside_only; /* its pairs have so many flows that across leaves they collide even alone */
    double accepted_speed; /* 0 unless units were held against a baseline */
    bool fast_alone;       /* a pair has reached the accepted speed with no other running */
};

struct pair {
    int a, b;
    bool fresh; /* both ends get new processes for it */

    /* For its timing. */
    enum pattern_kind pattern;
    enum link_kind link;
    int sharers;
    bool doubted;
};

#define PAIR_LOG_FOREACH_TIMING(each, record)     \
    for (struct timing *each = (record)->timings; \
         each && each < (record)->timings + (record)->timing_count; each++)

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

/* Among how many units one of these could stand out by chance. */
static inline int pair_log_candidates(const struct pair_log *record)
{
    return record->unit_count + record->others;
}

/* Whether its hosts send through several NICs at once, whose flows may meet on an uplink. */
static inline bool pair_log_has_several_nics(const struct pair_log *record)
{
    return !record->noisy && (record->others > 0 || record->inside_only);
}

static inline bool pair_log_ran_alone(const struct pair_log *record, const struct timing *timing)
{
    return record->alone_after && timing->round > record->alone_after;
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
