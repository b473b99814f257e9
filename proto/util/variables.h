/* What a name says about its value. */
#pragma once

#include "proto/util/base.h"

/* Those that a plan may set. Ends with NULL. */
extern const char *const tuning_variables[];

/* Whether it is, by its exact name, an environment variable whose value may be recorded. */
bool variable_is_harmless(const char *name);
/* Likewise for a name that stands before = and is no variable, such as one of ssh's options. */
bool variable_is_known_field(const char *name);
/* Likewise for a long option, with its dashes, such as --gres. */
bool variable_is_launcher_option(const char *name);
/* Likewise for a field of a log line, such as msg= or errno=. */
bool variable_is_log_field(const char *name);
/* Whether a variable or an option is called like a token or a password. This only ever hides more:
 * a name is not harmless for failing it. */
bool variable_names_credential(const char *name);
