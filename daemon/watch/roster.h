/* A watched job's ranks and communicators, as its watchers' reports describe them. */
#pragma once

#include "daemon/analysis/lateness.h"
#include "proto/model/findings.h"
#include "proto/model/job_figures.h"
#include "proto/util/map.h"

/* A report that is older describes the past. */
#define REPORT_FRESH_FOR MILLISECONDS(2500)
/* Four reports. */
#define PART_SILENT_AFTER SECONDS(4)

enum {
    MARKS_KEPT = 8,
    MAX_JOB_PARTS = 1 << 16,
    MAX_MEMBERSHIPS = 1 << 21, /* of one job, ranks included */
};

struct job_part {
    char *host;
    size_t serial;            /* from 1 */
    struct job_report report; /* the latest, less its ranks */
    struct job_rank **ranks;
    size_t rank_count;
    int64_t began_at, heard_at, ended_at;
    bool left;
    char *order;           /* the text of the last that it was given */
    int64_t ordered_until; /* the job's `next_review` when that was last looked at */
};

/* A share of time, in which the past counts ever less. */
struct fading_share {
    double part, whole;
};

/* One rank in one communicator. */
struct membership {
    struct job_rank *rank;
    struct job_communicator *communicator;
    size_t index;                /* among that one's members */
    struct communicator_use use; /* the latest, less its trace */

    int64_t busy; /* as of the last report, with the kernel that is still running */
    int64_t watched, watched_busy;
    struct fading_share recent, lasting; /* over seconds, and over a minute */
    struct call_mark marks[MARKS_KEPT];  /* a ring */
    size_t marks_seen;
    int64_t
        started_at[2]; /* when the last collective, and the one before, were reported as started */
    struct quickest_call quickest; /* since it was last taken */

    bool traced, recalled; /* it is to be asked for that */
    struct call_trace trace;
};

struct job_communicator {
    char name[COMMUNICATOR_NAME_SIZE];
    int size;
    struct membership **members;
    size_t count;
    bool ending;          /* it has lost a member */
    bool has_live_member; /* numbering.c's: it has a member that is alive */
    bool chosen;          /* numbering.c's: so are all its members */
    bool ambiguous;       /* several have one id, as with NCCL_COMM_ID */

    struct quickest_call quickest;     /* the latest over all members */
    struct transfer_record *transfers; /* slow_communicators.c's; one allocation, or NULL */
    size_t first_share;                /* late_ranks.c's */
    int64_t differed_at;               /* mismatches.c's: 0 while its digests agree */
    bool mismatch_named;
};

struct job_rank {
    struct job_part *part;
    struct watched_rank seen; /* the latest, less its communicators */
    struct membership **memberships;
    size_t membership_count;
    int64_t first_seen, gone_at;
    int64_t launched_at, worked_at; /* of the latest reports that showed either; or 0 */
    int64_t launched;               /* calls */
    struct fading_share recent_calls, all_calls; /* for each nanosecond */

    int number;   /* in the job */
    int position; /* in the roster, or -1 once another has taken its place */

    uint64_t stage; /* late_ranks.c's: equal within a stage of a pipeline, and 0 outside one */
    bool inspected; /* its stack is to be asked for */
    bool chosen;    /* numbering.c's: it stays in the roster */
    bool death_judged;
    int8_t history[MAX_HISTORY];
    float history_sum, history_weight;
};

/* Zeroed is empty. */
struct roster {
    const struct topology *topology;
    struct map parts;         /* by watcher */
    struct map communicators; /* by name */
    size_t membership_count;
    struct ended_communicators {
        struct communicator_figures *at; /* the busiest */
        size_t count, total;
    } ended;

    /* These follow from the rest, through numbering_settle. */
    bool changed;
    bool shared_numbers;     /* ranks that never meet have one RANK */
    struct job_rank **ranks; /* in the order of their numbers */
    size_t size;
    struct cluster cluster; /* its ranks are positions. Made when first needed */
};

/* Takes the report over. */
void roster_take_report(struct roster *roster, struct job_part *part, struct job_report *report,
                        int64_t now);
void roster_drop_ranks(struct roster *roster, struct job_part *part);
void roster_free(struct roster *roster);

/* NULL if there is none. */
struct job_rank *job_part_find_rank(const struct job_part *part, const char *id);
struct membership *job_rank_find_membership(const struct job_rank *rank, const char *name);
/* Adds the positions of its members. */
void job_communicator_positions(const struct job_communicator *communicator,
                                struct ranks *positions);
/* Whether its host must still have been up well after its watcher's last report, since its peers
 * went on. */
bool job_rank_outlived_watcher(const struct job_rank *rank);
void membership_stop_tracing(struct membership *membership);

static inline bool job_part_is_silent(const struct job_part *part, int64_t now)
{
    return !part->left && !part->report.ended && now - part->heard_at >= PART_SILENT_AFTER;
}

static inline double fading_share_value(const struct fading_share *share)
{
    return share->whole > 0 ? share->part / share->whole : 0;
}

/* A rank for as long as it is in its part's reports, without a pointer that could dangle. */
struct rank_ref {
    const struct job_part *part;
    char id[WATCHED_RANK_ID_SIZE];
};

struct rank_ref rank_ref_of(const struct job_rank *rank);

static inline struct job_rank *rank_ref_find(const struct rank_ref *ref)
{
    return job_part_find_rank(ref->part, ref->id);
}
