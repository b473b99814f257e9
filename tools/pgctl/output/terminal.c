#include "tools/pgctl/output/terminal.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/units.h"

enum {
    NARROWEST_LINE = 12,
};

struct terminal terminal_open(int fd)
{
    struct terminal terminal = {.width = 80, .height = 24};
    terminal.live = isatty(fd) && !streq(getenv("TERM"), "dumb");
    const char *no_color = getenv("NO_COLOR");
    terminal.color = terminal.live && !(no_color && *no_color);

    struct winsize size;
    const char *variable = getenv("COLUMNS");
    int64_t columns;
    struct error ignored;
    if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) {
        terminal.width = MAX_OF(size.ws_col, 20);
        terminal.height = size.ws_row;
    } else if (variable && units_parse_integer(variable, 20, 10000, &columns, &ignored) == 0) {
        terminal.width = (size_t)columns;
    }
    return terminal;
}

enum style terminal_style_of(const char *word)
{
    static const enum style styles[] = {
        [TONE_NEUTRAL] = STYLE_PLAIN,     [TONE_GOOD] = STYLE_GOOD,
        [TONE_DOUBTFUL] = STYLE_DOUBTFUL, [TONE_BAD] = STYLE_BAD,
        [TONE_ACTIVE] = STYLE_ACTIVE,
    };
    return styles[describe_tone(word)];
}

static bool starts_character(char byte)
{
    return ((unsigned char)byte & 0xc0) != 0x80;
}

static size_t count_characters(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += starts_character(text[i]);
    return count;
}

/* The length in bytes of the first `count` characters. */
static size_t skip_characters(const char *text, size_t count)
{
    size_t length = 0;
    for (; text[length]; length++)
        if (starts_character(text[length]) && count-- == 0)
            break;
    return length;
}

static char *printable(const char *text)
{
    struct buf out = {0};
    text_append_printable(&out, text, strlen(text));
    return buf_take(&out);
}

size_t terminal_text_width(const char *text)
{
    char *shown = printable(text);
    size_t width = count_characters(shown, strlen(shown));
    free(shown);
    return width;
}

size_t terminal_write_cut(struct terminal *terminal, enum style style, const char *text,
                          size_t width)
{
    static const char *const codes[] = {
        [STYLE_BOLD] = "1",        [STYLE_DIM] = "2",    [STYLE_GOOD] = "1;32",
        [STYLE_DOUBTFUL] = "1;33", [STYLE_BAD] = "1;31", [STYLE_ACTIVE] = "1;36",
    };
    bool styled = terminal->color && style != STYLE_PLAIN && *text;
    char *shown = printable(text);
    size_t needed = count_characters(shown, strlen(shown));
    if (styled)
        buf_printf(&terminal->text, "\033[%sm", codes[style]);
    if (needed <= width) {
        buf_puts(&terminal->text, shown);
    } else {
        size_t dots = MIN_OF(width, 3);
        buf_append(&terminal->text, shown, skip_characters(shown, width - dots));
        buf_append(&terminal->text, "...", dots);
    }
    if (styled)
        buf_puts(&terminal->text, "\033[0m");
    free(shown);
    return MIN_OF(needed, width);
}

void terminal_write_ends(struct terminal *terminal, const char *text, size_t width)
{
    char *shown = printable(text);
    size_t needed = count_characters(shown, strlen(shown));
    size_t tail = needed > width ? width / 2 : 0;
    terminal_write_cut(terminal, STYLE_PLAIN, text, width - tail);
    buf_puts(&terminal->text, shown + skip_characters(shown, needed - tail));
    free(shown);
}

void terminal_write(struct terminal *terminal, enum style style, const char *text)
{
    terminal_write_cut(terminal, style, text, SIZE_MAX);
}

void terminal_pad(struct terminal *terminal, size_t count)
{
    buf_printf(&terminal->text, "%*s", (int)count, "");
}

void terminal_newline(struct terminal *terminal)
{
    struct buf *text = &terminal->text;
    while (text->length > 0 && text->data[text->length - 1] == ' ')
        text->length--;
    buf_puts(text, "\n");
}

void terminal_heading(struct terminal *terminal, const char *text)
{
    if (terminal->text.length > 0)
        terminal_newline(terminal);
    terminal_write_cut(terminal, STYLE_BOLD, text, terminal->width);
    terminal_newline(terminal);
}

size_t terminal_column(const struct terminal *terminal)
{
    const char *text = buf_text(&terminal->text);
    const char *newline = memrchr(text, '\n', terminal->text.length);
    size_t column = 0;
    bool in_style = false;
    for (const char *at = newline ? newline + 1 : text; *at; at++) {
        in_style |= *at == '\033';
        column += !in_style && starts_character(*at);
        in_style &= *at != 'm';
    }
    return column;
}

/* How much of `text` goes on a line with `room` columns: up to a space or a host list's comma. */
static size_t line_length(const char *text, size_t room)
{
    size_t fits = skip_characters(text, room);
    if (!text[fits])
        return fits;
    for (size_t at = fits; at > 0; at--)
        if (text[at] == ' ' || text[at - 1] == ',')
            return at;
    return fits;
}

char *terminal_take_line(const char **text, size_t room)
{
    size_t length = line_length(*text, MAX_OF(room, 1));
    char *line = xstrndup(*text, length);
    *text += length + strspn(*text + length, " ");
    return line;
}

void terminal_wrap(struct terminal *terminal, size_t indent, const char *text)
{
    char *shown = printable(text);
    const char *rest = shown;
    for (size_t column = terminal_column(terminal);; column = indent) {
        size_t room = terminal->width - MIN_OF(column, terminal->width);
        char *line = terminal_take_line(&rest, MAX_OF(room, NARROWEST_LINE));
        buf_puts(&terminal->text, line);
        free(line);
        terminal_newline(terminal);
        if (!*rest)
            break;
        terminal_pad(terminal, indent);
    }
    free(shown);
}
