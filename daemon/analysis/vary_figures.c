#include "daemon/analysis/vary_figures.h"

#include <math.h>

#include "daemon/analysis/vary_advice.h"
#include "proto/util/speed.h"

static const char *const phase_names[] = {"survey", "retest", "check"};
static const char *const failure_names[] = {"finished", "refused", "hung", "failed", "corrupt"};
static const char *const outcome_names[] = {"undecided", "no_gain", "mixed", "tie", "winner"};

static const char *state_of(const struct vary_log *log, size_t index)
{
    const struct varied_setting *setting = &log->settings[index];
    struct gain gain = vary_gain(log, index, ALL_SIZES);
    if (setting->failure)
        return failure_names[setting->failure];
    if (setting->times[PHASE_SURVEY].passes == 0)
        return "untested";
    if (index == DEFAULT_SETTING || log->outcome == VARY_UNDECIDED)
        return "measured";
    if (index == log->leader && log->outcome == VARY_WINNER)
        return "winner";
    if (vary_is_mixed(log, index))
        return "mixed";
    if (gain_is_clear(gain))
        return index == log->leader || setting->tied ? "tied" : "faster";
    if (gain_is_clear_loss(gain))
        return "slower";
    return gain_is_slight(gain) ? "same" : "unclear";
}

static void add_gain(cJSON *figure, struct gain gain)
{
    speed_add_rounded(figure, "gain", gain_percent(gain));
    speed_add_rounded(figure, "noise", gain_noise_percent(gain));
}

static cJSON *add_setting_figure(cJSON *figures, const char *table, const struct vary_log *log,
                                 size_t index)
{
    cJSON *figure = table_add_figure(figures, table);
    json_add_integer(figure, "number", (int64_t)index);
    json_add_text(figure, "setting", log->settings[index].name);
    return figure;
}

static void describe_setting(const struct vary_log *log, size_t index, cJSON *figures)
{
    const struct varied_setting *setting = &log->settings[index];
    bool retested = setting->finalist && log->outcome != VARY_UNDECIDED;
    cJSON *variable, *figure = add_setting_figure(figures, "vary_settings", log, index);
    struct buf values = {0};
    cJSON_ArrayForEach(variable, setting->env)
        buf_printf(&values, "%s%s", values.length ? " " : "", variable->valuestring);
    json_add_text(figure, "values", buf_text(&values));
    buf_free(&values);
    json_add_text(figure, "state", state_of(log, index));
    if (index != DEFAULT_SETTING && !setting->failure)
        add_gain(figure, vary_gain(log, index, ALL_SIZES));
    json_add_integer(figure, "passes",
                     (int64_t)setting->times[retested ? PHASE_RETEST : PHASE_SURVEY].passes);
    json_add_flag(figure, "retested", retested);
    json_add_known_text(figure, "reason", setting->reason);
}

/* A time is the default's, changed by the gain, so that drift between the survey and the retest
 * does not show as a difference between settings. */
static void describe_sizes(const struct vary_log *log, size_t index, cJSON *figures)
{
    const struct varied_setting *setting = &log->settings[index], *base = log->settings;
    if (setting->failure || setting->times[PHASE_SURVEY].passes == 0)
        return;
    for (int size = 0; size < (int)log->sizes; size++) {
        struct gain gain = vary_gain(log, index, size);
        double time = isnan(gain.mean)
                          ? pass_times_typical(&setting->times[PHASE_SURVEY], size)
                          : pass_times_typical(&base->times[PHASE_SURVEY], size) / exp(gain.mean);
        cJSON *figure = add_setting_figure(figures, "vary_sizes", log, index);
        json_add_number(figure, "bytes", log->bytes[size]);
        speed_add(figure, false, time, log->bytes[size], log->bus_factor);
        if (index == DEFAULT_SETTING || isnan(gain.mean))
            continue;
        add_gain(figure, gain);
        json_add_flag(figure, "beyond_noise", gain_is_clear(gain) || gain_is_clear_loss(gain));
    }
}

static void describe_trial(const struct vary_log *log, const struct vary_trial *trial,
                           cJSON *figures)
{
    cJSON *figure = table_add_figure(figures, "vary_trials");
    json_add_integer(figure, "round", trial->round);
    json_add_text(figure, "phase", phase_names[trial->phase]);
    if (trial->phase != PHASE_CHECK)
        json_add_integer(figure, "pass", trial->pass + 1);
    json_add_text(figure, "setting", log->settings[trial->setting].name);
    json_add_text(figure, "ended", failure_names[trial->failure]);
    speed_add_rounded(figure, "time", trial->time);
}

static void describe_outcome(const struct vary_log *log, const char *shortfall, cJSON *figures)
{
    struct buf conclusion = {0};
    if (log->outcome == VARY_UNDECIDED)
        buf_printf(&conclusion, "Nothing is decided: %s.",
                   shortfall ? shortfall : "the trials are not complete");
    else
        vary_conclusion(&conclusion, log);
    cJSON *figure = table_add_figure(figures, "vary_outcome");
    json_add_text(figure, "outcome", outcome_names[log->outcome]);
    if (log->outcome == VARY_WINNER)
        json_add_text(figure, "winner", log->settings[log->leader].name);
    json_add_text(figure, "op", json_text(log->step->params, "op", ""));
    json_add_text(figure, "type", json_text(log->step->params, "type", ""));
    json_add_text(figure, "conclusion", buf_text(&conclusion));
    buf_free(&conclusion);
}

static void add_texts(const struct vary_log *log,
                      void (*list)(struct strings *, const struct vary_log *), const char *table,
                      const char *column, cJSON *figures)
{
    struct strings texts = {0};
    list(&texts, log);
    for (size_t i = 0; i < texts.count; i++)
        json_add_text(table_add_figure(figures, table), column, texts.at[i]);
    strings_free(&texts);
}

void vary_figures(const struct vary_log *log, const char *shortfall, cJSON *figures)
{
    for (size_t i = 0; i < log->count; i++)
        describe_setting(log, i, figures);
    for (size_t i = 0; i < log->count; i++)
        describe_sizes(log, i, figures);
    describe_outcome(log, shortfall, figures);
    add_texts(log, vary_conf_lines, "vary_conf", "line", figures);
    add_texts(log, vary_notes, "vary_notes", "note", figures);
    for (size_t i = 0; i < log->trial_count; i++)
        describe_trial(log, &log->trials[i], figures);
}
