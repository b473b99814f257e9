#include "daemon/run/allocated.h"

enum {
    EXAMPLES = 8
};

bool allocated_keeps_out(const struct submission *submission, const struct worker *worker)
{
    return worker->slurm_job[0] && !submission->allow_busy;
}

void allocated_report(const struct members *members, bool midway, struct findings *findings)
{
    struct strings hosts = {0};
    struct buf jobs = {0};
    for (const struct member *member = members->at; member < members->at + members->count;
         member++) {
        const char *host = member->worker->host;
        if (!member->slurm_job[0] || member->yielded ||
            (hosts.count > 0 && streq(hosts.at[hosts.count - 1], host)))
            continue;
        if (hosts.count < EXAMPLES)
            buf_printf(&jobs, "%sjob %s on %s", hosts.count ? "; " : "", member->slurm_job, host);
        strings_add(&hosts, host);
    }
    const struct finding_draft draft = {
        FINDING_BUSY,
        SEVERITY_WARN,
        SCOPE_HOST,
        .hosts = &hosts,
        .cause = "slurm_job",
        .advice = "These hosts are left untested. Wait for the job, or use --allow-busy."};
    if (hosts.count > 0)
        findings_add(findings, &draft, "%s: %s%s",
                     midway ? "Slurm started a job there during the run" : "Slurm runs a job there",
                     buf_text(&jobs), hosts.count > EXAMPLES ? "; and more" : "");
    buf_free(&jobs);
    strings_free(&hosts);
}
