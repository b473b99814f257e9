#include "proto/wire/link.h"

#include <stdlib.h>

#include "proto/wire/channel.h"

enum {
    LINK_MAX_LINE = 1 << 30
};

struct link {
    struct channel channel;
};

enum link_result link_connect(const struct address *server, const struct key *key, int64_t deadline,
                              struct link **link, struct error *err)
{
    struct channel channel;
    enum link_result result = channel_open(&channel, server, key, NULL, deadline, err);
    *link = NULL;
    if (result == LINK_OK) {
        *link = xcalloc(1, sizeof **link);
        (*link)->channel = channel;
    }
    return result;
}

struct link *link_adopt(int fd)
{
    struct link *link = xcalloc(1, sizeof *link);
    link->channel.fd = fd;
    return link;
}

void link_close(struct link *link)
{
    if (link)
        channel_close(&link->channel);
    free(link);
}

int link_fd(const struct link *link)
{
    return link->channel.fd;
}

void link_queue(struct link *link, const cJSON *message)
{
    json_print(&link->channel.output, message);
    buf_puts(&link->channel.output, "\n");
}

void link_queue_line(struct link *link, const char *line, size_t length)
{
    buf_append(&link->channel.output, line, length);
    buf_puts(&link->channel.output, "\n");
}

size_t link_unsent(const struct link *link)
{
    return channel_unsent(&link->channel);
}

enum link_result link_flush(struct link *link, int64_t deadline, struct error *err)
{
    return channel_flush(&link->channel, deadline, err);
}

enum link_result link_receive(struct link *link, int64_t deadline, cJSON **message,
                              struct error *err)
{
    const char *line;
    size_t length;
    *message = NULL;
    enum link_result result =
        channel_read_line(&link->channel, LINK_MAX_LINE, deadline, &line, &length, err);
    if (result != LINK_OK)
        return result;
    *message = json_parse(line, length, err);
    if (*message)
        return LINK_OK;
    error_wrap(err, "garbled message");
    return LINK_FAILED;
}
