/* A text is masked in three passes. The first marks the bytes of values by what stands around
 * them, and learns those values. The second marks every secret, so also one that stood bare before
 * it was named. The third replaces each run of marked bytes by its hash. */
#include "proto/util/mask.h"

#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/looks.h"
#include "proto/util/mask_lines.h"
#include "proto/util/variables.h"

enum {
    HASH_BYTES = 4
};

/* Plug-ins use NCCL's prefix too. A value's further lines are hard to tell from other output. */
static void learn_environment(struct mask *mask)
{
    for (char **variable = environ; *variable; variable++) {
        const char *value = strchr(*variable, '=');
        if (!value++)
            continue;
        char *name = xstrndup(*variable, (size_t)(value - 1 - *variable));
        bool credential = variable_names_credential(name);
        if (credential ||
            ((starts_with(name, "NCCL_") || strchr(value, '\n')) && !variable_is_harmless(name)))
            secrets_learn(&mask->secrets, value, strlen(value), credential);
        free(name);
    }
}

void mask_init(struct mask *mask, const char *key)
{
    unsigned char fresh[MASK_KEY_TEXT_SIZE / 2];
    *mask = (struct mask){0};
    learn_environment(mask);
    if (key) {
        text_copy(mask->key, sizeof mask->key, key);
        return;
    }
    randombytes_buf(fresh, sizeof fresh);
    sodium_bin2hex(mask->key, sizeof mask->key, fresh, sizeof fresh);
}

void mask_free(struct mask *mask)
{
    secrets_free(&mask->secrets);
}

void mask_add_secret(struct mask *mask, const char *secret)
{
    secrets_add(&mask->secrets, secret, strlen(secret));
}

void mask_add_host(struct mask *mask, const char *name)
{
    secrets_add_host(&mask->secrets, name, strlen(name));
}

static void append_hash(const char *key, const char *value, size_t length, struct buf *out)
{
    unsigned char hash[crypto_generichash_BYTES_MIN];
    char digits[2 * HASH_BYTES + 1];
    if (!*key) {
        buf_puts(out, MASK_OPENING ">");
        return;
    }
    crypto_generichash(hash, sizeof hash, (const unsigned char *)value, length,
                       (const unsigned char *)key, strlen(key));
    buf_printf(out, MASK_OPENING ":%s>", sodium_bin2hex(digits, sizeof digits, hash, HASH_BYTES));
}

static struct marks begin_marks(struct mask *mask, const char *text, size_t length)
{
    return (struct marks){text, xcalloc(length + 1, sizeof(bool)), &mask->secrets};
}

static struct marks mark_line(struct mask *mask, const char *text, enum mask_source source)
{
    struct marks marks = begin_marks(mask, text, strlen(text));
    marks_scan_line(&marks, &(struct mask_line){text, text + strlen(text), source});
    return marks;
}

/* Frees the marks. */
static void append_marked(const struct mask *mask, struct marks *marks, size_t length,
                          struct buf *out)
{
    const char *text = marks->text;
    bool *hidden = marks->hidden;
    secrets_mark(&mask->secrets, text, length, hidden);
    for (size_t at = 0; at < length; at++)
        if (text[at] == '<' || text[at] == '\n')
            memset(hidden + at, false,
                   text[at] == '\n' ? 1 : mask_token_length(text + at, text + length));
    for (size_t at = 0, end = 0; at < length; at = end) {
        while (end < length && hidden[end] == hidden[at])
            end++;
        if (hidden[at])
            append_hash(mask->key, text + at, end - at, out);
        else
            buf_append(out, text + at, end - at);
    }
    free(hidden);
}

/* By what the text shows alone. */
static void append_without_secrets(const char *key, const char *text, enum mask_source source,
                                   struct buf *out)
{
    struct mask blank = {0};
    text_copy(blank.key, sizeof blank.key, key);
    struct marks marks = mark_line(&blank, text, source);
    append_marked(&blank, &marks, strlen(text), out);
    mask_free(&blank);
}

void mask_value(struct mask *mask, const char *name, const char *value, struct buf *out)
{
    size_t length = strlen(value);
    if (variable_is_harmless(name) || looks_trivial(value, value + length) ||
        mask_token_length(value, value + length) == length) {
        append_without_secrets(mask->key, value, MASK_SHELL, out);
        return;
    }
    secrets_learn(&mask->secrets, value, length, variable_names_credential(name));
    append_hash(mask->key, value, length, out);
}

void mask_message(const char *text, struct buf *out)
{
    append_without_secrets("", text, MASK_OWN, out);
}

static enum mask_source source_of_argument(char *const *arguments, size_t index)
{
    static const char *const for_shell[] = {"--launcher", "--ssh", "--setup"};
    const char *previous = index > 0 ? arguments[index - 1] : "", *word = arguments[index];
    for (size_t i = 0; i < COUNT_OF(for_shell); i++)
        if (streq(previous, for_shell[i]) ||
            (starts_with(word, for_shell[i]) && word[strlen(for_shell[i])] == '='))
            return MASK_SHELL;
    return MASK_OWN;
}

/* As in a watched job's `--api-key X`. */
static bool is_credential_value(char *const *arguments, size_t index)
{
    const char *previous = index > 0 ? arguments[index - 1] : "";
    return *previous == '-' && !strchr(previous, '=') && variable_names_credential(previous) &&
           *arguments[index] != '-';
}

/* The value of --env NAME=VALUE is the rest of the argument, whatever it looks like. */
static void hide_variable(struct marks *marks, char *const *arguments, size_t index)
{
    const char *word = arguments[index];
    if (starts_with(word, "--env="))
        word += strlen("--env=");
    else if (index == 0 || !streq(arguments[index - 1], "--env"))
        return;
    const char *value = strchr(word, '='), *end = strchr(word, '\0');
    if (!value++)
        return;
    char *name = xstrndup(word, (size_t)(value - 1 - word));
    if (!variable_is_harmless(name) && !looks_trivial(value, end))
        marks_hide(marks, value, end, variable_names_credential(name));
    free(name);
}

void mask_command(struct mask *mask, const char *program, char *const *arguments, struct buf *out)
{
    struct marks *marks = NULL;
    size_t count = 0;
    for (size_t i = 0; arguments[i]; i++)
        *ARRAY_PUSH(marks, count) = mark_line(mask, arguments[i], source_of_argument(arguments, i));
    for (size_t i = 0; i < count; i++) {
        if (is_credential_value(arguments, i))
            marks_hide(&marks[i], arguments[i], strchr(arguments[i], '\0'), true);
        hide_variable(&marks[i], arguments, i);
    }
    buf_puts(out, program);
    for (size_t i = 0; i < count; i++) {
        struct buf word = {0};
        append_marked(mask, &marks[i], strlen(arguments[i]), &word);
        buf_puts(out, " ");
        text_append_shell_word(out, buf_text(&word));
        buf_free(&word);
    }
    free(marks);
}

void mask_recorded_command(const char *command, struct buf *out)
{
    struct mask keyless = {0};
    struct strings words = {0};
    text_split_shell_words(command, &words);
    if (words.count > 0)
        mask_command(&keyless, words.at[0], words.at + 1, out);
    strings_free(&words);
    mask_free(&keyless);
}

void mask_stream_feed(struct mask_stream *stream, const char *lines, size_t length, struct buf *out)
{
    struct marks marks = begin_marks(stream->mask, lines, length);
    marks_scan_output(&marks, length, &stream->unfinished);
    append_marked(stream->mask, &marks, length, out);
}

void mask_stream_end(struct mask_stream *stream)
{
    marks_forget_unfinished(&stream->unfinished);
}

void mask_output(struct mask *mask, const char *text, size_t length, struct buf *out)
{
    struct mask_stream stream = {.mask = mask};
    mask_stream_feed(&stream, text, length, out);
    mask_stream_end(&stream);
}

void mask_field(struct mask *mask, cJSON *object, const char *key)
{
    const char *text = json_text(object, key, NULL);
    if (!text)
        return;
    struct buf masked = {0};
    mask_output(mask, text, strlen(text), &masked);
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    json_add_text(object, key, buf_text(&masked));
    buf_free(&masked);
}
