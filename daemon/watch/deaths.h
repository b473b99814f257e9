/* Why a job's processes ended, where that was not their plan. */
#pragma once

#include "daemon/watch/standstill.h"

/* Zeroed is none. */
struct deaths {
    bool pending;   /* some have ended, and their cause is yet to be judged */
    bool explained; /* it has been, and they have not been replaced */
    bool cancelled; /* the job was ended from outside */
    bool stopped;   /* by us */
    int64_t judged_at;
};

/* Adds to `proved`, perhaps by moving the standstill's account there. With `final`, it waits for no
 * more reports. */
void deaths_review(struct deaths *deaths, struct roster *roster, struct standstill *standstill,
                   struct findings *proved, bool final, int64_t now);
