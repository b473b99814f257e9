/* Which ranks spend less time in NCCL than their like, and so may be the ones that those wait for.
 */
#pragma once

#include "daemon/watch/roster.h"

/* How a rank compares with the like members of the communicator in which it waits least. Shares of
 * time. */
struct rank_lead {
    struct membership *membership; /* NULL if it has no like anywhere */
    double deficit;                /* by which its time in that one is below theirs */
    double elsewhere;              /* by which its time in all its others is above theirs */
    double next_deficit;           /* the greatest that it has in another */
    size_t like;                   /* how many they are, with it */
};

enum share_span {
    SHARE_RECENT,
    SHARE_LASTING,
    SHARE_SPANS,
};

/* For each span, one for each position, for the caller to free. */
void late_ranks_measure(const struct roster *roster, struct rank_lead *leads[SHARE_SPANS]);
/* Up to `most` like members whose time in the communicator is nearest the usual. Returns how many.
 */
size_t late_ranks_choose_peers(const struct membership *suspect, struct membership **peers,
                               size_t most);
/* A remark on a pipeline's bubbles and its slowest stage, for the caller to free; or NULL. */
char *late_ranks_describe_stages(const struct roster *roster);
