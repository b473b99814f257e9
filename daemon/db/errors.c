#include "daemon/db/errors.h"

#include <errno.h>

int db_error_damaged(const char *path, const char *detail, struct error *err)
{
    return error_set(err,
                     "the database %s is damaged (%s) and was left as it is; move its folder "
                     "aside, or choose another with --state",
                     path, detail);
}

int db_error_explain(sqlite3 *connection, const char *action, struct error *err)
{
    const char *path = sqlite3_db_filename(connection, "main");
    int code = sqlite3_errcode(connection) & 0xff;
    int cause =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(connection) : 0;
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return db_error_damaged(path, sqlite3_errmsg(connection), err);
    if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return error_set(err, "cannot %s the database %s: the disk is full; free some space on it",
                         action, path);
    return error_set(err, "cannot %s the database %s: %s", action, path,
                     cause ? strerror(cause) : sqlite3_errmsg(connection));
}
