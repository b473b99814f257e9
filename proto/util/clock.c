#include "proto/util/clock.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec;
}

int64_t clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

void clock_sleep(int64_t duration)
{
    int64_t until = clock_now() + duration;
    struct timespec wake = {.tv_sec = until / SECONDS(1), .tv_nsec = until % SECONDS(1)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL) == EINTR)
        continue;
}

int clock_poll_timeout(int64_t deadline)
{
    int64_t now = clock_now();
    if (deadline <= now)
        return 0;
    int64_t milliseconds = (deadline - now - 1) / MILLISECONDS(1) + 1;
    return milliseconds > INT_MAX ? INT_MAX : (int)milliseconds;
}

const char *clock_format(int64_t wall, char text[CLOCK_TEXT_SIZE])
{
    time_t seconds = wall / SECONDS(1);
    struct tm utc;
    size_t length = strftime(text, CLOCK_TEXT_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));
    snprintf(text + length, CLOCK_TEXT_SIZE - length, ".%03dZ",
             (int)(wall % SECONDS(1) / MILLISECONDS(1)));
    return text;
}

int64_t clock_parse(const char *text)
{
    struct tm utc = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &utc) : NULL;
    double seconds = rest ? (double)timegm(&utc) + (*rest == '.' ? strtod(rest, NULL) : 0) : 0;
    return seconds > 0 && seconds < to_seconds(INT64_MAX) - 1 ? from_seconds(seconds) : 0;
}
