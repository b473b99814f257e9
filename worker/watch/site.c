#include "worker/watch/site.h"

#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/util/file.h"
#include "proto/util/log.h"

#define ENDED_AFTER SECONDS(5) /* a launcher may be about to start its ranks again */
#define END_KEPT_FOR SECONDS(600)
#define RELEASE_AWAITED_FOR SECONDS(5) /* the next job of its name waits meanwhile */

static char *own_socket(void)
{
    return xasprintf(HANDOVER_USER_SOCKET, (unsigned)geteuid());
}

/* Whoever else could write there could listen in this worker's place. */
static bool has_site_folder(void)
{
    char path[] = HANDOVER_SITE_SOCKET;
    const char *folder = dirname(path);
    struct stat found;
    if (mkdir(folder, 0755) == 0)
        chmod(folder, 0755);
    return lstat(folder, &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == geteuid() &&
           !(found.st_mode & (S_IWGRP | S_IWOTH)) && access(folder, W_OK) == 0;
}

int site_listen(char **name, struct error *err)
{
    const char *given = getenv(HANDOVER_VARIABLE);
    if (given && !*given)
        return error_set(err, "%s is empty", HANDOVER_VARIABLE);
    *name = given               ? xstrdup(given)
            : has_site_folder() ? xstrdup(HANDOVER_SITE_SOCKET)
                                : own_socket();
    int fd = listener_bind(*name, err);
    if (fd < 0)
        free(*name);
    return fd;
}

bool site_slurm_job(const char *cgroups, char name[MAX_JOB_NAME + 1])
{
    for (const char *at = cgroups; (at = strstr(at, "/slurm")); at++) {
        const char *job = strstr(at, "/job_");
        if (!job || job > strchrnul(at, '\n'))
            continue;
        job += strlen("/job_");
        int digits = (int)strspn(job, "0123456789");
        if (digits == 0 || digits > 20 || !strchr("/\n", job[digits]))
            continue;
        const char *step =
            starts_with(job + digits, "/step_") ? job + digits + strlen("/step_") : "";
        int step_digits = (int)MIN_OF(strspn(step, "0123456789"), 20);
        snprintf(name, MAX_JOB_NAME + 1, "%.*s%s%.*s", digits, job, step_digits ? "." : "",
                 step_digits, step);
        return true;
    }
    return false;
}

static void name_job(const struct handed_board *handed, const char *host,
                     char name[MAX_JOB_NAME + 1])
{
    struct buf cgroups = {0};
    struct proc_stat stat;
    struct error err;
    proc_read_file(handed->pid, "cgroup", &cgroups);
    bool by_slurm = site_slurm_job(buf_text(&cgroups), name);
    buf_free(&cgroups);
    if (by_slurm)
        return;
    struct board_process on_board = {0};
    if (handed->board)
        on_board = board_read_process(handed->board);
    text_copy(name, MAX_JOB_NAME + 1, on_board.identity.job);
    static struct log_throttle refusals;
    if (job_check_name(name, &err) == 0)
        return;
    if (*name)
        log_throttled(&refusals, "process %d cannot call its job \"%s\": %s", (int)handed->pid,
                      name, err.text);
    proc_read_stat(handed->pid, &stat);
    snprintf(name, MAX_JOB_NAME + 1, "%.50s-%d", host, (int)stat.session);
}

static struct local_job *add_job(struct local_jobs *jobs, const char *name, uid_t user)
{
    struct local_job *job = local_job_create(name, user);
    const struct passwd *entry = getpwuid(user);
    char *text = job->heading.user;
    if (entry && *entry->pw_name && strlen(entry->pw_name) < sizeof job->heading.user)
        text_copy(text, sizeof job->heading.user, entry->pw_name);
    else
        snprintf(text, sizeof job->heading.user, "%u", (unsigned)user);
    *ARRAY_PUSH(jobs->at, jobs->count) = job;
    return job;
}

static bool has_room(const struct local_jobs *jobs, uid_t user)
{
    size_t all = 0, own = 0;
    for (size_t i = 0; i < jobs->count; i++) {
        all += jobs->at[i]->process_count;
        own += jobs->at[i]->user == user ? jobs->at[i]->process_count : 0;
    }
    return all < MAX_SITE_BOARDS && own < MAX_USER_BOARDS;
}

/* What has ended and could not be reported gives way to what runs. */
static void make_room(struct local_jobs *jobs, uid_t user, int64_t now)
{
    if (has_room(jobs, user))
        return;
    for (size_t i = 0; i < jobs->count; i++)
        jobs->at[i]->released |= jobs->at[i]->heading.ended && jobs->at[i]->user == user;
    site_end_jobs(jobs, now);
}

/* NULL if there is no room for it. */
static struct job_process *admit(struct local_jobs *jobs, const struct handed_board *handed,
                                 const char *host, const struct fault_counts *faults,
                                 struct local_job **job, int64_t now)
{
    static struct log_throttle refusals;
    char name[MAX_JOB_NAME + 1];
    name_job(handed, host, name);
    make_room(jobs, handed->user, now);
    *job = NULL;
    for (size_t i = 0; i < jobs->count; i++) {
        struct local_job *other = jobs->at[i];
        if (other->user == handed->user && streq(other->heading.job, name) && !other->released &&
            !other->heading.ended)
            *job = other;
    }
    if (!has_room(jobs, handed->user)) {
        log_throttled(&refusals, "process %d of user %u is not watched: there are too many",
                      (int)handed->pid, (unsigned)handed->user);
        if (*job)
            local_job_notice(
                *job, "Some processes are left out: a host watches at most %d, and %d of one user.",
                MAX_SITE_BOARDS, MAX_USER_BOARDS);
        return NULL;
    }
    if (!*job) {
        *job = add_job(jobs, name, handed->user);
        (*job)->faults_before = fault_counts_copy(faults);
    }
    return local_job_add(*job, handed->pid, now);
}

void site_take_board(struct local_jobs *jobs, const struct handed_board *handed, const char *host,
                     const struct fault_counts *faults, int64_t now)
{
    struct local_job *job = NULL;
    struct job_process *process = NULL;
    for (size_t i = 0; i < jobs->count && !process; i++) {
        job = jobs->at[i];
        process = job->user == handed->user ? local_job_find(job, handed->pid) : NULL;
    }
    if (!process)
        process = admit(jobs, handed, host, faults, &job, now);
    local_job_take_board(job, process, handed, now);
}

void site_end_jobs(struct local_jobs *jobs, int64_t now)
{
    size_t kept = 0;
    for (size_t i = 0; i < jobs->count; i++) {
        struct local_job *job = jobs->at[i];
        int64_t gone_at = local_job_gone_at(job);
        job->heading.ended |= gone_at && now - gone_at >= ENDED_AFTER;
        job->released |= job->end_reported && now - job->reported_at >= RELEASE_AWAITED_FOR;
        if (gone_at && (job->released || now - gone_at >= END_KEPT_FOR))
            local_job_destroy(job);
        else
            jobs->at[kept++] = job;
    }
    jobs->count = kept;
}

static bool is_same_file(const char *ours, pid_t pid, const char *prefix, const char *name)
{
    struct stat a, b;
    char *theirs = xasprintf("/proc/%d/%s%s", (int)pid, prefix, name);
    bool same = stat(ours, &a) == 0 && stat(theirs, &b) == 0 && a.st_dev == b.st_dev &&
                a.st_ino == b.st_ino;
    free(theirs);
    return same;
}

/* Whether the name `theirs` leads that process to the socket `ours`. */
static bool leads_here(const struct handed_board *handed, const char *theirs, const char *ours)
{
    if (*ours == '@')
        return streq(theirs, ours) && handed->user == geteuid() &&
               is_same_file("/proc/self/ns/net", handed->pid, "ns/", "net");
    return *theirs != '@' &&
           is_same_file(ours, handed->pid, *theirs == '/' ? "root" : "cwd/", theirs);
}

static bool reports_here(const struct handed_board *handed, const char *ours)
{
    struct buf environment = {0};
    proc_read_file(handed->pid, "environ", &environment);
    const char *given = proc_variable(&environment, HANDOVER_VARIABLE);
    char *own = own_socket();
    bool here =
        given ? leads_here(handed, given, ours)
              : leads_here(handed, HANDOVER_SITE_SOCKET, ours) ||
                    (leads_here(handed, own, ours) && !listener_answers_at(HANDOVER_SITE_SOCKET));
    free(own);
    buf_free(&environment);
    return here;
}

/* Our own ranks' boards name no version of the profiler interface, and are left out. */
static bool open_board(struct handed_board *handed, const char *descriptor)
{
    char *name = xasprintf("fd/%s", descriptor), *link = proc_read_link(handed->pid, name);
    char *path = xasprintf("/proc/%d/%s", (int)handed->pid, name);
    int fd = listener_names_board(link) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    free(name);
    free(link);
    free(path);
    if (fd < 0)
        return false;
    bool readable = listener_inspect(fd, handed) && handed->board;
    close(fd);
    if (!readable)
        return false;
    struct board_identity identity = board_read_process(handed->board).identity;
    if (identity.interface && !identity.wrapped)
        return true;
    board_detach(handed->board);
    return false;
}

static bool find_board(struct handed_board *handed)
{
    struct strings descriptors = {0};
    struct error ignored;
    char *folder = xasprintf("/proc/%d/fd", (int)handed->pid);
    bool found = false;
    file_list(folder, &descriptors, &ignored);
    for (size_t i = 0; i < descriptors.count && !found; i++)
        found = open_board(handed, descriptors.at[i]);
    strings_free(&descriptors);
    free(folder);
    return found;
}

void site_adopt_boards(struct local_jobs *jobs, const char *name, const char *host, int64_t now)
{
    struct process_tree tree = {0};
    process_tree_refresh(&tree, 0, now);
    for (size_t i = 0; i < tree.count; i++) {
        struct handed_board handed = {tree.at[i].pid};
        if (!find_board(&handed))
            continue;
        int64_t user = proc_user(handed.pid);
        handed.user = (uid_t)user;
        if (user >= 0 && reports_here(&handed, name))
            site_take_board(jobs, &handed, host, &(struct fault_counts){0}, now);
        else
            board_detach(handed.board);
    }
    process_tree_free(&tree);
}
