/* pgctl store: looks into the daemon's key spaces, and changes them. */
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "proto/util/units.h"
#include "proto/wire/base64.h"
#include "proto/wire/c10d.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/table.h"

struct store_options {
    struct client_options client;
    const char *space, *file;
    int limit;
    bool json;
};

#define FIELD(name) .offset = offsetof(struct store_options, name)
static const struct option_spec store_option_specs[] = {
    {"space", .kind = OPTION_TEXT, FIELD(space), .argument = "NAME", .once = true,
     .help = "a key space, or the port of a --torch-listen (default: all, or the only such port)"},
    {"file", .kind = OPTION_TEXT, FIELD(file), .argument = "PATH",
     .help = "for set: take the value from this file"},
    {"limit", .kind = OPTION_INT, FIELD(limit), .argument = "N", .min = 1, .max = 100000,
     .help = "list at most N rows (default: 1000)"},
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print the daemon's reply"},
    {0},
};

static void format_text(struct buf *out, const cJSON *row, const char *field)
{
    buf_puts(out, json_text(row, field, ""));
}

static void format_count(struct buf *out, const cJSON *row, const char *field)
{
    if (json_get(row, field))
        buf_printf(out, "%.0f", json_number(row, field, 0));
}

static void format_bytes(struct buf *out, const cJSON *row, const char *field)
{
    char text[UNITS_TEXT_SIZE];
    if (json_get(row, field))
        buf_puts(out, units_format_bytes(json_integer(row, field, 0), text));
}

static void format_seconds(struct buf *out, const cJSON *row, const char *field)
{
    char text[UNITS_TEXT_SIZE];
    if (json_get(row, field))
        buf_puts(out, units_format_duration(from_seconds(json_number(row, field, 0)), text));
}

static void format_lifetime(struct buf *out, const cJSON *row, const char *field)
{
    buf_puts(out, json_flag(row, field) ? "its job ends" : "deleted");
}

static void format_barrier(struct buf *out, const cJSON *row, const char *field)
{
    if (json_get(row, field))
        buf_printf(out, "%.0f of %.0f arrived", json_number(row, field, 0),
                   json_number(row, "size", 0));
}

static void format_waiters(struct buf *out, const cJSON *row, const char *field)
{
    int64_t named = 0, count = json_integer(row, "waiting", 0);
    const cJSON *client;
    cJSON_ArrayForEach(client, json_get(row, field)) {
        if (named == 2)
            break;
        buf_printf(out, "%s%s", named++ ? ", " : "", json_text(client, "peer", ""));
        if (json_get(client, "pid"))
            buf_printf(out, " (pid %.0f)", json_number(client, "pid", 0));
    }
    if (count > named)
        buf_printf(out, " and %lld more", (long long)(count - named));
}

struct store_column {
    const char *heading, *field; /* NULL ends a list */
    void (*format)(struct buf *out, const cJSON *row, const char *field);
    bool numeric;
};

static const struct store_column space_columns[] = {
    {"space", "space", format_text},
    {"kind", "kind", format_text},
    {"keys", "keys", format_count, true},
    {"memory", "bytes", format_bytes, true},
    {"clients", "clients", format_count, true},
    {"waiting", "waiting", format_count, true},
    {0},
};

static const struct store_column key_columns[] = {
    {"space", "space", format_text},           {"key", "key", format_text},
    {"size", "bytes", format_bytes, true},     {"queued", "queued", format_count, true},
    {"kept until", "of_job", format_lifetime}, {0},
};

static const struct store_column client_columns[] = {
    {"space", "space", format_text},
    {"client", "peer", format_text},
    {"pid", "pid", format_count, true},
    {"connected", "connected", format_seconds, true},
    {"job", "job", format_text},
    {"waits on", "key", format_text},
    {"for", "waited", format_seconds, true},
    {0},
};

static const struct store_column wait_columns[] = {
    {"space", "space", format_text},        {"waiting on", "key", format_text},
    {"barrier", "arrived", format_barrier}, {"for", "waited", format_seconds, true},
    {"clients", "clients", format_waiters}, {0},
};

static const struct store_action {
    const char *name;
    const char *operand; /* the request's field for it; NULL if the action takes none */
    bool needs_operand;
    const struct store_column *columns; /* if it lists */
    const char *nothing;                /* in place of an empty list */
} store_actions[] = {
    {"spaces", .columns = space_columns, .nothing = "There is no key space."},
    {"keys", "prefix", .columns = key_columns, .nothing = "There is no key."},
    {"clients", .columns = client_columns, .nothing = "No client is connected."},
    {"waits", .columns = wait_columns, .nothing = "Nobody is waiting."},
    {"get", "key", true},
    {"set", "key", true},
    {"delete", "key", true},
    {"clear", "prefix"},
    {0},
};

static const struct store_action *find_action(const char *name, struct error *err)
{
    for (const struct store_action *action = store_actions; action->name; action++)
        if (streq(action->name, name))
            return action;
    error_unknown(err, "store action", name, store_actions, sizeof *store_actions);
    return NULL;
}

static int check_operands(const struct store_action *action, size_t count,
                          const struct store_options *options, struct error *err)
{
    if (streq(action->name, "set"))
        return count == (options->file ? 1 : 2)
                   ? 0
                   : error_set(err, "write: store set KEY VALUE, or store set KEY --file PATH");
    if (options->file)
        return error_set(err, "--file is only for store set");
    if (count < action->needs_operand)
        return error_set(err, "store %s needs a key", action->name);
    if (count > (action->operand != NULL))
        return error_set(err, "store %s takes %s operand; a key space is named with --space",
                         action->name, action->operand ? "one" : "no");
    return 0;
}

static int add_value(cJSON *request, char *const *operands, const char *file, struct error *err)
{
    struct buf value = {0};
    int status = file ? file_read(file, C10D_MAX_VALUE, &value, err) : 0;
    if (!file)
        buf_puts(&value, operands[1]);
    char *encoded = base64_encode(buf_text(&value), value.length);
    json_add_text(request, "value", encoded);
    free(encoded);
    buf_free(&value);
    return status;
}

/* `operands` ends with NULL. */
static cJSON *ask(struct client *client, const struct store_action *action, char *const *operands,
                  const struct store_options *options, int64_t offset, struct error *err)
{
    cJSON *request = client_request(client, "store");
    json_add_integer(request, "offset", offset);
    json_add_text(request, "action", action->name);
    if (options->space)
        json_add_text(request, "space", options->space);
    if (options->limit)
        json_add_integer(request, "limit", options->limit);
    if (operands[0])
        json_add_text(request, action->operand, operands[0]);
    if (streq(action->name, "set") && add_value(request, operands, options->file, err) < 0) {
        cJSON_Delete(request);
        return NULL;
    }
    return client_call(client, request, err);
}

static void join_parts(cJSON *whole, const cJSON *part)
{
    if (json_get(part, "value")) {
        char *value =
            xasprintf("%s%s", json_text(whole, "value", ""), json_text(part, "value", ""));
        json_set(whole, "value", cJSON_CreateString(value));
        free(value);
    } else {
        double removed = json_number(whole, "removed", 0) + json_number(part, "removed", 0);
        json_set(whole, "removed", cJSON_CreateNumber(removed));
    }
}

/* The daemon sends a long value, and clears a large space, in parts. */
static cJSON *ask_for_all(struct client *client, const struct store_action *action,
                          char *const *operands, const struct store_options *options,
                          struct error *err)
{
    cJSON *whole = ask(client, action, operands, options, 0, err);
    for (int64_t next = json_integer(whole, "next", 0); next > 0;) {
        cJSON *part = ask(client, action, operands, options, next, err);
        if (!part) {
            error_wrap(err, "store %s was only partly done", action->name);
            cJSON_Delete(whole);
            return NULL;
        }
        join_parts(whole, part);
        next = json_integer(part, "next", 0);
        cJSON_Delete(part);
    }
    cJSON_DeleteItemFromObjectCaseSensitive(whole, "next");
    return whole;
}

static void print_list(const struct store_action *action, const cJSON *reply)
{
    struct grid grid = {0};
    for (const struct store_column *column = action->columns; column->heading; column++)
        grid_add_column(&grid, column->heading, NULL, column->numeric);
    const cJSON *row;
    cJSON_ArrayForEach(row, json_get(reply, action->name)) {
        for (const struct store_column *column = action->columns; column->heading; column++) {
            struct buf cell = {0};
            column->format(&cell, row, column->field);
            grid_take(&grid, &cell);
        }
    }
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    if (grid_row_count(&grid)) {
        grid.omitted = (size_t)json_integer(reply, "total", 0) - grid_row_count(&grid);
        grid_drop_empty_columns(&grid);
        table_draw(&terminal, &grid, GRID_WHOLE);
    } else {
        terminal_wrap(&terminal, 0, action->nothing);
    }
    cli_print(&terminal.text);
    grid_free(&grid);
}

/* A pipe gets the very bytes. A terminal gets what it can only display. */
static void print_value(const cJSON *reply)
{
    struct buf value = {0}, shown = {0};
    base64_decode(json_text(reply, "value", ""), &value);
    text_append_printable(&shown, buf_text(&value), value.length);
    buf_puts(&shown, "\n");
    cli_print(isatty(STDOUT_FILENO) ? &shown : &value);
    buf_free(&value);
    buf_free(&shown);
}

static void print_removed(const cJSON *reply)
{
    long long removed = json_integer(reply, "removed", 0), named = 0;
    const cJSON *row;
    cJSON_ArrayForEach(row, json_get(reply, "keys")) {
        log_info("removed %s from %s", json_text(row, "key", "?"), json_text(row, "space", "?"));
        named++;
    }
    if (removed > named)
        log_info("and %lld more", removed - named);
    printf("Removed %lld key%s.\n", removed, removed == 1 ? "" : "s");
}

static void print_reply(const struct store_action *action, const cJSON *reply)
{
    if (action->columns)
        print_list(action, reply);
    else if (json_get(reply, "value"))
        print_value(reply);
    else if (json_get(reply, "removed"))
        print_removed(reply);
}

/* With no action, what someone whose job is stuck wants: the spaces, and who waits for what. */
static int show_overview(struct client *client, const struct store_options *options,
                         struct error *err)
{
    static char *const no_operands[2];
    const struct store_action *spaces = find_action("spaces", err),
                              *waits = find_action("waits", err);
    cJSON *reply = ask(client, spaces, no_operands, options, 0, err);
    cJSON *waiting = reply ? ask(client, waits, no_operands, options, 0, err) : NULL;
    if (waiting && options->json) {
        json_add(reply, "waits", json_copy(json_get(waiting, "waits")));
        cli_print_json(reply);
    } else if (waiting) {
        print_list(spaces, reply);
        putchar('\n');
        print_list(waits, waiting);
    }
    int status = waiting ? 0 : -1;
    cJSON_Delete(reply);
    cJSON_Delete(waiting);
    return status;
}

static int perform(struct client *client, const struct strings *operands,
                   const struct store_options *options, struct error *err)
{
    const struct store_action *action = NULL;
    if (operands->count) {
        action = find_action(operands->at[0], err);
        if (!action || check_operands(action, operands->count - 1, options, err) < 0)
            return -1;
    }
    if (client_init(client, &options->client, err) < 0)
        return -1;
    if (!action)
        return show_overview(client, options, err);
    cJSON *reply = ask_for_all(client, action, operands->at + 1, options, err);
    if (!reply)
        return -1;
    if (options->json)
        cli_print_json(reply);
    else
        print_reply(action, reply);
    cJSON_Delete(reply);
    return 0;
}

int store_command(int argc, char **argv)
{
    struct store_options options = {0};
    const struct command_line line = {
        .usage = "pgctl store [ACTION] [OPTION]...",
        .summary = "Inspects or changes the daemon's key-value store. With no action, it lists the "
                   "key spaces and the keys that clients wait for.",
        .groups = (struct option_group[]){{"Options", store_option_specs, &options},
                                          {"Daemon", client_option_specs, &options.client},
                                          {0}},
        .max_operands = 3,
        .epilogue = "Actions:\n"
                    "  spaces           list the key spaces\n"
                    "  keys [PREFIX]    list keys and queues\n"
                    "  clients          list connections\n"
                    "  waits            list the keys and barriers that clients wait on\n"
                    "  get KEY          print a value\n"
                    "  set KEY VALUE    store a value, and wake whoever waits on it\n"
                    "  delete KEY       remove one key\n"
                    "  clear [PREFIX]   remove all keys, or those with that prefix",
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct client client = {.failure = EXIT_USAGE};
    struct error err;
    status = perform(&client, &operands, &options, &err) < 0 ? cli_fail(client.failure, &err)
                                                             : EXIT_PASS;
    client_close(&client);
    strings_free(&operands);
    return status;
}
