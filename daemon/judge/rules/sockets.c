#include "daemon/judge/rules/sockets.h"

/* A step may ask for sockets. A variable left in the workers' environment is the usual cause. */
bool sockets_are_unexpected(const struct rule_scene *scene, int rank, const cJSON *row)
{
    const cJSON *env = scene->step->env;
    bool asked_for = scene->world->ranks[rank].shares_gpu || json_get(env, "NCCL_NET") ||
                     streq(json_text(env, "NCCL_IB_DISABLE", NULL), "1");
    return !asked_for && json_int(row, "rdma_up", 0) > 0 &&
           strstr(json_text(row, "transport", ""), "NET/Socket");
}

void sockets_report(const struct ranks *ranks, struct findings *findings)
{
    const struct finding finding = {
        .kind = "config",
        .severity = SEVERITY_WARN,
        .scope = SCOPE_JOB,
        .accused = ranks,
        .evidence = "NCCL sent the data over sockets, although RDMA ports are up",
        .advice = "Check NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET, and that the job can see "
                  "libibverbs and /dev/infiniband.",
    };
    if (ranks->count)
        findings_add(findings, &finding);
}
