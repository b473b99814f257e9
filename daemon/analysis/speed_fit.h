/* Which units, leaves and paths of one log are slow. speed_fit.c finds the normal speeds and the
 * suspects, and speed_proof.c decides which of those are really slow. */
#pragma once

#include "daemon/analysis/pair_log.h"
#include "daemon/analysis/speed_level.h"

/* Pairs of like units over one kind of link. */
struct speed_class {
    double normal, best;
    double ceiling; /* full speed, also where most pairs are held back; may be too low */
    bool sharp;     /* several timings agree on it */
    int count;      /* of timings behind `normal` */
    int timings;    /* of any speed */
};

/* Whether pairs that were slow under load are fast under a light one. */
enum relief {
    RELIEF_UNKNOWN,
    RELIEF_NONE,
    RELIEF_SEEN,
};

/* Zeroed is unknown. */
struct speed_fit {
    struct speed_class *classes; /* LINK_KIND_COUNT for each likeness */
    size_t class_count;
    struct speed_level level;        /* of the largest class; the noise is that of all */
    struct speed_level before_alone; /* the same, as of the log's `alone_after` */

    /* Pairs slow each other down, or the fabric has several speeds. Then only timings under a light
     * load count against a unit. Once set, it stays. */
    bool uneven;
    double loaded_deficit; /* the median, of pairs that were chosen to load the fabric */
    enum relief relief;
    bool fast_when_light; /* nearly all pairs then get over half the speed */
    bool fast_uplinks;    /* on some rail, pairs that cross alone lose next to nothing */
    int strays;           /* slow timings of units that are fast with others */
    bool many_strays;     /* they are common */
    bool strays_persist;  /* and a sample of them was as slow alone */
    int last_control;     /* the latest round with a light timing of two sound units */
};

void speed_fit_free(struct speed_fit *fit);
/* The median and spread of all timings, which accuses nothing. */
struct speed_level speed_fit_measure(const struct pair_log *record);
/* Fits anew, and marks every unit that is not broken as clear or suspect. */
void speed_fit_review(struct speed_fit *fit, struct pair_log *record);
/* Whether the last review calls for `uneven`. */
bool speed_fit_finds_uneven(const struct speed_fit *fit, const struct pair_log *record);
/* The same for the log's `alone_after`: nothing is slow, and half the speed could have hidden. */
bool speed_fit_calls_for_pairs_alone(const struct speed_fit *fit, const struct pair_log *record);

/* The class of the timing, or NULL if its units are unlike or no longer take part. */
struct speed_class *speed_fit_class(const struct speed_fit *fit, const struct pair_log *record,
                                    const struct timing *timing);
/* What the unit's like reach inside a leaf. Zeroed `timings` if none were timed there. */
const struct speed_class *speed_fit_inside(const struct speed_fit *fit, const struct unit *unit);
/* The level that a unit is held against. */
struct speed_level speed_fit_level_of(const struct speed_fit *fit, const struct unit *unit);
/* The most pairs at a time that still make a light load. */
int speed_fit_light_load(const struct speed_fit *fit, const struct pair_log *record);
/* The same for a load so light that even hashed flows seldom meet. */
int speed_fit_quiet_load(const struct pair_log *record);
bool speed_fit_is_light(const struct speed_fit *fit, const struct pair_log *record,
                        const struct timing *timing);
/* Whether other pairs cannot have slowed it, so that it counts against its units. */
bool speed_fit_counts(const struct speed_fit *fit, const struct pair_log *record,
                      const struct timing *timing);
/* The deficit beyond which a timing is no part of the noise. */
double speed_fit_window(const struct speed_fit *fit);

/* Whether it is sound, and yet on the far side of a cut, or slow with most partners. */
bool speed_fit_may_be_past_cut(const struct unit *unit);

/* Whether `other` is in doubt too, or sound and yet often as slow as the suspect. */
bool speed_fit_may_share_cause(const struct unit *suspect, const struct unit *other);

/* speed_proof.c: after that, marks the units that are slow, and the health of paths. `thorough`
 * doubts paths on slighter evidence, at the price of more retests. */
void speed_proof_review(struct speed_fit *fit, struct pair_log *record, bool thorough);
/* speed_paths.c: the part of that for paths. */
void speed_paths_review(struct speed_fit *fit, struct pair_log *record, bool thorough);
/* speed_sharing.c: whether the timing shows most of that deficit, and the other pairs of its round
 * cannot be the reason. */
bool speed_sharing_ruled_out(const struct pair_log *record, const struct timing *timing,
                             double deficit);

/* The deficit that one host's flows seldom cost each other every time. */
#define MOST_BY_COLLISION 0.45

enum {
    FEW_STRAYS = 2,
    TESTS_IF_COLLIDING = 8,
    /* Units. Of more, most cannot be at fault, and they are not tested one by one. */
    SMALL_LOG = 16,
    LARGE_LEAF = 4, /* units: when all pairs of so many are slow, they are not each to blame */
};
