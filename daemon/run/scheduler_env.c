#include "daemon/run/scheduler_env.h"

#include <stdlib.h>

uint64_t scheduler_env_commit(struct scheduler_env *env)
{
    if (env->committed >= env->awaited)
        env->awaited_since = env->now;
    env->awaited = env->storage.commit(env->storage.arg);
    return env->awaited;
}

cJSON *message_create(const char *type)
{
    cJSON *message = json_object();
    json_add_text(message, "type", type);
    return message;
}

void message_send(const struct scheduler_env *env, void *peer, cJSON *message)
{
    char *line = message_to_text(message);
    env->io.send(peer, line, strlen(line));
    free(line);
}

char *message_to_text(cJSON *value)
{
    struct buf text = {0};
    json_print(&text, value);
    cJSON_Delete(value);
    return buf_take(&text);
}
