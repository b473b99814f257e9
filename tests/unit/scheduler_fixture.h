/* The real scheduler and planner between simulated peers and a storage in memory, on a simulated
 * clock. A host beats every second and answers polls until a test makes it stop. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/run/scheduler.h"
#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "tests/unit/unit.h"

enum {
    MAX_PEERS = 4200,
    MAX_SAVED_RUNS = 8,
};

struct peer {
    struct session *session;
    cJSON *inbox; /* but for heartbeats and polls */
    bool is_host, closed, paused, polled;
    bool mute, frozen, stuck;
    bool in_task;
    int64_t seq, progress, next_beat;
    int64_t traffic, traffic_per_beat;
    const char *doing; /* more of its rank's state: fields, each followed by a comma */
};

struct saved_run {
    char *name, *pool, *token, *request, *lineup, *checkpoint, *result;
    int exit_status, last_task;
};

static struct sim {
    struct scheduler *scheduler;
    int64_t now;
    uint32_t random;
    struct peer peers[MAX_PEERS];
    size_t peer_count;
    struct peer *client;
    int open_spaces;

    struct saved_run runs[MAX_SAVED_RUNS];
    size_t run_count;
    struct map marks;
    int rows, superseded;
    uint64_t ticket;
    bool disk_stalled, disk_congested;
} sim;

/* Tests write JSON with ' for ". */
static cJSON *parse_quoted(char *text)
{
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    struct error err;
    cJSON *value = json_parse(text, strlen(text), &err);
    if (!value)
        fail_msg("%s: %s", text, err.text);
    return value;
}

static void fake_send(void *arg, const char *line, size_t length)
{
    struct peer *peer = arg;
    struct error err;
    cJSON *message = json_parse(line, length, &err);
    const char *type = json_text(message, "type", NULL);
    assert_non_null(type);
    peer->polled |= streq(type, "poll");
    if (streq(type, "task") || streq(type, "stop"))
        peer->in_task = streq(type, "task");
    if (streq(type, "beat") || streq(type, "poll"))
        cJSON_Delete(message);
    else
        json_add(peer->inbox, NULL, message);
}

static void fake_close(void *peer, const char *why)
{
    ((struct peer *)peer)->closed = true;
}

static void fake_pause(void *peer, bool paused)
{
    ((struct peer *)peer)->paused = paused;
}

static void fake_open_space(void *arg, const char *name)
{
    sim.open_spaces++;
}

static void fake_drop_space(void *arg, const char *name)
{
    sim.open_spaces--;
}

static int64_t fake_wall_clock(void *arg)
{
    return SECONDS(1800000000) + sim.now;
}

/* Every number comes twice, so that names collide. */
static uint32_t fake_random(void *arg)
{
    return sim.random++ / 2;
}

static struct saved_run *saved_run(const char *name)
{
    for (size_t i = 0; i < sim.run_count; i++) {
        if (streq(sim.runs[i].name, name))
            return &sim.runs[i];
    }
    assert_true(sim.run_count < MAX_SAVED_RUNS);
    sim.runs[sim.run_count].name = xstrdup(name);
    return &sim.runs[sim.run_count++];
}

static void keep(char **field, const char *text)
{
    if (!text)
        return;
    free(*field);
    *field = xstrdup(text);
}

static void fake_save_run(void *arg, const struct run_record *record)
{
    struct saved_run *run = saved_run(record->name);
    keep(&run->pool, record->pool);
    keep(&run->token, record->token);
    keep(&run->request, record->request);
    keep(&run->lineup, record->members);
    keep(&run->checkpoint, record->checkpoint);
    keep(&run->result, record->result);
    run->exit_status = record->exit_status;
}

static void fake_add_task(void *arg, const char *run, const struct task_record *task)
{
    assert_int_equal(task->number, ++saved_run(run)->last_task);
}

static void fake_supersede(void *arg, const char *run, const char *step, int round)
{
    sim.superseded++;
}

static void fake_add_part(void *arg, const char *run, const char *host, const char *gpu)
{
}

static bool fake_deliver(void *arg, const struct delivery *delivery)
{
    int64_t *mark = xcalloc(1, sizeof *mark);
    *mark = delivery->seq;
    free(map_put_text(&sim.marks, delivery->worker, mark));
    sim.rows += delivery->kind == DELIVERY_ROW;
    return !sim.disk_congested;
}

static uint64_t fake_commit(void *arg)
{
    return sim.ticket + 1;
}

static int64_t fake_stored_seq(void *arg, const char *worker, struct error *err)
{
    return 0;
}

static int fake_find_run(void *arg, const struct run_query *query, struct found_run *found,
                         struct error *err)
{
    for (size_t i = sim.run_count; i-- > 0;) {
        const struct saved_run *run = &sim.runs[i];
        if ((query->name && !streq(query->name, run->name)) ||
            (query->pool && !streq(query->pool, run->pool)) ||
            (query->token && !streq(query->token, run->token)))
            continue;
        *found = (struct found_run){.done = run->result != NULL, .exit_status = run->exit_status};
        text_copy(found->name, sizeof found->name, run->name);
        text_copy(found->pool, sizeof found->pool, run->pool);
        return 1;
    }
    return 0;
}

static int fake_read_result(void *arg, const char *run, struct buf *out, struct error *err)
{
    buf_puts(out, saved_run(run)->result);
    return 0;
}

static struct peer *connect_peer(void)
{
    assert_true(sim.peer_count < MAX_PEERS);
    struct peer *peer = &sim.peers[sim.peer_count++];
    peer->inbox = json_array();
    peer->session = scheduler_opened(sim.scheduler, peer, "192.0.2.1", NULL);
    return peer;
}

static void start_scheduler(void)
{
    static const struct scheduler_io ops = {
        .send = fake_send,
        .close = fake_close,
        .pause = fake_pause,
        .open_space = fake_open_space,
        .drop_space = fake_drop_space,
        .wall_clock = fake_wall_clock,
        .random = fake_random,
    };
    static const struct storage storage = {
        .save_run = fake_save_run,
        .add_task = fake_add_task,
        .supersede = fake_supersede,
        .add_part = fake_add_part,
        .deliver = fake_deliver,
        .commit = fake_commit,
        .stored_seq = fake_stored_seq,
        .find_run = fake_find_run,
        .read_result = fake_read_result,
    };
    sim.scheduler = scheduler_create(&ops, &storage, sim.now);
    for (const struct saved_run *run = sim.runs; run < sim.runs + sim.run_count; run++) {
        const struct interrupted_run interrupted = {
            .record = {run->name, .request = run->request, run->lineup, run->checkpoint},
            .last_task = run->last_task,
        };
        if (!run->result)
            scheduler_resume(sim.scheduler, &interrupted);
    }
    sim.client = connect_peer();
}

static inline void restart_scheduler(void)
{
    scheduler_destroy(sim.scheduler);
    for (size_t i = 0; i < sim.peer_count; i++)
        sim.peers[i].session = NULL;
    start_scheduler();
}

static int sim_set_up(void **state)
{
    memset(&sim, 0, sizeof sim);
    start_scheduler();
    return 0;
}

static int sim_tear_down(void **state)
{
    scheduler_destroy(sim.scheduler);
    for (size_t i = 0; i < sim.peer_count; i++)
        cJSON_Delete(sim.peers[i].inbox);
    for (struct saved_run *run = sim.runs; run < sim.runs + sim.run_count; run++) {
        char *texts[] = {run->name,   run->pool,       run->token, run->request,
                         run->lineup, run->checkpoint, run->result};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            free(texts[i]);
    }
    map_clear(&sim.marks, free);
    return sim.open_spaces;
}

#define SIM_TEST(name) cmocka_unit_test_setup_teardown(name, sim_set_up, sim_tear_down)

PRINTF_LIKE(2) static void say(struct peer *peer, const char *format, ...)
{
    char *line;
    va_list arguments;
    va_start(arguments, format);
    assert_true(vasprintf(&line, format, arguments) >= 0);
    va_end(arguments);
    cJSON_Delete(parse_quoted(line));
    scheduler_line(sim.scheduler, peer->session, line, strlen(line), sim.now);
    free(line);
}

/* The latest message of that type, or NULL. */
static const cJSON *heard(const struct peer *peer, const char *type)
{
    const cJSON *message, *latest = NULL;
    cJSON_ArrayForEach(message, peer->inbox) {
        if (streq(json_text(message, "type", NULL), type))
            latest = message;
    }
    return latest;
}

static const char *run_of(const struct peer *host)
{
    return json_text(heard(host, "task"), "run", NULL);
}

static int task_of(const struct peer *host)
{
    return json_int(heard(host, "task"), "task", -1);
}

static const char *probe_of(const struct peer *host)
{
    return json_text(heard(host, "task"), "probe", NULL);
}

static int rank_of(const struct peer *host)
{
    return json_int(cJSON_GetArrayItem(json_get(heard(host, "task"), "ranks"), 0), "rank", -1);
}

static void beat(struct peer *host)
{
    host->polled = false;
    host->next_beat = sim.now + SECONDS(1);
    host->progress += !host->stuck && !host->frozen;
    host->traffic += host->traffic_per_beat;
    if (host->in_task)
        say(host,
            "{'type':'beat','ranks':[{%s'rank':%d,'task':%d,'progress':%d,'traffic':%d,"
            "'frozen':%s}]}",
            host->doing ? host->doing : "", rank_of(host), task_of(host), (int)host->progress,
            (int)host->traffic, host->frozen ? "true" : "false");
    else
        say(host, "{'type':'beat','ranks':[]}");
}

static void commit_storage(void)
{
    MAP_FOREACH(entry, &sim.marks)
        scheduler_stored(sim.scheduler, map_key(entry, NULL), *(int64_t *)map_value(entry));
    map_clear(&sim.marks, free);
    scheduler_committed(sim.scheduler, ++sim.ticket, sim.now);
}

static void pass_time(int64_t duration)
{
    for (int64_t end = sim.now + duration; sim.now < end;) {
        sim.now += MILLISECONDS(25);
        for (struct peer *peer = sim.peers; peer < sim.peers + sim.peer_count; peer++) {
            bool speaks = peer->is_host && peer->session && !peer->mute && !peer->paused;
            if (speaks && (peer->polled || sim.now >= peer->next_beat))
                beat(peer);
        }
        scheduler_tick(sim.scheduler, sim.now);
        if (!sim.disk_stalled)
            commit_storage();
    }
}

static void settle(void)
{
    pass_time(MILLISECONDS(100));
}

/* One rank on the cpu backend, unless `more` (fields, each followed by a comma) says otherwise. */
static struct peer *join_with(const char *name, const char *more)
{
    struct peer *host = connect_peer();
    host->is_host = true;
    say(host, "{'type':'join',%s'worker':'%s','host':'%s','backend':'cpu','ranks':1}", more, name,
        name);
    return host;
}

static struct peer *join(const char *name)
{
    return join_with(name, "");
}

static void hang_up(struct peer *peer)
{
    scheduler_closed(sim.scheduler, peer->session, "the connection was closed", sim.now);
    peer->session = NULL;
}

/* Of the table that is named after the task's probe. */
static void send_row(struct peer *host)
{
    say(host, "{'type':'row','seq':%d,'run':'%s','task':%d,'rank':%d,'table':'%s','data':{}}",
        (int)++host->seq, run_of(host), task_of(host), rank_of(host), probe_of(host));
}

static void end_task(struct peer *host, const char *status)
{
    host->in_task = false;
    say(host, "{'type':'end','seq':%d,'run':'%s','task':%d,'rank':%d,'status':'%s','reason':'so'}",
        (int)++host->seq, run_of(host), task_of(host), rank_of(host), status);
}

static void succeed(struct peer *host)
{
    send_row(host);
    end_task(host, "ok");
}

/* Submits a plan of one step with a 10 s timeout, and returns the run's name. */
static const char *submit(const char *more)
{
    say(sim.client,
        "{'type':'submit',%s'plan':{'timeout':10,'steps':[{'probe':'collective'}]},'wait':20}",
        more);
    settle();
    const char *run = json_text(heard(sim.client, "reply"), "run", NULL);
    assert_non_null(run);
    return run;
}

static const cJSON *status_of(const char *run)
{
    say(sim.client, "{'type':'status','run':'%s'}", run);
    return json_get(heard(sim.client, "reply"), "result");
}

static const char *field_of(const char *run, const char *key)
{
    return json_text(status_of(run), key, "null");
}

/* "dead fail host: a b; ..." Valid until the next call. */
static const char *findings_of(const char *run)
{
    static char text[1024];
    struct buf out = {0};
    const cJSON *findings = json_get(status_of(run), "findings"), *finding, *host;
    cJSON_ArrayForEach(finding, findings) {
        buf_printf(&out, "%s%s %s %s:", out.length ? "; " : "", json_text(finding, "kind", ""),
                   json_text(finding, "severity", ""), json_text(finding, "scope", ""));
        cJSON_ArrayForEach(host, json_get(finding, "hosts"))
            buf_printf(&out, " %s", host->valuestring);
    }
    text_copy(text, sizeof text, buf_text(&out));
    buf_free(&out);
    return text;
}
