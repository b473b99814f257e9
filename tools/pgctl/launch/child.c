#include "tools/pgctl/launch/child.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"

static void reset_signals(void)
{
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
}

static _Noreturn void become(const struct child_setup *setup, pid_t parent)
{
    (setup->set_signals ? setup->set_signals : reset_signals)();
    bool outlives = setup->fate == CHILD_OUTLIVES;
    if (!outlives)
        prctl(PR_SET_PDEATHSIG, setup->fate == CHILD_KILLED ? SIGKILL : SIGTERM);
    if ((!outlives && getppid() != parent) || (!setup->shares_session && setsid() < 0) ||
        dup2(setup->input, STDIN_FILENO) < 0 || dup2(setup->output, STDOUT_FILENO) < 0 ||
        dup2(setup->errors, STDERR_FILENO) < 0)
        _exit(EXIT_NOT_EXECUTED);
    for (size_t i = 0; setup->variables && i < setup->variables->count; i++)
        putenv(setup->variables->at[i]);
    execvp(setup->argv->at[0], setup->argv->at);
    int cause = errno;
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", setup->argv->at[0], strerror(cause));
    _exit(cause == EACCES && setup->shares_session ? EXIT_NOT_EXECUTABLE : EXIT_NOT_EXECUTED);
}

int children_spawn(struct children *children, const struct child_setup *setup, struct error *err)
{
    /* Orphans come to us, so that we can tell when all are gone. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, "cannot start %s", setup->argv->at[0]);
    if (pid == 0)
        become(setup, parent);
    ARRAY_PUSH(children->at, children->count)->pid = pid;
    return 0;
}

/* Whether any process is left below us. */
static bool reap(struct children *children)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        for (size_t i = 0; i < children->count; i++)
            if (children->at[i].pid == pid && !children->at[i].ended)
                children->at[i] = (struct launched_process){pid, true, status, clock_now()};
    return pid == 0;
}

void children_reap(struct children *children)
{
    reap(children);
}

bool children_any_running(const struct children *children, size_t first)
{
    for (size_t i = first; i < children->count; i++)
        if (!children->at[i].ended)
            return true;
    return false;
}

static void await(struct children *children, size_t first, bool orphans_too, int64_t deadline)
{
    sigset_t ended, before;
    sigemptyset(&ended);
    sigaddset(&ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &ended, &before);
    while (reap(children) && (orphans_too || children_any_running(children, first))) {
        int64_t left = deadline - clock_now();
        if (left <= 0)
            break;
        sigtimedwait(&ended, NULL, &(struct timespec){left / SECONDS(1), left % SECONDS(1)});
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
}

void children_wait(struct children *children, size_t first, int64_t deadline)
{
    await(children, first, false, deadline);
}

void children_end(struct children *children, size_t first, int64_t grace)
{
    /* A launcher gets the chance to pass SIGTERM on; SIGKILL goes to its whole group. */
    for (size_t i = first; i < children->count; i++)
        if (!children->at[i].ended)
            kill(children->at[i].pid, SIGTERM);
    children_wait(children, first, clock_now() + grace);
    for (size_t i = first; i < children->count; i++)
        if (!children->at[i].ended)
            kill(-children->at[i].pid, SIGKILL);
    children_wait(children, first, clock_now() + grace);
}

void children_kill(struct children *children, size_t position, int64_t grace)
{
    const struct launched_process *child = &children->at[position];
    if (!child->ended)
        kill(child->pid, SIGKILL);
    for (int64_t deadline = clock_now() + grace; !child->ended && clock_now() < deadline;) {
        clock_sleep(MILLISECONDS(1));
        reap(children);
    }
}

void children_replace(struct children *children, size_t position)
{
    children->at[position] = children->at[--children->count];
}

void children_free(struct children *children, int64_t grace)
{
    await(children, 0, true, clock_now() + grace);
    free(children->at);
    *children = (struct children){0};
}

bool child_is_stopped(const struct launched_process *child)
{
    siginfo_t info = {0};
    return !child->ended &&
           waitid(P_PID, (id_t)child->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0;
}

int child_exit_status(const struct launched_process *child)
{
    return WIFSIGNALED(child->status) ? EXIT_SIGNALLED + WTERMSIG(child->status)
                                      : WEXITSTATUS(child->status);
}

void child_describe_end(struct buf *out, const struct launched_process *child)
{
    if (WIFSIGNALED(child->status))
        buf_printf(out, "was ended by signal %d", WTERMSIG(child->status));
    else
        buf_printf(out, "exited with status %d", WEXITSTATUS(child->status));
}

char *child_find_sibling(const char *name)
{
    char *self = realpath("/proc/self/exe", NULL);
    char *path = self ? xasprintf("%s/%s", dirname(self), name) : NULL;
    free(self);
    if (path && access(path, X_OK) == 0)
        return path;
    free(path);
    return xstrdup(name);
}

char *child_find_self(void)
{
    char *self = realpath("/proc/self/exe", NULL);
    return self ? self : xstrdup(program_invocation_name);
}

char *child_find_on_path(const char *name)
{
    for (const char *rest = getenv("PATH"); rest && *rest;) {
        int length = (int)strcspn(rest, ":");
        char *path = xasprintf("%.*s/%s", length, rest, name);
        if (access(path, X_OK) == 0)
            return path;
        free(path);
        rest += length + (rest[length] == ':');
    }
    return NULL;
}

void child_add_shell(struct strings *argv, const char *script, const char *name)
{
    strings_add(argv, "/bin/sh");
    strings_add(argv, "-c");
    strings_add(argv, script);
    strings_add(argv, name);
}

int child_pipe_line(const char *line, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    dprintf(ends[1], "%s\n", line);
    close(ends[1]);
    return ends[0];
}
