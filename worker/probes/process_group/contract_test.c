#include "worker/probes/process_group/contract_test.h"

#include <stdio.h>

void contract_report_text(struct contract_test *test, enum contract contract, const char *expected,
                          const char *observed)
{
    struct probe_context *context = test->context;
    cJSON *row = json_object();

    json_add_text(row, "topic", contract_cases[contract].topic);
    json_add_text(row, "case", contract_cases[contract].name);
    json_add_text(row, "expected", expected);
    json_add_text(row, "observed", observed);
    json_add_integer(row, "rank", context->world_rank);
    context->emit(context, "contract_observations", row);
}

void contract_report(struct contract_test *test, enum contract contract, int expected, int observed)
{
    char expected_text[16];
    char observed_text[16];

    snprintf(expected_text, sizeof expected_text, "%d", expected);
    snprintf(observed_text, sizeof observed_text, "%d", observed);
    contract_report_text(test, contract, expected_text, observed_text);
}
