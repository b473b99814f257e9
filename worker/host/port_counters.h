/* How far the counters of the host's network ports have risen since they were last read. The
 * counters themselves hold the machine's whole history, and never leave it. Reading one may be a
 * command to the NIC's firmware, and may never return. */
#pragma once

#include "proto/model/counters.h"

struct port_counters;

/* Finds the ports, and reads them a first time. */
NEVER_NULL struct port_counters *port_counters_create(void);
void port_counters_destroy(struct port_counters *counters);

/* Appends a counter_rise for each counter that rose, or is first seen to be stuck. */
void port_counters_take_rises(struct port_counters *counters, cJSON *rises);
