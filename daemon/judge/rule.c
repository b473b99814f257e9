#include "daemon/judge/rule.h"

#include "daemon/judge/rules/rules.h"

/* clang-format off */
static const struct rule *const rules[] = {
    &collective_rule,
    &decode_rule,
    &soak_rule,
    &mapping_rule,
    NULL,
};
/* clang-format on */

const struct rule *rule_find(const char *probe)
{
    for (const struct rule *const *rule = rules; *rule; rule++)
        if (streq((*rule)->probe, probe))
            return *rule;
    return NULL;
}
