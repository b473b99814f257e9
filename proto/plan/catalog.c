#include "proto/plan/catalog.h"

#include "proto/plan/probes/specs.h"

/* clang-format off */
const struct probe_spec *const catalog[] = {
    &preflight_spec,
    &collective_spec,
    &vary_spec,
    &decode_spec,
    &soak_spec,
    &mapping_spec,
    &pairs_spec,
    &compute_spec,
    &memory_spec,
    &copies_spec,
    &burn_spec,
    &duplicate_gpu_spec,
    &comm_cache_spec,
    &work_wait_spec,
    &contracts_spec,
    &stream_trace_spec,
    NULL,
};
/* clang-format on */

void catalog_names(struct strings *names)
{
    for (const struct probe_spec *const *probe = catalog; *probe; probe++)
        strings_add(names, (*probe)->name);
}

const struct probe_spec *catalog_find(const char *name)
{
    for (const struct probe_spec *const *probe = catalog; *probe; probe++)
        if (streq((*probe)->name, name))
            return *probe;
    return NULL;
}

bool column_is_compared(const struct column_spec *column)
{
    return column->flags & (COLUMN_HIGHER_BETTER | COLUMN_LOWER_BETTER);
}

bool table_is_compared(const struct table_spec *table)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        if (column_is_compared(column))
            return true;
    return false;
}
