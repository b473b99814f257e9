#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

static const char word_separators[] = BLANKS ",;|\"'";

#define STATE_FLAGS "*~#!%$@^+-"

/* As sinfo prints them, in short and in full. */
static const char states[] =
    " alloc allocated block blocked boot comp completing down drain drained draining drng fail"
    " failg failing futr future idle inact inval maint mix mixed npc perfctrs planned plnd pow_dn"
    " pow_up power_down power_up powered_down powering_down powering_up reboot reboot_issued"
    " reboot_requested reserved resv unk unknown up ";

/* Flags may follow: idle~, mix-, idle+cloud. Any name with a * is a default partition. */
static bool is_state(const char *word)
{
    if (isalpha((unsigned char)*word) && streq(strchr(word, '*'), "*"))
        return true;
    size_t length = strcspn(word, STATE_FLAGS);
    const char *flags = word + length;
    char key[24];
    if (length > sizeof key - 3 || (*flags != '+' && flags[strspn(flags, STATE_FLAGS)]))
        return false;
    snprintf(key, sizeof key, " %.*s ", (int)length, word);
    return strcasestr(states, key) != NULL;
}

static enum cell_kind kind_of_word(char *word)
{
    if (is_state(word))
        return CELL_STATE;
    char *at = strrchr(word, '@'), *colon = strrchr(word, ':');
    if (at || starts_with(word, "ssh:"))
        word = at ? at + 1 : word + strlen("ssh:");
    if (host_name_is_address(word))
        return CELL_ADDRESS;
    if (colon > word && colon[1] && !colon[1 + strspn(colon + 1, DIGITS)])
        *colon = '\0';
    if (host_name_is_address(word))
        return CELL_ADDRESS;
    if (strchr(word, '[') && strpbrk(word, DIGITS)) /* if it is a broken range, that is reported */
        return CELL_NAME;
    struct error ignored;
    if (hostlist_check_name(word, &ignored) < 0)
        return CELL_OTHER;
    if (!word[strspn(word, DIGITS ".-_")])
        return CELL_NUMBER;
    return strpbrk(word, DIGITS) ? CELL_NAME : CELL_WORD;
}

/* Reads a word off `*text`; 0 at its end. */
static unsigned next_kind(const char **text)
{
    *text += strspn(*text, word_separators);
    size_t length = hostlist_span(*text, word_separators);
    char *word = xstrndup(*text, length);
    unsigned kind = length ? kind_of_word(word) : 0;
    free(word);
    *text += length;
    return kind;
}

unsigned cell_first_kind(const char *text)
{
    return next_kind(&text);
}

unsigned cell_kinds(const char *text)
{
    unsigned kinds = 0;
    for (unsigned kind; (kind = next_kind(&text));)
        kinds |= kind;
    return kinds;
}

bool cell_is(const char *text, unsigned kinds)
{
    unsigned found = cell_kinds(text);
    return found && !(found & ~kinds);
}

bool cell_is_failed_formula(const char *text)
{
    static const char *const values[] = {"#N/A",    "#REF!", "#VALUE!", "#NAME?",
                                         "#DIV/0!", "#NUM!", "#NULL!",  "#ERROR!"};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (starts_with(text, values[i]))
            return true;
    return false;
}

void cell_shape(const char *text, char shape[HOST_NAME_SIZE])
{
    size_t length = 0;
    while (*text && !strchr(word_separators, *text) && length < HOST_NAME_SIZE - 1) {
        bool number = *text == '[' || isdigit((unsigned char)*text);
        if (!number)
            shape[length++] = (char)tolower((unsigned char)*text);
        else if (length == 0 || shape[length - 1] != '#')
            shape[length++] = '#';
        text += *text == '[' ? strcspn(text, "]") : 0;
        text += *text != '\0';
    }
    shape[length] = '\0';
}

/* Appends what is between the quotes at `text`, and returns what follows them. */
static const char *unquote(const char *text, struct buf *out)
{
    for (text++; *text && (*text != '"' || *++text == '"'); text++)
        buf_append(out, text, 1);
    return text;
}

struct host_row host_row_split(const char *line, char delimiter)
{
    const char own[] = {delimiter, '\0'}, *delimiters = delimiter == ' ' ? BLANKS : own;
    struct host_row row = {0};
    for (const char *at = line; row.count < MOST_CELLS; at++) {
        at += strspn(at, delimiter == '\t' ? " " : BLANKS);
        struct host_cell *cell = ARRAY_PUSH(row.at, row.count);
        struct buf text = {0};
        cell->offset = (size_t)(at - line);
        if (*at == '"')
            at = unquote(at, &text);
        size_t length = delimiter == ',' ? hostlist_span(at, delimiters) : strcspn(at, delimiters);
        buf_append(&text, at, length);
        char *untrimmed = buf_take(&text);
        cell->text = xstrdup(text_trim(untrimmed));
        free(untrimmed);
        if (!*(at += length))
            break;
    }
    for (; row.count > 0 && !*row.at[row.count - 1].text; row.padded = delimiter != ' ')
        free(row.at[--row.count].text);
    return row;
}

const char *host_row_cell(const struct host_row *row, int column)
{
    return column >= 0 && column < row->count ? row->at[column].text : "";
}

void host_row_free(struct host_row *row)
{
    for (int i = 0; i < row->count; i++)
        free(row->at[i].text);
    free(row->at);
}
