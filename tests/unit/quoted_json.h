/* JSON with ' for ", which reads better in C. */
#pragma once

#include "tests/unit/unit.h"

#include "proto/util/json.h"

static inline cJSON *parse_quoted(const char *source)
{
    struct buf text = {0};
    for (; *source; source++)
        buf_append(&text, *source == '\'' ? "\"" : source, 1);
    struct error err;
    cJSON *value = json_parse(text.data, text.length, &err);
    if (!value)
        fail_msg("%s", err.text);
    buf_free(&text);
    return value;
}
