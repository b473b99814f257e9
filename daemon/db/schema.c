#include "daemon/db/schema.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/db/errors.h"
#include "daemon/db/fleet_table.h"
#include "daemon/db/privacy.h"
#include "proto/util/log.h"

enum {
    /* Checking reads every page. Past this size, a start would take seconds. */
    CHECK_WHOLE_UP_TO = 64 << 20,
    BUSY_MILLISECONDS = 1000,
    FORMAT_WITHOUT_FLEET = 1,
};

/* Entry n takes a database from format n to format n + 1. Released entries never change. */
static const char *const migrations[] = {
    /* Long texts come last, so that listing runs does not read through them. */
    "CREATE TABLE runs ("
    " id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, pool TEXT NOT NULL, token TEXT,"
    " started INTEGER NOT NULL, done INTEGER NOT NULL, exit_status INTEGER NOT NULL,"
    " summary TEXT, checkpoint TEXT, request TEXT, lineup TEXT, result TEXT);"
    "CREATE INDEX runs_by_pool ON runs (pool);"
    "CREATE INDEX runs_by_token ON runs (token);"
    "CREATE TABLE tasks ("
    " run INTEGER NOT NULL, task INTEGER NOT NULL, step TEXT NOT NULL, round INTEGER NOT NULL,"
    " attempt INTEGER NOT NULL, final INTEGER NOT NULL, PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE rows ("
    " id INTEGER PRIMARY KEY, run INTEGER NOT NULL, task INTEGER NOT NULL, rank INTEGER NOT NULL,"
    " host TEXT NOT NULL, message TEXT NOT NULL);"
    "CREATE INDEX rows_by_run ON rows (run);"
    "CREATE TABLE inventories ("
    " run INTEGER NOT NULL, worker TEXT NOT NULL, message TEXT NOT NULL,"
    " PRIMARY KEY (run, worker));"
    /* Columns are in the key's order: SQLite 3.40 takes any other for damage. */
    "CREATE TABLE parts ("
    " run INTEGER NOT NULL, gpu TEXT NOT NULL COLLATE NOCASE, host TEXT NOT NULL,"
    " PRIMARY KEY (run, gpu, host)) WITHOUT ROWID;"
    "CREATE TABLE workers ("
    " id TEXT PRIMARY KEY, seq INTEGER NOT NULL, last_run INTEGER) WITHOUT ROWID;",
    "CREATE TABLE fleet (name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);",
};

/* No part of a format: a release that does not know an index still keeps it up to date. */
static const char indexes[] =
    "CREATE INDEX IF NOT EXISTS parts_by_host ON parts (host COLLATE NOCASE, run) WHERE gpu = ''";

static int execute(sqlite3 *connection, const char *sql, struct error *err)
{
    if (sqlite3_exec(connection, sql, NULL, NULL, NULL) != SQLITE_OK)
        return db_error_explain(connection, "write", err);
    return 0;
}

/* The first value that the statement yields, which the caller frees, or NULL. */
static char *ask(sqlite3 *connection, const char *sql, struct error *err)
{
    sqlite3_stmt *statement = NULL;
    char *answer = NULL;
    if (sqlite3_prepare_v2(connection, sql, -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW)
        answer = xasprintf("%s", sqlite3_column_text(statement, 0));
    else
        db_error_explain(connection, "open", err);
    sqlite3_finalize(statement);
    return answer;
}

static int ask_number(sqlite3 *connection, const char *sql, long *number, struct error *err)
{
    char *answer = ask(connection, sql, err);
    if (!answer)
        return -1;
    *number = strtol(answer, NULL, 10);
    free(answer);
    return 0;
}

static off_t size_of(const char *path, const char *suffix)
{
    char *full = xasprintf("%s%s", path, suffix);
    struct stat info;
    off_t size = stat(full, &info) == 0 ? info.st_size : 0;
    free(full);
    return size;
}

static int check_pages(sqlite3 *connection, const char *path, struct error *err)
{
    bool small = size_of(path, "") + size_of(path, "-wal") <= CHECK_WHOLE_UP_TO;
    char *verdict =
        ask(connection, small ? "PRAGMA quick_check(1)" : "PRAGMA quick_check(tasks)", err);
    int status = verdict ? 0 : -1;
    if (verdict && !streq(verdict, "ok")) {
        const char *last_line = strrchr(verdict, '\n');
        status = db_error_damaged(path, last_line ? last_line + 1 : verdict, err);
    }
    free(verdict);
    return status;
}

/* Returns the format, 0 for a new file, or -1. Writes nothing. */
static long inspect(sqlite3 *connection, const char *path, struct error *err)
{
    long application, format, tables;
    if (sqlite3_db_readonly(connection, "main"))
        return error_set(err, "cannot write the database %s: it is read-only", path);
    if (ask_number(connection, "PRAGMA application_id", &application, err) < 0 ||
        ask_number(connection, "PRAGMA user_version", &format, err) < 0 ||
        ask_number(connection, "SELECT count(*) FROM sqlite_master", &tables, err) < 0)
        return -1;
    if (application == 0 && format == 0 && tables == 0)
        return 0;
    if (application != STATE_APPLICATION_ID || format < 1)
        return error_set(err, "%s is not a pgstore database; choose another folder with --state",
                         path);
    if (format > (long)COUNT_OF(migrations))
        return error_set(err,
                         "the database %s has format %ld, newer than this pgstored's %zu; upgrade "
                         "pgstore, or choose another folder with --state",
                         path, format, COUNT_OF(migrations));
    return check_pages(connection, path, err) < 0 ? -1 : format;
}

static int configure(sqlite3 *connection, const char *path, bool is_new, struct error *err)
{
    /* Pruning gives space back only if this was chosen before the first table. */
    if (is_new && execute(connection, "PRAGMA auto_vacuum = INCREMENTAL", err) < 0)
        return -1;
    char *mode = ask(connection, "PRAGMA journal_mode = WAL", err);
    if (!mode)
        return -1;
    bool logged = streq(mode, "wal");
    free(mode);
    if (!logged)
        return error_set(err, "the file system of %s cannot hold a write-ahead log", path);
    return execute(connection,
                   "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 4000;"
                   "PRAGMA journal_size_limit = 33554432; PRAGMA secure_delete = OFF",
                   err);
}

/* In one transaction, so that a daemon which is killed meanwhile leaves the old format whole. */
static int migrate(sqlite3 *connection, size_t format, struct error *err)
{
    if (format > 0)
        log_info("upgrading the database from format %zu to %zu", format, COUNT_OF(migrations));
    struct buf sql = {0};
    buf_printf(&sql, "BEGIN IMMEDIATE; PRAGMA application_id = %d; PRAGMA user_version = %zu;",
               STATE_APPLICATION_ID, COUNT_OF(migrations));
    for (size_t i = format; i < COUNT_OF(migrations); i++)
        buf_puts(&sql, migrations[i]);
    int status = execute(connection, sql.data, err);
    buf_free(&sql);
    if (status == 0 && format == FORMAT_WITHOUT_FLEET)
        status = fleet_table_fill(connection, err);
    return status < 0 ? -1 : execute(connection, "COMMIT", err);
}

static sqlite3 *open_file(const char *path, int flags, struct error *err)
{
    sqlite3 *connection = NULL;
    if (sqlite3_open_v2(path, &connection, flags | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK) {
        sqlite3_busy_timeout(connection, BUSY_MILLISECONDS);
        return connection;
    }
    int cause = sqlite3_system_errno(connection);
    error_set(err, "cannot open the database %s: %s", path,
              cause ? strerror(cause) : sqlite3_errmsg(connection));
    sqlite3_close(connection);
    return NULL;
}

sqlite3 *schema_open_writer(const char *path, struct error *err)
{
    /* SQLite would start afresh, and delete the log with what it still holds. */
    if (size_of(path, "") == 0 && size_of(path, "-wal") > 0) {
        db_error_damaged(path, "only its write-ahead log is left", err);
        return NULL;
    }
    sqlite3 *connection = open_file(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err);
    if (!connection)
        return NULL;
    long format = inspect(connection, path, err);
    if (format >= 0 && configure(connection, path, format == 0, err) == 0 &&
        (format == COUNT_OF(migrations) || migrate(connection, (size_t)format, err) == 0) &&
        execute(connection, indexes, err) == 0)
        return connection;
    sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(connection);
    return NULL;
}

sqlite3 *schema_open_reader(const char *path, struct error *err)
{
    return open_file(path, SQLITE_OPEN_READONLY, err);
}
