/* Copies whose arrival is checked. */
#pragma once

#include "worker/probes/gpu/meter.h"

/* One lap, in which `traffic` bytes count as moved. */
int timed_copy(struct meter *meter, struct tally *tally, void *to, const void *from, double traffic,
               struct error *err);
/* Copies from `from`, which holds `pattern`, to the device's memory at `to` again and again, and
 * checks what arrives each time. */
int timed_copy_repeat(struct meter *meter, struct tally *tally, void *to, const void *from,
                      struct word_pattern pattern, double traffic, int64_t duration,
                      struct error *err);
