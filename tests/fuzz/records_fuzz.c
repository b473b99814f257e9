/* A sender, a path that may damage what it carries, and a receiver. The input is a list of steps of
 * three bytes, a kind and a number:
 *
 *   w, f   the sender writes that many bytes, or flushes
 *   r      that many bytes of the wire reach the receiver
 *   x, d   a byte on the wire is changed, or the bytes before it are dropped
 *   i, p   three bytes are inserted on the wire, or what was received is played again
 *   l      the sender, who has the key, seals that number as a record's length
 */
#include "proto/wire/records.h"
#include "tests/fuzz/fuzz.h"

enum {
    STEP_SIZE = 3,
    MOST_BYTES = 1 << 18,
};

struct rig {
    struct records sender, receiver;
    struct buf sent, wire, received_wire, received;
    bool damaged, lied, failed;
};

static void start_streams(struct rig *rig)
{
    static const unsigned char key[crypto_secretstream_xchacha20poly1305_KEYBYTES] = {1};
    static const unsigned char header[crypto_secretstream_xchacha20poly1305_HEADERBYTES] = {2};
    /* Both from a fixed header, so that a failure can be repeated. */
    crypto_secretstream_xchacha20poly1305_init_pull(&rig->sender.out, header, key);
    crypto_secretstream_xchacha20poly1305_init_pull(&rig->receiver.in, header, key);
}

static void write_bytes(struct rig *rig, size_t count)
{
    char *bytes = buf_reserve(&rig->sent, count);
    memset(bytes, (int)(count + rig->sent.length), count);
    records_write(&rig->sender, bytes, count, &rig->wire);
    buf_commit(&rig->sent, count);
}

static void receive(struct rig *rig, size_t count)
{
    struct error err;
    rig->failed = records_read(&rig->receiver, rig->wire.data, count, &rig->received, &err) < 0;
    buf_append(&rig->received_wire, rig->wire.data, count);
    buf_consume(&rig->wire, count);
    require(rig->receiver.unopened.length < RECORD_MAX_CONTENTS + SEAL_SIZE,
            "less than a record is held");
}

static void take_step(struct rig *rig, const uint8_t *step)
{
    size_t number = step[1] | (size_t)step[2] << 8, within = MIN_OF(number, rig->wire.length);
    rig->damaged |= step[0] && strchr("xdip", step[0]);
    if (step[0] == 'w') {
        write_bytes(rig, number);
    } else if (step[0] == 'f') {
        records_flush(&rig->sender, &rig->wire);
    } else if (step[0] == 'r') {
        receive(rig, within);
    } else if (step[0] == 'x' && within < rig->wire.length) {
        rig->wire.data[within] ^= 1;
    } else if (step[0] == 'd') {
        buf_consume(&rig->wire, within);
    } else if (step[0] == 'i') {
        buf_append(&rig->wire, step, STEP_SIZE);
    } else if (step[0] == 'p') {
        buf_append(&rig->wire, rig->received_wire.data, rig->received_wire.length);
    } else if (step[0] == 'l') {
        stream_seal(&rig->sender.out, step + 1, 2, &rig->wire);
        rig->lied = true;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rig rig = {0};
    start_streams(&rig);
    for (size_t at = 0; at + STEP_SIZE <= size && !rig.failed; at += STEP_SIZE)
        if (rig.sent.length + rig.wire.length < MOST_BYTES)
            take_step(&rig, data + at);
    records_flush(&rig.sender, &rig.wire);
    if (!rig.failed)
        receive(&rig, rig.wire.length);

    bool is_prefix = rig.received.length <= rig.sent.length &&
                     memcmp(buf_text(&rig.received), buf_text(&rig.sent), rig.received.length) == 0;
    require(rig.lied || is_prefix, "nothing is received but what was sent, in order");
    require(rig.lied || rig.damaged ||
                (!rig.failed && rig.received.length == rig.sent.length &&
                 !records_unfinished(&rig.receiver)),
            "a sound path delivers everything, however it is cut");

    records_free(&rig.sender);
    records_free(&rig.receiver);
    buf_free(&rig.sent);
    buf_free(&rig.wire);
    buf_free(&rig.received_wire);
    buf_free(&rig.received);
    return 0;
}
