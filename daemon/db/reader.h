/* The storage's lookups, on a read-only connection. Each is short, because the event loop waits
 * for it. daemon/run/storage.h states what they return. */
#pragma once

#include <sqlite3.h>

#include "daemon/run/storage.h"
#include "proto/util/text.h"

int64_t reader_stored_seq(sqlite3 *connection, const char *worker, struct error *err);
int reader_find_run(sqlite3 *connection, const struct run_query *wanted, struct found_run *found,
                    struct error *err);
int reader_result(sqlite3 *connection, const char *run, struct buf *out, struct error *err);
int reader_list_runs(sqlite3 *connection, const struct history_query *wanted, cJSON *reply,
                     struct error *err);
int64_t reader_rows(sqlite3 *connection, const char *run, const char *step, int64_t after,
                    struct buf *out, struct error *err);
/* Appends the names of the runs that pruning removes. */
int reader_old_runs(sqlite3 *connection, int keep, int64_t before, struct strings *names,
                    struct error *err);
int reader_unfinished_runs(sqlite3 *connection,
                           void (*resume)(void *arg, const struct interrupted_run *run), void *arg,
                           struct error *err);
