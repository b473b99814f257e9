/* The best of many equals always looks good, so the survey only chooses up to three finalists, and
 * the retest alone decides. A finalist is eligible if it clearly beats the default, and is costly
 * at no size. The fastest of those wins if it also clearly beats each other finalist; otherwise it
 * is tied with them.
 *
 * Among equals each such test passes once in 200 times, and any of three may be the leader. */
#include "daemon/analysis/vary_log.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/variations.h"

enum {
    FEWEST_FINALISTS = 2, /* the best and its nearest rival */
    MOST_FINALISTS = 3,
    MOST_TRANSPORTS = 64,
};

struct vary_log *vary_log_create(const struct step *step, bool on_gpus)
{
    const cJSON *variable, *variations = json_get(step->params, "variables");
    struct vary_log *log = xcalloc(1, sizeof *log);
    *log = (struct vary_log){step, .count = variations_count(variations) + 1, .on_gpus = on_gpus};
    log->settings = xcalloc(log->count, sizeof *log->settings);
    log->settings[DEFAULT_SETTING] = (struct varied_setting){xstrdup("default"), json_object()};
    for (size_t i = 1; i < log->count; i++) {
        struct buf name = {0};
        cJSON *env = variations_pick(variations, i - 1);
        cJSON_ArrayForEach(variable, env)
            buf_printf(&name, "%s%s=%s", name.length ? " " : "", variable->string,
                       variable->valuestring);
        log->settings[i] = (struct varied_setting){buf_take(&name), env};
    }
    return log;
}

void vary_log_destroy(struct vary_log *log)
{
    for (struct varied_setting *own = log->settings; own < log->settings + log->count; own++) {
        free(own->name);
        free(own->reason);
        cJSON_Delete(own->env);
        for (size_t phase = 0; phase < COUNT_OF(own->times); phase++)
            pass_times_free(&own->times[phase]);
    }
    strings_free(&log->transports);
    free(log->settings);
    free(log->trials);
    free(log);
}

static void learn_library(struct vary_log *log, const cJSON *figure)
{
    const char *transport = json_text(figure, "transport", "");
    if (!log->nccl_version && log->on_gpus)
        log->nccl_version = json_int(figure, "nccl_version", 0);
    if (*transport && log->transports.count < MOST_TRANSPORTS &&
        !strings_contain(&log->transports, transport))
        strings_add(&log->transports, transport);
}

bool vary_log_take_times(struct vary_log *log, struct vary_trial *trial, const cJSON *figures)
{
    double times[VARY_MOST_SIZES], sum = 0;
    bool first = log->sizes == 0;
    size_t count = 0;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures) {
        learn_library(log, figure);
        if (!streq(json_text(figure, "table", NULL), "collective_summary") ||
            count == (first ? VARY_MOST_SIZES : log->sizes))
            continue;
        double bytes = json_number(figure, "bytes", -1), time = json_number(figure, "time", 0);
        if (bytes < 0 || bytes > 1e18 || time < 1e-6 || time > 1e12 ||
            (!first && bytes != log->bytes[count]))
            return false;
        if (first && json_number(figure, "algbw", 0) > 0)
            log->bus_factor = json_number(figure, "busbw", 0) / json_number(figure, "algbw", 0);
        log->bytes[count] = bytes;
        times[count++] = time;
        sum += log2(time);
    }
    if (count == 0 || count < log->sizes)
        return false;
    log->sizes = count;
    trial->time = exp2(sum / (double)count);
    if (trial->phase != PHASE_CHECK)
        pass_times_add(&log->settings[trial->setting].times[trial->phase], times, count);
    return true;
}

static struct gain gain_between(const struct vary_log *log, size_t setting, size_t other, int size)
{
    bool retested = log->settings[setting].finalist && log->outcome != VARY_UNDECIDED;
    enum vary_phase phase = retested ? PHASE_RETEST : PHASE_SURVEY;
    return gain_over(&log->settings[setting].times[phase], &log->settings[other].times[phase],
                     size);
}

struct gain vary_gain(const struct vary_log *log, size_t setting, int size)
{
    return gain_between(log, setting, DEFAULT_SETTING, size);
}

int vary_costly_size(const struct vary_log *log, size_t setting)
{
    int worst = -1;
    double lowest = 0;
    for (int size = 0; size < (int)log->sizes; size++) {
        struct gain gain = vary_gain(log, setting, size);
        if (gain_is_costly(gain) && gain.mean < lowest) {
            lowest = gain.mean;
            worst = size;
        }
    }
    return worst;
}

bool vary_is_mixed(const struct vary_log *log, size_t setting)
{
    bool gains = false;
    for (int size = ALL_SIZES; size < (int)log->sizes; size++)
        gains |= gain_is_clear(vary_gain(log, setting, size));
    return gains && vary_costly_size(log, setting) >= 0;
}

/* Those that could win come first. DEFAULT_SETTING if none is left. */
static size_t next_finalist(const struct vary_log *log, bool must_promise)
{
    size_t best = DEFAULT_SETTING;
    double best_gain = -INFINITY;
    bool best_could_win = false;
    for (size_t i = 1; i < log->count; i++) {
        struct gain gain = vary_gain(log, i, ALL_SIZES);
        if (log->settings[i].failure || log->settings[i].finalist ||
            (must_promise && !gain_is_promising(gain)))
            continue;
        bool could_win = gain_is_promising(gain) && vary_costly_size(log, i) < 0;
        if (could_win == best_could_win ? gain.median > best_gain : could_win) {
            best = i;
            best_gain = gain.median;
            best_could_win = could_win;
        }
    }
    return best;
}

bool vary_choose_finalists(struct vary_log *log)
{
    for (size_t i = 0; i < log->count; i++) {
        log->settings[i].finalist = false;
        pass_times_free(&log->settings[i].times[PHASE_RETEST]);
    }
    for (size_t place = 1; place <= MOST_FINALISTS; place++) {
        size_t next = next_finalist(log, place != FEWEST_FINALISTS);
        if (next == DEFAULT_SETTING)
            break;
        log->settings[next].finalist = log->settings[DEFAULT_SETTING].finalist = true;
    }
    return log->settings[DEFAULT_SETTING].finalist;
}

/* A rival that is costly at some size is also beaten by being clearly slower there. */
static bool leader_beats(const struct vary_log *log, size_t rival)
{
    int costly = vary_costly_size(log, rival);
    return gain_is_clear(gain_between(log, log->leader, rival, ALL_SIZES)) ||
           (costly >= 0 && gain_is_clear(gain_between(log, log->leader, rival, costly)));
}

void vary_decide(struct vary_log *log)
{
    double best = 0;
    log->outcome = VARY_NO_GAIN;
    for (size_t i = 1; i < log->count; i++) {
        struct gain gain = vary_gain(log, i, ALL_SIZES);
        if (!log->settings[i].failure && vary_is_mixed(log, i))
            log->outcome = VARY_MIXED;
        else if (log->settings[i].finalist && gain_is_clear(gain) && gain.mean > best) {
            best = gain.mean;
            log->leader = i;
        }
    }
    if (log->leader == DEFAULT_SETTING)
        return;
    log->outcome = VARY_WINNER;
    for (size_t i = 1; i < log->count; i++) {
        if (log->settings[i].finalist && i != log->leader && !leader_beats(log, i)) {
            log->settings[i].tied = true;
            log->outcome = VARY_TIE;
        }
    }
}
