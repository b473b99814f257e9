/* pgstored: the store, the runs and their diagnosis. docs/reference/daemon.md describes its
 * options. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/db/folder.h"
#include "daemon/service.h"
#include "proto/plan/expect.h"
#include "proto/plan/plan.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/mask.h"
#include "proto/util/options.h"
#include "proto/wire/key_file.h"

struct settings {
    const char *listen, *state, *key_file, *http, *topology;
    struct strings torch_listen, torch_allow;
    const char *plan, *expect, *pool;
    int64_t wait;
    int max_connections;
    int64_t handshake_timeout, store_memory, buffer_memory;
};

static const struct option_spec option_specs[] = {
    {.name = "listen",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, listen),
     .argument = "ADDR:PORT",
     .once = true,
     .help = "where workers and pgctl connect (default: port 29450 of every address; port 0 takes "
             "a free one)"},
    {.name = "state",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, state),
     .argument = "DIR",
     .help = "where runs and rows are kept, on a local disk (default: ~/.local/state/pgstore)"},
    {.name = "key-file",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, key_file),
     .argument = "FILE",
     .variable = "PGSTORE_KEY_FILE",
     .help = "the shared key, created if missing; - reads it from standard input"},
    {.name = "topology",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, topology),
     .argument = "FILE",
     .once = true,
     .help = "the switches, as Slurm or ibnetdiscover lists them, for every run without its own; "
             "none keeps Slurm's from being used"},
    {.name = "plan",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, plan),
     .argument = "PLAN",
     .once = true,
     .help = "run this file, built-in plan or probe as soon as --expect is met"},
    {.name = "expect",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, expect),
     .argument = "WHO",
     .once = true,
     .help = "the hosts of that run, as a host list or @FILE, or its number of ranks"},
    {.name = "wait",
     .kind = OPTION_DURATION,
     .offset = offsetof(struct settings, wait),
     .argument = "TIME",
     .help = "how long that run waits for them (default: 10m)"},
    {.name = "pool",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, pool),
     .argument = "NAME",
     .variable = "PGSTORE_POOL",
     .help = "the pool of that run (default: default)"},
    {.name = "torch-listen",
     .kind = OPTION_TEXTS,
     .offset = offsetof(struct settings, torch_listen),
     .argument = "ADDR:PORT",
     .help = "serve PyTorch's TCPStore here, without authentication; beyond loopback it needs "
             "--torch-allow; may be repeated"},
    {.name = "torch-allow",
     .kind = OPTION_TEXTS,
     .offset = offsetof(struct settings, torch_allow),
     .argument = "CIDR",
     .help = "accept PyTorch clients only from this network; may be repeated"},
    {.name = "http",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct settings, http),
     .argument = "ADDR:PORT",
     .once = true,
     .help = "serve the report, the result and /metrics here, read-only"},
    {0},
};

static const struct option_spec limit_specs[] = {
    {.name = "max-connections",
     .kind = OPTION_INT,
     .offset = offsetof(struct settings, max_connections),
     .argument = "N",
     .min = 8,
     .help = "of every kind together (default: 131072, or what `ulimit -Hn` allows)"},
    {.name = "handshake-timeout",
     .kind = OPTION_DURATION,
     .offset = offsetof(struct settings, handshake_timeout),
     .argument = "TIME",
     .help = "how long a new connection has to prove itself (default: 10s)"},
    {.name = "store-memory",
     .kind = OPTION_BYTES,
     .offset = offsetof(struct settings, store_memory),
     .argument = "SIZE",
     .help = "the most that one key space may hold (default: 1G)"},
    {.name = "buffer-memory",
     .kind = OPTION_BYTES,
     .offset = offsetof(struct settings, buffer_memory),
     .argument = "SIZE",
     .help = "the most for all clients' unfinished requests and unread replies (default: 1G)"},
    {0},
};

static int set_limits(struct server *server, const struct settings *settings, struct error *err)
{
    if (settings->handshake_timeout <= 0)
        return error_set(err, "--handshake-timeout must be above 0");
    if (MIN_OF(settings->store_memory, settings->buffer_memory) < 1 << 20)
        return error_set(err, "--store-memory and --buffer-memory must be at least 1M");
    struct server_limits limits = server_default_limits;
    limits.connections = (size_t)settings->max_connections;
    limits.handshake_time = settings->handshake_timeout;
    limits.space_bytes = (size_t)settings->store_memory;
    limits.buffered_bytes = (size_t)settings->buffer_memory;
    server_set_limits(server, &limits);
    return 0;
}

static void add_command(cJSON *request, char *const *argv)
{
    struct mask mask;
    struct buf command = {0};
    mask_init(&mask, NULL);
    mask_command(&mask, "pgstored", argv + 1, &command);
    json_add_text(request, "command", buf_text(&command));
    json_add_text(request, "mask_key", mask.key);
    buf_free(&command);
    mask_free(&mask);
}

/* Fills in the `submit` request that --plan stands for. */
static int describe_own_run(const struct settings *settings, char *const *argv, cJSON *request,
                            struct error *err)
{
    struct plan *plan = plan_load(settings->plan, NULL, err);
    if (!plan)
        return error_wrap(err, "--plan");
    json_add(request, "plan", plan_to_json(plan));
    plan_destroy(plan);
    json_add_text(request, "pool", settings->pool);
    json_add_number(request, "wait", to_seconds(settings->wait));
    add_command(request, argv);
    return expect_add(request, settings->expect, err);
}

static int check_settings(const struct settings *settings, struct error *err)
{
    if (settings->plan && !settings->expect)
        return error_set(err,
                         "--plan needs --expect: the hosts, or the number of ranks, to run on");
    if (settings->expect && !settings->plan)
        return error_set(err, "--expect needs --plan, such as --plan check");
    if (settings->torch_allow.count > 0 && settings->torch_listen.count == 0)
        return error_set(err, "--torch-allow needs --torch-listen");
    if (settings->state && !settings->state[0])
        return error_set(err, "--state needs a folder");
    return 0;
}

/* These ports ask for no key, so neither their address nor their port is ever assumed. */
static int parse_open_address(const char *text, struct address *address, struct error *err)
{
    if (address_parse(text, -1, address, err) < 0)
        return -1;
    if (address->port < 0 || !address->host[0])
        return error_set(err,
                         "\"%s\" needs both an address and a port, such as 127.0.0.1:29500 "
                         "(0.0.0.0 is every address)",
                         text);
    return 0;
}

static void announce(struct buf *greeting, const char *what, const struct address *address)
{
    struct address shown = *address;
    char text[ADDRESS_TEXT_SIZE];
    if (!shown.host[0])
        text_copy(shown.host, sizeof shown.host, "0.0.0.0");
    buf_printf(greeting, "%s on %s\n", what, address_format(&shown, text));
}

static void announce_worker_command(struct buf *greeting, const struct settings *settings,
                                    struct address server)
{
    if (!server.host[0] || streq(server.host, "0.0.0.0") || streq(server.host, "::"))
        gethostname(server.host, sizeof server.host - 1);
    char text[ADDRESS_TEXT_SIZE];
    buf_puts(greeting, "start a worker on each host with: pgworker --server ");
    text_append_shell_word(greeting, address_format(&server, text));
    if (!streq(settings->pool, "default")) {
        buf_puts(greeting, " --pool ");
        text_append_shell_word(greeting, settings->pool);
    }
    if (settings->key_file) {
        char *absolute = streq(settings->key_file, "-") ? NULL : realpath(settings->key_file, NULL);
        buf_puts(greeting, " --key-file ");
        text_append_shell_word(greeting, absolute ? absolute : settings->key_file);
        free(absolute);
    }
    buf_puts(greeting, "\n");
}

static int listen_without_key(struct server *server, const struct settings *settings,
                              struct buf *greeting, struct error *err)
{
    struct address address;
    for (size_t i = 0; i < settings->torch_listen.count; i++) {
        if (parse_open_address(settings->torch_listen.at[i], &address, err) < 0 ||
            server_listen_torch(server, &address, &settings->torch_allow, err) < 0)
            return error_wrap(err, "--torch-listen");
        announce(greeting, "torch store", &address);
    }
    if (settings->http) {
        if (parse_open_address(settings->http, &address, err) < 0 ||
            server_listen_http(server, &address, err) < 0)
            return error_wrap(err, "--http");
        announce(greeting, "http", &address);
    }
    return 0;
}

/* The PyTorch ports come first, so that one which is refused leaves no other open meanwhile. */
static int listen_everywhere(struct server *server, const struct settings *settings,
                             struct buf *greeting, struct error *err)
{
    struct address control = {.port = DEFAULT_PORT};
    if (settings->listen && address_parse(settings->listen, DEFAULT_PORT, &control, err) < 0)
        return error_wrap(err, "--listen");

    struct buf others = {0};
    int status = listen_without_key(server, settings, &others, err);
    if (status == 0 && server_listen(server, &control, err) < 0)
        status = error_wrap(err, "--listen");
    if (status == 0) {
        announce(greeting, "listening", &control);
        buf_puts(greeting, buf_text(&others));
        announce_worker_command(greeting, settings, control);
    }
    buf_free(&others);
    return status;
}

static int open_state(struct service *service, const char *given, struct error *err)
{
    char *folder = given ? xstrdup(given) : folder_default(err);
    int status = folder ? service_open_state(service, folder, err) : -1;
    if (status == 0 && !given)
        log_info("keeping runs in %s", folder);
    free(folder);
    return status;
}

/* Whoever reads the greeting may connect at once, so it is printed last. */
static int start(struct service *service, const struct settings *settings, char *const *argv,
                 struct error *err)
{
    struct key key;
    struct buf greeting = {0};
    cJSON *request = json_object();
    bool failed =
        check_settings(settings, err) < 0 ||
        (settings->plan && describe_own_run(settings, argv, request, err) < 0) ||
        (settings->topology && service_load_topology(service, settings->topology, err) < 0) ||
        key_load_or_create(settings->key_file, &key, err) < 0 ||
        service_create(service, &key, err) < 0 || set_limits(service->server, settings, err) < 0 ||
        listen_everywhere(service->server, settings, &greeting, err) < 0 ||
        open_state(service, settings->state, err) < 0 ||
        (settings->plan && scheduler_submit_own(service->scheduler, request, err) < 0);
    if (!failed) {
        fputs(buf_text(&greeting), stdout);
        fflush(stdout);
    }
    cJSON_Delete(request);
    buf_free(&greeting);
    return failed ? -1 : 0;
}

static int serve(const struct settings *settings, char *const *argv, struct error *err)
{
    /* A limit on file size is a full disk, which the database survives. */
    signal(SIGXFSZ, SIG_IGN);
    struct service service = {0};
    int status = EXIT_USAGE;
    if (start(&service, settings, argv, err) == 0)
        status = server_run(service.server, err) < 0 ? EXIT_FAIL : EXIT_PASS;
    service_destroy(&service);
    return status;
}

int main(int argc, char **argv)
{
    log_init("pgstored", true);
    struct settings settings = {
        .pool = "default",
        .wait = SECONDS(600),
        .max_connections = (int)server_default_limits.connections,
        .handshake_timeout = server_default_limits.handshake_time,
        .store_memory = (int64_t)server_default_limits.space_bytes,
        .buffer_memory = (int64_t)server_default_limits.buffered_bytes,
    };
    const struct command_line command_line = {
        .usage = "pgstored [OPTION]...",
        .summary = "Holds the store, knows the workers, carries out runs and judges them.",
        .groups = (const struct option_group[]){{"Options", option_specs, &settings},
                                                {"Limits", limit_specs, &settings},
                                                {0}},
    };
    struct error err;
    enum options_result parsed = options_parse(&command_line, argc, argv, NULL, &err);
    int status = parsed == OPTIONS_PARSED ? serve(&settings, argv, &err)
                 : parsed == OPTIONS_BAD  ? EXIT_USAGE
                                          : EXIT_PASS;
    if (status != EXIT_PASS)
        log_error("%s", err.text);
    strings_free(&settings.torch_listen);
    strings_free(&settings.torch_allow);
    return status;
}
