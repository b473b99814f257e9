#include "proto/wire/base64.h"

#include <sodium.h>

char *base64_encode(const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    return sodium_bin2base64(xcalloc(size, 1), size, bytes, length, sodium_base64_VARIANT_ORIGINAL);
}

bool base64_decode(const char *text, struct buf *out)
{
    size_t length = strlen(text), decoded = 0;
    unsigned char *room = (unsigned char *)buf_reserve(out, length);
    bool valid = sodium_base642bin(room, length, text, length, NULL, &decoded, NULL,
                                   sodium_base64_VARIANT_ORIGINAL) == 0;
    buf_commit(out, valid ? decoded : 0);
    return valid;
}
