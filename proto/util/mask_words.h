/* Finds the values to hide within one line or one argument. For mask.c and mask_lines.c. */
#pragma once

#include "proto/util/secrets.h"

#define MASK_OPENING "<hidden"

enum mask_source {
    MASK_OWN,    /* pgstore's own options and messages */
    MASK_SHELL,  /* a command for a shell */
    MASK_OUTPUT, /* what another program printed */
};

/* A text, and which of its bytes are to be hidden. */
struct marks {
    const char *text;
    bool *hidden;
    struct secrets *secrets; /* learns the values */
};

/* A hidden value that reached the end of its line, and may go on in the next. */
struct open_value {
    bool exists;
    char quote; /* that has yet to be closed, or 0 */
    bool credential;
};

struct mask_line {
    const char *start, *end;
    enum mask_source source;
    /* Where nothing quotes values, only the line's end is sure to end one. */
    const char *listed; /* the name of a line such as `env` prints, or NULL */
    bool traced;        /* a line of `set -x` */
};

/* The length of the <hidden:...> that starts here, or 0. */
size_t mask_token_length(const char *at, const char *end);
bool mask_is_name_character(char c);
void marks_hide(struct marks *marks, const char *start, const char *end, bool credential);
/* Hides the rest of a shell word inside `value->quote`, which it updates, and returns its end. */
const char *marks_hide_quoted(struct marks *marks, const char *start, const char *end,
                              struct open_value *value);
struct open_value marks_scan_line(struct marks *marks, const struct mask_line *line);
