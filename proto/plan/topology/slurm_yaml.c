/* Slurm's topology.yaml: a list of topologies, of which the cluster's default is read. */
#include <stdlib.h>
#include <strings.h>
#include <yaml.h>

#include "proto/plan/topology/formats.h"

enum {
    /* libyaml takes time with the square of the nesting, and of the anchors. */
    DEEPEST_NESTING = 32,
    MOST_ANCHORS = 1024,
};

/* The keys under which a kind of topology has its switches or blocks. */
struct yaml_layout {
    const char *type, *list;
    const char *const *keys; /* of an entry; the first holds its name */
    enum graph_kind kind;
};

static const struct yaml_layout layouts[] = {
    {"tree", "switches", (const char *const[]){"switch", "nodes", "children", NULL}, GRAPH_SWITCH},
    {"block", "blocks", (const char *const[]){"block", "nodes", NULL}, GRAPH_BLOCK},
};

static const char *const types_without_switches[] = {"flat", "ring", "torus3d"};

struct yaml_reader {
    yaml_document_t document;
    const char *source;
    struct graph *graph;
    struct error *err;
};

static int place_error(const struct yaml_reader *reader, yaml_mark_t mark)
{
    return error_wrap(reader->err, "%s, line %zu", reader->source, mark.line + 1);
}

static int fail(const struct yaml_reader *reader, const yaml_node_t *node, const char *why)
{
    error_set(reader->err, "%s", why);
    return place_error(reader, node->start_mark);
}

static const char *text_of(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static size_t count_items(const yaml_node_t *list)
{
    return (size_t)(list->data.sequence.items.top - list->data.sequence.items.start);
}

static const yaml_node_t *item(struct yaml_reader *reader, const yaml_node_t *list, size_t index)
{
    return yaml_document_get_node(&reader->document, list->data.sequence.items.start[index]);
}

static const yaml_node_t *field(struct yaml_reader *reader, const yaml_node_t *map, const char *key)
{
    if (map->type != YAML_MAPPING_NODE)
        return NULL;
    for (const yaml_node_pair_t *pair = map->data.mapping.pairs.start;
         pair < map->data.mapping.pairs.top; pair++)
        if (streq(text_of(yaml_document_get_node(&reader->document, pair->key)), key))
            return yaml_document_get_node(&reader->document, pair->value);
    return NULL;
}

/* A misspelt `nodes` would otherwise leave a switch empty without a word. */
static int check_entry(struct yaml_reader *reader, const yaml_node_t *entry,
                       const char *const *keys)
{
    if (!field(reader, entry, keys[0])) {
        error_set(reader->err, "each entry needs \"%s: NAME\"", keys[0]);
        return place_error(reader, entry->start_mark);
    }
    for (const yaml_node_pair_t *pair = entry->data.mapping.pairs.start;
         pair < entry->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&reader->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&reader->document, pair->value);
        if (!text_of(key) || !text_of(value))
            return fail(reader, key, "expected a name or a host list, such as gpu[01-08]");
        if (name_index(keys, text_of(key)) < 0) {
            error_unknown(reader->err, "key", text_of(key), keys, sizeof keys[0]);
            return place_error(reader, key->start_mark);
        }
        if (field(reader, entry, text_of(key)) != value)
            return fail(reader, key, "this key is given twice");
    }
    return 0;
}

static const char *list_or_null(const yaml_node_t *node)
{
    const char *text = text_of(node);
    return text && *text && !streq(text, "null") && !streq(text, "~") ? text : NULL;
}

static int read_entry(struct yaml_reader *reader, const yaml_node_t *entry,
                      const struct yaml_layout *layout)
{
    if (check_entry(reader, entry, layout->keys) < 0)
        return -1;
    char *place = xasprintf("%s, line %zu", reader->source, entry->start_mark.line + 1);
    const struct graph_definition definition = {
        .name = text_of(field(reader, entry, layout->keys[0])),
        .place = place,
        .kind = layout->kind,
        .hosts = list_or_null(field(reader, entry, "nodes")),
        .switches = list_or_null(field(reader, entry, "children")),
    };
    int status = graph_define(reader->graph, &definition, reader->err);
    free(place);
    return status < 0 ? place_error(reader, entry->start_mark) : 0;
}

static int read_entries(struct yaml_reader *reader, const yaml_node_t *body,
                        const struct yaml_layout *layout)
{
    const yaml_node_t *list = field(reader, body, layout->list);
    if (!list || list->type != YAML_SEQUENCE_NODE) {
        error_set(reader->err, "a %s needs a list of \"%s\"", layout->type, layout->list);
        return place_error(reader, body->start_mark);
    }
    for (size_t i = 0; i < count_items(list); i++)
        if (read_entry(reader, item(reader, list, i), layout) < 0)
            return -1;
    return 0;
}

static int read_topology(struct yaml_reader *reader, const yaml_node_t *topology)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        const yaml_node_t *body = field(reader, topology, layouts[i].type);
        if (body)
            return read_entries(reader, body, &layouts[i]);
    }
    for (size_t i = 0; i < COUNT_OF(types_without_switches); i++)
        if (field(reader, topology, types_without_switches[i]))
            return 0;
    return fail(reader, topology, "a topology needs one of tree, block, flat, ring and torus3d");
}

static bool is_true(const char *text)
{
    return text && (strcasecmp(text, "true") == 0 || strcasecmp(text, "yes") == 0);
}

/* A misspelt `cluster_default` would otherwise choose another topology without a word. */
static int check_topology(struct yaml_reader *reader, const yaml_node_t *topology)
{
    static const char *const keys[] = {"topology", "cluster_default", "tree", "block", "flat",
                                       "ring",     "torus3d",         NULL};
    if (topology->type != YAML_MAPPING_NODE)
        return 0;
    for (const yaml_node_pair_t *pair = topology->data.mapping.pairs.start;
         pair < topology->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&reader->document, pair->key);
        if (text_of(key) && name_index(keys, text_of(key)) < 0) {
            error_unknown(reader->err, "key", text_of(key), keys, sizeof keys[0]);
            return place_error(reader, key->start_mark);
        }
    }
    return 0;
}

/* Without a default, Slurm takes the first. */
static int read_default(struct yaml_reader *reader)
{
    const yaml_node_t *list = yaml_document_get_root_node(&reader->document);
    if (!list)
        return error_set(reader->err, "%s describes no switch or block", reader->source);
    if (list->type != YAML_SEQUENCE_NODE || count_items(list) == 0)
        return fail(reader, list, "expected a list whose entries begin with \"- topology: NAME\"");
    for (size_t i = 0; i < count_items(list); i++)
        if (is_true(text_of(field(reader, item(reader, list, i), "cluster_default"))))
            return read_topology(reader, item(reader, list, i));
    for (size_t i = 0; i < count_items(list); i++)
        if (check_topology(reader, item(reader, list, i)) < 0)
            return -1;
    return read_topology(reader, item(reader, list, 0));
}

static void open_parser(yaml_parser_t *parser, const char *text)
{
    if (!yaml_parser_initialize(parser))
        abort();
    yaml_parser_set_input_string(parser, (const unsigned char *)text, strlen(text));
}

static int explain(const struct yaml_reader *reader, const yaml_parser_t *parser, const char *text)
{
    yaml_mark_t mark = parser->problem_mark;
    /* Of a bad character, libyaml knows only the offset. */
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++)
        mark.line += text[i] == '\n';
    error_set(reader->err, "not valid YAML: %s%s%s", parser->problem ? parser->problem : "",
              parser->context ? " " : "", parser->context ? parser->context : "");
    return place_error(reader, mark);
}

/* Syntax is left to the loader. */
static int check_size(const struct yaml_reader *reader, const char *text)
{
    yaml_parser_t parser;
    yaml_token_t token;
    int status = 0, anchors = 0;
    open_parser(&parser, text);
    while (status == 0 && yaml_parser_scan(&parser, &token) && token.type != YAML_NO_TOKEN) {
        anchors += token.type == YAML_ANCHOR_TOKEN || token.type == YAML_ALIAS_TOKEN;
        if (parser.flow_level > DEEPEST_NESTING || anchors > MOST_ANCHORS) {
            error_set(reader->err, "more than %d brackets are open, or %d anchors and aliases used",
                      DEEPEST_NESTING, MOST_ANCHORS);
            status = place_error(reader, token.start_mark);
        }
        yaml_token_delete(&token);
    }
    yaml_parser_delete(&parser);
    return status;
}

/* The default topology may be in a later one, so only an empty one can be passed over. */
static int refuse_further_documents(const struct yaml_reader *reader, yaml_parser_t *parser,
                                    const char *text)
{
    int status = 0;
    for (bool more = true; more && status == 0;) {
        yaml_document_t document;
        if (!yaml_parser_load(parser, &document))
            return explain(reader, parser, text);
        const yaml_node_t *root = yaml_document_get_root_node(&document);
        more = root != NULL;
        if (more && !streq(text_of(root), ""))
            status = fail(reader, root, "a second YAML document begins; remove the \"---\" above");
        yaml_document_delete(&document);
    }
    return status;
}

int slurm_yaml_read(const struct topology_text *input, struct graph *graph, struct error *err)
{
    struct yaml_reader reader = {.source = input->source, .graph = graph, .err = err};
    if (check_size(&reader, input->text) < 0)
        return -1;
    yaml_parser_t parser;
    open_parser(&parser, input->text);
    int status;
    if (yaml_parser_load(&parser, &reader.document)) {
        status = refuse_further_documents(&reader, &parser, input->text);
        if (status == 0)
            status = read_default(&reader);
        yaml_document_delete(&reader.document);
    } else {
        status = explain(&reader, &parser, input->text);
    }
    yaml_parser_delete(&parser);
    return status;
}
