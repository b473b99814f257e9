#include "daemon/judge/rules/breach.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void breach_report(struct findings *findings, const struct ranks *seen_on, const char *format, ...)
{
    if (seen_on && seen_on->count == 0)
        return;

    char what[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    struct buf evidence = {0};
    buf_puts(&evidence, what);
    if (seen_on) {
        buf_printf(&evidence, " (seen on rank%s ", seen_on->count > 1 ? "s" : "");
        ranks_format(&evidence, seen_on);
        buf_puts(&evidence, ")");
    }
    findings_add(findings,
                 &(struct finding){
                     .kind = "contract",
                     .severity = SEVERITY_FAIL,
                     .scope = SCOPE_JOB,
                     .evidence = buf_text(&evidence),
                     .advice = "This points at the software, not at a host. Read the step's rows, "
                               "and look for settings that make launches synchronous, such as "
                               "CUDA_LAUNCH_BLOCKING, or for a changed driver or NCCL.",
                 });
    buf_free(&evidence);
}

void row_counts_add(struct row_counts *counts, const struct rule_scene *scene, int rank)
{
    if (!counts->of)
        counts->of = xcalloc(scene->world->size, sizeof *counts->of);
    counts->of[rank]++;
}

void row_counts_check(const struct row_counts *counts, const struct rule_scene *scene,
                      int64_t expected, struct findings *findings)
{
    struct ranks odd = {0};

    for (size_t i = 0; i < scene->ranks->count; i++) {
        int rank = scene->ranks->at[i];
        if ((counts->of ? counts->of[rank] : 0) != expected)
            ranks_add(&odd, rank);
    }
    breach_report(findings, &odd, "each rank owes %" PRId64 " row%s, and another number came",
                  expected, expected == 1 ? "" : "s");
    ranks_free(&odd);
}

void row_counts_free(struct row_counts *counts)
{
    free(counts->of);
    counts->of = NULL;
}
