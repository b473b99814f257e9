#include "tools/pgctl/output/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/output/summary.h"

static const int64_t LOG_INTERVAL = SECONDS(10);

void progress_clear(struct progress *progress)
{
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    progress->drawn = false;
}

/* Localising can take minutes more, so what is known is said at once. */
static void tell_findings(struct progress *progress, const struct result *status)
{
    for (size_t i = progress->findings_told; i < status->findings.count; i++) {
        const struct finding *finding = &status->findings.at[i];
        struct buf accused = {0};
        describe_accused(&accused, finding);
        progress_clear(progress);
        log_info("found: %s %s", finding_kind_name(finding), buf_text(&accused));
        buf_free(&accused);
    }
    progress->findings_told = status->findings.count;
}

static void log_progress(struct progress *progress, const struct result *status)
{
    const struct run_progress *now = &status->progress;
    char stage[sizeof progress->stage];
    snprintf(stage, sizeof stage, "%s %s %s", result_state_names[status->state],
             known_or(now->step, ""), known_or(now->purpose, ""));
    if (streq(stage, progress->stage) && clock_now() - progress->logged_at < LOG_INTERVAL)
        return;
    text_copy(progress->stage, sizeof progress->stage, stage);
    progress->logged_at = clock_now();
    struct buf text = {0};
    describe_progress(&text, status);
    log_info("%s", buf_text(&text));
    buf_free(&text);
}

void progress_show(struct progress *progress, const struct result *status)
{
    tell_findings(progress, status);
    struct terminal terminal = terminal_open(STDERR_FILENO);
    if (!terminal.live) {
        log_progress(progress, status);
        return;
    }
    summary_draw_progress(&terminal, status);
    fprintf(stderr, "\r%s\033[K", buf_text(&terminal.text));
    progress->drawn = true;
    buf_free(&terminal.text);
}
