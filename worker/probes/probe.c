#include "worker/probes/probe.h"

#include <inttypes.h>

void probe_report_wrong(struct probe_context *context, const struct collective *call,
                        const struct mismatches *found, const char *note)
{
    cJSON *row = json_object();
    json_add_text(row, "op", collective_op_names[call->op]);
    json_add_text(row, "type", data_type_names[call->type]);
    json_add_integer(row, "count", (int64_t)call->count);
    json_add_integer(row, "wrong", (int64_t)found->count);
    json_add_integer(row, "iteration", (int64_t)found->iteration);
    json_add_integer(row, "offset", (int64_t)found->position);
    json_add_number(row, "expected", found->expected);
    json_add_number(row, "actual", found->actual);
    json_add_textf(row, "expected_bits", "0x%" PRIx64, found->expected_bits);
    json_add_textf(row, "actual_bits", "0x%" PRIx64, found->actual_bits);
    json_add_known_text(row, "note", note);
    context->emit(context, "wrong", row);
}
