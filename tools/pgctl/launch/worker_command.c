/* The parts of pgworker's command line that do not depend on how it is started. */
#include <stdlib.h>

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

void launch_script_find_worker(struct buf *script)
{
    char *program = child_find_sibling("pgworker");
    buf_puts(script, "worker=");
    text_append_shell_word(script, program);
    buf_puts(script, "; [ -x \"$worker\" ] || worker=pgworker; ");
    free(program);
}
