/* Whom a job's ranks are waiting for, and when that becomes a hang. */
#pragma once

#include "daemon/analysis/waits.h"
#include "daemon/watch/roster.h"

enum {
    LIMIT_OVER_LONGEST = 3
};

/* Zeroed is none, for a job whose limit is learnt. */
struct standstill {
    int64_t hang_after; /* the user's limit, or 0 */
    int64_t longest;    /* of the waits that the job has come out of */

    /* As of the last review. */
    char *fact;
    struct ranks awaited, waiting; /* numbers */
    int64_t waited;
    bool overdue; /* the wait is longer than the limit */

    /* The findings that it would be. They stay until one of their ranks moves, since the end of a
     * job destroys the evidence: an aborted kernel looks finished. */
    struct findings account;
    struct awaited_rank {
        struct rank_ref ref;
        int64_t launched;
        size_t memberships;
    } * accused;
    size_t accused_count;
    struct ranks victims; /* numbers */
    int64_t account_began, account_waited;
    bool account_worked; /* one of the accused has been visibly at work meanwhile */
    bool failed;         /* they are findings */
};

/* Withdraws the account if one of its ranks has moved. Call it before standstill_review. */
void standstill_check_movement(struct standstill *standstill);
/* `explained` if the job's end has a cause already, which leaves nothing to accuse. */
void standstill_review(struct standstill *standstill, struct roster *roster, bool explained,
                       int64_t now);
/* The limit for a job that is under way. */
int64_t standstill_limit(const struct standstill *standstill);
/* Forgets the account. */
void standstill_withdraw(struct standstill *standstill);
void standstill_free(struct standstill *standstill);
