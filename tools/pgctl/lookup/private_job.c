#include "tools/pgctl/lookup/private_job.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "tools/pgctl/lookup/cache_link.h"

#define ADDRESS_FILE "/address"
#define KEY_FILE "/key"

/* Machines may share a home. */
static char *link_key(const char *job)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return xasprintf("%s/%s", host, job);
}

static int set_link(const char *job, const char *state)
{
    char *key = link_key(job);
    struct error ignored;
    int status = cache_link_set(LINKS_PRIVATE_JOBS, key, state, &ignored);
    free(key);
    return status;
}

/* They need not outlast a crash, so the job does not wait for the disk. */
static void write_line(const char *path, const char *line)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    dprintf(fd, "%s\n", line);
    close(fd);
}

void private_job_publish(const char *job, const char *state, const struct client *client,
                         const char *key, struct strings *flags)
{
    char address[ADDRESS_TEXT_SIZE];
    char *address_file = xasprintf("%s" ADDRESS_FILE, state);
    char *key_file = xasprintf("%s" KEY_FILE, state);
    write_line(address_file, address_format(&client->server, address));
    write_line(key_file, key);
    struct client found;
    if (set_link(job, state) < 0 || !private_job_find(job, &found)) {
        strings_addf(flags, "--server=%s", address);
        strings_addf(flags, "--key-file=%s", key_file);
    }
    free(address_file);
    free(key_file);
}

void private_job_withdraw(const char *job)
{
    set_link(job, NULL);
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
    char *address_file = xasprintf("%s" ADDRESS_FILE, state);
    char *key_file = xasprintf("%s" KEY_FILE, state);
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

bool private_job_find(const char *job, struct client *client)
{
    char *key = link_key(job), *state = cache_link_follow(LINKS_PRIVATE_JOBS, key);
    bool found = state && is_in_use(state) && read_state(state, client);
    free(key);
    free(state);
    return found;
}
