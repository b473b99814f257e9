#include "proto/report/host_metrics.h"

#include <math.h>

#include "proto/report/describe.h"
#include "proto/report/gauges.h"
#include "proto/util/clock.h"

static void add_against_host(struct map *families, const struct finding *finding, const char *host)
{
    *gauge(families, "host_findings", "The findings that stand against a host.",
           LABELS({"host", host}, {"kind", finding_kind_name(finding)},
                  {"severity", severity_names[finding->severity]})) += 1;
}

static void add_against_parts(struct map *families, const struct finding *finding)
{
    for (size_t i = 0; i < finding->part_count; i++) {
        const struct part_name *part = &finding->parts[i];
        if (part->kind != PART_HOST)
            *gauge(families, "part_findings",
                   "The findings that stand against a GPU, NIC, rail, switch or NVLink domain.",
                   LABELS({"part_kind", part_kind_names[part->kind]}, {"part", part->name},
                          {"kind", finding_kind_name(finding)},
                          {"severity", severity_names[finding->severity]})) += 1;
    }
}

static void add_excluded(struct map *families, const char *host)
{
    *gauge(families, "host_excluded", "1 for a host with a confirmed failure, to be drained.",
           LABELS({"host", host})) = 1;
}

static void add_avoided(struct map *families, const char *host)
{
    *gauge(families, "host_avoided", "1 for a host that the next job should start without.",
           LABELS({"host", host})) = 1;
}

void host_metrics_of_run(struct map *families, const struct result *result)
{
    if (result->injected_count > 0)
        return;
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        for (size_t j = 0; j < finding->hosts.count; j++)
            add_against_host(families, finding, finding->hosts.at[j]);
        add_against_parts(families, finding);
    }
    for (size_t i = 0; i < result->exclude.count; i++)
        add_excluded(families, result->exclude.at[i]);
    for (size_t i = 0; i < result->avoid.count; i++)
        add_avoided(families, result->avoid.at[i]);
}

static void add_trend(struct map *families, const char *host, const struct part_trend *trend)
{
    const struct label *labels =
        LABELS({"host", host}, {"part_kind", part_kind_names[trend->part.kind]},
               {"part", trend->part.name}, {"pci", known_or(trend->pci, "")});
    if (!isnan(trend->relative))
        *gauge(families, "part_speed_ratio",
               "A part's latest speed over its peers', in its worst test.", labels) =
            trend->relative;
    if (!isnan(trend->weekly))
        *gauge(families, "part_weekly_change_ratio",
               "How its speed in that test changes in a week.", labels) = trend->weekly;
    if (trend->drifting)
        *gauge(families, "part_drifting", "1 for a part that keeps losing speed.", labels) = 1;
    if (trend->part.kind == PART_HOST)
        *gauge(families, "host_busbw_bytes_per_second",
               "The latest bandwidth of a host with its best partner.", LABELS({"host", host})) =
            1e9 * trend->speed;
}

static void add_host(struct map *families, const struct host_status *host)
{
    const struct label name = {"host", host->host};
    for (int state = 0; state < HOST_STATE_COUNT; state++)
        *gauge(families, "host_state", "1 for the state that a host is in.",
               LABELS(name, {"state", host_state_names[state]})) = (int)host->state == state;
    if (host->since)
        *gauge(families, "host_state_since_time_seconds", "When it came to be in it.",
               LABELS(name)) = to_seconds(clock_parse(host->since));
    if (host->tested)
        *gauge(families, "host_tested_time_seconds", "When a host was last tested.", LABELS(name)) =
            to_seconds(clock_parse(host->tested));
    if (host->network_tested)
        *gauge(families, "host_network_tested_time_seconds",
               "When it last passed with other hosts.", LABELS(name)) =
            to_seconds(clock_parse(host->network_tested));
    if (host->state == HOST_FAILED)
        add_excluded(families, host->host);
    if (host->avoid)
        add_avoided(families, host->host);
    for (size_t i = 0; i < host->faults.count; i++) {
        const struct finding *finding = &host->faults.at[i].finding;
        add_against_host(families, finding, host->host);
        /* Both ends of a path have its finding. */
        if (finding->hosts.count < 2 || streq(finding->hosts.at[0], host->host))
            add_against_parts(families, finding);
    }
    for (size_t i = 0; i < host->trend_count; i++)
        add_trend(families, host->host, &host->trends[i]);
}

void host_metrics_of_fleet(struct map *families, const struct fleet_status *fleet)
{
    for (size_t i = 0; i < fleet->host_count; i++)
        add_host(families, &fleet->hosts[i]);
    for (size_t i = 0; i < fleet->fabric.count; i++) {
        const struct finding *finding = &fleet->fabric.at[i].finding;
        add_against_parts(families, finding);
        *gauge(families, "fabric_findings",
               "The findings that stand against the fabric, or all hosts alike.",
               LABELS({"scope", scope_names[finding->scope]}, {"kind", finding_kind_name(finding)},
                      {"severity", severity_names[finding->severity]})) += 1;
    }
}
