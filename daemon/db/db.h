/* The state folder and its SQLite database: the scheduler's storage.
 *
 * One thread writes, a batch to a transaction. Every function here belongs to the event loop's
 * thread, which only queues changes and reads through a connection of its own. */
#pragma once

#include "daemon/run/storage.h"

struct db;

/* What the writer has done since the last call of db_collect. */
struct db_listener {
    void *arg;
    void (*stored)(void *arg, const char *worker, int64_t seq);
    void (*committed)(void *arg, uint64_t ticket);
    void (*failed)(void *arg, const char *why);
};

/* Creates what is missing. Refuses, and leaves as it is, a folder that another daemon uses or that
 * is on a network file system, and a database that is damaged, foreign or of a newer format. */
struct db *db_open(const char *folder, struct error *err);
/* Commits what is queued first, if it can. */
void db_close(struct db *db);

struct storage db_storage(struct db *db);
/* Calls back for each unfinished run, oldest first. */
int db_recover(struct db *db, void (*resume)(void *arg, const struct interrupted_run *run),
               void *arg, struct error *err);

/* Readable when db_collect has news. */
int db_wake_fd(const struct db *db);
void db_collect(struct db *db, const struct db_listener *listener);
