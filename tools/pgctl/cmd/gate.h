/* For a command that will call gate_command much later. */
#pragma once

#include "proto/util/text.h"

/* Whether these would be good usage, with the command's name first. If not, it prints why. */
bool gate_takes(const struct strings *arguments);
