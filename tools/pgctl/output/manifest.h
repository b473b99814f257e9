/* manifest.txt: what ran where, with which software and settings, one NAME=VALUE a line. */
#pragma once

#include "proto/util/json.h"

void manifest_render(struct buf *out, const cJSON *result);
