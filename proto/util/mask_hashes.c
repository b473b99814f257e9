/* Apart from mask.c, so that the model can use it without the key or the environment. */
#include "proto/util/mask.h"
#include "proto/util/mask_words.h"

char *mask_without_hashes(const char *value)
{
    struct buf out = {0};
    for (const char *at; (at = strstr(value, MASK_OPENING ":"));) {
        const char *colon = at + strlen(MASK_OPENING);
        const char *close = colon + 1 + strspn(colon + 1, "0123456789abcdef");
        buf_append(&out, value, (size_t)(colon - value));
        value = *close == '>' ? close : colon;
    }
    buf_puts(&out, value);
    return buf_take(&out);
}
