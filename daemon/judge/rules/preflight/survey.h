/* What the ranks told preflight, and the means that its checks share. */
#pragma once

#include "daemon/judge/names.h"
#include "daemon/judge/rule.h"
#include "proto/util/map.h"

struct survey {
    const struct world *world;
    struct findings *findings; /* while concluding */
    cJSON **ranks, **gpus;     /* rows by world rank; NULL where none came */
    cJSON *paths;              /* rows, each with "from_rank" added */
    bool on_gpus;              /* the ranks use GPUs and NCCL, so a fault in those stops them */
};

/* The checks, one file each. */
void check_software(const struct survey *survey);
void check_network(const struct survey *survey);
void check_resources(const struct survey *survey);
void check_gpus(const struct survey *survey);

/* Adds `finding` with this evidence. If it accuses nobody it accuses `rank`, unless that is -1. */
void survey_report(const struct survey *survey, int rank, struct finding finding,
                   const char *evidence_format, ...) PRINTF_LIKE(4);
const char *survey_setting(const struct survey *survey, int rank, const char *name);

/* The ranks that gave one answer to a question. */
struct faction {
    const char *answer;
    struct ranks ranks;
    size_t hosts;
};

/* Zeroed is empty. */
struct poll {
    struct map factions; /* by answer */
};

/* A NULL answer abstains. Ranks answer in ascending order. */
void poll_add(struct poll *poll, int rank, const char *answer);
/* The same for every rank, from a text or number column of `rows`. */
void poll_column(struct poll *poll, const struct world *world, cJSON *const *rows,
                 const char *column);
/* Counts hosts, and returns the faction that has more than any other, or NULL. On a single host
 * ranks count instead. */
const struct faction *poll_close(struct poll *poll, const struct world *world);
/* Appends "2.27.3 on gpu03 (1 host)". */
void faction_describe(struct buf *out, const struct world *world, const struct faction *faction);
/* Appends the first few factions. */
void poll_describe(struct buf *out, const struct world *world, const struct poll *poll);
void poll_free(struct poll *poll);

/* Closes the poll, and reports each faction that differs from the majority. Without a majority it
 * reports the split and accuses nobody. `subject` is what was asked, such as "the driver". */
void survey_report_dissent(const struct survey *survey, struct poll *poll, const char *subject,
                           struct finding finding);
