/* Tells a table without a heading from a list with several hosts on a line, and finds its hosts.
 *
 * The lines are a table if a column cannot hold hosts (numbers, states), or if every line has the
 * same cells and no series of names runs across them. The hosts are then in the column that rules
 * out all the others. If there is none, nothing is guessed. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

struct column_survey {
    unsigned kinds;
    size_t filled, hostless; /* cells; of those, the ones that cannot be hosts */
    size_t gpu_models;
    size_t names, series; /* gpu01 and gpu02 are one series */
    bool shares_series;   /* with another column */
    bool partitions;      /* one is marked as Slurm's default */
    struct map values;
};

struct table_survey {
    struct column_survey *columns; /* MOST_CELLS of them */
    int count;
    size_t rows;
    struct map distinct_rows;
    struct map shapes; /* each value is the first column that has it */
    char delimiter;
    bool has_values, has_states;
};

static const struct host_line *next_row(const struct host_lines *lines, size_t *position)
{
    while (*position < lines->count) {
        const struct host_line *line = &lines->at[(*position)++];
        if (!line->instructs)
            return line;
    }
    return NULL;
}

static bool has_state_between_blanks(const char *line)
{
    struct host_row row = host_row_split(line, ' ');
    bool found = false;
    for (int i = 0; row.count > 1 && i < row.count; i++)
        found |= cell_is(row.at[i].text, CELL_STATE) && !strchr(row.at[i].text, ',') &&
                 fnmatch("*,", host_row_cell(&row, i - 1), 0) != 0;
    host_row_free(&row);
    return found;
}

static bool splits(const char *line, char delimiter)
{
    struct host_row row = host_row_split(line, delimiter);
    bool several = row.count > 1;
    host_row_free(&row);
    return several;
}

static char choose_delimiter(const struct host_lines *lines)
{
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        size_t position = 0;
        for (const struct host_line *line; (line = next_row(lines, &position));) {
            /* sinfo's commas are within a cell: "gpu01,login idle". */
            if (*delimiter == ',' && has_state_between_blanks(line->text))
                return ' ';
            if (splits(line->text, *delimiter))
                return *delimiter;
        }
    }
    return ' ';
}

/* "H100" and "DGX-A100-80GB", but not a host that is named after one, such as h100-01. */
static bool is_gpu_model(const char *text)
{
    static const char pattern[] = "?([dh]gx?([-_]))@([vahb][123]00|g[bh][23]00|[ah]800|l40?(s))"
                                  "*([-_]@(+([0-9])gb|sxm?([0-9])|pcie|nvl))";
    return fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static void survey_cell(struct table_survey *table, struct column_survey *column, const char *text)
{
    unsigned kinds = cell_kinds(text);
    if (!kinds)
        return;
    /* "NVIDIA H100", and Slurm's resource "gpu:8". */
    if ((isupper((unsigned char)*text) && strchr(text, ' ') && kinds & CELL_WORD) ||
        starts_with(text, "gpu:"))
        kinds = CELL_OTHER;
    column->kinds |= kinds;
    column->filled++;
    column->hostless += (kinds & ~CELL_ANY_HOST) != 0;
    column->partitions |= kinds == CELL_STATE && strchr(text, '*');
    map_put_text(&column->values, text, column);
    if (!(kinds & CELL_NAME) || cell_first_kind(text) != CELL_NAME)
        return;
    column->names++;
    column->gpu_models += is_gpu_model(text);
    char shape[HOST_NAME_SIZE];
    cell_shape(text, shape);
    struct column_survey *first = map_get_text(&table->shapes, shape);
    if (!first) {
        map_put_text(&table->shapes, shape, column);
        column->series++;
    } else if (first != column) {
        first->shares_series = column->shares_series = true;
    }
}

/* A name and its long form are one column's worth. */
static bool is_same_host(const char *a, const char *b)
{
    struct host_set set = {0};
    host_set_add(&set, a);
    bool same = host_set_match(&set, b, NULL).host && cell_is(a, CELL_NAME);
    host_set_free(&set, NULL);
    return same;
}

/* False if a line has options, or is too long to be a row. */
static bool survey_table(struct table_survey *table, const struct host_lines *lines)
{
    size_t position = 0, cells = 0;
    bool tabular = true;
    for (const struct host_line *line; tabular && (line = next_row(lines, &position));) {
        if (map_put_text(&table->distinct_rows, line->text, table))
            continue;
        struct host_row row = host_row_split(line->text, table->delimiter);
        cells += (size_t)row.count;
        tabular =
            !strchr(line->text, '=') && row.count < MOST_CELLS && cells <= MOST_HOST_ITEMS * 4;
        table->count = MAX_OF(table->count, row.count);
        for (int i = 0; i < row.count; i++)
            if (i == 0 || !is_same_host(row.at[i - 1].text, row.at[i].text))
                survey_cell(table, &table->columns[i], row.at[i].text);
        table->rows++;
        host_row_free(&row);
    }
    return tabular && table->count > 1;
}

static void survey_free(struct table_survey *table)
{
    for (int i = 0; i < table->count; i++)
        map_clear(&table->columns[i].values, NULL);
    free(table->columns);
    map_clear(&table->distinct_rows, NULL);
    map_clear(&table->shapes, NULL);
}

static bool repeats(const struct column_survey *column)
{
    return map_count(&column->values) < column->filled;
}

/* A few bad cells must not make another column the hosts; they are refused with their rows. */
static bool may_hold_hosts(const struct column_survey *column)
{
    if (column->filled == 0 || column->partitions)
        return false;
    return column->hostless < column->filled &&
           (column->kinds & CELL_SURE_HOST || 2 * column->hostless <= column->filled);
}

/* One odd word on one line is more likely a mistyped host. */
static bool holds_values(const struct table_survey *table, const struct column_survey *column)
{
    return column->filled > 0 && !may_hold_hosts(column) &&
           (table->rows > 1 || column->kinds & (CELL_NUMBER | CELL_STATE));
}

/* As in "gpu01 batch" and "gpu01,H100": no list would repeat such a word beside each host. */
static bool is_label(const struct table_survey *table, const struct column_survey *host,
                     const struct column_survey *other)
{
    /* A label may go on for several words, as in "gpu01 Not responding". */
    while (other->kinds == CELL_WORD && other->filled < table->rows && other > host + 1)
        other--;
    if (host->kinds != CELL_NAME || other->filled < table->rows || !repeats(other))
        return false;
    if (other->gpu_models == other->filled)
        return !repeats(host);
    /* sinfo repeats a node for each of its partitions. */
    return table->delimiter == ' ' && other->kinds == CELL_WORD &&
           (!repeats(host) || host->series < map_count(&host->values));
}

static bool rules_out(const struct table_survey *table, const struct column_survey *host,
                      const struct column_survey *other)
{
    if (other->filled == 0) /* in ",H100,8" on every line, the hosts are missing */
        return host < other || !repeats(host);
    if (!may_hold_hosts(other))
        return true;
    if (host->kinds & CELL_NAME && other->kinds == CELL_ADDRESS)
        return map_count(&host->values) >= map_count(&other->values);
    if (is_label(table, host, other))
        return true;
    /* Otherwise the lines may still be a list, in which anything may repeat. */
    if (!table->has_values || !(host->kinds & CELL_SURE_HOST))
        return false;
    /* sinfo repeats a node for each of its partitions. */
    bool words = !(other->kinds & CELL_SURE_HOST);
    if (words && host < other)
        return table->has_states || !repeats(host);
    return !repeats(host) && (host->series < host->names || host->kinds == CELL_ADDRESS) &&
           repeats(other) && (words || host < other || !table->has_states);
}

/* A column that may hold hosts and that `host` does not rule out, or NO_COLUMN. */
static int find_rival(const struct table_survey *table, int host)
{
    const struct column_survey *own = &table->columns[host];
    for (int i = 0; i < table->count; i++)
        if (i != host && ((own->shares_series && table->columns[i].shares_series) ||
                          !rules_out(table, own, &table->columns[i])))
            return i;
    return NO_COLUMN;
}

/* Whether lines that hold nothing but possible hosts are too regular to be taken for a list. */
static bool is_regular(const struct table_survey *table)
{
    unsigned kinds = 0;
    bool repeated = false, has_notes = false, has_names = false;
    for (int i = 0; i < table->count; i++) {
        const struct column_survey *column = &table->columns[i];
        bool ragged = column->filled > 0 && column->filled < table->rows;
        if (column->shares_series || (ragged && column->kinds != CELL_WORD))
            return false;
        has_notes |= ragged;
        has_names |= column->kinds == CELL_NAME;
        kinds |= column->kinds;
        repeated |= repeats(column);
    }
    if (has_notes)
        return has_names;
    /* "gpu01,10.0.0.1" and "gpu01 batch", but not Slurm's list "gpu01,login". */
    if (table->rows == 1)
        return table->count == 2 && (kinds == CELL_SURE_HOST ||
                                     (kinds == (CELL_NAME | CELL_WORD) && table->delimiter == ' '));
    return kinds != CELL_ADDRESS && (kinds != CELL_WORD || repeated);
}

/* As host_columns_infer. */
static int judge(struct host_parser *parser, struct table_survey *table, int *host)
{
    for (int i = 0; i < table->count; i++) {
        table->has_values |= holds_values(table, &table->columns[i]);
        table->has_states |= table->columns[i].kinds == CELL_STATE || table->columns[i].partitions;
    }
    if (!table->has_values && !is_regular(table))
        return 0;
    int first = NO_COLUMN, rival = 1;
    for (*host = 0; *host < table->count; ++*host) {
        if (!may_hold_hosts(&table->columns[*host]))
            continue;
        int own_rival = find_rival(table, *host);
        if (own_rival == NO_COLUMN && (table->has_values || table->rows > 1))
            return 1;
        if (first == NO_COLUMN)
            first = *host, rival = own_rival == NO_COLUMN ? 1 : own_rival;
    }
    if (first == NO_COLUMN)
        return 0;
    return error_set(parser->err,
                     "the hosts could be in column %d, column %d or both; put a line of headings "
                     "above, with \"host\" over the hosts, or write one host on each line",
                     MIN_OF(first, rival) + 1, MAX_OF(first, rival) + 1);
}

/* sinfo's own forms, in which a partition may well be named like a host. */
static int find_sinfo_hosts(const char *line)
{
    struct host_row row = host_row_split(line, ' ');
    const char *second = host_row_cell(&row, 1);
    /* A partition without nodes has nothing after its state. */
    bool empty = streq(host_row_cell(&row, row.count - 1), "n/a");
    int host = NO_COLUMN, state = row.count - (empty ? 1 : 2);
    if (cell_is(second, CELL_NUMBER) && cell_is(host_row_cell(&row, 3), CELL_STATE) &&
        !cell_is(host_row_cell(&row, 0), CELL_NUMBER))
        host = 0; /* NODELIST NODES PARTITION STATE ... */
    else if (cell_is(second, CELL_STATE) && cell_is(host_row_cell(&row, state - 1), CELL_NUMBER) &&
             (empty || cell_is(host_row_cell(&row, state), CELL_STATE)))
        host = state + 1; /* PARTITION AVAIL ... NODES STATE NODELIST */
    host_row_free(&row);
    return host;
}

static int find_sinfo_hosts_in_all(const struct host_lines *lines)
{
    size_t position = 0;
    const struct host_line *line = next_row(lines, &position);
    int host = line ? find_sinfo_hosts(line->text) : NO_COLUMN;
    while (host != NO_COLUMN && (line = next_row(lines, &position)))
        if (find_sinfo_hosts(line->text) != host)
            return NO_COLUMN;
    return host;
}

/* "gpu01 8" may mean slots, so it is left to be refused as a list. */
static bool is_host_and_count(const struct table_survey *table)
{
    return table->delimiter == ' ' && table->count == 2 && table->columns[1].kinds == CELL_NUMBER;
}

int host_columns_infer(struct host_parser *parser, const struct host_lines *lines,
                       struct host_layout *layout)
{
    *layout = (struct host_layout){' ',
                                   .host = find_sinfo_hosts_in_all(lines),
                                   .address = NO_COLUMN,
                                   .slots = NO_COLUMN,
                                   .user = NO_COLUMN,
                                   .port = NO_COLUMN};
    if (layout->host != NO_COLUMN)
        return 1;
    layout->delimiter = choose_delimiter(lines);
    struct table_survey table = {xcalloc(MOST_CELLS, sizeof *table.columns),
                                 .delimiter = layout->delimiter};
    int status = 0;
    if (survey_table(&table, lines) && !is_host_and_count(&table))
        status = judge(parser, &table, &layout->host);
    survey_free(&table);
    return status;
}

static bool names_a_host_a_row(const struct table_survey *table, const struct column_survey *column)
{
    return column->kinds & CELL_SURE_HOST && column->hostless == 0 && !repeats(column) &&
           2 * column->filled > table->rows;
}

int host_columns_find_rival(const struct host_lines *lines, const struct host_layout *layout)
{
    if (!layout->vague && !layout->qualified)
        return NO_COLUMN;
    struct table_survey table = {xcalloc(MOST_CELLS, sizeof *table.columns),
                                 .delimiter = layout->delimiter};
    survey_table(&table, lines);
    const struct column_survey *own = &table.columns[layout->host];
    bool doubted = own->filled > 0 && (layout->qualified || !(own->kinds & CELL_SURE_HOST) ||
                                       repeats(own) || own->gpu_models == own->filled);
    int rival = NO_COLUMN;
    for (int i = table.count - 1; doubted && i >= 0; i--)
        if (i != layout->host && (layout->qualified || i != layout->address) &&
            names_a_host_a_row(&table, &table.columns[i]))
            rival = i;
    survey_free(&table);
    return rival;
}
