#include "tools/pgctl/cli.h"

#include "proto/model/verdict.h"
#include "proto/report/omissions.h"
#include "proto/util/log.h"
#include "proto/util/mask.h"

int cli_fail(int status, const struct error *err)
{
    log_error("%s", err->text);
    return status;
}

void cli_print(struct buf *text)
{
    fwrite(buf_text(text), 1, text->length, stdout);
    fflush(stdout);
    buf_free(text);
}

void cli_print_json(const cJSON *document)
{
    struct buf text = {0};
    json_print_indented(&text, document);
    buf_puts(&text, "\n");
    cli_print(&text);
}

void cli_append_follow_command(struct buf *out, const char *name, const struct strings *flags)
{
    buf_puts(out, "pgctl status ");
    text_append_shell_word(out, name);
    buf_puts(out, " --watch");
    for (size_t i = 0; i < flags->count; i++) {
        buf_puts(out, " ");
        text_append_shell_word(out, flags->at[i]);
    }
}

void cli_warn_of_omissions(const struct result *result)
{
    struct strings omissions = {0};
    omissions_list(result, &omissions);
    for (size_t i = 0; i < omissions.count; i++)
        log_warn("%s", omissions.at[i]);
    strings_free(&omissions);
}

int cli_fail_result(int status, const struct error *err, bool json)
{
    if (json) {
        struct result result = {.state = RESULT_DONE};
        struct buf reason = {0};
        mask_message(err->text, &reason);
        verdict_decide(&result, buf_text(&reason));
        buf_free(&reason);
        cJSON *document = result_to_json(&result);
        cli_print_json(document);
        cJSON_Delete(document);
        result_free(&result);
    }
    return cli_fail(status, err);
}

static bool parse(const struct command_line *line, int argc, char **argv, struct strings *operands,
                  bool json, int *status)
{
    struct error err;
    enum options_result result = options_parse(line, argc, argv, operands, &err);
    *status = result == OPTIONS_BAD ? cli_fail_result(EXIT_USAGE, &err, json) : EXIT_PASS;
    if (result != OPTIONS_PARSED && operands)
        strings_free(operands);
    return result == OPTIONS_PARSED;
}

bool cli_parse(const struct command_line *line, int argc, char **argv, struct strings *operands,
               int *status)
{
    return parse(line, argc, argv, operands, false, status);
}

bool cli_parse_result(const struct command_line *line, int argc, char **argv,
                      struct strings *operands, int *status)
{
    /* Parsing may fail before it gets as far as --json. */
    bool json = false;
    for (int i = 1; i < argc; i++)
        json |= streq(argv[i], "--json");
    return parse(line, argc, argv, operands, json, status);
}

const char *cli_operand(const struct strings *operands, size_t index)
{
    return index < operands->count ? operands->at[index] : NULL;
}
