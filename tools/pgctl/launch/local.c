/* --local: one worker on this machine. */
#include <stdlib.h>
#include <unistd.h>

#include "tools/pgctl/launch/settings.h"

/* pgctl may itself be one of a launcher's tasks, as under `srun pgctl run --local`. Its worker is
 * not, and must not wait for the others. */
static void hide_launcher(struct strings *variables)
{
    static const char *const ranks[] = {"RANK",     "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK",
                                        "PMI_RANK", "SLURM_PROCID",         "JOB_COMPLETION_INDEX"};
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        if (getenv(ranks[i]))
            strings_addf(variables, "%s=", ranks[i]);
}

static int start(struct launch *launch, struct error *err)
{
    int input = child_pipe_line(launch->key, err);
    if (input < 0)
        return -1;
    char *program = child_find_sibling("pgworker");
    struct strings argv = {0}, variables = {0};
    hide_launcher(&variables);
    launch_add_settings(launch, &argv, &variables);
    strings_add(&argv, program);
    int status = launch_add_server_flag(launch, &argv, err);
    launch_add_worker_flags(launch, launch->options->ranks, &argv);
    struct child_setup setup = {&argv, &variables, input, launch->log, launch->log};
    if (status == 0)
        status = children_spawn(&launch->children, &setup, err);
    close(input);
    strings_free(&argv);
    strings_free(&variables);
    free(program);
    return status;
}

static bool is_complete(struct launch *launch, const cJSON *workers)
{
    return cJSON_GetArraySize(workers) > 0 || launch->children.at[launch->first_worker].ended;
}

static cJSON *explain_absence(struct launch *launch, struct error *err)
{
    struct buf log = {0};
    launch_peek_log(launch, &log);
    for (char *rest = log.data, *line; (line = strsep(&rest, "\n"));)
        launch_note_setup_failure(launch, line);
    buf_free(&log);
    cJSON *hosts = launch_hosts_not_set_up(launch);
    if (!hosts)
        launch_blame(launch, "the worker", &launch->children.at[launch->first_worker], err);
    return hosts;
}

static cJSON *expectation(struct launch *launch, const cJSON *workers, struct error *err)
{
    const char *host = json_text(cJSON_GetArrayItem(workers, 0), "host", NULL);
    if (!host)
        return explain_absence(launch, err);
    cJSON *hosts = json_array();
    json_add_text(hosts, NULL, host);
    return hosts;
}

const struct launch_method launch_locally = {start, is_complete, expectation, ARRIVALS_PATIENCE};
