/* The parts of pgworker's command line that several ways of starting it share. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tools/pgctl/launch/internal.h"

static const int64_t VERSION_TIMEOUT = SECONDS(30);

void launch_add_worker_flags(const struct launch *launch, int ranks, struct strings *argv)
{
    const struct launch_options *options = launch->options;
    strings_add(argv, "--once");
    strings_add(argv, "--key-file=-");
    strings_addf(argv, "--pool=%s", launch->pool);
    strings_addf(argv, "--wait=%.0f", to_seconds(launch->wait + SECONDS(30)));
    if (ranks > 0)
        strings_addf(argv, "--ranks=%d", ranks);
    if (options->backend)
        strings_addf(argv, "--backend=%s", options->backend);
    if (options->share_gpu)
        strings_add(argv, "--share-gpu");
    if (options->nccl)
        strings_addf(argv, "--nccl=%s", options->nccl);
    if (options->inject)
        strings_addf(argv, "--inject=%s", options->inject);
}

/* A pgworker of the first release refuses --job before it comes to --version. */
static int ask_version(struct launch *launch, int output, struct error *err)
{
    char *words[] = {child_find_sibling("pgworker"), "--job=x", "--version", NULL};
    const struct strings argv = {words, COUNT_OF(words) - 1};
    const struct child_setup setup = {&argv, NULL, launch->lifeline[0], output, launch->log};
    struct children *children = &launch->children;
    size_t position = children->count;
    int status = children_spawn(children, &setup, err);
    free(words[0]);
    if (status < 0)
        return -1;
    children_wait(children, position, clock_now() + VERSION_TIMEOUT);
    if (!children->at[position].ended || children->at[position].status != 0)
        status = launch_blame(launch, "pgworker", &children->at[position], err);
    children_end(children, position, 0);
    children->count = position;
    return status;
}

const char *launch_worker_version(struct launch *launch, struct error *err)
{
    int ends[2];
    if (launch->worker_version)
        return launch->worker_version;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        error_errno(err, "cannot make a pipe");
        return NULL;
    }
    char text[PIPE_BUF] = "";
    if (ask_version(launch, ends[1], err) == 0 && read(ends[0], text, sizeof text - 1) <= 0)
        error_set(err, "pgworker --version printed nothing");
    if (*text)
        launch->worker_version = xstrdup(text_trim(text));
    close(ends[0]);
    close(ends[1]);
    return launch->worker_version;
}

void launch_append_words(struct buf *script, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++) {
        buf_puts(script, " ");
        text_append_shell_word(script, words->at[i]);
    }
}

void launch_append_assignment(struct buf *script, const char *name, const char *value)
{
    buf_printf(script, "%s=", name);
    text_append_shell_word(script, value);
    buf_puts(script, "; ");
}

/* The folder in /tmp or its like that the path leads through, to be freed; or NULL. On another
 * host, anyone could have made it. */
static char *folder_in_public(const char *path)
{
    static const char *const places[] = {"/tmp/", "/var/tmp/", "/dev/shm/"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (starts_with(path, places[i]))
            return xstrndup(path, strlen(places[i]) + strcspn(path + strlen(places[i]), "/"));
    return NULL;
}

void launch_script_find_worker(struct buf *script, const char *variable)
{
    char *program = child_find_sibling("pgworker");
    launch_append_assignment(script, variable, program);
    char *folder = folder_in_public(program);
    if (folder) {
        launch_append_assignment(script, "pgstore_folder", folder);
        buf_printf(script,
                   "{ [ ! -h \"$pgstore_folder\" ] && [ -O \"$pgstore_folder\" ]; } || "
                   "[ -n \"$(find \"$pgstore_folder\" -prune -user 0 2>/dev/null)\" ] || %s=; ",
                   variable);
    }
    free(folder);
    buf_printf(script, "[ -x \"$%s\" ] || %s=pgworker; ", variable, variable);
    free(program);
}

int launch_add_server_flag(const struct launch *launch, struct strings *argv, struct error *err)
{
    struct address server = launch->server;
    if (!server.host[0] && launch->options->local)
        text_copy(server.host, sizeof server.host, "localhost");
    if (!server.host[0] && gethostname(server.host, sizeof server.host - 1) < 0)
        return error_errno(err, "cannot learn this machine's name; give --listen ADDRESS");
    char address[ADDRESS_TEXT_SIZE];
    strings_addf(argv, "--server=%s", address_format(&server, address));
    return 0;
}

void launch_add_key_variables(const struct launch *launch, struct strings *variables)
{
    strings_addf(variables, KEY_VARIABLE "=%s", launch->key);
    strings_addf(variables, MPI_KEY_VARIABLE "=%s", launch->key);
}
