#include "proto/report/compare_findings.h"

#include <math.h>
#include <stdlib.h>

#include "proto/model/verdict.h"
#include "proto/report/describe.h"
#include "proto/util/stats.h"

enum {
    MOST_TOLD = 6 /* of settings, steps or parts, in one sentence */
};

static const char NOISE_ADVICE[] = "Run again, and take the baseline, when the machines are quiet.";

#define FOREACH_SERIES(each, comparison)                   \
    for (const struct series *each = (comparison)->series; \
         each && each < (comparison)->series + (comparison)->count; each++)

static const char *baseline_of(const struct comparison *comparison)
{
    return known_or(comparison->before.result->run, "?");
}

static void mention_rest(struct buf *out, size_t count)
{
    if (count > MOST_TOLD)
        buf_printf(out, "; and %zu more", count - MOST_TOLD);
}

static void describe_regression(struct buf *out, const struct series *series, const char *baseline)
{
    const struct change *worst = &series->changes[0];
    struct samples slowdowns = {0};
    for (size_t i = 0; i < series->count; i++) {
        const struct change *change = &series->changes[i];
        if (!change_is_slower(change))
            continue;
        if (slowdowns.count == 0 || change->slowdown > worst->slowdown)
            worst = change;
        samples_add(&slowdowns, change->slowdown);
    }
    const char *unit = worst->unit;
    buf_printf(out, "slower than run %s in %zu of %zu metrics, typically %.2f times; ", baseline,
               slowdowns.count, series->count, samples_median(&slowdowns));
    buf_printf(out, "at worst, %s of %s went from %.4g to %.4g", series->column->name, worst->label,
               worst->before, worst->after);
    buf_printf(out, "%s%s", unit ? " " : "", unit ? unit : "");
    samples_free(&slowdowns);
}

static void add_finding(const struct comparison *comparison, struct findings *findings,
                        struct finding_draft draft, struct buf *evidence)
{
    const struct setting_changes *settings = &comparison->settings;
    struct buf printable = {0};
    cJSON *details = json_object();
    json_add_text(details, "baseline", baseline_of(comparison));
    draft.details = details;
    for (size_t i = 0; draft.kind == FINDING_REGRESSION && i < MIN_OF(settings->count, MOST_TOLD);
         i++) {
        buf_printf(evidence, "%s%s: ", i ? "; " : ". The runs differ in ", settings->at[i].name);
        setting_change_describe(evidence, &settings->at[i]);
    }
    mention_rest(evidence, draft.kind == FINDING_REGRESSION ? settings->count : 0);
    text_append_printable(&printable, evidence->data, evidence->length);
    findings_add(findings, &draft, "%s", buf_text(&printable));
    cJSON_Delete(details);
    buf_free(&printable);
    buf_free(evidence);
}

/* A whole run that is slower accuses no host. */
static void add_regression(const struct comparison *comparison, const struct series *series,
                           struct findings *findings)
{
    const struct finding_draft draft = {
        FINDING_REGRESSION, SEVERITY_FAIL, SCOPE_JOB, .step = series->step,
        .advice = comparison->settings.count > 0
                      ? "Undo what differs, one thing at a time; `pgctl run locate` finds a slow "
                        "host or link."
                      : "No recorded version or setting differs. `pgctl run locate` finds a slow "
                        "host or link."};
    struct buf evidence = {0};
    describe_regression(&evidence, series, baseline_of(comparison));
    add_finding(comparison, findings, draft, &evidence);
}

static void describe_doubt(struct buf *out, const struct series *series)
{
    struct samples slowdowns = {0};
    for (size_t i = 0; i < series->count; i++)
        if (series->changes[i].slowdown > 1)
            samples_add(&slowdowns, series->changes[i].slowdown);
    buf_printf(out, "step %s ", series->step);
    if (series->outcome == SERIES_SEEMS_SLOWER)
        buf_printf(out, "seems up to %.0f%% slower, but ",
                   100 * (1 - 1 / samples_quantile(&slowdowns, 1)));
    buf_printf(out, "is so noisy that a loss of less than %.0f%% could hide",
               100 * series->sensitivity);
    samples_free(&slowdowns);
}

char *compare_explain_lack(const struct comparison *comparison)
{
    const struct step_matching *steps = &comparison->steps;
    struct buf text = {0};
    buf_puts(&text, "the runs share no measurement");
    for (size_t i = 0; i < MIN_OF(steps->left_out_count, MOST_TOLD); i++)
        buf_printf(&text, "; step %s: %s", steps->left_out[i].step, steps->left_out[i].why);
    mention_rest(&text, steps->left_out_count);
    return buf_take(&text);
}

static void describe_losses(struct buf *out, const struct slower_parts *parts, bool confirmed)
{
    size_t count = 0;
    for (const struct slower_part *at = parts->at; at && at < parts->at + parts->count; at++) {
        if (at->confirmed != confirmed || count++ >= MOST_TOLD)
            continue;
        buf_puts(out, count > 1 ? "; " : "");
        slower_part_name(out, at);
        buf_printf(out, " lost %.0f%% in %s", 100 * (1 - at->part->speed / at->before),
                   at->part->test);
    }
    mention_rest(out, count);
}

static void add_confirmed_parts(const struct comparison *comparison,
                                struct compare_conclusion *conclusion)
{
    const struct finding_draft draft = {FINDING_REGRESSION, SEVERITY_FAIL, SCOPE_JOB,
                                        .cause = "parts",
                                        .advice = "See the later run's own findings."};
    struct buf parts = {0}, evidence = {0};
    describe_losses(&parts, &conclusion->parts, true);
    if (parts.length > 0) {
        buf_printf(&evidence, "single parts are slower than in run %s: %s", baseline_of(comparison),
                   parts.data);
        add_finding(comparison, &conclusion->findings, draft, &evidence);
    }
    buf_free(&parts);
}

/* Threads in place of GPUs count only if nothing else was compared. */
static bool counts(const struct comparison *comparison, const struct series *series)
{
    FOREACH_SERIES(other, comparison)
    if (!other->stands_in)
        return !series->stands_in;
    return true;
}

static char *find_doubt(const struct comparison *comparison, const struct slower_parts *parts)
{
    const struct result *result = comparison->after.result;
    const struct series *worst = NULL;
    struct buf text = {0};
    if (comparison->count == 0)
        return compare_explain_lack(comparison);
    FOREACH_SERIES(series, comparison)
    if (counts(comparison, series) && series->outcome > (worst ? worst->outcome : 0))
        worst = series;
    if (parts->count > 0) {
        buf_puts(&text, "single parts seem slower, which a run with --baseline would retest: ");
        describe_losses(&text, parts, false);
    } else if (worst) {
        describe_doubt(&text, worst);
    } else if (comparison->figures < comparison->earlier_figures &&
               verdict_exit_status(result, false) != EXIT_PASS) {
        /* What a failed or cancelled run never got to measure may be just what is slow. */
        buf_printf(&text,
                   "run %s did not pass, and has only %zu of the other's %zu metrics; those are no "
                   "slower",
                   known_or(result->run, "?"), comparison->figures, comparison->earlier_figures);
    }
    return text.data;
}

struct compare_conclusion compare_conclude(const struct comparison *comparison)
{
    struct compare_conclusion conclusion = {VERDICT_FAIL, .parts = slower_parts_find(comparison)};
    FOREACH_SERIES(series, comparison)
    {
        if (series->outcome == SERIES_SLOWER)
            add_regression(comparison, series, &conclusion.findings);
        if (!counts(comparison, series))
            continue;
        conclusion.sensitivity = fmax(conclusion.sensitivity, series->sensitivity);
        conclusion.figures += series->count;
    }
    add_confirmed_parts(comparison, &conclusion);
    if (conclusion.findings.count == 0) {
        conclusion.reason = find_doubt(comparison, &conclusion.parts);
        conclusion.verdict = conclusion.reason ? VERDICT_INCONCLUSIVE : VERDICT_PASS;
    }
    return conclusion;
}

void compare_conclusion_free(struct compare_conclusion *conclusion)
{
    free(conclusion->reason);
    findings_free(&conclusion->findings);
    slower_parts_free(&conclusion->parts);
}

/* Whether the step's own tests, or the inventory, have named what makes most of the run slower
 * than the baseline. */
static bool is_explained(const struct comparison *comparison, const struct series *series,
                         const struct findings *findings)
{
    size_t hosts = 0;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        bool of_step = streq(finding->step, series->step);
        bool explains = finding->kind == FINDING_HARDWARE
                            ? finding->severity == SEVERITY_FAIL
                            : of_step && finding->kind != FINDING_UNJUDGED &&
                                  finding->kind != FINDING_CONFIG &&
                                  finding->severity > SEVERITY_NOTE;
        if (!explains || !json_get(finding->details, "baseline"))
            continue;
        if (of_step && finding->scope == SCOPE_JOB)
            return true;
        hosts += finding->hosts.count;
    }
    return hosts > 0 && 2 * hosts >= comparison->after.result->tested.count;
}

/* Tests that held each part against the baseline know more than the medians of other hosts do. */
static bool is_superseded(const struct comparison *comparison, const struct series *series)
{
    return series->steps->after->by_baseline &&
           (comparison->steps.obstacles[REACH_RUN] || series->outcome == SERIES_NOISY ||
            series->stands_in);
}

/* Returns the step's finding that it had nothing to hold its speed against, or NULL. */
static struct finding *find_unjudged(const struct findings *findings, const char *step)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].kind == FINDING_UNJUDGED &&
            streq(findings->at[i].cause, CAUSE_NO_PEERS) && streq(findings->at[i].step, step))
            return &findings->at[i];
    return NULL;
}

static bool hides_half_the_speed(const struct series *series)
{
    for (size_t i = 0; i < series->count; i++)
        if (change_noise(&series->changes[i]) < 1)
            return false;
    return true;
}

/* Without GPUs, noise that hides less than half the speed is usual. */
static void add_doubt(const struct comparison *comparison, const struct series *series,
                      struct findings *findings)
{
    const struct host_specs *hosts = &comparison->after.hosts;
    bool matters =
        comparison->on_gpus
            ? hosts->count == 0 || !hosts->at[0]->shares_gpus
            : !series->stands_in && comparison->after.result->tested.count != 1 &&
                  (series->outcome == SERIES_SEEMS_SLOWER || hides_half_the_speed(series));
    const struct finding_draft draft = {FINDING_UNJUDGED,
                                        matters ? SEVERITY_WARN : SEVERITY_NOTE,
                                        SCOPE_JOB,
                                        .step = series->step,
                                        .cause = CAUSE_NOISE,
                                        .advice = NOISE_ADVICE};
    struct buf evidence = {0};
    buf_puts(&evidence, "against the baseline, ");
    describe_doubt(&evidence, series);
    add_finding(comparison, findings, draft, &evidence);
}

/* What only the baseline has was not asked for. */
static void note_left_out(const struct comparison *comparison, struct findings *findings)
{
    const struct step_matching *steps = &comparison->steps;
    const struct finding_draft draft = {
        FINDING_UNJUDGED, SEVERITY_NOTE, SCOPE_JOB, .cause = "not_compared",
        .advice = "To compare these too, take a baseline with the same plan and size."};
    struct buf evidence = {0};
    const char *why = NULL;
    for (size_t i = 0; i < steps->left_out_count; i++) {
        const struct left_out *left = &steps->left_out[i];
        if (!left->later || left->later->by_baseline)
            continue;
        if (why && !streq(why, left->why))
            buf_printf(&evidence, " (%s)", why);
        buf_printf(&evidence, "%s%s", why ? ", " : "not compared with the baseline: ", left->step);
        why = left->why;
    }
    if (!why)
        return;
    buf_printf(&evidence, " (%s)", why);
    add_finding(comparison, findings, draft, &evidence);
}

int compare_judge_run(const struct comparison *comparison, struct findings *findings,
                      struct findings *found, struct error *err)
{
    struct buf doubt = {0};
    FOREACH_SERIES(series, comparison)
    {
        if (is_superseded(comparison, series) || is_explained(comparison, series, findings))
            continue;
        for (struct finding *unjudged; (unjudged = find_unjudged(findings, series->step));)
            findings_remove(findings, (size_t)(unjudged - findings->at));
        if (series->outcome == SERIES_SLOWER)
            add_regression(comparison, series, found);
        else if (series->outcome != SERIES_NO_SLOWER)
            add_doubt(comparison, series, found);
        /* Without GPUs, only the pairs time hardware rather than shared cores. */
        bool of_hardware = comparison->on_gpus || series->steps->probe->strategy == STRATEGY_PAIRS;
        if (series->outcome == SERIES_SEEMS_SLOWER && of_hardware && !doubt.length)
            describe_doubt(&doubt, series);
    }
    note_left_out(comparison, found);
    int status = doubt.length ? error_set(err, "against the baseline, %s", doubt.data) : 0;
    buf_free(&doubt);
    return status;
}
