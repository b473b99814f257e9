#include "proto/wire/records.h"

enum {
    LENGTH_SIZE = 2
};

void stream_seal(secret_stream *stream, const void *bytes, size_t length, struct buf *sealed)
{
    unsigned char *room = (unsigned char *)buf_reserve(sealed, length + SEAL_SIZE);
    crypto_secretstream_xchacha20poly1305_push(stream, room, NULL, bytes, length, NULL, 0,
                                               crypto_secretstream_xchacha20poly1305_TAG_MESSAGE);
    buf_commit(sealed, length + SEAL_SIZE);
}

bool stream_open(secret_stream *stream, const void *sealed, size_t length, struct buf *bytes)
{
    unsigned char *room = (unsigned char *)buf_reserve(bytes, length);
    bool genuine = crypto_secretstream_xchacha20poly1305_pull(stream, room, NULL, NULL, sealed,
                                                              length, NULL, 0) == 0;
    buf_commit(bytes, genuine ? length - SEAL_SIZE : 0);
    return genuine;
}

static void announce(struct records *records, size_t length, struct buf *wire)
{
    const unsigned char announcement[LENGTH_SIZE] = {length & 0xff, (length >> 8) & 0xff};
    stream_seal(&records->out, announcement, sizeof announcement, wire);
}

void records_report_damage(struct records *records, struct buf *wire)
{
    announce(records, 0, wire);
}

void records_flush(struct records *records, struct buf *wire)
{
    struct buf *contents = &records->unsealed;
    if (contents->length) {
        announce(records, contents->length, wire);
        stream_seal(&records->out, contents->data, contents->length, wire);
    }
    buf_free(contents);
}

void records_write(struct records *records, const void *bytes, size_t length, struct buf *wire)
{
    for (const char *rest = bytes; length > 0;) {
        size_t taken = MIN_OF(length, RECORD_MAX_CONTENTS - records->unsealed.length);
        buf_append(&records->unsealed, rest, taken);
        if (records->unsealed.length == RECORD_MAX_CONTENTS)
            records_flush(records, wire);
        rest += taken;
        length -= taken;
    }
}

static size_t next_message_size(const struct records *records)
{
    return (records->announced ? records->announced : LENGTH_SIZE) + SEAL_SIZE;
}

static int open_message(struct records *records, const char *message, struct buf *contents,
                        struct error *err)
{
    if (!stream_open(&records->in, message, next_message_size(records), contents))
        return error_set(err, "a record was changed, repeated or cut on its way");
    if (records->announced) {
        records->announced = 0;
        return 0;
    }
    /* It was a length, which is no part of the contents. */
    contents->length -= LENGTH_SIZE;
    const unsigned char *announcement = (unsigned char *)contents->data + contents->length;
    size_t length = announcement[0] | (size_t)announcement[1] << 8;
    buf_commit(contents, 0);
    if (length == 0)
        return error_set(err, "a record was changed, repeated or cut on its way there");
    if (length > RECORD_MAX_CONTENTS)
        return error_set(err, "a record holds at most %d bytes, not %zu", RECORD_MAX_CONTENTS,
                         length);
    records->announced = length;
    return 0;
}

int records_read(struct records *records, const char *wire, size_t length, struct buf *contents,
                 struct error *err)
{
    struct buf *unopened = &records->unopened;
    int status = 0;
    while (status == 0 && length > 0) {
        size_t size = next_message_size(records);
        size_t taken = MIN_OF(length, size - unopened->length);
        if (taken == size)
            status = open_message(records, wire, contents, err);
        else
            buf_append(unopened, wire, taken);
        if (unopened->length == size) {
            status = open_message(records, unopened->data, contents, err);
            buf_free(unopened);
        }
        wire += taken;
        length -= taken;
    }
    return status;
}

bool records_unfinished(const struct records *records)
{
    return records->announced || records->unopened.length;
}

void records_free(struct records *records)
{
    buf_free(&records->unsealed);
    buf_free(&records->unopened);
    sodium_memzero(records, sizeof *records);
}
