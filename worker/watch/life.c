/* A process takes a while to give a GPU back, and its peers fail meanwhile. To know which went
 * first, it counts as ending from the moment that the kernel begins to end it. */
#include "worker/watch/life.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A build for an old system has headers without it, and may still run on a new kernel. x86-64 and
 * aarch64 share the number. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* From Linux 6.15, a pidfd has the status even after the parent has taken it. */
struct pidfd_status {
    uint64_t mask, cgroup;
    uint32_t ids[11];
    int32_t status;
};

#define PIDFD_GET_STATUS _IOWR(0xff, 11, struct pidfd_status)

enum {
    PIDFD_WANT_STATUS = 1 << 3
};

struct process_life life_open(pid_t pid, uid_t user)
{
    struct process_life life = {pid, .pidfd = -1, .own = user == geteuid()};
    struct proc_stat stat;
    life.pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    proc_read_stat(pid, &stat);
    life.start = stat.start;
    int64_t found = proc_user(pid);
    if (found >= 0 && found != user) {
        life_close(&life);
        life = (struct process_life){pid, UINT64_MAX, -1};
    }
    return life;
}

void life_close(struct process_life *life)
{
    if (life->pidfd >= 0)
        close(life->pidfd);
    life->pidfd = -1;
}

static bool is_alive(const struct proc_stat *thread)
{
    return !thread->exiting && !thread->killed;
}

/* Without /proc, which may hide other users' processes. */
static bool exists(const struct process_life *life)
{
    struct pollfd ended = {life->pidfd, POLLIN};
    if (life->pidfd >= 0)
        return poll(&ended, 1, 0) <= 0;
    return life->start != UINT64_MAX && (kill(life->pid, 0) == 0 || errno == EPERM);
}

static void ask_status(struct process_life *life)
{
    struct pidfd_status answer = {PIDFD_WANT_STATUS};
    if (life->pidfd >= 0 && ioctl(life->pidfd, PIDFD_GET_STATUS, &answer) == 0 &&
        answer.mask & PIDFD_WANT_STATUS) {
        life->has_status = true;
        life->status = answer.status;
    }
}

void life_poll(struct process_life *life)
{
    struct proc_stat stat, thread;
    if (life->has_status)
        return;
    life->ending |= life->pidfd >= 0 && !exists(life);
    bool listed = proc_read_stat(life->pid, &stat);
    if (!listed || (life->start && stat.start != life->start)) {
        life->ending |= listed || !exists(life);
        ask_status(life);
        return;
    }
    /* The main thread may have left alone. */
    thread = stat;
    life->ending |= !is_alive(&stat) && !proc_find_thread(life->pid, is_alive, &thread);
    life->stopped = proc_is_stopped(&thread);
    life->status = stat.status;
    life->has_status =
        life->ending && stat.exiting && (stat.status || (life->own && stat.state == 'Z'));
}

void life_watch(const struct process_life *life, struct pollset *pollset)
{
    if (life->pidfd >= 0 && !life->ending)
        pollset_add(pollset, life->pidfd, POLLIN);
}

bool life_is(const struct process_life *life, pid_t pid)
{
    struct proc_stat stat;
    if (life->pid != pid)
        return false;
    return proc_read_stat(pid, &stat) ? stat.start == life->start : !life->ending;
}
