/* Lines on standard error, safe from any thread. Control characters are escaped, so text from a
 * peer cannot drive the terminal or forge a line, and credentials that a line quotes are hidden. */
#pragma once

#include "proto/util/base.h"

/* Services stamp their lines with the time; a command-line tool does not. */
void log_init(const char *program, bool timestamps);
void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warn(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

/* For warnings that a peer can provoke at will: a burst each second, then a count of the rest. */
struct log_throttle {
    int64_t window_start;
    unsigned printed, dropped;
};
void log_throttled(struct log_throttle *throttle, const char *format, ...) PRINTF_LIKE(2);
