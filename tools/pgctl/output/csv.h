/* A table of the catalog as RFC 4180 CSV, with LF line ends. Numbers keep their precision, and
 * text can neither break a line nor run as a spreadsheet's formula. */
#pragma once

#include "proto/plan/catalog.h"

void csv_heading(struct buf *out, const struct table_spec *table);
/* A column that `data` lacks is looked for in `context`, which may be NULL. */
void csv_row(struct buf *out, const struct table_spec *table, const cJSON *data,
             const cJSON *context);
