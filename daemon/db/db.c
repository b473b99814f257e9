#include "daemon/db/db.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/db/fleet_table.h"
#include "daemon/db/folder.h"
#include "daemon/db/privacy.h"
#include "daemon/db/reader.h"
#include "daemon/db/schema.h"
#include "daemon/db/writer.h"

enum {
    /* Past this, workers are not read until the next commit. */
    MAX_WAITING_BYTES = 16 << 20
};

struct db {
    int lock;
    struct writer *writer;
    sqlite3 *reader;
    struct fleet *fleet;
};

enum statement {
    SAVE_MARK,
    SAVE_RUN,
    FINISH_RUN,
    ADD_TASK,
    SUPERSEDE,
    ADD_PART,
    ADD_ROW,
    ADD_INVENTORY,
    SAVE_FLEET_RECORD,
    DELETE_FLEET_RECORD,
    DELETE_INVENTORIES,
    DELETE_ROWS,
    DELETE_TASKS,
    DELETE_PARTS,
    DELETE_RUN,
    DELETE_MARKS,
    GIVE_SPACE_BACK,
};

/* Every statement is harmless for a run that the database does not have, such as a pruned one: a
 * statement that failed would hold up all those behind it. */
#define RUN_ID "(SELECT id FROM runs WHERE name = ?1)"
static const char *const statements[] = {
    [SAVE_MARK] = "REPLACE INTO workers VALUES (?1, ?2, (SELECT id FROM runs WHERE name = ?3))",
    [SAVE_RUN] = "INSERT INTO runs (name, pool, token, started, done, exit_status, summary,"
                 " checkpoint, request, lineup) VALUES (?1, ?2, ?3, ?4, 0, 0, ?5, ?6, ?7, ?8)"
                 " ON CONFLICT (name) DO UPDATE SET summary = coalesce(?5, summary),"
                 " checkpoint = coalesce(?6, checkpoint), request = coalesce(?7, request),"
                 " lineup = coalesce(?8, lineup)",
    [FINISH_RUN] = "UPDATE runs SET done = 1, exit_status = ?2, summary = ?3, result = ?4,"
                   " checkpoint = NULL, request = NULL, lineup = NULL WHERE name = ?1",
    [ADD_TASK] = "INSERT OR IGNORE INTO tasks VALUES (" RUN_ID ", ?2, ?3, ?4, ?5, 1)",
    [SUPERSEDE] = "UPDATE tasks SET final = 0 WHERE run = " RUN_ID
                  " AND step = ?2 AND (?3 < 0 OR round = ?3)",
    [ADD_PART] = "INSERT OR IGNORE INTO parts VALUES (" RUN_ID ", coalesce(?3, ''), ?2)",
    [ADD_ROW] = "INSERT OR IGNORE INTO rows VALUES (NULL, " RUN_ID ", ?2, ?3, ?4, ?5)",
    [ADD_INVENTORY] = "REPLACE INTO inventories SELECT id, ?2, ?3 FROM runs"
                      " WHERE name = ?1 AND NOT done",
    [SAVE_FLEET_RECORD] = FLEET_SAVE_SQL,
    [DELETE_FLEET_RECORD] = "DELETE FROM fleet WHERE name = ?1",
    [DELETE_INVENTORIES] = "DELETE FROM inventories WHERE run = " RUN_ID,
    [DELETE_ROWS] = "DELETE FROM rows WHERE run = " RUN_ID,
    [DELETE_TASKS] = "DELETE FROM tasks WHERE run = " RUN_ID,
    [DELETE_PARTS] = "DELETE FROM parts WHERE run = " RUN_ID,
    [DELETE_RUN] = "DELETE FROM runs WHERE name = ?1",
    [DELETE_MARKS] = "DELETE FROM workers WHERE coalesce(last_run, 0) NOT IN (SELECT id FROM runs)",
    [GIVE_SPACE_BACK] = "PRAGMA incremental_vacuum",
};

static void queue(struct db *db, enum statement statement, const struct sql_value *values,
                  size_t count)
{
    writer_queue(db->writer, &(struct db_change){statement, values, count});
}

static void queue_fleet_record(void *arg, const char *name, const cJSON *record)
{
    struct buf text = {0};
    if (record)
        json_print(&text, record);
    struct sql_value values[] = {text_value(name), text_value(text.data)};
    queue(arg, record ? SAVE_FLEET_RECORD : DELETE_FLEET_RECORD, values, record ? 2 : 1);
    buf_free(&text);
}

static void finish_run(struct db *db, const struct run_record *run)
{
    struct sql_value values[] = {text_value(run->name), integer_value(run->exit_status),
                                 text_value(run->summary), text_value(run->result)};
    fleet_record(db->fleet, run->outcome);
    /* Or a crash could leave a run that is done, and a fleet that has not heard of it. */
    writer_begin_group(db->writer);
    queue(db, FINISH_RUN, values, COUNT_OF(values));
    /* The result has them now. */
    queue(db, DELETE_INVENTORIES, values, 1);
    fleet_save(db->fleet, queue_fleet_record, db);
    writer_end_group(db->writer);
}

static int clear_hosts(void *arg, const struct hostlist *names, const struct clearance *word,
                       bool forget, struct strings *closed, struct error *err)
{
    struct db *db = arg;
    int status = fleet_clear(db->fleet, names, word, forget, closed, err);
    writer_begin_group(db->writer);
    fleet_save(db->fleet, queue_fleet_record, db);
    writer_end_group(db->writer);
    return status;
}

static void list_hosts(void *arg, const struct hostlist *wanted, cJSON *reply)
{
    const struct db *db = arg;
    struct fleet_status status = fleet_describe(db->fleet, wanted);
    fleet_status_to_json(reply, &status);
    fleet_status_free(&status);
}

static void save_run(void *arg, const struct run_record *run)
{
    if (run->result) {
        finish_run(arg, run);
        return;
    }
    struct sql_value values[] = {
        text_value(run->name),       text_value(run->pool),    text_value(run->token),
        integer_value(run->started), text_value(run->summary), text_value(run->checkpoint),
        text_value(run->request),    text_value(run->members),
    };
    queue(arg, SAVE_RUN, values, COUNT_OF(values));
}

static void add_task(void *arg, const char *run, const struct task_record *task)
{
    struct sql_value values[] = {text_value(run), integer_value(task->number),
                                 text_value(task->step), integer_value(task->round),
                                 integer_value(task->attempt)};
    queue(arg, ADD_TASK, values, COUNT_OF(values));
}

static void supersede(void *arg, const char *run, const char *step, int round)
{
    struct sql_value values[] = {text_value(run), text_value(step), integer_value(round)};
    queue(arg, SUPERSEDE, values, COUNT_OF(values));
}

static void add_part(void *arg, const char *run, const char *host, const char *gpu)
{
    struct sql_value values[] = {text_value(run), text_value(host), text_value(gpu)};
    queue(arg, ADD_PART, values, COUNT_OF(values));
}

static bool deliver(void *arg, const struct delivery *delivery)
{
    struct db *db = arg;
    struct sql_value run = text_value(delivery->run);
    struct sql_value message = {VALUE_TEXT, (int64_t)delivery->length, delivery->line};
    struct sql_value row[] = {run, integer_value(delivery->task), integer_value(delivery->rank),
                              text_value(delivery->host), message};
    struct sql_value inventory[] = {run, text_value(delivery->worker), message};
    const struct db_change changes[] = {
        [DELIVERY_ROW] = {ADD_ROW, row, COUNT_OF(row)},
        [DELIVERY_INVENTORY] = {ADD_INVENTORY, inventory, COUNT_OF(inventory)},
    };
    struct worker_mark mark = {.seq = delivery->seq};
    text_copy(mark.run, sizeof mark.run, delivery->run);
    const struct db_change *change =
        delivery->kind == DELIVERY_OTHER ? NULL : &changes[delivery->kind];
    return writer_queue_marked(db->writer, change, delivery->worker, &mark) < MAX_WAITING_BYTES;
}

static int prune(void *arg, int keep, int64_t before, cJSON *removed, struct error *err)
{
    /* The run itself goes last, so that pruning again completes what a crash interrupted. */
    static const enum statement deletions[] = {DELETE_INVENTORIES, DELETE_ROWS, DELETE_TASKS,
                                               DELETE_PARTS, DELETE_RUN};
    struct db *db = arg;
    struct strings names = {0};
    int count = reader_old_runs(db->reader, keep, before, &names, err) < 0 ? -1 : (int)names.count;
    for (int i = 0; i < count; i++) {
        json_add_text(removed, NULL, names.at[i]);
        struct sql_value name = text_value(names.at[i]);
        for (size_t j = 0; j < COUNT_OF(deletions); j++)
            queue(db, deletions[j], &name, 1);
    }
    if (count > 0) {
        queue(db, DELETE_MARKS, NULL, 0);
        queue(db, GIVE_SPACE_BACK, NULL, 0);
    }
    strings_free(&names);
    return count;
}

static uint64_t commit(void *arg)
{
    return writer_hurry(((struct db *)arg)->writer);
}

static sqlite3 *reader_of(void *arg)
{
    return ((struct db *)arg)->reader;
}

static int64_t stored_seq(void *arg, const char *worker, struct error *err)
{
    return reader_stored_seq(reader_of(arg), worker, err);
}

static int find_run(void *arg, const struct run_query *query, struct found_run *found,
                    struct error *err)
{
    return reader_find_run(reader_of(arg), query, found, err);
}

static int read_result(void *arg, const char *run, struct buf *out, struct error *err)
{
    return reader_result(reader_of(arg), run, out, err);
}

static int list_runs(void *arg, const struct history_query *query, cJSON *reply, struct error *err)
{
    return reader_list_runs(reader_of(arg), query, reply, err);
}

static int64_t read_rows(void *arg, const char *run, const char *step, int64_t after,
                         struct buf *out, struct error *err)
{
    return reader_rows(reader_of(arg), run, step, after, out, err);
}

struct storage db_storage(struct db *db)
{
    return (struct storage){
        .arg = db,
        .save_run = save_run,
        .add_task = add_task,
        .supersede = supersede,
        .add_part = add_part,
        .deliver = deliver,
        .prune = prune,
        .clear_hosts = clear_hosts,
        .commit = commit,
        .stored_seq = stored_seq,
        .find_run = find_run,
        .read_result = read_result,
        .list_runs = list_runs,
        .list_hosts = list_hosts,
        .read_rows = read_rows,
    };
}

static int connect_both(struct db *db, const char *path, struct error *err)
{
    sqlite3 *connection = schema_open_writer(path, err);
    if (connection)
        db->writer = writer_start(connection, statements, COUNT_OF(statements), err);
    if (db->writer)
        db->reader = schema_open_reader(path, err);
    if (db->reader)
        db->fleet = fleet_table_load(db->reader, err);
    return db->fleet ? 0 : -1;
}

struct db *db_open(const char *folder, struct error *err)
{
    struct db *db = xcalloc(1, sizeof *db);
    char *path = xasprintf("%s/" STATE_DATABASE, folder);
    db->lock = folder_lock(folder, err);
    if (db->lock < 0 || connect_both(db, path, err) < 0 || privacy_confirm(folder, err) < 0) {
        db_close(db);
        db = NULL;
    }
    free(path);
    return db;
}

void db_close(struct db *db)
{
    if (!db)
        return;
    /* The last connection folds the log into the database, and only the writer can. */
    sqlite3_close(db->reader);
    writer_stop(db->writer);
    fleet_destroy(db->fleet);
    if (db->lock >= 0)
        close(db->lock);
    free(db);
}

int db_recover(struct db *db, void (*resume)(void *arg, const struct interrupted_run *run),
               void *arg, struct error *err)
{
    return reader_unfinished_runs(db->reader, resume, arg, err);
}

int db_wake_fd(const struct db *db)
{
    return writer_wake_fd(db->writer);
}

void db_collect(struct db *db, const struct db_listener *listener)
{
    struct writer_news news;
    writer_collect(db->writer, &news);
    MAP_FOREACH(entry, &news.marks) {
        const struct worker_mark *mark = map_value(entry);
        listener->stored(listener->arg, map_key(entry, NULL), mark->seq);
    }
    map_clear(&news.marks, free);
    if (news.committed)
        listener->committed(listener->arg, news.ticket);
    if (news.failing)
        listener->failed(listener->arg, news.failure.text);
}
