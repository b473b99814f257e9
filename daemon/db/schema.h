/* The database's tables, and opening a file that has them. */
#pragma once

#include <sqlite3.h>

#include "proto/util/error.h"

/* The only connection that may write. Checks the file, and brings an older format up to date. */
sqlite3 *schema_open_writer(const char *path, struct error *err);
sqlite3 *schema_open_reader(const char *path, struct error *err);
