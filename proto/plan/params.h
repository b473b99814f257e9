/* A probe's parameters, from what people write to base units. */
#pragma once

#include "proto/plan/catalog.h"

/* NULL if `given` is not of that kind, or is out of range. */
cJSON *param_resolve(const struct param_spec *spec, const cJSON *given, struct error *err);

/* Resolves the fields of `given` (which may be NULL) and fills in the rest. Fields named in
 * `others` are not parameters and are passed over. On failure `*culprit` is the field at fault,
 * if one is. */
cJSON *params_resolve(const struct probe_spec *probe, const cJSON *given, const char *const *others,
                      const cJSON **culprit, struct error *err);
