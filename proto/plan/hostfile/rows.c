/* Reads a table's row. One that names no host is passed over only if it clearly is not about one.
 */
#include <strings.h>

#include "proto/plan/hostfile/internal.h"

static int count_filled(const struct host_row *row)
{
    int filled = 0;
    for (int i = 0; i < row->count; i++)
        filled += *row->at[i].text != '\0';
    return filled;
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

/* A comment, a title or note between the rows, a sum, or a partition without nodes. */
static bool is_aside(const struct host_row *row, const struct host_layout *layout)
{
    const char *host = host_row_cell(row, layout->host);
    unsigned kinds = 0;
    for (int i = 0; i < row->count; i++)
        kinds |= cell_kinds(row->at[i].text);
    if (*host_row_cell(row, 0) == '#' || is_total(host_row_cell(row, 0)) || is_total(host))
        return true;
    if (!*host && (kinds == CELL_NUMBER || streq(host_row_cell(row, row->count - 1), "n/a")))
        return true;
    if (count_filled(row) != 1 || layout->delimiter == ' ')
        return false;
    const char *only = row->at[row->count - 1].text;
    if (!*host)
        return !cell_is(only, CELL_SURE_HOST);
    return strpbrk(only, BLANKS) && !strchr(only, '=') && !(cell_kinds(only) & CELL_SURE_HOST);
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
    if ((!*host || cell_is(host, CELL_NUMBER)) &&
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
    bool several = strpbrk(host, BLANKS) && !strpbrk(host, "=#,");
    if (cell_is(host, CELL_NUMBER) || (several && !cell_is(host, CELL_SURE_HOST)))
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
    if (is_aside(row, layout))
        return 0;
    size_t first = parser->count;
    int column = find_host(row, layout);
    if (check_host(parser, row, column, layout) < 0 ||
        host_words_read(parser, host_row_cell(row, column)) < 0)
        return -1;
    return read_options(parser, first, row, layout);
}

int host_rows_read(struct host_parser *parser, const struct host_line *line,
                   const struct host_layout *layout)
{
    /* Where the heading says which cell counts, another may hold a #. */
    bool whole = layout->heading && layout->delimiter != ' ';
    struct host_row row = host_row_split(whole ? line->whole : line->text, layout->delimiter);
    if (whole && row.count > layout->columns) {
        host_row_free(&row);
        row = host_row_split(line->text, layout->delimiter);
    }
    int status = read_row(parser, &row, layout);
    host_row_free(&row);
    return status;
}
