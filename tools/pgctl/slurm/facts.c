#include "tools/pgctl/slurm/facts.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/plan/topology.h"
#include "proto/util/clock.h"
#include "tools/pgctl/slurm/command.h"
#include "tools/pgctl/slurm/job.h"

static const int64_t PATIENCE = SECONDS(5);

static bool launches_by_srun(const struct launch_options *options)
{
    return options->launcher && slurm_after_srun(options->launcher);
}

void slurm_add_topology(const struct launch_options *options, cJSON *request)
{
    if (options->local || !(getenv("SLURM_JOB_ID") || launches_by_srun(options)))
        return;
    /* That variable would cut the lines short. */
    const char *const *words =
        SLURM_WORDS("env", "-u", "SLURM_TOPO_LEN", "scontrol", "show", "topology");
    struct topology topology = {0};
    struct error ignored;
    char path[32];
    int output = memfd_create("scontrol", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", output);
    if (slurm_run(words, clock_now() + PATIENCE, output, &ignored) == 0 &&
        topology_load(path, &topology, &ignored) == 0)
        json_add(request, "slurm_topology", topology_to_json(&topology));
    topology_free(&topology);
    if (output >= 0)
        close(output);
}

void slurm_add_job_gpus(const struct launch_options *options, cJSON *request)
{
    const char *id = getenv("SLURM_JOB_ID");
    struct slurm_job job;
    struct error ignored;
    if (!id || !launches_by_srun(options) ||
        slurm_job_load(id, clock_now() + PATIENCE, &job, &ignored) < 0)
        return;
    cJSON *gpus = json_add_object(request, "job_gpus");
    MAP_FOREACH(entry, &job.gpus)
        json_add_integer(gpus, map_key(entry, NULL), *(const int *)map_value(entry));
    slurm_job_free(&job);
}
