#include "daemon/service.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/util/clock.h"

enum {
    RUNS_ON_A_PAGE = 30,
    MOST_HOSTS_ASKED_FOR = 4096, /* by those who have shown no key */
};

/* From the server to the scheduler. */

static struct scheduler *scheduler_of(void *arg)
{
    return ((struct service *)arg)->scheduler;
}

static void *on_opened(void *arg, struct conn *conn, const struct address *peer, const char *launch)
{
    return scheduler_opened(scheduler_of(arg), conn, peer->host, launch);
}

static int check_launch(void *arg, const char *launch, const char *space, struct error *err)
{
    return scheduler_check_launch(scheduler_of(arg), launch, space, err);
}

static void on_line(void *arg, void *session, const char *line, size_t length, int64_t now)
{
    scheduler_line(scheduler_of(arg), session, line, length, now);
}

static void on_closed(void *arg, void *session, const char *why, int64_t now)
{
    if (scheduler_of(arg))
        scheduler_closed(scheduler_of(arg), session, why, now);
}

static void on_damaged(void *arg, void *session, const char *space, int64_t now)
{
    scheduler_damaged(scheduler_of(arg), session, space, now);
}

static void on_tick(void *arg, int64_t now)
{
    scheduler_tick(scheduler_of(arg), now);
}

static bool on_status(void *arg, const char *run, struct buf *out)
{
    struct error ignored;
    return scheduler_status(scheduler_of(arg), run, NULL, out, &ignored) == 0;
}

static void on_jobs(void *arg, struct buf *out)
{
    scheduler_jobs(scheduler_of(arg), out);
}

static bool on_fleet(void *arg, const char *hosts, int64_t before, struct buf *out)
{
    const struct storage storage = db_storage(((struct service *)arg)->db);
    const struct history_query history = {
        .host = hosts, .limit = RUNS_ON_A_PAGE, .paged = true, .before = before};
    struct hostlist wanted = {0};
    struct error ignored;
    cJSON *document = json_object();
    bool good = (!hosts || hostlist_parse(hosts, &wanted, &ignored) == 0) &&
                wanted.count <= MOST_HOSTS_ASKED_FOR &&
                (before <= 0 || storage.list_runs(storage.arg, &history, document, &ignored) == 0);
    if (good) {
        storage.list_hosts(storage.arg, hosts ? &wanted : NULL, document);
        json_add_known_text(document, "asked", hosts);
        json_print(out, document);
    }
    cJSON_Delete(document);
    hostlist_free(&wanted);
    return good;
}

/* From the scheduler to the server. */

static struct server *server_of(void *arg)
{
    return ((struct service *)arg)->server;
}

static void send_line(void *peer, const char *line, size_t length)
{
    conn_send_line(peer, line, length);
}

static void close_peer(void *peer, const char *why)
{
    conn_close(peer, why);
}

static void pause_peer(void *peer, bool paused)
{
    conn_pause(peer, paused);
}

static void open_space(void *arg, const char *name)
{
    server_open_space(server_of(arg), name);
}

static void drop_space(void *arg, const char *name)
{
    server_drop_space(server_of(arg), name);
}

static cJSON *store_request(void *arg, const cJSON *request, struct error *err)
{
    return server_store_request(server_of(arg), request, clock_now(), err);
}

static int64_t wall_clock(void *arg)
{
    return clock_wall();
}

static uint32_t random_number(void *arg)
{
    return randombytes_random();
}

/* From the database to the scheduler. */

static void on_stored(void *arg, const char *worker, int64_t seq)
{
    scheduler_stored(scheduler_of(arg), worker, seq);
}

static void on_committed(void *arg, uint64_t ticket)
{
    scheduler_committed(scheduler_of(arg), ticket, clock_now());
}

static void on_failed(void *arg, const char *why)
{
    scheduler_storage_failed(scheduler_of(arg), why, clock_now());
}

static void on_db_news(void *arg, int64_t now)
{
    struct service *service = arg;
    db_collect(service->db, &(struct db_listener){service, on_stored, on_committed, on_failed});
}

static void on_interrupted_run(void *arg, const struct interrupted_run *run)
{
    scheduler_resume(scheduler_of(arg), run);
}

int service_load_topology(struct service *service, const char *argument, struct error *err)
{
    service->topology = xcalloc(1, sizeof *service->topology);
    return topology_load(argument, service->topology, err) < 0 ? error_wrap(err, "--topology") : 0;
}

int service_create(struct service *service, const struct key *key, struct error *err)
{
    const struct server_handlers handlers = {
        .arg = service,
        .opened = on_opened,
        .line = on_line,
        .closed = on_closed,
        .tick = on_tick,
        .status = on_status,
        .jobs = on_jobs,
        .fleet = on_fleet,
        .damaged = on_damaged,
        .check_launch = check_launch,
    };
    service->server = server_create(key, &handlers, err);
    return service->server ? 0 : -1;
}

int service_open_state(struct service *service, const char *folder, struct error *err)
{
    service->db = db_open(folder, err);
    if (!service->db)
        return -1;
    const struct scheduler_io io = {
        .arg = service,
        .send = send_line,
        .close = close_peer,
        .pause = pause_peer,
        .open_space = open_space,
        .drop_space = drop_space,
        .store_request = store_request,
        .wall_clock = wall_clock,
        .random = random_number,
    };
    const struct storage storage = db_storage(service->db);
    service->scheduler = scheduler_create(&io, &storage, clock_now());
    scheduler_set_topology(service->scheduler, service->topology);
    server_watch(service->server, db_wake_fd(service->db), on_db_news, service);
    return db_recover(service->db, on_interrupted_run, service, err);
}

void service_destroy(struct service *service)
{
    /* The scheduler goes first, so that the connections we close are not taken for lost hosts. */
    scheduler_destroy(service->scheduler);
    if (service->topology)
        topology_free(service->topology);
    free(service->topology);
    service->scheduler = NULL;
    if (service->server)
        server_destroy(service->server);
    db_close(service->db);
}
