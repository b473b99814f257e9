#include "daemon/run/context.h"

#include <stdlib.h>

uint64_t context_commit(struct context *context)
{
    if (context->committed >= context->awaited)
        context->awaited_since = context->now;
    context->awaited = context->archive.commit(context->archive.arg);
    return context->awaited;
}

cJSON *message_create(const char *type)
{
    cJSON *message = json_object();
    json_add_text(message, "type", type);
    return message;
}

void message_send(const struct context *context, void *peer, cJSON *message)
{
    char *line = message_to_text(message);
    context->ops.send(peer, line, strlen(line));
    free(line);
}

char *message_to_text(cJSON *value)
{
    struct buf text = {0};
    json_print(&text, value);
    cJSON_Delete(value);
    return buf_take(&text);
}
