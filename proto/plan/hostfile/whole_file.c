/* Accounts for what a line alone cannot settle, against the hosts of the whole file: lines that
 * were skipped, names that have two meanings, and one name at two addresses. */
#include <stdlib.h>
#include <strings.h>

#include "proto/plan/hostfile/internal.h"

enum {
    MOST_NAMED = 8 /* in the notice */
};

struct file_hosts {
    struct host_set names; /* their first labels */
    struct map shapes;     /* of those, and of the whole names */
};

enum resemblance {
    RESEMBLES_NONE,
    RESEMBLES_SERIES, /* gpu03 beside gpu01 */
    RESEMBLES_LISTED,
};

void host_file_note_skipped(struct host_parser *parser, const struct host_line *line)
{
    *ARRAY_PUSH(parser->skipped.at, parser->skipped.count) = *line;
}

int host_file_note_address(struct host_parser *parser, const char *address, bool dual_stack)
{
    const char *name = parser->items[parser->count - 1].entry.name;
    struct host_set *set = &parser->addressed[dual_stack && strchr(address, ':')];
    const struct host_name *known = host_set_match(set, name, NULL).host;
    if (known && strcasecmp(known->value, address) != 0)
        return error_set(parser->err,
                         "%.80s is at %.80s here and at %.80s above, so it could be one host or "
                         "two; keep one line, or give each its own name",
                         name, address, (const char *)known->value);
    if (!known)
        host_set_add(set, name)->value = xstrdup(address);
    return 0;
}

static void label_and_shape(const char *name, char *label, char *shape)
{
    text_copy(label, HOST_NAME_SIZE, name);
    if (!host_name_is_address(label))
        label[strcspn(label, ".")] = '\0';
    cell_shape(label, shape);
}

static enum resemblance resemblance(const struct file_hosts *hosts, const char *name)
{
    char label[HOST_NAME_SIZE], shape[HOST_NAME_SIZE];
    label_and_shape(name, label, shape);
    if (host_set_match(&hosts->names, label, NULL).host)
        return RESEMBLES_LISTED;
    return map_get_text(&hosts->shapes, shape) ? RESEMBLES_SERIES : RESEMBLES_NONE;
}

static void announce(struct host_parser *parser, size_t *named, size_t line, const char *text,
                     const char *reason)
{
    if (++*named <= MOST_NAMED)
        buf_printf(&parser->notice, "%s\"%.60s\" (line %zu%s)", *named > 1 ? ", " : "", text, line,
                   reason);
}

/* ^NAME excludes a host of the file's series, and otherwise names a file. Such a host is also kept
 * where /etc/hosts has it only at the loopback address. */
static void settle_items(struct host_parser *parser, const struct file_hosts *hosts, size_t *named)
{
    size_t kept = 0;
    for (size_t i = 0; i < parser->count; i++) {
        struct host_item item = parser->items[i];
        enum resemblance kin = resemblance(hosts, item.entry.name);
        if (item.kind == ITEM_CARET) {
            char shape[HOST_NAME_SIZE];
            cell_shape(item.entry.name, shape);
            item.excluded = map_get_text(&hosts->shapes, shape) != NULL;
            item.kind = item.excluded ? ITEM_HOSTS : ITEM_FILE;
        }
        if (item.kind != ITEM_OWN_NAME || kin == RESEMBLES_SERIES) {
            parser->items[kept++] = item;
            continue;
        }
        if (kin == RESEMBLES_NONE)
            announce(parser, named, item.line, item.entry.name,
                     ", taken for the machine that the file is from");
        free(item.entry.name);
        free(item.entry.user);
    }
    parser->count = kept;
}

static int check_skipped(struct host_parser *parser, const struct file_hosts *hosts,
                         const struct host_line *line)
{
    static const char separators[] = BLANKS DELIMITERS "\"():";
    int status = 0;
    for (const char *at = line->text; status == 0 && *(at += strspn(at, separators));) {
        char *word = xstrndup(at, hostlist_span(at, separators));
        if (cell_is(word, CELL_SURE_HOST) && resemblance(hosts, word) == RESEMBLES_SERIES) {
            parser->line = line->number;
            status = error_set(parser->err,
                               "%.80s looks like a host, but its line like a title or a total; "
                               "make it a row, or remove it",
                               word);
        }
        at += strlen(word);
        free(word);
    }
    return status;
}

int host_file_check_whole(struct host_parser *parser)
{
    struct file_hosts hosts = {0};
    for (size_t i = 0; i < parser->count; i++) {
        char label[HOST_NAME_SIZE], shape[HOST_NAME_SIZE];
        if (parser->items[i].kind != ITEM_HOSTS)
            continue;
        label_and_shape(parser->items[i].entry.name, label, shape);
        host_set_add(&hosts.names, label);
        map_put_text(&hosts.shapes, shape, parser);
        cell_shape(parser->items[i].entry.name, shape);
        map_put_text(&hosts.shapes, shape, parser);
    }
    size_t named = 0;
    int status = 0;
    settle_items(parser, &hosts, &named);
    for (size_t i = 0; status == 0 && i < parser->skipped.count; i++) {
        const struct host_line *line = &parser->skipped.at[i];
        status = check_skipped(parser, &hosts, line);
        announce(parser, &named, line->number, line->text, "");
    }
    if (named > MOST_NAMED)
        buf_printf(&parser->notice, " and %zu more", named - MOST_NAMED);
    host_set_free(&hosts.names, NULL);
    map_clear(&hosts.shapes, NULL);
    return status;
}
