/* The state folder has a file that says which run it holds. Readers hold a shared lock on that
 * file, which is how the launching pgctl knows of them. */
#include "tools/pgctl/lookup/private_run.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tools/pgctl/lookup/cache_link.h"
#include "tools/pgctl/lookup/private_daemon.h"

#define RUN_FILE "run"

static const int64_t READERS_PATIENCE = SECONDS(3);

enum {
    LARGEST_RUN_FILE = 4096
};

/* A folder has many names, and a name any bytes. NULL if it does not exist. */
static char *identity_of(const char *folder)
{
    struct stat info;
    if (!folder || stat(folder, &info) < 0)
        return NULL;
    return xasprintf("%ju:%ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
}

static void add_folder(cJSON *description, const char *key, const char *folder)
{
    char *identity = identity_of(folder);
    json_add_known_text(description, key, identity);
    free(identity);
}

static bool has_folder(const cJSON *description, const char *key, const char *folder)
{
    char *identity = identity_of(folder);
    bool same = identity && streq(identity, json_text(description, key, NULL));
    free(identity);
    return same;
}

void private_run_publish(const char *id, const char *out, const char *state,
                         const struct client *client, const char *key, struct strings *flags)
{
    cJSON *description = json_object();
    json_add_text(description, "run", id);
    add_folder(description, "working", ".");
    add_folder(description, "out", out);
    struct buf text = {0};
    json_print(&text, description);
    private_daemon_publish(state, client, key, flags);
    private_daemon_note(state, RUN_FILE, buf_text(&text));
    cache_link_add_running(state);
    buf_free(&text);
    cJSON_Delete(description);

    struct private_run found;
    if (private_run_find(id, &found)) {
        strings_free(flags);
        private_run_close(&found);
    }
}

/* For writing too, or NFS gives no exclusive lock. */
static FILE *open_run_file(const char *state)
{
    char *path = xasprintf("%s/" RUN_FILE, state);
    FILE *file = fopen(path, "r+e");
    free(path);
    return file;
}

void private_run_await_readers(const char *state)
{
    FILE *file = open_run_file(state);
    if (!file)
        return;
    int64_t deadline = clock_now() + READERS_PATIENCE;
    while (flock(fileno(file), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
           clock_now() < deadline)
        clock_sleep(MILLISECONDS(10));
    fclose(file);
}

void private_run_forget_ended(void)
{
    struct strings states = {0};
    cache_link_list_running(&states);
    strings_free(&states);
}

/* `run` is to be closed either way. */
static bool open_if_named(const char *state, const char *name, struct private_run *run)
{
    *run = (struct private_run){0};
    if (!private_daemon_reach(state, &run->client) || !(run->reading = open_run_file(state)))
        return false;
    char text[LARGEST_RUN_FILE];
    struct error unfinished;
    cJSON *description = json_parse(text, fread(text, 1, sizeof text, run->reading), &unfinished);
    run->id = json_dup_text(description, "run");
    run->launched_here = has_folder(description, "working", ".");
    bool named = run->id && (!name || streq(name, run->id) || has_folder(description, "out", name));
    cJSON_Delete(description);
    if (named)
        flock(fileno(run->reading), LOCK_SH | LOCK_NB);
    return named;
}

/* An id starts with its time. */
static bool is_likelier(const struct private_run *a, const struct private_run *b)
{
    return a->launched_here != b->launched_here ? a->launched_here : strcmp(a->id, b->id) > 0;
}

bool private_run_find(const char *name, struct private_run *run)
{
    struct strings states = {0};
    cache_link_list_running(&states);
    *run = (struct private_run){0};
    for (size_t i = 0; i < states.count; i++) {
        struct private_run other;
        if (open_if_named(states.at[i], name, &other) && (!run->id || is_likelier(&other, run))) {
            private_run_close(run);
            *run = other;
        } else {
            private_run_close(&other);
        }
    }
    strings_free(&states);
    return run->id != NULL;
}

void private_run_close(struct private_run *run)
{
    if (run->reading)
        fclose(run->reading);
    client_close(&run->client);
    free(run->id);
    *run = (struct private_run){0};
}
