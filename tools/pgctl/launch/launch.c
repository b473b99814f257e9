#include "tools/pgctl/launch/launch.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/launch/internal.h"

static const int64_t GRACE = SECONDS(5);

enum {
    LARGEST_KEY_FILE = 4096,
    MOST_REASONS = 3,
};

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

static int read_shared_key(struct launch *launch, const char *key_file, struct error *err)
{
    if (streq(key_file, "-"))
        return error_set(err, "workers that pgctl starts need the key in a file, not on input");
    char *path = key_file ? xstrdup(key_file) : key_default_path();
    struct buf text = {0};
    int status = file_read_text(path, LARGEST_KEY_FILE, &text, err);
    char *whole = buf_take(&text);
    launch->key = xstrdup(text_trim(whole));
    if (status == 0 && strchr(launch->key, '\n'))
        status = error_set(err, "to be passed on to workers, the key in %s must be one line", path);
    free(whole);
    free(path);
    return status;
}

/* A pool of their own keeps these workers from any other job's. */
static int use_shared_daemon(struct launch *launch, const struct client_options *connection,
                             struct client *client, struct error *err)
{
    if (client_init(client, connection, err) < 0 ||
        read_shared_key(launch, connection->key_file, err) < 0)
        return -1;
    launch->server = client->server;
    launch->pool = connection->pool ? xstrdup(connection->pool)
                                    : xasprintf("launch-%08x", randombytes_random());
    client->pool = launch->pool;
    cJSON *status = client_status(client, NULL, 0, err);
    if (!status)
        return -1;
    int present = 0;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(status, "workers"))
        present += !streq(json_text(worker, "state", NULL), "lost");
    cJSON_Delete(status);
    if (present > 0)
        return error_set(err, "pool %s already has workers; name another, or none", launch->pool);
    return 0;
}

static int use_private_daemon(struct launch *launch, const struct client_options *connection,
                              struct client *client, struct error *err)
{
    launch->key = xcalloc(1, KEY_TEXT_SIZE);
    key_generate_text(launch->key);
    launch->pool = xstrdup(connection->pool ? connection->pool : "default");
    if (launch_daemon(launch, err) < 0)
        return -1;
    client->server = launch->server;
    if (!client->server.host[0])
        text_copy(client->server.host, sizeof client->server.host, "localhost");
    client->pool = launch->pool;
    return key_from_text(launch->key, &client->key, err);
}

static int start(struct launch *launch, const struct client_options *connection,
                 struct client *client, struct error *err)
{
    const char *hosts = launch->options->hosts;
    if (hosts && hostlist_load(hosts, &launch->hosts, err) < 0)
        return error_wrap(err, "--hosts");
    if (open_channels(launch, err) < 0)
        return -1;
    if ((client_server_was_typed(connection) ? use_shared_daemon : use_private_daemon)(
            launch, connection, client, err) < 0)
        return -1;
    client->failure = EXIT_INCONCLUSIVE;
    return launch->method->start(launch, err);
}

struct launch *launch_start(const struct launch_options *options,
                            const struct client_options *connection, int64_t wait,
                            struct client *client, struct error *err)
{
    struct launch *launch = xcalloc(1, sizeof *launch);
    *launch = (struct launch){
        .options = options, .wait = wait, .log = -1, .lifeline = {-1, -1}, .daemon_output = -1};
    if (options->local)
        launch->method = &launch_locally;
    else
        launch->method = options->hosts ? &launch_on_hosts : &launch_by_launcher;
    client->failure = EXIT_USAGE;
    if (start(launch, connection, client, err) == 0)
        return launch;
    launch_stop(launch, false);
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

cJSON *launch_gather(struct launch *launch, struct client *client, int64_t deadline,
                     bool told_whom_to_expect, struct error *err)
{
    launch->told_whom_to_expect = told_whom_to_expect;
    for (int64_t began = clock_now(); !interrupted();) {
        children_reap(&launch->children);
        cJSON *workers = fetch_workers(client, err);
        if (!workers)
            return NULL;
        if (launch->method->is_complete(launch, workers) || clock_now() >= deadline) {
            cJSON *expect = launch->method->expectation(launch, workers, err);
            client->failure = failure_status(launch);
            cJSON_Delete(workers);
            return expect;
        }
        cJSON_Delete(workers);
        /* Asking at this pace wastes at most a twentieth of the wait, however long that is. */
        int64_t pause = (clock_now() - began) / 20;
        interrupt_pause(MIN_OF(MAX_OF(pause, MILLISECONDS(1)), SECONDS(1)));
    }
    client->failure = EXIT_INCONCLUSIVE;
    error_set(err, "interrupted while the workers were starting");
    return NULL;
}

static void explain_absence(const struct launch *launch, cJSON *finding)
{
    struct buf evidence = {0};
    buf_puts(&evidence, json_text(finding, "evidence", ""));
    cJSON *reasons = json_object();
    int count = 0;
    const cJSON *host;
    cJSON_ArrayForEach(host, json_get(finding, "hosts")) {
        const char *name = cJSON_GetStringValue(host);
        const char *reason = name ? map_get_text(&launch->failures, name) : NULL;
        if (!reason)
            continue;
        json_add_text(reasons, name, reason);
        if (++count <= MOST_REASONS)
            buf_printf(&evidence, "; %s could not be started: %s", name, reason);
    }
    if (count > 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(finding, "evidence");
        json_add_text(finding, "evidence", buf_text(&evidence));
        json_set(finding, "launch_errors", json_copy(reasons));
    }
    cJSON_Delete(reasons);
    buf_free(&evidence);
}

static int count_latecomers(const cJSON *status)
{
    struct strings taken = {0};
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(status, "inventory"))
        strings_add(&taken, json_text(worker, "worker", ""));
    int late = 0;
    cJSON_ArrayForEach(worker, json_get(status, "workers"))
        late += !streq(json_text(worker, "state", NULL), "lost") &&
                !strings_contain(&taken, json_text(worker, "worker", ""));
    strings_free(&taken);
    return late;
}

/* What was to be started and had no part in the run, or NULL. The caller frees it. */
static char *name_untested(const struct launch *launch, const cJSON *status)
{
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *name = launch->hosts.at[i].name;
        const char *failure = map_get_text(&launch->failures, name);
        if (failure)
            return xasprintf("%s could not be started: %s", name, failure);
    }
    int late = launch->guessed_size ? count_latecomers(status) : 0;
    if (late == 0)
        return NULL;
    return xasprintf("%d of the launcher's workers joined too late to be tested; give --expect",
                     late);
}

void launch_amend(const struct launch *launch, cJSON *status)
{
    cJSON *finding;
    cJSON_ArrayForEach(finding, json_get(status, "findings"))
        if (streq(json_text(finding, "kind", NULL), "absent"))
            explain_absence(launch, finding);

    struct result result = result_from_json(status);
    bool passed = verdict_exit_status(&result, false) == EXIT_PASS;
    result_free(&result);
    char *reason = passed ? name_untested(launch, status) : NULL;
    if (!reason)
        return;
    json_set(status, "verdict", cJSON_CreateString("inconclusive"));
    json_set(status, "reason", cJSON_CreateString(reason));
    free(reason);
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

void launch_stop(struct launch *launch, bool released)
{
    if (!launch)
        return;
    /* A relay stays until its lifeline ends, so it is not waited for. */
    if (released && !launch->options->hosts)
        children_wait(&launch->children, launch->first_worker, clock_now() + GRACE);
    close_if_open(launch->lifeline[1]);
    children_end(&launch->children, launch->first_worker, GRACE);
    children_end(&launch->children, 0, GRACE);
    children_free(&launch->children, GRACE);
    launch_remove_state(launch);

    close_if_open(launch->lifeline[0]);
    close_if_open(launch->daemon_output);
    close_if_open(launch->log);
    hostlist_free(&launch->hosts);
    map_clear(&launch->failures, free);
    free(launch->key);
    free(launch->pool);
    free(launch);
}
