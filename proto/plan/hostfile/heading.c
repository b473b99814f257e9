/* Recognises a table's heading by the name of its column of hosts. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/plan/hostfile/internal.h"

enum {
    CERTAIN_CLUES = 2
};

/* Of the columns that may hold the hosts, the first kind here is taken. */
enum column_role {
    ROLE_NODELIST,
    ROLE_HOSTNAME,
    ROLE_HOST,
    ROLE_NODE,
    ROLE_SERVER,
    ROLE_NAME,
    ROLE_QUALIFIED, /* "Storage node", but also "BMC hostname" or "Jump host" */
    ROLE_ADDRESS,

    ROLE_SLOTS,
    ROLE_SSH_USER,
    ROLE_SSH_PORT,
    ROLE_USER,
    ROLE_PORT,
    ROLE_OTHER,
    ROLE_COUNT,
};

/* In lower case, without blanks and punctuation. */
static const char *const role_names[ROLE_COUNT] = {
    [ROLE_NODELIST] = " nodelist hostlist ",
    [ROLE_HOSTNAME] = " hostname hostnames nodename nodenames hostnameip hostnameorip ",
    [ROLE_HOST] = " host hosts ",
    [ROLE_NODE] = (" node nodes nodehost fqdn dnsname servername machinename computername"
                   " privatednsname "),
    [ROLE_SERVER] = " server servers machine machines computer computers workers ",
    [ROLE_NAME] = " name names instancename systemname devicename nodeid ",
    [ROLE_ADDRESS] = (" ip ips ipv4 ipv6 ipaddress ipaddr address addr nodeaddr privateip"
                      " privateipaddress internalip "),
    [ROLE_SLOTS] = " slots ranks ",
    [ROLE_SSH_USER] = " sshuser sshusername ",
    [ROLE_SSH_PORT] = " sshport ",
    [ROLE_USER] = " user username ",
    [ROLE_PORT] = " port ",
};

static enum column_role role_by_name(const char *text)
{
    char key[32] = " ";
    size_t length = 1;
    for (; *text && *text != '(' && length < sizeof key - 2; text++)
        if (isalnum((unsigned char)*text))
            key[length++] = (char)tolower((unsigned char)*text);
    key[length] = ' ';
    for (int role = 0; role < ROLE_COUNT; role++)
        if (role_names[role] && strstr(role_names[role], key))
            return role;
    return ROLE_OTHER;
}

static bool is_about_gpu_hosts(const char *heading)
{
    static const char *const qualifiers[] = {"gpu ", "compute ", "worker "};
    for (size_t i = 0; i < COUNT_OF(qualifiers); i++)
        if (strncasecmp(heading, qualifiers[i], strlen(qualifiers[i])) == 0)
            return !strchr(heading + strlen(qualifiers[i]), ' ');
    return false;
}

static enum column_role role_of(const char *heading)
{
    enum column_role role = role_by_name(heading);
    const char *last_word = strrchr(heading, ' ');
    if (role != ROLE_OTHER || !last_word)
        return role;
    enum column_role noun = role_by_name(last_word);
    if (noun <= ROLE_SERVER && is_about_gpu_hosts(heading))
        return ROLE_NODE;
    return noun <= ROLE_NODE ? ROLE_QUALIFIED : ROLE_OTHER;
}

bool host_heading_is_certain(const char *word)
{
    return cell_is(word, CELL_WORD) && !strpbrk(word, "-.") && role_by_name(word) <= ROLE_HOSTNAME;
}

/* Between blanks, "Node Name" and "IP Address" are still one heading each. */
static void join_two_word_headings(struct host_row *row)
{
    for (int i = 0; i + 1 < row->count; i++) {
        struct host_cell *cell = &row->at[i], *next = cell + 1;
        char *joined = xasprintf("%s %s", cell->text, next->text);
        bool adjacent = next->offset == cell->offset + strlen(cell->text) + 1;
        if (adjacent && cell_is(joined, CELL_WORD) && role_by_name(joined) != ROLE_OTHER) {
            text_replace(&cell->text, joined);
            free(next->text);
            memmove(next, next + 1, (size_t)(--row->count - i - 1) * sizeof *next);
        }
        free(joined);
    }
}

/* "host" makes a line a heading for certain; "name" does so only with another, such as "ip". */
static int clues_of(enum column_role role)
{
    return role <= ROLE_HOST ? CERTAIN_CLUES : role <= ROLE_ADDRESS;
}

/* A line of data may hold a word such as "node" too, but then it also holds a host or a value. */
static bool holds_data(const struct host_row *row, char delimiter)
{
    int clues = 0;
    for (int i = 0; i < row->count; i++) {
        const char *text = row->at[i].text;
        enum column_role role = role_of(text);
        /* After clear names, a spreadsheet may have any other: hostname,eth0,ib0. */
        bool clear = clues >= CERTAIN_CLUES && delimiter != ' ';
        unsigned data = CELL_ADDRESS | (clear ? 0 : CELL_NAME | CELL_NUMBER | CELL_STATE);
        bool unknown = role == ROLE_OTHER || role == ROLE_QUALIFIED;
        if ((unknown && cell_first_kind(text) & data) || strchr(text, '='))
            return true;
        clues += clues_of(role);
    }
    return false;
}

static enum heading_certainty certainty(const struct host_row *row, const char *over_hosts)
{
    int clues = 0;
    for (int i = 0; i < row->count; i++)
        clues += clues_of(role_of(row->at[i].text));
    bool could_be_host = row->count == 1 && !row->padded && role_of(over_hosts) == ROLE_SERVER &&
                         islower((unsigned char)*over_hosts) && strchr(over_hosts, '\0')[-1] != 's';
    if (could_be_host)
        return HEADING_DOUBTFUL;
    return clues >= CERTAIN_CLUES ? HEADING_CERTAIN : HEADING_LIKELY;
}

/* `of_role` has each role's first column. */
static struct host_layout lay_out(const struct host_row *row, const int *of_role,
                                  enum column_role best)
{
    /* Among other columns, "user" may be an owner and "port" a switch's. */
    bool for_login = of_role[ROLE_OTHER] == NO_COLUMN;
    return (struct host_layout){
        .columns = row->count,
        .host = of_role[best],
        .address = of_role[ROLE_ADDRESS],
        .slots = of_role[ROLE_SLOTS],
        .user = MAX_OF(of_role[ROLE_SSH_USER], for_login ? of_role[ROLE_USER] : NO_COLUMN),
        .port = MAX_OF(of_role[ROLE_SSH_PORT], for_login ? of_role[ROLE_PORT] : NO_COLUMN),
        .host_offset = row->at[of_role[best]].offset,
        .vague = best == ROLE_SERVER || best == ROLE_NAME,
        .qualified = best == ROLE_QUALIFIED,
        .heading = certainty(row, row->at[of_role[best]].text),
    };
}

static int read_row(struct host_parser *parser, const struct host_row *row,
                    struct host_layout *layout)
{
    int of_role[ROLE_COUNT], second[ROLE_COUNT];
    for (int role = 0; role < ROLE_COUNT; role++)
        of_role[role] = second[role] = NO_COLUMN;
    enum column_role best = ROLE_OTHER;
    for (int i = row->count - 1; i >= 0; i--) {
        enum column_role role = role_of(row->at[i].text);
        second[role] = of_role[role];
        of_role[role] = i;
        best = MIN_OF(best, role);
    }
    if (best > ROLE_ADDRESS)
        return 0;
    /* "Machine" may be over models, and "Name" over owners. */
    if (best == ROLE_SERVER && of_role[ROLE_NAME] != NO_COLUMN)
        second[best] = of_role[ROLE_NAME];
    if (second[best] != NO_COLUMN && best != ROLE_ADDRESS)
        return error_set(parser->err, "the hosts could be under \"%.80s\" or \"%.80s\"; rename one",
                         row->at[of_role[best]].text, row->at[second[best]].text);
    *layout = lay_out(row, of_role, best);
    return 0;
}

static char find_delimiter(const char *line)
{
    bool seen[UCHAR_MAX + 1] = {0}, quoted = false;
    for (; *line; line++) {
        quoted ^= *line == '"';
        seen[(unsigned char)*line] |= !quoted;
    }
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++)
        if (seen[(unsigned char)*delimiter])
            return *delimiter;
    return ' ';
}

int host_heading_read(struct host_parser *parser, const char *line, struct host_layout *layout)
{
    char delimiter = find_delimiter(line);
    struct host_row row = host_row_split(line, delimiter);
    if (delimiter == ' ')
        join_two_word_headings(&row);
    *layout = (struct host_layout){0};
    int status = holds_data(&row, delimiter) ? 0 : read_row(parser, &row, layout);
    layout->delimiter = delimiter;
    host_row_free(&row);
    return status;
}

/* The caller frees it. */
static char *cell_under(const struct host_layout *layout, const char *line)
{
    struct host_row row = host_row_split(line, layout->delimiter);
    char *cell = xstrdup(host_row_cell(&row, layout->host));
    host_row_free(&row);
    return cell;
}

static bool has_host_under(const struct host_layout *layout, const char *line)
{
    char *cell = cell_under(layout, line);
    bool found = cell_is(cell, CELL_SURE_HOST);
    free(cell);
    return found;
}

int host_heading_interrupts(struct host_parser *parser, const struct host_line *line,
                            const struct host_layout *heading, const struct host_layout *table)
{
    const char *next = line[1].text ? line[1].text : "";
    char *word = cell_under(heading, line->whole);
    bool certain = heading->columns == 1 || host_heading_is_certain(word);
    free(word);
    if (certain)
        return 1;
    bool as_heading = has_host_under(heading, next);
    if (table->columns <= 1) {
        if (as_heading || !(cell_kinds(next) & CELL_SURE_HOST))
            return *next != '\0';
    } else {
        bool as_row = has_host_under(table, next);
        if (!as_heading && (as_row || !*next))
            return 0;
        word = cell_under(table, line->whole);
        bool nameless = strpbrk(word, BLANKS DELIMITERS) || role_of(word) != ROLE_OTHER;
        free(word);
        if (nameless || (as_heading && !as_row) || heading->delimiter != table->delimiter)
            return 1;
    }
    return error_set(parser->err,
                     "\"%.80s\" could be a row or a new heading; give each table a file and a "
                     "heading of its own",
                     line->text);
}
