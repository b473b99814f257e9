/* ibnetdiscover prints a record for each node, with a line for each of its cables:
 *
 *   Switch 65 "S-00000000000000a1"  # "MF0;leaf1:MQM9700/U1" enhanced port 0 lid 7 lmc 0
 *   [1] "H-00000000000000b1"[1](b1)  # "gpu01 mlx5_0" lid 12 4xNDR
 *
 * or with -p, only a line for each port:
 *
 *   SW 7 1 0x00000000000000a1 4x NDR - CA 12 1 0x00000000000000b1 ( 'leaf1' - 'gpu01 mlx5_0' )
 *
 * A cable is listed at both of its ends, and either will do. */
#include <regex.h>
#include <stdlib.h>

#include "proto/plan/topology/formats.h"
#include "proto/plan/topology/infiniband.h"

enum {
    LONGEST_LINE = 1024,
    MOST_CABLES = 1 << 20,
    MOST_FIELDS = 12,
};

enum ib_line {
    LINE_RECORD,
    LINE_CABLE,
    LINE_PORT,
    LINE_OF_NO_USE,
    LINE_KINDS,
};

#define GAP "[ \t]+"
#define GUID "([0-9a-fA-F]{1,16})"
#define PORT "\\[([0-9]{1,3})\\]"
#define PORT_END "(SW|CA|RT)" GAP "[0-9]+" GAP "([0-9]{1,3})" GAP "0x" GUID

static const char *const line_patterns[LINE_KINDS] = {
    [LINE_RECORD] = "^[SCR][a-z]+" GAP "[0-9]+" GAP "\"([SHR])-" GUID "\"[^\"]*(\"(.*)\")?",
    [LINE_CABLE] = "^" PORT "[^\"]*\"([SHR])-" GUID "\"" PORT "[^\"]*(\"(.*)\")?",
    [LINE_PORT] = "^" PORT_END "[^']* - " PORT_END " \\( '(.*)' - '(.*)' \\)$",
    /* Comments, attributes, unplugged ports, the headings of -g, and warnings. */
    [LINE_OF_NO_USE] = "^(#|$|[a-z]+=0x|" PORT_END "[^'(]*'|(Non-)?Chassis|Hostname:|DR path"
                       "|ibwarn:|[^ ]*\\.c:[0-9]+;)",
};

struct ib_end {
    char type; /* 'S' for a switch, 'R' for a router, and otherwise an adapter */
    uint64_t guid;
    int port;
    const char *description;
};

struct ib_reader {
    regex_t patterns[LINE_KINDS];
    struct ib_subnet subnet;
    struct map by_guid;  /* each value is a node's index */
    struct map plugged;  /* the ports whose cable is known */
    struct ib_end owner; /* of the record at hand; its type is 0 before the first */
    char owner_description[LONGEST_LINE];
};

bool ibnetdiscover_wrote(const char *line)
{
    static const char *const starts[] = {"vendid=", "Switch\t", "Switch ", "SW ", "CA "};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (starts_with(line, starts[i])) {
            const char *rest = line + strlen(starts[i]);
            rest += strspn(rest, " \t");
            return *rest >= '0' && *rest <= '9';
        }
    }
    return false;
}

static int find_node(struct ib_reader *reader, const struct ib_end *end)
{
    struct ib_subnet *subnet = &reader->subnet;
    const uint64_t key[] = {end->guid, end->type == 'S'};
    int *index = map_get(&reader->by_guid, key, sizeof key);
    if (!index) {
        *(index = xcalloc(1, sizeof *index)) = (int)subnet->node_count;
        map_put(&reader->by_guid, key, sizeof key, index);
        *ARRAY_PUSH(subnet->nodes, subnet->node_count) =
            (struct ib_node){end->guid, end->type == 'S', xstrdup(end->description)};
    }
    return *index;
}

/* Returns whether the port was free. */
static bool plug(struct ib_reader *reader, const struct ib_end *end)
{
    const uint64_t key[] = {end->guid, (uint64_t)end->port, end->type == 'S'};
    return !map_put(&reader->plugged, key, sizeof key, reader);
}

/* A switch that can reduce data has an adapter of its own for that. */
static bool is_of_no_use(const struct ib_end *end)
{
    return end->type == 'R' || (end->type != 'S' && strstr(end->description, "Aggregation Node"));
}

static int add_cable(struct ib_reader *reader, const struct ib_end *a, const struct ib_end *b,
                     struct error *err)
{
    const struct ib_end *near = a->type == 'S' ? a : b, *far = near == a ? b : a;
    if (near->type != 'S' || is_of_no_use(far) || !plug(reader, near) || !plug(reader, far))
        return 0;
    if (reader->subnet.cable_count == MOST_CABLES)
        return error_set(err, "more than %d cables", MOST_CABLES);
    struct ib_cable cable = {{find_node(reader, near), find_node(reader, far)}};
    *ARRAY_PUSH(reader->subnet.cables, reader->subnet.cable_count) = cable;
    return 0;
}

static struct ib_end end_of(const char *type, const char *guid, const char *port,
                            const char *description)
{
    return (struct ib_end){*type, strtoull(guid, NULL, 16), (int)strtol(port, NULL, 10),
                           description};
}

static int take_fields(struct ib_reader *reader, enum ib_line kind, char *const *fields,
                       struct error *err)
{
    if (kind == LINE_RECORD) {
        text_copy(reader->owner_description, sizeof reader->owner_description, fields[4]);
        reader->owner = end_of(fields[1], fields[2], "0", reader->owner_description);
    } else if (kind == LINE_CABLE) {
        if (!reader->owner.type)
            return error_set(err, "a port comes before any Switch or Ca line");
        struct ib_end far = end_of(fields[2], fields[3], fields[4], fields[6]);
        reader->owner.port = (int)strtol(fields[1], NULL, 10);
        return add_cable(reader, &reader->owner, &far, err);
    } else if (kind == LINE_PORT) {
        struct ib_end near = end_of(fields[1], fields[3], fields[2], fields[7]);
        struct ib_end far = end_of(fields[4], fields[6], fields[5], fields[8]);
        return add_cable(reader, &near, &far, err);
    }
    return 0;
}

static int read_line(struct ib_reader *reader, const char *line, struct error *err)
{
    regmatch_t spans[MOST_FIELDS];
    enum ib_line kind = LINE_RECORD;
    if (strlen(line) >= LONGEST_LINE)
        return error_set(err, "too long for a line of ibnetdiscover's");
    while (regexec(&reader->patterns[kind], line, MOST_FIELDS, spans, 0) != 0)
        if (++kind == LINE_KINDS)
            return error_set(err, "\"%.60s\" is not a whole line of ibnetdiscover's", line);

    struct strings fields = {0};
    for (size_t i = 0; i < MOST_FIELDS; i++)
        strings_addf(&fields, "%.*s", (int)(spans[i].rm_eo - spans[i].rm_so),
                     line + MAX_OF(spans[i].rm_so, 0));
    int status = take_fields(reader, kind, fields.at, err);
    strings_free(&fields);
    return status;
}

static int read_lines(struct ib_reader *reader, const struct topology_text *input,
                      struct error *err)
{
    char *copy = xstrdup(input->text), *rest = copy;
    int status = 0;
    for (size_t number = 1; status == 0 && rest; number++)
        if (read_line(reader, text_trim(strsep(&rest, "\n")), err) < 0)
            status = error_wrap(err, "%s, line %zu", input->source, number);
    free(copy);
    if (status == 0 && reader->subnet.cable_count == 0)
        return error_set(err, "%s lists no cable to a switch", input->source);
    return status;
}

int ibnetdiscover_read(const struct topology_text *input, struct graph *graph, struct error *err)
{
    struct ib_reader reader = {0};
    for (size_t i = 0; i < LINE_KINDS; i++)
        if (regcomp(&reader.patterns[i], line_patterns[i], REG_EXTENDED) != 0)
            abort();
    int status = read_lines(&reader, input, err);
    if (status == 0 && ib_subnet_to_graph(&reader.subnet, graph, err) < 0)
        status = error_wrap(err, "%s", input->source);

    for (size_t i = 0; i < LINE_KINDS; i++)
        regfree(&reader.patterns[i]);
    for (size_t i = 0; i < reader.subnet.node_count; i++)
        free(reader.subnet.nodes[i].description);
    free(reader.subnet.nodes);
    free(reader.subnet.cables);
    map_clear(&reader.by_guid, free);
    map_clear(&reader.plugged, NULL);
    return status;
}
