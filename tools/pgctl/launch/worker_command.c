/* The parts of pgworker's command line that several ways of starting it share. */
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tools/pgctl/launch/internal.h"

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

void launch_script_find_worker(struct buf *script, const char *variable)
{
    char *program = child_find_sibling("pgworker");
    buf_printf(script, "%s=", variable);
    text_append_shell_word(script, program);
    buf_printf(script, "; [ -x \"$%s\" ] || %s=pgworker; ", variable, variable);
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

void launch_script_server_flag(struct buf *script, const struct launch *launch)
{
    char address[ADDRESS_TEXT_SIZE];
    buf_puts(script, "--server=");
    if (launch->server.host[0])
        text_append_shell_word(script, address_format(&launch->server, address));
    else
        buf_printf(script, "\"[${SSH_CONNECTION%%%% *}]:%d\"", launch->server.port);
}

void launch_add_key_variables(const struct launch *launch, struct strings *variables)
{
    strings_addf(variables, KEY_VARIABLE "=%s", launch->key);
    strings_addf(variables, MPI_KEY_VARIABLE "=%s", launch->key);
}
