/* manifest.txt: what ran where, with which software and settings, one NAME=VALUE a line. */
#pragma once

#include "proto/model/result.h"

void manifest_render(struct buf *out, const struct result *result);
