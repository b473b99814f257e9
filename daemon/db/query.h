/* A statement being read. After an error it yields no more rows, and query_end reports it. */
#pragma once

#include <sqlite3.h>

#include "proto/util/error.h"

struct sql_query {
    sqlite3 *connection;
    sqlite3_stmt *statement;
    int code;
};

/* Binds `texts` to the first parameters. */
struct sql_query query_begin(sqlite3 *connection, const char *sql, const char *const *texts,
                             int text_count);
/* Starts over, with another text for one parameter. */
void query_restart(struct sql_query *query, int position, const char *text);
void query_bind(struct sql_query *query, int position, int64_t number);
bool query_next(struct sql_query *query);
/* Texts are valid until the next row. */
const char *query_optional_text(const struct sql_query *query, int column);
const char *query_text(const struct sql_query *query, int column);
int64_t query_integer(const struct sql_query *query, int column);
int query_end(struct sql_query *query, struct error *err);
