#include "tools/pgctl/run/job_run.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>

#include "proto/model/result.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/job.h"
#include "tools/pgctl/lookup/private_job.h"

/* How long the job's start waits for the daemon of --server, and for a private one. */
static const int64_t SHARED_START = SECONDS(2);
static const int64_t PRIVATE_START = SECONDS(5);
/* How long the daemon of --server has to answer later. A private one is replaced if it does not
 * answer. */
static const int64_t SHARED_REPLY = SECONDS(5);
/* A wrapper that ends in good order has waited for its last report to arrive. */
static const int64_t LAST_REPORTS = MILLISECONDS(100);
static const int64_t LAST_REPORTS_AFTER_FAILURE = SECONDS(2);

enum {
    LONGEST_STEM = 24,
    NAME_ATTEMPTS = 4,
};

enum registration {
    REGISTERED,
    NAME_TAKEN,
    UNANSWERED,
    REFUSED,
};

/* Slurm's job id or the program's name, and random digits unless that id comes first. */
static void choose_name(struct job_run *run, const char *program, int attempt)
{
    const char *slurm = getenv("SLURM_JOB_ID"), *slash = strrchr(program, '/');
    bool in_slurm = slurm && isdigit((unsigned char)*slurm);
    const char *from = in_slurm ? slurm : slash ? slash + 1 : program;
    char stem[LONGEST_STEM + 1] = "";
    for (size_t i = 0; i < LONGEST_STEM && (isalnum((unsigned char)from[i]) || from[i] == '_'); i++)
        stem[i] = from[i];
    if (in_slurm && attempt == 0)
        text_copy(run->name, sizeof run->name, stem);
    else
        snprintf(run->name, sizeof run->name, "%s-%05u", *stem ? stem : "job",
                 randombytes_uniform(100000));
}

static bool is_running_there(struct job_run *run)
{
    struct error ignored;
    cJSON *status = client_status(&run->client, run->name, 0, &ignored);
    struct result other = status ? result_from_json(status) : (struct result){0};
    bool running = streq(other.job, run->name) && other.state != RESULT_DONE;
    result_free(&other);
    cJSON_Delete(status);
    return running;
}

static enum registration send_request(struct job_run *run, struct error *err)
{
    struct client *client = &run->client;
    /* A daemon that has the run already refuses the first of the two, and that does no harm. */
    const char *token = json_text(run->request, "token", "");
    bool connected = !run->shared || launch_announce(client, token, err) == 0 || client->link;
    cJSON *reply = NULL;
    if (connected) {
        cJSON *request = json_copy(run->request);
        json_add_text(request, "type", "watch");
        json_add_text(request, "pool", client->pool);
        json_add_text(request, "job", run->name);
        reply = client_call(client, request, err);
    }
    if (reply) {
        text_replace(&run->id, json_text(reply, "run", ""));
        run->connection = client->connections;
        cJSON_Delete(reply);
        return REGISTERED;
    }
    if (client->failure == EXIT_INCONCLUSIVE)
        return UNANSWERED;
    return client->link && is_running_there(run) ? NAME_TAKEN : REFUSED;
}

static enum registration register_first(struct job_run *run, struct error *err)
{
    struct client other;
    if (!run->shared && private_job_find(run->name, &other))
        return NAME_TAKEN;
    /* The job does not wait for a daemon to be replaced. */
    struct client_supervisor supervisor = run->client.supervisor;
    run->client.supervisor.restart = NULL;
    enum registration outcome = send_request(run, err);
    run->client.supervisor = supervisor;
    return outcome;
}

static int go_unwatched(struct job_run *run, struct launch *launch, const struct error *why)
{
    log_warn("%s; the job runs unwatched", why->text);
    client_close(&run->client);
    launch_drop_daemon(launch);
    run->given_up = true;
    return 0;
}

int job_run_begin(struct job_run *run, struct launch *launch, const struct launch_order *order,
                  const char *name, const char *program, cJSON *request, struct error *err)
{
    const struct client_options *options = order->connection;
    struct client *client = &run->client;
    run->request = request;
    run->shared = client_server_was_typed(options);
    const char *pool = options->pool ? options->pool : "default";
    if (run->shared && launch_use_shared_daemon(launch, order, pool, client, err) < 0)
        return client->failure == EXIT_USAGE ? -1 : go_unwatched(run, launch, err);
    if (launch_job_check_worker(launch, err) < 0 ||
        (!run->shared && launch_use_private_daemon(launch, order, PRIVATE_START, client, err) < 0))
        return go_unwatched(run, launch, err);

    client->brief = true;
    client->deadline = clock_now() + (run->shared ? SHARED_START : PRIVATE_START);
    enum registration outcome = NAME_TAKEN;
    for (int attempt = 0; attempt < (name ? 1 : NAME_ATTEMPTS) && outcome == NAME_TAKEN;
         attempt++) {
        if (name)
            text_copy(run->name, sizeof run->name, name);
        else
            choose_name(run, program, attempt);
        outcome = register_first(run, err);
    }
    if (outcome == NAME_TAKEN)
        return error_set(err, "a job named %s is being watched already; choose another --job",
                         run->name);
    if (outcome == REFUSED)
        return go_unwatched(run, launch, err);
    run->lost = outcome == UNANSWERED;
    if (run->lost)
        log_warn("%s; the job runs unwatched until the daemon answers", err->text);
    run->published = !run->shared;
    if (run->shared)
        client_add_flags(options, &run->flags);
    else
        private_job_publish(run->name, launch_state_path(launch), client, launch_key(launch),
                            &run->flags);
    return 0;
}

/* The daemon keeps a job that it hears nothing of only while the connection that asked for it
 * lasts, so each new one asks again. Not for a run that is done, though: that would make another.
 */
static cJSON *fetch_status(struct job_run *run, int64_t hold, struct error *err)
{
    struct client *client = &run->client;
    client->deadline = run->shared ? clock_now() + hold + SHARED_REPLY : 0;
    if (run->id) {
        cJSON *status = client_status(client, run->id, hold, err);
        bool done = streq(json_text(status, "state", NULL), "done");
        if (!client->link || done || run->connection == client->connections)
            return status;
        cJSON_Delete(status);
    }
    enum registration outcome = send_request(run, err);
    if (outcome == REGISTERED)
        return client_status(client, run->id, 0, err);
    client->failure = outcome == UNANSWERED ? EXIT_INCONCLUSIVE : EXIT_USAGE;
    return NULL;
}

cJSON *job_run_poll(struct job_run *run)
{
    if (run->given_up)
        return NULL;
    struct error err;
    cJSON *status = fetch_status(run, 0, &err);
    /* A private daemon has been restarted as often as it may be. */
    run->given_up = !status && (!run->shared || run->client.failure == EXIT_USAGE);
    if (run->given_up)
        log_warn("%s; the job goes on unwatched", err.text);
    else if (!status && !run->lost)
        log_warn("%s; the job goes on, unwatched until the daemon answers", err.text);
    else if (status && run->lost)
        log_info("the daemon answers, and has the job as run %s", run->id);
    run->lost = !status;
    return status;
}

static cJSON *cancel(struct job_run *run, int exit_status, struct error *err)
{
    struct client *client = &run->client;
    client->deadline = 0;
    client->brief = false;
    cJSON *request = client_request(client, "cancel");
    json_add_text(request, "run", run->id);
    json_add_integer(request, "exit_status", exit_status);
    cJSON *reply = client_call(client, request, err);
    cJSON *status = reply ? client_status(client, run->id, SHARED_REPLY, err) : NULL;
    cJSON_Delete(reply);
    return status;
}

cJSON *job_run_end(struct job_run *run, bool started, int exit_status)
{
    if (run->given_up || !run->id)
        return NULL;
    struct error err;
    int64_t hold = started && exit_status != 0 ? LAST_REPORTS_AFTER_FAILURE : LAST_REPORTS;
    cJSON *last = fetch_status(run, hold, &err);
    cJSON *status = last ? cancel(run, exit_status, &err) : NULL;
    cJSON_Delete(last);
    if (!status)
        log_warn("%s; run %s is not saved", err.text, run->id);
    return status;
}

void job_run_close(struct job_run *run)
{
    if (run->published)
        private_job_withdraw(run->name);
    client_close(&run->client);
    strings_free(&run->flags);
    cJSON_Delete(run->request);
    free(run->id);
    *run = (struct job_run){0};
}
