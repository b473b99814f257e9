/* Each host's state across runs: its open faults, when it was last tested, and its parts' trends.
 * It is brought up to date as each run ends, so asking costs the same however long the history. */
#pragma once

#include "proto/model/fleet_status.h"
#include "proto/model/result.h"
#include "proto/plan/hostlist.h"

struct fleet;

NEVER_NULL struct fleet *fleet_create(void);
void fleet_destroy(struct fleet *fleet);

/* Takes in a finished run or watched job, of any release. A drill changes nothing. */
void fleet_record(struct fleet *fleet, const struct result *result);

/* An operator closes the faults of these hosts, or of the switches of these names. With `forget`
 * the hosts leave the fleet. Fails, and changes nothing, if a name is not known. Adds to `closed`
 * the names that had something to close. */
int fleet_clear(struct fleet *fleet, const struct hostlist *names, const struct clearance *word,
                bool forget, struct strings *closed, struct error *err);

/* Of `wanted`, or of all for NULL. */
struct fleet_status fleet_describe(const struct fleet *fleet, const struct hostlist *wanted);

/* The fleet is stored as named records. This hands over those that have changed since the last
 * call; a NULL `record` is one that is gone. */
void fleet_save(struct fleet *fleet, void (*save)(void *arg, const char *name, const cJSON *record),
                void *arg);
void fleet_restore(struct fleet *fleet, const char *name, const cJSON *record);
