/* --launcher: the user's own prefix, such as srun or mpirun, starts the workers.
 *
 * Launchers agree on nothing about standard input, and a container may see none of our files, but
 * all pass on the environment. So the key goes that way to a shell, which becomes the worker. */
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/settings.h"

/* Our shell's word that there is no pgworker to become. The status, host and reason follow. */
#define CANNOT_RUN "cannot run pgworker, status "

/* Before any worker starts, a launcher may have to queue, or to fetch a container's image. */
#define FIRST_ARRIVAL SECONDS(300)

/* Where their number is unknown, workers are taken to be all there after this long without more. */
static const int64_t QUIET_SPELL = SECONDS(3);

static void add_worker_shell(struct strings *argv)
{
    struct buf script = {0};
    launch_script_find_worker(&script, "worker");
    buf_puts(&script, "key=${" KEY_VARIABLE ":-${" MPI_KEY_VARIABLE
                      ":?the launcher must pass on the environment}}\n"
                      "unset " KEY_VARIABLE " " MPI_KEY_VARIABLE "\n"
                      "said=$(\"$worker\" --version 2>&1) || { status=$?\n"
                      "echo \"" CANNOT_RUN "$status " TASK_HOST " $said\" >&2\n"
                      "exit $status; }\n"
                      "exec \"$worker\" \"$@\" <<END\n$key\nEND\n");
    child_add_shell(argv, buf_text(&script), "pgworker");
    buf_free(&script);
}

static int start(struct launch *launch, struct error *err)
{
    struct strings argv = {0}, variables = {0};
    /* When the lifeline ends, so does the whole process group: a launcher may be a script that
     * passes no signal on. Through env, the prefix may begin with NAME=VALUE. srun would give
     * every host this one's identity. */
    char *script =
        xasprintf("unset NCCL_HOSTID; exec 3<&0 </dev/null; ({ read -r _ <&3; kill 0; } &)\nexec "
                  "env %s \"$@\" 3<&-",
                  launch->options->launcher);
    child_add_shell(&argv, script, "--launcher");
    free(script);
    launch_add_settings(launch, &argv, &variables);
    add_worker_shell(&argv);
    int status = launch_add_server_flag(launch, &argv, err);
    launch_add_worker_flags(launch, launch->options->ranks, &argv);
    launch_add_key_variables(launch, &variables);

    struct child_setup setup = {&argv, &variables, launch->lifeline[0], launch->log, launch->log};
    if (status == 0)
        status = children_spawn(&launch->children, &setup, err);

    strings_free(&argv);
    strings_free(&variables);
    return status;
}

/* Each worker reads from its launcher how many there are; 0 if none could. */
static int count_launched(const cJSON *workers)
{
    int size = 0;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, workers) {
        int told = json_int(json_get(worker, "launcher"), "size", 0);
        size = MAX_OF(size, told);
    }
    return size;
}

/* The line is "STATUS HOST REASON". */
static void note_our_failure(struct launch *launch, char *line)
{
    const char *status = strsep(&line, " "), *host = strsep(&line, " ");
    if (line)
        launch_note_failure(launch, host, (int)strtol(status, NULL, 10), line);
}

/* Of a task that ended before our shell ran, or after, only srun knows. The line goes on
 * "HOSTLIST: tasks 1-2: Exited with exit code 127". */
static void note_srun_failure(struct launch *launch, char *line)
{
    static const char exited[] = ": Exited with exit code ";
    const char *status = strstr(line, exited), *names = strsep(&line, ":");
    struct hostlist hosts = {0};
    struct error ignored;
    if (status && hostlist_parse(names, &hosts, &ignored) == 0) {
        int number = (int)strtol(status + strlen(exited), NULL, 10);
        char *reason = xasprintf("its task exited with status %d", number);
        for (size_t i = 0; i < hosts.count; i++)
            launch_note_failure(launch, hosts.at[i].name, number, reason);
        free(reason);
    }
    hostlist_free(&hosts);
}

/* Returns how many hosts have failed and have no worker. */
static int note_failures(struct launch *launch, const cJSON *workers)
{
    static const char srun[] = "srun: error: ";
    struct buf log = {0};
    launch_peek_log(launch, &log);
    char *rest = log.data;
    for (char *line; (line = strsep(&rest, "\n")) && rest;) {
        if (launch_note_setup_failure(launch, line))
            continue;
        char *ours = strstr(line, CANNOT_RUN); /* a launcher may label its tasks' lines */
        if (ours)
            note_our_failure(launch, ours + strlen(CANNOT_RUN));
        else if (starts_with(line, srun))
            note_srun_failure(launch, line + strlen(srun));
    }
    buf_free(&log);

    struct map joined = launch_index_by_host(workers);
    int failed = 0;
    MAP_FOREACH(entry, &launch->failures)
        failed += !map_get_text(&joined, map_key(entry, NULL));
    map_clear(&joined, NULL);
    return failed;
}

static bool is_complete(struct launch *launch, const cJSON *workers)
{
    int size = count_launched(workers), failed = note_failures(launch, workers);
    launch->guessed_size = size == 0 && !launch->told_whom_to_expect;
    if (launch->children.at[launch->first_worker].ended)
        return true;
    if (launch->joined == 0)
        return false;
    /* After a failure the daemon does not go on waiting, so the others get their time here. */
    if (size == 0 && launch->told_whom_to_expect)
        return failed == 0;
    if (size == 0)
        return clock_now() - launch->last_join >= QUIET_SPELL;
    return launch->joined + failed >= size;
}

/* A count of ranks, in which a worker that is missing or has none weighs as much as the largest. */
static cJSON *expectation(struct launch *launch, const cJSON *workers, struct error *err)
{
    int joined = cJSON_GetArraySize(workers);
    if (joined == 0) {
        cJSON *hosts = launch_hosts_not_set_up(launch);
        if (!hosts)
            launch_blame(launch, "the launcher", &launch->children.at[launch->first_worker], err);
        return hosts;
    }
    double ranks = 0;
    int most = 1, without = 0;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, workers) {
        int own = json_int(worker, "ranks", 0);
        ranks += own;
        without += own == 0;
        most = MAX_OF(most, own);
    }
    if (launch->guessed_size)
        log_warn("the launcher does not say how many workers it starts, so the run takes the %d "
                 "that joined; give --expect to be sure of all",
                 joined);
    int missing = count_launched(workers) - joined;
    if (missing > 0) {
        log_warn("only %d of the launcher's %d workers joined", joined, joined + missing);
        ranks += (double)missing * most;
    }
    return cJSON_CreateNumber(ranks + (double)without * most);
}

const struct launch_method launch_by_launcher = {start, is_complete, expectation, FIRST_ARRIVAL};
