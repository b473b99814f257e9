#include "tools/pgctl/launch/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/child.h"

#define PREFIX "pgstore-state-"
#define DATABASE_FILE "pgstore.db"
#define DISPOSABLE_FILE "disposable"

/* A keeper may wake before the kernel has released the dead pgctl's lock. */
static const int64_t LOCK_PATIENCE = SECONDS(2);

/* The descriptor that holds the lock, or -1. */
static int lock(const char *path, int64_t patience, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot open %s", path);
    int64_t deadline = clock_now() + patience;
    while (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        if (clock_now() >= deadline) {
            close(fd);
            return error_set(err, "%s is in use by a pgctl that is still running", path);
        }
        clock_sleep(MILLISECONDS(10));
    }
    return fd;
}

static int start_keeper(struct daemon_state *state, struct error *err)
{
    /* A container may have no shell. Its end takes the keeper with it in any case. */
    if (access("/bin/sh", X_OK) < 0)
        return 0;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    char *pgctl = child_find_self();
    char *words[] = {"/bin/sh", "-c",        "read -r _ || exec \"$0\" recover -- \"$1\"",
                     pgctl,     state->path, NULL};
    const struct strings argv = {words, COUNT_OF(words) - 1};
    const struct child_setup setup = {&argv,         NULL,          ends[0],
                                      STDERR_FILENO, STDERR_FILENO, CHILD_OUTLIVES};
    struct children unwatched = {0};
    int status = children_spawn(&unwatched, &setup, err);
    state->keeper = ends[1];
    close(ends[0]);
    free(unwatched.at);
    free(pgctl);
    return status;
}

static int mark_disposable(const struct daemon_state *state, struct error *err)
{
    int fd = openat(state->lock, DISPOSABLE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "cannot write in %s", state->path);
    close(fd);
    return 0;
}

int state_create(struct daemon_state *state, bool disposable, struct error *err)
{
    char *path = xasprintf("%s/" PREFIX "XXXXXX", file_temporary_folder());
    if (!mkdtemp(path)) {
        error_errno(err, "cannot make %s (set TMPDIR to choose another place)", path);
        free(path);
        return -1;
    }
    *state = (struct daemon_state){path, lock(path, 0, err), -1};
    if (state->lock < 0 || (disposable && mark_disposable(state, err) < 0))
        return -1;
    return start_keeper(state, err);
}

/* It is going to be removed whole, so no other folder may pass for one. */
static bool is_own_state(const char *path)
{
    const char *slash = strrchr(path, '/');
    struct stat info;
    return starts_with(slash ? slash + 1 : path, PREFIX) && lstat(path, &info) == 0 &&
           S_ISDIR(info.st_mode) && info.st_uid == geteuid();
}

int state_adopt(struct daemon_state *state, const char *path, struct error *err)
{
    char *real = realpath(path, NULL);
    if (!real)
        return error_errno(err, "%s", path);
    int fd = is_own_state(real)
                 ? lock(real, LOCK_PATIENCE, err)
                 : error_set(err, "%s is not the state of a run that this user launched", path);
    /* Whoever held the lock may have recovered it meanwhile. */
    if (fd >= 0 && !is_own_state(real)) {
        close(fd);
        fd = error_set(err, "%s has just been recovered by another pgctl", path);
    }
    if (fd < 0) {
        free(real);
        return -1;
    }
    *state = (struct daemon_state){real, fd, -1};
    return 0;
}

static void announce(const char *path)
{
    struct buf word = {0};
    text_append_shell_word(&word, path);
    log_warn("the run's rows are kept in %s; to save them: pgctl recover %s --out DIR", path,
             buf_text(&word));
    buf_free(&word);
}

/* The database goes first: without its journal it would pass for an earlier stage of the run. */
static void remove_state(const char *path)
{
    char *database = xasprintf("%s/" DATABASE_FILE, path);
    unlink(database);
    free(database);
    file_remove_tree(path);
}

void state_release(struct daemon_state *state, bool keep)
{
    if (!state->path)
        return;
    (keep ? announce : remove_state)(state->path);
    if (state->keeper >= 0) {
        dprintf(state->keeper, "\n");
        close(state->keeper);
    }
    if (state->lock >= 0)
        close(state->lock);
    free(state->path);
    state->path = NULL;
}

bool state_dispose(const char *path)
{
    char *mark = xasprintf("%s/" DISPOSABLE_FILE, path);
    struct daemon_state state = {0};
    struct error ignored;
    bool taken = file_kind(mark) && state_adopt(&state, path, &ignored) == 0;
    state_release(&state, false);
    free(mark);
    return taken;
}

/* One without a database may be so new that its pgctl has yet to lock it. */
static bool is_abandoned(const char *path)
{
    char *database = xasprintf("%s/" DATABASE_FILE, path);
    struct error in_use;
    int fd = is_own_state(path) && file_kind(database) ? lock(path, 0, &in_use) : -1;
    free(database);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

void state_list_abandoned(struct strings *paths)
{
    struct strings names = {0};
    struct error unreadable;
    file_list(file_temporary_folder(), &names, &unreadable);
    for (size_t i = 0; i < names.count; i++) {
        char *path = xasprintf("%s/%s", file_temporary_folder(), names.at[i]);
        if (starts_with(names.at[i], PREFIX) && is_abandoned(path))
            strings_add(paths, path);
        free(path);
    }
    strings_free(&names);
}
