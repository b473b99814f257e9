/* The wrapper's folder of NCCL logs. It passes on what the user asked NCCL to print, and keeps the
 * folder small. */
#pragma once

#include "proto/util/buf.h"
#include "worker/watch/job_environment.h"

struct log_relay;

/* `folder` is borrowed. */
NEVER_NULL struct log_relay *log_relay_create(const char *folder, enum asked_level asked);
/* Removes the folder. */
void log_relay_destroy(struct log_relay *relay);
/* Appends what NCCL would have printed on standard output, until `out` holds about `limit` bytes.
 */
void log_relay_poll(struct log_relay *relay, struct buf *out, size_t limit, int64_t now);
