#include "worker/probes/preflight_calls.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "worker/host/route.h"

/* Prefixes of keys. The second is a counter too. */
#define CONTACTS "preflight/contact"
#define ALONE "preflight/alone"

enum {
    MAX_CALLS_WHEN_ALONE = 16,
    PEERS_ON_RAILS = 2, /* a neighbour, and one further off */
};

static int64_t deadline(const struct caller *caller)
{
    return clock_now() + caller->context->timeout;
}

static int put_json(struct caller *caller, const char *prefix, int64_t number, const cJSON *value,
                    struct error *err)
{
    struct buf text = {0};
    char *key = xasprintf("%s/%" PRId64, prefix, number);
    json_print(&text, value);
    int status = store_client_set(caller->context->store, key, text.data, text.length,
                                  deadline(caller), err);
    free(key);
    buf_free(&text);
    return status;
}

static cJSON *get_json(struct caller *caller, const char *prefix, int64_t number, struct error *err)
{
    struct buf text = {0};
    char *key = xasprintf("%s/%" PRId64, prefix, number);
    cJSON *value = NULL;
    if (store_client_get(caller->context->store, key, &text, deadline(caller), err) == 0)
        value = json_parse(buf_text(&text), text.length, err);
    free(key);
    buf_free(&text);
    return value;
}

static cJSON *open_contact(struct caller *caller)
{
    const struct probe_context *context = caller->context;
    cJSON *contact = json_object();
    json_add_integer(contact, "rank", context->world_rank);
    json_add_integer(contact, "host_index", context->host_index);
    json_add_text(contact, "host", context->host);
    if (caller->interface->name[0])
        caller->listener = reach_listen(caller->interface, contact, &caller->cannot_listen);
    if (caller->listener >= 0)
        caller->rails = rail_ends_open(caller->settings->values, caller->interface, contact);
    return contact;
}

/* Neighbours on both sides and hosts further and further off, so that each host is called by as
 * many as it calls, from its own rack and from others. */
static void choose_peers(const struct probe_context *context, struct ranks *peers)
{
    int hosts = context->host_count, wanted = json_int(context->params, "peers", 0);
    wanted = MIN_OF(wanted, hosts - 1);
    for (int i = 0; i < wanted; i++) {
        int distance = wanted == 1 ? 1 : 1 + (int)((int64_t)i * (hosts - 2) / (wanted - 1));
        ranks_add(peers, (context->host_index + distance) % hosts);
    }
}

static void report_call(const struct caller *caller, const struct reach_call *call)
{
    struct probe_context *context = caller->context;
    cJSON *row = json_object();
    json_add_text(row, "from", context->host);
    json_add_text(row, "to", json_text(call->contact, "host", ""));
    json_add_integer(row, "to_rank", json_int(call->contact, "rank", -1));
    json_add_text(row, "address", json_text(call->contact, "address", ""));
    json_add_flag(row, "reached", call->reached);
    json_add_text(row, "error", call->why_not.text);
    if (call->by)
        json_add_text(row, "via", json_text(call->contact, "via", ""));
    else
        route_describe(caller->interface, &call->target, row);
    if (call->packet_passed)
        json_add_integer(row, "packet_passed", call->packet_passed);
    if (call->packet_lost)
        json_add_integer(row, "packet_lost", call->packet_lost);
    context->emit(context, "preflight_paths", row);
}

/* The daemon must not take the wait for a hang. */
static int64_t patience(const struct probe_context *context)
{
    int64_t wanted = from_seconds(json_number(context->params, "connect_timeout", 0));
    return MIN_OF(wanted, MIN_OF(context->task_timeout, context->timeout) * 3 / 4);
}

/* Returns how many answered on NCCL's interface. */
static int call_all(struct caller *caller, const cJSON *contacts, int64_t wait, struct error *err)
{
    struct board *board = caller->context->board;
    struct reach_call *calls = NULL;
    size_t count = 0;
    const cJSON *contact;
    cJSON_ArrayForEach(contact, contacts)
        ARRAY_PUSH(calls, count)->contact = contact;
    board_phase(board, "calling %zu other hosts", count);
    size_t hosts = count;
    for (size_t i = 0; !caller->alone && i < MIN_OF(hosts, PEERS_ON_RAILS); i++)
        rail_ends_add_calls(&caller->rails, calls[i].contact, &calls, &count);
    board_set_waiting(board, true);
    reach_call_all(calls, count, wait);
    board_set_waiting(board, false);
    int answered = 0;
    for (size_t i = 0; i < hosts; i++)
        if (calls[i].why_not.code == ERROR_LIMIT)
            answered = error_coded(err, ERROR_LIMIT, "cannot call another host: %s",
                                   calls[i].why_not.text);
    for (size_t i = 0; i < count && answered >= 0; i++) {
        report_call(caller, &calls[i]);
        answered += i < hosts && calls[i].reached;
    }
    free(calls);
    return answered;
}

/* Adds it to `contacts`, unless its host does not listen or has been called. */
static int fetch_contact(struct caller *caller, const char *prefix, int64_t number, cJSON *contacts,
                         struct error *err)
{
    cJSON *contact = get_json(caller, prefix, number, err);
    if (!contact)
        return -1;
    int host = json_int(contact, "host_index", 0);
    if (json_get(contact, "port") && !ranks_contain(&caller->called, host))
        json_add(contacts, NULL, contact);
    else
        cJSON_Delete(contact);
    ranks_add(&caller->called, host);
    return 0;
}

static int call_chosen_peers(struct caller *caller, struct error *err)
{
    struct ranks peers = {0};
    cJSON *contacts = json_array();
    int status = 0;
    choose_peers(caller->context, &peers);
    for (size_t i = 0; i < peers.count && status == 0; i++)
        status = fetch_contact(caller, CONTACTS, peers.at[i], contacts, err);
    if (status == 0)
        status = call_all(caller, contacts, patience(caller->context), err);
    if (status == 0 && contacts->child)
        status = store_client_add(caller->context->store, ALONE, 1, &caller->alone,
                                  deadline(caller), err);
    cJSON_Delete(contacts);
    ranks_free(&peers);
    return status < 0 ? -1 : 0;
}

/* A host that cannot listen still publishes a contact, or its peers would wait for one. */
int caller_call_peers(struct caller *caller, struct error *err)
{
    cJSON *contact = open_contact(caller);
    int status = put_json(caller, CONTACTS, caller->context->host_index, contact, err);
    if (status == 0 && caller->listener >= 0)
        status = call_chosen_peers(caller, err);
    if (status == 0 && caller->alone)
        status = put_json(caller, ALONE, caller->alone - 1, contact, err);
    cJSON_Delete(contact);
    return status;
}

int caller_call_others_alone(struct caller *caller, struct error *err)
{
    if (!caller->alone) {
        caller_close(caller);
        return 0;
    }
    int64_t count = 0;
    cJSON *contacts = json_array();
    int status = store_client_add(caller->context->store, ALONE, 0, &count, deadline(caller), err);
    for (int64_t i = 0; status == 0 && i < MIN_OF(count - 1, MAX_CALLS_WHEN_ALONE); i++)
        status = fetch_contact(caller, ALONE, (caller->alone + i) % count, contacts, err);
    if (status == 0)
        status = call_all(caller, contacts, patience(caller->context) / 2, err);
    cJSON_Delete(contacts);
    return status < 0 ? -1 : 0;
}

void caller_close(struct caller *caller)
{
    if (caller->listener >= 0)
        close(caller->listener);
    caller->listener = -1;
    rail_ends_close(&caller->rails);
    ranks_free(&caller->called);
}
