#include "proto/report/describe.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/ranks.h"

enum tone describe_tone(const char *word)
{
    static const struct {
        const char *word;
        enum tone tone;
    } tones[] = {
        {"pass", TONE_GOOD},
        {"faster", TONE_GOOD},
        {"warn", TONE_DOUBTFUL},
        {"skipped", TONE_DOUBTFUL},
        {"inconclusive", TONE_DOUBTFUL},
        {"fail", TONE_BAD},
        {"silent", TONE_BAD},
        {"lost", TONE_BAD},
        {"unusable", TONE_BAD},
        {"slower", TONE_BAD},
        {"running", TONE_ACTIVE},
        {"waiting", TONE_ACTIVE},
    };
    for (size_t i = 0; i < COUNT_OF(tones); i++)
        if (streq(word, tones[i].word))
            return tones[i].tone;
    return TONE_NEUTRAL;
}

const char *describe_outcome(const cJSON *result)
{
    return json_text(result, "verdict", json_text(result, "state", "unknown"));
}

void describe_count(struct buf *out, int64_t count, const char *noun)
{
    buf_printf(out, "%lld %s%s", (long long)count, noun, count == 1 ? "" : "s");
}

void describe_run(struct buf *out, const cJSON *result)
{
    if (!json_text(result, "run", NULL)) {
        buf_printf(out, "no run yet in pool %s", json_text(result, "pool", "default"));
        return;
    }
    buf_puts(out, json_text(json_get(result, "plan"), "name", "plan"));
    int ranks = json_int(result, "world_size", 0);
    if (ranks > 0)
        buf_printf(out, " on %d %s rank%s", ranks, json_text(result, "backend", "unknown"),
                   ranks == 1 ? "" : "s");
}

static const char *separator(const struct buf *out, size_t start)
{
    return out->length > start ? ", " : "";
}

static void add_tally(struct buf *out, size_t start, const cJSON *array, const char *key,
                      const char *value, const char *noun)
{
    int count = 0;
    const cJSON *item;
    cJSON_ArrayForEach(item, array)
        count += streq(json_text(item, key, NULL), value);
    if (count > 0) {
        buf_puts(out, separator(out, start));
        describe_count(out, count, noun);
    }
}

void describe_conclusion(struct buf *out, const cJSON *result)
{
    size_t start = out->length;
    const cJSON *findings = json_get(result, "findings");
    buf_puts(out, json_text(result, "reason", ""));
    add_tally(out, start, findings, "severity", "fail", "failure");
    add_tally(out, start, findings, "severity", "warn", "warning");
    add_tally(out, start, findings, "severity", "note", "note");
    if (out->length == start && json_text(result, "verdict", NULL))
        buf_puts(out, "no findings");
    add_tally(out, start, json_get(result, "steps"), "verdict", "skipped", "skipped step");
}

void describe_seconds(struct buf *out, double seconds)
{
    double whole = round(seconds);
    if (seconds < 9.95)
        buf_printf(out, "%.1f s", seconds);
    else if (whole < 120)
        buf_printf(out, "%.0f s", whole);
    else if (whole < 3600)
        buf_printf(out, "%.0f min %.0f s", floor(whole / 60), fmod(whole, 60));
    else
        buf_printf(out, "%.0f h %.0f min", floor(whole / 3600), floor(fmod(whole, 3600) / 60));
}

static double clamp_fraction(double fraction)
{
    return fmin(fmax(fraction, 0), 1);
}

/* Rounds past those planned follow up on what was found, and nobody can say how many there are. */
static bool is_following_up(const cJSON *progress)
{
    return json_number(progress, "round", 0) >= json_number(progress, "round_count", 1);
}

static double step_fraction(const cJSON *progress)
{
    double rounds =
        json_number(progress, "round", 0) + clamp_fraction(json_number(progress, "fraction", 0));
    return clamp_fraction(rounds / fmax(json_number(progress, "round_count", 1), 1));
}

double describe_fraction_done(const cJSON *result)
{
    const cJSON *progress = json_get(result, "progress");
    double within = step_fraction(progress);
    double steps = fmax(json_number(progress, "step_count", 1), 1);
    return clamp_fraction((json_number(progress, "step_index", 0) + within) / steps);
}

/* This step at its present pace, and each later one as long as the average so far. Negative if
 * unknown. */
static double seconds_left(const cJSON *progress)
{
    double fraction = step_fraction(progress);
    double spent = json_number(progress, "step_elapsed", 0);
    if (fraction < 0.02 || spent < 0.5)
        return -1;
    double in_step = spent * (1 - fraction) / fraction;
    double begun = fmax(json_number(progress, "step_index", 0), 0) + 1;
    double average = (json_number(progress, "elapsed", spent) + in_step) / begun;
    return in_step + average * fmax(json_number(progress, "step_count", 0) - begun, 0);
}

void describe_progress(struct buf *out, const cJSON *result)
{
    const cJSON *progress = json_get(result, "progress");
    if (!json_text(progress, "step", NULL)) {
        buf_puts(out, json_text(result, "reason", describe_outcome(result)));
        return;
    }
    buf_printf(out, "%s (step %.0f of %d)", json_text(progress, "step", ""),
               json_number(progress, "step_index", 0) + 1, json_int(progress, "step_count", 1));
    const char *purpose = json_text(progress, "purpose", "");
    if (*purpose)
        buf_printf(out, ", %s", purpose);
    if (is_following_up(progress)) {
        buf_printf(out, ", round %.0f", json_number(progress, "round", 0) + 1);
        return;
    }
    if (step_fraction(progress) >= 0.01)
        buf_printf(out, ", %.0f%%", 100 * step_fraction(progress));
    double left = seconds_left(progress);
    if (left >= 1) {
        buf_puts(out, ", about ");
        describe_seconds(out, left);
        buf_puts(out, " left");
    }
}

/* Seconds since the epoch, or NaN. */
static double parse_time(const char *text)
{
    struct tm fields = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    return rest ? (double)timegm(&fields) + (*rest == '.' ? strtod(rest, NULL) : 0) : NAN;
}

double describe_end_time(const cJSON *result)
{
    return parse_time(json_text(result, "ended", ""));
}

double describe_seconds_taken(const cJSON *result)
{
    double taken = describe_end_time(result) - parse_time(json_text(result, "started", ""));
    return isnan(taken) ? json_number(json_get(result, "progress"), "elapsed", -1) : taken;
}

void describe_hosts(struct buf *out, const cJSON *names)
{
    struct strings list = {0};
    const cJSON *name;
    cJSON_ArrayForEach(name, names)
        if (cJSON_IsString(name))
            strings_add(&list, name->valuestring);
    if (list.count > 0)
        hostlist_format(out, (const char *const *)list.at, list.count);
    strings_free(&list);
}

void describe_ranks(struct buf *out, const cJSON *numbers)
{
    struct ranks set = {0};
    const cJSON *number;
    cJSON_ArrayForEach(number, numbers)
        if (cJSON_IsNumber(number) && number->valuedouble >= 0 && number->valuedouble < 1e9)
            ranks_add(&set, number->valueint);
    ranks_format(out, &set);
    ranks_free(&set);
}

void describe_accused(struct buf *out, const cJSON *finding)
{
    size_t start = out->length;
    describe_hosts(out, json_get(finding, "hosts"));
    const cJSON *ranks = json_get(finding, "ranks");
    int count = cJSON_GetArraySize(ranks);
    if (count == 0)
        return;
    buf_printf(out, "%s(rank%s ", out->length > start ? " " : "", count == 1 ? "" : "s");
    describe_ranks(out, ranks);
    buf_puts(out, ")");
}

void describe_endpoint(struct buf *out, const cJSON *endpoint)
{
    static const char *const fields[] = {"uuid", "pci", "interface"};
    struct buf device = {0};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (*json_text(endpoint, fields[i], ""))
            buf_printf(&device, ", %s", json_text(endpoint, fields[i], ""));
    if (device.length == 0)
        return;
    buf_puts(out, json_text(endpoint, "host", "?"));
    if (json_int(endpoint, "rank", -1) >= 0)
        buf_printf(out, " rank %d", json_int(endpoint, "rank", 0));
    buf_puts(out, buf_text(&device));
    buf_free(&device);
}

static int gravity(const cJSON *finding)
{
    const char *severity = json_text(finding, "severity", NULL);
    return streq(severity, "fail") ? 2 : streq(severity, "warn");
}

const cJSON **describe_sort_findings(const cJSON *result)
{
    const cJSON *findings = json_get(result, "findings");
    const cJSON **sorted = xcalloc((size_t)cJSON_GetArraySize(findings) + 1, sizeof(cJSON *));
    size_t count = 0;
    for (int level = 2; level >= 0; level--) {
        const cJSON *finding;
        cJSON_ArrayForEach(finding, findings)
            if (gravity(finding) == level)
                sorted[count++] = finding;
    }
    return sorted;
}
