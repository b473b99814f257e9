#include "proto/util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/util/clock.h"
#include "proto/util/mask.h"

enum {
    THROTTLE_BURST = 20
};

static const char *program_name = "pgstore";
static bool stamp_lines;

void log_init(const char *program, bool timestamps)
{
    program_name = program;
    stamp_lines = timestamps;
}

__attribute__((format(printf, 2, 0))) static void emit(const char *level, const char *format,
                                                       va_list arguments)
{
    int saved_errno = errno;
    char message[4096], stamp[CLOCK_TEXT_SIZE];
    vsnprintf(message, sizeof message, format, arguments);

    struct buf line = {0}, masked = {0};
    mask_message(message, &masked);
    if (stamp_lines)
        buf_printf(&line, "%s ", clock_format(clock_wall(), stamp));
    buf_printf(&line, "%s: %s", program_name, level);
    text_append_printable(&line, buf_text(&masked), masked.length);
    buf_puts(&line, "\n");
    fputs(line.data, stderr); /* in one write, so that processes do not interleave */
    buf_free(&line);
    buf_free(&masked);
    errno = saved_errno;
}

void log_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit("", format, arguments);
    va_end(arguments);
}

void log_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit("warning: ", format, arguments);
    va_end(arguments);
}

void log_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit("error: ", format, arguments);
    va_end(arguments);
}

void log_throttled(struct log_throttle *throttle, const char *format, ...)
{
    int64_t now = clock_now();
    if (now - throttle->window_start >= SECONDS(1)) {
        if (throttle->dropped)
            log_warn("%u more such lines were left out", throttle->dropped);
        *throttle = (struct log_throttle){.window_start = now};
    }
    if (throttle->printed == THROTTLE_BURST) {
        throttle->dropped++;
        return;
    }
    throttle->printed++;
    va_list arguments;
    va_start(arguments, format);
    emit("warning: ", format, arguments);
    va_end(arguments);
}
