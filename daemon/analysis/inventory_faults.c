#include "daemon/analysis/inventory_faults.h"

enum {
    LONGEST_CLAUSES = 1024 /* beyond which no more are added */
};

static void clear(struct inventory_fault *fault)
{
    buf_free(&fault->clauses);
    strings_free(&fault->parts);
}

void inventory_fault_add(struct inventory_fault *fault, enum fault_weight weight, const char *part,
                         const char *format, ...)
{
    if (weight < fault->weight)
        return;
    if (weight > fault->weight)
        clear(fault);
    fault->weight = weight;
    if (part && !strings_contain(&fault->parts, part))
        strings_add(&fault->parts, part);
    if (fault->clauses.length > LONGEST_CLAUSES)
        return;
    va_list arguments;
    va_start(arguments, format);
    buf_puts(&fault->clauses, fault->clauses.length ? "; " : "");
    buf_vprintf(&fault->clauses, format, arguments);
    va_end(arguments);
}

void inventory_faults_clear(struct inventory_faults *faults)
{
    for (enum aspect aspect = 0; aspect < ASPECT_COUNT; aspect++) {
        clear(&faults->of[aspect]);
        faults->of[aspect] = (struct inventory_fault){0};
    }
}
