/* SQLite's errors, in words that say what to do. Both return -1. */
#pragma once

#include <sqlite3.h>

#include "proto/util/error.h"

/* The connection's last error. `action` is a verb, such as "read". */
int db_error_explain(sqlite3 *connection, const char *action, struct error *err);
int db_error_damaged(const char *path, const char *detail, struct error *err);
