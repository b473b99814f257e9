/* Reads the host's counters for the agent, which must never wait for a NIC's driver. The ports are
 * read by a thread, one reading at a time. One that is late is given up, and what it finds in the
 * end goes out with the next. */
#pragma once

#include "proto/util/json.h"
#include "worker/agent/signals.h"

struct counter_reader;

NEVER_NULL struct counter_reader *counter_reader_create(void);
/* Does not wait for a reading under way. */
void counter_reader_destroy(struct counter_reader *reader);

/* Finds the ports anew, and counts from now. */
void counter_reader_restart(struct counter_reader *reader);
/* Forgets TCP's rise so far. Unlike a port's, it means something only for a known peer. */
void counter_reader_restart_tcp(struct counter_reader *reader);
void counter_reader_request(struct counter_reader *reader);
/* Never blocks. Once a request is met or given up, returns an array of counter_rise; else NULL. */
cJSON *counter_reader_poll(struct counter_reader *reader);
/* Returns when to poll at the latest. */
int64_t counter_reader_watch(const struct counter_reader *reader, struct pollset *pollset);
