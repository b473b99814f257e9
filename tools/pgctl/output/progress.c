#include "tools/pgctl/output/progress.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/job_overview.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/output/summary.h"

static const int64_t SHORTEST_INTERVAL = SECONDS(10);
static const int64_t LONGEST_INTERVAL = SECONDS(600);

void progress_clear(struct progress *progress)
{
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    progress->drawn = false;
}

void progress_finish(struct progress *progress)
{
    progress_clear(progress);
    map_clear(&progress->told, NULL);
    map_clear(&progress->remarks, NULL);
    text_replace(&progress->stage, NULL);
}

/* Notes that this kind of finding has been made about `subject`, which it frees. True the first
 * time. */
static bool note_subject(struct progress *progress, const struct finding *finding, char *subject)
{
    char *key = xasprintf("%s %s", finding_kind_name(finding), subject);
    bool first = !map_put_text(&progress->told, key, progress);
    free(key);
    free(subject);
    return first;
}

/* Until a run ends, its findings are inserted, reworded, merged and withdrawn. What lasts is a
 * finding's kind and whom it accuses, so one is news if its kind is new for any of them. */
static bool is_news(struct progress *progress, const struct finding *finding)
{
    const struct ranks *ranks = &finding->ranks;
    const struct strings *hosts = &finding->hosts;
    bool news = false;
    for (size_t i = 0; i < ranks->count; i++)
        news |= note_subject(progress, finding, xasprintf("rank %d", ranks->at[i]));
    for (size_t i = 0; i < hosts->count; i++)
        news |= note_subject(progress, finding, xasprintf("host %s", hosts->at[i]));
    /* Both ends of a new path may be known from other paths. */
    if (finding->scope == SCOPE_PATH && hosts->count == 2)
        news |=
            note_subject(progress, finding, xasprintf("hosts %s %s", hosts->at[0], hosts->at[1]));
    else if (finding->scope == SCOPE_PATH && ranks->count == 2)
        news |=
            note_subject(progress, finding, xasprintf("ranks %d %d", ranks->at[0], ranks->at[1]));
    if (ranks->count > 0 || hosts->count > 0)
        return news;

    for (size_t i = 0; i < finding->part_count; i++)
        news |= note_subject(
            progress, finding,
            xasprintf("%s %s", part_kind_names[finding->parts[i].kind], finding->parts[i].name));
    if (finding->part_count > 0)
        return news;
    return note_subject(progress, finding, xasprintf("step %s", known_or(finding->step, "")));
}

/* Localising can take minutes more, so what is known is said at once. */
static void tell_findings(struct progress *progress, const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        if (finding->severity == SEVERITY_NOTE || !is_news(progress, finding))
            continue;
        struct buf subject = {0};
        describe_accused(&subject, finding);
        if (subject.length == 0 && finding->step)
            buf_printf(&subject, "in step %s", finding->step);
        progress_clear(progress);
        log_info("found: %s%s%s", finding_kind_name(finding), subject.length ? " " : "",
                 buf_text(&subject));
        buf_free(&subject);
    }
}

/* A change of state and each turn of a diagnosis are logged at once. While all goes well the
 * lines come ever more seldom, so a check of seconds takes one, and a soak of an hour a dozen. */
static void log_progress(struct progress *progress, const struct result *status)
{
    const struct run_progress *now = &status->progress;
    if (status->state == RESULT_RUNNING && !now->step && !status->reason)
        return; /* between two rounds */
    bool detailed = progress->each_step || now->diagnosing;
    char *stage = xasprintf("%d %d %d %s %s", status->state, now->diagnosing, !now->step,
                            detailed ? known_or(now->step, "") : "",
                            detailed ? known_or(now->purpose, "") : "");
    bool changed = !streq(stage, progress->stage);
    free(progress->stage);
    progress->stage = stage;
    if (!changed && clock_now() - progress->logged_at < progress->interval)
        return;
    progress->interval = changed || progress->each_step
                             ? SHORTEST_INTERVAL
                             : MIN_OF(2 * progress->interval, LONGEST_INTERVAL);
    progress->logged_at = clock_now();
    struct buf text = {0};
    describe_progress(&text, status);
    log_info("%s", buf_text(&text));
    buf_free(&text);
}

/* A remark is the same one while only its figures change. */
static void log_remarks(struct progress *progress, const struct strings *remarks)
{
    for (size_t i = 0; i < remarks->count; i++) {
        struct buf words = {0};
        for (const char *word = remarks->at[i]; *word; word += strspn(word, " ")) {
            size_t length = strcspn(word, " ");
            if (!isdigit((unsigned char)*word))
                buf_append(&words, word, length);
            word += length;
        }
        if (!map_put_text(&progress->remarks, buf_text(&words), progress))
            log_info("%s", remarks->at[i]);
        buf_free(&words);
    }
}

/* A job may run for weeks, so nothing is repeated. */
static void log_job(struct progress *progress, const struct result *status)
{
    const struct job_figures *watch = status->watch;
    struct buf stage = {0}, text = {0};
    buf_printf(&stage, "%d %d %zu ", status->state, status->world_size, status->findings.count);
    if (watch && watch->waiting)
        ranks_name(&stage, &watch->awaited);
    if (!streq(buf_text(&stage), progress->stage)) {
        text_replace(&progress->stage, buf_text(&stage));
        job_describe_progress(&text, status);
        log_info("%s", buf_text(&text));
    }
    buf_free(&stage);
    buf_free(&text);
    if (watch)
        log_remarks(progress, &watch->remarks);
}

/* A job that hangs again at the same rank is news again. */
static void tell_withdrawals(struct progress *progress, const struct findings *findings)
{
    struct progress standing = {0};
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].severity != SEVERITY_NOTE)
            is_news(&standing, &findings->at[i]);
    struct strings kinds = {0};
    MAP_FOREACH(entry, &progress->told) {
        const char *key = map_key(entry, NULL);
        char *kind = xstrndup(key, strcspn(key, " "));
        if (!map_get_text(&standing.told, key) && !strings_contain(&kinds, kind)) {
            strings_add(&kinds, kind);
            progress_clear(progress);
            log_info("withdrawn: %s", key);
        }
        free(kind);
    }
    strings_free(&kinds);
    map_clear(&progress->told, NULL);
    MAP_FOREACH(entry, &standing.told)
        map_put_text(&progress->told, map_key(entry, NULL), progress);
    map_clear(&standing.told, NULL);
}

void progress_show(struct progress *progress, const struct result *status)
{
    tell_findings(progress, &status->findings);
    if (status->job)
        tell_withdrawals(progress, &status->findings);
    struct terminal terminal = terminal_open(STDERR_FILENO);
    if (!terminal.live) {
        (status->job ? log_job : log_progress)(progress, status);
        return;
    }
    summary_draw_progress(&terminal, status);
    fprintf(stderr, "\r%s\033[K", buf_text(&terminal.text));
    progress->drawn = true;
    buf_free(&terminal.text);
}
