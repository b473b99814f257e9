/* A result, or a status document, on the terminal. */
#pragma once

#include "proto/util/json.h"
#include "tools/pgctl/output/terminal.h"

enum summary_order {
    SUMMARY_VERDICT_FIRST, /* to be read from the top, or cut to a screen */
    SUMMARY_VERDICT_LAST,  /* what a run leaves above the prompt */
};

void summary_draw(struct terminal *terminal, const cJSON *result, enum summary_order order);
/* Draws the `findings` of any document, under a heading; nothing if there are none. */
void summary_draw_findings(struct terminal *terminal, const cJSON *result);
/* One line, without its end: a bar, the step under way, the time left. */
void summary_draw_progress(struct terminal *terminal, const cJSON *status);
