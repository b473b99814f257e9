/* Only a pending job's excluded nodes can be changed, and making it pending signals its script. A
 * script without a trap dies of that, and Slurm then kills whatever the script started, pgctl too,
 * perhaps before the change. So a step of its own, which has until KillWait, stands by to make the
 * change when the signal reaches it.
 *
 * Slurm applies the script's end to every component of a heterogeneous job, and so cancels one that
 * is back in the queue by then. Each further component therefore has such a step, which stays.
 *
 * The job is never held, so nothing can leave it held. Slurm does not start it again while any of
 * its processes is left. */
#include "tools/pgctl/slurm/requeue.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/launch/child.h"
#include "tools/pgctl/slurm/command.h"
#include "tools/pgctl/slurm/spare_nodes.h"
#include "tools/pgctl/slurm/srun.h"

static const int64_t PATIENCE = SECONDS(60);
static const int64_t STANDBY_START = SECONDS(20);
static const int64_t SIGNAL_AWAITED = SECONDS(30);

/* Its arguments are the seconds to stay afterwards, and pairs for `scontrol update`. */
static const char STANDBY[] =
    "update() { while [ $# -gt 0 ]; do scontrol update \"$1\" \"$2\"; shift 2; done; }\n"
    "stay=$1; shift; trap 'trap \"\" TERM; update \"$@\"; sleep $stay; exit' TERM\n"
    "echo; exec >/dev/null 2>&1; sleep 120 & wait";

static void list_excluded(const struct slurm_component *component, const struct strings *avoid,
                          struct strings *excluded)
{
    strings_add_all(excluded, &component->excluded);
    strings_remove_all(excluded, avoid);
    strings_add_all(excluded, avoid);
}

static bool has_too_few_left(const struct slurm_component *component, const struct strings *avoid)
{
    struct buf answer = {0};
    struct strings reserved = {0};
    struct error ignored;
    slurm_ask(SLURM_WORDS("sinfo", "--noheader", "--Node", SPARE_NODES_FORMAT, "--partition",
                          component->partition),
              clock_now() + PATIENCE, &answer, &ignored);
    if (*component->reservation)
        slurm_reservation_load(component->reservation, clock_now() + PATIENCE, &reserved);
    bool too_few = !spare_nodes_suffice(component, avoid, buf_text(&answer), &reserved);
    strings_free(&reserved);
    buf_free(&answer);
    return too_few;
}

int requeue_check(const struct slurm_job *job, const struct strings *avoid, int limit,
                  struct error *err)
{
    if (!job->batch)
        return error_set(err, "only a batch job can be requeued");
    if (!job->may_requeue)
        return error_set(err, "the job may not be requeued; submit it with --requeue");
    if (job->restarts >= limit)
        return error_set(err, "no requeue is left of %d", limit);
    for (size_t i = 0; i < job->component_count; i++) {
        const struct slurm_component *component = &job->components[i];
        for (size_t j = 0; j < avoid->count; j++)
            if (strings_contain(&component->required, avoid->at[j]))
                return error_set(err, "the job asks for %s with --nodelist", avoid->at[j]);
        if (has_too_few_left(component, avoid))
            return error_set(err, "partition %s has too few other nodes that could run the job",
                             component->partition);
    }
    return 0;
}

static void list_updates(const struct slurm_job *job, const struct strings *avoid,
                         struct strings *updates)
{
    for (size_t i = 0; i < job->component_count; i++) {
        struct strings excluded = {0};
        struct buf names = {0};
        list_excluded(&job->components[i], avoid, &excluded);
        hostlist_format(&names, &excluded);
        strings_addf(updates, "JobId=%s", job->components[i].id);
        strings_addf(updates, "ExcNodeList=%s", buf_text(&names));
        strings_free(&excluded);
        buf_free(&names);
    }
}

static void make_standby_command(const struct slurm_job *job, size_t index,
                                 const struct strings *avoid, const struct strings *updates,
                                 struct strings *words)
{
    const struct strings *nodes = &job->components[index].nodes;
    size_t sound = 0;
    while (sound < nodes->count && strings_contain(avoid, nodes->at[sound]))
        sound++;
    srun_add_clean_start(words);
    text_split_shell_words("srun --overlap --nodes=1 --ntasks=1 --gres=none --mpi=none "
                           "--export=ALL --job-name=pgstore-requeue",
                           words);
    if (job->heterogeneous)
        strings_addf(words, "--het-group=%d", job->components[index].offset);
    if (sound < nodes->count)
        strings_addf(words, "--nodelist=%s", nodes->at[sound]);
    text_split_shell_words("/bin/sh -c", words);
    strings_add(words, STANDBY);
    strings_add(words, "pgstore-requeue");
    strings_add(words, job->components[index].offset > 0 ? "60" : "0");
    strings_add_all(words, updates);
}

/* Once the step is ready its srun is killed, as that would answer the signal by killing the step.
 */
static void start_standby(const struct strings *words)
{
    int ready[2], nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing >= 0 && pipe2(ready, O_CLOEXEC) == 0) {
        struct children children = {0};
        struct error ignored;
        const struct child_setup setup = {words, NULL, nothing, ready[1], nothing, CHILD_KILLED};
        bool started = children_spawn(&children, &setup, &ignored) == 0;
        close(ready[1]);
        if (started) {
            poll(&(struct pollfd){ready[0], POLLIN}, 1,
                 clock_poll_timeout(clock_now() + STANDBY_START));
            kill(-children.at[0].pid, SIGKILL);
        }
        children_free(&children, SECONDS(1));
        close(ready[0]);
    }
    if (nothing >= 0)
        close(nothing);
}

static void update(const struct strings *updates)
{
    struct error err;
    for (size_t i = 0; i < updates->count; i += 2) {
        const char *const *words =
            SLURM_WORDS("scontrol", "update", updates->at[i], updates->at[i + 1]);
        /* Slurm's signal may strike the first attempt. */
        int status = -1;
        for (int attempt = 0; attempt < 2 && status < 0; attempt++)
            status = slurm_ask(words, clock_now() + PATIENCE, NULL, &err);
        if (status < 0)
            log_warn("the job may get the same nodes again: %s", err.text);
    }
}

/* Slurm requeues a job that has been cancelled, too. */
static int check_still_running(struct error *err)
{
    struct slurm_job now;
    const char *id = getenv("SLURM_JOB_ID");
    if (slurm_job_load(id ? id : "", clock_now() + PATIENCE, &now, err) < 0)
        return -1;
    bool running = now.running && !interrupted();
    slurm_job_free(&now);
    return running ? 0 : error_set(err, "the job is being ended");
}

int requeue_without(const struct slurm_job *job, const struct strings *avoid, struct error *err)
{
    struct strings updates = {0};
    interrupt_catch();
    list_updates(job, avoid, &updates);
    for (size_t i = 0; i < job->component_count; i++) {
        struct strings standby = {0};
        make_standby_command(job, i, avoid, &updates, &standby);
        start_standby(&standby);
        strings_free(&standby);
    }
    int status = check_still_running(err);
    /* The signal may come before scontrol has ended, and then shows that it worked. */
    if (status == 0 && slurm_ask(SLURM_WORDS("scontrol", "requeue", job->id),
                                 clock_now() + PATIENCE, NULL, err) < 0)
        status = interrupted() ? 0 : -1;
    if (status == 0) {
        update(&updates);
        interrupt_pause(SIGNAL_AWAITED);
    }
    strings_free(&updates);
    return status;
}
