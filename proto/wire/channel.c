#include "proto/wire/channel.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/handshake.h"

/* The rest of a record that was cut may never come. */
#define RECORD_PATIENCE SECONDS(10)

enum {
    READ_SIZE = 16384
};

/* Follows a send or recv that failed. LINK_OK means try again. */
static enum link_result await(int fd, short events, int64_t deadline, struct error *err)
{
    if (errno == EINTR)
        return LINK_OK;
    if (errno != EAGAIN) {
        error_errno(err, "the connection broke");
        return LINK_FAILED;
    }
    struct pollfd watch = {.fd = fd, .events = events};
    int timeout = clock_poll_timeout(deadline);
    if (timeout != 0 && poll(&watch, 1, timeout) != 0)
        return LINK_OK;
    error_set(err, "no answer in time");
    return LINK_TIMED_OUT;
}

size_t channel_unsent(const struct channel *channel)
{
    return channel->output.length + channel->wire.length - channel->sent;
}

static void move_output_to_wire(struct channel *channel)
{
    struct buf *output = &channel->output;
    if (channel->sealed) {
        records_write(&channel->records, output->data, output->length, &channel->wire);
        records_flush(&channel->records, &channel->wire);
    } else {
        buf_append(&channel->wire, output->data, output->length);
    }
    buf_consume(output, output->length);
}

enum link_result channel_flush(struct channel *channel, int64_t deadline, struct error *err)
{
    struct buf *wire = &channel->wire;
    enum link_result result = LINK_OK;
    move_output_to_wire(channel);
    while (result == LINK_OK && channel->sent < wire->length) {
        ssize_t sent = send(channel->fd, wire->data + channel->sent, wire->length - channel->sent,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0)
            channel->sent += (size_t)sent;
        else
            result = await(channel->fd, POLLOUT, deadline, err);
    }
    /* Moving the rest down only once it is the smaller half keeps a long queue linear. */
    if (channel->sent > wire->length / 2) {
        buf_consume(wire, channel->sent);
        channel->sent = 0;
    }
    return result;
}

/* The daemon must know, or it would take the closed connection for a fault of this host. */
static enum link_result complain(struct channel *channel)
{
    struct error ignored;
    records_report_damage(&channel->records, &channel->wire);
    channel_flush(channel, 0, &ignored);
    return LINK_FAILED;
}

static enum link_result await_input(struct channel *channel, int64_t deadline, struct error *err)
{
    int64_t overdue =
        records_unfinished(&channel->records) ? channel->heard_at + RECORD_PATIENCE : INT64_MAX;
    enum link_result result = await(channel->fd, POLLIN, MIN_OF(deadline, overdue), err);
    if (result != LINK_TIMED_OUT || clock_now() < overdue)
        return result;
    error_set(err, "a record was cut on its way");
    return complain(channel);
}

static enum link_result take_from_wire(struct channel *channel, const char *bytes, size_t length,
                                       struct error *err)
{
    channel->heard_at = clock_now();
    if (!channel->sealed)
        buf_append(&channel->input, bytes, length);
    else if (records_read(&channel->records, bytes, length, &channel->input, err) < 0)
        return complain(channel);
    return LINK_OK;
}

static enum link_result read_more(struct channel *channel, int64_t deadline, struct error *err)
{
    if (channel->taken)
        buf_consume(&channel->input, channel->taken);
    channel->taken = 0;
    char bytes[READ_SIZE];
    ssize_t got = recv(channel->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got < 0)
        return await_input(channel, deadline, err);
    if (got == 0) {
        error_set(err, "the connection was closed");
        return LINK_FAILED;
    }
    return take_from_wire(channel, bytes, (size_t)got, err);
}

enum link_result channel_read(struct channel *channel, size_t length, int64_t deadline,
                              const char **bytes, struct error *err)
{
    while (channel->input.length - channel->taken < length) {
        enum link_result result = read_more(channel, deadline, err);
        if (result != LINK_OK)
            return result;
    }
    *bytes = buf_text(&channel->input) + channel->taken;
    channel->taken += length;
    channel->searched = 0;
    return LINK_OK;
}

enum link_result channel_read_line(struct channel *channel, size_t limit, int64_t deadline,
                                   const char **line, size_t *length, struct error *err)
{
    for (;;) {
        const char *start = buf_text(&channel->input) + channel->taken;
        size_t held = channel->input.length - channel->taken;
        const char *end = memchr(start + channel->searched, '\n', held - channel->searched);
        if (end) {
            *length = (size_t)(end - start);
            return channel_read(channel, *length + 1, deadline, line, err);
        }
        channel->searched = held;
        if (held > limit) {
            error_set(err, "a line is longer than %zu bytes", limit);
            return LINK_FAILED;
        }
        enum link_result result = read_more(channel, deadline, err);
        if (result != LINK_OK)
            return result;
    }
}

/* Whatever came behind the daemon's last line must be records too. */
static enum link_result start_sealing(struct channel *channel, const struct records *records,
                                      struct error *err)
{
    struct buf early = channel->input;
    size_t start = channel->taken;
    channel->input = (struct buf){0};
    channel->taken = 0;
    channel->records = *records;
    channel->sealed = true;
    enum link_result result =
        take_from_wire(channel, early.data + start, early.length - start, err);
    buf_free(&early);
    return result;
}

static enum link_result shake_hands(struct channel *channel, const struct key *key,
                                    const char *space, int64_t deadline, struct error *err)
{
    struct handshake handshake = {0};
    enum handshake_result step = HANDSHAKE_CONTINUES;
    const char *line;
    size_t length;
    handshake_greet(&handshake, key, space, &channel->output);
    while (step == HANDSHAKE_CONTINUES && channel_flush(channel, deadline, err) == LINK_OK &&
           channel_read_line(channel, HANDSHAKE_MAX_LINE, deadline, &line, &length, err) == LINK_OK)
        step = handshake_client_step(&handshake, line, length, &channel->output, err);
    enum link_result result = step == HANDSHAKE_REFUSED ? LINK_REFUSED : LINK_FAILED;
    if (step == HANDSHAKE_DONE)
        result = start_sealing(channel, &handshake.records, err);
    handshake_free(&handshake);
    return result;
}

enum link_result channel_open(struct channel *channel, const struct address *server,
                              const struct key *key, const char *space, int64_t deadline,
                              struct error *err)
{
    *channel = (struct channel){.fd = address_connect(server, deadline, err)};
    if (channel->fd < 0)
        return LINK_FAILED;
    enum link_result result = shake_hands(channel, key, space, deadline, err);
    if (result != LINK_OK) {
        char text[ADDRESS_TEXT_SIZE];
        error_wrap(err, "handshake with %s", address_format(server, text));
        channel_close(channel);
    }
    return result;
}

void channel_close(struct channel *channel)
{
    close(channel->fd);
    buf_free(&channel->input);
    buf_free(&channel->output);
    buf_free(&channel->wire);
    records_free(&channel->records);
}
