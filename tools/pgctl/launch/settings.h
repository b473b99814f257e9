/* The site's settings for what is launched: the network's variables in the user's shell, then
 * --setup, then --env. */
#pragma once

#include "tools/pgctl/launch/internal.h"

/* Where `launch->settings` travels. It is an encoded script that needs the host's name in
 * $pgstore_host, and ends by becoming "$@". */
#define SETTINGS_VARIABLE "PGSTORE_LAUNCH_SETTINGS"

/* A script as one line of ASCII, for printf's %b. The caller frees it. */
char *settings_encode(const char *script);
/* Sets `launch->settings`, unless there are none, and has the mask learn their secrets. */
int launch_prepare_settings(struct launch *launch, const struct launch_order *order,
                            struct error *err);
/* For a command that inherits `variables`: adds the words, if any, that go before it. */
void launch_add_settings(const struct launch *launch, struct strings *argv,
                         struct strings *variables);
