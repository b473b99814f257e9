/* summary.md: a result to paste into a ticket. */
#pragma once

#include "proto/model/result.h"

void markdown_render(struct buf *out, const struct result *result);
