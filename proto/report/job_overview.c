#include "proto/report/job_overview.h"

#include <math.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/util/units.h"

enum {
    STRIP_WIDTH = 20,
    LONGEST_RANK_LIST = 16,
};

const int job_waiting_levels[WAITING_LEVELS] = {0, 2, 5, 10, 25, 50};
/* No space and no comma, at which a table would break the line. */
static const char STRIP_MARKS[WAITING_LEVELS + 1] = "_.:+*#";
static const char STRIP_UNKNOWN = '?';

size_t job_waiting_level(double percentage)
{
    size_t level = 0;
    while (level + 1 < WAITING_LEVELS && percentage >= job_waiting_levels[level + 1])
        level++;
    return level;
}

double job_history_time(const struct job_figures *watch, size_t entry)
{
    double span = (double)watch->history_length * watch->history_period;
    return fmax(watch->seconds - span, 0) + (double)entry * watch->history_period;
}

struct ranks job_named_ranks(const struct result *result)
{
    struct ranks named = {0};
    ranks_add_all(&named, &result->watch->awaited);
    for (size_t i = 0; i < result->findings.count; i++)
        ranks_add_all(&named, &result->findings.at[i].ranks);
    return named;
}

struct rank_order {
    const struct result *result;
    struct ranks named;
};

static int urgency(const struct rank_figures *rank, const struct rank_order *order)
{
    if (ranks_contain(&order->named, rank->rank))
        return 2;
    bool as_expected = streq(rank->state, "running") || streq(rank->state, "waiting") ||
                       (streq(rank->state, "exited") && order->result->state == RESULT_DONE);
    return !as_expected;
}

static int compare_ranks(const void *left, const void *right, void *order)
{
    const struct rank_figures *a = *(const struct rank_figures *const *)left;
    const struct rank_figures *b = *(const struct rank_figures *const *)right;
    int more_urgent = urgency(b, order) - urgency(a, order);
    if (more_urgent)
        return more_urgent;
    /* fmin puts those of unknown waiting last. */
    double first = fmin(a->waiting, INFINITY), second = fmin(b->waiting, INFINITY);
    if (first != second)
        return first < second ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

const struct rank_figures **job_sort_ranks(const struct result *result)
{
    const struct job_figures *watch = result->watch;
    const struct rank_figures **sorted =
        xcalloc(watch->rank_count + 1, sizeof(struct rank_figures *));
    for (size_t i = 0; i < watch->rank_count; i++)
        sorted[i] = &watch->ranks[i];
    struct rank_order order = {result, job_named_ranks(result)};
    qsort_r(sorted, watch->rank_count, sizeof(struct rank_figures *), compare_ranks, &order);
    ranks_free(&order.named);
    return sorted;
}

void job_describe_time(struct buf *out, const struct job_figures *watch)
{
    size_t start = out->length;
    if (!isnan(watch->in_calls)) {
        describe_share(out, watch->in_calls);
        buf_puts(out, " of the time in collectives");
    }
    if (!isnan(watch->waiting_share)) {
        buf_puts(out, out->length > start ? ", " : "");
        describe_share(out, watch->waiting_share);
        buf_puts(out, " waiting for other ranks");
    }
    double rate = watch->calls_per_second;
    if (!isnan(rate)) {
        buf_puts(out, out->length > start ? ", " : "");
        grid_format_number(out, rate >= 10 ? round(rate) : rate);
        buf_puts(out, " calls/s");
    }
}

void job_describe_progress(struct buf *out, const struct result *result)
{
    const struct job_figures *watch = result->watch;
    if (watch && watch->waiting) {
        buf_puts(out, watch->waiting);
        return;
    }
    struct buf details = {0};
    describe_conclusion(&details, result);
    if (watch && details.length == 0)
        job_describe_time(&details, watch);
    describe_run(out, result);
    buf_printf(out, ": %s%s%s", describe_outcome(result), details.length ? ", " : "",
               buf_text(&details));
    buf_free(&details);
}

const char *job_time_heading(const struct result *result)
{
    return result->state == RESULT_DONE ? "The median rank, over the whole job"
                                        : "The median rank, in the last few seconds";
}

static void add_share(struct grid *grid, double share)
{
    struct buf text = {0};
    describe_share(&text, share);
    grid_take(grid, &text);
}

/* A data-parallel group's ranks fold into no range. */
static void add_members(struct grid *grid, const struct communicator_figures *communicator)
{
    struct buf list = {0};
    ranks_format(&list, &communicator->ranks);
    const char *text = buf_text(&list);
    const char *cut =
        list.length > LONGEST_RANK_LIST ? memrchr(text, ',', LONGEST_RANK_LIST - 3) : NULL;
    if (cut)
        strings_addf(&grid->cells, "%.*s,...", (int)(cut - text), text);
    else
        grid_add(grid, text);
    buf_free(&list);
}

void job_overview_communicators(struct grid *grid, const struct result *result, size_t limit)
{
    const struct job_figures *watch = result->watch;
    grid_add_column(grid, "name", NULL, false);
    grid_add_column(grid, "size", NULL, true);
    grid_add_column(grid, "ranks", NULL, false);
    grid_add_column(grid, "calls", NULL, true);
    grid_add_column(grid, "bytes", NULL, true);
    grid_add_column(grid, "time", NULL, true);
    grid_add_column(grid, "busbw", "GB/s", true);
    size_t count = MIN_OF(watch->communicator_count, limit);
    for (size_t i = 0; i < count; i++) {
        const struct communicator_figures *communicator = &watch->communicators[i];
        char bytes[UNITS_TEXT_SIZE];
        struct buf busbw = {0};
        grid_add(grid, known_or(communicator->name, "?"));
        grid_add_count(grid, communicator->size);
        add_members(grid, communicator);
        grid_add_count(grid, communicator->calls);
        grid_add(grid, units_format_bytes(communicator->bytes, bytes));
        add_share(grid, communicator->in_calls);
        if (!isnan(communicator->busbw))
            grid_format_number(&busbw, communicator->busbw);
        grid_take(grid, &busbw);
    }
    grid->omitted = watch->communicator_total - count;
    grid_drop_empty_columns(grid);
}

/* Each mark is the mean of the entries that it stands for. */
static void add_strip(struct grid *grid, const struct rank_figures *rank, size_t length)
{
    char strip[STRIP_WIDTH + 1] = {0};
    size_t width = MIN_OF(length, STRIP_WIDTH);
    for (size_t mark = 0; mark < width; mark++) {
        double sum = 0, known = 0;
        for (size_t i = mark * length / width; i < (mark + 1) * length / width; i++) {
            if (rank->history[i] != NO_PERCENTAGE) {
                sum += rank->history[i];
                known++;
            }
        }
        strip[mark] =
            (char)(known > 0 ? STRIP_MARKS[job_waiting_level(sum / known)] : STRIP_UNKNOWN);
    }
    grid_add(grid, strip);
}

void job_overview_ranks(struct grid *grid, const struct result *result, size_t limit)
{
    const struct job_figures *watch = result->watch;
    grid_add_column(grid, "rank", NULL, true);
    grid_add_column(grid, "host", NULL, false);
    grid_add_column(grid, "state", NULL, false);
    grid_add_column(grid, "in calls", NULL, true);
    grid_add_column(grid, "waiting", NULL, true);
    grid_add_column(grid, "over time", NULL, true); /* as a number, it is never broken */
    const struct rank_figures **sorted = watch->rank_total > limit ? job_sort_ranks(result) : NULL;
    size_t count = MIN_OF(watch->rank_count, limit);
    for (size_t i = 0; i < count; i++) {
        const struct rank_figures *rank = sorted ? sorted[i] : &watch->ranks[i];
        grid_add_count(grid, rank->rank);
        grid_add(grid, known_or(rank->host, ""));
        grid_add(grid, known_or(rank->state, ""));
        add_share(grid, rank->in_calls);
        add_share(grid, rank->waiting);
        add_strip(grid, rank, watch->history_length);
    }
    free(sorted);
    grid->omitted = watch->rank_total - count;
    grid_drop_empty_columns(grid);
}

void job_explain_ranks(struct strings *notes, const struct result *result, size_t limit)
{
    const struct job_figures *watch = result->watch;
    if (watch->rank_total > limit)
        strings_add(notes, "Ranks in trouble come first, then those who wait least: the late ones");
    if (watch->history_length == 0)
        return;
    struct buf text = {0};
    buf_puts(&text, "Waiting over ");
    describe_seconds(&text, watch->seconds - job_history_time(watch, 0));
    buf_puts(&text, ":");
    for (size_t level = 1; level < WAITING_LEVELS; level++)
        buf_printf(&text, "  %c <%d%%", STRIP_MARKS[level - 1], job_waiting_levels[level]);
    strings_addf(notes, "%s  %c more  %c unknown", buf_text(&text), STRIP_MARKS[WAITING_LEVELS - 1],
                 STRIP_UNKNOWN);
    buf_free(&text);
}

static void add_job(struct grid *grid, const struct result *job, const char *waiting)
{
    struct buf news = {0};
    describe_findings(&news, &job->findings);
    if (*waiting)
        buf_printf(&news, "%s%s", news.length ? "; " : "", waiting);
    grid_add(grid, known_or(job->job, "?"));
    grid_add(grid, describe_outcome(job));
    grid_add_count(grid, job->world_size);
    grid_take(grid, &news);
}

void job_overview_list(struct grid *grid, const cJSON *jobs, const struct result *shown)
{
    grid_add_column(grid, "job", NULL, false);
    grid_add_column(grid, "state", NULL, false);
    grid_add_column(grid, "ranks", NULL, true);
    grid_add_column(grid, "trouble", NULL, false);
    /* Those in trouble come first, as the table may be cut. */
    for (int troubled = 1; troubled >= 0; troubled--) {
        const cJSON *summary;
        cJSON_ArrayForEach(summary, jobs) {
            const char *waiting = json_text(summary, "waiting", "");
            if ((*waiting || cJSON_GetArraySize(json_get(summary, "findings")) > 0) != troubled)
                continue;
            struct result job = result_from_json(summary);
            if (!streq(job.run, shown->run))
                add_job(grid, &job, waiting);
            result_free(&job);
        }
    }
    grid_drop_empty_columns(grid);
}
