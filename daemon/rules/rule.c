#include "daemon/rules/rule.h"

#include "daemon/rules/rules.h"

/* clang-format off */
static const struct rule *const rules[] = {
    &preflight_rule,
    &collective_rule,
    &decode_rule,
    &soak_rule,
    &burn_rule,
    &mapping_rule,
    &duplicate_gpu_rule,
    &comm_cache_rule,
    &work_wait_rule,
    &contracts_rule,
    &stream_trace_rule,
    NULL,
};
/* clang-format on */

const struct rule *rule_find(const struct probe_spec *probe)
{
    for (const struct rule *const *rule = rules; *rule; rule++)
        if ((*rule)->probe == probe)
            return *rule;
    return NULL;
}
