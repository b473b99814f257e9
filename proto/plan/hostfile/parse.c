/* Decides what kind of file it has.
 *
 * Headings cut a file into sections, since `cat` joins files of any kinds. A section is a table
 * with the columns of its heading, lines of /etc/hosts, a table whose column of hosts is evident,
 * or else a list as launchers write it. What stands above a heading may be its title. */
#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

static int read_as_list(struct host_parser *parser, const struct host_line *line)
{
    return line->included ? host_words_add_file(parser, line->included, false)
                          : host_words_read(parser, line->text);
}

/* Goes over the comments above `line`. `layout` is NULL unless they are in a table. */
static int pass_comments(struct host_parser *parser, const struct host_line *line,
                         const struct host_layout *layout)
{
    for (; parser->comments_passed < parser->comments.count; parser->comments_passed++) {
        const struct host_line *comment = &parser->comments.at[parser->comments_passed];
        if (comment->number > line->number)
            break;
        parser->line = comment->number;
        if (layout && host_rows_check_comment(parser, comment, layout) < 0)
            return -1;
    }
    return 0;
}

static int read_line(struct host_parser *parser, const struct host_line *line,
                     const struct host_layout *layout, bool reaches_out)
{
    parser->line = line->number;
    bool row = layout && !line->instructs;
    if (!row && etc_hosts_is_entry(line->text))
        return etc_hosts_read(parser, line->text, reaches_out);
    /* "#," may start a heading or a row, but in a list only a comment. */
    if (row ? host_row_is_aside(line, layout)
            : *line->text == '#' && !cell_is_failed_formula(line->text)) {
        host_file_note_skipped(parser, line);
        return 0;
    }
    size_t before = parser->count;
    if ((row ? host_rows_read(parser, line, layout) : read_as_list(parser, line)) < 0)
        return -1;
    return parser->count > before ? 0
                                  : error_set(parser->err, "\"%.80s\" names no host", line->whole);
}

static int read_lines(struct host_parser *parser, const struct host_lines *lines,
                      const struct host_layout *layout)
{
    bool reaches_out = !layout && etc_hosts_reaches_out(lines);
    for (size_t i = 0; i < lines->count; i++)
        if (pass_comments(parser, &lines->at[i], layout) < 0 ||
            read_line(parser, &lines->at[i], layout, reaches_out) < 0)
            return -1;
    return pass_comments(parser, &lines->at[lines->count], layout);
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
    for (; lines.count > 0 && host_line_is_title_row(lines.at); lines.at++, lines.count--)
        host_file_note_skipped(parser, lines.at);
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

/* Over one host a line, "head server" may be two more, and "GPU hosts" is rather a title. */
static int check_heading(struct host_parser *parser, const struct host_line *line,
                         const struct host_layout *layout)
{
    if (layout->delimiter != ' ' || layout->columns < 2 || !line[1].text ||
        !cell_is(line[1].text, CELL_SURE_HOST) || host_line_has_several_words(line[1].text))
        return 0;
    parser->line = line->number;
    if (islower((unsigned char)*line->text))
        return error_set(parser->err, "\"%.80s\" could be hosts or a title; start a title with #",
                         line->text);
    host_file_note_skipped(parser, line);
    return 0;
}

static int check_column(struct host_parser *parser, const struct host_lines *rows,
                        const struct host_layout *layout)
{
    int rival = host_columns_find_rival(rows, layout);
    if (rival == NO_COLUMN)
        return 0;
    parser->line = rows->at[-1].number;
    return error_set(parser->err,
                     "the hosts could be in column %d or column %d; name their column \"host\"",
                     MIN_OF(rival, layout->host) + 1, MAX_OF(rival, layout->host) + 1);
}

static int read_section(struct host_parser *parser, struct host_lines lines,
                        const struct host_layout *layout)
{
    if (layout->columns <= 1)
        return read_without_heading(parser, lines);
    if (check_heading(parser, lines.at - 1, layout) < 0 || check_column(parser, &lines, layout) < 0)
        return -1;
    return read_lines(parser, &lines, layout);
}

static int read_above_first_heading(struct host_parser *parser, struct host_lines lines)
{
    size_t end = lines.count;
    while (lines.count > 0 && host_line_is_title(&lines.at[lines.count - 1]))
        lines.count--;
    for (size_t i = lines.count; i < end; i++)
        host_file_note_skipped(parser, &lines.at[i]);
    if (lines.count == 0)
        return 0;
    bool hosts = false;
    for (size_t i = 0; i < lines.count; i++)
        hosts |= lines.at[i].instructs || cell_first_kind(lines.at[i].text) & CELL_SURE_HOST;
    const struct host_line *last = &lines.at[lines.count - 1];
    bool prose = isupper((unsigned char)*last->text) && cell_kinds(last->text) & CELL_WORD;
    if (hosts && !prose)
        return read_without_heading(parser, lines);
    parser->line = last->number;
    return error_set(parser->err,
                     "\"%.80s\" could be hosts or the title of the table below; start a title with "
                     "#, or put hosts under a heading",
                     last->text);
}

struct host_section {
    size_t start;
    const struct host_line *heading; /* NULL before the first */
    struct host_layout layout;
    bool has_data;
};

/* "Host inventory" reads as a heading until the real one comes. */
static bool was_title(const struct host_section *section, const struct host_line *line,
                      const struct host_layout *next)
{
    return section->heading && !section->has_data && !streq(section->heading->text, line->text) &&
           (section->layout.delimiter == ' ' || section->layout.columns == 1) &&
           (next->heading == HEADING_CERTAIN || next->delimiter != ' ');
}

/* 1, 0 or -1. Among data, a word such as "node" is more likely a value than a heading. */
static int starts_section(struct host_parser *parser, const struct host_section *section,
                          const struct host_line *line, const struct host_layout *next)
{
    if (next->heading < HEADING_LIKELY)
        return 0;
    if (section->heading ? streq(section->heading->text, line->text) : !section->has_data)
        return 1;
    if (next->heading != HEADING_CERTAIN && !was_title(section, line, next))
        return 0;
    return host_heading_interrupts(parser, line, next, &section->layout);
}

static bool is_data(const struct host_section *section, const struct host_line *line)
{
    return !host_line_is_title(line) &&
           (section->heading ? cell_kinds : cell_first_kind)(line->text) & CELL_SURE_HOST;
}

/* A # may be part of a heading, as in "Serial #<TAB>Host", if the next line has such cells too. */
static int read_heading(struct host_parser *parser, const struct host_line *line,
                        struct host_layout *layout)
{
    parser->line = line->number;
    if (line->instructs)
        return 0;
    if (line[1].whole && !streq(line->whole, line->text)) {
        if (host_heading_read(parser, line->whole, layout) < 0)
            return -1;
        if (layout->heading && layout->delimiter != ' ' &&
            layout->host_offset >= strlen(line->text) && strchr(line[1].whole, layout->delimiter))
            return 0;
    }
    return host_heading_read(parser, line->text, layout);
}

/* Reads the section that the heading at `line` ends. */
static int end_section(struct host_parser *parser, const struct host_section *section,
                       struct host_lines above, const struct host_layout *next)
{
    const struct host_line *line = &above.at[above.count];
    bool title = was_title(section, line, next);
    if (title)
        host_file_note_skipped(parser, section->heading);
    else if (section->has_data && !(section->heading && streq(section->heading->text, line->text)))
        host_file_note_skipped(parser, line);
    int status = title || !section->heading ? read_above_first_heading(parser, above)
                                            : read_section(parser, above, &section->layout);
    return status < 0 ? -1 : pass_comments(parser, line, NULL);
}

static int read_sections(struct host_parser *parser, const struct host_lines *lines)
{
    struct host_section section = {0};
    for (size_t i = 0; i < lines->count; i++) {
        const struct host_line *line = &lines->at[i];
        struct host_layout next = {0};
        if (read_heading(parser, line, &next) < 0)
            return -1;
        if (next.heading == HEADING_DOUBTFUL && i == 0 && lines->count > 1)
            return error_set(parser->err,
                             "\"%s\" could be a host or a heading; make \"host\" the first line",
                             line->text);
        bool ends_list = i > 0 && i + 1 == lines->count && next.columns == 1;
        int starts = ends_list ? 0 : starts_section(parser, &section, line, &next);
        struct host_lines above = {lines->at + section.start, i - section.start};
        if (starts < 0 || (starts && end_section(parser, &section, above, &next) < 0))
            return -1;
        if (starts)
            section = (struct host_section){i + 1, line, next};
        else
            section.has_data = section.has_data || is_data(&section, line);
    }
    struct host_lines last = {lines->at + section.start, lines->count - section.start};
    return read_section(parser, last, &section.layout);
}

int hostfile_parse(struct host_parser *parser, const char *text)
{
    struct host_lines lines;
    int status = host_lines_split(parser, text, &lines);
    if (!parser->in_file)
        parser->line = 0;
    if (status == 0 && lines.count > 0)
        status = parser->in_file ? read_sections(parser, &lines) : read_as_list(parser, lines.at);
    if (status == 0)
        status = host_file_check_whole(parser);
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
    host_lines_free(&parser->comments);
    free(parser->skipped.at);
    for (size_t i = 0; i < COUNT_OF(parser->addressed); i++)
        host_set_free(&parser->addressed[i], free);
    buf_free(&parser->notice);
}
