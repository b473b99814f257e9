#include "proto/util/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#include "proto/util/units.h"
#include "proto/util/version.h"

enum {
    HELP_COLUMN = 30,
    HELP_WIDTH = 80
};

/* An option of some group, and the field that it sets. */
struct binding {
    const struct option_spec *spec;
    void *field;
    bool given;
};

struct option_parser {
    struct binding *bindings;
    size_t count;
    char *const *rest, *const *end; /* the arguments not read yet */
};

static int assign_text(const struct option_spec *spec, const char **field, const char *value,
                       struct error *err)
{
    const char *const *choice = spec->choices;
    while (choice && *choice && !streq(*choice, value))
        choice++;
    if (choice && !*choice)
        return error_unknown(err, "value", value, spec->choices, sizeof *choice);
    *field = value;
    return 0;
}

static int assign_int(const struct option_spec *spec, int *field, const char *value,
                      struct error *err)
{
    int64_t number;
    if (units_parse_integer(value, spec->min, spec->max ? spec->max : INT_MAX, &number, err) < 0)
        return -1;
    *field = (int)number;
    return 0;
}

static bool has_lone_m(const char *text)
{
    for (const char *at = text; (at = strpbrk(at, "mM")); at++)
        if (!isalpha((unsigned char)at[1]) && (at == text || !isalpha((unsigned char)at[-1])))
            return true;
    return false;
}

static int assign_duration(const struct option_spec *spec, int64_t *field, const char *value,
                           struct error *err)
{
    double bare;
    if (spec->needs_unit && units_parse_number(value, &bare, err) == 0)
        return error_set(err, "\"%s\" needs a unit, as in %gd, %gh or %gs", value, bare, bare,
                         bare);
    if (spec->needs_unit && has_lone_m(value))
        return error_set(err, "\"%s\" could mean minutes or months: write min, or d for days",
                         value);
    if (units_parse_duration(value, field, err) < 0)
        return -1;
    return spec->positive && *field == 0 ? error_set(err, "must be above 0") : 0;
}

static int assign(struct binding *binding, const char *value, struct error *err)
{
    if (binding->given && binding->spec->once)
        return error_set(err, "may be given only once");
    binding->given = true;
    switch (binding->spec->kind) {
    case OPTION_FLAG:
        *(bool *)binding->field = !streq(value, "0");
        return 0;
    case OPTION_TEXT:
        return assign_text(binding->spec, binding->field, value, err);
    case OPTION_TEXTS:
        strings_add(binding->field, value);
        return 0;
    case OPTION_INT:
        return assign_int(binding->spec, binding->field, value, err);
    case OPTION_BYTES:
        return units_parse_bytes(value, binding->field, err);
    case OPTION_DURATION:
        return assign_duration(binding->spec, binding->field, value, err);
    }
    return error_set(err, "has no known kind");
}

/* `attached` is the value written in the same argument, or NULL. */
static int take(struct option_parser *parser, struct binding *binding, const char *spelled,
                const char *attached, struct error *err)
{
    const struct option_spec *spec = binding->spec;
    if (spec->kind == OPTION_FLAG)
        return attached ? error_set(err, "%s takes no value", spelled) : assign(binding, "1", err);
    if (!attached &&
        (parser->rest == parser->end || (!spec->takes_flags && starts_with(*parser->rest, "--"))))
        return error_set(err, "%s needs %s", spelled, spec->argument ? spec->argument : "a value");
    const char *value = attached ? attached : *parser->rest++;
    if (!*value)
        return error_set(err, "%s is empty", spelled);
    return assign(binding, value, err) < 0 ? error_wrap(err, "%s", spelled) : 0;
}

static int refuse_option(const struct option_parser *parser, const char *spelled, struct error *err)
{
    struct strings names = {0};
    for (size_t i = 0; i < parser->count; i++)
        strings_addf(&names, "--%s", parser->bindings[i].spec->name);
    strings_add(&names, "--help");
    error_unknown(err, "option", spelled, names.at, sizeof *names.at);
    strings_free(&names);
    return -1;
}

static int parse_option(struct option_parser *parser, const char *argument, struct error *err)
{
    bool is_long = argument[1] == '-';
    size_t length = is_long ? strcspn(argument, "=") : 2;
    const char *attached = argument[length] ? argument + length + is_long : NULL;
    char spelled[128];
    text_copy(spelled, MIN_OF(sizeof spelled, length + 1), argument);

    for (size_t i = 0; i < parser->count; i++) {
        const struct option_spec *spec = parser->bindings[i].spec;
        if (is_long ? streq(spec->name, spelled + 2) : spec->letter == argument[1])
            return take(parser, &parser->bindings[i], spelled, attached, err);
    }
    return refuse_option(parser, is_long ? spelled : argument, err);
}

static int read_environment(struct option_parser *parser, struct error *err)
{
    for (size_t i = 0; i < parser->count; i++) {
        struct binding *binding = &parser->bindings[i];
        const char *variable = binding->spec->variable;
        const char *value = variable && !binding->given ? getenv(variable) : NULL;
        if (value && *value && assign(binding, value, err) < 0)
            return error_wrap(err, "%s", variable);
    }
    return 0;
}

/* Continues a line that has reached `indent`, breaking it between words. */
static void print_wrapped(FILE *out, const char *text, int indent)
{
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > HELP_WIDTH) {
            fprintf(out, "\n%*s", indent, "");
            column = indent;
        }
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        text += strspn(text, " ");
    }
    fputc('\n', out);
}

static void print_option(FILE *out, const struct option_spec *spec)
{
    int column = spec->letter ? fprintf(out, "  -%c, ", spec->letter) : fprintf(out, "  ");
    column += fprintf(out, "--%s", spec->name);
    if (spec->argument)
        column += fprintf(out, " %s", spec->argument);
    if (column + 2 > HELP_COLUMN) {
        fputc('\n', out);
        column = 0;
    }
    fprintf(out, "%*s", HELP_COLUMN - column, "");

    struct buf help = {0};
    buf_puts(&help, spec->help ? spec->help : "");
    if (spec->variable)
        buf_printf(&help, " [$%s]", spec->variable);
    print_wrapped(out, buf_text(&help), HELP_COLUMN);
    buf_free(&help);
}

static void print_help(const struct command_line *line, FILE *out)
{
    fprintf(out, "Usage: %s\n", line->usage);
    if (line->summary) {
        fputc('\n', out);
        print_wrapped(out, line->summary, 0);
    }
    const char *title = NULL;
    for (const struct option_group *group = line->groups; group && group->specs; group++) {
        if (!title || (group->title && !streq(title, group->title))) {
            title = group->title ? group->title : "Options";
            fprintf(out, "\n%s:\n", title);
        }
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            if (spec->help)
                print_option(out, spec);
    }
    if (line->epilogue)
        fprintf(out, "\n%s\n", line->epilogue);
}

static enum options_result parse_arguments(const struct command_line *line,
                                           struct option_parser *parser, struct strings *operands,
                                           struct error *err)
{
    size_t operand_count = 0;
    for (bool options_over = false; parser->rest < parser->end;) {
        const char *argument = *parser->rest++;
        if (options_over || argument[0] != '-' || !argument[1]) {
            if (!operands || ++operand_count > line->max_operands)
                return error_set(err, "unexpected argument \"%s\"; usage: %s", argument,
                                 line->usage);
            strings_add(operands, argument);
        } else if (streq(argument, "--")) {
            options_over = true;
        } else if (streq(argument, "--help") || streq(argument, "-h")) {
            print_help(line, stdout);
            return OPTIONS_ANSWERED;
        } else if (streq(argument, "--version")) {
            version_print(line->usage);
            return OPTIONS_ANSWERED;
        } else if (parse_option(parser, argument, err) < 0) {
            return OPTIONS_BAD;
        }
    }
    if (operand_count < line->min_operands)
        return error_set(err, "an argument is missing; usage: %s", line->usage);
    return read_environment(parser, err);
}

enum options_result options_parse(const struct command_line *line, int argc, char *const *argv,
                                  struct strings *operands, struct error *err)
{
    struct option_parser parser = {.rest = argv + (argc > 0), .end = argv + argc};
    for (const struct option_group *group = line->groups; group && group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            *ARRAY_PUSH(parser.bindings, parser.count) =
                (struct binding){.spec = spec, .field = (char *)group->target + spec->offset};
    enum options_result result = parse_arguments(line, &parser, operands, err);
    free(parser.bindings);
    return result;
}
