#include "proto/model/job_figures.h"

#include <math.h>
#include <stdlib.h>

static void add_share(cJSON *json, const char *key, double share)
{
    json_add_number(json, key, round(share * 1e4) / 1e4);
}

static void write_communicator(cJSON *json, const struct communicator_figures *figures)
{
    struct buf ranks = {0};
    ranks_format(&ranks, &figures->ranks);
    json_add_text(json, "name", figures->name);
    json_add_integer(json, "size", figures->size);
    json_add_text(json, "ranks", buf_text(&ranks));
    json_add_integer(json, "hosts", figures->hosts);
    json_add_flag(json, "closed", figures->closed);
    json_add_integer(json, "calls", figures->calls);
    json_add_integer(json, "bytes", figures->bytes);
    add_share(json, "in_calls", figures->in_calls);
    json_add_text(json, "op", figures->op);
    json_add_integer(json, "op_bytes", figures->op_bytes);
    json_add_number(json, "busbw", round(figures->busbw * 1e6) / 1e6);
    buf_free(&ranks);
}

static void write_rank(cJSON *json, const struct rank_figures *figures, size_t history_length)
{
    json_add_integer(json, "rank", figures->rank);
    json_add_text(json, "host", figures->host);
    json_add_integer(json, "pid", figures->pid);
    json_add_text(json, "state", figures->state);
    json_add_integer(json, "calls", figures->calls);
    add_share(json, "in_calls", figures->in_calls);
    add_share(json, "waiting", figures->waiting);
    /* As text, since a large job has nearly a million of these. */
    struct buf history = {0};
    buf_puts(&history, "[");
    for (size_t i = 0; i < history_length; i++) {
        if (figures->history[i] == NO_PERCENTAGE)
            buf_puts(&history, i ? ",null" : "null");
        else
            buf_printf(&history, i ? ",%d" : "%d", figures->history[i]);
    }
    buf_puts(&history, "]");
    json_add_printed(json, "history", buf_text(&history));
    buf_free(&history);
}

cJSON *job_figures_to_json(const struct job_figures *figures)
{
    cJSON *json = json_object();
    json_add_text(json, "user", figures->user);
    json_add_number(json, "exit_status",
                    figures->exit_status < 0 ? NAN : (double)figures->exit_status);
    json_add_flag(json, "stopped", figures->stopped);
    json_add_number(json, "seconds", figures->seconds);
    json_add_number(json, "hang_after", figures->hang_after);
    json_add_text(json, "waiting", figures->waiting);
    json_add(json, "awaited", ranks_to_json(&figures->awaited));
    json_add_number(json, "waited", figures->waited);
    json_add_texts(json, "remarks", &figures->remarks);
    add_share(json, "in_calls", figures->in_calls);
    add_share(json, "waiting_share", figures->waiting_share);
    add_share(json, "calls_per_second", figures->calls_per_second);
    json_add_number(json, "history_period", figures->history_period);
    json_add_integer(json, "communicator_total", (int64_t)figures->communicator_total);
    json_add_integer(json, "rank_total", (int64_t)figures->rank_total);
    cJSON *list = json_add_array(json, "communicators");
    for (size_t i = 0; i < figures->communicator_count; i++)
        write_communicator(json_add_object(list, NULL), &figures->communicators[i]);
    list = json_add_array(json, "ranks");
    for (size_t i = 0; i < figures->rank_count; i++)
        write_rank(json_add_object(list, NULL), &figures->ranks[i], figures->history_length);
    return json;
}

static void read_communicator(struct communicator_figures *figures, const cJSON *json)
{
    *figures = (struct communicator_figures){
        .name = json_dup_text(json, "name"),
        .size = json_int(json, "size", 0),
        .hosts = json_int(json, "hosts", 0),
        .closed = json_flag(json, "closed"),
        .calls = json_integer(json, "calls", 0),
        .bytes = json_integer(json, "bytes", 0),
        .in_calls = json_number(json, "in_calls", NAN),
        .op = json_dup_text(json, "op"),
        .op_bytes = json_integer(json, "op_bytes", 0),
        .busbw = json_number(json, "busbw", NAN),
    };
    ranks_parse(&figures->ranks, json_text(json, "ranks", ""));
}

/* Returns the length of its history. */
static size_t read_rank(struct rank_figures *figures, const cJSON *json)
{
    *figures = (struct rank_figures){
        .rank = json_int(json, "rank", 0),
        .pid = json_int(json, "pid", 0),
        .host = json_dup_text(json, "host"),
        .state = json_dup_text(json, "state"),
        .calls = json_integer(json, "calls", 0),
        .in_calls = json_number(json, "in_calls", NAN),
        .waiting = json_number(json, "waiting", NAN),
    };
    memset(figures->history, NO_PERCENTAGE, sizeof figures->history);
    size_t length = 0;
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_get(json, "history")) {
        if (length == MAX_HISTORY)
            break;
        if (cJSON_IsNumber(entry))
            figures->history[length] = (int8_t)fmin(fmax(entry->valuedouble, 0), 100);
        length++;
    }
    return length;
}

static size_t read_total(const cJSON *json, const char *key, size_t listed)
{
    int total = json_int(json, key, 0);
    return total > 0 ? MAX_OF((size_t)total, listed) : listed;
}

struct job_figures *job_figures_from_json(const cJSON *json)
{
    if (!cJSON_IsObject(json))
        return NULL;
    struct job_figures *figures = xcalloc(1, sizeof *figures);
    *figures = (struct job_figures){
        .user = json_dup_text(json, "user"),
        .exit_status = json_int(json, "exit_status", -1),
        .stopped = json_flag(json, "stopped"),
        .seconds = json_number(json, "seconds", 0),
        .hang_after = json_number(json, "hang_after", 0),
        .waiting = json_dup_text(json, "waiting"),
        .waited = json_number(json, "waited", 0),
        .in_calls = json_number(json, "in_calls", NAN),
        .waiting_share = json_number(json, "waiting_share", NAN),
        .calls_per_second = json_number(json, "calls_per_second", NAN),
        .history_period = json_number(json, "history_period", 0),
    };
    ranks_from_json(&figures->awaited, json_get(json, "awaited"));
    json_texts(json, "remarks", &figures->remarks);
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(json, "communicators"))
        read_communicator(ARRAY_PUSH(figures->communicators, figures->communicator_count), item);
    cJSON_ArrayForEach(item, json_get(json, "ranks")) {
        size_t length = read_rank(ARRAY_PUSH(figures->ranks, figures->rank_count), item);
        figures->history_length = MAX_OF(figures->history_length, length);
    }
    figures->communicator_total =
        read_total(json, "communicator_total", figures->communicator_count);
    figures->rank_total = read_total(json, "rank_total", figures->rank_count);
    return figures;
}

struct communicator_figures communicator_figures_copy(const struct communicator_figures *figures)
{
    struct communicator_figures copy = *figures;
    copy.name = text_dup(figures->name);
    copy.op = text_dup(figures->op);
    copy.ranks = (struct ranks){0};
    ranks_add_all(&copy.ranks, &figures->ranks);
    return copy;
}

void communicator_figures_free(struct communicator_figures *figures)
{
    free(figures->name);
    free(figures->op);
    ranks_free(&figures->ranks);
}

void job_figures_destroy(struct job_figures *figures)
{
    if (!figures)
        return;
    for (size_t i = 0; i < figures->communicator_count; i++)
        communicator_figures_free(&figures->communicators[i]);
    for (size_t i = 0; i < figures->rank_count; i++) {
        free(figures->ranks[i].host);
        free(figures->ranks[i].state);
    }
    free(figures->communicators);
    free(figures->ranks);
    free(figures->user);
    free(figures->waiting);
    ranks_free(&figures->awaited);
    strings_free(&figures->remarks);
    free(figures);
}
