#include "proto/wire/c10d.h"

#include <endian.h>
#include <inttypes.h>

/* Every request is: a count if `listed`; for each key, the key and its values; then a number. */
static const struct request_layout {
    const char *name;
    bool keyed, listed;
    uint8_t values_per_key, number_size;
} layouts[C10D_OP_COUNT] = {
    [C10D_VALIDATE] = {"validate", .number_size = 4},
    [C10D_SET] = {"set", .keyed = true, .values_per_key = 1},
    [C10D_COMPARE_SET] = {"compare_set", .keyed = true, .values_per_key = 2},
    [C10D_GET] = {"get", .keyed = true},
    [C10D_ADD] = {"add", .keyed = true, .number_size = 8},
    [C10D_CHECK] = {"check", .listed = true},
    [C10D_WAIT] = {"wait", .listed = true},
    [C10D_NUM_KEYS] = {"num_keys"},
    [C10D_DELETE] = {"delete_key", .keyed = true},
    [C10D_APPEND] = {"append", .keyed = true, .values_per_key = 1},
    [C10D_MULTI_GET] = {"multi_get", .listed = true},
    [C10D_MULTI_SET] = {"multi_set", .listed = true, .values_per_key = 1},
    [C10D_CANCEL_WAIT] = {"cancel_wait"},
    [C10D_PING] = {"ping", .number_size = 4},
    [C10D_QUEUE_PUSH] = {"queue_push", .keyed = true, .values_per_key = 1},
    [C10D_QUEUE_POP] = {"queue_pop", .keyed = true},
    [C10D_QUEUE_LEN] = {"queue_len", .keyed = true},
    [C10D_LIST_KEYS] = {"list_keys"},
    [C10D_BARRIER] = {"barrier", .keyed = true, .number_size = 8},
};

enum {
    WORD = sizeof(uint64_t)
};

/* Moves the parser past the strings that have arrived whole. Returns as c10d_parse does. */
static int check_strings(struct c10d_parser *parser, const struct request_layout *layout,
                         size_t key_count, struct slice input, struct error *err)
{
    size_t per_key = 1 + (size_t)layout->values_per_key;
    for (; parser->strings_seen < key_count * per_key; parser->strings_seen++) {
        if (input.length < parser->offset + WORD)
            return 0;
        uint64_t size = c10d_get_u64(input.data + parser->offset);
        bool is_key = parser->strings_seen % per_key == 0;
        unsigned limit = is_key ? C10D_MAX_KEY : C10D_MAX_VALUE;
        if (size > limit)
            return error_set(err, "%s: a %s of %" PRIu64 " bytes is over the limit of %u",
                             layout->name, is_key ? "key" : "value", size, limit);
        size_t end = parser->offset + WORD + size;
        if (end > C10D_MAX_REQUEST)
            return error_set(err, "%s: the request is over the limit of %d bytes", layout->name,
                             C10D_MAX_REQUEST);
        if (input.length < end)
            return 0;
        parser->offset = (uint32_t)end;
    }
    return 1;
}

static int64_t get_number(const char *bytes, size_t size)
{
    char padded[WORD] = {0};
    memcpy(padded, bytes, size);
    return (int64_t)c10d_get_u64(padded);
}

int c10d_parse(struct c10d_parser *parser, const char *bytes, size_t length,
               struct c10d_request *request, struct error *err)
{
    if (length == 0)
        return 0;
    uint8_t op = (uint8_t)bytes[0];
    if (op >= C10D_OP_COUNT)
        return error_set(err, "unknown operation %u", op);
    const struct request_layout *layout = &layouts[op];
    uint32_t header = layout->listed ? 1 + WORD : 1;
    if (length < header)
        return 0;
    uint64_t key_count = layout->listed ? c10d_get_u64(bytes + 1) : layout->keyed;
    if (key_count > C10D_MAX_COUNT)
        return error_set(err, "%s: %" PRIu64 " keys are over the limit of %d", layout->name,
                         key_count, C10D_MAX_COUNT);

    parser->offset = MAX_OF(parser->offset, header);
    int status = check_strings(parser, layout, key_count, (struct slice){bytes, length}, err);
    if (status <= 0)
        return status;
    size_t size = (size_t)parser->offset + layout->number_size;
    if (length < size)
        return 0;
    *request = (struct c10d_request){
        .op = op,
        .key_count = key_count,
        .strings = bytes + header,
        .number = get_number(bytes + parser->offset, layout->number_size),
        .size = size,
    };
    *parser = (struct c10d_parser){0};
    return 1;
}

struct slice c10d_take_string(const char **cursor)
{
    struct slice string = {*cursor + WORD, c10d_get_u64(*cursor)};
    *cursor = string.data + string.length;
    return string;
}

const char *c10d_op_name(enum c10d_op op)
{
    return layouts[op].name;
}

uint64_t c10d_get_u64(const char *bytes)
{
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return le64toh(value);
}

void c10d_put_u8(struct buf *out, uint8_t value)
{
    buf_append(out, &value, sizeof value);
}

void c10d_put_u32(struct buf *out, uint32_t value)
{
    value = htole32(value);
    buf_append(out, &value, sizeof value);
}

void c10d_put_u64(struct buf *out, uint64_t value)
{
    value = htole64(value);
    buf_append(out, &value, sizeof value);
}

void c10d_put_string(struct buf *out, const void *bytes, size_t length)
{
    c10d_put_u64(out, length);
    if (length)
        buf_append(out, bytes, length);
}
