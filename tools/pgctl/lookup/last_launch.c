/* The user's cache has a link for each working folder, so that nothing is added to that folder,
 * which may be read-only. A user without a cache still has the runs in ./pgstore-results. */
#include "tools/pgctl/lookup/last_launch.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/lookup/cache_link.h"
#include "tools/pgctl/lookup/live_run.h"

enum {
    RUNS_REMEMBERED = 200
};

void last_launch_note(const struct run_source *source)
{
    char *working = getcwd(NULL, 0);
    struct error err;
    if (working && cache_link_set(LINKS_LAUNCHED, working, source->folder, &err) < 0)
        log_warn("`pgctl report` will need the folder's name: %s", err.text);
    if (source->result.job)
        cache_link_set(LINKS_SAVED_JOBS, source->result.job, source->folder, &err);
    cache_link_set(LINKS_SAVED_RUNS, source->result.run, source->folder, &err);
    cache_link_trim(LINKS_SAVED_RUNS, RUNS_REMEMBERED);
    free(working);
}

static bool is_later(const struct run_source *a, const struct run_source *b)
{
    return strcmp(known_or(a->result.started, ""), known_or(b->result.started, "")) > 0;
}

/* Keeps the later of the two in `latest`, and closes the other. */
static void keep_later(struct run_source *latest, struct run_source *other)
{
    if (other->result.run && (!latest->result.run || is_later(other, latest))) {
        run_source_close(latest);
        *latest = *other;
    } else {
        run_source_close(other);
    }
}

static bool consider(struct run_source *latest, const char *folder)
{
    struct run_source other = {0};
    struct error ignored;
    bool found = folder && run_source_open_folder(&other, folder, &ignored) == 0;
    keep_later(latest, &other);
    return found;
}

/* A run's id starts with its time, and so with a digit. */
static void consider_default_folder(struct run_source *latest)
{
    struct strings names = {0};
    struct error ignored;
    file_list(RESULTS_FOLDER, &names, &ignored);
    bool found = false;
    for (size_t i = names.count; i-- > 0 && !found;) {
        char *folder = xasprintf(RESULTS_FOLDER "/%s", names.at[i]);
        found = isdigit((unsigned char)names.at[i][0]) && consider(latest, folder);
        free(folder);
    }
    strings_free(&names);
}

bool last_launch_open(struct run_source *source, const struct client_options *options)
{
    *source = (struct run_source){0};
    if (client_server_was_typed(options) || client_pool_was_typed(options))
        return false;
    consider_default_folder(source);
    char *working = getcwd(NULL, 0);
    char *folder = working ? cache_link_follow(LINKS_LAUNCHED, working) : NULL;
    consider(source, folder);
    free(working);
    free(folder);
    return source->result.run != NULL;
}

int last_launch_or_run(struct run_source *source, const char *name,
                       const struct client_options *options, struct client *client,
                       struct error *err)
{
    *source = (struct run_source){0};
    if (name && live_run_open(source, name, options, client))
        return 0;
    int status = run_source_open_run(source, name, options, client, err);
    if (name)
        return status;
    struct run_source launched;
    if (last_launch_open(&launched, options)) {
        keep_later(source, &launched);
        status = 0;
    }
    return live_run_open_if_later(source, options, client) ? 0 : status;
}
