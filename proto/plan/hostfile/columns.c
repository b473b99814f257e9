/* Tells a table without a heading from a list with several hosts on a line, and finds its hosts.
 *
 * The lines are a table if a column shows it: one that cannot hold hosts (numbers, states), one
 * that repeats its values, or addresses beside names. The hosts are then in the column that has
 * another value in every row, and of several such, in the one that looks most like hosts. If no
 * column stands out, or another holds names of the same series, nothing is guessed. */
#include <fnmatch.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

/* How much a column looks like the hosts. */
enum likeness {
    UNLIKE,
    LIKE_WORDS,
    LIKE_ADDRESSES,
    LIKE_NAMES,
};

struct column_survey {
    unsigned kinds;
    size_t filled, hostless; /* cells; of those, the ones that cannot be hosts */
    struct map values;
    struct map shapes; /* of its cells that are CELL_NAME */
};

struct table_survey {
    struct column_survey *columns;
    int count;
    size_t rows;
    struct map distinct_rows;
    char delimiter;
};

static const struct host_line *next_row(const struct host_lines *lines, size_t *position)
{
    while (*position < lines->count) {
        const struct host_line *line = &lines->at[(*position)++];
        if (!line->instructs && line->text[strspn(line->text, BLANKS)] != '#')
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

static void survey_cell(struct column_survey *column, const char *text)
{
    unsigned kinds = cell_kinds(text);
    if (!kinds)
        return;
    column->kinds |= kinds;
    column->filled++;
    column->hostless += (kinds & ~CELL_ANY_HOST) != 0;
    map_put_text(&column->values, text, column);
    if (cell_first_kind(text) == CELL_NAME) {
        char shape[HOST_NAME_SIZE];
        cell_shape(text, shape);
        map_put_text(&column->shapes, shape, column);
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
        while (table->count < row.count)
            ARRAY_PUSH(table->columns, table->count);
        for (int i = 0; i < row.count; i++)
            if (i == 0 || !is_same_host(row.at[i - 1].text, row.at[i].text))
                survey_cell(&table->columns[i], row.at[i].text);
        table->rows++;
        host_row_free(&row);
    }
    return tabular && table->count > 1;
}

static void survey_free(struct table_survey *table)
{
    for (int i = 0; i < table->count; i++) {
        map_clear(&table->columns[i].values, NULL);
        map_clear(&table->columns[i].shapes, NULL);
    }
    free(table->columns);
    map_clear(&table->distinct_rows, NULL);
}

static bool is_all_hosts(const struct table_survey *table, const struct column_survey *column)
{
    return column->filled == table->rows && column->hostless == 0;
}

/* A few bad cells must not make another column the hosts; they are refused with their rows. */
static enum likeness likeness(const struct table_survey *table, const struct column_survey *column)
{
    if (column->kinds & CELL_NAME && 2 * (column->filled - column->hostless) >= table->rows)
        return LIKE_NAMES;
    if (!is_all_hosts(table, column))
        return UNLIKE;
    return column->kinds & CELL_ADDRESS ? LIKE_ADDRESSES : LIKE_WORDS;
}

static bool repeats(const struct column_survey *column)
{
    return map_count(&column->values) < column->filled;
}

static bool holds_values(const struct table_survey *table, const struct column_survey *column)
{
    if (column->kinds == (CELL_STATE | CELL_WORD)) /* batch* and debug */
        return true;
    /* One odd word on one line is more likely a mistyped host. */
    return column->filled > 0 && column->hostless == column->filled &&
           (table->rows > 1 || column->kinds & (CELL_NUMBER | CELL_STATE));
}

/* The column that is most like hosts, of those without repeats if `unique`. `*tied` is another
 * that is as much so, or NO_COLUMN. */
static int find_likeliest(const struct table_survey *table, bool unique, int *tied)
{
    int best = NO_COLUMN;
    enum likeness most = UNLIKE;
    *tied = NO_COLUMN;
    for (int i = 0; i < table->count; i++) {
        enum likeness own =
            unique && repeats(&table->columns[i]) ? UNLIKE : likeness(table, &table->columns[i]);
        if (own > most)
            best = i, most = own, *tied = NO_COLUMN;
        else if (own == most && *tied == NO_COLUMN && is_all_hosts(table, &table->columns[i]))
            *tied = i;
    }
    return best;
}

/* Another column with names of the same series as those in `host`, or NO_COLUMN. */
static int find_same_series(const struct table_survey *table, int host)
{
    for (int i = 0; i < table->count; i++)
        MAP_FOREACH(entry, &table->columns[i].shapes)
            if (i != host && map_get_text(&table->columns[host].shapes, map_key(entry, NULL)))
                return i;
    return NO_COLUMN;
}

/* The column of hosts, or NO_COLUMN. `*rival` is one that could as well be it, or NO_COLUMN. */
static int find_hosts(const struct table_survey *table, int *rival)
{
    int overall_rival, overall = find_likeliest(table, false, &overall_rival);
    int unique = find_likeliest(table, true, rival);
    if (unique == NO_COLUMN) {
        *rival = overall_rival;
        return overall;
    }
    /* Plain words after a column of names that repeat are more likely each node's partitions. */
    if (likeness(table, &table->columns[unique]) == LIKE_WORDS && overall < unique) {
        *rival = overall_rival;
        return overall;
    }
    return unique;
}

struct table_evidence {
    bool values, states, repeats, full;
    unsigned pure_kinds; /* of the columns that hold a single kind */
};

static struct table_evidence weigh(const struct table_survey *table)
{
    struct table_evidence evidence = {.full = true};
    for (int i = 0; i < table->count; i++) {
        const struct column_survey *column = &table->columns[i];
        evidence.values |= holds_values(table, column);
        evidence.states |= column->kinds == CELL_STATE;
        evidence.repeats |= repeats(column);
        evidence.full &= column->filled == table->rows || column->filled == 0;
        if (!(column->kinds & (column->kinds - 1)))
            evidence.pure_kinds |= column->kinds;
    }
    return evidence;
}

static int refuse(struct host_parser *parser, int a, int b)
{
    return error_set(parser->err,
                     "the hosts could be in column %d, column %d or both; put a line of headings "
                     "above, with \"host\" over the hosts, or write one host on each line",
                     MIN_OF(a, b) + 1, MAX_OF(a, b) + 1);
}

/* As host_columns_infer. */
static int judge(struct host_parser *parser, const struct table_survey *table, int *host)
{
    struct table_evidence evidence = weigh(table);
    int rival;
    if ((*host = find_hosts(table, &rival)) == NO_COLUMN)
        return 0;
    int same_series = find_same_series(table, *host);
    bool words_first = *host > 0 && table->columns[0].kinds == CELL_WORD &&
                       !repeats(&table->columns[0]) && !evidence.states;
    bool named_addresses =
        (evidence.pure_kinds & CELL_ADDRESS) && (table->columns[*host].kinds & CELL_NAME);
    bool regular = evidence.full && table->rows > 1 && same_series == NO_COLUMN;

    if (evidence.values || (regular && (evidence.repeats || named_addresses))) {
        if (rival == NO_COLUMN)
            rival = words_first ? 0 : same_series;
        return rival == NO_COLUMN ? 1 : refuse(parser, *host, rival);
    }
    /* "gpu01,rack1" on every line. Between blanks, two series are more likely a list. */
    if (regular && rival != NO_COLUMN && table->delimiter != ' ' &&
        table->columns[*host].kinds == CELL_NAME)
        return refuse(parser, *host, rival);
    /* "gpu01 spare" on every line, or a single "gpu01,10.0.0.1". */
    unsigned beside =
        evidence.pure_kinds & (table->rows > 1 ? CELL_WORD | CELL_ADDRESS : CELL_ADDRESS);
    if (evidence.full && table->count == 2 && same_series == NO_COLUMN && beside &&
        evidence.pure_kinds & CELL_NAME)
        return refuse(parser, 0, 1);
    return 0;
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
    struct table_survey table = {.delimiter = layout->delimiter};
    int status = 0;
    if (survey_table(&table, lines) && !is_host_and_count(&table))
        status = judge(parser, &table, &layout->host);
    survey_free(&table);
    return status;
}
