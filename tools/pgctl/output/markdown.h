/* summary.md: a result to paste into a ticket. */
#pragma once

#include "proto/util/json.h"

void markdown_render(struct buf *out, const cJSON *result);
