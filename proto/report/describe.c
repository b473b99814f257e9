#include "proto/report/describe.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"

enum tone describe_tone(const char *word)
{
    static const struct {
        const char *word;
        enum tone tone;
    } tones[] = {
        {"pass", TONE_GOOD},          {"faster", TONE_GOOD},       {"healthy", TONE_GOOD},
        {"suspect", TONE_DOUBTFUL},   {"drifting", TONE_DOUBTFUL}, {"failed", TONE_BAD},
        {"warn", TONE_DOUBTFUL},      {"skipped", TONE_DOUBTFUL},  {"inconclusive", TONE_DOUBTFUL},
        {"unjudged", TONE_DOUBTFUL},  {"untested", TONE_DOUBTFUL}, {"awaited", TONE_DOUBTFUL},
        {"unwatched", TONE_DOUBTFUL}, {"stopped", TONE_BAD},       {"killed", TONE_BAD},
        {"fail", TONE_BAD},           {"slow", TONE_BAD},          {"wrong", TONE_BAD},
        {"silent", TONE_BAD},         {"lost", TONE_BAD},          {"unusable", TONE_BAD},
        {"slower", TONE_BAD},         {"running", TONE_ACTIVE},    {"waiting", TONE_ACTIVE},
        {"winner", TONE_GOOD},        {"refused", TONE_DOUBTFUL},  {"hung", TONE_BAD},
        {"corrupt", TONE_BAD},
    };
    for (size_t i = 0; i < COUNT_OF(tones); i++)
        if (streq(word, tones[i].word))
            return tones[i].tone;
    return TONE_NEUTRAL;
}

const char *describe_outcome(const struct result *result)
{
    return result->verdict == VERDICT_NONE ? result_state_names[result->state]
                                           : verdict_names[result->verdict];
}

const char *describe_step_outcome(const struct step_result *step)
{
    return step->verdict == VERDICT_NONE ? step_state_names[step->state]
                                         : verdict_names[step->verdict];
}

void describe_count(struct buf *out, int64_t count, const char *noun)
{
    buf_printf(out, "%lld %s%s", (long long)count, noun, count == 1 ? "" : "s");
}

void describe_run(struct buf *out, const struct result *result)
{
    if (!result->run) {
        buf_printf(out, "no run yet in pool %s", known_or(result->pool, "default"));
        return;
    }
    int ranks = result->world_size;
    if (result->job) {
        buf_printf(out, "job %s%s", result->job, ranks > 0 ? " on " : "");
        if (ranks > 0)
            describe_count(out, ranks, "rank");
        return;
    }
    buf_puts(out, json_text(result->plan, "name", "plan"));
    if (ranks > 0)
        buf_printf(out, " on %d %s rank%s", ranks, known_or(result->backend, "unknown"),
                   ranks == 1 ? "" : "s");
}

void describe_title(struct buf *out, const struct result *result)
{
    if (result->cluster && *result->cluster)
        buf_printf(out, "%s: ", result->cluster);
    describe_run(out, result);
}

static void add_tally(struct buf *out, size_t start, int64_t count, const char *noun)
{
    if (count == 0)
        return;
    buf_puts(out, out->length > start ? ", " : "");
    describe_count(out, count, noun);
}

void describe_conclusion(struct buf *out, const struct result *result)
{
    int64_t findings[SEVERITY_FAIL + 1] = {0}, skipped = 0;
    for (size_t i = 0; i < result->findings.count; i++)
        findings[result->findings.at[i].severity]++;
    RESULT_FOREACH_STEP(step, result)
        skipped += step->verdict == VERDICT_SKIPPED;

    size_t start = out->length;
    buf_puts(out, known_or(result->reason, ""));
    add_tally(out, start, findings[SEVERITY_FAIL], "failure");
    add_tally(out, start, findings[SEVERITY_WARN], "warning");
    add_tally(out, start, findings[SEVERITY_NOTE], "note");
    if (out->length == start && result->verdict != VERDICT_NONE)
        buf_puts(out, "no findings");
    add_tally(out, start, skipped, "skipped step");
    if (result->injected_count > 0)
        buf_puts(out, out->length > start ? ", in a drill" : "a drill");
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

void describe_share(struct buf *out, double share)
{
    if (!isnan(share))
        buf_printf(out, "%.*f%%", share > 0 && share < 0.0995, 100 * share);
}

void describe_sensitivity(struct buf *out, double sensitivity)
{
    if (sensitivity > 0)
        buf_printf(out, "%.0f%% slower", fmax(ceil(100 * fmin(sensitivity, 1) - 1e-6), 1));
}

static double clamp_fraction(double fraction)
{
    return fmin(fmax(fraction, 0), 1);
}

/* Rounds past those planned follow up on what was found, and nobody can say how many there are. */
static bool is_following_up(const struct run_progress *progress)
{
    return progress->round >= progress->round_count;
}

static double step_fraction(const struct run_progress *progress)
{
    double rounds = progress->round + clamp_fraction(progress->fraction);
    return clamp_fraction(rounds / fmax(progress->round_count, 1));
}

double describe_fraction_done(const struct result *result)
{
    const struct run_progress *progress = &result->progress;
    double within = step_fraction(progress);
    double steps = fmax(progress->step_count, 1);
    return clamp_fraction((progress->step_index + within) / steps);
}

/* This step at its present pace, and each later one as long as the average so far. Negative if
 * unknown. */
static double seconds_left(const struct run_progress *progress)
{
    double fraction = step_fraction(progress);
    double spent = progress->step_elapsed;
    if (fraction < 0.02 || spent < 0.5)
        return -1;
    double in_step = spent * (1 - fraction) / fraction;
    double begun = fmax(progress->step_index, 0) + 1;
    double average = (progress->elapsed + in_step) / begun;
    return in_step + average * fmax(progress->step_count - begun, 0);
}

void describe_progress(struct buf *out, const struct result *result)
{
    const struct run_progress *progress = &result->progress;
    if (!progress->step) {
        buf_puts(out, known_or(result->reason, describe_outcome(result)));
        return;
    }
    /* Nobody knows how long a diagnosis takes, and its purpose names the step. */
    if (progress->diagnosing) {
        if (progress->purpose && *progress->purpose)
            buf_puts(out, progress->purpose);
        else
            buf_printf(out, "tracing a fault in %s", progress->step);
        return;
    }
    buf_printf(out, "%s (step %.0f of %d)", progress->step, progress->step_index + 1.0,
               progress->step_count);
    const char *purpose = known_or(progress->purpose, "");
    if (*purpose)
        buf_printf(out, ", %s", purpose);
    if (is_following_up(progress)) {
        buf_printf(out, ", round %.0f", progress->round + 1.0);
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
    int64_t wall = clock_parse(text);
    return wall ? to_seconds(wall) : NAN;
}

double describe_end_time(const struct result *result)
{
    return parse_time(result->ended);
}

double describe_seconds_taken(const struct result *result)
{
    double so_far = result->progress.step ? result->progress.elapsed : -1;
    if (result->watch)
        so_far = result->watch->seconds;
    double taken = describe_end_time(result) - parse_time(result->started);
    return isnan(taken) ? so_far : taken;
}

void describe_parts(struct buf *out, const struct finding *finding)
{
    size_t start = out->length;
    for (size_t i = 0; i < finding->part_count; i++) {
        /* Hosts and GPUs are told by the finding's hosts and ranks. */
        const struct part_name *part = &finding->parts[i];
        if (part->kind != PART_HOST && part->kind != PART_GPU)
            buf_printf(out, "%s%s %s", out->length > start ? ", " : "", part_kind_names[part->kind],
                       part->name);
    }
    if (out->length > start && finding->hosts.count > 0)
        buf_puts(out, " on ");
    hostlist_format(out, &finding->hosts);
}

void describe_accused(struct buf *out, const struct finding *finding)
{
    size_t start = out->length;
    describe_parts(out, finding);
    if (finding->ranks.count == 0)
        return;
    buf_puts(out, out->length > start ? " (" : "(");
    ranks_name(out, &finding->ranks);
    buf_puts(out, ")");
}

void describe_findings(struct buf *out, const struct findings *findings)
{
    size_t start = out->length;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        if (finding->severity == SEVERITY_NOTE)
            continue;
        buf_printf(out, "%s%s", out->length > start ? ", " : "", finding_kind_name(finding));
        struct buf parts = {0};
        describe_parts(&parts, finding);
        buf_printf(out, "%s%s", parts.length ? " " : "", buf_text(&parts));
        buf_free(&parts);
    }
}

void describe_stack(struct strings *lines, const struct finding *finding, size_t limit)
{
    const char *rest = json_text(finding->details, "stack", "");
    size_t count = 0;
    for (; *rest; count++) {
        size_t length = strcspn(rest, "\n");
        if (count < limit)
            strings_addf(lines, "%.*s", (int)length, rest);
        rest += length + (rest[length] == '\n');
    }
    if (count > limit)
        strings_addf(lines, "(and %zu more, in the result's JSON)", count - limit);
}

void describe_endpoint(struct buf *out, const struct endpoint *endpoint)
{
    const char *const names[] = {endpoint->uuid, endpoint->pci, endpoint->interface};
    struct buf device = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] && *names[i])
            buf_printf(&device, ", %s", names[i]);
    if (endpoint->serial && *endpoint->serial)
        buf_printf(&device, ", serial %s", endpoint->serial);
    if (device.length == 0)
        return;
    buf_puts(out, known_or(endpoint->host, "?"));
    if (endpoint->rank >= 0)
        buf_printf(out, " rank %d", endpoint->rank);
    buf_puts(out, buf_text(&device));
    buf_free(&device);
}

const struct finding **describe_sort_findings(const struct findings *findings)
{
    const struct finding **sorted = xcalloc(findings->count + 1, sizeof(struct finding *));
    size_t count = 0;
    for (int severity = SEVERITY_FAIL; severity >= SEVERITY_NOTE; severity--)
        for (int confirmed = 1; confirmed >= 0; confirmed--)
            for (size_t i = 0; i < findings->count; i++)
                if ((int)findings->at[i].severity == severity &&
                    findings->at[i].confirmed == confirmed)
                    sorted[count++] = &findings->at[i];
    return sorted;
}
