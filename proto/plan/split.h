/* Ways to divide the ranks into groups that run a benchmark side by side. */
#pragma once

#include "proto/util/error.h"

enum split_kind {
    SPLIT_NONE,
    SPLIT_HOST,
    SPLIT_RAIL,
    SPLIT_AND,
    SPLIT_OR,
    SPLIT_MOD,
    SPLIT_DIV,
};

struct split {
    enum split_kind kind;
    int operand;
};

/* "none", "host", "rail", or as NCCL_TESTS_SPLIT has it: "MOD 8", "&0x7", "div 0b100". */
int split_parse(const char *text, struct split *split, struct error *err);
/* Ranks of the same colour form a group. */
int split_colour(const struct split *split, int rank, int host, int rail);
