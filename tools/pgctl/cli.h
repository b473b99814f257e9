/* How every command starts and ends. */
#pragma once

#include "proto/model/result.h"
#include "proto/util/options.h"

/* False when the command is over, having printed its help or an error: return `*status`. */
bool cli_parse(const struct command_line *line, int argc, char **argv, struct strings *operands,
               int *status);
/* NULL if there are fewer. */
const char *cli_operand(const struct strings *operands, size_t index);
/* Prints the error and returns `status`. */
int cli_fail(int status, const struct error *err);
/* Both write to standard output. The first also empties the buffer. */
void cli_print(struct buf *text);
void cli_print_json(const cJSON *document);
/* `pgctl status NAME --watch FLAG...`, quoted for a shell. */
void cli_append_follow_command(struct buf *out, const char *name, const struct strings *flags);
/* For output that has no room to say that a table is not whole. */
void cli_warn_of_omissions(const struct result *result);

/* With --json there is always a document: for an error, an inconclusive result that says why. */
int cli_fail_result(int status, const struct error *err, bool json);
/* cli_parse for the commands whose --json prints a result. */
bool cli_parse_result(const struct command_line *line, int argc, char **argv,
                      struct strings *operands, int *status);
