/* A result, or a status document, on the terminal. */
#pragma once

#include "proto/model/result.h"
#include "tools/pgctl/output/terminal.h"

enum summary_order {
    SUMMARY_VERDICT_FIRST, /* to be read from the top, or cut to a screen */
    SUMMARY_VERDICT_LAST,  /* what a run leaves above the prompt */
};

void summary_draw(struct terminal *terminal, const struct result *result, enum summary_order order);
/* `jobs` is that array of a pool's status, or NULL. Nothing if it has no job but the one `shown`.
 */
void summary_draw_jobs(struct terminal *terminal, const cJSON *jobs, const struct result *shown);
/* "PASS  check on 32 cuda ranks: no findings", which scripts look for. */
void summary_draw_verdict_line(struct terminal *terminal, const struct result *result);
/* The tables of every step. */
void summary_draw_figures(struct terminal *terminal, const struct result *result);
/* Who, why and what to do; with `has_steps`, also in which step. */
void summary_draw_finding(struct terminal *terminal, const struct finding *finding, bool has_steps);
/* Under a heading; nothing if there are none. */
void summary_draw_findings(struct terminal *terminal, const struct findings *list);
/* The same, on standard error. */
void summary_log_findings(const struct findings *list);
/* One line, without its end: a bar, the step under way and the time left, or a diagnosis, or
 * how a job is doing. */
void summary_draw_progress(struct terminal *terminal, const struct result *status);
