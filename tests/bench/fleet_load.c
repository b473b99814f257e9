/* Plays many hosts to one daemon, over the real protocols: a control connection for each host and
 * a store connection for each rank of a task. Whatever the probe, the ranks meet at a barrier and
 * then report a collective sweep. They serve one run, and then it prints what it saw.
 * tests/bench/daemon_load.py drives it. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/json.h"
#include "proto/util/log.h"
#include "proto/util/options.h"
#include "proto/wire/c10d.h"
#include "proto/wire/handshake.h"
#include "proto/wire/key_file.h"

enum {
    RANKS = 8,
    /* Without a rate, a host sends until this many messages await their acknowledgement. */
    WINDOW = 64,
};

struct host;

struct connection {
    struct host *host;
    int fd;
    bool is_store, trusted;
    struct handshake handshake;
    struct buf input, output; /* in clear */
};

struct host {
    int index;
    struct connection control, stores[RANKS];
    char run[64];
    int task, first_rank, world_size;
    int64_t seq, acknowledged, line;
    int64_t first_row_seq; /* the sweep's rows follow it without a gap */
    int64_t next_beat;
};

static struct {
    const char *key_file, *pool;
    int port, hosts, stores, rate;
    int64_t duration;
} options = {.pool = "default", .hosts = 2048};

static struct {
    struct key key;
    int epoll;
    struct host *hosts;
} fleet;

/* The step under way. */
static struct {
    char space[HANDSHAKE_MAX_SPACE + 1];
    int assigned, started, at_barrier, released;
    int64_t sweep_began;
    int64_t rows_sent, rows_acknowledged;
    int next_host;
    bool sweeping, timed;
} tally;

static struct {
    int64_t began, assigned, past_barrier;
} first_step;

static _Noreturn void give_up(const char *why)
{
    log_error("%s", why);
    exit(EXIT_FAIL);
}

/* Blocks while the daemon holds us back. */
static void flush(struct connection *connection)
{
    static struct buf wire;
    struct buf *out = &connection->output;
    wire.length = 0;
    if (connection->trusted) {
        records_write(&connection->handshake.records, out->data, out->length, &wire);
        records_flush(&connection->handshake.records, &wire);
    } else {
        buf_append(&wire, out->data, out->length);
    }
    if (wire.length &&
        send(connection->fd, wire.data, wire.length, MSG_NOSIGNAL) != (ssize_t)wire.length)
        give_up("the daemon closed a connection");
    out->length = 0;
}

/* Each host has a loopback address of its own: finding a free port among 18,000 taken ones would
 * cost more than all the daemon's work. */
static int connect_from(const struct host *host)
{
    struct sockaddr_in from = {AF_INET, 0, {htonl(0x7f010001U + (uint32_t)host->index)}};
    struct sockaddr_in to = {AF_INET, htons((uint16_t)options.port), {htonl(INADDR_LOOPBACK)}};
    int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on) < 0 ||
        bind(fd, (struct sockaddr *)&from, sizeof from) < 0 ||
        connect(fd, (struct sockaddr *)&to, sizeof to) < 0)
        give_up(strerror(errno));
    return fd;
}

static void open_connection(struct connection *connection, struct host *host, const char *space)
{
    *connection =
        (struct connection){.host = host, .fd = connect_from(host), .is_store = space != NULL};
    epoll_ctl(fleet.epoll, EPOLL_CTL_ADD, connection->fd,
              &(struct epoll_event){.events = EPOLLIN, .data.ptr = connection});
    handshake_greet(&connection->handshake, &fleet.key, space, &connection->output);
    flush(connection);
}

static void close_connection(struct connection *connection)
{
    if (connection->host)
        close(connection->fd);
    handshake_free(&connection->handshake);
    buf_free(&connection->input);
    buf_free(&connection->output);
    *connection = (struct connection){.fd = -1};
}

/* Starts a numbered message, which the caller finishes. */
static struct buf *report(struct host *host, const char *type, int local)
{
    struct buf *out = &host->control.output;
    buf_printf(out, "{\"type\":\"%s\",\"seq\":%ld,\"run\":\"%s\",\"task\":%d,\"rank\":%d,", type,
               (long)++host->seq, host->run, host->task, host->first_rank + local);
    return out;
}

static void print_state(struct buf *out, const struct host *host, int local)
{
    long calls = (long)host->line * 20;
    static const char call[] = "\"op\":\"all_reduce\",\"count\":262144,\"type\":\"float\"";
    buf_printf(
        out,
        "{\"rank\":%d,\"task\":%d,\"pid\":%d,\"frozen\":false,\"phase\":\"all_reduce, 1 MiB\","
        "\"progress\":%ld,\"done\":%ld,\"total\":1000,\"groups\":[{\"name\":\"0/0\","
        "\"size\":%d,\"completed\":%ld,\"enqueued\":{\"number\":%ld,%s},"
        "\"pending\":[{\"number\":%ld,%s}]}]}",
        host->first_rank + local, host->task, 4000 + local, calls, (long)host->line,
        host->world_size, calls, calls + 1, call, calls + 1, call);
}

static void send_beat(struct host *host)
{
    struct buf *out = &host->control.output;
    buf_puts(out, "{\"type\":\"beat\",\"ranks\":[");
    for (int local = 0; host->task && local < RANKS; local++) {
        buf_puts(out, local ? "," : "");
        print_state(out, host, local);
    }
    buf_puts(out, "]}\n");
    flush(&host->control);
    host->next_beat = clock_now() + SECONDS(1);
}

static void introduce_ranks(struct host *host)
{
    struct buf *out = report(host, "inventory", 0);
    buf_puts(out, "\"data\":{\"driver\":\"580.1\",\"devices\":[");
    for (int local = 0; local < RANKS; local++)
        buf_printf(out,
                   "%s{\"ordinal\":%d,\"name\":\"Simulated GPU\",\"pci\":\"0000:%02x:00.0\","
                   "\"uuid\":\"GPU-%08x-0000-4000-8000-%012x\",\"interface\":\"eth%d\"}",
                   local ? "," : "", local, local, host->index, local, local);
    buf_puts(out, "]}}\n");
    for (int local = 0; local < RANKS; local++)
        buf_printf(report(host, "row", local),
                   "\"table\":\"collective_members\",\"data\":{\"group\":0,\"group_size\":%d}}\n",
                   host->world_size);
    flush(&host->control);
    host->first_row_seq = host->seq;
}

/* One row of 18 fields from each of the host's ranks. */
static void send_line(struct host *host)
{
    long line = (long)host->line++;
    for (int local = 0; local < RANKS; local++) {
        int noise = (host->index + local) % 100;
        buf_printf(
            report(host, "row", local),
            "\"table\":\"collective\",\"data\":{\"rank\":%d,\"host\":\"gpu%04d\",\"group\":0,"
            "\"line\":%ld,\"cycle\":%ld,\"op\":\"all_reduce\",\"type\":\"float\","
            "\"redop\":\"sum\",\"bytes\":1048576,\"count\":262144,\"kernel\":\"nccl\","
            "\"iters\":20,\"time\":412.%02d1,\"algbw\":2.54%02d,\"busbw\":5.08%02d,"
            "\"wrong\":0,\"p50\":409.%02d,\"p99\":466.%02d}}\n",
            host->first_rank + local, host->index, line, line, noise, noise, noise, noise, noise);
    }
    flush(&host->control);
    tally.rows_sent += RANKS;
}

static void end_task(struct host *host)
{
    for (int local = 0; local < RANKS; local++) {
        close_connection(&host->stores[local]);
        buf_puts(report(host, "row", local),
                 "\"table\":\"collective_setup\",\"data\":{\"create\":900.5,\"first_use\":80.25,"
                 "\"transport\":\"NET/IB\",\"interface\":\"mlx5_0\"}}\n");
        struct buf *out = report(host, "end", local);
        buf_puts(out, "\"status\":\"ok\",\"state\":");
        print_state(out, host, local);
        buf_puts(out, "}\n");
    }
    flush(&host->control);
    host->task = 0;
}

static int64_t rows_acknowledged(void)
{
    int64_t rows = 0;
    for (const struct host *host = fleet.hosts; host < fleet.hosts + options.hosts; host++)
        rows += MAX_OF(host->acknowledged - host->first_row_seq, 0);
    return rows;
}

/* Hosts take turns, and a line is always completed, so that every rank reports as many. */
static void sweep(int64_t now)
{
    int64_t elapsed = now - tally.sweep_began;
    if (!tally.timed || elapsed >= options.duration) {
        tally.rows_acknowledged = rows_acknowledged();
        tally.sweeping = false;
        do
            send_line(&fleet.hosts[tally.next_host]);
        while (++tally.next_host < options.hosts);
        for (int i = 0; i < options.hosts; i++)
            end_task(&fleet.hosts[i]);
        return;
    }
    for (int turns = 0; turns < options.hosts; turns++) {
        struct host *host = &fleet.hosts[tally.next_host];
        if (options.rate ? (double)tally.rows_sent >= options.rate * to_seconds(elapsed)
                         : host->seq - host->acknowledged >= WINDOW)
            return;
        send_line(host);
        tally.next_host = (tally.next_host + 1) % options.hosts;
    }
}

static void on_task(struct host *host, const cJSON *message)
{
    text_copy(host->run, sizeof host->run, json_text(message, "run", ""));
    host->task = json_int(message, "task", 0);
    host->world_size = json_int(message, "size", 0);
    host->first_rank = json_int(cJSON_GetArrayItem(json_get(message, "ranks"), 0), "rank", 0);
    host->line = 0;
    if (tally.assigned == options.hosts)
        memset(&tally, 0, sizeof tally);
    tally.timed = streq(json_text(message, "step", NULL), "timed");
    text_copy(tally.space, sizeof tally.space, json_text(message, "space", ""));
    if (++tally.assigned == options.hosts && !first_step.assigned)
        first_step.assigned = clock_now();
}

/* A few hosts at a time, so that this one thread also keeps up everyone's heartbeat. */
static void start_ranks(void)
{
    for (int last = MIN_OF(tally.started + 8, options.hosts); tally.started < last;) {
        struct host *host = &fleet.hosts[tally.started++];
        introduce_ranks(host);
        for (int local = 0; local < RANKS && local * options.hosts + host->index < options.stores;
             local++)
            open_connection(&host->stores[local], host, tally.space);
    }
}

static void on_release(const cJSON *message)
{
    if (++tally.released < options.hosts)
        return;
    printf("{\"exit_status\":%d,\"assigned\":%.3f,\"rendezvous\":%.3f,\"rows_sent\":%ld,"
           "\"rows_acknowledged_in_time\":%ld,\"seconds\":%.3f}\n",
           json_int(message, "exit_status", -1), to_seconds(first_step.assigned - first_step.began),
           to_seconds(first_step.past_barrier - first_step.began), (long)tally.rows_sent,
           (long)tally.rows_acknowledged, to_seconds(clock_now() - first_step.began));
}

static void on_control_line(struct host *host, const char *line, size_t length)
{
    struct error err;
    cJSON *message = json_parse(line, length, &err);
    const char *type = json_text(message, "type", "");
    if (streq(type, "ack"))
        host->acknowledged = json_integer(message, "seq", 0);
    else if (streq(type, "task"))
        on_task(host, message);
    else if (streq(type, "poll"))
        send_beat(host);
    else if (streq(type, "release"))
        on_release(message);
    else if (!streq(type, "beat") && !streq(type, "welcome"))
        give_up(xstrndup(line, length));
    cJSON_Delete(message);
}

static void on_trusted(struct connection *connection)
{
    struct buf *out = &connection->output;
    connection->trusted = true;
    if (connection->is_store) {
        c10d_put_u8(out, C10D_VALIDATE);
        c10d_put_u32(out, C10D_MAGIC);
        c10d_put_u8(out, C10D_BARRIER);
        c10d_put_string(out, "start", 5);
        c10d_put_u64(out, (uint64_t)options.stores);
        return;
    }
    buf_printf(out,
               "{\"type\":\"join\",\"worker\":\"%s-%d\",\"host\":\"gpu%04d\",\"pool\":\"%s\","
               "\"backend\":\"cuda\",\"ranks\":%d,\"once\":true}\n",
               options.pool, connection->host->index, connection->host->index, options.pool, RANKS);
    connection->host->next_beat =
        clock_now() + SECONDS(1) * connection->host->index / options.hosts;
}

static void on_line(struct connection *connection, const char *line, size_t length)
{
    if (connection->trusted) {
        on_control_line(connection->host, line, length);
        return;
    }
    struct error err;
    enum handshake_result result =
        handshake_client_step(&connection->handshake, line, length, &connection->output, &err);
    if (result < 0)
        give_up(err.text);
    if (result == HANDSHAKE_DONE)
        on_trusted(connection);
    flush(connection);
}

static void on_readable(struct connection *connection)
{
    char bytes[16384];
    ssize_t got = recv(connection->fd, bytes, sizeof bytes, 0);
    if (got <= 0)
        give_up("the daemon closed a connection");
    struct buf *input = &connection->input;
    struct error err;
    if (!connection->trusted)
        buf_append(input, bytes, (size_t)got);
    else if (records_read(&connection->handshake.records, bytes, (size_t)got, input, &err) < 0)
        give_up(err.text);
    if (connection->is_store && connection->trusted) {
        if (input->length && ++tally.at_barrier == options.stores) {
            tally.sweeping = true;
            tally.sweep_began = clock_now();
            if (!first_step.past_barrier)
                first_step.past_barrier = tally.sweep_began;
            puts(tally.timed ? "timed sweep" : "short sweep");
            fflush(stdout);
        }
        return;
    }
    for (const char *end; input->length && (end = memchr(input->data, '\n', input->length));) {
        size_t length = (size_t)(end - input->data);
        on_line(connection, input->data, length);
        buf_consume(input, length + 1);
    }
}

static void play(void)
{
    first_step.began = clock_now();
    for (int i = 0; i < options.hosts; i++) {
        fleet.hosts[i].index = i;
        open_connection(&fleet.hosts[i].control, &fleet.hosts[i], NULL);
    }
    for (int64_t next_chores = 0; tally.released < options.hosts;) {
        struct epoll_event events[256];
        int ready = epoll_wait(fleet.epoll, events, COUNT_OF(events), 2);
        for (int i = 0; i < ready; i++)
            on_readable(events[i].data.ptr);
        int64_t now = clock_now();
        if (now < next_chores)
            continue;
        next_chores = now + MILLISECONDS(2);
        for (struct host *host = fleet.hosts; host < fleet.hosts + options.hosts; host++) {
            if (host->control.trusted && now >= host->next_beat)
                send_beat(host);
        }
        if (tally.assigned == options.hosts)
            start_ranks();
        if (tally.sweeping)
            sweep(now);
    }
}

int main(int argc, char **argv)
{
#define FIELD(name) .offset = offsetof(__typeof__(options), name)
    static const struct option_spec specs[] = {
        {"port", .kind = OPTION_INT, FIELD(port), .argument = "PORT", .min = 1, .max = 65535,
         .help = "the daemon's, on 127.0.0.1"},
        {"key-file", .kind = OPTION_TEXT, FIELD(key_file), .argument = "FILE",
         .variable = "PGSTORE_KEY_FILE", .help = "its key"},
        {"pool", .kind = OPTION_TEXT, FIELD(pool), .argument = "NAME", .help = "the pool to join"},
        {"hosts", .kind = OPTION_INT, FIELD(hosts), .argument = "N", .min = 1, .max = 9999,
         .help = "how many hosts, of 8 ranks each"},
        {"stores", .kind = OPTION_INT, FIELD(stores), .argument = "N", .min = 1,
         .help = "how many ranks connect to the store (default: all)"},
        {"rate", .kind = OPTION_INT, FIELD(rate), .argument = "N", .max = 10000000,
         .help = "rows a second; 0 for as many as the daemon takes"},
        {"duration", .kind = OPTION_DURATION, FIELD(duration), .argument = "TIME",
         .help = "of the step named timed; other steps have one row a rank"},
        {0},
    };
    const struct command_line line = {
        .usage = "fleet_load --port PORT [OPTION]...",
        .summary = "Plays many hosts to a daemon.",
        .groups = (const struct option_group[]){{"Options", specs, &options}, {0}},
    };
    log_init("fleet_load", false);
    struct error err = {"--port is needed"};
    enum options_result parsed = options_parse(&line, argc, argv, NULL, &err);
    if (parsed == OPTIONS_ANSWERED)
        return EXIT_PASS;
    if (parsed == OPTIONS_BAD || !options.port || key_load(options.key_file, &fleet.key, &err) < 0)
        give_up(err.text);

    if (!options.stores || options.stores > options.hosts * RANKS)
        options.stores = options.hosts * RANKS;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    fleet.epoll = epoll_create1(EPOLL_CLOEXEC);
    fleet.hosts = xcalloc((size_t)options.hosts, sizeof *fleet.hosts);
    play();
    return EXIT_PASS;
}
