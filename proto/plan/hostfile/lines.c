/* Splits text into lines, and drops those that say nothing about hosts. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

/* Byte-order marks come with `cat`, the odd spaces with pasted text. */
static char *without_invisibles(const char *text)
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

static bool starts_word(const char *line, const char *at)
{
    return at == line || isspace((unsigned char)at[-1]);
}

/* "Rack #,Host" and Slurm's "idle#" have none. */
static bool starts_comment(const char *line, const char *at)
{
    return starts_word(line, at) &&
           ((at[0] == '#' && at[1] != ',' && at[1] != ';') || starts_with(at, "//"));
}

/* The end of the quoted cell or Open MPI's block comment at `at`; `at` if there is neither, and
 * NULL if it has no end. */
static char *find_enclosed_end(const char *line, char *at)
{
    if (starts_word(line, at) && starts_with(at, "/*")) {
        char *close = strstr(at + 2, "*/");
        return close ? close + 2 : NULL;
    }
    if (*at != '"' || (at != line && !strchr(",;\t", at[-1])))
        return at;
    while ((at = strchr(at + 1, '"')) && at[1] == '"')
        at++;
    return at ? at + 1 : NULL;
}

/* Cuts the next line off `*rest`. A quoted cell may run over several. */
static int take_line(struct host_parser *parser, char **rest, struct host_line *line)
{
    char *start = *rest, *at = start;
    *line = (struct host_line){.number = ++parser->line};
    while (*at && *at != '\n' && !starts_comment(start, at)) {
        char *end = find_enclosed_end(start, at);
        if (!end) {
            error_set(parser->err, "a %s is never closed", *at == '"' ? "quote" : "comment");
            return -1;
        }
        if (end == at)
            at++;
        for (bool comment = *at == '/'; at < end; at++) {
            parser->line += *at == '\n';
            if (comment || *at == '\n')
                *at = ' ';
        }
    }
    line->text = xstrndup(start, (size_t)(at - start));
    line->whole = xstrdup(strsep(rest, "\n"));
    return 0;
}

/* As in pdsh, it starts the line and has one word after it. Otherwise it is a comment. */
static char *included_path(const char *line)
{
    static const char directive[] = "#include";
    if (!starts_with(line, directive) || !isblank((unsigned char)line[strlen(directive)]))
        return NULL;
    const char *path = line + strlen(directive);
    path += strspn(path, BLANKS);
    size_t length = strcspn(path, BLANKS);
    const char *after = path + length + strspn(path + length, BLANKS);
    if (length == 0 || (*after && *after != '#'))
        return NULL;
    bool quoted = length > 2 && strchr("\"<", *path) && strchr("\">", path[length - 1]);
    return quoted ? xstrndup(path + 1, length - 2) : xstrndup(path, length);
}

static bool says_nothing(const char *text)
{
    static const char *const patterns[] = {
        "[A-Z][a-z][a-z] [A-Z][a-z][a-z] [ 0-9][0-9] [0-9][0-9]:[0-9][0-9]:*", /* sinfo -l */
        "CLUSTER: *",                                                          /* sinfo -M */
        "[Ss][Ee][Pp]=?*",                                                     /* for Excel */
        "\"[Ss][Ee][Pp]=?\"*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    /* Empty rows, and the rules that tables are drawn with. */
    size_t filler = strspn(text, BLANKS ",;|\"-=+:");
    return !text[filler] && !host_name_is_address(text);
}

static bool instructs(const char *text)
{
    text += strspn(text, BLANKS);
    return *text == '^' || *text == '@' ||
           (*text == '-' && (isalnum((unsigned char)text[1]) || strchr("^@[", text[1])));
}

static void keep_or_free(struct host_lines *lines, struct host_line *line)
{
    char *path = included_path(line->whole);
    line->instructs = path || instructs(line->text);
    if (path || !says_nothing(line->text)) {
        line->included = path;
        *ARRAY_PUSH(lines->at, lines->count) = *line;
        return;
    }
    free(line->whole);
    free(line->text);
}

int host_lines_split(struct host_parser *parser, const char *text, struct host_lines *lines)
{
    char *clean = without_invisibles(text), *rest = clean;
    int status = 0;
    *lines = (struct host_lines){0};
    while (status == 0 && rest) {
        struct host_line line;
        if (lines->count >= MOST_HOST_ITEMS)
            status = error_set(parser->err, "more than %d lines", MOST_HOST_ITEMS);
        else if ((status = take_line(parser, &rest, &line)) == 0)
            keep_or_free(lines, &line);
    }
    free(clean);
    return status;
}

void host_lines_free(struct host_lines *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        free(lines->at[i].whole);
        free(lines->at[i].text);
        free(lines->at[i].included);
    }
    free(lines->at);
}
