/* The table `fleet`, which holds the fleet's records. */
#pragma once

#include <sqlite3.h>

#include "daemon/fleet/fleet.h"

#define FLEET_SAVE_SQL "REPLACE INTO fleet VALUES (?1, ?2)"

/* NULL if it cannot be read. */
struct fleet *fleet_table_load(sqlite3 *connection, struct error *err);
/* Fills the empty table from the stored runs, and marks the drills among their summaries, within
 * the caller's transaction. */
int fleet_table_fill(sqlite3 *connection, struct error *err);
