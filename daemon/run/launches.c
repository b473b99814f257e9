#include "daemon/run/launches.h"

#include <stdlib.h>

/* As long as a released worker waits for its last acknowledgement. */
#define LAST_ROWS_TIME SECONDS(10)

static const struct run *run_of(const struct launches *launches, const char *token)
{
    MAP_FOREACH(entry, &launches->queue->runs) {
        const struct run *run = map_value(entry);
        if (streq(run->submission.token, token))
            return run;
    }
    return NULL;
}

/* The name of the run or job that has the token, and its pool; or NULL. */
static const char *name_of(const struct launches *launches, const char *token, const char **pool)
{
    const struct run *run = run_of(launches, token);
    const struct watched_run *watch =
        run ? NULL : watches_of_token(&launches->queue->watches, token);
    *pool = run ? run->submission.pool : watch ? watch->pool : "";
    return run ? run->name : watch ? watch->name : NULL;
}

static struct launch_grant *add_grant(struct launches *launches, const char *token,
                                      const char *pool)
{
    struct launch_grant *grant = xcalloc(1, sizeof *grant);
    *grant = (struct launch_grant){.token = xstrdup(token), .pool = xstrdup(pool)};
    map_put_text(&launches->grants, token, grant);
    return grant;
}

struct launch_grant *launches_announce(struct launches *launches, const char *token,
                                       const char *pool, struct error *err)
{
    struct found_run found;
    int used = queue_find(launches->queue, &(struct run_query){.token = token}, &found, err);
    if (used < 0 || workers_check_pool(pool, err) < 0)
        return NULL;
    if (used > 0 || map_get_text(&launches->grants, token)) {
        error_set(err, "that token is another launch's");
        return NULL;
    }
    struct launch_grant *grant = add_grant(launches, token, pool);
    grant->awaited = true;
    grant->holders = 1;
    return grant;
}

struct launch_grant *launches_hold(struct launches *launches, const char *token)
{
    struct launch_grant *grant = map_get_text(&launches->grants, token);
    if (!grant) {
        const char *pool, *name = name_of(launches, token, &pool);
        grant = add_grant(launches, token, pool);
        text_copy(grant->run, sizeof grant->run, name ? name : "");
    }
    grant->holders++;
    return grant;
}

void launches_release(struct launches *launches, struct launch_grant *grant)
{
    if (--grant->holders > 0)
        return;
    map_remove_text(&launches->grants, grant->token);
    free(grant->token);
    free(grant->pool);
    free(grant);
}

int launches_check(const struct launches *launches, const char *token, const char *space,
                   struct error *err)
{
    const struct run *run = run_of(launches, token);
    const struct launch_grant *grant = map_get_text(&launches->grants, token);
    if (!run && !(grant && grant->awaited) && !watches_of_token(&launches->queue->watches, token))
        return error_set(err, "this key was for the workers of one run, which is over");
    if (space && (!run || queue_run_of_space(launches->queue, space) != run))
        return error_set(err, "this key is for the workers of another run");
    return 0;
}

void launches_advance(struct launches *launches)
{
    MAP_FOREACH(entry, &launches->grants) {
        struct launch_grant *grant = map_value(entry);
        const char *pool, *name = name_of(launches, grant->token, &pool);
        if (name) {
            text_copy(grant->run, sizeof grant->run, name);
            grant->awaited = false;
            grant->ended = 0;
        } else if (!grant->awaited && !grant->ended) {
            grant->ended = launches->queue->env->now;
        }
    }
}

bool launch_grant_expired(const struct launch_grant *grant, int64_t now)
{
    return grant->ended && now - grant->ended >= LAST_ROWS_TIME;
}
