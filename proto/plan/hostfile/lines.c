/* Splits text into lines, and sets comments apart: whether one is meant depends on the kind of
 * file. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

static bool starts_word(const char *line, const char *at)
{
    return at == line || isspace((unsigned char)at[-1]);
}

/* "Rack #,Host" and Slurm's "idle#" have none. */
static bool starts_comment(const char *line, const char *at)
{
    return starts_word(line, at) && !cell_is_failed_formula(at) &&
           ((at[0] == '#' && at[1] != ',' && at[1] != ';') || starts_with(at, "//"));
}

/* Open MPI's. After a delimiter, the mark may be a cell's text, unless it ends on its line. */
static bool is_block_comment(const char *line, const char *open)
{
    for (const char *at = open + 2; *at && *at != '\n'; at++)
        if (starts_with(at, "*/"))
            return true;
    const char *delimiter = line + strcspn(line, DELIMITERS "\n");
    return delimiter + strspn(delimiter, BLANKS) >= open;
}

/* Whether a line within a quoted cell looks like a row. In prose, a blank follows a comma. */
static bool holds_row(const char *cell, const char *end, char delimiter)
{
    const char *line = NULL;
    for (const char *at = cell; at < end; at++) {
        if (*at == '\n')
            line = at + 1;
        if (!line || *at != delimiter)
            continue;
        char *before = xstrndup(line, (size_t)(at - line));
        bool row = at[1] != ' ' || cell_is(before, CELL_SURE_HOST);
        free(before);
        if (row)
            return true;
        line = at + 1;
    }
    return false;
}

/* What follows the quoted cell at `open`, or NULL. A stray quote must not swallow rows. */
static char *find_quote_end(const char *line, char *open, struct error *err)
{
    char *end = open;
    while ((end = strchr(end + 1, '"')) && end[1] == '"')
        end++;
    if (!end) {
        error_set(err, "a quote is never closed");
        return NULL;
    }
    end++;
    bool several_lines = memchr(open, '\n', (size_t)(end - open)) != NULL;
    const char *fault = NULL;
    if (!strchr(several_lines ? DELIMITERS "\n" : DELIMITERS " \n", *end))
        fault = "is closed in the middle of a cell";
    else if (holds_row(open, end, *(open > line ? open - 1 : end)))
        fault = "runs over lines that look like rows";
    if (fault)
        error_set(err, "a quote %s; within a quoted cell, write \"\" for one", fault);
    return fault ? NULL : end;
}

static char *find_comment_end(char *open, struct error *err)
{
    char *close = strstr(open + 2, "*/");
    if (!close)
        error_set(err, "a comment is never closed");
    return close ? close + 2 : NULL;
}

/* Cuts the next line off `*rest`. A quoted cell or a block comment may run over several. */
static int take_line(struct host_parser *parser, char **rest, struct host_line *line)
{
    char *start = *rest, *at = start, *comment = NULL;
    bool in_cells = false; /* one mark was text, so the next are too */
    *line = (struct host_line){.number = ++parser->line};
    while (*at && *at != '\n' && comment != start) {
        if (!comment && starts_comment(start, at))
            comment = at;
        bool mark = !comment && !in_cells && starts_word(start, at) && starts_with(at, "/*");
        bool block = mark && is_block_comment(start, at);
        in_cells |= mark && !block;
        bool quote = *at == '"' && (at == start || strchr(",;\t", at[-1]));
        char *end = block   ? find_comment_end(at, parser->err)
                    : quote ? find_quote_end(start, at, parser->err)
                            : at + 1;
        if (!end)
            return -1;
        for (; at < end; at++) {
            parser->line += *at == '\n';
            line->long_comment |= block && *at == '\n';
            if (block || *at == '\n')
                *at = ' ';
        }
    }
    line->text = xstrndup(start, (size_t)((comment ? comment : at) - start));
    line->whole = xstrdup(strsep(rest, "\n"));
    return 0;
}

/* As in pdsh, it starts the line and has one word after it. Otherwise it is a comment. */
static char *included_path(const char *line)
{
    static const char directive[] = "#include";
    /* pdsh needs no blank before the path. */
    if (!starts_with(line, directive) ||
        fnmatch("#include@([sd]|[sd][ \t:.]*|:*)", line, FNM_EXTMATCH) == 0)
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

/* Every word must, since "@bob,gpu04" is a row. */
static bool instructs(const char *text)
{
    static const char separators[] = BLANKS DELIMITERS;
    bool any = false;
    for (; *(text += strspn(text, separators)); text += hostlist_span(text, separators)) {
        any = *text == '^' || *text == '@' ||
              (*text == '-' && (isalnum((unsigned char)text[1]) || strchr("^@[", text[1])));
        if (!any)
            break;
    }
    return any;
}

static void keep_or_free(struct host_parser *parser, struct host_lines *lines,
                         struct host_line *line)
{
    line->included = included_path(line->whole);
    line->instructs = line->included || instructs(line->text);
    if (line->included || !says_nothing(line->text)) {
        *ARRAY_PUSH(lines->at, lines->count) = *line;
    } else if (line->long_comment || !streq(line->whole, line->text)) {
        *ARRAY_PUSH(parser->comments.at, parser->comments.count) = *line;
    } else {
        free(line->whole);
        free(line->text);
    }
}

int host_lines_split(struct host_parser *parser, const char *text, struct host_lines *lines)
{
    char *clean = text_without_invisibles(text), *rest = clean;
    int status = 0;
    *lines = (struct host_lines){0};
    while (status == 0 && rest) {
        struct host_line line;
        if (lines->count + parser->comments.count >= MOST_HOST_ITEMS)
            status = error_set(parser->err, "more than %d lines", MOST_HOST_ITEMS);
        else if ((status = take_line(parser, &rest, &line)) == 0)
            keep_or_free(parser, lines, &line);
    }
    ARRAY_PUSH(lines->at, lines->count)->number = SIZE_MAX;
    lines->count--;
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
