/* Tells the prose above a table from hosts. A title is dropped, so any doubt counts against it. */
#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

bool host_lines_start_with_words(const struct host_lines *lines, bool tabular)
{
    const char *first = lines->at[0].text + strspn(lines->at[0].text, BLANKS "\"");
    size_t word = strcspn(first, BLANKS ",;|\"");
    if (lines->count < 2 || !cell_is(first, CELL_WORD) || !cell_kinds(first + word) ||
        (!tabular && !isupper((unsigned char)*first)))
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
    if (line->instructs || strchr(text, '=') || first == CELL_ADDRESS ||
        (lower && first == CELL_NAME))
        return false;
    /* A spreadsheet's row with one cell filled. */
    if (padded)
        return true;
    return !has_cell_of_hosts(text) && (!lower || cell_kinds(text) & CELL_OTHER);
}
