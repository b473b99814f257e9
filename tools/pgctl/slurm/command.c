#include "tools/pgctl/slurm/command.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tools/pgctl/launch/child.h"

static const int64_t GRACE = SECONDS(1);

enum {
    MAX_ANSWER_BYTES = 64 << 20
};

static int read_back(int fd, struct buf *out, struct error *err)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return file_read(path, MAX_ANSWER_BYTES, out, err);
}

static int explain_failure(const char *program, const struct launched_process *child, int errors,
                           struct error *err)
{
    if (!child->ended)
        return error_coded(err, ERROR_TIMEOUT, "%s gave no answer in time", program);
    struct buf said = {0};
    read_back(errors, &said, err);
    if (said.length == 0)
        child_describe_end(&said, child);
    const char *text = text_trim(said.data);
    error_set(err, "%s: %.*s", program, (int)strcspn(text, "\n"), text);
    buf_free(&said);
    return -1;
}

static int run(const struct child_setup *setup, int64_t deadline, struct error *err)
{
    struct children children = {0};
    int status = children_spawn(&children, setup, err);
    if (status == 0) {
        children_wait(&children, 0, deadline);
        if (!children.at[0].ended || children.at[0].status != 0)
            status = explain_failure(setup->argv->at[0], &children.at[0], setup->errors, err);
        children_kill(&children, 0, GRACE);
    }
    children_free(&children, 0);
    return status;
}

int slurm_run(const char *const *words, int64_t deadline, int output, struct error *err)
{
    struct strings argv = {0};
    for (; *words; words++)
        strings_add(&argv, *words);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int errors = memfd_create("errors", MFD_CLOEXEC);
    const struct child_setup setup = {&argv, NULL, nothing, output, errors, CHILD_KILLED};
    int status = nothing < 0 || errors < 0 || output < 0
                     ? error_errno(err, "cannot prepare to run a command of Slurm")
                     : run(&setup, deadline, err);
    if (nothing >= 0)
        close(nothing);
    if (errors >= 0)
        close(errors);
    strings_free(&argv);
    return status;
}

int slurm_ask(const char *const *words, int64_t deadline, struct buf *answer, struct error *err)
{
    int output = memfd_create("answer", MFD_CLOEXEC);
    int status = slurm_run(words, deadline, output, err);
    if (status == 0 && answer)
        status = read_back(output, answer, err);
    if (output >= 0)
        close(output);
    return status;
}

const char *slurm_after_srun(const char *command)
{
    static const char name[] = "srun";
    for (const char *at = command; (at = strstr(at, name)); at++) {
        const char *rest = at + strlen(name);
        rest += *rest == '\'' || *rest == '"';
        if ((at == command || strchr(" \t/'\"", at[-1])) && strchr(" \t", *rest))
            return rest;
    }
    return NULL;
}
