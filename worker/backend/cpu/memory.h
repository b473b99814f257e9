/* "Device" memory, and the work on it that streams do. */
#pragma once

#include "worker/backend/backend.h"

void *cpu_allocate(size_t bytes, bool shareable, struct error *err);
void cpu_release(void *memory);
/* For memory from elsewhere. The second waits for all streams. */
void cpu_add_device_memory(const void *memory, size_t bytes);
void cpu_remove_device_memory(const void *memory);
int cpu_copy(void *to, const void *from, size_t bytes, struct stream *stream, struct error *err);
int cpu_set(void *memory, int byte, size_t bytes, struct stream *stream, struct error *err);
int cpu_fill(void *memory, size_t count, const struct pattern *pattern, struct stream *stream,
             struct error *err);
int cpu_verify(const void *memory, size_t count, const struct pattern *pattern,
               struct mismatches *found, struct stream *stream, struct error *err);
int cpu_flip_bit(void *memory, size_t bit, struct stream *stream, struct error *err);
int cpu_spin(int64_t duration, struct stream *stream, struct error *err);
