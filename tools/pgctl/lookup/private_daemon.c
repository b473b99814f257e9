#include "tools/pgctl/lookup/private_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"

#define ADDRESS_FILE "address"
#define KEY_FILE "key"

/* They need not outlast a crash, so nothing waits for the disk. */
void private_daemon_note(const char *state, const char *name, const char *line)
{
    char *path = xasprintf("%s/%s", state, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    free(path);
    if (fd < 0)
        return;
    dprintf(fd, "%s\n", line);
    close(fd);
}

void private_daemon_publish(const char *state, const struct client *client, const char *key,
                            struct strings *flags)
{
    char address[ADDRESS_TEXT_SIZE];
    private_daemon_note(state, ADDRESS_FILE, address_format(&client->server, address));
    private_daemon_note(state, KEY_FILE, key);
    strings_addf(flags, "--server=%s", address);
    strings_addf(flags, "--key-file=%s/" KEY_FILE, state);
}

/* Its pgctl holds a lock on it. Once it is removed, anybody could make a folder of that name. */
static bool is_in_use(const char *state)
{
    int fd = open(state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    struct stat info;
    bool in_use = fstat(fd, &info) == 0 && info.st_uid == geteuid() &&
                  flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    close(fd);
    return in_use;
}

static bool read_state(const char *state, struct client *client)
{
    char *address_file = xasprintf("%s/" ADDRESS_FILE, state);
    char *key_file = xasprintf("%s/" KEY_FILE, state);
    struct buf address = {0};
    struct client found;
    struct error ignored;
    bool is_read = file_read(address_file, ADDRESS_TEXT_SIZE, &address, &ignored) == 0 &&
                   address.length > 0 &&
                   client_init(&found, &(struct client_options){text_trim(address.data), key_file},
                               &ignored) == 0;
    if (is_read)
        *client = found;
    buf_free(&address);
    free(address_file);
    free(key_file);
    return is_read;
}

bool private_daemon_reach(const char *state, struct client *client)
{
    return is_in_use(state) && read_state(state, client);
}
