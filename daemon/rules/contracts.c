/* A case passes if some rank observed it, and every rank that did saw what was expected. */
#include "proto/plan/probes/contracts.h"

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"
#include "proto/util/text.h"

struct contract_outcome {
    bool seen;
    int quoted_rank; /* the lowest rank that saw it broken, or else the lowest that saw it */
    char expected[32], observed[32];
    struct ranks broken_on;
};

struct contracts_rows {
    struct contract_outcome outcomes[CONTRACTS];
};

static const char *skip(const struct rule_context *context)
{
    return context->ranks->count < 2 ? "one rank has no peer to send to or to wait for" : NULL;
}

static struct contract_outcome *find_outcome(struct contracts_rows *state, const cJSON *data)
{
    for (int i = 0; i < CONTRACTS; i++)
        if (streq(contract_cases[i].topic, json_text(data, "topic", NULL)) &&
            streq(contract_cases[i].name, json_text(data, "case", NULL)))
            return &state->outcomes[i];
    return NULL;
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct contract_outcome *outcome =
        streq(table, "contract_observations") ? find_outcome(arg, data) : NULL;
    if (!outcome)
        return;

    const char *expected = json_text(data, "expected", NULL);
    const char *observed = json_text(data, "observed", NULL);
    if (!streq(expected, observed))
        ranks_add(&outcome->broken_on, rank);
    if (outcome->broken_on.count ? rank == outcome->broken_on.at[0]
                                 : !outcome->seen || rank < outcome->quoted_rank) {
        outcome->quoted_rank = rank;
        text_copy(outcome->expected, sizeof outcome->expected, expected ? expected : "");
        text_copy(outcome->observed, sizeof outcome->observed, observed ? observed : "");
    }
    outcome->seen = true;
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    const struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++) {
        const struct contract_outcome *outcome = &state->outcomes[i];
        if (!outcome->seen)
            continue;

        cJSON *figure = table_add_figure(out, "contracts");
        json_add_text(figure, "topic", contract_cases[i].topic);
        json_add_text(figure, "case", contract_cases[i].name);
        json_add_text(figure, "expected", outcome->expected);
        json_add_text(figure, "observed", outcome->observed);
        json_add_integer(figure, "pass", outcome->broken_on.count == 0);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    const struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++) {
        const struct contract_case *contract = &contract_cases[i];
        const struct contract_outcome *outcome = &state->outcomes[i];

        if (!outcome->seen)
            contract_finding_add(findings, NULL, "%s %s: no rank observed it", contract->topic,
                                 contract->name);
        contract_finding_add(findings, &outcome->broken_on,
                             "%s %s: expected %s, observed %s. The rule: %s", contract->topic,
                             contract->name, outcome->expected, outcome->observed,
                             contract->promise);
    }
}

static void release(void *arg)
{
    struct contracts_rows *state = arg;

    for (int i = 0; i < CONTRACTS; i++)
        ranks_free(&state->outcomes[i].broken_on);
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
