/* The interface on which NCCL's ranks meet, and whether they can. */
#include <stdlib.h>

#include "daemon/judge/rules/preflight/survey.h"

/* How a host's calls went. */
struct traffic {
    int rank;             /* that spoke for it */
    int called, answered; /* by others */
    int placed_well;      /* its own calls that were answered */
    int witnesses;        /* callers that failed here, and succeeded elsewhere */
    const cJSON *failure; /* one of the calls to it */
};

static const char *column(const struct survey *survey, int rank, const char *name)
{
    return json_text(survey->ranks[rank], name, NULL);
}

static bool has_interface(const cJSON *row, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = json_text(row, "interfaces", ""); *at; at += strspn(at, ",")) {
        if (strcspn(at, ",") == length && strncmp(at, name, length) == 0)
            return true;
        at += strcspn(at, ",");
    }
    return false;
}

static bool all_have_interface(const struct survey *survey, const char *name)
{
    for (size_t rank = 0; rank < survey->world->size; rank++)
        if (survey->ranks[rank] && !has_interface(survey->ranks[rank], name))
            return false;
    return true;
}

/* The interfaces that reach the daemon are known to carry traffic between hosts. */
static char *advise_interface(const struct survey *survey)
{
    struct poll names = {0};
    struct buf value = {0};
    poll_column(&names, survey->world, survey->ranks, "daemon_interface");
    MAP_FOREACH(entry, &names.factions) {
        const char *name = map_key(entry, NULL);
        if (all_have_interface(survey, name)) {
            buf_free(&value);
            buf_puts(&value, name);
            break;
        }
        buf_printf(&value, "%s%s", value.length ? "," : "", name);
    }
    char *advice =
        xasprintf("NCCL_SOCKET_IFNAME=%s works on all hosts: it is how they reach the daemon.",
                  value.length ? value.data : "lo");
    buf_free(&value);
    poll_free(&names);
    return advice;
}

/* The cpu backend follows NCCL's choice only when NCCL_SOCKET_IFNAME makes it. */
static bool depends_on_choice(const struct survey *survey, int rank)
{
    return survey->on_gpus || survey_setting(survey, rank, "NCCL_SOCKET_IFNAME") ||
           streq(column(survey, rank, "interface"), column(survey, rank, "daemon_interface"));
}

static void check_choice(const struct survey *survey, int rank, const char *advice)
{
    const char *error = column(survey, rank, "interface_error");
    const char *interfaces = json_text(survey->ranks[rank], "interfaces", "");
    struct finding finding = {"config", SEVERITY_FAIL, SCOPE_JOB, .advice = advice,
                              .set_aside = depends_on_choice(survey, rank)};
    if (error)
        survey_report(survey, rank, finding, "%s; the host has %s", error,
                      *interfaces ? interfaces : "only loopback and link-local addresses");
}

static int host_of(const struct survey *survey, const cJSON *path, const char *end)
{
    int rank = json_int(path, end, -1);
    return rank >= 0 && rank < (int)survey->world->size ? survey->world->ranks[rank].host : -1;
}

static struct traffic *count_traffic(const struct survey *survey)
{
    struct traffic *hosts = xcalloc(survey->world->host_count, sizeof *hosts);
    const cJSON *path;
    cJSON_ArrayForEach(path, survey->paths) {
        int from = host_of(survey, path, "from_rank"), to = host_of(survey, path, "to_rank");
        if (to < 0)
            continue;
        hosts[to].rank = json_int(path, "to_rank", 0);
        hosts[to].called++;
        hosts[to].answered += json_flag(path, "reached");
        hosts[from].placed_well += json_flag(path, "reached");
        if (!json_flag(path, "reached"))
            hosts[to].failure = path;
    }
    cJSON_ArrayForEach(path, survey->paths) {
        int from = host_of(survey, path, "from_rank"), to = host_of(survey, path, "to_rank");
        if (to >= 0 && !json_flag(path, "reached") && hosts[from].placed_well)
            hosts[to].witnesses++;
    }
    return hosts;
}

static bool is_unreachable(const struct traffic *host)
{
    return host->called && !host->answered;
}

/* A host that nobody reaches is misconfigured if its address or its interface is the wrong kind,
 * and broken if those are like everyone's. */
static bool chose_badly(const struct survey *survey, const struct traffic *host,
                        const struct faction *usual)
{
    const char *interface = column(survey, host->rank, "interface");
    return !streq(column(survey, host->rank, "address_scope"), "routable") ||
           (!streq(interface, column(survey, host->rank, "daemon_interface")) &&
            (!usual || !streq(interface, usual->answer)));
}

/* False if the calls do not show whose fault it is. */
static bool report_unreachable(const struct survey *survey, const struct traffic *host,
                               const struct faction *usual, const char *advice)
{
    const cJSON *row = survey->ranks[host->rank];
    const char *scope = json_text(row, "address_scope", "");
    struct finding finding = {"config",         SEVERITY_FAIL,
                              SCOPE_JOB,        &world_host_of(survey->world, host->rank)->ranks,
                              .advice = advice, .set_aside = depends_on_choice(survey, host->rank)};
    if (!chose_badly(survey, host, usual)) {
        if (host->witnesses < 2)
            return false;
        finding.kind = "broken_host";
        finding.scope = SCOPE_HOST;
        finding.advice = "Check that interface's cable, switch port, routes and firewall.";
    }
    survey_report(survey, -1, finding,
                  "NCCL would use %s, with the %s%saddress %s, and peers cannot reach it: %d of %d "
                  "calls failed (%s)",
                  json_text(row, "interface", "?"), streq(scope, "routable") ? "" : scope,
                  streq(scope, "routable") ? "" : " ", json_text(row, "address", "?"), host->called,
                  host->called, json_text(host->failure, "error", ""));
    return true;
}

/* Single paths are for the pair tests to confirm. But if no call at all succeeded, no job can
 * start. */
static void report_failed_calls(const struct survey *survey, const bool *explained,
                                const char *advice)
{
    const cJSON *path, *example = NULL;
    int calls = 0, failed = 0;
    cJSON_ArrayForEach(path, survey->paths) {
        int from = host_of(survey, path, "from_rank"), to = host_of(survey, path, "to_rank");
        if (to < 0 || explained[from] || explained[to])
            continue;
        calls++;
        if (!json_flag(path, "reached") && failed++ == 0)
            example = path;
    }
    if (!example)
        return;
    int rank = json_int(example, "to_rank", 0);
    const char *interface = json_text(survey->ranks[rank], "interface", "?");
    struct finding finding = {"config", SEVERITY_NOTE, SCOPE_PATH,
                              .advice = "Plan locate tests every pair of hosts."};
    if (failed == calls) {
        finding = (struct finding){"config", SEVERITY_FAIL, SCOPE_JOB, .advice = advice};
        if (streq(interface, column(survey, rank, "daemon_interface")))
            finding.advice = "NCCL listens on random ports: let the hosts reach each other on all "
                             "of them. Look for a firewall, or ports isolated on the switch.";
    }
    survey_report(survey, -1, finding,
                  "%d of %d calls between hosts failed, such as from %s to %s of %s at %s (%s)",
                  failed, calls, json_text(example, "from", "?"), interface,
                  json_text(example, "to", "?"), json_text(example, "address", "?"),
                  json_text(example, "error", ""));
}

static void check_reach(const struct survey *survey, const char *advice)
{
    const struct world *world = survey->world;
    struct traffic *hosts = count_traffic(survey);
    bool *explained = xcalloc(world->host_count, sizeof *explained);
    struct poll interfaces = {0};
    poll_column(&interfaces, world, survey->ranks, "interface");
    const struct faction *usual = poll_close(&interfaces, world);
    for (size_t i = 0; i < world->host_count; i++)
        explained[i] =
            is_unreachable(&hosts[i]) && report_unreachable(survey, &hosts[i], usual, advice);
    report_failed_calls(survey, explained, advice);
    poll_free(&interfaces);
    free(explained);
    free(hosts);
}

/* NCCL does not mind, but Gloo, MPI and torchrun hand that address to their peers. Where every host
 * is so, as Debian installs them, the site has evidently learnt to live with it. */
static void check_own_names(const struct survey *survey)
{
    const struct world *world = survey->world;
    struct ranks affected = {0};
    size_t remote = 0;
    for (int rank = 0; rank < (int)world->size; rank++) {
        remote += column(survey, rank, "daemon_interface") != NULL;
        if (column(survey, rank, "daemon_interface") && column(survey, rank, "loopback_name"))
            ranks_add(&affected, rank);
    }
    struct finding finding = {"config", SEVERITY_WARN, SCOPE_HOST,
                              .advice = "Map the name to the host's real address in /etc/hosts."};
    for (size_t i = 0; world->host_count > 1 && affected.count < remote && i < affected.count; i++)
        survey_report(survey, affected.at[i], finding,
                      "/etc/hosts resolves %s, but the host connects from %s",
                      column(survey, affected.at[i], "loopback_name"),
                      world_host_of(world, affected.at[i])->address);
    ranks_free(&affected);
}

void check_network(const struct survey *survey)
{
    char *advice = advise_interface(survey);
    for (int rank = 0; rank < (int)survey->world->size; rank++)
        check_choice(survey, rank, advice);
    check_reach(survey, advice);
    check_own_names(survey);
    free(advice);
}
