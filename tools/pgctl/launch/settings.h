/* The site's settings for what is launched: the network's variables in the user's shell, then
 * --setup, then --env. */
#pragma once

#include "tools/pgctl/launch/internal.h"

/* Where `launch->settings` travels, on its way to a launcher's task or to ssh. */
#define SETTINGS_VARIABLE "PGSTORE_LAUNCH_SETTINGS"

/* Shell code that applies them, from $pgstore_settings, and then becomes "$@". It needs the host's
 * name in $pgstore_host. */
#define APPLY_SETTINGS "eval \"$(printf %b \"$pgstore_settings\")\""

/* Sets `launch->settings`, unless there are none, and has the mask learn their secrets. */
int launch_prepare_settings(struct launch *launch, const struct launch_order *order,
                            struct error *err);
/* For a command that inherits `variables`: adds the words, if any, that go before it. */
void launch_add_settings(const struct launch *launch, struct strings *argv,
                         struct strings *variables);
