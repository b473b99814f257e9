#include "worker/agent/outbox.h"

#include <stdlib.h>

enum {
    FULL_BYTES = 32 << 20
};

struct outbox_message {
    struct outbox_message *next;
    int64_t seq;
    size_t length;
    char line[];
};

void outbox_add(struct outbox *outbox, cJSON *message)
{
    struct buf line = {0};
    json_add_integer(message, "seq", ++outbox->last_seq);
    json_print(&line, message);
    cJSON_Delete(message);

    struct outbox_message *kept = xcalloc(1, sizeof *kept + line.length + 1);
    kept->seq = outbox->last_seq;
    kept->length = line.length;
    memcpy(kept->line, line.data, line.length);
    buf_free(&line);

    *(outbox->first ? &outbox->last->next : &outbox->first) = kept;
    outbox->last = kept;
    if (!outbox->unsent)
        outbox->unsent = kept;
    outbox->bytes += kept->length;
}

const char *outbox_next(struct outbox *outbox)
{
    struct outbox_message *kept = outbox->unsent;
    if (!kept)
        return NULL;
    outbox->unsent = kept->next;
    return kept->line;
}

void outbox_acknowledge(struct outbox *outbox, int64_t seq)
{
    while (outbox->first && outbox->first->seq <= seq) {
        struct outbox_message *kept = outbox->first;
        outbox->first = kept->next;
        if (outbox->unsent == kept)
            outbox->unsent = kept->next;
        outbox->bytes -= kept->length;
        free(kept);
    }
}

void outbox_rewind(struct outbox *outbox)
{
    outbox->unsent = outbox->first;
}

bool outbox_is_full(const struct outbox *outbox)
{
    return outbox->bytes >= FULL_BYTES;
}

void outbox_free(struct outbox *outbox)
{
    outbox_acknowledge(outbox, outbox->last_seq);
}
