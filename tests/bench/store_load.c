/* Loads any TCPStore server on loopback, and prints what that cost it as one line of JSON. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/options.h"
#include "proto/wire/c10d.h"

enum {
    RANKS_PER_HOST = 8,
    WAVE = 1024,        /* connections at a time: fewer than a listener's backlog */
    ADDRESS_SIZE = 170, /* what each rank of a gloo job publishes */
    VALUE_SIZE = 128,
    WORD = sizeof(uint64_t),
};

struct load {
    int port, pid, count;
    int64_t duration;

    int *fds, bystander;
    struct buf request;
    int64_t started, cpu_at_start, operations;
};

static const char filler[ADDRESS_SIZE];

static void require(bool holds, const char *what)
{
    if (!holds) {
        log_error("%s failed: %s", what, strerror(errno));
        exit(EXIT_FAIL);
    }
}

static int64_t server_cpu(const struct load *load)
{
    clockid_t clock;
    struct timespec used;
    require(clock_getcpuclockid(load->pid, &clock) == 0 && clock_gettime(clock, &used) == 0,
            "reading the server's CPU time");
    return SECONDS(used.tv_sec) + used.tv_nsec;
}

static void send_request(struct load *load, int fd)
{
    ssize_t sent = send(fd, load->request.data, load->request.length, MSG_NOSIGNAL);
    require(sent == (ssize_t)load->request.length, "send");
    load->request.length = 0;
}

/* Returns the first word of a reply that is long enough to have one. */
static uint64_t receive(int fd, size_t length)
{
    char reply[WORD + ADDRESS_SIZE] = {0};
    require(recv(fd, reply, length, MSG_WAITALL) == (ssize_t)length, "recv");
    return c10d_get_u64(reply);
}

static void receive_value(int fd, size_t size)
{
    require(receive(fd, WORD + size) == size, "the check of a value's length");
}

/* Named as a job's keys are, and unlike those of any earlier load. */
static void put_key(struct load *load, int number)
{
    static int pid;
    pid = pid ? pid : getpid();
    char key[64];
    int length = snprintf(key, sizeof key, "/%d/0//cpu//0/%d", pid, number);
    c10d_put_string(&load->request, key, (size_t)length);
}

static void put_request(struct load *load, enum c10d_op op, int key)
{
    c10d_put_u8(&load->request, op);
    if (op == C10D_WAIT)
        c10d_put_u64(&load->request, 1);
    put_key(load, key);
}

static void put_ping(struct load *load, int nonce)
{
    c10d_put_u8(&load->request, C10D_PING);
    c10d_put_u32(&load->request, (uint32_t)nonce);
}

/* Each simulated host has a loopback address of its own, which also spares local ports. */
static int start_client(struct load *load, int rank)
{
    struct sockaddr_in from = {AF_INET, 0, {htonl(0x7f010001U + (unsigned)rank / RANKS_PER_HOST)}};
    struct sockaddr_in to = {AF_INET, htons((uint16_t)load->port), {htonl(INADDR_LOOPBACK)}};
    struct timeval patience = {.tv_sec = 120};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fd >= 0, "socket");
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    require(bind(fd, (struct sockaddr *)&from, sizeof from) == 0, "bind");
    require(connect(fd, (struct sockaddr *)&to, sizeof to) == 0, "connect");
    c10d_put_u8(&load->request, C10D_VALIDATE);
    c10d_put_u32(&load->request, C10D_MAGIC);
    put_ping(load, rank + 1);
    send_request(load, fd);
    return fd;
}

static void connect_clients(struct load *load, int count)
{
    load->fds = xcalloc((size_t)count, sizeof *load->fds);
    for (int first = 0; first < count; first += WAVE) {
        int end = MIN_OF(first + WAVE, count);
        for (int rank = first; rank < end; rank++)
            load->fds[rank] = start_client(load, rank);
        for (int rank = first; rank < end; rank++)
            require(receive(load->fds[rank], 4) == (uint64_t)rank + 1, "the check of a ping");
    }
}

static void close_clients(struct load *load, int count)
{
    for (int rank = 0; rank < count; rank++)
        close(load->fds[rank]);
}

/* Until the server has done all that it was given: it answers, and then stays idle. */
static void settle(struct load *load)
{
    int64_t before;
    do {
        before = server_cpu(load);
        put_ping(load, 0);
        send_request(load, load->bystander);
        receive(load->bystander, 4);
        clock_sleep(MILLISECONDS(2));
    } while (server_cpu(load) - before > MICROSECONDS(300));
}

static void start_measuring(struct load *load)
{
    settle(load);
    load->cpu_at_start = server_cpu(load);
    load->started = clock_now();
}

static void everyone_waits_for(struct load *load, int (*key)(int rank, int count))
{
    for (int rank = 0; rank < load->count; rank++) {
        put_request(load, C10D_WAIT, key(rank, load->count));
        send_request(load, load->fds[rank]);
    }
}

static void everyone_gets(struct load *load, int (*key)(int rank, int count), size_t size)
{
    for (int rank = 0; rank < load->count; rank++) {
        require(receive(load->fds[rank], 1) == C10D_READY, "the check of a wake-up");
        put_request(load, C10D_GET, key(rank, load->count));
        send_request(load, load->fds[rank]);
    }
    for (int rank = 0; rank < load->count; rank++)
        receive_value(load->fds[rank], size);
}

static void set(struct load *load, int rank, int key, size_t size)
{
    put_request(load, C10D_SET, key);
    c10d_put_string(&load->request, filler, size);
    send_request(load, load->fds[rank]);
}

static int neighbours_key(int rank, int count)
{
    return (rank + 1) % count;
}

static int shared_key(int rank, int count)
{
    return -1;
}

/* Every rank connects, counts itself in, publishes an address, reads its neighbour's, waits for an
 * id from rank 0, reads that, and leaves. */
static void rendezvous(struct load *load)
{
    start_measuring(load);
    connect_clients(load, load->count);
    for (int rank = 0; rank < load->count; rank++) {
        c10d_put_u8(&load->request, C10D_ADD);
        c10d_put_string(&load->request, "init/", strlen("init/"));
        c10d_put_u64(&load->request, 1);
        send_request(load, load->fds[rank]);
    }
    for (int rank = 0; rank < load->count; rank++) {
        receive(load->fds[rank], WORD);
        set(load, rank, rank, ADDRESS_SIZE);
    }
    everyone_waits_for(load, neighbours_key);
    everyone_gets(load, neighbours_key, ADDRESS_SIZE);
    everyone_waits_for(load, shared_key);
    set(load, 0, shared_key(0, 0), VALUE_SIZE);
    everyone_gets(load, shared_key, VALUE_SIZE);
    close_clients(load, load->count);
    settle(load);
}

static void disconnect(struct load *load)
{
    connect_clients(load, load->count);
    everyone_waits_for(load, neighbours_key);
    start_measuring(load);
    close_clients(load, load->count);
    settle(load);
}

static void multi_set(struct load *load)
{
    connect_clients(load, 1);
    start_measuring(load);
    c10d_put_u8(&load->request, C10D_MULTI_SET);
    c10d_put_u64(&load->request, (uint64_t)load->count);
    for (int key = 0; key < load->count; key++) {
        put_key(load, key);
        c10d_put_string(&load->request, filler, VALUE_SIZE);
    }
    put_request(load, C10D_GET, load->count - 1);
    send_request(load, load->fds[0]);
    receive_value(load->fds[0], VALUE_SIZE);
}

/* One step of a client's cycle: takes the reply to the step before, and sends the next request. */
static int step_add(struct load *load, int rank, int step)
{
    if (step > 0)
        require(receive(load->fds[rank], WORD) > 0, "the check of a total");
    load->operations += step > 0;
    put_request(load, C10D_ADD, 0);
    c10d_put_u64(&load->request, 1);
    send_request(load, load->fds[rank]);
    return 1;
}

/* As PyTorch's client does it: a get is a WAIT, and then a GET. */
static int step_set_get(struct load *load, int rank, int step)
{
    if (step == 1) {
        require(receive(load->fds[rank], 1) == C10D_READY, "the check of a wake-up");
        put_request(load, C10D_GET, rank);
        send_request(load, load->fds[rank]);
        return 2;
    }
    if (step == 2)
        receive_value(load->fds[rank], VALUE_SIZE);
    load->operations += step == 2;
    set(load, rank, rank, VALUE_SIZE);
    put_request(load, C10D_WAIT, rank);
    send_request(load, load->fds[rank]);
    return 1;
}

static void cycle(struct load *load, int (*advance)(struct load *load, int rank, int step))
{
    connect_clients(load, load->count);
    int poller = epoll_create1(0);
    int *steps = xcalloc((size_t)load->count, sizeof *steps);
    start_measuring(load);
    for (int rank = 0; rank < load->count; rank++) {
        struct epoll_event event = {EPOLLIN, {.u32 = (uint32_t)rank}};
        if (load->count > 1)
            require(epoll_ctl(poller, EPOLL_CTL_ADD, load->fds[rank], &event) == 0, "epoll_ctl");
        steps[rank] = advance(load, rank, 0);
    }
    while (clock_now() - load->started < load->duration) {
        struct epoll_event events[64] = {0}; /* a lone client just blocks in recv */
        int ready = load->count > 1 ? epoll_wait(poller, events, COUNT_OF(events), 1000) : 1;
        for (int i = 0; i < ready; i++) {
            int rank = (int)events[i].data.u32;
            steps[rank] = advance(load, rank, steps[rank]);
        }
    }
    /* Closing with a reply unread would reset the connection, which is another kind of load. */
    for (int rank = 0; rank < load->count; rank++)
        require(recv(load->fds[rank], (char[256]){0}, 256, 0) > 0, "recv");
    free(steps);
    close(poller);
}

static void add(struct load *load)
{
    cycle(load, step_add);
}

static void set_get(struct load *load)
{
    cycle(load, step_set_get);
}

static const struct scenario {
    const char *name;
    void (*run)(struct load *load);
} scenarios[] = {
    {"rendezvous", rendezvous}, {"disconnect", disconnect},
    {"multi_set", multi_set},   {"add", add},
    {"set_get", set_get},       {0},
};

#define FIELD(name) .offset = offsetof(struct load, name)
static const struct option_spec specs[] = {
    {"port", .kind = OPTION_INT, FIELD(port), .argument = "PORT", .min = 1, .max = 65535,
     .help = "where the server listens on 127.0.0.1"},
    {"pid", .kind = OPTION_INT, FIELD(pid), .argument = "PID", .min = 1, .max = INT32_MAX,
     .help = "the server's process"},
    {"count", .kind = OPTION_INT, FIELD(count), .argument = "N", .min = 1, .max = C10D_MAX_COUNT,
     .help = "clients; for multi_set, keys"},
    {"duration", .kind = OPTION_DURATION, FIELD(duration), .argument = "TIME",
     .help = "of add and set_get"},
    {0},
};

static const struct scenario *choose(struct load *load, int argc, char **argv, int *status)
{
    const struct command_line line = {
        .usage = "store_load rendezvous|disconnect|multi_set|add|set_get --port PORT --pid PID",
        .summary = "Loads a TCPStore server, and prints the time and CPU that it took.",
        .groups = (struct option_group[]){{"Options", specs, load}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct strings operands = {0};
    struct error err;
    enum options_result parsed = options_parse(&line, argc, argv, &operands, &err);
    const struct scenario *scenario = scenarios;
    while (scenario->name && !(parsed == OPTIONS_PARSED && streq(scenario->name, operands.at[0])))
        scenario++;
    if (parsed == OPTIONS_PARSED && !scenario->name)
        error_unknown(&err, "scenario", operands.at[0], scenarios, sizeof *scenarios);
    *status = scenario->name || parsed == OPTIONS_ANSWERED ? EXIT_PASS : EXIT_USAGE;
    if (*status)
        log_error("%s", err.text);
    strings_free(&operands);
    return scenario->name ? scenario : NULL;
}

int main(int argc, char **argv)
{
    log_init("store_load", false);
    struct load load = {.count = 1, .duration = SECONDS(1)};
    int status;
    const struct scenario *scenario = choose(&load, argc, argv, &status);
    if (!scenario)
        return status;
    struct rlimit files;
    require(getrlimit(RLIMIT_NOFILE, &files) == 0, "getrlimit");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    load.bystander = start_client(&load, 0);
    receive(load.bystander, 4);
    scenario->run(&load);
    printf("{\"seconds\": %.6f, \"server_cpu\": %.6f, \"operations\": %lld}\n",
           to_seconds(clock_now() - load.started),
           to_seconds(server_cpu(&load) - load.cpu_at_start), (long long)load.operations);
    free(load.fds);
    buf_free(&load.request);
    return EXIT_PASS;
}
