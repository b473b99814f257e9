#include "tools/pgctl/output/csv.h"

#include <stdlib.h>

#include "proto/util/text.h"

static bool looks_like_formula(const char *text)
{
    text += strspn(text, " ");
    if (!*text || !strchr("=+-@", *text))
        return false;
    char *end;
    strtod(text, &end);
    return *end != '\0';
}

static void append_text(struct buf *out, const char *text)
{
    struct buf field = {0};
    if (looks_like_formula(text))
        buf_puts(&field, "'");
    text_append_printable(&field, text, strlen(text));
    /* Some spreadsheets split at semicolons. */
    bool quoted = strpbrk(buf_text(&field), ",;\"") != NULL;
    buf_puts(out, quoted ? "\"" : "");
    for (const char *at = buf_text(&field); *at; at++) {
        if (*at == '"')
            buf_puts(out, "\"");
        buf_append(out, at, 1);
    }
    buf_puts(out, quoted ? "\"" : "");
    buf_free(&field);
}

static void append_value(struct buf *out, const cJSON *value)
{
    if (!value || cJSON_IsNull(value))
        return;
    if (cJSON_IsString(value)) {
        append_text(out, value->valuestring);
    } else if (cJSON_IsNumber(value)) {
        buf_printf(out, "%.15g", value->valuedouble);
    } else {
        struct buf text = {0};
        json_print(&text, value);
        append_text(out, buf_text(&text));
        buf_free(&text);
    }
}

void csv_heading(struct buf *out, const struct table_spec *table)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        buf_printf(out, "%s%s", column->name, column[1].name ? "," : "\n");
}

void csv_row(struct buf *out, const struct table_spec *table, const cJSON *data,
             const cJSON *context)
{
    for (const struct column_spec *column = table->columns; column->name; column++) {
        const cJSON *value = json_get(data, column->name);
        append_value(out, value ? value : json_get(context, column->name));
        buf_puts(out, column[1].name ? "," : "\n");
    }
}
