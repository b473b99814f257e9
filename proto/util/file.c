#include "proto/util/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <iconv.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"

enum {
    READ_CHUNK = 16384,
    MARKED_BYTES = 1 << 20,
    OPEN_FOLDERS = 4, /* in a walk */
};

int file_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read %s", path);

    int status = 0;
    for (size_t total = 0; status == 0;) {
        ssize_t got = read(fd, buf_reserve(out, READ_CHUNK), READ_CHUNK);
        buf_commit(out, got > 0 ? (size_t)got : 0);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            status = error_errno(err, "cannot read %s", path);
        else if (got > 0 && (total += (size_t)got) > limit)
            status = error_set(err, "%s is larger than %zu bytes", path, limit);
    }
    close(fd);
    return status;
}

/* Windows tools save "Unicode" as UTF-16 behind a byte-order mark. */
static int convert_utf16(struct buf *text)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return -1;
    struct buf utf8 = {0};
    size_t unread = text->length, room = text->length * 2, left = room;
    char *from = text->data, *to = buf_reserve(&utf8, room);
    size_t result = iconv(converter, &from, &unread, &to, &left);
    iconv_close(converter);
    buf_commit(&utf8, room - left);
    buf_free(text);
    *text = utf8;
    return result == (size_t)-1 ? -1 : 0;
}

static int decode_text(const char *path, struct buf *raw, struct buf *out, struct error *err)
{
    bool utf16 = starts_with(buf_text(raw), "\xff\xfe") || starts_with(buf_text(raw), "\xfe\xff");
    if (utf16 && convert_utf16(raw) < 0)
        return error_set(err, "%s starts as UTF-16 but is not valid UTF-16", path);
    const char *text = buf_text(raw);
    if (strlen(text) != raw->length)
        return error_set(err, "%s is not a text file: it has NUL bytes; save it as UTF-8", path);
    if (starts_with(text, "\xef\xbb\xbf"))
        text += 3;
    for (; *text; text++)
        if (text[0] != '\r' || text[1] != '\n')
            buf_append(out, *text == '\r' ? "\n" : text, 1);
    return 0;
}

int file_read_text(const char *path, size_t limit, struct buf *out, struct error *err)
{
    struct buf raw = {0};
    int status = file_read(path, limit, &raw, err) < 0 ? -1 : decode_text(path, &raw, out, err);
    buf_free(&raw);
    return status;
}

static int write_durably(int fd, const char *bytes, size_t length)
{
    while (length > 0) {
        ssize_t wrote = write(fd, bytes, length);
        if (wrote < 0 && errno != EINTR)
            return -1;
        if (wrote > 0)
            bytes += wrote, length -= (size_t)wrote;
    }
    return fsync(fd);
}

void file_sync_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

int file_replace(const char *path, const void *bytes, size_t length, mode_t mode, struct error *err)
{
    /* Renaming over /dev/stdout or a pipe would replace the device, not write to it. */
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return error_set(err, "cannot write %s: it is not a regular file", path);

    char *draft = xasprintf("%s.%08x.tmp", path, (unsigned)getpid() ^ (unsigned)clock_wall());
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), status = 0;
    if (fd < 0 || write_durably(fd, bytes, length) < 0 || rename(draft, path) < 0)
        status = error_errno(err, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    if (status == 0)
        file_sync_folder(dirname(draft));
    else if (fd >= 0)
        unlink(draft);
    free(draft);
    return status;
}

static int make_folder(const char *path, mode_t mode, struct error *err)
{
    if (mkdir(path, mode) == 0)
        return 0;
    int cause = errno == EEXIST ? ENOTDIR : errno;
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return 0;
    errno = cause;
    return error_errno(err, "cannot create the folder %s", path);
}

int file_make_folders(const char *path, mode_t mode, struct error *err)
{
    char *partial = xstrdup(path);
    int status = 0;
    for (char *slash = partial; status == 0 && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        status = make_folder(partial, mode, err);
        *slash = '/';
    }
    free(partial);
    return status < 0 ? -1 : make_folder(path, mode, err);
}

const char *file_temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

bool file_is_regular(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

mode_t file_kind(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 ? info.st_mode & S_IFMT : 0;
}

const char *file_kind_name(mode_t kind)
{
    switch (kind) {
    case S_IFREG:
        return "a file";
    case S_IFDIR:
        return "a folder";
    case S_IFLNK:
        return "a link";
    case S_IFIFO:
        return "a named pipe";
    case S_IFSOCK:
        return "a socket";
    default:
        return "a device";
    }
}

bool file_has_mark(const char *path, const char *mark)
{
    if (file_kind(path) != S_IFREG)
        return false;
    struct buf start = {0};
    struct error longer;
    bool empty = file_read(path, *mark ? MARKED_BYTES : 0, &start, &longer) == 0 && !start.length;
    bool marked = empty || strstr(buf_text(&start), mark);
    buf_free(&start);
    return marked;
}

/* An empty file has nothing but its name, which is its folder's to keep. */
static int sync_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    if (kind == FTW_DP)
        file_sync_folder(path);
    if (kind != FTW_F || info->st_size == 0)
        return 0;
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int status = fsync(fd);
    close(fd);
    return status;
}

int file_sync_tree(const char *path, struct error *err)
{
    if (nftw(path, sync_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    remove(path);
    return 0;
}

void file_remove_tree(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

int file_list(const char *folder, struct strings *names, struct error *err)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return error_errno(err, "cannot read %s", folder);
    for (int i = 0; i < count; i++) {
        if (!streq(entries[i]->d_name, ".") && !streq(entries[i]->d_name, ".."))
            strings_add(names, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return 0;
}
