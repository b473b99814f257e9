#include "proto/wire/key_file.h"

#include <errno.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proto/util/file.h"

/* Where the systemd units keep the key, and the group that they let read it. */
#define SITE_KEY "/etc/pgstore/key"
#define SITE_GROUP "pgstore"

enum {
    KEY_MAX_LENGTH = 4096,
    SHORTEST_GENERATED_KEY = 32,
};

static char *user_key_path(void)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    if (config && *config == '/')
        return xasprintf("%s/pgstore/key", config);
    const char *home = getenv("HOME");
    if (!home || !*home) {
        const struct passwd *user = getpwuid(getuid());
        home = user ? user->pw_dir : "";
    }
    return xasprintf("%s/.config/pgstore/key", home);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool is_denied(const char *path)
{
    return access(path, R_OK) < 0 && errno == EACCES;
}

/* A user who may not read the site's key can still run a daemon with a key of their own. */
char *key_default_path(void)
{
    char *own = user_key_path();
    if (exists(own) || access(SITE_KEY, R_OK) < 0)
        return own;
    free(own);
    return xstrdup(SITE_KEY);
}

/* The file to read, or to complain of: the site's key is worth more advice than a missing one. */
static char *choose_path(const char *given)
{
    char *path = given ? xstrdup(given) : key_default_path();
    if (given || exists(path) || !is_denied(SITE_KEY))
        return path;
    free(path);
    return xstrdup(SITE_KEY);
}

bool key_default_exists(void)
{
    char *path = key_default_path();
    bool found = exists(path) || is_denied(SITE_KEY);
    free(path);
    return found;
}

void key_explain_refusal(struct error *err)
{
    char *own = user_key_path();
    if (exists(own) && (exists(SITE_KEY) || is_denied(SITE_KEY)))
        error_wrap(err, "with your own key %s, which is taken in place of " SITE_KEY, own);
    free(own);
}

/* As keys are made: hexadecimal, or base64, which is all but sure to have a capital and a digit. */
static bool looks_like_key(const char *path)
{
    size_t length = strlen(path);
    bool hexadecimal = !path[strspn(path, "0123456789abcdef")];
    bool base64 = length % 4 == 0 && !strpbrk(path, ".-_ ") && strpbrk(path, "0123456789") &&
                  strpbrk(path, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") &&
                  (*path != '/' || strchr(path, '='));
    return length >= SHORTEST_GENERATED_KEY && (hexadecimal || base64) && access(path, F_OK) < 0;
}

const char *key_path_label(const char *path)
{
    return looks_like_key(path) ? "(not shown: it looks like a key, where a path is wanted)" : path;
}

/* A byte at a time, because what follows the line is not ours. */
static int read_input_line(struct buf *line, struct error *err)
{
    while (line->length < KEY_MAX_LENGTH) {
        char c;
        ssize_t got = read(STDIN_FILENO, &c, 1);
        if (got < 0 && errno != EINTR)
            return error_errno(err, "cannot read");
        if (got == 0 || (got == 1 && c == '\n'))
            return 0;
        if (got == 1)
            buf_append(line, &c, 1);
    }
    return error_set(err, "the line is longer than %d bytes", KEY_MAX_LENGTH);
}

/* Kubernetes mounts a secret read-only with mode 0644, where only its pod can see it. */
static int check_private(const char *path, mode_t mode, struct error *err)
{
    struct statvfs mount;
    bool read_only = statvfs(path, &mount) == 0 && (mount.f_flag & ST_RDONLY);
    const char *fault = mode & (S_IWGRP | S_IWOTH)       ? "other users can write it"
                        : (mode & S_IROTH) && !read_only ? "every user can read it"
                                                         : NULL;
    if (!fault || !S_ISREG(mode))
        return 0;
    return error_set(err, "%s (mode %04o); chmod it to 600, or to 640 for a group", fault,
                     (unsigned)mode & 07777);
}

/* The file's group, or its folder's if that is what keeps us out. NULL if joining one is no help.
 */
static const char *group_to_join(const char *path)
{
    struct stat status;
    char *copy = xstrdup(path);
    bool admits = stat(path, &status) == 0
                      ? status.st_mode & S_IRGRP
                      : stat(dirname(copy), &status) == 0 && (status.st_mode & S_IXGRP);
    free(copy);
    const struct group *group = admits && status.st_gid != 0 ? getgrgid(status.st_gid) : NULL;
    return group ? group->gr_name : NULL;
}

static int explain_denial(const char *path, struct error *err)
{
    const char *group = group_to_join(path);
    if (group)
        return error_set(err,
                         "permission denied; join the group %s (sudo usermod -aG %s USER), and log "
                         "in again",
                         group, group);
    if (streq(path, SITE_KEY))
        return error_set(err, "permission denied; `sudo systemctl start pgstore-prepare` gives it "
                              "to the group " SITE_GROUP ", which you can then join");
    return error_set(err, "permission denied, and no group can read it");
}

static int read_key_file(const char *path, struct buf *text, struct error *err)
{
    struct stat status = {0};
    if (stat(path, &status) < 0 && errno == ENOENT)
        return error_set(err, "there is no such file; copy the one that pgstored made, or name it "
                              "with --key-file");
    if (is_denied(path))
        return explain_denial(path, err);
    if (check_private(path, status.st_mode, err) < 0)
        return -1;
    return file_read_text(path, KEY_MAX_LENGTH, text, err);
}

int key_load(const char *path, struct key *key, struct error *err)
{
    char *chosen = choose_path(path);
    bool piped = streq(chosen, "-");
    struct buf text = {0};
    int status = piped ? read_input_line(&text, err) : read_key_file(chosen, &text, err);
    if (status == 0)
        status = key_from_text(buf_text(&text), key, err);
    if (status < 0 && piped)
        error_wrap(err, "the key on standard input");
    else if (status < 0)
        error_wrap(err, "key file %s", key_path_label(chosen));
    buf_free(&text);
    free(chosen);
    return status;
}

void key_add_to_mask(const char *path, struct mask *mask)
{
    char *chosen = path ? xstrdup(path) : key_default_path();
    struct buf text = {0};
    struct error ignored;
    struct stat status;
    /* A pipe can be read only once, and no launcher can read it either. */
    if (stat(chosen, &status) == 0 && S_ISREG(status.st_mode) &&
        file_read_text(chosen, KEY_MAX_LENGTH, &text, &ignored) == 0)
        for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
            mask_add_secret(mask, text_trim(line));
    buf_free(&text);
    free(chosen);
}

/* Linked rather than renamed into place: of two daemons that start together, both keep the first
 * one's key, and no reader sees half a file. */
static int create_key_file(const char *path, struct error *err)
{
    char *folder = xstrdup(path);
    int status = file_make_folders(dirname(folder), 0700, err);
    free(folder);
    if (status < 0)
        return -1;

    char text[KEY_TEXT_SIZE];
    key_generate_text(text);
    text[KEY_TEXT_SIZE - 1] = '\n';
    char *draft = xasprintf("%s.%08x", path, randombytes_random());
    status = file_replace(draft, text, sizeof text, 0600, err);
    if (status == 0 && link(draft, path) < 0 && errno != EEXIST)
        status = error_errno(err, "cannot link it into place");
    unlink(draft);
    free(draft);
    return status;
}

int key_load_or_create(const char *path, struct key *key, struct error *err)
{
    char *chosen = path ? xstrdup(path) : key_default_path();
    bool missing = !streq(chosen, "-") && !looks_like_key(chosen) && access(chosen, F_OK) < 0 &&
                   errno == ENOENT;
    int status = missing && create_key_file(chosen, err) < 0
                     ? error_wrap(err, "cannot create the key file %s", chosen)
                     : key_load(chosen, key, err);
    free(chosen);
    return status;
}
