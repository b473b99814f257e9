/* What a run that has ended leaves on the terminal: the verdict, then who, why and what to do,
 * and last the command that shows the rest. Its length does not grow with the findings. */
#pragma once

#include "tools/pgctl/lookup/run_source.h"
#include "tools/pgctl/output/terminal.h"

enum brief_detail {
    BRIEF_USUAL,   /* a plan of one step that did not fail also has its figures */
    BRIEF_QUIET,   /* never a table */
    BRIEF_VERBOSE, /* all that `status` shows, with the verdict last */
};

static inline enum brief_detail brief_detail_of(bool verbose, bool quiet)
{
    return verbose ? BRIEF_VERBOSE : quiet ? BRIEF_QUIET : BRIEF_USUAL;
}

/* `connection` names the daemon that keeps the run; NULL if that one has ended with it. */
void brief_draw(struct terminal *terminal, const struct run_source *source,
                const struct client_options *connection, enum brief_detail detail);
