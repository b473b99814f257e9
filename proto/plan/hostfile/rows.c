/* Reads a table's row. In a table, a # or a word such as "Total" may well be data. */
#include <ctype.h>
#include <strings.h>

#include "proto/plan/hostfile/internal.h"

static int count_filled(const struct host_row *row)
{
    int filled = 0;
    for (int i = 0; i < row->count; i++)
        filled += *row->at[i].text != '\0';
    return filled;
}

/* "" if it has none. */
static const char *find_address(const struct host_row *row, const struct host_layout *layout)
{
    for (int i = 0; i < row->count; i++)
        if ((layout->address == NO_COLUMN || i == layout->address) &&
            host_name_is_address(row->at[i].text))
            return row->at[i].text;
    return "";
}

static bool is_total(const char *text)
{
    static const char *const words[] = {"total", "totals", "subtotal", "grand total", "sum"};
    size_t length = strcspn(text, ":");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == length && strncasecmp(text, words[i], length) == 0)
            return true;
    return false;
}

static bool is_aside(const struct host_row *row, const struct host_layout *layout)
{
    const char *host = host_row_cell(row, layout->host);
    const char *last = host_row_cell(row, row->count - 1);
    if (is_total(host) || (is_total(host_row_cell(row, 0)) && !cell_is(host, CELL_ANY_HOST)))
        return !*find_address(row, layout);
    if (layout->delimiter == ' ')
        return !*host && streq(last, "n/a");
    return count_filled(row) == 1 && strpbrk(last, BLANKS) && !strchr(last, '=') &&
           cell_kinds(last) & CELL_WORD && !(cell_kinds(host) & CELL_SURE_HOST);
}

/* Between blanks, a cell may be empty or have several words, which shifts the rest. */
static int find_shifted_host(const struct host_row *row, const struct host_layout *layout)
{
    if (layout->host == 0 || (row->count == 1 && cell_is(row->at[0].text, CELL_SURE_HOST)))
        return 0;
    if (layout->host == layout->columns - 1 && row->count > layout->columns)
        return row->count - 1;
    for (int i = 0; i < row->count; i++)
        if (row->at[i].offset == layout->host_offset)
            return i;
    return NO_COLUMN;
}

static bool is_shifted(const struct host_row *row, const struct host_layout *layout)
{
    return layout->heading && layout->delimiter == ' ' && row->count != layout->columns;
}

static int find_host(const struct host_row *row, const struct host_layout *layout)
{
    if (is_shifted(row, layout))
        return find_shifted_host(row, layout);
    /* "Node" may be over serial numbers, and a host may have no name yet. */
    const char *host = host_row_cell(row, layout->host);
    if ((!*host || cell_is(host, CELL_NUMBER) || cell_is_failed_formula(host)) &&
        cell_is(host_row_cell(row, layout->address), CELL_ADDRESS))
        return layout->address;
    return layout->host;
}

/* Another cell that names a different host of the same series, or NULL. */
static const char *find_sibling(const struct host_row *row, const char *host)
{
    char own[HOST_NAME_SIZE], other[HOST_NAME_SIZE];
    cell_shape(host, own);
    for (int i = 0; i < row->count; i++) {
        cell_shape(row->at[i].text, other);
        if (streq(own, other) && strcasecmp(host, row->at[i].text) != 0)
            return row->at[i].text;
    }
    return NULL;
}

static int check_host(struct host_parser *parser, const struct host_row *row, int column,
                      const struct host_layout *layout)
{
    const char *host = host_row_cell(row, column);
    if (!*host)
        return error_set(parser->err, "this row has nothing in the column of hosts");
    if (column > 0 && is_total(row->at[0].text))
        return error_set(parser->err, "this row could be a total or the host %.80s", host);
    bool several = strpbrk(host, BLANKS) && !strpbrk(host, "=#,");
    if (*host == '#' || cell_is(host, CELL_NUMBER) || (several && !cell_is(host, CELL_SURE_HOST)))
        return error_set(parser->err,
                         "\"%.80s\" is in the column of hosts, but does not look like one", host);
    /* "GPU hosts" over lines of several hosts is no heading. */
    const char *sibling =
        layout->heading && layout->delimiter == ' ' ? find_sibling(row, host) : NULL;
    if (sibling && cell_is(host, CELL_NAME))
        return error_set(parser->err,
                         "%.80s is under the heading of hosts and %.80s is not; if that line is a "
                         "title, start it with #",
                         host, sibling);
    if (layout->heading && layout->delimiter != ' ' && row->count > layout->columns &&
        (!cell_is(host, CELL_SURE_HOST) || cell_is(host_row_cell(row, column + 1), CELL_NAME)))
        return error_set(parser->err,
                         "this row has %d cells and the heading %d, so its hosts are unclear",
                         row->count, layout->columns);
    return 0;
}

static int read_options(struct host_parser *parser, size_t first, const struct host_row *row,
                        const struct host_layout *layout)
{
    const struct {
        const char *name;
        int column;
    } options[] = {{"slots", layout->slots}, {"user", layout->user}, {"port", layout->port}};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *value = host_row_cell(row, options[i].column);
        if (*value && host_words_set(parser, first, options[i].name, value) < 0)
            return -1;
    }
    return 0;
}

static int read_row(struct host_parser *parser, const struct host_row *row,
                    const struct host_layout *layout)
{
    size_t first = parser->count;
    int column = find_host(row, layout);
    if (check_host(parser, row, column, layout) < 0 ||
        host_words_read(parser, host_row_cell(row, column)) < 0)
        return -1;
    const char *address = find_address(row, layout);
    if (*address && parser->count > first && host_file_note_address(parser, address, false) < 0)
        return -1;
    return read_options(parser, first, row, layout);
}

static bool is_under_heading(const struct host_row *row, int column,
                             const struct host_layout *layout)
{
    return column >= 0 && column < row->count && row->at[column].offset == layout->host_offset;
}

/* Splits the line with or without what looks like its comment, whichever fits the heading. False
 * if both do, with different hosts. */
static bool split_row(const struct host_line *line, const struct host_layout *layout,
                      struct host_row *row)
{
    *row = host_row_split(line->text, layout->delimiter);
    if (!layout->heading || streq(line->text, line->whole))
        return true;
    struct host_row whole = host_row_split(line->whole, layout->delimiter);
    bool take_whole = whole.count <= layout->columns, clear = true;
    if (layout->delimiter == ' ') {
        int before = find_host(row, layout), after = find_host(&whole, layout);
        bool other = after != before && cell_is(host_row_cell(&whole, after), CELL_SURE_HOST);
        take_whole = after >= row->count && (is_under_heading(&whole, after, layout) ||
                                             (other && !*host_row_cell(row, before)));
        clear = take_whole || !other || is_under_heading(row, before, layout);
    }
    host_row_free(take_whole ? row : &whole);
    if (take_whole)
        *row = whole;
    return clear;
}

bool host_row_is_aside(const struct host_line *line, const struct host_layout *layout)
{
    struct host_row row;
    bool aside = split_row(line, layout, &row) && !line->long_comment && is_aside(&row, layout);
    host_row_free(&row);
    return aside;
}

static int refuse_long_comment(struct host_parser *parser)
{
    return error_set(parser->err, "a table has no /* */ comments, and this one would hide rows");
}

int host_rows_read(struct host_parser *parser, const struct host_line *line,
                   const struct host_layout *layout)
{
    if (line->long_comment)
        return refuse_long_comment(parser);
    struct host_row row;
    int status = split_row(line, layout, &row)
                     ? read_row(parser, &row, layout)
                     : error_set(parser->err, "the host could be before the comment or in it");
    host_row_free(&row);
    return status;
}

int host_rows_check_comment(struct host_parser *parser, const struct host_line *line,
                            const struct host_layout *layout)
{
    if (line->long_comment && layout->heading)
        return refuse_long_comment(parser);
    struct host_row row = host_row_split(line->whole, layout->delimiter);
    int column = find_host(&row, layout), status = 0;
    const char *host = host_row_cell(&row, column), *mark = line->whole + strlen(line->text);
    /* Where a blank follows the mark, mere words are prose. */
    bool prose = !layout->heading || isblank((unsigned char)mark[strspn(mark, "#/")]);
    if (layout->host > 0 && column > 0 && cell_is(host, prose ? CELL_SURE_HOST : CELL_ANY_HOST))
        status = error_set(parser->err,
                           "this could be a comment or the row of %.80s; remove the line, or "
                           "put its first cell in quotes",
                           host);
    host_row_free(&row);
    return status;
}
