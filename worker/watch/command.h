/* The watcher's view of the command that its wrapper runs. It goes on without that wrapper. */
#pragma once

#include "worker/watch/local_job.h"

#define COMMAND_STOP_GRACE SECONDS(5)

struct wrapped_command;

/* Fills in the job's heading from the wrapper's "command" message. Both are borrowed. */
NEVER_NULL struct wrapped_command *command_create(struct local_job *job, const cJSON *orders);
void command_destroy(struct wrapped_command *command);

void command_signalled(struct wrapped_command *command);
void command_ended(struct wrapped_command *command, int exit_status);
void command_lost_wrapper(struct wrapped_command *command, int64_t now);

/* Takes the mapping over. */
void command_take_board(struct wrapped_command *command, const struct handed_board *handed,
                        struct process_tree *tree, int64_t now);
/* Also prints the job's new notices. */
void command_poll(struct wrapped_command *command, struct process_tree *tree, int64_t now);

/* Only with --on-hang stop, and once. */
bool command_may_stop(const struct wrapped_command *command);
/* Asks it and its descendants to end, and kills those that are left after the grace. */
void command_stop(struct wrapped_command *command, struct process_tree *tree, int64_t now);
/* It has ended, and so has all that was to be stopped. */
bool command_is_over(const struct wrapped_command *command);
