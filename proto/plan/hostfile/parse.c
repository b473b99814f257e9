/* Decides what kind of file it has.
 *
 * Headings cut a file into sections, since `cat` joins files of any kinds. A section is a table
 * with the columns of its heading, lines of /etc/hosts, a table whose column of hosts is evident,
 * or else a list as launchers write it. What stands above a heading may be its title. */
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

static int read_as_list(struct host_parser *parser, const struct host_line *line)
{
    return line->included ? host_words_add_file(parser, line->included, false)
                          : host_words_read(parser, line->text);
}

/* `layout` is NULL unless they are a table. */
static int read_lines(struct host_parser *parser, const struct host_lines *lines,
                      const struct host_layout *layout)
{
    /* Beside other machines, a name for the loopback address is boilerplate too. */
    bool skip_loopback = !layout && etc_hosts_reaches_out(lines);
    int status = 0;
    for (size_t i = 0; status == 0 && i < lines->count; i++) {
        const struct host_line *line = &lines->at[i];
        parser->line = line->number;
        if (layout && !line->instructs)
            status = host_rows_read(parser, line, layout);
        else if (etc_hosts_is_entry(line->text))
            status = etc_hosts_read(parser, line->text, skip_loopback);
        else
            status = read_as_list(parser, line);
    }
    return status;
}

static bool has_etc_hosts_entry(const struct host_lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        if (etc_hosts_is_entry(lines->at[i].text))
            return true;
    return false;
}

static int read_without_heading(struct host_parser *parser, struct host_lines lines)
{
    while (lines.count > 0 && host_line_is_title_row(lines.at))
        lines.at++, lines.count--;
    if (lines.count == 0 || has_etc_hosts_entry(&lines))
        return read_lines(parser, &lines, NULL);
    struct host_layout layout;
    parser->line = lines.at[0].number;
    int tabular = host_columns_infer(parser, &lines, &layout);
    if (tabular < 0)
        return -1;
    if (host_lines_start_with_words(&lines, tabular))
        return error_set(
            parser->err,
            "\"%.80s\" could be hosts or a heading; name the column of hosts \"host\", "
            "or start a title with #",
            lines.at[0].text);
    return read_lines(parser, &lines, tabular ? &layout : NULL);
}

static int read_section(struct host_parser *parser, struct host_lines lines,
                        const struct host_layout *layout)
{
    return layout->columns > 1 ? read_lines(parser, &lines, layout)
                               : read_without_heading(parser, lines);
}

static int read_above_first_heading(struct host_parser *parser, struct host_lines lines)
{
    while (lines.count > 0 && host_line_is_title(&lines.at[lines.count - 1]))
        lines.count--;
    bool hosts = lines.count == 0;
    for (size_t i = 0; i < lines.count; i++)
        hosts |= lines.at[i].instructs || cell_first_kind(lines.at[i].text) & CELL_SURE_HOST;
    if (hosts)
        return read_without_heading(parser, lines);
    parser->line = lines.at[lines.count - 1].number;
    return error_set(
        parser->err,
        "\"%.80s\" could be hosts or the title of the table below; start a title with #",
        lines.at[lines.count - 1].text);
}

struct host_section {
    size_t start;
    const char *heading; /* NULL before the first */
    struct host_layout layout;
    bool has_data;
};

/* "Host inventory" reads as a heading until the real one comes. */
static bool was_title(const struct host_section *section, const char *line,
                      const struct host_layout *next)
{
    return section->heading && !section->has_data && !streq(section->heading, line) &&
           (section->layout.delimiter == ' ' || section->layout.columns == 1) &&
           (next->heading == HEADING_CERTAIN || next->delimiter != ' ');
}

/* Among data, a word such as "node" is more likely a value than a heading. */
static bool starts_section(const struct host_section *section, const char *line,
                           const struct host_layout *next)
{
    if (next->heading < HEADING_LIKELY)
        return false;
    return next->heading == HEADING_CERTAIN || streq(section->heading, line) ||
           (!section->heading && !section->has_data) || was_title(section, line, next);
}

static bool is_data(const struct host_section *section, const struct host_line *line)
{
    return !host_line_is_title(line) &&
           (section->heading || cell_first_kind(line->text) & CELL_SURE_HOST);
}

static int read_sections(struct host_parser *parser, const struct host_lines *lines)
{
    struct host_section section = {0};
    for (size_t i = 0; i < lines->count; i++) {
        const struct host_line *line = &lines->at[i];
        struct host_layout next = {0};
        parser->line = line->number;
        if (!line->instructs && host_heading_read(parser, line->text, &next) < 0)
            return -1;
        if (next.heading == HEADING_DOUBTFUL && i == 0 && lines->count > 1)
            return error_set(parser->err,
                             "\"%s\" could be a host or a heading; make \"host\" the first line",
                             line->text);
        bool ends_list = i > 0 && i + 1 == lines->count && next.columns == 1;
        if (ends_list || !starts_section(&section, line->text, &next)) {
            section.has_data = section.has_data || is_data(&section, line);
            continue;
        }
        struct host_lines above = {lines->at + section.start, i - section.start};
        if (!section.heading && read_above_first_heading(parser, above) < 0)
            return -1;
        if (section.heading && !was_title(&section, line->text, &next) &&
            read_section(parser, above, &section.layout) < 0)
            return -1;
        section = (struct host_section){i + 1, line->text, next};
    }
    struct host_lines last = {lines->at + section.start, lines->count - section.start};
    return read_section(parser, last, &section.layout);
}

/* ^NAME excludes if the file has hosts of that series, and otherwise names a file. */
static void settle_carets(struct host_parser *parser)
{
    struct map shapes = {0};
    char shape[HOST_NAME_SIZE];
    for (size_t i = 0; i < parser->count; i++) {
        if (parser->items[i].kind != ITEM_HOSTS)
            continue;
        cell_shape(parser->items[i].entry.name, shape);
        map_put_text(&shapes, shape, parser);
        map_put(&shapes, shape, strcspn(shape, "."), parser);
    }
    for (size_t i = 0; i < parser->count; i++) {
        struct host_item *item = &parser->items[i];
        if (item->kind != ITEM_CARET)
            continue;
        cell_shape(item->entry.name, shape);
        item->excluded = map_get_text(&shapes, shape) != NULL;
        item->kind = item->excluded ? ITEM_HOSTS : ITEM_FILE;
    }
    map_clear(&shapes, NULL);
}

int hostfile_parse(struct host_parser *parser, const char *text)
{
    struct host_lines lines;
    int status = host_lines_split(parser, text, &lines);
    if (!parser->in_file)
        parser->line = 0;
    if (status == 0 && lines.count > 0)
        status = parser->in_file ? read_sections(parser, &lines) : read_as_list(parser, lines.at);
    settle_carets(parser);
    host_lines_free(&lines);
    return status;
}

void hostfile_parser_free(struct host_parser *parser)
{
    for (size_t i = 0; i < parser->count; i++) {
        free(parser->items[i].entry.name);
        free(parser->items[i].entry.user);
    }
    free(parser->items);
}
