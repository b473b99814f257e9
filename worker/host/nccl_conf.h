/* A line of one of NCCL's configuration files: what NCCL makes of it, and whether that is what its
 * author meant. */
#pragma once

#include "proto/util/base.h"

struct conf_line {
    char *name;  /* that NCCL sets, or that was meant; NULL if the line is no setting */
    char *value; /* NULL if there is no = */
    bool takes_effect;
    const char *problem; /* a phrase to follow the setting, or NULL */
    bool tolerated;      /* NCCL reads the right number in spite of the problem */
};

/* `text` has no line feed. */
struct conf_line conf_line_read(const char *text, bool drops_carriage_return);
void conf_line_free(struct conf_line *line);
