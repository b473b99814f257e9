#include "tools/pgctl/launch/scontrol.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tools/pgctl/launch/child.h"

/* It tries for a minute or more to reach a controller that is down. */
static const int64_t PATIENCE = SECONDS(5);
static const int64_t GRACE = SECONDS(1);

static bool runs_srun(const char *command)
{
    struct strings words = {0};
    text_split_shell_words(command, &words);
    bool found = false;
    for (size_t i = 0; i < words.count; i++) {
        const char *slash = strrchr(words.at[i], '/');
        found |= streq(slash ? slash + 1 : words.at[i], "srun");
    }
    strings_free(&words);
    return found;
}

bool scontrol_applies(const struct launch_options *options)
{
    return !options->local &&
           (getenv("SLURM_JOB_ID") || (options->launcher && runs_srun(options->launcher)));
}

static int run_scontrol(int output, struct error *err)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0)
        return error_errno(err, "cannot open /dev/null");
    /* That variable would cut the lines short. */
    struct strings argv = {0};
    text_split_shell_words("env -u SLURM_TOPO_LEN scontrol show topology", &argv);
    struct children children = {0};
    const struct child_setup setup = {&argv, NULL, nothing, output, nothing, CHILD_KILLED};
    int status = children_spawn(&children, &setup, err);
    if (status == 0) {
        children_wait(&children, 0, clock_now() + PATIENCE);
        if (!children.at[0].ended || children.at[0].status != 0)
            status = error_set(err, "scontrol failed, or took too long");
        children_kill(&children, 0, GRACE);
    }
    children_free(&children, 0);
    strings_free(&argv);
    close(nothing);
    return status;
}

int scontrol_topology(struct topology *topology, struct error *err)
{
    *topology = (struct topology){0};
    int output = memfd_create("scontrol", MFD_CLOEXEC);
    if (output < 0)
        return error_errno(err, "cannot keep scontrol's output");
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", output);
    int status = run_scontrol(output, err) < 0 ? -1 : topology_load(path, topology, err);
    close(output);
    return status;
}
