/* SQLite gives its -wal, -shm and -journal files the mode of the database, so a database that is
 * private before SQLite opens it stays so with all of them, whatever the umask.
 *
 * A folder that others can write lets them swap our files for theirs. It serves only if it is
 * sticky, as /tmp is; or is a whole volume that root handed over, as Kubernetes' emptyDir (0777)
 * and fsGroup volumes (2775) are; or is ours and holds nothing else, so that it can be closed. */
#include "daemon/db/privacy.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/log.h"

#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

#define ADVICE "choose another folder with --state"

enum {
    HEADER_SIZE = 100, /* of an SQLite database, which has these fields */
    PAGE_COUNT_AT = 28,
    APPLICATION_ID_AT = 68,

    LONGEST_LOCK = 11,
};

struct folder {
    const char *path;
    int fd;
};

/* The first bytes of a file that is not empty. */
struct file_start {
    char bytes[HEADER_SIZE + 1];
    size_t length;
};

static uint32_t header_field(const struct file_start *start, size_t offset)
{
    uint32_t field;
    memcpy(&field, start->bytes + offset, sizeof field);
    return ntohl(field);
}

/* Until its first checkpoint, a database is one page, and its id is only in the log. */
static bool is_database(const struct file_start *start)
{
    if (start->length < HEADER_SIZE || !streq(start->bytes, "SQLite format 3"))
        return false;
    uint32_t id = header_field(start, APPLICATION_ID_AT);
    return id == STATE_APPLICATION_ID || (id == 0 && header_field(start, PAGE_COUNT_AT) == 1);
}

/* Nothing is written to the lock, but release 0.1.0 left its process id there. */
static bool is_lock(const struct file_start *start)
{
    return start->length <= LONGEST_LOCK &&
           streq(start->bytes + strspn(start->bytes, "0123456789"), "\n");
}

static const struct state_file {
    const char *name;
    bool (*recognise)(const struct file_start *start); /* NULL for those that SQLite makes */
    const char *otherwise;
} state_files[] = {
    {STATE_LOCK, is_lock, "is not pgstored's lock"},
    {STATE_DATABASE, is_database, "is damaged, or is not a pgstore database"},
    {STATE_DATABASE "-wal"},
    {STATE_DATABASE "-shm"},
    {STATE_DATABASE "-journal"},
};

static bool is_our_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(state_files); i++)
        if (streq(state_files[i].name, name))
            return true;
    return false;
}

static bool holds_nothing_else(const struct folder *folder)
{
    DIR *listing = opendir(folder->path);
    if (!listing)
        return false;
    const struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry &&
           (streq(entry->d_name, ".") || streq(entry->d_name, "..") || is_our_name(entry->d_name)));
    closedir(listing);
    return !entry;
}

/* Linux before 5.8 does not say, but a change of device shows most mounts. */
static bool is_mount_point(const struct folder *folder, const struct stat *info)
{
    struct statx extended;
    struct stat parent;
    return (statx(folder->fd, "", AT_EMPTY_PATH, 0, &extended) == 0 &&
            (extended.stx_attributes & STATX_ATTR_MOUNT_ROOT)) ||
           (fstatat(folder->fd, "..", &parent, 0) == 0 && parent.st_dev != info->st_dev);
}

static int secure_folder(const struct folder *folder, struct error *err)
{
    static const mode_t others_write = S_IWGRP | S_IWOTH;
    struct stat info;
    if (fstat(folder->fd, &info) < 0)
        return error_errno(err, "cannot examine the state folder %s", folder->path);
    if (info.st_uid != geteuid() && info.st_uid != 0)
        return error_set(err,
                         "the state folder %s belongs to user %u, who could replace the database; "
                         "run pgstored as that user, or " ADVICE,
                         folder->path, (unsigned)info.st_uid);
    if (!(info.st_mode & others_write) || (info.st_mode & S_ISVTX) ||
        (info.st_uid == 0 && is_mount_point(folder, &info)))
        return 0;
    if (info.st_uid != geteuid() || !holds_nothing_else(folder) ||
        fchmod(folder->fd, info.st_mode & ALLPERMS & ~others_write) < 0)
        return error_set(err,
                         "others can write in the state folder %s (mode %03o), and so could "
                         "replace the database; run chmod go-w on it, or name a new folder inside "
                         "it with --state",
                         folder->path, (unsigned)(info.st_mode & ALLPERMS));
    log_info("others can no longer write in the state folder %s", folder->path);
    return 0;
}

static int refuse(const struct folder *folder, const char *name, const char *why, struct error *err)
{
    return error_set(err, "%s/%s %s, and was left as it is; move it aside, or " ADVICE,
                     folder->path, name, why);
}

/* Opens nothing: closing a file would drop the locks that SQLite holds on it. */
static int check_names(const struct folder *folder, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(state_files); i++) {
        const char *name = state_files[i].name;
        struct stat info;
        if (fstatat(folder->fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT)
                return error_errno(err, "cannot examine %s/%s", folder->path, name);
        } else if (S_ISLNK(info.st_mode)) {
            return refuse(folder, name, "is a symbolic link", err);
        } else if (!S_ISREG(info.st_mode)) {
            return refuse(folder, name, "is not a plain file", err);
        } else if (info.st_uid != geteuid()) {
            return refuse(folder, name, "belongs to another user", err);
        } else if (info.st_nlink > 1) {
            return refuse(folder, name, "is a hard link to another file", err);
        }
    }
    return 0;
}

static int open_file(const struct folder *folder, const char *name, int flags)
{
    return openat(folder->fd, name, flags | O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

static int check_content(const struct folder *folder, const struct state_file *file,
                         struct error *err)
{
    struct file_start start = {0};
    int fd = open_file(folder, file->name, 0);
    ssize_t length = fd < 0 ? -1 : read(fd, start.bytes, HEADER_SIZE);
    int status = 0;
    if (length < 0 && errno != ENOENT)
        status = error_errno(err, "cannot read %s/%s", folder->path, file->name);
    start.length = (size_t)MAX_OF(length, 0);
    if (length > 0 && !file->recognise(&start))
        status = refuse(folder, file->name, file->otherwise, err);
    if (fd >= 0)
        close(fd);
    return status;
}

/* An old file keeps what its owner may do, so that a database made read-only stays so. */
static int make_private(const struct folder *folder, const struct state_file *file,
                        struct error *err)
{
    int fd = open_file(folder, file->name, file->recognise ? O_CREAT : 0);
    if (fd < 0 && errno == ENOENT && !file->recognise)
        return 0;
    if (fd < 0)
        return error_errno(err, "cannot write in the state folder %s", folder->path);

    struct stat info;
    int status = fstat(fd, &info);
    mode_t mode = status == 0 && info.st_size > 0 ? info.st_mode & 0600 : 0600;
    if (status < 0 || ((info.st_mode & ALLPERMS) != mode && fchmod(fd, mode) < 0))
        status = error_errno(err, "cannot write the mode of %s/%s", folder->path, file->name);
    close(fd);
    return status;
}

/* Every file is checked before anything is changed. */
static int prepare(const struct folder *folder, struct error *err)
{
    if (check_names(folder, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(state_files); i++)
        if (state_files[i].recognise && check_content(folder, &state_files[i], err) < 0)
            return -1;
    if (secure_folder(folder, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(state_files); i++)
        if (make_private(folder, &state_files[i], err) < 0)
            return -1;
    return 0;
}

/* The folder itself may be a link, as systemd's StateDirectory is for a DynamicUser. */
static int in_folder(const char *path, int (*act)(const struct folder *folder, struct error *err),
                     struct error *err)
{
    const struct folder folder = {path, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (folder.fd < 0)
        return error_errno(err, "cannot open the state folder %s", path);
    int status = act(&folder, err);
    close(folder.fd);
    return status;
}

int privacy_prepare(const char *folder, struct error *err)
{
    return in_folder(folder, prepare, err);
}

int privacy_confirm(const char *folder, struct error *err)
{
    return in_folder(folder, check_names, err);
}
