/* What rounds of pair tests have shown, and the findings and figures that follow from it. */
#pragma once

#include "daemon/analysis/cut_fit.h"
#include "daemon/analysis/fabric_fit.h"
#include "daemon/analysis/hang.h"
#include "daemon/analysis/transports.h"

struct failed_pair {
    struct ranks ranks;
    struct symptom symptom;
    bool eased; /* it hung although it had more time, and the safest settings */
};

struct pair_evidence {
    const struct cluster *cluster;
    struct ranks ranks;
    bool by_host;    /* the units of `whole` are hosts, and otherwise ranks */
    bool timed;      /* speeds mean something */
    bool wrong_data; /* a failure is wrong data, and otherwise a hang or an error */

    struct pair_table whole;
    struct pair_table *rails;
    size_t rail_count;
    struct fabric_fit fabric;         /* of the network tables, where their leaves are known */
    struct cut_fit cuts;              /* and where they are not */
    struct ranks failed_alone;        /* ranks of broken hosts that also failed one at a time */
    struct failed_pair *failed_pairs; /* in the order in which they happened */
    size_t failed_pair_count;
};

/* What led to the tests. All is borrowed, and may be left out. */
struct pair_trigger {
    const char *account, *advice;
    const cJSON *details;
    const struct ranks *victims;
};

/* Number 0 is the whole, and the rails follow. */
static inline const struct pair_table *pair_evidence_table(const struct pair_evidence *evidence,
                                                           size_t index)
{
    return index == 0 ? &evidence->whole : &evidence->rails[index - 1];
}

/* Those whose pairs each use one NIC at either end. */
static inline struct pair_tables pair_evidence_network(const struct pair_evidence *evidence)
{
    if (evidence->rail_count > 0)
        return (struct pair_tables){evidence->cluster, evidence->rails, evidence->rail_count};
    return (struct pair_tables){evidence->cluster, (struct pair_table *)&evidence->whole,
                                evidence->by_host};
}

/* pair_evidence.c */
void pair_evidence_free(struct pair_evidence *evidence);
/* Appends "12 of 28 pairs of hosts tested". */
void pair_evidence_state_coverage(struct buf *out, const struct pair_evidence *evidence);
void pair_evidence_figures(const struct pair_evidence *evidence, cJSON *figures);

/* pair_failures.c */
void pair_failures_report(const struct pair_evidence *evidence, const struct pair_trigger *trigger,
                          struct findings *findings);
/* Whether failures are pinned on something that a change of settings is unlikely to explain. */
bool pair_failures_stand_out(const struct pair_evidence *evidence);
/* Whether any pair failed, and whether any such failure has no culprit. */
bool pair_failures_any(const struct pair_evidence *evidence);
bool pair_failures_any_unexplained(const struct pair_evidence *evidence);
/* Whether any unit has not passed since such a failure. */
bool pair_failures_go_on(const struct pair_evidence *evidence);
/* The same, while whole hosts and some rail work, so that a test of everyone would not show it. */
bool pair_failures_only_on_rails(const struct pair_evidence *evidence);

/* pair_speeds.c */
void pair_speeds_report(const struct pair_evidence *evidence, struct findings *findings);
/* An object with the `relative_speed` that a deficit leaves. */
cJSON *pair_speeds_details(double deficit);
/* Excuses the whole hosts whose slowness the rails explain, or could hide. */
void pair_speeds_excuse_hosts(struct pair_evidence *evidence);

/* pair_underspeed.c */
/* Returns whether there was a prediction to hold whole pairs against. `env` is theirs. */
bool pair_underspeed_report(const struct pair_evidence *evidence,
                            const struct transport_log *transports, const cJSON *env,
                            struct findings *findings);

/* fabric_findings.c */
void fabric_findings_report(const struct pair_evidence *evidence, struct findings *findings);

/* fabric_figures.c */
void fabric_figures_add(const struct pair_evidence *evidence, cJSON *figures);

/* As confirmed, or as gross. */
bool unit_is_reported_slow(const struct unit *unit);

/* pair_doubts.c */
/* Adds a finding of kind `unjudged`, if one is due. A `predicted` speed needs no peers. */
void pair_doubts_report(const struct pair_evidence *evidence, bool predicted,
                        struct findings *findings);
/* The smallest loss of speed in a host or GPU that would have been reported; 0 if none would. */
double pair_doubts_sensitivity(const struct pair_evidence *evidence);
/* Of leaving the speed of these ranks unjudged. */
enum severity pair_doubts_severity(const struct cluster *cluster, const struct ranks *ranks);
