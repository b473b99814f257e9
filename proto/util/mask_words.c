/* One pass from left to right. What follows a name decides: NAME=VALUE, an option and its value,
 * a credential's label, or NCCL's report of a variable. The value of a harmless name is scanned in
 * its turn, which finds the token in --export=ALL,TOKEN=x. A hidden value is skipped, and every
 * look ahead ends where the next one could start, so the time is linear. */
#include "proto/util/mask_words.h"

#include <ctype.h>
#include <strings.h>

#include "proto/util/looks.h"
#include "proto/util/variables.h"

enum {
    NAME_SIZE = 128,
    HASH_DIGITS = 8,
    LONGEST_NUMBER = 20,
    LONGEST_COUNT = 5, /* a port or a size, but no one-time password */
    LOOK_AHEAD = 200,
};

struct line_scan {
    struct marks *marks;
    const struct mask_line *line;
    const char *end;
    char quote;   /* that the current word opened */
    bool logs_in; /* after sshpass or login, whose -p takes a password */
    struct open_value open;
};

struct scanned_name {
    const char *start, *end;
    char text[NAME_SIZE];
};

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_blank(char c)
{
    return !c || isspace((unsigned char)c);
}

static bool has_prefix(const char *at, const char *end, const char *prefix)
{
    return (size_t)(end - at) >= strlen(prefix) && strncasecmp(at, prefix, strlen(prefix)) == 0;
}

static const char *skip(const char *at, const char *end, const char *set)
{
    while (at < end && is_one_of(*at, set))
        at++;
    return at;
}

static bool has_suffix(const struct scanned_name *name, const char *suffix)
{
    size_t length = strlen(suffix);
    return (size_t)(name->end - name->start) >= length &&
           has_prefix(name->end - length, name->end, suffix);
}

static bool is_capitals(const char *name)
{
    return !strpbrk(name, "abcdefghijklmnopqrstuvwxyz");
}

static void read_name(struct scanned_name *name, const char *at, const char *end)
{
    for (name->start = name->end = at; name->end < end && mask_is_name_character(*name->end);)
        name->end++;
    size_t length = MIN_OF((size_t)(name->end - at), sizeof name->text - 1);
    memcpy(name->text, at, length);
    name->text[length] = '\0';
}

bool mask_is_name_character(char c)
{
    return isalnum((unsigned char)c) || is_one_of(c, "_-.%");
}

size_t mask_token_length(const char *at, const char *end)
{
    if (at == end || *at != '<' || !has_prefix(at, end, MASK_OPENING))
        return 0;
    const char *close = at + strlen(MASK_OPENING);
    if (end - close > HASH_DIGITS && *close == ':')
        close = skip(close + 1, close + 1 + HASH_DIGITS, "0123456789abcdef");
    return close < end && *close == '>' ? (size_t)(close + 1 - at) : 0;
}

void marks_hide(struct marks *marks, const char *start, const char *end, bool credential)
{
    if (start >= end || looks_trivial(start, end) || mask_token_length(start, end))
        return;
    memset(marks->hidden + (start - marks->text), true, (size_t)(end - start));
    secrets_learn(marks->secrets, start, (size_t)(end - start), credential);
}

/* Whether ",NAME=" starts here. */
static bool starts_next_variable(const char *at, const char *end)
{
    if (*at != ',')
        return false;
    const char *equals = skip(at + 1, end, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return equals > at + 1 && equals < end && *equals == '=';
}

/* As a shell would read it, starting inside `*quote`. In a plain word, a quote with nothing after
 * it closes one that was opened earlier in the line. */
static const char *find_word_end(const char *at, const char *end, char *quote, bool in_list)
{
    bool plain = !*quote;
    int parentheses = 0;
    for (const char *start = at; at < end; at++) {
        if (*at == '\\' && *quote != '\'' && at + 1 < end) {
            at++;
        } else if (*quote) {
            *quote = (char)(*at == *quote ? 0 : *quote);
        } else if (is_one_of(*at, "'\"`")) {
            if (plain && at > start && (at + 1 == end || is_blank(at[1])))
                break;
            *quote = *at;
            plain = false;
        } else if (*at == '(' && at > start && at[-1] == '$') {
            parentheses++;
        } else if (parentheses > 0) {
            parentheses -= *at == ')';
        } else if (is_blank(*at) || (in_list && starts_next_variable(at, end))) {
            break;
        }
    }
    return at;
}

/* The quotes stay outside, so that a value has one hash however it was written. */
const char *marks_hide_quoted(struct marks *marks, const char *start, const char *end,
                              struct open_value *value)
{
    char opening = value->quote;
    const char *word_end = find_word_end(start, end, &value->quote, false), *last = word_end;
    value->exists = value->quote != 0;
    while (!value->quote && last > start && is_one_of(last[-1], ";,:)]}"))
        last--;
    last = !value->quote && last > start && last[-1] == opening ? last - 1 : word_end;
    marks_hide(marks, start, last, value->credential);
    return word_end;
}

static const char *hide_quoted(struct line_scan *scan, const char *start, char quote,
                               bool credential)
{
    scan->open = (struct open_value){.quote = quote, .credential = credential};
    scan->quote = 0;
    return marks_hide_quoted(scan->marks, start, scan->end, &scan->open);
}

static const char *hide_word(struct line_scan *scan, const char *at, bool credential, bool in_list)
{
    const char *end = scan->end;
    if (has_prefix(at, end, "\\\"")) {
        const char *close = memmem(at + 2, (size_t)(end - at - 2), "\\\"", 2);
        marks_hide(scan->marks, at + 2, close ? close : end, credential);
        return close ? close + 2 : end;
    }
    at += has_prefix(at, end, "$'");
    if (at < end && is_one_of(*at, "'\""))
        return hide_quoted(scan, at + 1, *at, credential);
    char quote = 0;
    const char *word_end = find_word_end(at, end, &quote, in_list);
    bool punctuated = word_end > at && is_one_of(word_end[-1], ";,");
    marks_hide(scan->marks, at, word_end - punctuated, credential);
    return word_end;
}

static const char *hide_to_end(struct line_scan *scan, const char *at, bool credential)
{
    marks_hide(scan->marks, at, scan->end, credential);
    scan->open = (struct open_value){.exists = true, .credential = credential};
    return scan->end;
}

/* Such as 12, -1, 0x7f3a, 1.5, 4GB or (nil), with any punctuation after it. */
static bool is_number(const char *at, const char *end)
{
    if (has_prefix(at, end, "(nil)"))
        return true;
    bool hexadecimal = has_prefix(at, end, "0x");
    const char *digits = hexadecimal ? at + 2 : at + has_prefix(at, end, "-");
    const char *limit = digits + MIN_OF(end - digits, LONGEST_NUMBER);
    const char *after = skip(digits, limit, hexadecimal ? "0123456789abcdefABCDEF" : "0123456789.");
    if (after == digits)
        return false;
    after += has_prefix(after, end, "GB") ? 2 : 0;
    return after == end || is_blank(*after) || is_one_of(*after, ",;:)]}'\"");
}

static bool is_whole_line(const struct line_scan *scan, const struct scanned_name *name)
{
    return name->start == scan->line->listed &&
           !memchr(name->end, ' ', (size_t)(scan->end - name->end));
}

/* `word` is the last part of the name, as in "step.env.WORD". */
static bool may_show(const struct line_scan *scan, const struct scanned_name *name,
                     const char *word, const char *value)
{
    enum mask_source source = scan->line->source;
    bool capitals = is_capitals(word);
    if (variable_is_harmless(word))
        return true;
    if (is_whole_line(scan, name))
        return false;
    if (variable_is_known_field(word) || (source == MASK_OUTPUT && variable_is_log_field(word)))
        return true;
    if (variable_names_credential(word))
        return false;
    if (source == MASK_OWN ? starts_with(name->text, "--") : variable_is_launcher_option(word))
        return true;
    if (source == MASK_OWN) {
        bool in_path = name->start > scan->line->start && name->start[-1] == '/';
        return !capitals || in_path || has_prefix(value, scan->end, "VALUE");
    }
    if (name->text[0] == '-')
        return is_number(value, scan->end) &&
               skip(value, scan->end, "-0123456789x") - value <= LONGEST_COUNT;
    return source == MASK_OUTPUT && !capitals && is_number(value, scan->end);
}

/* A launcher's hosts are known only from what they print. */
static void note_host(struct line_scan *scan, const struct scanned_name *name)
{
    if (!has_suffix(name, "HOST") && !has_suffix(name, "HOSTNAME") && !has_suffix(name, "NODENAME"))
        return;
    struct scanned_name host;
    read_name(&host, name->end + 1, scan->end);
    if (!variable_names_credential(name->text))
        secrets_add_host(scan->marks->secrets, host.text, strlen(host.text));
}

static const char *scan_assignment(struct line_scan *scan, const struct scanned_name *name)
{
    const char *value = name->end + 1, *dot = strrchr(name->text, '.');
    const char *word = dot && scan->line->source == MASK_OWN ? dot + 1 : name->text;
    if (word[0] == '-' && word[1] && word[1] != '-' && word[2]) /* as in -oBatchMode=yes */
        word += variable_is_harmless(word + 2) || variable_is_known_field(word + 2) ? 2 : 0;
    note_host(scan, name);
    if (mask_token_length(value, scan->end) || may_show(scan, name, word, value))
        return value;

    bool credential = variable_names_credential(word);
    bool listed = name->start == scan->line->listed;
    bool quoted = skip(value, scan->end, "'\"") > value || has_prefix(value, scan->end, "$'");
    if (scan->quote)
        return hide_quoted(scan, value, scan->quote, credential);
    if ((listed || scan->line->traced) && !quoted)
        return hide_to_end(scan, value, credential);
    bool in_list = name->start > scan->line->start && is_one_of(name->start[-1], ",=");
    const char *after = hide_word(scan, value, credential, in_list);
    return listed && after < scan->end ? hide_to_end(scan, value, credential) : after;
}

/* Hydra's -genv NAME VALUE, and csh's setenv. */
static const char *scan_name_and_value(struct line_scan *scan, const char *at)
{
    struct scanned_name name;
    read_name(&name, at, scan->end);
    const char *value = skip(name.end, scan->end, " \t");
    if (value == name.end || variable_is_harmless(name.text))
        return at;
    return hide_word(scan, value, variable_names_credential(name.text), false);
}

/* curl's -u user:password. Two numbers are a container's user and group. */
static const char *scan_user(struct line_scan *scan, const char *at)
{
    const char *user = skip(at, scan->end, " \t="), *colon = skip(user, scan->end, "'\"");
    char quote = (char)(colon > user ? *user : 0);
    const char *limit = colon + MIN_OF(scan->end - colon, LOOK_AHEAD);
    while (colon < limit && !is_blank(*colon) && !is_one_of(*colon, ":="))
        colon++;
    if (!has_prefix(colon, limit, ":") ||
        (is_number(user, colon) && is_number(colon + 1, scan->end)))
        return NULL;
    return quote ? hide_quoted(scan, colon + 1, quote, true)
                 : hide_word(scan, colon + 1, true, false);
}

/* Hides the first of the next few words that looks generated, as in "token is: X" or
 * "login --again X". It only marks, so those words are still scanned in their turn. */
static void hide_generated(struct line_scan *scan, const char *at, int words)
{
    const char *limit = at + MIN_OF(scan->end - at, LOOK_AHEAD);
    struct scanned_name word = {.end = at};
    for (; words > 0; words--) {
        read_name(&word, skip(word.end, limit, " \t:>'\""), limit);
        if (streq(word.text, "for")) /* "the key for HOST" */
            return;
        if (!strpbrk(word.text, "0123456789") || !looks_generated(word.start, word.end) ||
            word.text[0] == '-' || is_number(word.start, word.end) ||
            secrets_is_host(scan->marks->secrets, word.text, strlen(word.text)))
            continue;
        if (scan->marks->hidden[word.start - scan->marks->text])
            return;
        while (word.end < scan->end &&
               (mask_is_name_character(*word.end) || is_one_of(*word.end, "+/=")))
            word.end++;
        marks_hide(scan->marks, word.start, word.end, false);
        return;
    }
}

/* NULL unless it is an option that logs in. */
static const char *scan_login_option(struct line_scan *scan, const struct scanned_name *name)
{
    const char *next = skip(name->end, scan->end, " \t");
    if (scan->logs_in && starts_with(name->text, "-p")) {
        scan->logs_in = false;
        return hide_word(scan, name->text[2] ? name->start + 2 : next, true, false);
    }
    if (starts_with(name->text, "-p") && name->text[2]) /* as for mysql */
        hide_generated(scan, name->start + 2, 1);
    if (starts_with(name->text, "-u"))
        return scan_user(scan, name->start + 2);
    return has_suffix(name, "-user") ? scan_user(scan, name->end) : NULL;
}

static const char *scan_option(struct line_scan *scan, const struct scanned_name *name)
{
    const char *next = skip(name->end, scan->end, " \t");
    if (next == name->end || next == scan->end || *next == '-')
        return name->end;
    if (streq(name->text, "-genv") || streq(name->text, "-env"))
        return scan_name_and_value(scan, next);
    if (variable_names_credential(name->text))
        return hide_word(scan, next, true, false);
    if (scan->line->source != MASK_OWN && strlen(name->text) > 2 &&
        !variable_is_launcher_option(name->text))
        hide_generated(scan, next, 1);
    return name->end;
}

static bool is_command(const struct line_scan *scan)
{
    return scan->line->source == MASK_SHELL || scan->line->traced;
}

/* To the end of the line, or of the quotes that the label stands in. */
static const char *hide_rest(struct line_scan *scan, const char *at, bool credential)
{
    const char *close = scan->quote ? memchr(at, scan->quote, (size_t)(scan->end - at)) : NULL;
    const char *end = close ? close : scan->end;
    marks_hide(scan->marks, at, end, credential);
    return end;
}

/* What follows a label may be a value or, as in "token: Permission denied", the rest of a sentence.
 * So a plain word is never learned as a credential, and is left if prose follows. */
static const char *hide_labelled(struct line_scan *scan, const char *value, bool credential,
                                 bool has_several_words)
{
    const char *limit = value + MIN_OF(scan->end - value, LOOK_AHEAD);
    const char *word = skip(value, limit, "\\'\"");
    size_t plain = looks_plain_length(word, limit);
    if (word == value && plain && has_prefix(word + plain, limit, " ") && !is_command(scan)) {
        if (looks_like_prose(value, limit, 2) || scan->line->source == MASK_OWN)
            return value;
        has_several_words = true;
    }
    return has_several_words && word == value ? hide_rest(scan, value, credential && !plain)
                                              : hide_word(scan, value, credential && !plain, false);
}

/* `Authorization: Basic X`, `"token": "X"` or `MY_KEY = X`, from after the sign. */
static const char *scan_after_sign(struct line_scan *scan, const struct scanned_name *name,
                                   const char *at)
{
    static const char *const schemes[] = {"Bearer ", "Basic ", "Token "};
    const char *value = skip(at + has_prefix(at, scan->end, ">"), scan->end, " \t");
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (has_prefix(value, scan->end, schemes[i]))
            return hide_labelled(scan, value + strlen(schemes[i]), true, false);
    return hide_labelled(scan, value, true,
                         has_suffix(name, "authorization") || has_suffix(name, "cookie"));
}

/* `--env HF_TOKEN X` or `('HF_TOKEN', 'X')`, from after the name and its quote. X may as well be
 * the next argument, so it is learned only by its look. After a mere word it is hidden only so. */
static const char *scan_after_gap(struct line_scan *scan, const struct scanned_name *name,
                                  const char *at)
{
    const char *value = skip(at, scan->end, at > name->end ? ", \t" : " \t");
    struct scanned_name next;
    read_name(&next, skip(value, scan->end, "\\'\""), scan->end);
    if (value == at || starts_with(next.text, "-") || starts_with(next.text, "value") ||
        (has_prefix(next.end, scan->end, "=") && variable_is_harmless(next.text)))
        return name->end;
    bool is_variable = strchr(name->text, '_') || (is_capitals(name->text) && is_command(scan));
    if (is_variable || (looks_generated(next.start, next.end) && !is_number(next.start, next.end)))
        return hide_labelled(scan, value, false, false);
    return name->end;
}

/* A host may be called "turkey-01", and pgstore's own messages name the file of its key. */
static bool is_host_or_file(const struct line_scan *scan, const struct scanned_name *name)
{
    bool numbered = isdigit((unsigned char)name->end[-1]) && strchr(name->text, '-') &&
                    !strchr(name->text, '_');
    bool in_path = name->start > scan->line->start && name->start[-1] == '/';
    return numbered || (in_path && scan->line->source == MASK_OWN) ||
           secrets_is_host(scan->marks->secrets, name->text, strlen(name->text));
}

/* Kubernetes gives a variable's name and its "value" as two fields, in JSON or YAML. */
static bool is_value_field(const struct line_scan *scan, const struct scanned_name *name)
{
    bool indented =
        name->start - scan->line->start >= 2 && has_prefix(name->start - 2, name->end, "  ");
    return streq(name->text, "value") && (scan->quote || indented);
}

static const char *scan_label(struct line_scan *scan, const struct scanned_name *name)
{
    const char *after = skip(name->end, scan->end, "\\'\"");
    const char *sign = skip(after, scan->end, " \t");
    bool has_sign = sign < scan->end && is_one_of(*sign, ":=");
    if (has_sign && is_value_field(scan, name))
        return hide_word(scan, skip(sign + 1, scan->end, " \t"), false, false);
    bool logs_in = !has_sign && streq(name->text, "login");
    if (!logs_in && (!variable_names_credential(name->text) || is_host_or_file(scan, name)))
        return name->end;
    if (has_sign)
        return scan_after_sign(scan, name, sign + 1);
    if (scan->line->source != MASK_OWN)
        hide_generated(scan, after, 2);
    if (scan->logs_in && streq(name->text, "password")) /* as in .netrc */
        return hide_labelled(scan, sign, true, false);
    return scan_after_gap(scan, name, after);
}

static const char *scan_name(struct line_scan *scan, const char *at)
{
    static const char nccl_report[] = " set by environment to ";
    struct scanned_name name;
    read_name(&name, at, scan->end);
    const char *after_login = *at == '-' ? scan_login_option(scan, &name) : NULL;
    if (after_login)
        return after_login;
    if (has_prefix(name.end, scan->end, "="))
        return scan_assignment(scan, &name);
    if (*at == '-')
        return scan_option(scan, &name);
    if (has_prefix(name.end, scan->end, nccl_report) && !variable_is_harmless(name.text)) {
        const char *value = name.end + strlen(nccl_report);
        marks_hide(scan->marks, value, scan->end, variable_names_credential(name.text));
        return scan->end;
    }
    if (streq(name.text, "Bearer") && has_prefix(name.end, scan->end, " "))
        return hide_labelled(scan, name.end + 1, true, false);
    if (streq(name.text, "setenv") && has_prefix(name.end, scan->end, " "))
        return scan_name_and_value(scan, name.end + 1);
    scan->logs_in |= streq(name.text, "sshpass") || streq(name.text, "login");
    return scan_label(scan, &name);
}

/* After "://". A password may hold a slash, but an @ after "host/" or "host:80/" is the path's. */
static void scan_url(struct line_scan *scan, const char *start)
{
    const char *colon = NULL, *sign = NULL;
    bool has_password = false;
    for (const char *at = start; at < scan->end && !is_blank(*at); at++) {
        if (has_prefix(at, scan->end, "://") || (*at == '/' && (sign || !has_password)))
            break;
        has_password |= colon && !isdigit((unsigned char)*at);
        colon = !colon && *at == ':' ? at : colon;
        sign = *at == '@' ? at : sign;
    }
    if (sign && colon && colon < sign && !mask_token_length(start, sign))
        marks_hide(scan->marks, colon + 1, sign, true);
    if (sign)
        marks_hide(scan->marks, start, sign, false);
}

/* After the colon of what may be user:password@host. */
static void scan_login(struct line_scan *scan, const char *start)
{
    const char *at = skip(start, scan->end, "0123456789");
    if (at > start && has_prefix(at, scan->end, "/")) /* a port */
        return;
    while (at < scan->end && !is_blank(*at) && !is_one_of(*at, ":@,"))
        at++;
    if (has_prefix(at, scan->end, "@") && !has_prefix(at, scan->end, "@sha256:"))
        marks_hide(scan->marks, start, at, true);
}

static const char *scan_punctuation(struct line_scan *scan, const char *at)
{
    bool after_name = at > scan->line->start && mask_is_name_character(at[-1]);
    if (has_prefix(at, scan->end, "://"))
        scan_url(scan, at + 3);
    else if (*at == ':' && after_name && scan->line->source != MASK_OWN)
        scan_login(scan, at + 1);
    else if (is_one_of(*at, "'\""))
        scan->quote = (char)(after_name || scan->quote == *at ? 0 : *at);
    else if (is_blank(*at))
        scan->quote = 0;
    return at + MAX_OF(mask_token_length(at, scan->end), 1);
}

struct open_value marks_scan_line(struct marks *marks, const struct mask_line *line)
{
    struct line_scan scan = {.marks = marks, .line = line, .end = line->end};
    for (const char *at = line->start; at < line->end;)
        at = mask_is_name_character(*at) ? scan_name(&scan, at) : scan_punctuation(&scan, at);
    return scan.open;
}
