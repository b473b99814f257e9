/* The run is a child's, so that this process touches no GPU, daemon or baseline, and can always
 * end. Two locks order things: a check holds `running`, and a prolog that waits for it to go holds
 * `starting`. */
#include "tools/pgctl/run/node_check.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "proto/util/processes.h"
#include "proto/util/slurm_steps.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/run/recorded_run.h"

#define WORK "check-in-progress"
#define LAST_FAILURE "last-failure"
#define RUN "run"
#define OUTPUT "output.log"
#define PROGRESS "progress"

static const int64_t LOOK_PERIOD = MILLISECONDS(100);
static const int64_t GRACE = SECONDS(4);

enum {
    MAX_OUTPUT_BYTES = 1 << 20
};

int node_check_open(struct node_check *check, struct error *err)
{
    check->running = check->starting = -1;
    if (file_make_folders(check->folder, 0755, err) < 0)
        return -1;
    if (chdir(check->folder) < 0)
        return error_errno(err, "cannot enter %s", check->folder);
    const int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    check->running = open("running.lock", flags, 0600);
    check->starting = open("starting.lock", flags, 0600);
    return check->running < 0 || check->starting < 0
               ? error_errno(err, "cannot make a lock in %s", check->folder)
               : 0;
}

void node_check_close(struct node_check *check)
{
    if (check->running >= 0)
        close(check->running);
    if (check->starting >= 0)
        close(check->starting);
    result_free(&check->result);
    free(check->overdue);
}

static int check_no_job(const struct node_check *check, struct error *err)
{
    struct slurm_steps steps = {0};
    if (flock(check->starting, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, "a job is starting here");
    flock(check->starting, LOCK_UN);
    return slurm_steps_find(&steps, check->ending_job)
               ? error_set(err, "job %s runs here", steps.job)
               : 0;
}

static int check_no_other_run(struct error *err)
{
    pid_t rank = process_find(RANK_PROCESS, NODE_CHECK_PROCESS);
    return rank ? error_set(err, "another run has a rank here, process %d", (int)rank) : 0;
}

int node_check_claim(struct node_check *check, struct error *err)
{
    if (flock(check->running, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, "another check runs here");
    return check_no_job(check, err) < 0 ? -1 : check_no_other_run(err);
}

int node_check_stop_other(struct node_check *check, int64_t deadline, struct error *err)
{
    while (flock(check->starting, LOCK_SH | LOCK_NB) < 0 ||
           flock(check->running, LOCK_SH | LOCK_NB) < 0) {
        if (clock_now() >= deadline)
            return error_set(err, "the check that runs here has not ended");
        clock_sleep(LOOK_PERIOD / 4);
    }
    return 0;
}

/* Whatever the run writes, even if it is killed, is then in the one folder. */
static int enter_work_folder(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    char *here = chdir(WORK) == 0 ? getcwd(NULL, 0) : NULL;
    int output = here ? open(OUTPUT, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    bool ready = here && output >= 0 && getppid() == parent && dup2(output, STDOUT_FILENO) >= 0 &&
                 dup2(output, STDERR_FILENO) >= 0 && setenv("TMPDIR", here, 1) == 0 &&
                 setenv("XDG_CACHE_HOME", here, 1) == 0;
    if (output >= 0)
        close(output);
    free(here);
    return ready ? 0 : -1;
}

static void describe_progress(const struct result *status, struct buf *out)
{
    const cJSON *worker = cJSON_GetArrayItem(status->workers, 0);
    const char *phase = json_text(worker, "phase", NULL);
    if (!status->progress.step)
        buf_printf(out, "while %s", status->reason ? status->reason : "starting");
    else
        buf_printf(out, "in step %s%s%s", status->progress.step, phase ? ", phase " : "",
                   phase ? phase : "");
}

/* A cancelled run's result does not say where it stood, and a killed one has none. `arg` is a buf
 * with what was last written. */
static void write_progress(void *arg, const struct result *status)
{
    struct buf *written = arg, now = {0};
    struct error ignored;
    describe_progress(status, &now);
    if (!interrupted() && !streq(buf_text(written), buf_text(&now))) {
        log_info("%s", buf_text(&now));
        file_replace(PROGRESS, now.data, now.length, 0644, &ignored);
    }
    buf_free(written);
    *written = now;
}

static void read_progress(struct node_check *check)
{
    struct buf text = {0};
    struct error ignored;
    file_read(WORK "/" PROGRESS, MAX_OUTPUT_BYTES, &text, &ignored);
    check->overdue =
        xasprintf("it ran out of time %s",
                  text.length ? text.data : "while its worker started and counted the GPUs");
    buf_free(&text);
}

static _Noreturn void run_in_child(pid_t parent, struct run_client_options options,
                                   const struct plan *plan, char **argv)
{
    prctl(PR_SET_NAME, NODE_CHECK_PROCESS);
    if (enter_work_folder(parent) < 0)
        _exit(EXIT_INCONCLUSIVE);
    options.launch.local = true;
    options.out = RUN;
    options.json = false;
    /* A shared folder that is away must not stop every node's check. */
    if (options.baseline && strchr(options.baseline, '/') && access(options.baseline, R_OK) < 0)
        options.baseline = NULL;
    struct buf progress = {0};
    int status = recorded_run_execute(
        &options, plan, argv, &(struct run_client_view){&progress, .progress = write_progress});
    buf_free(&progress);
    fflush(stdout);
    _exit(status);
}

static bool has_ended(pid_t child)
{
    return waitpid(child, NULL, WNOHANG) != 0;
}

/* A cancelled run accuses nobody of its end, as a killed one might. */
static void stop(pid_t child)
{
    kill(child, SIGTERM);
    for (int64_t deadline = clock_now() + GRACE; clock_now() < deadline;) {
        if (has_ended(child))
            return;
        clock_sleep(LOOK_PERIOD / 4);
    }
    kill(child, SIGKILL);
}

/* Fails if a job or another run came. */
static int supervise(struct node_check *check, pid_t child, int64_t deadline, struct error *err)
{
    while (!has_ended(child)) {
        int status = check_no_job(check, err);
        /* A rank that is stuck in the driver outlives the child, and then looks like another's. */
        if (status == 0 && (status = check_no_other_run(err)) < 0 && has_ended(child))
            return 0;
        if (status < 0 || interrupted() || clock_now() >= deadline) {
            if (clock_now() >= deadline)
                read_progress(check);
            stop(child);
            return status < 0 ? error_wrap(err, "the check was stopped") : 0;
        }
        interrupt_pause(LOOK_PERIOD);
    }
    return 0;
}

static int read_result(struct node_check *check, struct error *err)
{
    struct run_source source = {0};
    int status = run_source_open_folder(&source, WORK "/" RUN, err) == 0 ? 0 : -1;
    if (status == 0) {
        check->result = result_from_json(source.document);
    } else {
        struct buf output = {0};
        file_read(WORK "/" OUTPUT, MAX_OUTPUT_BYTES, &output, err);
        const char *all = output.length ? text_trim(output.data) : "it said nothing";
        const char *newline = strrchr(all, '\n'), *last = newline ? newline + 1 : all;
        error_set(err, "the check gave no result: %s", check->overdue ? check->overdue : last);
        buf_free(&output);
    }
    run_source_close(&source);
    return status;
}

int node_check_run(struct node_check *check, const struct run_client_options *options,
                   const struct plan *plan, char **argv, int64_t deadline, struct error *err)
{
    file_remove_tree(WORK);
    if (file_make_folders(WORK, 0755, err) < 0)
        return -1;
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return error_errno(err, "cannot start the check");
    if (child == 0)
        run_in_child(parent, *options, plan, argv);
    interrupt_catch();

    bool gave_way = supervise(check, child, deadline, err) < 0;
    int status = gave_way ? -1 : read_result(check, err);
    if (!gave_way &&
        (status < 0 || verdict_exit_status(&check->result, options->strict) != EXIT_PASS)) {
        file_remove_tree(LAST_FAILURE);
        rename(WORK, LAST_FAILURE);
    }
    file_remove_tree(WORK);
    return status;
}
