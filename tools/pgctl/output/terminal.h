/* Text for a terminal, a pipe or a log. Whatever is passed in is only ever displayed. */
#pragma once

#include "proto/util/text.h"

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_DOUBTFUL,
    STYLE_BAD,
    STYLE_ACTIVE,
};

struct terminal {
    struct buf text; /* what has been drawn, and not yet printed */
    size_t width, height;
    bool live; /* the cursor can be moved */
    bool color;
};

/* Measures what `fd` leads to. A pipe is as wide as COLUMNS says, or 80. */
struct terminal terminal_open(int fd);
/* The style of a verdict, severity or state. */
enum style terminal_style_of(const char *word);

/* The columns that `text` takes once it is made printable. */
size_t terminal_text_width(const char *text);
void terminal_write(struct terminal *terminal, enum style style, const char *text);
/* At most `width` columns, ending in "..." if cut. Returns how many it took. */
size_t terminal_write_cut(struct terminal *terminal, enum style style, const char *text,
                          size_t width);
/* At most `width` columns, with "..." in place of the middle if cut. */
void terminal_write_ends(struct terminal *terminal, const char *text, size_t width);
/* Fills lines from the cursor on, indents the further ones, and ends the last. */
void terminal_wrap(struct terminal *terminal, size_t indent, const char *text);
/* Where the cursor is on its line, from 0. */
size_t terminal_column(const struct terminal *terminal);
void terminal_pad(struct terminal *terminal, size_t count);
void terminal_newline(struct terminal *terminal);
/* After an empty line, unless it comes first. */
void terminal_heading(struct terminal *terminal, const char *text);
/* Takes as much off the front of `text` as goes on a line of `room` columns; the caller
 * frees it. */
char *terminal_take_line(const char **text, size_t room);
