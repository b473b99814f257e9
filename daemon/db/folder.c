#include "daemon/db/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/db/privacy.h"
#include "proto/util/file.h"

/* SQLite's log is indexed in shared memory, which these do not keep coherent. */
static const struct {
    uint32_t type;
    const char *name;
} network_file_systems[] = {
    {0x00006969, "NFS"},  {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"},  {0x19830326, "BeeGFS"},
    {0x00c36400, "Ceph"}, {0xff534d42, "CIFS"},   {0xfe534d42, "SMB"},   {0x0000517b, "SMB"},
    {0x5346414f, "AFS"},  {0x6b414653, "AFS"},    {0xaad7aaea, "PanFS"}, {0x18031977, "WekaFS"},
};

static const char *network_kind(uint32_t type)
{
    for (size_t i = 0; i < COUNT_OF(network_file_systems); i++) {
        if (network_file_systems[i].type == type)
            return network_file_systems[i].name;
    }
    return NULL;
}

/* A folder that does not exist yet would be where its nearest ancestor is. */
static const char *network_kind_of(const char *path)
{
    char *ancestor = xasprintf("%s%s", path[0] == '/' ? "/" : "./", path);
    struct statfs info = {0};
    while (statfs(ancestor, &info) < 0 && strchr(ancestor + 1, '/'))
        *strrchr(ancestor, '/') = '\0';
    free(ancestor);
    return network_kind((uint32_t)info.f_type);
}

static char *home_state_folder(void)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && state[0] == '/')
        return xasprintf("%s/pgstore", state);
    return home && home[0] == '/' ? xasprintf("%s/.local/state/pgstore", home) : NULL;
}

char *folder_default(struct error *err)
{
    char *path = home_state_folder();
    if (path && !network_kind_of(path))
        return path;
    free(path);

    /* Anyone can create this name, so it is used only if it proves to be ours alone. */
    path = xasprintf("/var/tmp/pgstore-%u", (unsigned)geteuid());
    struct stat info;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &info) < 0)
        error_errno(err, "cannot create the state folder %s (choose another with --state)", path);
    else if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & 022))
        error_set(err, "%s is not this user's own folder; choose another with --state", path);
    else
        return path;
    free(path);
    return NULL;
}

static int explain_lock_failure(int fd, const char *path, struct error *err)
{
    if (errno != EWOULDBLOCK)
        return error_errno(err, "cannot lock the state folder %s", path);
    struct flock holder = {.l_type = F_WRLCK};
    char process[32] = "";
    if (fcntl(fd, F_GETLK, &holder) == 0 && holder.l_pid > 0)
        snprintf(process, sizeof process, " (process %ld)", (long)holder.l_pid);
    return error_set(err,
                     "another pgstored%s is using the state folder %s; stop it, or choose another "
                     "folder with --state",
                     process, path);
}

int folder_lock(const char *path, struct error *err)
{
    const char *network = network_kind_of(path);
    if (network)
        return error_set(err,
                         "the state folder %s is on %s, where a database is not safe; choose one "
                         "on a local disk with --state",
                         path, network);
    if (file_make_folders(path, 0700, err) < 0)
        return error_wrap(err, "state folder");
    if (privacy_prepare(path, err) < 0)
        return -1;

    char *lock_path = xasprintf("%s/" STATE_LOCK, path);
    int fd = open(lock_path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    free(lock_path);
    if (fd < 0)
        return error_errno(err, "cannot write in the state folder %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        explain_lock_failure(fd, path, err);
        close(fd);
        return -1;
    }
    /* This second kind of lock only tells the next daemon whom to name, so it may fail. */
    fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    return fd;
}
