#include "tools/pgctl/output/job_news.h"

#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "tools/pgctl/output/summary.h"

static const double LONG_WAIT = 10;

static void tell_wait(struct job_news *news, const struct job_figures *watch)
{
    bool is_long = watch && watch->waiting && watch->waited >= LONG_WAIT;
    if (is_long && (news->waited == 0 || watch->waited < news->waited))
        log_info("%s", watch->waiting);
    news->waited = is_long ? watch->waited : 0;
}

/* Its evidence is left out, since that changes as time passes. */
static void add_title(struct strings *titles, const struct finding *finding)
{
    struct buf accused = {0};
    describe_accused(&accused, finding);
    strings_addf(titles, "%s %s%s%s", severity_names[finding->severity], finding_kind_name(finding),
                 accused.length ? " " : "", buf_text(&accused));
    buf_free(&accused);
}

static void tell_findings(struct job_news *news, const struct findings *findings)
{
    struct strings titles = {0};
    struct findings fresh = {0}; /* borrows what they point to */
    for (size_t i = 0; i < findings->count; i++) {
        add_title(&titles, &findings->at[i]);
        if (!strings_contain(&news->findings, titles.at[i]))
            *ARRAY_PUSH(fresh.at, fresh.count) = findings->at[i];
    }
    for (size_t i = 0; i < news->findings.count; i++)
        if (!strings_contain(&titles, news->findings.at[i]))
            log_info("withdrawn: %s", news->findings.at[i]);
    summary_log_findings(&fresh);
    free(fresh.at);
    strings_free(&news->findings);
    news->findings = titles;
}

void job_news_tell(struct job_news *news, const struct result *status)
{
    tell_wait(news, status->watch);
    tell_findings(news, &status->findings);
}

void job_news_free(struct job_news *news)
{
    strings_free(&news->findings);
}
