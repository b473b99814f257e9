#include "tests/e2e/standins/job_log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static FILE *log_file; /* NULL if nothing is to be logged */
static char host[256];

static bool logs_init(void)
{
    const char *level = getenv("NCCL_DEBUG"), *subsystems = getenv("NCCL_DEBUG_SUBSYS");
    if (!level || (strcasecmp(level, "INFO") != 0 && strcasecmp(level, "TRACE") != 0))
        return false;
    if (!subsystems)
        return true;
    bool listed = strcasestr(subsystems, "INIT") || strcasestr(subsystems, "ALL");
    return listed != (subsystems[0] == '^');
}

static FILE *open_named(const char *pattern)
{
    char path[PATH_MAX + sizeof host];
    size_t at = 0;
    for (const char *c = pattern; *c && at < PATH_MAX; c++) {
        if (c[0] == '%' && c[1] == 'h')
            at += (size_t)snprintf(path + at, sizeof host, "%s", host);
        else if (c[0] == '%' && c[1] == 'p')
            at += (size_t)snprintf(path + at, sizeof host, "%d", getpid());
        else
            path[at++] = *c;
        c += c[0] == '%' && c[1] && strchr("hp%", c[1]);
    }
    path[at] = '\0';
    return fopen(path, "w");
}

static void log_line(const char *text)
{
    if (!log_file)
        return;
    fprintf(log_file, "%s:%d:%ld [%d] NCCL INFO %s\n", host, getpid(), syscall(SYS_gettid),
            nccl_device, text);
    fflush(log_file);
}

void job_log_open(void)
{
    if (!logs_init())
        return;
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';
    const char *pattern = getenv("NCCL_DEBUG_FILE");
    log_file = pattern ? open_named(pattern) : NULL;
    if (!log_file)
        log_file = stdout;
    char text[64];
    snprintf(text, sizeof text, "NCCL version %d.%d.%d+cuda12.9", nccl_release / 10000,
             nccl_release / 100 % 100, nccl_release % 100);
    log_line(text);
}

/* The id in the log is another hash than the one that the plug-in gets. */
void job_log_init(const struct nccl_communicator *communicator, const char *stage)
{
    char text[256];
    snprintf(text, sizeof text,
             "ncclCommInitRankConfig comm %p rank %d nranks %d cudaDev %d nvmlDev %d busId %x "
             "commId 0x%" PRIx64 " - Init %s",
             (const void *)communicator, communicator->rank, communicator->size, nccl_device,
             nccl_device, (0x10 + nccl_device) << 12, ~communicator->id, stage);
    log_line(text);
}
