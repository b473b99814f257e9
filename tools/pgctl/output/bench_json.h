/* The JSON file of nccl-tests' -J, version 3, with our own figures added under further keys. */
#pragma once

#include "tools/pgctl/lookup/run_source.h"
#include "tools/pgctl/output/bench_table.h"

/* Fails now if the file could not be written after the run. */
int bench_json_check(const char *path, struct error *err);
/* Like nccl-tests it overwrites nothing, and goes on to PATH.0, PATH.1 and so on. */
int bench_json_write(const char *path, const struct bench_table *table,
                     const struct run_source *source, struct error *err);
