/* What TCP had to resend between pairs of hosts. A host's count cannot say which end or switch
 * lost the packets, so only its tests with several partners together can. */
#pragma once

#include "proto/model/cluster.h"
#include "proto/model/counters.h"

struct tcp_loss {
    int64_t resent, sent; /* segments */
};

struct host_retransmits {
    struct tcp_loss in_round;
    int first_rank; /* of the worker that counted those */

    /* These hold once it has finished a test with one other host. */
    bool paired;
    int rank;       /* one that took part */
    int clean_with; /* the latest host with which it lost nothing, or NO_PART */
};

/* Zeroed is empty, once it has its cluster. */
struct retransmit_log {
    const struct cluster *cluster;  /* borrowed */
    struct host_retransmits *hosts; /* by index of part; NULL until something is added */
};

void retransmit_log_add(struct retransmit_log *log, int rank, const struct counter_rise *rise);
/* In this round, at whichever of the two ranks' hosts resent more. */
struct tcp_loss retransmit_log_between(const struct retransmit_log *log, int a, int b);
/* Counts a test that has finished in this round, if it was between two hosts. */
void retransmit_log_test(struct retransmit_log *log, const struct ranks *ranks);
void retransmit_log_end_round(struct retransmit_log *log);
void retransmit_log_free(struct retransmit_log *log);

bool tcp_loss_is_notable(struct tcp_loss loss);
