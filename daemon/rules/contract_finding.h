/* Findings of kind `contract`, for the rules of the probes that test the process-group layer. */
#pragma once

#include "daemon/rules/rule.h"

/* A guarantee is the software's to keep, so the finding accuses no host: it only says on which
 * ranks the failure was seen. `seen_on` is NULL for a failure of the whole step; an empty set means
 * that there was none, and adds nothing. */
void contract_finding_add(struct findings *findings, const struct ranks *seen_on,
                          const char *format, ...) PRINTF_LIKE(3);

/* Rows by world rank. Zeroed is empty. */
struct row_counts {
    int64_t *of;
};

void row_counts_add(struct row_counts *counts, const struct rule_context *context, int rank);
/* Reports the ranks that did not send exactly `expected` rows: silence must not pass. */
void row_counts_check(const struct row_counts *counts, const struct rule_context *context,
                      int64_t expected, struct findings *findings);
void row_counts_free(struct row_counts *counts);
