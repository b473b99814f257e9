/* Every family here begins with "job_", so that no job can raise or clear an alert on a check. A
 * job's series are bounded in number, whatever its size. */
#include "proto/report/job_metrics.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/job_overview.h"

enum {
    MOST_COMMUNICATORS = 16,
    MOST_RANKS = 32,
    MOST_HOSTS = 32,
    NUMBER_SIZE = 16,
};

struct job_gauges {
    struct map *families;
    const struct result *job;
};

/* Prometheus keeps the label `job` for itself. A name is unique only in a pool and for a user. */
static double *job_gauge(const struct job_gauges *gauges, const char *name, const char *help,
                         const struct label *labels)
{
    const struct result *job = gauges->job;
    struct buf text = {0};
    gauge_append_label(&text, "job_name", job->job);
    gauge_append_label(&text, "pool", known_or(job->pool, ""));
    if (job->watch && job->watch->user)
        gauge_append_label(&text, "user", job->watch->user);
    for (; labels && labels->name; labels++)
        gauge_append_label(&text, labels->name, labels->value);
    double *value = gauge_with_labels(gauges->families, name, help, buf_text(&text));
    buf_free(&text);
    return value;
}

/* What is unknown has no series. */
static void set(const struct job_gauges *gauges, const char *name, const char *help,
                const struct label *labels, double value)
{
    if (isfinite(value))
        *job_gauge(gauges, name, help, labels) = value;
}

static void add_findings(const struct job_gauges *gauges)
{
    const struct finding **findings = describe_sort_findings(&gauges->job->findings);
    size_t hosts = 0;
    for (size_t i = 0; findings[i]; i++) {
        struct label kind = {"kind", finding_kind_name(findings[i])};
        struct label severity = {"severity", severity_names[findings[i]->severity]};
        *job_gauge(gauges, "job_findings", "A job's findings.", LABELS(kind, severity)) += 1;
        for (size_t j = 0; j < findings[i]->hosts.count && hosts < MOST_HOSTS; j++, hosts++)
            *job_gauge(gauges, "job_host_findings", "A job's findings that name a host.",
                       LABELS({"host", findings[i]->hosts.at[j]}, kind, severity)) += 1;
    }
    free(findings);
}

static void add_communicator(const struct job_gauges *gauges,
                             const struct communicator_figures *communicator)
{
    /* Sibling groups may have one name. */
    char first[NUMBER_SIZE] = "";
    if (communicator->ranks.count > 0)
        snprintf(first, sizeof first, "%d", communicator->ranks.at[0]);
    const struct label *labels =
        LABELS({"communicator", known_or(communicator->name, "")}, {"first_rank", first});
    set(gauges, "job_communicator_calls", "The calls so far of a communicator's busiest member.",
        labels, (double)communicator->calls);
    set(gauges, "job_communicator_bytes", "The bytes so far of a communicator's busiest member.",
        labels, (double)communicator->bytes);
    set(gauges, "job_communicator_time_ratio",
        "The median member's share of time in a communicator.", labels, communicator->in_calls);
    set(gauges, "job_communicator_busbw_bytes_per_second",
        "The bus bandwidth of a communicator's largest recent call.", labels,
        communicator->busbw * 1e9);
}

static void add_ranks(const struct job_gauges *gauges)
{
    const struct job_figures *watch = gauges->job->watch;
    const struct rank_figures **ranks = job_sort_ranks(gauges->job);
    for (size_t i = 0; ranks[i] && i < MOST_RANKS; i++) {
        char number[NUMBER_SIZE];
        snprintf(number, sizeof number, "%d", ranks[i]->rank);
        const struct label *labels =
            LABELS({"rank", number}, {"host", known_or(ranks[i]->host, "")});
        set(gauges, "job_rank_waiting_ratio",
            "A rank's share of time waiting; in a large job, of those who wait least.", labels,
            ranks[i]->waiting);
        if (ranks_contain(&watch->awaited, ranks[i]->rank))
            set(gauges, "job_rank_awaited", "1 for a rank that its job is waiting for.", labels, 1);
    }
    free(ranks);
}

static void add_figures(const struct job_gauges *gauges, const struct job_figures *watch)
{
    set(gauges, "job_duration_seconds", "How long a job has been watched.", NULL, watch->seconds);
    set(gauges, "job_collective_time_ratio", "The median rank's share of time in collectives.",
        NULL, watch->in_calls);
    set(gauges, "job_waiting_ratio", "The median rank's share of time waiting for others.", NULL,
        watch->waiting_share);
    set(gauges, "job_calls_per_second", "The median rank's rate of calls.", NULL,
        watch->calls_per_second);
    set(gauges, "job_waited_seconds", "How long a job has been held up; 0 while it moves.", NULL,
        watch->waited);
    for (size_t i = 0; i < watch->communicator_count && i < MOST_COMMUNICATORS; i++)
        add_communicator(gauges, &watch->communicators[i]);
    add_ranks(gauges);
}

void job_metrics_add(struct map *families, const struct result *job)
{
    const struct job_gauges gauges = {families, job};
    set(&gauges, "job_info", "A watched job, with its verdict or else its state.",
        LABELS({"run", known_or(job->run, "")}, {"outcome", describe_outcome(job)}), 1);
    set(&gauges, "job_ranks", "Ranks in a job.", NULL, job->world_size);
    add_findings(&gauges);
    if (job->watch)
        add_figures(&gauges, job->watch);
}
