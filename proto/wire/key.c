#include "proto/wire/key.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/log.h"
#include "proto/util/text.h"

enum {
    KEY_MIN_LENGTH = 16,
    KEY_MAX_LENGTH = 4096
};

static void start_sodium(void)
{
    if (sodium_init() < 0) {
        log_error("libsodium cannot start");
        abort();
    }
}

char *key_default_path(void)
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

void key_generate_text(char text[KEY_TEXT_SIZE])
{
    unsigned char secret[KEY_TEXT_SIZE / 2];
    start_sodium();
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(text, KEY_TEXT_SIZE, secret, sizeof secret);
}

int key_from_text(const char *text, struct key *key, struct error *err)
{
    char *copy = xstrdup(text);
    const char *secret = text_trim(copy);
    size_t length = strlen(secret);
    start_sodium();
    crypto_hash_sha256(key->bytes, (const unsigned char *)secret, length);
    free(copy);
    if (length < KEY_MIN_LENGTH)
        return error_set(err, "a key needs at least %d characters, and this has %zu",
                         KEY_MIN_LENGTH, length);
    return 0;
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

static int read_key_file(const char *path, struct buf *text, struct error *err)
{
    struct stat status = {0};
    if (stat(path, &status) < 0 && errno == ENOENT)
        return error_set(err, "there is no such file; copy the one that pgstored made, or name it "
                              "with --key-file");
    if (S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
        log_warn("every user can read the key file %s; chmod 600 it", path);
    return file_read_text(path, KEY_MAX_LENGTH, text, err);
}

int key_load(const char *path, struct key *key, struct error *err)
{
    char *chosen = path ? xstrdup(path) : key_default_path();
    bool piped = streq(chosen, "-");
    struct buf text = {0};
    int status = piped ? read_input_line(&text, err) : read_key_file(chosen, &text, err);
    if (status == 0)
        status = key_from_text(buf_text(&text), key, err);
    if (status < 0 && piped)
        error_wrap(err, "the key on standard input");
    else if (status < 0)
        error_wrap(err, "key file %s", chosen);
    buf_free(&text);
    free(chosen);
    return status;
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
    bool missing = !streq(chosen, "-") && access(chosen, F_OK) < 0 && errno == ENOENT;
    int status = missing && create_key_file(chosen, err) < 0
                     ? error_wrap(err, "cannot create the key file %s", chosen)
                     : key_load(chosen, key, err);
    free(chosen);
    return status;
}
