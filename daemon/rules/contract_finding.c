#include "daemon/rules/contract_finding.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

void contract_finding_add(struct findings *findings, const struct ranks *seen_on,
                          const char *format, ...)
{
    if (seen_on && seen_on->count == 0)
        return;

    struct buf evidence = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&evidence, format, arguments);
    va_end(arguments);
    if (seen_on) {
        buf_puts(&evidence, " (seen on ");
        ranks_name(&evidence, seen_on);
        buf_puts(&evidence, ")");
    }
    const struct finding_draft draft = {
        FINDING_CONTRACT, SEVERITY_FAIL, SCOPE_JOB,
        .advice = "This points at the software, not at a host. Read the step's rows, and look for "
                  "settings that make launches synchronous, such as CUDA_LAUNCH_BLOCKING, or for "
                  "a changed driver or NCCL."};
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    buf_free(&evidence);
}

void row_counts_add(struct row_counts *counts, const struct rule_context *context, int rank)
{
    if (!counts->of)
        counts->of = xcalloc(context->cluster->size, sizeof *counts->of);
    counts->of[rank]++;
}

void row_counts_check(const struct row_counts *counts, const struct rule_context *context,
                      int64_t expected, struct findings *findings)
{
    struct ranks odd = {0};

    for (size_t i = 0; i < context->ranks->count; i++) {
        int rank = context->ranks->at[i];
        if ((counts->of ? counts->of[rank] : 0) != expected)
            ranks_add(&odd, rank);
    }
    contract_finding_add(findings, &odd,
                         "each rank should send %" PRId64 " row%s, but the number differs",
                         expected, expected == 1 ? "" : "s");
    ranks_free(&odd);
}

void row_counts_free(struct row_counts *counts)
{
    free(counts->of);
    counts->of = NULL;
}
