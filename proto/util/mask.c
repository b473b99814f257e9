#include "proto/util/mask.h"

#include <sodium.h>

void mask_init(struct mask *mask, const char *key)
{
    unsigned char fresh[MASK_KEY_TEXT_SIZE / 2];
    *mask = (struct mask){0};
    if (key) {
        text_copy(mask->key, sizeof mask->key, key);
        return;
    }
    randombytes_buf(fresh, sizeof fresh);
    sodium_bin2hex(mask->key, sizeof mask->key, fresh, sizeof fresh);
}

void mask_free(struct mask *mask)
{
    strings_free(&mask->secrets);
}

void mask_add_secret(struct mask *mask, const char *secret)
{
    if (*secret && !strings_contain(&mask->secrets, secret))
        strings_add(&mask->secrets, secret);
}

void mask_command(struct mask *mask, const char *program, char *const *arguments, struct buf *out)
{
    buf_puts(out, program);
    for (; *arguments; arguments++) {
        buf_puts(out, " ");
        text_append_shell_word(out, *arguments);
    }
}
