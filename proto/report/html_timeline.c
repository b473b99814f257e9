/* What ran on each rank's streams and threads, on one time axis. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/page.h"
#include "proto/util/map.h"

enum {
    WIDTH = 980,
    LEFT = 190,
    RIGHT = WIDTH - 30,
    TOP = 22,
    LANE_HEIGHT = 17,
    MOST_LANES = 48,
    MOST_SPANS = 6000,
    COLORS = 6,
    TICKS = 5,
};

struct timeline {
    double start, end;
    struct strings lanes, kinds;
};

static char *lane_of(const cJSON *span)
{
    struct buf name = {0};
    buf_printf(&name, "rank %d, ", json_int(span, "rank", 0));
    grid_format_value(&name, json_get(span, "lane"), NULL);
    return buf_take(&name);
}

static size_t position(const struct strings *list, const char *text)
{
    size_t at = 0;
    while (at < list->count && !streq(list->at[at], text))
        at++;
    return at;
}

static void measure_spans(struct timeline *timeline, const cJSON *spans)
{
    struct map lanes = {0};
    const cJSON *span;
    cJSON_ArrayForEach(span, spans) {
        double start = json_number(span, "start_us", 0);
        timeline->start = fmin(timeline->start, start);
        timeline->end = fmax(timeline->end, start + json_number(span, "duration_us", 0));
        char *lane = lane_of(span);
        if (!map_put_text(&lanes, lane, timeline))
            strings_add(&timeline->lanes, lane);
        free(lane);
        const char *kind = json_text(span, "kind", "");
        if (timeline->kinds.count < COLORS && !strings_contain(&timeline->kinds, kind))
            strings_add(&timeline->kinds, kind);
    }
    map_clear(&lanes, NULL);
    timeline->end = fmax(timeline->end, timeline->start + 1);
}

static double scaled(const struct timeline *timeline, double duration)
{
    return duration * (RIGHT - LEFT) / (timeline->end - timeline->start);
}

static void draw_span(struct buf *out, const struct timeline *timeline, const cJSON *span,
                      size_t lane)
{
    double start = json_number(span, "start_us", 0), duration = json_number(span, "duration_us", 0);
    buf_printf(out, "<rect class=c%zu x=%.1f y=%zu width=%.1f height=%d><title>",
               position(&timeline->kinds, json_text(span, "kind", "")) % COLORS,
               LEFT + scaled(timeline, start - timeline->start), TOP + lane * LANE_HEIGHT + 2,
               fmax(scaled(timeline, duration), 1), LANE_HEIGHT - 4);
    html_text(out, json_text(span, "name", ""));
    buf_puts(out, ", ");
    grid_format_number(out, duration);
    buf_puts(out, " us</title></rect>\n");
}

/* Whether all of them fitted. */
static bool draw_spans(struct buf *out, const struct timeline *timeline, const cJSON *spans)
{
    int drawn = 0;
    const cJSON *span;
    cJSON_ArrayForEach(span, spans) {
        char *name = lane_of(span);
        size_t lane = position(&timeline->lanes, name);
        free(name);
        if (lane < MOST_LANES && drawn < MOST_SPANS) {
            draw_span(out, timeline, span, lane);
            drawn++;
        }
    }
    return drawn == cJSON_GetArraySize(spans);
}

static void draw_frame(struct buf *out, const struct timeline *timeline, size_t lanes)
{
    for (int tick = 0; tick <= TICKS; tick++) {
        double time = (timeline->end - timeline->start) * tick / TICKS;
        double x = LEFT + scaled(timeline, time);
        buf_printf(out, "<path class=rule d='M%.1f %dv%zu'/>", x, TOP, lanes * LANE_HEIGHT);
        buf_printf(out, "<text x=%.1f y=%d text-anchor=middle>%.4g ms</text>\n", x, TOP - 8,
                   time / 1000);
    }
    for (size_t lane = 0; lane < lanes; lane++) {
        buf_printf(out, "<text x=0 y=%zu>", TOP + lane * LANE_HEIGHT + 12);
        html_text(out, timeline->lanes.at[lane]);
        buf_puts(out, "</text>\n");
    }
}

void html_timeline(struct buf *out, const cJSON *spans)
{
    struct timeline timeline = {INFINITY, -INFINITY};
    measure_spans(&timeline, spans);
    if (timeline.lanes.count == 0)
        return;
    strings_sort(&timeline.lanes);
    size_t lanes = MIN_OF(timeline.lanes.count, MOST_LANES);
    buf_printf(out,
               "<figure class=timeline><svg viewBox='0 0 %d %zu' role=img aria-label=Timeline>\n",
               WIDTH, TOP + lanes * LANE_HEIGHT + 2);
    draw_frame(out, &timeline, lanes);
    bool whole = draw_spans(out, &timeline, spans);
    buf_puts(out, "</svg><p class=legend>");
    for (size_t i = 0; i < timeline.kinds.count; i++) {
        buf_printf(out, "<span><i class=c%zu></i>", i);
        html_text(out, timeline.kinds.at[i]);
        buf_puts(out, "</span>");
    }
    buf_printf(out,
               "</p><p class=note>%sAt most the first %d ranks are drawn. Every rank is in "
               "trace.json, which Perfetto opens.</p>",
               whole ? "" : "This is only a part. ", PAGE_TIMELINE_RANKS);
    buf_puts(out, "</figure>\n");
    strings_free(&timeline.lanes);
    strings_free(&timeline.kinds);
}
