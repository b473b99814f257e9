#include "proto/board/job_name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WHOLE_NAME_SIZE = 512,
    HASH_SUFFIX_SIZE = sizeof "-01234567",
};

/* NULL if it is empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool named_by(const char *name, char *whole)
{
    const char *value = variable(name);
    if (value)
        snprintf(whole, WHOLE_NAME_SIZE, "%s", value);
    return value != NULL;
}

/* Slurm gives its batch, interactive and external steps numbers just below 2^32, or negative. */
static bool named_by_slurm(char *whole)
{
    const char *job = variable("SLURM_JOB_ID"), *step = variable("SLURM_STEP_ID");
    if (!job || !step || *step == '-' || strlen(step) >= strlen("4294967290"))
        return named_by("SLURM_JOB_ID", whole);
    snprintf(whole, WHOLE_NAME_SIZE, "%s.%s", job, step);
    return true;
}

static bool named_by_torchrun(char *whole)
{
    return named_by("TORCHELASTIC_RUN_ID", whole) && strcmp(whole, "none") != 0;
}

static bool means_this_host(const char *address)
{
    return strncmp(address, "localhost", strlen("localhost")) == 0 ||
           strncmp(address, "127.", strlen("127.")) == 0 || strcmp(address, "::1") == 0 ||
           strcmp(address, "[::1]") == 0 || strcmp(address, "0.0.0.0") == 0;
}

static bool named_by_rendezvous(char *whole)
{
    const char *address = variable("MASTER_ADDR"), *port = variable("MASTER_PORT");
    char host[256] = "";
    if (!address || !port)
        return false;
    if (means_this_host(address) && gethostname(host, sizeof host - 1) == 0)
        address = host;
    snprintf(whole, WHOLE_NAME_SIZE, "%s:%s", address, port);
    return true;
}

static void shorten(const char *whole, char name[BOARD_NAME_SIZE])
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (const char *c = whole; *c; c++)
        hash = (hash ^ (uint8_t)*c) * 16777619U;
    if (snprintf(name, BOARD_NAME_SIZE, "%s", whole) >= BOARD_NAME_SIZE)
        snprintf(name + BOARD_NAME_SIZE - HASH_SUFFIX_SIZE, HASH_SUFFIX_SIZE, "-%08x", hash);
}

void board_job_name(char name[BOARD_NAME_SIZE])
{
    char whole[WHOLE_NAME_SIZE];
    bool named = named_by(JOB_NAME_VARIABLE, whole) || named_by_slurm(whole) ||
                 named_by_torchrun(whole) || named_by_rendezvous(whole) ||
                 named_by("PMIX_NAMESPACE", whole) || named_by("OMPI_MCA_ess_base_jobid", whole);
    shorten(named ? whole : "", name);
}
