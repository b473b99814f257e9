/* A case passes if some rank observed it, and every rank that did saw what was expected. */
#include "proto/plan/probes/contracts.h"

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"
#include "proto/util/text.h"

struct verdict {
    bool seen;
    int witness; /* the lowest rank that saw it broken, or else the lowest that saw it */
    char expected[32], observed[32];
    struct ranks broken_on;
};

struct contracts_rows {
    struct verdict verdicts[CONTRACTS];
};

static const char *skip(const struct rule_context *context)
{
    return context->ranks->count < 2 ? "one rank has no peer to send to or to wait for" : NULL;
}

static struct verdict *find_verdict(struct contracts_rows *state, const cJSON *data)
{
    for (int i = 0; i < CONTRACTS; i++)
        if (streq(contract_cases[i].topic, json_text(data, "topic", NULL)) &&
            streq(contract_cases[i].name, json_text(data, "case", NULL)))
            return &state->verdicts[i];
    return NULL;
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct verdict *verdict =
        streq(table, "contract_observations") ? find_verdict(arg, data) : NULL;
    if (!verdict)
        return;

    const char *expected = json_text(data, "expected", NULL);
    const char *observed = json_text(data, "observed", NULL);
    if (!streq(expected, observed))
        ranks_add(&verdict->broken_on, rank);
    if (verdict->broken_on.count ? rank == verdict->broken_on.at[0]
                                 : !verdict->seen || rank < verdict->witness) {
        verdict->witness = rank;
        text_copy(verdict->expected, sizeof verdict->expected, expected ? expected : "");
        text_copy(verdict->observed, sizeof verdict->observed, observed ? observed : "");
    }
    verdict->seen = true;
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    const struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++) {
        const struct verdict *verdict = &state->verdicts[i];
        if (!verdict->seen)
            continue;

        cJSON *figure = json_add_object(out, NULL);
        json_add_text(figure, "table", "contracts");
        json_add_text(figure, "topic", contract_cases[i].topic);
        json_add_text(figure, "case", contract_cases[i].name);
        json_add_text(figure, "expected", verdict->expected);
        json_add_text(figure, "observed", verdict->observed);
        json_add_integer(figure, "pass", verdict->broken_on.count == 0);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    const struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++) {
        const struct contract_case *contract = &contract_cases[i];
        const struct verdict *verdict = &state->verdicts[i];

        if (!verdict->seen)
            contract_finding_add(findings, NULL, "%s %s: no rank observed it", contract->topic,
                                 contract->name);
        contract_finding_add(findings, &verdict->broken_on,
                             "%s %s: expected %s, observed %s. The rule: %s", contract->topic,
                             contract->name, verdict->expected, verdict->observed,
                             contract->promise);
    }
}

static void release(void *arg)
{
    struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++)
        ranks_free(&state->verdicts[i].broken_on);
}

const struct rule contracts_rule = {
    .probe = &contracts_spec,
    .state_size = sizeof(struct contracts_rows),
    .skip = skip,
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
