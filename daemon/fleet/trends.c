/* A series is one part's speed in one test on the same terms, with a value for each day. Each value
 * is also kept relative to its peers: the median of its class across hosts for a GPU, and the
 * host's partners for a network. After a run, drift.c judges the series that got a value. */
#include "daemon/fleet/trends.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/speed.h"
#include "proto/util/stats.h"
#include "proto/wire/base64.h"

enum {
    MAX_SERIES = 512, /* of a host */
    SUPERSEDED_DAYS = 7,
    FRESH_DAYS = 2, /* an older speed says nothing about its class today */
};

_Static_assert(sizeof(struct day_speed) == 6 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the stored form of a history");

static const struct day_speed *latest_of(const struct speed_series *series)
{
    return &series->history.at[series->history.count - 1];
}

static void free_series(struct speed_series *series)
{
    char *texts[] = {series->like, series->pci,  series->uuid,
                     series->test, series->unit, series->drifting_since};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
}

static void remove_series(struct host_trends *trends, size_t index)
{
    free_series(&trends->at[index]);
    trends->at[index] = trends->at[--trends->count];
}

void trends_free(struct host_trends *trends)
{
    for (size_t i = 0; i < trends->count; i++)
        free_series(&trends->at[i]);
    free(trends->at);
    *trends = (struct host_trends){0};
}

struct class_survey {
    struct samples speeds, noises;
    size_t first_host;
    bool several_hosts;
};

struct map trends_survey(struct host_trends *const *hosts, size_t count, int day)
{
    struct map surveys = {0}, classes = {0};
    for (size_t host = 0; host < count; host++) {
        for (size_t i = 0; i < hosts[host]->count; i++) {
            const struct speed_series *series = &hosts[host]->at[i];
            if (latest_of(series)->day < day - FRESH_DAYS)
                continue;
            struct class_survey *survey = map_get_text(&surveys, series->like);
            if (!survey) {
                survey = xcalloc(1, sizeof *survey);
                survey->first_host = host;
                map_put_text(&surveys, series->like, survey);
            }
            survey->several_hosts |= host != survey->first_host;
            samples_add(&survey->speeds, series->speed);
            samples_add(&survey->noises, speed_history_noise(&series->history));
        }
    }
    MAP_FOREACH(entry, &surveys) {
        struct class_survey *survey = map_value(entry);
        struct like_class *class = xcalloc(1, sizeof *class);
        class->speed = survey->several_hosts ? samples_median(&survey->speeds) : 0;
        class->noise = samples_median(&survey->noises);
        map_put_text(&classes, map_key(entry, NULL), class);
        samples_free(&survey->speeds);
        samples_free(&survey->noises);
    }
    map_clear(&surveys, free);
    return classes;
}

/* A job's share of a host starts at any GPU, so a position is only the second choice. */
static bool is_same_part(const struct speed_series *series, const char *pci, int position)
{
    return series->pci || pci ? streq(series->pci, pci) : series->position == position;
}

/* What another GPU in that slot did is of no more use. */
static void make_room(struct host_trends *trends, const struct part_speed *speed)
{
    size_t stalest = 0;
    for (size_t i = trends->count; i-- > 0;) {
        const struct speed_series *series = &trends->at[i];
        if (series->uuid && speed->uuid && streq(series->pci, speed->pci) &&
            !streq(series->uuid, speed->uuid))
            remove_series(trends, i);
    }
    if (trends->count < MAX_SERIES)
        return;
    for (size_t i = 0; i < trends->count; i++)
        if (latest_of(&trends->at[i])->day < latest_of(&trends->at[stalest])->day)
            stalest = i;
    remove_series(trends, stalest);
}

static struct speed_series *series_for(struct host_trends *trends, const struct part_speed *speed,
                                       const char *like)
{
    for (size_t i = 0; i < trends->count; i++) {
        struct speed_series *series = &trends->at[i];
        if (is_same_part(series, speed->pci, speed->position) && streq(series->like, like) &&
            (!series->uuid || !speed->uuid || streq(series->uuid, speed->uuid)))
            return series;
    }
    make_room(trends, speed);
    struct speed_series *series = ARRAY_PUSH(trends->at, trends->count);
    *series = (struct speed_series){.like = xstrdup(like),
                                    .pci = text_dup(speed->pci),
                                    .uuid = text_dup(speed->uuid),
                                    .test = xstrdup(speed->test),
                                    .unit = xstrdup(speed->unit)};
    return series;
}

void trends_add(struct host_trends *trends, const struct part_speed *speed, const char *like,
                int ranks, int64_t now)
{
    int day = (int)(now / DAYS(1));
    struct speed_series *series = series_for(trends, speed, like);
    if (ranks >= series->position_among) {
        series->position = speed->position;
        series->position_among = ranks;
    }
    series->speed = speed->speed;
    series->measured = now / SECONDS(1);
    series->unjudged = true;
    /* A network is held against the host's own partners, which may be what slows it. */
    speed_history_add(&series->history, day, speed->speed,
                      speed->position < 0 ? speed->peer_speed : 0);
}

/* Too old, or the part has since been given the same test on other terms for a week. */
static bool is_outdated(const struct host_trends *trends, const struct speed_series *series)
{
    for (const struct speed_series *other = trends->at; other < trends->at + trends->count;
         other++) {
        int behind = latest_of(other)->day - latest_of(series)->day;
        if (behind >= TREND_DAYS || (behind > SUPERSEDED_DAYS && series->drift.drifting &&
                                     streq(other->test, series->test) &&
                                     is_same_part(other, series->pci, series->position)))
            return true;
    }
    return false;
}

void trends_judge(struct host_trends *trends, const struct map *classes, const char *now)
{
    for (size_t i = trends->count; i-- > 0;)
        if (!trends->at[i].unjudged && is_outdated(trends, &trends->at[i]))
            remove_series(trends, i);
    for (size_t i = 0; i < trends->count; i++) {
        struct speed_series *series = &trends->at[i];
        if (!series->unjudged)
            continue;
        series->unjudged = false;
        const struct like_class *class = map_get_text(classes, series->like);
        if (class && series->position >= 0)
            speed_history_add(&series->history, latest_of(series)->day, series->speed,
                              class->speed);
        const struct drift_context context = {class ? class->noise : NAN, series->position < 0,
                                              series->drift.drifting};
        series->drift = drift_judge(&series->history, &context);
        if (series->drift.drifting != context.was_drifting)
            text_replace(&series->drifting_since, series->drift.drifting ? now : NULL);
    }
}

const struct speed_series *trends_worst_drift(const struct host_trends *trends)
{
    const struct speed_series *worst = NULL;
    for (size_t i = 0; i < trends->count; i++)
        if (trends->at[i].drift.drifting &&
            (!worst || trends->at[i].drift.loss > worst->drift.loss))
            worst = &trends->at[i];
    return worst;
}

void trends_forget_drifting(struct host_trends *trends)
{
    for (size_t i = trends->count; i-- > 0;)
        if (trends->at[i].drift.drifting)
            remove_series(trends, i);
}

static double relative_of(const struct speed_series *series)
{
    int16_t kept = latest_of(series)->relative;
    return kept == NO_RELATIVE ? NAN : day_speed_value(kept);
}

/* Lower is worse. What is still being measured says more than what no longer is. */
static double standing_of(const struct speed_series *series)
{
    if (series->drift.drifting)
        return -1e6 - series->drift.loss;
    double relative = relative_of(series);
    return (isnan(relative) ? 2 : fmin(relative, 2)) - 3.0 * latest_of(series)->day;
}

/* By one of the same test on other terms, such as with fewer GPUs. */
static bool is_superseded(const struct host_trends *trends, const struct speed_series *series)
{
    for (const struct speed_series *other = trends->at; other < trends->at + trends->count; other++)
        if (other->measured > series->measured && streq(other->test, series->test) &&
            is_same_part(other, series->pci, series->position))
            return !series->drift.drifting;
    return false;
}

static bool is_worst_of_part(const struct host_trends *trends, const struct speed_series *series)
{
    double standing = standing_of(series);
    for (const struct speed_series *other = trends->at; other < trends->at + trends->count; other++)
        if (other != series && is_same_part(other, series->pci, series->position) &&
            (standing_of(other) < standing || (standing_of(other) == standing && other < series)) &&
            !is_superseded(trends, other))
            return false;
    return true;
}

static void describe_history(const struct speed_history *history, struct part_trend *trend)
{
    for (size_t i = 0; i < history->count; i++) {
        while (trend->history_count < (size_t)(history->at[i].day - history->at[0].day))
            *ARRAY_PUSH(trend->history, trend->history_count) = NAN;
        *ARRAY_PUSH(trend->history, trend->history_count) =
            speed_round(day_speed_value(history->at[i].speed));
    }
}

static int by_part_and_test(const void *left, const void *right)
{
    const struct part_trend *a = left, *b = right;
    int order = text_compare_natural(a->part.name, b->part.name);
    return order ? order : strcmp(a->test, b->test);
}

void trends_describe(const struct host_trends *trends, bool detailed, struct host_status *status)
{
    for (size_t i = 0; i < trends->count; i++) {
        const struct speed_series *series = &trends->at[i];
        if (detailed ? is_superseded(trends, series)
                     : !is_worst_of_part(trends, series) || is_superseded(trends, series))
            continue;
        bool gpu = series->position >= 0;
        struct part_trend *trend = ARRAY_PUSH(status->trends, status->trend_count);
        *trend = (struct part_trend){
            .part = {gpu ? PART_GPU : PART_HOST,
                     gpu ? xasprintf("%s/gpu%d", status->host, series->position)
                         : xstrdup(status->host)},
            .pci = text_dup(series->pci),
            .test = xstrdup(series->test),
            .unit = xstrdup(series->unit),
            .speed = series->speed,
            .relative = round(1000 * relative_of(series)) / 1000,
            .weekly = round(10000 * series->drift.weekly) / 10000,
            .days = (int)series->history.count,
            .drifting = series->drift.drifting,
        };
        if (detailed)
            describe_history(&series->history, trend);
    }
    if (status->trend_count > 0)
        qsort(status->trends, status->trend_count, sizeof *status->trends, by_part_and_test);
}

cJSON *trends_to_json(const struct host_trends *trends)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < trends->count; i++) {
        const struct speed_series *series = &trends->at[i];
        cJSON *json = json_add_object(array, NULL);
        json_add_text(json, "like", series->like);
        json_add_integer(json, "position", series->position);
        json_add_integer(json, "position_among", series->position_among);
        json_add_known_text(json, "pci", series->pci);
        json_add_known_text(json, "uuid", series->uuid);
        json_add_text(json, "test", series->test);
        json_add_text(json, "unit", series->unit);
        json_add_number(json, "speed", series->speed);
        json_add_integer(json, "measured", series->measured);
        json_add_number(json, "weekly", round(1e4 * series->drift.weekly) / 1e4);
        if (series->drift.drifting) {
            json_add_text(json, "drifting_since", series->drifting_since);
            json_add_number(json, "loss", series->drift.loss);
            json_add_integer(json, "days", series->drift.days);
        }
        char *history =
            base64_encode(series->history.at, series->history.count * sizeof *series->history.at);
        json_add_text(json, "history", history);
        free(history);
    }
    return array;
}

static bool read_history(const char *text, struct speed_history *history)
{
    struct buf bytes = {0};
    bool whole = base64_decode(text, &bytes) && bytes.length > 0 &&
                 bytes.length <= sizeof history->at && bytes.length % sizeof *history->at == 0;
    if (whole) {
        memcpy(history->at, bytes.data, bytes.length);
        history->count = bytes.length / sizeof *history->at;
    }
    buf_free(&bytes);
    for (size_t i = 1; i < history->count; i++)
        whole &= history->at[i].day > history->at[i - 1].day;
    return whole;
}

struct host_trends trends_from_json(const cJSON *array)
{
    struct host_trends trends = {0};
    const cJSON *json;
    cJSON_ArrayForEach(json, array) {
        struct speed_history history = {0};
        if (!read_history(json_text(json, "history", ""), &history))
            continue;
        char *drifting_since = json_dup_text(json, "drifting_since");
        *ARRAY_PUSH(trends.at, trends.count) = (struct speed_series){
            .like = xstrdup(json_text(json, "like", "")),
            .position = json_int(json, "position", -1),
            .position_among = json_int(json, "position_among", 0),
            .pci = json_dup_text(json, "pci"),
            .uuid = json_dup_text(json, "uuid"),
            .test = xstrdup(json_text(json, "test", "")),
            .unit = xstrdup(json_text(json, "unit", "")),
            .speed = json_number(json, "speed", 0),
            .measured = json_integer(json, "measured", 0),
            .history = history,
            .drift = {json_number(json, "weekly", NAN), json_number(json, "loss", 0),
                      json_int(json, "days", 0), drifting_since != NULL},
            .drifting_since = drifting_since,
        };
    }
    return trends;
}
