#include "tools/pgctl/launch/launch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/launch/settings.h"

static const int64_t GRACE = SECONDS(5);

static int open_channels(struct launch *launch, struct error *err)
{
    /* pdsh needs a few descriptors for each host. */
    struct rlimit files;
    if (launch->options->hosts && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur =
            MAX_OF(files.rlim_cur, MIN_OF(files.rlim_max, 4 * launch->hosts.count + 64));
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A file, unlike a pipe, never blocks its writers while pgctl is busy. */
    launch->log = memfd_create("launch.log", MFD_CLOEXEC);
    if (launch->log < 0 || fcntl(launch->log, F_SETFL, O_APPEND) < 0 ||
        pipe2(launch->lifeline, O_CLOEXEC) < 0)
        return error_errno(err, "cannot prepare to start processes");
    return 0;
}

static int read_options(struct launch *launch, struct error *err)
{
    const struct launch_options *options = launch->options;
    int most_slots = options->ranks ? HOSTLIST_ANY_SLOTS : MAX_RANKS_PER_WORKER;
    if (options->hosts && hostlist_load(options->hosts, most_slots, &launch->hosts, err) < 0)
        return error_wrap(err, "--hosts");
    for (size_t i = 0; i < launch->hosts.count; i++)
        mask_add_host(launch->mask, launch->hosts.at[i].name);
    const char *listen = options->local ? "127.0.0.1:0" : ":0";
    if (address_parse(options->listen ? options->listen : listen, 0, &launch->listen, err) < 0)
        return error_wrap(err, "--listen");
    return 0;
}

struct launch *launch_create(const struct launch_order *order, struct error *err)
{
    const struct launch_options *options = order->options;
    struct launch *launch = xcalloc(1, sizeof *launch);
    *launch = (struct launch){
        .options = options,
        .began = clock_now(),
        .mask = order->mask,
        .wait = order->wait == LAUNCH_NO_WAIT_GIVEN ? LONGEST_DEFAULT_WAIT : order->wait,
        .wait_given = order->wait != LAUNCH_NO_WAIT_GIVEN,
        .quiet = order->quiet,
        .topology = order->topology,
        .disposable = order->disposable,
        .log = -1,
        .lifeline = {-1, -1},
        .daemon_output = -1,
    };
    if (options->local)
        launch->method = &launch_locally;
    else
        launch->method = options->hosts ? &launch_on_hosts : &launch_by_launcher;
    if (read_options(launch, err) == 0 && launch_prepare_settings(launch, order, err) == 0 &&
        open_channels(launch, err) == 0)
        return launch;
    launch_stop(launch, LAUNCH_NO_RUN);
    return NULL;
}

int launch_use_private_daemon(struct launch *launch, const struct launch_order *order,
                              int64_t patience, struct client *client, struct error *err)
{
    const struct client_options *connection = order->connection;
    launch->key = xcalloc(1, KEY_TEXT_SIZE);
    key_generate_text(launch->key);
    mask_add_secret(launch->mask, launch->key);
    launch->pool = xstrdup(connection->pool ? connection->pool : "default");
    if (launch_daemon(launch, patience, client, err) < 0)
        return -1;
    client->server = launch->server;
    if (!client->server.host[0])
        text_copy(client->server.host, sizeof client->server.host, "localhost");
    client->pool = launch->pool;
    return key_from_text(launch->key, &client->key, err);
}

void launch_drop_daemon(struct launch *launch)
{
    if (launch->first_worker > 0)
        children_kill(&launch->children, 0, SECONDS(1));
    state_release(&launch->state, false);
    text_replace(&launch->key, NULL);
}

const char *launch_state_path(const struct launch *launch)
{
    return launch->state.path;
}

const char *launch_key(const struct launch *launch)
{
    return launch->key;
}

static int start(struct launch *launch, const struct launch_order *order, struct client *client,
                 struct error *err)
{
    int status = client_server_was_typed(order->connection)
                     ? launch_claim_pool(launch, order, client, err)
                     : launch_use_private_daemon(launch, order, DAEMON_START_TIMEOUT, client, err);
    if (status < 0)
        return -1;
    client->failure = EXIT_INCONCLUSIVE;
    return launch->method->start(launch, err);
}

struct launch *launch_start(const struct launch_order *order, struct client *client,
                            struct error *err)
{
    struct launch *launch = launch_create(order, err);
    client->failure = EXIT_USAGE;
    if (launch && start(launch, order, client, err) == 0)
        return launch;
    if (interrupted())
        client->failure = EXIT_INCONCLUSIVE;
    launch_stop(launch, LAUNCH_NO_RUN);
    return NULL;
}

struct launch *launch_resume(const char *state, struct mask *mask, struct client *client,
                             struct error *err)
{
    static const struct launch_options on_loopback = {.local = true};
    static const struct client_options connection;
    const struct launch_order order = {&on_loopback, &connection, .mask = mask};
    struct launch *launch = launch_create(&order, err);
    client->failure = launch ? EXIT_USAGE : EXIT_INCONCLUSIVE;
    if (launch && state_adopt(&launch->state, state, err) == 0) {
        client->failure = EXIT_INCONCLUSIVE;
        if (launch_use_private_daemon(launch, &order, DAEMON_START_TIMEOUT, client, err) == 0) {
            client->pool = NULL; /* whichever the run had */
            return launch;
        }
    }
    launch_stop(launch, LAUNCH_UNSAVED);
    return NULL;
}

/* Workers of an earlier launch stay listed for a while. */
static cJSON *fetch_workers(struct client *client, struct error *err)
{
    cJSON *status = client_status(client, NULL, 0, err);
    if (!status)
        return NULL;
    cJSON *workers = json_array();
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(status, "workers"))
        if (!streq(json_text(worker, "state", NULL), "lost"))
            json_add(workers, NULL, json_copy(worker));
    cJSON_Delete(status);
    return workers;
}

static int failure_status(const struct launch *launch)
{
    const struct launched_process *child = &launch->children.at[launch->first_worker];
    int code = child->ended && WIFEXITED(child->status) ? WEXITSTATUS(child->status) : -1;
    return code == EXIT_USAGE || code == EXIT_NOT_EXECUTED ? EXIT_USAGE : EXIT_INCONCLUSIVE;
}

static bool any_starting(const cJSON *workers)
{
    const cJSON *worker;
    cJSON_ArrayForEach(worker, workers)
        if (streq(json_text(worker, "state", NULL), "starting"))
            return true;
    return false;
}

static bool is_out_of_time(const struct launch *launch, bool starting)
{
    int64_t now = clock_now();
    if (now - launch->began >= launch->wait)
        return true;
    int64_t patience = launch->joined ? ARRIVALS_PATIENCE : launch->method->first_arrival;
    return !launch->wait_given && !starting && now - launch->last_join >= patience;
}

/* A failed start costs no waiting: the daemon goes on with it only if more workers may come. */
static int complete_request(struct launch *launch, const cJSON *workers, bool out_of_time,
                            cJSON *request, struct error *err)
{
    cJSON *expect = launch->method->expectation(launch, workers, err);
    if (!expect)
        return -1;
    if (launch->told_whom_to_expect)
        cJSON_Delete(expect);
    else
        json_add(request, "expect", expect);
    json_add_flag(request, "guessed_size", launch->guessed_size);

    int64_t waited = clock_now() - launch->began;
    json_add_number(request, "waited", to_seconds(waited));
    size_t failed = launch_report_failures(launch, workers, request);
    if (!launch->told_whom_to_expect || out_of_time || failed > 0)
        json_add_number(request, "wait", 0);
    else if (launch->wait_given)
        json_add_number(request, "wait", to_seconds(MAX_OF(launch->wait - waited, 0)));
    return 0;
}

int launch_gather(struct launch *launch, struct client *client, cJSON *request, struct error *err)
{
    launch->told_whom_to_expect = json_get(request, "expect") != NULL;
    for (int64_t began = launch->last_join = clock_now(); !interrupted();) {
        children_reap(&launch->children);
        launch_trim_log(launch);
        cJSON *workers = fetch_workers(client, err);
        if (!workers)
            return -1;
        if (cJSON_GetArraySize(workers) > launch->joined)
            launch->last_join = clock_now();
        launch->joined = cJSON_GetArraySize(workers);
        bool starting = any_starting(workers), out_of_time = is_out_of_time(launch, starting);
        if ((launch->method->is_complete(launch, workers) && !starting) || out_of_time) {
            int status = complete_request(launch, workers, out_of_time, request, err);
            client->failure = failure_status(launch);
            cJSON_Delete(workers);
            return status;
        }
        cJSON_Delete(workers);
        /* Asking at this pace wastes at most a twentieth of the wait, however long that is. */
        int64_t pause = (clock_now() - began) / 20;
        interrupt_pause(MIN_OF(MAX_OF(pause, MILLISECONDS(1)), SECONDS(1)));
    }
    client->failure = EXIT_INCONCLUSIVE;
    return error_set(err, "interrupted while the workers were starting");
}

static void delete_json(void *json)
{
    cJSON_Delete(json);
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

void launch_stop(struct launch *launch, enum launch_outcome outcome)
{
    if (!launch)
        return;
    /* A run that is still going on must not see its workers end. */
    if (outcome == LAUNCH_UNSAVED && launch->first_worker > 0)
        children_kill(&launch->children, 0, GRACE);
    /* The ssh of a host that never joined would not end by itself, so relays are not waited for. */
    if (outcome == LAUNCH_SAVED && !launch->options->hosts)
        children_wait(&launch->children, launch->first_worker, clock_now() + GRACE);
    close_if_open(launch->lifeline[1]);
    children_end(&launch->children, launch->first_worker, GRACE);
    children_end(&launch->children, 0, GRACE);
    state_release(&launch->state, outcome == LAUNCH_UNSAVED && !launch->disposable);
    /* What the user's own job leaves running is its business. */
    children_free(&launch->children, launch->has_job ? 0 : GRACE);

    for (size_t i = 0; i < launch->channel_count; i++)
        close(launch->channels[i]);
    free(launch->channels);
    close_if_open(launch->lifeline[0]);
    close_if_open(launch->daemon_output);
    close_if_open(launch->log);
    hostlist_free(&launch->hosts);
    map_clear(&launch->failures, delete_json);
    map_clear(&launch->news, free);
    free(launch->worker_version);
    free(launch->key);
    free(launch->pool);
    free(launch->settings);
    free(launch);
}
