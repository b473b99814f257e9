/* The wire format of PyTorch's TCPStore, as of PyTorch 2.3 and later.
 *
 * A request is an opcode and its fields, with no overall length. Numbers are little-endian, and a
 * string is a 64-bit length and that many bytes. There is no error reply: a server can
 * only close. */
#pragma once

#include "proto/util/buf.h"
#include "proto/util/error.h"

enum c10d_op {
    C10D_VALIDATE,
    C10D_SET,
    C10D_COMPARE_SET,
    C10D_GET,
    C10D_ADD,
    C10D_CHECK,
    C10D_WAIT,
    C10D_NUM_KEYS,
    C10D_DELETE,
    C10D_APPEND,
    C10D_MULTI_GET,
    C10D_MULTI_SET,
    C10D_CANCEL_WAIT,
    C10D_PING,
    C10D_QUEUE_PUSH,
    C10D_QUEUE_POP,
    C10D_QUEUE_LEN,
    C10D_LIST_KEYS,
    C10D_BARRIER,
    C10D_OP_COUNT
};

enum {
    C10D_MAGIC = 0x3C85F7CE,

    /* One-byte replies. */
    C10D_READY = 0,
    C10D_NOT_READY = 1,
    C10D_CANCELLED = 1,

    /* PyTorch's own server has these three limits. */
    C10D_MAX_KEY = 8192,
    C10D_MAX_VALUE = 8 << 20,
    C10D_MAX_COUNT = 131072,
    C10D_MAX_REQUEST = 64 << 20,
};

struct slice {
    const char *data;
    size_t length;
};

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

/* Points into the bytes that it was parsed from. */
struct c10d_request {
    enum c10d_op op;
    size_t key_count;
    const char *strings; /* the keys and values in wire order, for c10d_take_string */
    int64_t number;      /* the delta, world size, nonce or magic */
    size_t size;         /* on the wire */
};

/* How far an incomplete request has been checked, so that each piece costs only its own length.
 * Zeroed is the start of a request. */
struct c10d_parser {
    uint32_t offset, strings_seen;
};

/* Returns 1 with the request at the start of `bytes`, 0 to be called again with those bytes and
 * more, or -1 as soon as they break the format or a limit. Never allocates. */
int c10d_parse(struct c10d_parser *parser, const char *bytes, size_t length,
               struct c10d_request *request, struct error *err);
/* Steps through the strings of a parsed request. */
struct slice c10d_take_string(const char **cursor);
const char *c10d_op_name(enum c10d_op op);

uint64_t c10d_get_u64(const char *bytes);
void c10d_put_u8(struct buf *out, uint8_t value);
void c10d_put_u32(struct buf *out, uint32_t value);
void c10d_put_u64(struct buf *out, uint64_t value);
void c10d_put_string(struct buf *out, const void *bytes, size_t length);
