/* The private daemon: a free port, a throwaway key, and state that lasts until the run is saved.
 * If it is lost, another takes over its state, address and key, and resumes the run. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/launch/internal.h"

static const int64_t KILL_TIMEOUT = SECONDS(5);
static const int64_t RESTART_PAUSE = MILLISECONDS(100);
static const int64_t INTERRUPT_INTERVAL = MILLISECONDS(200);
static const char ANNOUNCEMENT[] = "listening on ";

enum {
    MOST_RESTARTS = 5
};

static int spawn(struct launch *launch, struct error *err)
{
    int output[2];
    if (pipe2(output, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    if (launch->daemon_output >= 0)
        close(launch->daemon_output);
    launch->daemon_output = output[0];
    char address[ADDRESS_TEXT_SIZE];
    char *program = child_find_sibling("pgstored");
    struct strings argv = {0};
    strings_add(&argv, program);
    strings_addf(&argv, "--listen=%s", address_format(&launch->listen, address));
    strings_addf(&argv, "--state=%s", launch->state.path);
    strings_add(&argv, "--key-file=-");
    if (launch->topology)
        strings_addf(&argv, "--topology=%s", launch->topology);
    /* If it outlived pgctl even briefly, it would see the workers end, and call them dead. */
    struct child_setup setup = {&argv,     NULL,        child_pipe_line(launch->key, err),
                                output[1], launch->log, CHILD_KILLED};
    int status = setup.input < 0 ? -1 : children_spawn(&launch->children, &setup, err);
    if (setup.input >= 0)
        close(setup.input);
    close(output[1]);
    strings_free(&argv);
    free(program);
    return status;
}

/* A daemon that takes over a run is needed after Ctrl-C too, to cancel and save it. */
static bool is_unwanted(const struct launch *launch)
{
    return interrupted() && launch->restarts == 0;
}

/* The port in the daemon's announcement, or -1. */
static int read_port(const struct launch *launch, int64_t patience)
{
    int fd = launch->daemon_output;
    int64_t deadline = clock_now() + patience;
    char text[1024] = "";
    for (size_t length = 0; clock_now() < deadline && !is_unwanted(launch);) {
        int spell = clock_poll_timeout(clock_now() + INTERRUPT_INTERVAL);
        if (poll(&(struct pollfd){fd, POLLIN}, 1, spell) <= 0)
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

/* The daemon is the first child, also when it takes the place of another. */
static int start(struct launch *launch, int64_t patience, struct error *err)
{
    if (spawn(launch, err) < 0)
        return -1;
    if (launch->children.count > 1)
        children_replace(&launch->children, 0);
    launch->first_worker = 1;
    int port = read_port(launch, patience);
    if (port >= 0) {
        launch->listen.port = port;
        return 0;
    }
    if (is_unwanted(launch)) {
        children_kill(&launch->children, 0, KILL_TIMEOUT);
        return error_set(err, "interrupted while the private daemon was starting");
    }
    children_wait(&launch->children, 0, clock_now() + SECONDS(1));
    return launch_blame(launch, "the private daemon", &launch->children.at[0], err);
}

static bool is_stopped(void *arg)
{
    const struct launch *launch = arg;
    return child_is_stopped(&launch->children.at[0]);
}

static int restart(void *arg, struct error *err)
{
    struct launch *launch = arg;
    while (launch->restarts < MOST_RESTARTS) {
        log_warn("%s; starting another", err->text);
        children_kill(&launch->children, 0, KILL_TIMEOUT);
        interrupt_pause(launch->restarts++ * RESTART_PAUSE);
        if (start(launch, DAEMON_START_TIMEOUT, err) == 0)
            return 0;
    }
    return error_wrap(err, "the private daemon was restarted %d times", MOST_RESTARTS);
}

int launch_daemon(struct launch *launch, int64_t patience, struct client *client, struct error *err)
{
    bool resumed = launch->state.path != NULL;
    if (!resumed && state_create(&launch->state, launch->disposable, err) < 0)
        return -1;
    /* The state's last daemon may not be quite gone yet. */
    if (start(launch, patience, err) < 0 &&
        (!resumed || !launch->children.count || restart(launch, err) < 0))
        return -1;
    launch->server = launch->listen;
    if (streq(launch->server.host, "0.0.0.0") || streq(launch->server.host, "::"))
        launch->server.host[0] = '\0';
    client->supervisor = (struct client_supervisor){launch, is_stopped, restart};
    return 0;
}
