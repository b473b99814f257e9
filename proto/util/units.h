/* Quantities as people write them. */
#pragma once

#include "proto/util/error.h"

enum {
    UNITS_TEXT_SIZE = 32
};

/* "4096", "8B", "1G", "1GiB", "1.5 g". Every prefix is a power of 1024, as in nccl-tests. */
int units_parse_bytes(const char *text, int64_t *bytes, struct error *err);
/* "30s", "250ms", "1.5 min", "2h", "7d", "1m30s". A bare number is seconds. */
int units_parse_duration(const char *text, int64_t *duration, struct error *err);
/* A whole number from `min` to `max`; "8e7" and "80_000_000" are whole. */
int units_parse_integer(const char *text, int64_t min, int64_t max, int64_t *value,
                        struct error *err);
int units_parse_number(const char *text, double *value, struct error *err);

/* "600 KiB"; "1.5 s". Both return `text`. */
const char *units_format_bytes(int64_t bytes, char text[UNITS_TEXT_SIZE]);
const char *units_format_duration(int64_t duration, char text[UNITS_TEXT_SIZE]);
