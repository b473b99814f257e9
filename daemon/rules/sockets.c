#include "daemon/rules/sockets.h"

/* A step may ask for sockets. A variable left in the workers' environment is the usual cause. */
bool sockets_are_unexpected(const struct rule_context *context, int rank, const cJSON *row)
{
    const cJSON *env = context->step->env;
    bool asked_for = context->cluster->ranks[rank].shares_gpu || json_get(env, "NCCL_NET") ||
                     streq(json_text(env, "NCCL_IB_DISABLE", NULL), "1");
    return !asked_for && json_int(row, "rdma_up", 0) > 0 &&
           strstr(json_text(row, "transport", ""), "NET/Socket");
}

void sockets_report(const struct ranks *ranks, struct findings *findings)
{
    const struct finding_draft finding = {
        .kind = FINDING_CONFIG,
        .severity = SEVERITY_WARN,
        .scope = SCOPE_JOB,
        .ranks = ranks,
        .advice = "Check NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET, and that the job can see "
                  "libibverbs and /dev/infiniband.",
    };
    if (ranks->count)
        findings_add(findings, &finding,
                     "NCCL sent the data over sockets, although RDMA ports are up");
}
