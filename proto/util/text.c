#include "proto/util/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/map.h"

static const char digits[] = "0123456789";

static void strings_take(struct strings *list, char *text)
{
    list->at = array_grow(list->at, list->count + 1, sizeof *list->at);
    list->at[list->count++] = text;
    list->at[list->count] = NULL;
}

void strings_add(struct strings *list, const char *text)
{
    strings_take(list, xstrdup(text));
}

void strings_addf(struct strings *list, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    strings_take(list, text);
}

void strings_add_all(struct strings *list, const struct strings *more)
{
    for (size_t i = 0; i < more->count; i++)
        strings_add(list, more->at[i]);
}

void strings_remove_all(struct strings *list, const struct strings *unwanted)
{
    if (unwanted->count == 0)
        return;
    struct map wanted = {0};
    struct strings kept = {0};
    for (size_t i = 0; i < list->count; i++)
        map_put_text(&wanted, list->at[i], list->at[i]);
    for (size_t i = 0; i < unwanted->count; i++)
        map_remove_text(&wanted, unwanted->at[i]);
    for (size_t i = 0; i < list->count; i++)
        if (map_get_text(&wanted, list->at[i]))
            strings_add(&kept, list->at[i]);
    map_clear(&wanted, NULL);
    strings_free(list);
    *list = kept;
}

static int by_natural_order(const void *a, const void *b)
{
    return text_compare_natural(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
    if (list->count > 1)
        qsort((void *)list->at, list->count, sizeof *list->at, by_natural_order);
}

bool strings_contain(const struct strings *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->at[i], text))
            return true;
    return false;
}

bool strings_contain_all(const struct strings *list, const struct strings *wanted)
{
    for (size_t i = 0; i < wanted->count; i++)
        if (!strings_contain(list, wanted->at[i]))
            return false;
    return true;
}

void strings_free(struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->at[i]);
    free(list->at);
    *list = (struct strings){0};
}

int text_compare_natural(const char *a, const char *b)
{
    const char *x = a, *y = b;
    while (*x && *y) {
        if (!isdigit((unsigned char)*x) || !isdigit((unsigned char)*y)) {
            if (*x != *y)
                break;
            x++, y++;
            continue;
        }
        x += strspn(x, "0"), y += strspn(y, "0");
        size_t x_length = strspn(x, digits), y_length = strspn(y, digits);
        int order = x_length == y_length ? memcmp(x, y, x_length) : x_length < y_length ? -1 : 1;
        if (order != 0)
            return order;
        x += x_length, y += y_length;
    }
    /* Names that differ only in padding still need an order. */
    return *x == *y ? strcmp(a, b) : (unsigned char)*x - (unsigned char)*y;
}

/* The length of the character at `bytes`, or 0 if it is not valid UTF-8. */
static size_t decode(const char *bytes, size_t available, uint32_t *code)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = (unsigned char)bytes[0];
    if (*code < 0x80)
        return 1;
    size_t length = *code >= 0xf0 ? 4 : *code >= 0xe0 ? 3 : 2;
    if (*code < 0xc0 || *code > 0xf4 || length > available)
        return 0;
    *code &= 0xffU >> (length + 1);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

size_t text_character_length(const char *bytes, size_t available)
{
    uint32_t code;
    return decode(bytes, available, &code);
}

bool text_is_utf8(const char *bytes, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        bool ascii = bytes[at] && !(bytes[at] & 0x80);
        step = ascii ? 1 : text_character_length(bytes + at, length - at);
        if (step == 0)
            return false;
    }
    return true;
}

void text_append_utf8(struct buf *out, const char *bytes, size_t length)
{
    for (size_t at = 0, step; at < length; at += MAX_OF(step, 1)) {
        step = text_character_length(bytes + at, length - at);
        if (step == 0 || bytes[at] == '\0')
            buf_puts(out, "\xef\xbf\xbd");
        else
            buf_append(out, bytes + at, step);
    }
}

static bool is_control(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || reorders;
}

uint32_t text_control_code(const char *bytes, size_t available)
{
    uint32_t code;
    return decode(bytes, available, &code) > 0 && is_control(code) ? code : 0;
}

void text_append_printable(struct buf *out, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        uint32_t code;
        size_t step = decode(bytes + at, length - at, &code);
        if (step == 0 || is_control(code)) {
            buf_printf(out, "\\x%02x", (unsigned char)bytes[at++]);
        } else {
            buf_append(out, bytes + at, step);
            at += step;
        }
    }
}

void text_append_shell_word(struct buf *out, const char *word)
{
    bool plain = *word != '\0';
    for (const char *c = word; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("_-./:=@,+%", *c);
    if (plain) {
        buf_puts(out, word);
        return;
    }
    buf_puts(out, "'");
    for (const char *c = word; *c; c++) {
        if (*c == '\'')
            buf_puts(out, "'\\''");
        else
            buf_append(out, c, 1);
    }
    buf_puts(out, "'");
}

void text_split_shell_words(const char *line, struct strings *words)
{
    for (const char *c = line; *(c += strspn(c, " "));) {
        struct buf word = {0};
        for (bool quoted = false; *c && (quoted || *c != ' '); c++) {
            if (*c == '\'') {
                quoted = !quoted;
                continue;
            }
            c += !quoted && *c == '\\' && c[1];
            buf_append(&word, c, 1);
        }
        strings_take(words, buf_take(&word));
    }
}

char *text_without_invisibles(const char *text)
{
    static const char *const replacements[][2] = {
        {"\xef\xbb\xbf", ""}, {"\xe2\x80\x8b", ""}, {"\xc2\xa0", " "}, {"\r", ""}};
    struct buf out = {0};
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(replacements) && !starts_with(text, replacements[i][0]))
            i++;
        if (i < COUNT_OF(replacements)) {
            buf_puts(&out, replacements[i][1]);
            text += strlen(replacements[i][0]);
        } else {
            buf_append(&out, text++, 1);
        }
    }
    return buf_take(&out);
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end > 0 && isspace((unsigned char)text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

char *text_dup(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

void text_replace(char **field, const char *text)
{
    char *copy = text_dup(text);
    free(*field);
    *field = copy;
}

void text_copy(char *to, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);
    memmove(to, from, length);
    to[length] = '\0';
}
