/* Tells the prose above a table from hosts. A title is dropped, so any doubt counts against it. */
#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

bool host_line_has_several_words(const char *text)
{
    text += strspn(text, BLANKS DELIMITERS "\"");
    return cell_kinds(text + hostlist_span(text, BLANKS DELIMITERS "\"")) != 0;
}

bool host_lines_start_with_words(const struct host_lines *lines, bool tabular)
{
    const char *first = lines->at[0].text + strspn(lines->at[0].text, BLANKS "\"");
    if (lines->count < 2 || !cell_is(first, CELL_WORD) ||
        (!tabular && !isupper((unsigned char)*first)))
        return false;
    /* Over several columns, "Serial #  Host" has no comment. */
    bool cut = !streq(lines->at[0].text, lines->at[0].whole) &&
               host_line_has_several_words(lines->at[1].text);
    /* "Instance" over gpu01, but not "Login" over Gpu01. */
    bool stands_out =
        isupper((unsigned char)*first) &&
        !isupper((unsigned char)lines->at[1].text[strspn(lines->at[1].text, BLANKS "\"")]);
    if (!host_line_has_several_words(first) && !cut && !stands_out)
        return false;
    for (size_t i = 1; i < lines->count; i++)
        if (!lines->at[i].instructs && !(cell_kinds(lines->at[i].text) & CELL_SURE_HOST))
            return false;
    return true;
}

bool host_line_is_title_row(const struct host_line *line)
{
    const char *rest = line->text + hostlist_span(line->text, DELIMITERS);
    unsigned kinds = cell_kinds(line->text);
    return *rest && !cell_kinds(rest) && !(kinds & CELL_SURE_HOST) &&
           memchr(line->text, ' ', (size_t)(rest - line->text)) &&
           !islower((unsigned char)line->text[line->text[0] == '"']);
}

static bool has_cell_of_hosts(const char *text)
{
    bool found = false;
    while (!found && *text) {
        char *cell = xstrndup(text, hostlist_span(text, DELIMITERS));
        unsigned kinds = cell_kinds(cell);
        found = kinds & CELL_SURE_HOST && (kinds & CELL_STATE || !(kinds & CELL_WORD));
        text += strlen(cell);
        text += *text != '\0';
        free(cell);
    }
    return found;
}

bool host_line_is_title(const struct host_line *line)
{
    const char *text = line->text + strspn(line->text, BLANKS DELIMITERS "\"");
    const char *rest = text + hostlist_span(text, DELIMITERS);
    bool lower = islower((unsigned char)*text), padded = *rest && !cell_kinds(rest);
    unsigned first = cell_first_kind(text);
    if (line->instructs || strchr(text, '=') || has_cell_of_hosts(text) ||
        (first & CELL_ANY_HOST && !host_line_has_several_words(text)))
        return false;
    if (first & CELL_SURE_HOST)
        return padded && !lower && first == CELL_NAME; /* "H100 inventory,," */
    return padded || !lower || cell_kinds(text) & CELL_OTHER;
}
