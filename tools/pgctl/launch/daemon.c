/* The private daemon: a free port, a throwaway key, and state that is deleted afterwards. */
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tools/pgctl/launch/internal.h"

static const int64_t START_TIMEOUT = SECONDS(30);
static const char ANNOUNCEMENT[] = "listening on ";

static int make_state(struct launch *launch, struct error *err)
{
    const char *parent = getenv("TMPDIR");
    char *path = xasprintf("%s/pgstore-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(path)) {
        error_errno(err, "cannot make %s (set TMPDIR to choose another place)", path);
        free(path);
        return -1;
    }
    launch->state = path;
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    remove(path);
    return 0;
}

void launch_remove_state(struct launch *launch)
{
    if (launch->state)
        nftw(launch->state, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(launch->state);
    launch->state = NULL;
}

static int spawn(struct launch *launch, struct error *err)
{
    int output[2];
    if (pipe2(output, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    launch->daemon_output = output[0];
    char address[ADDRESS_TEXT_SIZE];
    char *program = child_find_sibling("pgstored");
    struct strings argv = {0};
    strings_add(&argv, program);
    strings_addf(&argv, "--listen=%s", address_format(&launch->server, address));
    strings_addf(&argv, "--state=%s", launch->state);
    strings_add(&argv, "--key-file=-");
    struct child_setup setup = {&argv, NULL, child_pipe_line(launch->key, err), output[1],
                                launch->log};
    int status = setup.input < 0 ? -1 : children_spawn(&launch->children, &setup, err);
    if (setup.input >= 0)
        close(setup.input);
    close(output[1]);
    strings_free(&argv);
    free(program);
    return status;
}

/* The port in the daemon's announcement, or -1. */
static int read_port(int fd)
{
    int64_t deadline = clock_now() + START_TIMEOUT;
    char text[1024] = "";
    for (size_t length = 0; clock_now() < deadline;) {
        if (poll(&(struct pollfd){fd, POLLIN}, 1, clock_poll_timeout(deadline)) <= 0)
            continue;
        ssize_t got = read(fd, text + length, sizeof text - 1 - length);
        if (got <= 0)
            return -1;
        length += (size_t)got;
        char *line = strstr(text, ANNOUNCEMENT);
        char *end = line ? strchr(line, '\n') : NULL;
        if (end) {
            *end = '\0';
            const char *colon = strrchr(line, ':');
            return colon ? (int)strtol(colon + 1, NULL, 10) : -1;
        }
    }
    return -1;
}

int launch_daemon(struct launch *launch, struct error *err)
{
    const struct launch_options *options = launch->options;
    const char *listen = options->local ? "127.0.0.1:0" : ":0";
    if (address_parse(options->listen ? options->listen : listen, 0, &launch->server, err) < 0)
        return error_wrap(err, "--listen");
    if (make_state(launch, err) < 0 || spawn(launch, err) < 0)
        return -1;
    launch->first_worker = 1;
    launch->server.port = read_port(launch->daemon_output);
    if (launch->server.port < 0) {
        children_wait(&launch->children, 0, clock_now() + SECONDS(1));
        return launch_blame(launch, "the private daemon", &launch->children.at[0], err);
    }
    if (streq(launch->server.host, "0.0.0.0") || streq(launch->server.host, "::"))
        launch->server.host[0] = '\0';
    return 0;
}
