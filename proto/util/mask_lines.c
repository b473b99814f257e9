/* Launchers interleave their tasks' lines and put a label before each, so a value that may go on
 * is remembered under its labels. A quoted one ends with its quote. `env` quotes nothing, and what
 * follows one of its lines is judged by its look:
 *
 *     another NAME=, or a trace            ends the value, and all in between was part of it
 *     a message, "program: text"           ends the value, and nothing in between was
 *     several plain words                  is no part of it, unless it is a credential
 *     indented, or one long word           is part of it
 *     anything else                        is in doubt until one of the first two comes */
#include "proto/util/mask_lines.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/util/looks.h"

enum {
    MOST_LABELS = 3,
    MOST_UNFINISHED = 1 << 16,
    MOST_LINES = 200, /* of one value */
    LONG_WORD = 8,
    SEVERAL_WORDS = 3,
};

struct text_range {
    const char *start, *end;
};

struct unfinished_value {
    struct open_value value;
    int lines;
    struct text_range *doubts; /* within the text of this call */
    size_t doubt_count;
};

struct output_line {
    const char *start, *end;
    const char *after_labels[MOST_LABELS + 1]; /* by how many are skipped */
    int labels;
};

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && *at == ' ')
        at++;
    return at;
}

static const char *skip_prefix(const char *at, const char *end, const char *prefix)
{
    size_t length = strlen(prefix);
    return (size_t)(end - at) >= length && memcmp(at, prefix, length) == 0 ? at + length : at;
}

/* "gpu01: ", " 7: ", "[1,0]<stdout>:" or "[3] ". NULL if there is none. */
static const char *skip_label(const char *at, const char *end)
{
    const char *after = NULL;
    bool bracketed = at < end && *at == '[';
    for (at = skip_spaces(at, end); at < end && !strchr(" =\"'", *at); at++)
        if (*at == ':' || (bracketed && *at == ']'))
            after = at + 1;
    if (after && (bracketed || after == at))
        return skip_prefix(after, end, " ");
    return NULL;
}

static struct output_line split_labels(const char *start, const char *end)
{
    struct output_line line = {.start = start, .end = end, .after_labels = {start}};
    for (const char *at = start; line.labels < MOST_LABELS && (at = skip_label(at, end));)
        line.after_labels[++line.labels] = at;
    return line;
}

static bool is_trace(const char *at, const char *end)
{
    const char *after = at;
    while (after < end && *after == '+')
        after++;
    return after > at && after < end && *after == ' ';
}

/* Where the name starts, if the line is NAME=VALUE. The padded end of base64 is not. */
static const char *find_listed_name(const char *at, const char *end)
{
    const char *name = skip_prefix(skip_prefix(at, end, "declare -x "), end, "export ");
    bool capitals = true;
    for (at = name; at < end && mask_is_name_character(*at); at++)
        capitals &= !islower((unsigned char)*at);
    if (at == name || *name == '-' || at == end || *at != '=')
        return NULL;
    return capitals || skip_prefix(at + 1, end, "=") < end ? name : NULL;
}

/* The program's name may follow a time. */
static bool is_message(const char *at, const char *end)
{
    const char *second = memchr(at, ' ', (size_t)(end - at));
    return skip_label(at, end) ||
           (second && isdigit((unsigned char)*at) && skip_label(second, end));
}

static void free_value(void *arg)
{
    struct unfinished_value *unfinished = arg;
    if (unfinished)
        free(unfinished->doubts);
    free(unfinished);
}

/* False once the value has ended. `*rest` becomes what is left of the line. */
static bool continue_value(struct marks *marks, struct unfinished_value *unfinished,
                           const char **rest, const char *end)
{
    struct open_value *value = &unfinished->value;
    const char *at = *rest;
    if (value->quote) {
        *rest = marks_hide_quoted(marks, at, end, value);
        return value->exists;
    }
    if (is_trace(at, end) || find_listed_name(at, end)) {
        for (size_t i = 0; i < unfinished->doubt_count; i++)
            marks_hide(marks, unfinished->doubts[i].start, unfinished->doubts[i].end, false);
        return false;
    }
    if (!value->credential && looks_like_prose(at, end, SEVERAL_WORDS))
        return !is_message(at, end) || isblank((unsigned char)*at);
    bool one_word = end - at >= LONG_WORD && !memchr(at, ' ', (size_t)(end - at));
    if (at < end && (isblank((unsigned char)*at) || one_word))
        marks_hide(marks, at, end, value->credential);
    else if (is_message(at, end))
        return false;
    else
        *ARRAY_PUSH(unfinished->doubts, unfinished->doubt_count) = (struct text_range){at, end};
    return true;
}

/* Returns where the line is to be scanned from. */
static const char *continue_line(struct marks *marks, const struct output_line *line,
                                 struct map *unfinished)
{
    for (int labels = line->labels; labels >= 0; labels--) {
        const char *rest = line->after_labels[labels];
        size_t length = (size_t)(rest - line->start);
        struct unfinished_value *value = map_get(unfinished, line->start, length);
        if (!value)
            continue;
        if (!continue_value(marks, value, &rest, line->end) || ++value->lines == MOST_LINES)
            free_value(map_remove(unfinished, line->start, length));
        return rest;
    }
    return line->start;
}

static void scan_line(struct marks *marks, const char *start, const char *end,
                      struct map *unfinished)
{
    static const char private_key[] = "PRIVATE KEY-----";
    const struct output_line line = split_labels(start, end);
    const char *body = line.after_labels[line.labels];
    const struct mask_line words = {
        .start = continue_line(marks, &line, unfinished),
        .end = end,
        .source = MASK_OUTPUT,
        .listed = find_listed_name(skip_spaces(body, end), end),
        .traced = is_trace(body, end),
    };
    struct open_value open = marks_scan_line(marks, &words);
    if (!open.exists && skip_prefix(body, end, "-----BEGIN ") > body &&
        memmem(body, (size_t)(end - body), private_key, strlen(private_key)))
        open = (struct open_value){.exists = true, .credential = true};
    if (!open.exists || map_count(unfinished) >= MOST_UNFINISHED)
        return;
    struct unfinished_value *value = xcalloc(1, sizeof *value);
    value->value = open;
    free_value(map_put(unfinished, start, (size_t)(body - start), value));
}

void marks_scan_output(struct marks *marks, size_t length, struct map *unfinished)
{
    for (const char *at = marks->text, *end = at + length; at < end;) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        const char *line_end = newline ? newline : end;
        scan_line(marks, at, line_end - (line_end > at && line_end[-1] == '\r'), unfinished);
        at = line_end + (newline != NULL);
    }
    MAP_FOREACH(entry, unfinished)
        ((struct unfinished_value *)map_value(entry))->doubt_count = 0;
}

void marks_forget_unfinished(struct map *unfinished)
{
    map_clear(unfinished, free_value);
}
