/* Slurm's syntax: KEY=VALUE pairs with keys in any case, '#' for a comment, a backslash to continue
 * a line, and `Include FILE`. `scontrol show topology` prints the same, with further keys. */
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "proto/plan/topology/formats.h"
#include "proto/util/file.h"

enum {
    MOST_FILES = 4096,
    DEEPEST_INCLUDE = 16,
};

enum conf_key {
    KEY_SWITCH_NAME,
    KEY_BLOCK_NAME,
    KEY_BLOCK_SIZES,
    KEY_AGGREGATED_BLOCK,
    KEY_RING_NAME,
    KEY_TORUS_NAME,
    KEY_NODES, /* those before it begin a line */
    KEY_SWITCHES,
    KEY_LEVEL,
};

/* In that order, and then those of no use here. */
static const char *const key_names[] = {
    "SwitchName", "BlockName", "BlockSizes", "AggregatedBlock", "RingName",  "TorusName", "Nodes",
    "Switches",   "Level",     "LinkSpeed",  "BlockIndex",      "BlockSize", NULL,
};

static const char blanks[] = " \t";

struct conf_reader {
    struct graph *graph;
    const char *folder; /* where included files are; NULL if there may be none */
    size_t files, bytes_left;
    int depth;
};

static int read_text(struct conf_reader *reader, const char *text, const char *source,
                     struct error *err);

static int find_key(const char *word, size_t length)
{
    for (int key = 0; key_names[key]; key++)
        if (strlen(key_names[key]) == length && strncasecmp(word, key_names[key], length) == 0)
            return key;
    return -1;
}

/* Cuts the value off the front of `*rest`. */
static const char *take_value(char **rest, struct error *err)
{
    size_t gap = strspn(*rest, blanks);
    *rest += gap;
    /* scontrol prints an empty list as "Nodes= BlockSize=18". */
    if (gap > 0 && (*rest)[strcspn(*rest, "= \t")] == '=')
        return "";
    bool quoted = **rest == '"';
    *rest += quoted;
    const char *value = strsep(rest, quoted ? "\"" : blanks);
    if (quoted && !*rest) {
        error_set(err, "a \" is never closed");
        return NULL;
    }
    return value;
}

/* Cuts KEY= off the front of `*rest`, and returns the key. */
static int take_key(char **rest, struct error *err)
{
    char *word = *rest;
    size_t length = strcspn(word, "= \t");
    char *equals = word + length + strspn(word + length, blanks);
    if (*equals != '=')
        return error_set(err, "\"%.*s\" follows no key; a list has commas and no spaces",
                         (int)MIN_OF(length, 80), word);
    *rest = equals + 1;
    word[length] = '\0';
    int key = find_key(word, length);
    return key >= 0 ? key : error_unknown(err, "key", word, key_names, sizeof key_names[0]);
}

static int split_pairs(char *rest, const char **values, struct error *err)
{
    while (rest && *(rest += strspn(rest, blanks))) {
        int key = take_key(&rest, err);
        if (key < 0)
            return -1;
        if (values[key])
            return error_set(err, "%s is given twice", key_names[key]);
        if (!(values[key] = take_value(&rest, err)))
            return -1;
    }
    return 0;
}

static const char *list_or_null(const char *value)
{
    return value && *value && !streq(value, "(null)") ? value : NULL;
}

static int read_definition(struct graph *graph, char *line, const char *place, struct error *err)
{
    /* Nothing of the line is shown: a file given by mistake may hold a secret. */
    int first = find_key(line, strcspn(line, "= \t"));
    if (first < 0 || first >= KEY_NODES)
        return error_set(err, "expected SwitchName=, BlockName=, or the start of a topology.yaml "
                              "or of ibnetdiscover's output");
    if (first > KEY_BLOCK_NAME)
        return 0;
    const char *values[COUNT_OF(key_names)] = {0};
    if (split_pairs(line, values, err) < 0)
        return -1;
    struct graph_definition definition = {
        .name = values[first],
        .place = place,
        .kind = first == KEY_BLOCK_NAME ? GRAPH_BLOCK : GRAPH_SWITCH,
        .hosts = list_or_null(values[KEY_NODES]),
        .switches = list_or_null(values[KEY_SWITCHES]),
    };
    if (values[KEY_BLOCK_NAME] && (definition.switches || values[KEY_SWITCH_NAME]))
        return error_set(err, "a block has nodes, and no switches");
    /* scontrol repeats all the nodes that are below an upper switch. */
    if (values[KEY_LEVEL] && definition.switches)
        definition.hosts = NULL;
    return graph_define(graph, &definition, err);
}

static int read_included(struct conf_reader *reader, const char *name, struct error *err)
{
    if (!reader->folder)
        return error_set(err, "only a file can include another");
    if (reader->depth == DEEPEST_INCLUDE)
        return error_set(err, "Include goes more than %d files deep", DEEPEST_INCLUDE);
    if (++reader->files == MOST_FILES)
        return error_set(err, "more than %d files", MOST_FILES);
    char *path = *name == '/' ? xstrdup(name) : xasprintf("%s/%s", reader->folder, name);
    struct buf text = {0};
    struct stat file;
    /* The command line may name a pipe, but a file must not make us wait on one. */
    int status = stat(path, &file) == 0 && !S_ISREG(file.st_mode)
                     ? error_set(err, "%s is not a regular file", path)
                     : file_read_text(path, reader->bytes_left, &text, err);
    if (status == 0) {
        reader->bytes_left -= MIN_OF(text.length, reader->bytes_left);
        reader->depth++;
        char *clean = text_without_invisibles(buf_text(&text));
        status = read_text(reader, clean, path, err);
        free(clean);
        reader->depth--;
    }
    buf_free(&text);
    free(path);
    return status;
}

static int read_statement(struct conf_reader *reader, char *line, const char *place,
                          struct error *err)
{
    static const char include[] = "include";
    size_t length = strcspn(line, blanks);
    bool includes = length == strlen(include) && strncasecmp(line, include, length) == 0;
    size_t files = reader->files;
    int status = includes ? read_included(reader, text_trim(line + length), err)
                          : read_definition(reader->graph, line, place, err);
    /* Of a chain of files, only the last two are worth their room in the message. */
    return status < 0 && reader->files <= files + 1 ? error_wrap(err, "%s", place) : status;
}

/* Appends a line without its comment, and says whether the next one continues it. */
static bool take_line(const char **text, struct buf *statement)
{
    const char *line = *text;
    size_t length = strcspn(line, "#\n");
    *text += strcspn(line, "\n");
    *text += **text == '\n';
    while (length > 0 && strchr(blanks, line[length - 1]))
        length--;
    bool continued = length > 0 && line[length - 1] == '\\';
    buf_append(statement, line, length - continued);
    return continued;
}

static int read_text(struct conf_reader *reader, const char *text, const char *source,
                     struct error *err)
{
    int status = 0;
    for (size_t number = 1; status == 0 && *text; number++) {
        char *place = xasprintf("%s, line %zu", source, number);
        struct buf statement = {0};
        while (take_line(&text, &statement))
            number++;
        if (statement.length > 0 && *text_trim(statement.data))
            status = read_statement(reader, text_trim(statement.data), place, err);
        buf_free(&statement);
        free(place);
    }
    return status;
}

int slurm_conf_read(const struct topology_text *input, struct graph *graph, struct error *err)
{
    char *path = xstrdup(input->source);
    struct conf_reader reader = {
        .graph = graph,
        .folder = input->is_file ? dirname(path) : NULL,
        .bytes_left = TOPOLOGY_MAX_BYTES - MIN_OF(strlen(input->text), TOPOLOGY_MAX_BYTES),
    };
    int status = read_text(&reader, input->text, input->source, err);
    free(path);
    return status;
}
