/* srun takes the job's flags from the environment, and a step that names no GRES takes the job's
 * request from the controller: with --gpus-per-task=1, one task then gets one GPU. So the variables
 * are removed, and the GPUs are asked for by number. A step that names no count of CPUs, and no
 * memory, has all that the job has on its nodes. */
#include "tools/pgctl/slurm/srun.h"

#include <stdlib.h>
#include <unistd.h>

#include "tools/pgctl/slurm/command.h"

/* The starts of entries of the environment. Heterogeneous jobs add endings to the names. */
/* clang-format off */
static const char *const shaping[] = {
    "SLURM_GPUS", "SLURM_GPU_BIND", "SLURM_GRES", "SLURM_TRES_", "SLURM_NTASKS", "SLURM_NPROCS",
    "SLURM_CPUS_PER_", "SRUN_CPUS_PER_", "SLURM_CPU_BIND", "SLURM_HINT", "SLURM_THREADS_PER_CORE",
    "SLURM_NCORES_PER_", "SLURM_NSOCKETS_PER_", "SLURM_MEM_PER_", "SLURM_MEM_BIND",
    "SLURM_DISTRIBUTION", "SLURM_DIST_PLANESIZE", "SLURM_HOSTFILE", "SLURM_ARBITRARY_NODELIST",
    "SLURM_EXACT", "SLURM_EXCLUSIVE", "SLURM_OVERLAP", "SLURM_OVERCOMMIT",
    "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_INPUT", "SRUN_OUTPUT",
    "SRUN_ERROR",
    /* A script may have set these for its own program, and a worker would take them for its own. */
    "RANK=", "LOCAL_RANK=", "WORLD_SIZE=", "LOCAL_WORLD_SIZE=",
};
/* clang-format on */

void srun_add_clean_start(struct strings *words)
{
    strings_add(words, "env");
    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0; i < COUNT_OF(shaping); i++)
            if (starts_with(*entry, shaping[i]))
                strings_addf(words, "--unset=%.*s", (int)strcspn(*entry, "="), *entry);
}

/* With --overlap the step need not wait for others, but --gpus would then give a node only one. */
static void add_resources(const struct slurm_component *component, struct strings *words)
{
    const char *others = component->other_gres;
    if (component->fewest_gpus < component->most_gpus) {
        strings_addf(words, "--gpus=%d", component->gpus);
        if (*others)
            strings_addf(words, "--gres=%s", others);
        return;
    }
    strings_add(words, "--overlap");
    if (component->gpus > 0)
        strings_addf(words, "--gres=gpu:%d%s%s", component->most_gpus, *others ? "," : "", others);
}

static void add_shape(const struct slurm_job *job, const struct slurm_component *component,
                      struct strings *words)
{
    if (job->heterogeneous)
        strings_addf(words, "--het-group=%d", component->offset);
    strings_addf(words, "--nodes=%zu", component->nodes.count);
    strings_addf(words, "--ntasks=%zu", component->nodes.count);
    /* A worker outlives its failing peers, and gets its key in the environment. */
    text_split_shell_words("--ntasks-per-node=1 --cpu-bind=none --mpi=none --kill-on-bad-exit=0 "
                           "--wait=0 --export=ALL --job-name=pgstore",
                           words);
    add_resources(component, words);
}

static void append_words(struct buf *command, struct strings *words)
{
    for (size_t i = 0; i < words->count; i++) {
        text_append_shell_word(command, words->at[i]);
        buf_puts(command, " ");
    }
    strings_free(words);
}

char *srun_for_whole_job(const struct slurm_job *job, const char *srun, struct strings *nodes)
{
    struct strings words = {0};
    struct buf command = {0};
    srun_add_clean_start(&words);
    append_words(&command, &words);
    const char *flags = slurm_after_srun(srun);
    buf_printf(&command, "%s ", srun);
    for (size_t i = 0; i < job->component_count; i++) {
        const struct slurm_component *component = &job->components[i];
        /* Where no component has any, Slurm may not count GPUs at all. */
        if (component->gpus == 0 && map_count(&job->gpus) > 0)
            continue;
        /* Each further one follows a colon, with the user's flags again. */
        if (nodes->count > 0)
            buf_printf(&command, ":%s ", flags);
        add_shape(job, component, &words);
        append_words(&command, &words);
        strings_remove_all(nodes, &component->nodes);
        strings_add_all(nodes, &component->nodes);
    }
    return buf_take(&command);
}
