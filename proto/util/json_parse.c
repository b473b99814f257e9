/* cJSON does the parsing. A pass before it refuses what cJSON would silently mangle, and for
 * hand-written files blanks out comments and trailing commas, so that positions stay true. */
#include <ctype.h>
#include <stdlib.h>

#include "proto/util/json.h"
#include "proto/util/map.h"
#include "proto/util/text.h"

struct scan {
    const char *text;
    size_t length, at;
    const char *fault;
    size_t values; /* at least as many as there are */
};

static cJSON *refuse(const struct scan *scan, struct error *err)
{
    size_t line = 1, column = 1;
    for (size_t i = 0; i < scan->at && i < scan->length; i++) {
        if (scan->text[i] == '\n')
            line++, column = 1;
        else if ((scan->text[i] & 0xc0) != 0x80)
            column++;
    }
    error_set(err, "line %zu, column %zu: %s", line, column, scan->fault);
    return NULL;
}

static bool looking_at(const struct scan *scan, const char *expected)
{
    size_t length = strlen(expected);
    return scan->length - scan->at >= length && !memcmp(scan->text + scan->at, expected, length);
}

static size_t check_escape(struct scan *scan)
{
    if (looking_at(scan, "\\u0000"))
        scan->fault = "text cannot hold \\u0000";
    if (!looking_at(scan, "\\u"))
        return 2;
    for (size_t i = scan->at + 2; i < scan->at + 6; i++)
        if (i >= scan->length || !isxdigit((unsigned char)scan->text[i]))
            scan->fault = "\\u needs four hexadecimal digits";
    return 6;
}

/* From the opening quote to just past the closing one. */
static void check_string(struct scan *scan)
{
    size_t opening = scan->at++;
    while (scan->at < scan->length) {
        unsigned char c = (unsigned char)scan->text[scan->at];
        size_t step = 1;
        if (c == '"') {
            scan->at++;
            return;
        }
        if (c == '\n')
            break;
        if (c == '\\')
            step = check_escape(scan);
        else if (c < 0x20)
            scan->fault = "a control character in text must be escaped";
        else if (c >= 0x80 &&
                 !(step = text_character_length(scan->text + scan->at, scan->length - scan->at)))
            scan->fault = "the text is not UTF-8";
        if (scan->fault)
            return;
        scan->at += step;
    }
    scan->at = opening;
    scan->fault = "this quote is never closed";
}

static void check_document(struct scan *scan)
{
    int depth = 0;
    while (!scan->fault && scan->at < scan->length) {
        unsigned char c = (unsigned char)scan->text[scan->at];
        scan->values += c == ',' || c == '[' || c == '{';
        if (c == '"')
            check_string(scan);
        else if ((c == '{' || c == '[') && ++depth > JSON_MAX_DEPTH)
            scan->fault = "nested too deeply";
        else if ((c == '}' || c == ']') && --depth < 0)
            scan->fault = "this bracket closes nothing";
        else if (c == '\'' || (c == 0xe2 && looking_at(scan, "\xe2\x80\x9c")))
            scan->fault = "JSON needs straight double quotes";
        else if (c >= 0x7f || (c < 0x20 && !isspace(c)))
            scan->fault = "this character cannot stand outside quotes";
        else
            scan->at++;
    }
    if (!scan->fault && depth > 0)
        scan->fault = "the text ends before its brackets are closed";
}

cJSON *json_parse_limited(const char *text, size_t length, size_t most_values, struct error *err)
{
    struct scan scan = {.text = text, .length = length, .values = 1};
    check_document(&scan);
    if (scan.fault)
        return refuse(&scan, err);
    if (scan.values > most_values) {
        error_set(err, "it has %zu values, and the limit is %zu", scan.values, most_values);
        return NULL;
    }

    /* Unpatched cJSON can read one byte past an unterminated buffer. */
    struct buf copy = {0};
    buf_append(&copy, text, length);
    char *terminated = buf_take(&copy);
    const char *end = terminated;
    cJSON *value = cJSON_ParseWithLengthOpts(terminated, length + 1, &end, true);
    if (!value) {
        scan.at = (size_t)(end - terminated);
        scan.fault = *text_trim(terminated) ? "not valid JSON" : "there is no JSON, only blanks";
        refuse(&scan, err);
    }
    free(terminated);
    return value;
}

cJSON *json_parse(const char *text, size_t length, struct error *err)
{
    return json_parse_limited(text, length, SIZE_MAX, err);
}

/* The length of what a person may write between values and JSON may not, or 0. */
static size_t aside_length(const char *text)
{
    const char *close;
    if (*text == '#' || starts_with(text, "//"))
        return strcspn(text, "\n");
    if (starts_with(text, "/*") && (close = strstr(text + 2, "*/")))
        return (size_t)(close + 2 - text);
    if (starts_with(text, "\xef\xbb\xbf")) /* a byte-order mark */
        return 3;
    return starts_with(text, "\xc2\xa0") ? 2 : 0; /* a no-break space, pasted from a page */
}

static char *skip_string(char *text)
{
    for (text++; *text && *text != '"' && *text != '\n'; text++)
        if (*text == '\\' && text[1])
            text++;
    return *text ? text + 1 : text;
}

static void blank_asides(char *text)
{
    char *comma = NULL, previous = '[';
    while (*text) {
        size_t aside = aside_length(text);
        if (aside > 0 || isspace((unsigned char)*text)) {
            for (char *end = text + MAX_OF(aside, 1); text < end; text++)
                *text = *text == '\n' ? '\n' : ' ';
            continue;
        }
        if (comma && (*text == '}' || *text == ']'))
            *comma = ' ';
        comma = *text == ',' && !strchr("[{,:", previous) ? text : NULL;
        previous = *text;
        text = *text == '"' ? skip_string(text) : text + 1;
    }
}

/* Counts the items before `item` in document order. */
static bool count_before(const cJSON *value, const cJSON *item, size_t *count)
{
    if (value == item)
        return true;
    ++*count;
    for (const cJSON *child = value->child; child; child = child->next)
        if (count_before(child, item, count))
            return true;
    return false;
}

size_t json_line_of(const char *text, const cJSON *root, const cJSON *item)
{
    size_t before = 0, line = 1;
    if (!count_before(root, item, &before))
        return 0;
    char *strict = xstrdup(text), previous = ',';
    blank_asides(strict);
    for (char *at = strict; *at; at = *at == '"' ? skip_string(at) : at + 1) {
        line += *at == '\n';
        if (*at == ' ' || *at == '\n')
            continue;
        bool starts_item = strchr("[{,", previous) && !strchr("]}", *at);
        if (starts_item && before-- == 0)
            break;
        previous = *at;
    }
    free(strict);
    return line;
}

static const cJSON *repeated_key(const cJSON *value)
{
    struct map seen = {0};
    const cJSON *repeated = NULL;
    for (cJSON *child = value->child; child && !repeated; child = child->next) {
        if (child->string && map_put_text(&seen, child->string, child))
            repeated = child;
        else
            repeated = repeated_key(child);
    }
    map_clear(&seen, NULL);
    return repeated;
}

cJSON *json_parse_relaxed(const char *text, size_t length, struct error *err)
{
    struct buf strict = {0};
    buf_append(&strict, text, length);
    blank_asides(strict.data);
    cJSON *value = json_parse(strict.data, strict.length, err);

    const cJSON *repeated = value ? repeated_key(value) : NULL;
    if (repeated) {
        error_set(err, "line %zu: \"%s\" is given twice",
                  json_line_of(strict.data, value, repeated), repeated->string);
        cJSON_Delete(value);
        value = NULL;
    }
    buf_free(&strict);
    return value;
}

cJSON *json_parse_stored(const char *text)
{
    struct error ignored;
    return text ? json_parse(text, strlen(text), &ignored) : NULL;
}
