/* Times and durations are int64_t nanoseconds. A deadline is a time on the monotonic clock. */
#pragma once

#include <stdint.h>

#define MICROSECONDS(n) ((int64_t)(n)*1000)
#define MILLISECONDS(n) ((int64_t)(n)*1000000)
#define SECONDS(n) ((int64_t)(n)*1000000000)
#define DAYS(n) (SECONDS(n) * 86400)

enum {
    CLOCK_TEXT_SIZE = 32
};

int64_t clock_now(void);
/* Since the epoch; for labels, never for measuring. */
int64_t clock_wall(void);
void clock_sleep(int64_t duration);
/* What is left until `deadline`, rounded up, as poll(2) wants it; 0 once it has passed. */
int clock_poll_timeout(int64_t deadline);
/* "2027-01-04T10:15:00.123Z" */
const char *clock_format(int64_t wall, char text[CLOCK_TEXT_SIZE]);
/* The reverse; 0 for any other text, or NULL. */
int64_t clock_parse(const char *text);

static inline double to_seconds(int64_t duration)
{
    return (double)duration / 1e9;
}

static inline double to_microseconds(int64_t duration)
{
    return (double)duration / 1e3;
}

static inline int64_t from_seconds(double seconds)
{
    return (int64_t)(seconds * 1e9 + 0.5);
}
