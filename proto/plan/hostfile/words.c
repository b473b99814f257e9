/* A line as launchers write it. Its words are
 *
 *     [ssh:][USER@]PATTERN[:SLOTS]    hosts
 *     NAME=VALUE                      an option of the hosts before it
 *     @FILE, ^FILE                    the hosts in a file
 *     -WORD                           not these hosts */
#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"
#include "proto/util/units.h"

enum {
    LONGEST_USER = 64
};

static int set_slots(struct hostlist_entry *entry, const char *value, struct error *err)
{
    int64_t slots;
    if (units_parse_integer(value, 1, UINT16_MAX, &slots, err) < 0)
        return error_wrap(err, "slots");
    entry->slots = (int)slots;
    return 0;
}

static int set_port(struct hostlist_entry *entry, const char *value, struct error *err)
{
    int64_t port;
    if (units_parse_integer(value, 1, UINT16_MAX, &port, err) < 0)
        return error_wrap(err, "port");
    entry->port = (int)port;
    return 0;
}

/* It becomes part of a shell's command line for ssh. */
static int set_user(struct hostlist_entry *entry, const char *value, struct error *err)
{
    if (strchr(value, ':'))
        return error_set(err,
                         "a host list takes no password after a user's name; let ssh use a key");
    bool plain = (isalnum((unsigned char)*value) || *value == '_') && strlen(value) <= LONGEST_USER;
    for (const char *c = value; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("-_.@", *c);
    if (!plain)
        return error_set(err,
                         "\"%.80s\" is not a user name, which has up to %d letters, digits, '-', "
                         "'_', '.' and '@' and starts with a letter or digit",
                         value, LONGEST_USER);
    text_replace(&entry->user, value);
    return 0;
}

/* Those of Open MPI and Hydra. The ones without a function mean nothing to a worker. */
static const struct host_option {
    const char *name;
    int (*set)(struct hostlist_entry *entry, const char *value, struct error *err);
} options[] = {
    {"slots", set_slots},
    {"cpu", set_slots},
    {"count", set_slots},
    {"port", set_port},
    {"user", set_user},
    {"username", set_user},
    {"user_name", set_user},
    {"max_slots"},
    {"slots_max"},
    {"max_cpu"},
    {"cpu_max"},
    {"max_count"},
    {"count_max"},
    {"boards"},
    {"sockets"},
    {"sockets_per_board"},
    {"cores"},
    {"cores_per_socket"},
    {"ifhn"},
    {"binding"},
    {0},
};

static const struct host_option *find_option(const char *name)
{
    char usual[32];
    text_copy(usual, sizeof usual, name);
    for (char *c = usual; *c; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    for (const struct host_option *option = options; option->name; option++)
        if (streq(option->name, usual))
            return option;
    return NULL;
}

int host_words_set(struct host_parser *parser, size_t first, const char *name, const char *value)
{
    const struct host_option *option = find_option(name);
    if (!option)
        return error_unknown(parser->err, "option", name, options, sizeof *options);
    if (first >= parser->count || parser->items[first].kind == ITEM_FILE)
        return error_set(parser->err, "%s=%.80s follows no host on its line", name, value);
    for (size_t i = first; option->set && i < parser->count; i++)
        if (option->set(&parser->items[i].entry, value, parser->err) < 0)
            return -1;
    return 0;
}

static struct host_item *add_item(struct host_parser *parser, const char *name, bool excluded)
{
    if (parser->count >= MOST_HOST_ITEMS) {
        error_set(parser->err, "more than %d names, with their repeats", MOST_HOST_ITEMS);
        return NULL;
    }
    struct host_item *item = ARRAY_PUSH(parser->items, parser->count);
    *item = (struct host_item){ITEM_HOSTS, excluded, {xstrdup(name)}, parser->line};
    return item;
}

int host_words_add_file(struct host_parser *parser, const char *path, bool excluded)
{
    if (!*path)
        return error_set(parser->err, "the name of a file must follow @ or ^");
    struct host_item *item = add_item(parser, path, excluded);
    if (item)
        item->kind = ITEM_FILE;
    return item ? 0 : -1;
}

/* Cuts ":SLOTS" off, and returns the count or NULL. */
static char *cut_slots(char *word)
{
    char *colon = strrchr(word, ':');
    if (!colon || strchr(colon, ']') || host_name_is_address(word))
        return NULL;
    *colon = '\0';
    return colon + 1;
}

static char *unbracket_address(char *word)
{
    size_t length = strlen(word);
    if (word[0] != '[' || word[length - 1] != ']' || !strchr(word, ':'))
        return word;
    word[length - 1] = '\0';
    return word + 1;
}

static int add_hosts(struct host_parser *parser, char *word, bool excluded)
{
    if (starts_with(word, "ssh:") && !cell_is(word + strlen("ssh:"), CELL_NUMBER))
        word += strlen("ssh:");
    char *at = strrchr(word, '@'), *pattern = at ? at + 1 : word, *slots = cut_slots(pattern);
    struct host_item *item = add_item(parser, unbracket_address(pattern), excluded);
    if (!item || (slots && set_slots(&item->entry, slots, parser->err) < 0))
        return -1;
    if (at)
        *at = '\0';
    return at ? set_user(&item->entry, word, parser->err) : 0;
}

static int add_word(struct host_parser *parser, char *word)
{
    bool excluded = word[0] == '-';
    word += excluded;
    if (word[0] != '@' && word[0] != '^')
        return add_hosts(parser, word, excluded);
    if (host_words_add_file(parser, word + 1, excluded) < 0)
        return -1;
    if (word[0] == '^' && parser->in_file && !excluded)
        parser->items[parser->count - 1].kind = ITEM_CARET;
    return 0;
}

/* Refuses what is more likely part of a table than a host. `first` starts the line. */
static int check_word(const struct host_parser *parser, const char *word, const char *first)
{
    if (streq(word, "-x"))
        return error_set(parser->err, "-x is an option of pdsh; to exclude a host, write -HOST");
    if (!word[strspn(word, DIGITS)] && (parser->in_file || cell_first_kind(first) != CELL_NUMBER))
        return error_set(parser->err, "\"%.80s\" could be a host or a count; write slots=%.80s%s",
                         word, word,
                         parser->in_file ? ", or head the column of hosts with \"host\"" : "");
    if (parser->in_file && word != first && cell_is(word, CELL_STATE) &&
        cell_first_kind(first) & CELL_SURE_HOST)
        return error_set(parser->err,
                         "\"%.80s\" could be a host or its state; head the column of hosts with "
                         "\"host\"",
                         word);
    if (parser->in_file && streq(word, "Total"))
        return error_set(parser->err, "\"Total\" could be a host or a sum; remove its line");
    if (parser->in_file && host_heading_is_certain(word))
        return error_set(parser->err, "\"%s\" looks like a heading, but this line is not one",
                         word);
    return 0;
}

/* Blanks around an equals sign part nothing, and the commas in "binding=user:0,1" neither. */
static void split_words(const char *line, const char *separators, struct strings *words)
{
    while (*(line += strspn(line, separators)) && words->count <= MOST_HOST_ITEMS) {
        size_t length = hostlist_span(line, separators);
        const char *equals = memchr(line, '=', length), *next = line + length;
        if (!equals && next[strspn(next, BLANKS)] == '=')
            equals = next + strspn(next, BLANKS);
        if (!equals) {
            strings_addf(words, "%.*s", (int)length, line);
            line = next;
            continue;
        }
        const char *value = equals + 1 + strspn(equals + 1, BLANKS);
        size_t value_length = strcspn(value, starts_with(line, "binding") ? BLANKS : separators);
        strings_addf(words, "%.*s=%.*s", (int)strcspn(line, BLANKS "="), line, (int)value_length,
                     value);
        line = value + value_length;
    }
}

int host_words_read(struct host_parser *parser, const char *line)
{
    char *code = xstrndup(line, strcspn(line, "#"));
    struct strings words = {0};
    split_words(code, parser->in_file ? BLANKS ",;\"'" : BLANKS ",", &words);
    free(code);
    size_t latest = parser->count;
    int status = 0;
    for (size_t i = 0; status == 0 && i < words.count; i++) {
        char *word = xstrdup(words.at[i]), *equals = strchr(word, '=');
        if (equals && !strchr("-@^", word[0])) {
            *equals = '\0';
            status = host_words_set(parser, latest, word, equals + 1);
        } else if ((status = check_word(parser, words.at[i], words.at[0])) == 0) {
            latest = parser->count;
            status = add_word(parser, word);
        }
        free(word);
    }
    strings_free(&words);
    return status;
}
