/* Tells the formats apart by their content: a pipe has no name to go by. */
#include <stdlib.h>

#include "proto/plan/topology/formats.h"
#include "proto/util/file.h"

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + strspn(line, " \t\n");
}

/* The first line that is neither blank nor a comment, or the end. */
static const char *first_statement(const char *text)
{
    const char *line = text + strspn(text, " \t\n");
    while (*line == '#')
        line = next_line(line);
    return line;
}

static int read_any(const struct topology_text *input, struct graph *graph, struct error *err)
{
    const char *first = first_statement(input->text);
    if (!*first)
        return error_set(err, "%s describes no switch or block", input->source);
    if (strchr("-[{%", *first) || starts_with(first, "topology:"))
        return slurm_yaml_read(input, graph, err);
    for (const char *line = first; *line; line = next_line(line))
        if (ibnetdiscover_wrote(line))
            return ibnetdiscover_read(input, graph, err);
    return slurm_conf_read(input, graph, err);
}

static int parse(const struct topology_text *input, struct topology *topology, struct error *err)
{
    struct graph graph = {0};
    *topology = (struct topology){0};
    char *text = text_without_invisibles(input->text);
    const struct topology_text clean = {text, input->source, input->is_file};
    int status = read_any(&clean, &graph, err) < 0 ? -1 : graph_reduce(&graph, topology, err);
    graph_free(&graph);
    free(text);
    return status;
}

int topology_parse(const char *text, const char *source, struct topology *topology,
                   struct error *err)
{
    return parse(&(struct topology_text){text, source}, topology, err);
}

int topology_load(const char *argument, struct topology *topology, struct error *err)
{
    *topology = (struct topology){0};
    if (streq(argument, "none"))
        return 0;
    struct buf text = {0};
    int status = file_read_text(argument, TOPOLOGY_MAX_BYTES, &text, err);
    if (status == 0)
        status = parse(&(struct topology_text){buf_text(&text), argument, true}, topology, err);
    buf_free(&text);
    return status;
}
