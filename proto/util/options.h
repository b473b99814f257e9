/* Command lines from tables: one row gives the parser, the range check and the help. */
#pragma once

#include <stdio.h>

#include "proto/util/error.h"
#include "proto/util/text.h"

/* Each kind names the type of the field at `offset`. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char *, one of `choices` if there are any */
    OPTION_TEXTS,    /* struct strings; may be repeated */
    OPTION_INT,      /* int, from `min` to `max`, where a `max` of 0 is no limit */
    OPTION_DURATION, /* int64_t */
    OPTION_BYTES,    /* int64_t */
};

struct option_spec {
    const char *name; /* without the dashes; NULL ends a table */
    char letter;
    enum option_kind kind;
    size_t offset;
    const char *argument; /* its name in the help */
    const char *variable; /* read from the environment when the option is not given */
    const char *const *choices;
    int min, max;
    bool once; /* a second is refused, as people would expect both to count; else the last wins */
    bool positive;    /* a duration of 0 is refused */
    bool needs_unit;  /* a duration is refused as a bare number, or with the unclear unit m */
    bool takes_flags; /* its value may start with -- */
    const char *help; /* NULL leaves the option out of the help */
};

/* Fields of options that were not given keep the value they had. */
struct option_group {
    const char *title;
    const struct option_spec *specs; /* NULL ends a list of groups */
    void *target;
};

struct command_line {
    const char *usage; /* "pgctl run [PLAN] [OPTION]..." */
    const char *summary;
    const struct option_group *groups;
    size_t min_operands, max_operands;
    const char *epilogue;
};

enum options_result {
    OPTIONS_BAD = -1,
    OPTIONS_PARSED,
    OPTIONS_ANSWERED, /* --help or --version was printed: exit with 0 */
};

/* argv[0] is skipped. Options and operands may be mixed; `operands` may be NULL if none is
 * allowed. Text fields point into argv or the environment. */
enum options_result options_parse(const struct command_line *line, int argc, char *const *argv,
                                  struct strings *operands, struct error *err);
