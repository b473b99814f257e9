/* Each step has a slurmstepd, which gives itself a title such as "slurmstepd: [123.batch]". Where
 * /proc hides other users' processes, the steps' cgroups show the same. */
#include "proto/util/slurm_steps.h"

#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/processes.h"
#include "proto/util/text.h"

static bool take_job(struct slurm_steps *steps, const char *id, const char *ignored)
{
    snprintf(steps->job, sizeof steps->job, "%.*s", (int)strcspn(id, ".:] /"), id);
    if (streq(steps->job, ignored))
        steps->job[0] = '\0';
    return steps->job[0];
}

/* The name comes first, since reading the command line of a stuck process can block. */
static bool look_at_process(struct slurm_steps *steps, pid_t pid, const char *ignored)
{
    static const char title[] = "slurmstepd: [";
    char start[PROCESS_TEXT_SIZE];
    steps->stepd = pid;
    return pid > 0 && streq(process_read(pid, "comm", start), "slurmstepd\n") &&
           starts_with(process_read(pid, "cmdline", start), title) &&
           process_is_of_this_node(pid) && take_job(steps, start + strlen(title), ignored);
}

static bool look_at_processes(struct slurm_steps *steps, const char *ignored)
{
    bool found = look_at_process(steps, steps->stepd, ignored);
    DIR *folder = found ? NULL : opendir("/proc");
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
        found = look_at_process(steps, (pid_t)strtol(entry->d_name, NULL, 10), ignored);
    if (folder)
        closedir(folder);
    return found;
}

/* The path ends in JOB/STEP/FILE. Slurm can leave an empty cgroup behind. */
static bool look_at_cgroup(struct slurm_steps *steps, char *path, const char *ignored)
{
    char start[PROCESS_TEXT_SIZE];
    if (!*process_read_path(path, start) || starts_with(start, "populated 0"))
        return false;
    *strstr(path, "/step_") = '\0';
    const char *job = strrchr(path, '/') + 1;
    return take_job(steps, starts_with(job, "job_") ? job + strlen("job_") : job, ignored);
}

static bool look_at_cgroups(struct slurm_steps *steps, const char *ignored)
{
    static const char *const patterns[] = {
        "/sys/fs/cgroup/*/*slurmstepd.scope/*/step_*/cgroup.events",
        "/sys/fs/cgroup/freezer/slurm*/uid_*/job_*/step_*/cgroup.procs",
    };
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(patterns) && !found; i++) {
        glob_t paths = {0};
        glob(patterns[i], GLOB_NOSORT, NULL, &paths);
        for (size_t j = 0; j < paths.gl_pathc && !found; j++)
            found = look_at_cgroup(steps, paths.gl_pathv[j], ignored);
        globfree(&paths);
    }
    return found;
}

bool slurm_steps_find(struct slurm_steps *steps, const char *ignored)
{
    char start[PROCESS_TEXT_SIZE];
    steps->job[0] = '\0';
    bool sees_all = *process_read(1, "comm", start);
    return sees_all ? look_at_processes(steps, ignored) : look_at_cgroups(steps, ignored);
}
