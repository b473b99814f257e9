#include "proto/util/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/util/clock.h"

/* JSON keeps every digit of a whole number below this. */
static const double largest_size = 1e15;
static const double longest_duration = 100 * 365 * 86400e9;

struct unit_suffix {
    const char *spellings; /* separated by spaces */
    double scale;
};

static const struct unit_suffix size_units[] = {
    {"b byte bytes", 1},     {"k kb ki kib", 0x1p10}, {"m mb mi mib", 0x1p20},
    {"g gb gi gib", 0x1p30}, {"t tb ti tib", 0x1p40}, {0},
};

static const struct unit_suffix time_units[] = {
    {"ns", 1},
    {"us µs μs", 1e3},
    {"ms msec", 1e6},
    {"s sec secs second seconds", 1e9},
    {"m min mins minute minutes", 60e9},
    {"h hr hrs hour hours", 3600e9},
    {"d day days", 86400e9},
    {"w week weeks", 7 * 86400e9},
    {0},
};

static void skip_blanks(const char **text)
{
    while (isspace((unsigned char)**text) || starts_with(*text, "\xc2\xa0"))
        *text += isspace((unsigned char)**text) ? 1 : 2;
}

/* Decimal only: strtod alone would also take "inf", "nan" and hexadecimal. */
static bool read_number(const char **text, double *value)
{
    char plain[64];
    size_t length = 0;
    skip_blanks(text);
    const char *at = *text;
    for (; length + 1 < sizeof plain && *at; at++) {
        bool between_digits =
            length > 0 && isdigit((unsigned char)at[-1]) && isdigit((unsigned char)at[1]);
        if (*at == '_' && between_digits)
            continue;
        if (!strchr("0123456789.+-eE", *at))
            break;
        plain[length++] = *at;
    }
    plain[length] = '\0';
    char *end;
    *value = strtod(plain, &end);
    *text = at;
    skip_blanks(text);
    return length > 0 && *end == '\0' && isfinite(*value);
}

static const struct unit_suffix *read_unit(const char **text, const struct unit_suffix *units)
{
    size_t length = strcspn(*text, "0123456789. \t\r\n");
    for (const struct unit_suffix *unit = units; length > 0 && unit->spellings; unit++) {
        for (const char *word = unit->spellings; *word; word += strspn(word, " ")) {
            size_t word_length = strcspn(word, " ");
            if (word_length == length && strncasecmp(word, *text, length) == 0) {
                *text += length;
                skip_blanks(text);
                return unit;
            }
            word += word_length;
        }
    }
    return NULL;
}

static int refuse(const char *text, const char *expected, struct error *err)
{
    if (strchr(text, ','))
        return error_set(err, "\"%s\" is ambiguous: write numbers without a comma", text);
    return error_set(err, "\"%s\" is not %s", text, expected);
}

int units_parse_number(const char *text, double *value, struct error *err)
{
    const char *at = text;
    return read_number(&at, value) && !*at ? 0 : refuse(text, "a number", err);
}

int units_parse_integer(const char *text, int64_t min, int64_t max, int64_t *value,
                        struct error *err)
{
    const char *at = text;
    double number;
    if (!read_number(&at, &number) || *at || number != trunc(number))
        return refuse(text, "a whole number", err);
    if (number < (double)min)
        return error_set(err, "%s is below the minimum of %" PRId64, text, min);
    if (number > (double)max)
        return error_set(err, "%s is above the maximum of %" PRId64, text, max);
    if (fabs(number) >= 0x1p53)
        return error_set(err, "%s has too many digits", text);
    *value = (int64_t)number;
    return 0;
}

int units_parse_bytes(const char *text, int64_t *bytes, struct error *err)
{
    const char *at = text;
    const struct unit_suffix *unit = size_units;
    double number;
    if (!read_number(&at, &number) || number < 0 || (*at && !(unit = read_unit(&at, size_units))) ||
        *at)
        return refuse(text, "a size such as 4096, 16M or 1.5GiB", err);
    if (unit == size_units && number != trunc(number))
        return error_set(err, "\"%s\" is not a whole number of bytes", text);
    if (number * unit->scale >= largest_size)
        return error_set(err, "\"%s\" is too large", text);
    *bytes = (int64_t)(number * unit->scale);
    return 0;
}

int units_parse_duration(const char *text, int64_t *duration, struct error *err)
{
    static const char expected[] = "a duration such as 30s, 250ms or 5min";
    const char *at = text;
    double total = 0, number;
    for (bool first = true; first || *at; first = false) {
        const struct unit_suffix *unit = NULL;
        if (!read_number(&at, &number) || number < 0)
            return refuse(text, expected, err);
        bool bare = first && !*at;
        if (!bare && !(unit = read_unit(&at, time_units)))
            return refuse(text, expected, err);
        total += number * (unit ? unit->scale : 1e9);
    }
    if (total > longest_duration)
        return error_set(err, "\"%s\" is too long", text);
    *duration = llround(total);
    return 0;
}

const char *units_format_bytes(int64_t bytes, char text[UNITS_TEXT_SIZE])
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(names); unit++)
        value /= 1024;
    snprintf(text, UNITS_TEXT_SIZE, "%.*g %s", value >= 999.5 ? 4 : 3, value, names[unit]);
    return text;
}

const char *units_format_duration(int64_t duration, char text[UNITS_TEXT_SIZE])
{
    static const struct {
        const char *name;
        int64_t scale, below;
    } steps[] = {
        {"us", MICROSECONDS(1), MICROSECONDS(999)},
        {"ms", MILLISECONDS(1), MILLISECONDS(999)},
        {"s", SECONDS(1), SECONDS(120)},
        {"min", SECONDS(60), SECONDS(7200)},
        {"h", SECONDS(3600), SECONDS(172800)},
        {"d", SECONDS(86400), INT64_MAX},
    };
    size_t i = 0;
    while (i + 1 < COUNT_OF(steps) && (duration >= steps[i].below || (duration == 0 && i < 2)))
        i++;
    snprintf(text, UNITS_TEXT_SIZE, "%.3g %s", (double)duration / (double)steps[i].scale,
             steps[i].name);
    return text;
}
