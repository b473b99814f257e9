#include "tools/pgctl/client.h"

#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/wire/key_file.h"
#include "tools/pgctl/interrupt.h"

static const int64_t CONNECT_TIMEOUT = SECONDS(10);
static const int64_t FIRST_CONNECT_TIMEOUT = MILLISECONDS(500);
static const int64_t REPLY_TIMEOUT = SECONDS(30);
static const int64_t INTERRUPTED_TIMEOUT = SECONDS(5);
static const int64_t RETRY_INTERVAL = MILLISECONDS(200);
static const char SERVER_VARIABLE[] = "PGSTORE_SERVER";
static const char KEY_FILE_VARIABLE[] = "PGSTORE_KEY_FILE";
static const char POOL_VARIABLE[] = "PGSTORE_POOL";

#define FIELD(name) .offset = offsetof(struct client_options, name)
const struct option_spec client_option_specs[] = {
    {"server", .kind = OPTION_TEXT, FIELD(server), .argument = "HOST[:PORT]",
     .variable = SERVER_VARIABLE, .help = "where pgstored listens (default: this machine)"},
    {"key-file", .kind = OPTION_TEXT, FIELD(key_file), .argument = "PATH",
     .variable = KEY_FILE_VARIABLE, .help = "the key shared with pgstored"},
    {"pool", .kind = OPTION_TEXT, FIELD(pool), .argument = "NAME", .variable = POOL_VARIABLE,
     .help = "the pool of workers"},
    {0},
};

bool client_server_was_typed(const struct client_options *options)
{
    return options->server &&
           (options->launches_there || options->server != getenv(SERVER_VARIABLE));
}

bool client_key_file_was_typed(const struct client_options *options)
{
    return options->key_file && options->key_file != getenv(KEY_FILE_VARIABLE);
}

bool client_pool_was_typed(const struct client_options *options)
{
    return options->pool && options->pool != getenv(POOL_VARIABLE);
}

void client_add_flags(const struct client_options *options, struct strings *flags)
{
    strings_addf(flags, "--server=%s", options->server);
    if (options->pool)
        strings_addf(flags, "--pool=%s", options->pool);
    if (client_key_file_was_typed(options))
        strings_addf(flags, "--key-file=%s", options->key_file);
}

int client_init(struct client *client, const struct client_options *options, struct error *err)
{
    *client = (struct client){.pool = options->pool, .failure = EXIT_USAGE};
    const char *server = options->server ? options->server : "";
    if (!*server)
        client->server.port = DEFAULT_PORT;
    else if (address_parse(server, DEFAULT_PORT, &client->server, err) < 0)
        return error_wrap(err, "--server");
    if (!client->server.host[0])
        text_copy(client->server.host, sizeof client->server.host, "localhost");
    client->has_default_key = !options->key_file;
    if (key_load(options->key_file, &client->key, err) == 0)
        return 0;
    /* Without the default key, no daemon has ever run for this user. */
    if (options->key_file || key_default_exists())
        return -1;
    client->failure = EXIT_INCONCLUSIVE;
    return error_wrap(err, "cannot reach a daemon");
}

void client_close(struct client *client)
{
    if (client->link)
        link_close(client->link);
    client->link = NULL;
}

cJSON *client_request(const struct client *client, const char *type)
{
    cJSON *request = json_object();
    json_add_text(request, "type", type);
    if (client->pool)
        json_add_text(request, "pool", client->pool);
    return request;
}

static bool is_stopped(const struct client *client)
{
    return client->supervisor.is_stopped && client->supervisor.is_stopped(client->supervisor.arg);
}

static int64_t within_deadline(const struct client *client, int64_t end)
{
    return client->deadline ? MIN_OF(end, client->deadline) : end;
}

/* Waits a little at a time, to notice Ctrl-C, and a daemon that has been stopped. */
static enum link_result await_reply(struct client *client, int64_t hold, cJSON **reply,
                                    struct error *err)
{
    for (int64_t began = clock_now();;) {
        int64_t timeout = interrupted() ? INTERRUPTED_TIMEOUT : REPLY_TIMEOUT;
        int64_t until = clock_now() + RETRY_INTERVAL;
        enum link_result result = link_flush(client->link, until, err);
        if (result == LINK_OK)
            result = link_receive(client->link, until, reply, err);
        if (result != LINK_TIMED_OUT)
            return result;
        if (is_stopped(client))
            error_set(err, "it was stopped by a signal");
        else if (client->deadline && clock_now() >= client->deadline)
            error_set(err, "no reply in time");
        else if (clock_now() >= began + hold + timeout)
            error_set(err, "no reply within %.0f s", to_seconds(timeout));
        else
            continue;
        return LINK_FAILED;
    }
}

/* A private daemon that has been stopped accepts a connection and then says nothing, so it is
 * looked at between attempts. Each is twice as long, which leaves a busy one time to answer. */
static enum link_result open_link(struct client *client, struct error *err)
{
    int64_t deadline = within_deadline(client, clock_now() + CONNECT_TIMEOUT);
    for (int64_t limit = client->supervisor.is_stopped ? FIRST_CONNECT_TIMEOUT : CONNECT_TIMEOUT;;
         limit *= 2) {
        int64_t end = MIN_OF(clock_now() + limit, deadline);
        enum link_result result =
            link_connect(&client->server, &client->key, end, &client->link, err);
        if (result != LINK_FAILED || clock_now() < end || end == deadline)
            return result;
        if (is_stopped(client)) {
            error_set(err, "the private daemon was stopped by a signal");
            return LINK_FAILED;
        }
    }
}

static enum link_result exchange(struct client *client, const cJSON *request, cJSON **reply,
                                 struct error *err)
{
    if (!client->link) {
        enum link_result connected = open_link(client, err);
        if (connected != LINK_OK)
            return connected;
        client->connections++;
    }
    link_queue(client->link, request);
    enum link_result result =
        await_reply(client, from_seconds(json_number(request, "hold", 0)), reply, err);
    if (result == LINK_OK)
        return LINK_OK;

    char address[ADDRESS_TEXT_SIZE];
    error_wrap(err, "lost the daemon at %s", address_format(&client->server, address));
    client_close(client);
    return LINK_FAILED;
}

/* Any request is safe to repeat: a submission carries a token. */
static enum link_result exchange_with_retries(struct client *client, const cJSON *request,
                                              cJSON **reply, struct error *err)
{
    enum link_result result = exchange(client, request, reply, err);
    const struct client_supervisor *supervisor = &client->supervisor;
    while (result == LINK_FAILED && supervisor->restart &&
           supervisor->restart(supervisor->arg, err) == 0)
        result = exchange(client, request, reply, err);
    if (result != LINK_FAILED || client->patience == 0 || interrupted())
        return result;
    log_warn("%s; trying again for %.0f s", err->text, to_seconds(client->patience));
    int64_t deadline = clock_now() + client->patience;
    while (result == LINK_FAILED && clock_now() < deadline && !interrupted()) {
        interrupt_pause(RETRY_INTERVAL);
        result = exchange(client, request, reply, err);
    }
    if (result == LINK_OK)
        log_info("the daemon is back");
    else if (result == LINK_FAILED && interrupted())
        error_wrap(err, "interrupted while waiting for the daemon");
    return result;
}

cJSON *client_call(struct client *client, cJSON *request, struct error *err)
{
    cJSON *reply = NULL;
    enum link_result result = exchange_with_retries(client, request, &reply, err);
    cJSON_Delete(request);
    if (result == LINK_REFUSED && client->has_default_key)
        key_explain_refusal(err);
    if (result != LINK_OK) {
        client->failure = result == LINK_REFUSED ? EXIT_USAGE : EXIT_INCONCLUSIVE;
        return NULL;
    }
    if (streq(json_text(reply, "type", NULL), "reply"))
        return reply;
    error_set(err, "%s", json_text(reply, "error", "the daemon's reply makes no sense"));
    client->failure = EXIT_USAGE;
    cJSON_Delete(reply);
    return NULL;
}

cJSON *client_status(struct client *client, const char *run, int64_t hold, struct error *err)
{
    cJSON *request = client_request(client, "status");
    if (run)
        json_add_text(request, "run", run);
    if (hold > 0)
        json_add_number(request, "hold", to_seconds(hold));
    json_add_if_true(request, "brief", client->brief);
    cJSON *reply = client_call(client, request, err);
    if (!reply)
        return NULL;
    cJSON *result = cJSON_DetachItemFromObjectCaseSensitive(reply, "result");
    cJSON_Delete(reply);
    if (cJSON_IsObject(result))
        return result;
    cJSON_Delete(result);
    error_set(err, "the daemon's reply holds no result");
    client->failure = EXIT_INCONCLUSIVE;
    return NULL;
}

int client_cancel(struct client *client, const char *run, struct error *err)
{
    cJSON *request = client_request(client, "cancel");
    json_add_text(request, "run", run);
    cJSON *reply = client_call(client, request, err);
    int status = reply ? 0 : -1;
    cJSON_Delete(reply);
    return status;
}

cJSON *client_ask(const struct client_options *options, cJSON *request, int *status)
{
    struct client client;
    struct error err;
    cJSON *reply = NULL;
    if (options->pool)
        json_add_text(request, "pool", options->pool);
    if (client_init(&client, options, &err) == 0)
        reply = client_call(&client, request, &err);
    else
        cJSON_Delete(request);
    if (!reply)
        log_error("%s", err.text);
    *status = reply ? EXIT_PASS : client.failure;
    client_close(&client);
    return reply;
}
