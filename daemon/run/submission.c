#include "daemon/run/submission.h"

#include <stdlib.h>

#include "daemon/run/workers.h"
#include "proto/plan/hostlist.h"

#define LONGEST_DEFAULT_WAIT SECONDS(1800)

enum {
    MAX_WAIT_SECONDS = 30 * 24 * 3600,
    MAX_REASON_LENGTH = 1024,
    MAX_HOST_TEXT = 4 << 20, /* the most hosts, with names of 64 bytes */
};

static bool given(const cJSON *value)
{
    return value && !cJSON_IsNull(value);
}

static int parse_hosts(struct submission *submission, const cJSON *names, struct error *err)
{
    int count = cJSON_GetArraySize(names);
    if (count == 0 || count > HOSTLIST_MAX_HOSTS)
        return error_set(err, "there must be from 1 to %d hosts", HOSTLIST_MAX_HOSTS);
    size_t bytes = 0;
    const cJSON *name;
    cJSON_ArrayForEach(name, names) {
        if (!cJSON_IsString(name))
            return error_set(err, "a host's name must be text");
        bytes += strlen(name->valuestring);
        if (bytes > MAX_HOST_TEXT)
            return error_set(err, "the names are over the limit of %d MiB", MAX_HOST_TEXT >> 20);
        if (hostlist_check_name(name->valuestring, err) < 0)
            return -1;
        host_set_add(&submission->expected_hosts, name->valuestring);
    }
    return 0;
}

static int parse_expect(struct submission *submission, struct error *err)
{
    const cJSON *expect = json_get(submission->request, "expect");
    if (!given(expect))
        return 0;
    if (cJSON_IsArray(expect))
        return parse_hosts(submission, expect, err) < 0 ? error_wrap(err, "\"expect\"") : 0;
    submission->expected_ranks = json_int(submission->request, "expect", 0);
    if (submission->expected_ranks < 1)
        return error_set(err, "\"expect\" must be a count of ranks above 0, or an array of hosts");
    return 0;
}

static int parse_wait(struct submission *submission, struct error *err)
{
    submission->wait_given = given(json_get(submission->request, "wait"));
    double seconds = submission->wait_given ? json_number(submission->request, "wait", -1) : 0;
    if (!(seconds >= 0 && seconds <= MAX_WAIT_SECONDS))
        return error_set(err, "\"wait\" must be from 0 to %d seconds", MAX_WAIT_SECONDS);
    double waited = json_number(submission->request, "waited", 0);
    submission->waited = waited > 0 && waited <= MAX_WAIT_SECONDS ? from_seconds(waited) : 0;
    submission->wait = submission->wait_given
                           ? from_seconds(seconds)
                           : MAX_OF(LONGEST_DEFAULT_WAIT - submission->waited, 0);
    return 0;
}

static int parse_launch_error(struct submission *submission, const cJSON *entry, struct error *err)
{
    struct launch_error parsed = {entry->string, json_text(entry, "reason", NULL),
                                  json_int(entry, "status", -1), json_flag(entry, "setup")};
    if (hostlist_check_name(parsed.host, err) < 0)
        return -1;
    if (!parsed.reason || strlen(parsed.reason) > MAX_REASON_LENGTH)
        return error_set(err, "%s needs a \"reason\" of at most %d bytes", parsed.host,
                         MAX_REASON_LENGTH);
    if (given(json_get(entry, "status")) && (parsed.status < 0 || parsed.status > 255))
        return error_set(err, "the \"status\" of %s must be from 0 to 255", parsed.host);
    struct host_name *host = host_set_add(&submission->launch_errors, parsed.host);
    if (!host->value)
        host->value = memcpy(xcalloc(1, sizeof parsed), &parsed, sizeof parsed);
    return 0;
}

static int parse_launch_errors(struct submission *submission, struct error *err)
{
    const cJSON *errors = json_get(submission->request, "launch_errors"), *entry;
    if (!given(errors))
        return 0;
    if (!cJSON_IsObject(errors) || cJSON_GetArraySize(errors) > MAX_LAUNCH_ERRORS)
        return error_set(err, "\"launch_errors\" must be an object of at most %d hosts",
                         MAX_LAUNCH_ERRORS);
    cJSON_ArrayForEach(entry, errors)
        if (parse_launch_error(submission, entry, err) < 0)
            return error_wrap(err, "\"launch_errors\"");
    return 0;
}

static int parse_topology(struct submission *submission, struct error *err)
{
    submission->topology_given = given(json_get(submission->request, "topology"));
    const char *key = submission->topology_given ? "topology" : "slurm_topology";
    const cJSON *json = json_get(submission->request, key);
    if (given(json) && topology_from_json(json, &submission->topology, err) < 0)
        return error_wrap(err, "\"%s\"", key);
    /* A short host list can stand for many names. */
    for (size_t i = 0; i < submission->topology.port_count; i++) {
        const struct topology_port *port = &submission->topology.ports[i];
        submission->size += sizeof *port + (port->host ? strlen(port->host) : 0);
    }
    return 0;
}

static int parse_baseline(struct submission *submission, struct error *err)
{
    const cJSON *json = json_get(submission->request, "baseline");
    if (!given(json))
        return 0;
    if (!cJSON_IsArray(json_get(json, "steps")))
        return error_set(err, "\"baseline\" is not a result: it has no steps");
    submission->baseline = baseline_from_json(json);
    submission->size += json_size(json); /* about as much again */
    return 0;
}

int submission_parse(struct submission *submission, const cJSON *request, struct error *err)
{
    cJSON *copy = json_copy(request);
    *submission = (struct submission){
        .request = copy,
        .size = json_size(copy),
        .pool = json_text(copy, "pool", "default"),
        .command = json_text(copy, "command", NULL),
        .cluster = json_text(copy, "cluster", NULL),
        .note = json_text(copy, "note", NULL),
        .token = json_text(copy, "token", NULL),
        .strict = json_flag(copy, "strict"),
        .allow_busy = json_flag(copy, "allow_busy"),
        .guessed_size = json_flag(copy, "guessed_size"),
        .own = json_flag(copy, "own"),
    };
    if (workers_check_pool(submission->pool, err) < 0 || parse_expect(submission, err) < 0 ||
        parse_wait(submission, err) < 0 || parse_launch_errors(submission, err) < 0 ||
        parse_topology(submission, err) < 0 || parse_baseline(submission, err) < 0)
        return -1;
    if (result_check_labels(submission->cluster, submission->note, err) < 0)
        return -1;
    if (submission->token && strlen(submission->token) > MAX_TOKEN_LENGTH)
        return error_set(err, "\"token\" is longer than %d bytes", MAX_TOKEN_LENGTH);
    if (!cJSON_IsObject(json_get(copy, "plan")))
        return error_set(err, "\"plan\" must be a plan");
    submission->plan = plan_from_json(json_get(copy, "plan"), err);
    return submission->plan ? 0 : error_wrap(err, "plan");
}

void submission_free(struct submission *submission)
{
    if (submission->plan)
        plan_destroy(submission->plan);
    host_set_free(&submission->expected_hosts, NULL);
    host_set_free(&submission->launch_errors, free);
    baseline_destroy(submission->baseline);
    topology_free(&submission->topology);
    cJSON_Delete(submission->request);
}
