#include "tools/pgctl/lookup/private_job.h"

#include <stdlib.h>
#include <unistd.h>

#include "tools/pgctl/lookup/cache_link.h"
#include "tools/pgctl/lookup/private_daemon.h"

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

void private_job_publish(const char *job, const char *state, const struct client *client,
                         const char *key, struct strings *flags)
{
    private_daemon_publish(state, client, key, flags);
    struct client found;
    if (set_link(job, state) == 0 && private_job_find(job, &found))
        strings_free(flags);
}

void private_job_withdraw(const char *job)
{
    set_link(job, NULL);
}

bool private_job_find(const char *job, struct client *client)
{
    char *key = link_key(job), *state = cache_link_follow(LINKS_PRIVATE_JOBS, key);
    bool found = state && private_daemon_reach(state, client);
    free(key);
    free(state);
    return found;
}
