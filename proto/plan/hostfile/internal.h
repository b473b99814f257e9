/* Reading what users give as a list of hosts.
 *
 * No line that could hold a host is ever dropped or merged on a guess: it is read, or the file is
 * refused with the line and the cause. So a line that yields no host is an error (parse.c), unless
 * it goes through host_file_note_skipped, which checks it against the file's hosts and tells the
 * user.
 *
 * Text becomes items without touching any file (parse.c), and load.c follows the items that name
 * files and makes the hosts of the rest. */
#pragma once

#include "proto/plan/hostlist.h"

#define BLANKS " \t\f\v"
#define DELIMITERS "\t;|," /* of cells, the least likely to be within one first */
#define DIGITS "0123456789"

enum {
    MOST_HOST_ITEMS = 16 * HOSTLIST_MAX_HOSTS, /* lines, words, and names with their repeats */
    MOST_CELLS = 1024,
    NO_COLUMN = -1,
};

/* What one word or row says. */
struct host_item {
    enum {
        ITEM_HOSTS,
        ITEM_FILE,
        ITEM_CARET,    /* ^NAME in a file: a file to pdsh's users, an exclusion to Open MPI's */
        ITEM_OWN_NAME, /* for loopback in /etc/hosts: one of the hosts, or just the file's own */
    } kind;
    bool excluded;
    struct hostlist_entry entry; /* its name is a pattern, or a path */
    size_t line;
};

struct host_line {
    char *whole;
    char *text;     /* without its comment */
    char *included; /* the path after #include, or NULL */
    size_t number;
    bool instructs;    /* it only includes or excludes, which a line may do in any kind of file */
    bool long_comment; /* a block comment took the next lines with it */
};

struct host_lines {
    struct host_line *at;
    size_t count;
};

struct host_parser {
    struct host_item *items;
    size_t count;
    bool in_file;
    size_t line; /* being read, and after a failure the one at fault */
    struct host_lines comments;
    size_t comments_passed;
    struct host_lines skipped;    /* borrowed */
    struct host_set addressed[2]; /* by IPv4 and by IPv6; each value is the address */
    struct buf notice;            /* what was skipped, for the user */
    struct error *err;
};

/* parse.c */
int hostfile_parse(struct host_parser *parser, const char *text);
void hostfile_parser_free(struct host_parser *parser);

/* whole_file.c: what only the whole file can settle. */
void host_file_note_skipped(struct host_parser *parser, const struct host_line *line);
/* Refuses a second address for the latest item; if `dual_stack`, only one of the same family. */
int host_file_note_address(struct host_parser *parser, const char *address, bool dual_stack);
int host_file_check_whole(struct host_parser *parser);

/* lines.c: the lines that say something, and one past them with the highest number. Those that are
 * only a comment go to the parser. */
int host_lines_split(struct host_parser *parser, const char *text, struct host_lines *lines);
void host_lines_free(struct host_lines *lines);

/* cells.c: what text looks like. */
enum cell_kind {
    CELL_NUMBER = 1 << 0,
    CELL_STATE = 1 << 1, /* of a node in Slurm, or its default partition's name */
    CELL_OTHER = 1 << 2, /* no host can have this name */
    CELL_WORD = 1 << 3,  /* login: a host, or just a word */
    CELL_NAME = 1 << 4,  /* gpu01, gpu[01-04] */
    CELL_ADDRESS = 1 << 5,

    CELL_SURE_HOST = CELL_NAME | CELL_ADDRESS,
    CELL_ANY_HOST = CELL_SURE_HOST | CELL_WORD,
};

struct host_row {
    struct host_cell {
        char *text;
        size_t offset;
    } * at;
    int count;   /* up to the last that is filled, and at most MOST_CELLS */
    bool padded; /* empty ones followed */
};

/* A blank as the delimiter stands for any run of them. */
struct host_row host_row_split(const char *line, char delimiter);
/* "" if there is no such cell. */
const char *host_row_cell(const struct host_row *row, int column);
void host_row_free(struct host_row *row);
/* The kinds of all the words in `text`, or of the first; 0 if there is none. */
unsigned cell_kinds(const char *text);
unsigned cell_first_kind(const char *text);
/* Whether it has words, and only of these kinds. */
bool cell_is(const char *text, unsigned kinds);
/* Whether it starts with what a spreadsheet shows for a failed formula, such as #N/A. */
bool cell_is_failed_formula(const char *text);
/* What the names of one series share: gpu01 and GPU[02-03] both have the shape gpu#. */
void cell_shape(const char *text, char shape[HOST_NAME_SIZE]);

/* words.c: the syntax of pdsh, Open MPI and Hydra. */
int host_words_read(struct host_parser *parser, const char *line);
/* Sets an option, such as "slots", for the items from `first` on. */
int host_words_set(struct host_parser *parser, size_t first, const char *name, const char *value);
int host_words_add_file(struct host_parser *parser, const char *path, bool excluded);

/* Where a table has what. */
struct host_layout {
    char delimiter;
    int columns;
    int host, address, slots, user, port; /* each may be NO_COLUMN, except the first */
    size_t host_offset;                   /* of its heading in the line */
    bool vague;     /* that heading, such as "name", may be over other things */
    bool qualified; /* it, such as "jump host", may be over other hosts */
    enum heading_certainty {
        HEADING_NONE,
        HEADING_DOUBTFUL, /* "server" alone */
        HEADING_LIKELY,
        HEADING_CERTAIN, /* even in the middle of a file */
    } heading;
};

/* heading.c. `heading` is HEADING_NONE if the line is none. */
int host_heading_read(struct host_parser *parser, const char *line, struct host_layout *layout);
/* Whether no host would have this name, since it says that hosts follow. */
bool host_heading_is_certain(const char *word);

/* Whether `line`, which reads as `heading`, is one in the middle of `table`: 1, 0, or -1 if the
 * line after it does not show. */
int host_heading_interrupts(struct host_parser *parser, const struct host_line *line,
                            const struct host_layout *heading, const struct host_layout *table);

/* titles.c */
bool host_line_has_several_words(const char *text);
/* Whether a line above a heading is clearly not about hosts. */
bool host_line_is_title(const struct host_line *line);
/* The same above any table: "GPU inventory,,". */
bool host_line_is_title_row(const struct host_line *line);
/* Whether mere words stand over lines that each name a host: "Asset,Model", "Main cluster". */
bool host_lines_start_with_words(const struct host_lines *lines, bool tabular);

/* columns.c: for lines without a heading. 1 if they are a table, 0 if they are not, or -1. */
int host_columns_infer(struct host_parser *parser, const struct host_lines *lines,
                       struct host_layout *layout);
/* For rows under a vague or qualified heading: a column that may rather hold the hosts, or
 * NO_COLUMN. */
int host_columns_find_rival(const struct host_lines *lines, const struct host_layout *layout);

/* rows.c */
/* Whether it is a total, a note between the rows, or a partition without nodes. */
bool host_row_is_aside(const struct host_line *line, const struct host_layout *layout);
int host_rows_read(struct host_parser *parser, const struct host_line *line,
                   const struct host_layout *layout);
/* Refuses a comment that may as well be a row. */
int host_rows_check_comment(struct host_parser *parser, const struct host_line *line,
                            const struct host_layout *layout);

/* etc_hosts.c */
bool etc_hosts_is_entry(const char *line);
/* Whether some entry is for another machine. */
bool etc_hosts_reaches_out(const struct host_lines *lines);
int etc_hosts_read(struct host_parser *parser, const char *line, bool reaches_out);
