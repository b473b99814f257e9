#include "proto/util/json.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/text.h"

/* cJSON fails only for want of memory, which ends the process here as it does in xcalloc. */
static void *or_abort(void *made)
{
    if (!made)
        abort();
    return made;
}

/* Appends the character at `text`, escaped if it is a control character, and returns its length. */
static size_t append_character(struct buf *out, const char *text)
{
    size_t length = MAX_OF(text_character_length(text, strnlen(text, 4)), 1);
    uint32_t code = text_control_code(text, length);
    if (code)
        buf_printf(out, "\\u%04x", (unsigned)code);
    else
        buf_append(out, text, length);
    return length;
}

/* cJSON escapes only C0. DEL, C1 and the marks that reorder text begin with one of these bytes. */
#define CONTROL_LEAD_BYTES "\x7f\xc2\xe2"

static void append_printed(struct buf *out, char *text)
{
    size_t length = strcspn(or_abort(text), CONTROL_LEAD_BYTES);
    if (!out->data && !text[length]) {
        /* A result can run to many megabytes, which are not worth a copy. */
        *out = (struct buf){.data = text, .length = length, .capacity = length + 1};
        return;
    }
    for (const char *rest = text; *rest;) {
        size_t plain = strcspn(rest, CONTROL_LEAD_BYTES);
        buf_append(out, rest, plain);
        rest += plain;
        if (*rest)
            rest += append_character(out, rest);
    }
    free(text);
}

void json_print(struct buf *out, const cJSON *value)
{
    append_printed(out, value ? cJSON_PrintUnformatted(value) : xstrdup("null"));
}

void json_print_indented(struct buf *out, const cJSON *value)
{
    append_printed(out, value ? cJSON_Print(value) : xstrdup("null"));
}

size_t json_size(const cJSON *value)
{
    size_t size = sizeof *value + (value->string ? strlen(value->string) : 0) +
                  (value->valuestring ? strlen(value->valuestring) : 0);
    for (const cJSON *child = value->child; child; child = child->next)
        size += json_size(child);
    return size;
}

cJSON *json_get(const cJSON *object, const char *key)
{
    /* Not cJSON's own lookup: the first letter rules most fields out without a call. */
    for (cJSON *field = cJSON_IsObject(object) && key ? object->child : NULL; field;
         field = field->next)
        if (field->string && field->string[0] == key[0] && strcmp(field->string, key) == 0)
            return field;
    return NULL;
}

const char *json_text(const cJSON *object, const char *key, const char *fallback)
{
    const cJSON *field = json_get(object, key);
    return cJSON_IsString(field) ? field->valuestring : fallback;
}

char *json_dup_text(const cJSON *object, const char *key)
{
    return text_dup(json_text(object, key, NULL));
}

char *json_dup_text_cut(const cJSON *object, const char *key, size_t most)
{
    const char *text = json_text(object, key, NULL);
    return text ? xstrndup(text, most) : NULL;
}

void json_texts(const cJSON *object, const char *key, struct strings *texts)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(object, key))
        if (cJSON_IsString(item))
            strings_add(texts, item->valuestring);
}

double json_number(const cJSON *object, const char *key, double fallback)
{
    const cJSON *field = json_get(object, key);
    return cJSON_IsNumber(field) && isfinite(field->valuedouble) ? field->valuedouble : fallback;
}

int64_t json_integer(const cJSON *object, const char *key, int64_t fallback)
{
    double number = json_number(object, key, NAN);
    return fabs(number) <= 0x1p53 && number == trunc(number) ? (int64_t)number : fallback;
}

int json_int(const cJSON *object, const char *key, int fallback)
{
    int64_t number = json_integer(object, key, fallback);
    return number >= INT_MIN && number <= INT_MAX ? (int)number : fallback;
}

int json_choice(const cJSON *object, const char *key, const char *const *names, int fallback)
{
    int index = name_index(names, json_text(object, key, NULL));
    return index < 0 ? fallback : index;
}

bool json_flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(json_get(object, key)) || json_number(object, key, 0) != 0;
}

cJSON *json_object(void)
{
    return or_abort(cJSON_CreateObject());
}

cJSON *json_array(void)
{
    return or_abort(cJSON_CreateArray());
}

cJSON *json_copy(const cJSON *value)
{
    return or_abort(value ? cJSON_Duplicate(value, true) : cJSON_CreateNull());
}

cJSON *json_add(cJSON *parent, const char *key, cJSON *value)
{
    if (!(key ? cJSON_AddItemToObject(parent, key, value) : cJSON_AddItemToArray(parent, value)))
        abort();
    return value;
}

cJSON *json_add_object(cJSON *parent, const char *key)
{
    return json_add(parent, key, json_object());
}

cJSON *json_add_array(cJSON *parent, const char *key)
{
    return json_add(parent, key, json_array());
}

void json_add_text(cJSON *parent, const char *key, const char *text)
{
    if (!text) {
        json_add(parent, key, cJSON_CreateNull());
    } else if (text_is_utf8(text, strlen(text))) {
        json_add(parent, key, cJSON_CreateString(text));
    } else {
        struct buf valid = {0};
        text_append_utf8(&valid, text, strlen(text));
        json_add(parent, key, cJSON_CreateString(buf_text(&valid)));
        buf_free(&valid);
    }
}

void json_add_known_text(cJSON *parent, const char *key, const char *text)
{
    if (text)
        json_add_text(parent, key, text);
}

void json_add_textf(cJSON *parent, const char *key, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    json_add_text(parent, key, text);
    free(text);
}

void json_add_number(cJSON *parent, const char *key, double number)
{
    json_add(parent, key, isfinite(number) ? cJSON_CreateNumber(number) : cJSON_CreateNull());
}

void json_add_integer(cJSON *parent, const char *key, int64_t number)
{
    json_add_number(parent, key, (double)number);
}

void json_add_flag(cJSON *parent, const char *key, bool flag)
{
    json_add(parent, key, cJSON_CreateBool(flag));
}

void json_add_if_true(cJSON *parent, const char *key, bool flag)
{
    if (flag)
        json_add_flag(parent, key, true);
}

void json_add_texts(cJSON *parent, const char *key, const struct strings *texts)
{
    cJSON *array = json_add_array(parent, key);
    for (size_t i = 0; i < texts->count; i++)
        json_add_text(array, NULL, texts->at[i]);
}

void json_add_printed(cJSON *parent, const char *key, const char *json)
{
    json_add(parent, key, cJSON_CreateRaw(json));
}

cJSON *json_set(cJSON *object, const char *key, cJSON *value)
{
    cJSON *old = json_get(object, key);
    json_add(object, key, value); /* first, because `key` may be the old field's own */
    if (old) {
        cJSON_DetachItemViaPointer(object, value);
        cJSON_ReplaceItemViaPointer(object, old, value);
    }
    return value;
}

void json_visit_items(const cJSON *array, void (*visit)(void *arg, const cJSON *item), void *arg)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, array) {
        if (!cJSON_IsRaw(item)) {
            visit(arg, item);
            continue;
        }
        /* One at a time, since a tree of them all would be many times their size. */
        const char *at = item->valuestring, *end = at + strlen(at);
        for (cJSON *parsed;
             at < end && (parsed = cJSON_ParseWithLengthOpts(at, (size_t)(end - at), &at, false));
             at += at < end) {
            visit(arg, parsed);
            cJSON_Delete(parsed);
        }
    }
}

void json_set_all(cJSON *object, const cJSON *fields)
{
    const cJSON *field;
    cJSON_ArrayForEach(field, fields)
        if (field->string)
            json_set(object, field->string, json_copy(field));
}
