/* What TCP has had to send again, in the whole network namespace. No driver is asked. */
#pragma once

#include "proto/model/counters.h"

struct tcp_totals {
    int64_t segments, retransmits;
    int64_t withheld; /* by the host's own packet filter, so that TCP sends them again */
};

struct tcp_totals tcp_totals_read(void);
/* Brings `totals` up to date, and appends a counter_rise if anything was resent since. */
void tcp_totals_take_rise(struct tcp_totals *totals, cJSON *rises);
