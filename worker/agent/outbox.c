#include "worker/agent/outbox.h"

#include <stdlib.h>

enum {
    FULL_BYTES = 32 << 20
};

struct letter {
    struct letter *next;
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

    struct letter *letter = xcalloc(1, sizeof *letter + line.length + 1);
    letter->seq = outbox->last_seq;
    letter->length = line.length;
    memcpy(letter->line, line.data, line.length);
    buf_free(&line);

    *(outbox->first ? &outbox->last->next : &outbox->first) = letter;
    outbox->last = letter;
    if (!outbox->unsent)
        outbox->unsent = letter;
    outbox->bytes += letter->length;
}

const char *outbox_next(struct outbox *outbox)
{
    struct letter *letter = outbox->unsent;
    if (!letter)
        return NULL;
    outbox->unsent = letter->next;
    return letter->line;
}

void outbox_acknowledge(struct outbox *outbox, int64_t seq)
{
    while (outbox->first && outbox->first->seq <= seq) {
        struct letter *letter = outbox->first;
        outbox->first = letter->next;
        if (outbox->unsent == letter)
            outbox->unsent = letter->next;
        outbox->bytes -= letter->length;
        free(letter);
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
