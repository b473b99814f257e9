#include "daemon/db/fleet_table.h"

#include "daemon/db/query.h"

struct fleet *fleet_table_load(sqlite3 *connection, struct error *err)
{
    struct fleet *fleet = fleet_create();
    struct sql_query query = query_begin(connection, "SELECT name, record FROM fleet", NULL, 0);
    while (query_next(&query)) {
        cJSON *record = json_parse_stored(query_text(&query, 1));
        fleet_restore(fleet, query_text(&query, 0), record);
        cJSON_Delete(record);
    }
    if (query_end(&query, err) == 0)
        return fleet;
    fleet_destroy(fleet);
    return NULL;
}

struct fleet_filling {
    sqlite3 *connection;
    struct error *err;
    int status;
};

static void store(struct fleet_filling *filling, const char *sql, const char *name,
                  const cJSON *json)
{
    if (filling->status < 0)
        return;
    struct buf text = {0};
    json_print(&text, json);
    struct sql_query query =
        query_begin(filling->connection, sql, (const char *[]){name, text.data}, 2);
    query_next(&query);
    filling->status = query_end(&query, filling->err);
    buf_free(&text);
}

static void store_record(void *arg, const char *name, const cJSON *record)
{
    store(arg, FLEET_SAVE_SQL, name, record);
}

static void mark_drill(struct fleet_filling *filling, const char *run, const char *text)
{
    cJSON *summary = json_parse_stored(text);
    if (cJSON_IsObject(summary)) {
        json_set(summary, "drill", cJSON_CreateTrue());
        store(filling, "UPDATE runs SET summary = ?2 WHERE name = ?1", run, summary);
    }
    cJSON_Delete(summary);
}

int fleet_table_fill(sqlite3 *connection, struct error *err)
{
    struct fleet_filling filling = {connection, err};
    struct fleet *fleet = fleet_create();
    struct sql_query query = query_begin(
        connection, "SELECT name, summary, result FROM runs WHERE done ORDER BY id", NULL, 0);
    while (filling.status == 0 && query_next(&query)) {
        cJSON *json = json_parse_stored(query_text(&query, 2));
        struct result result = result_from_json(json);
        cJSON_Delete(json);
        fleet_record(fleet, &result);
        if (result.injected_count > 0)
            mark_drill(&filling, query_text(&query, 0), query_text(&query, 1));
        result_free(&result);
    }
    if (query_end(&query, err) < 0)
        filling.status = -1;
    fleet_save(fleet, store_record, &filling);
    fleet_destroy(fleet);
    return filling.status;
}
