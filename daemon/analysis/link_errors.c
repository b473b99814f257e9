/* Several workers on one host read the same counters, each in its own tasks. So every worker's
 * rises are added up apart, and the largest sum stands for the host.
 *
 * A counter cannot say which end of a cable is at fault, so these findings never exclude. */
#include "daemon/analysis/link_errors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/model/transport.h"

enum {
    /* Less than this is the chatter of an idle port. */
    LEAST_DATA = 256 << 10,
    MOST_SUMS = 1024,     /* of one host */
    MOST_COUNTS_TOLD = 6, /* likewise */
    MOST_HOSTS_APART = 16,
};

/* A healthy cable may damage one bit in 10^13. */
static const double BYTES_FOR_AN_ERROR = 1e13 / 8;

/* What a host's counters amount to, the gravest last. */
enum link_trouble {
    TROUBLE_NONE,
    TROUBLE_STUCK,
    TROUBLE_UNUSED_PORT,
    TROUBLE_LOSS,
    TROUBLE_DAMAGE,
    TROUBLE_FLAP,
    TROUBLE_RDMA_FLAP,
    TROUBLE_ADAPTER,
    TROUBLE_COUNT,
};

static const char CABLE_ADVICE[] = "Reseat or replace that port's cable and its transceivers, and "
                                   "read the log and the counters of the switch's port.";

/* TCP rides out a short flap, and an RDMA connection does not. */
static const struct trouble_spec {
    const char *cause;
    enum severity severity;
    const char *advice;
} troubles[] = {
    [TROUBLE_STUCK] = {"stuck_counter", SEVERITY_NOTE,
                       "Reset the port's counters, as with perfquery -R, and run again."},
    [TROUBLE_UNUSED_PORT] = {"unused_port", SEVERITY_NOTE,
                             "If something else uses that port, look at its cable."},
    [TROUBLE_LOSS] = {"packet_loss", SEVERITY_WARN,
                      "Look for what drops packets between this host and its switch: the cable, "
                      "the switch's port, or a packet filter."},
    [TROUBLE_DAMAGE] = {"damaged_data", SEVERITY_WARN, CABLE_ADVICE},
    [TROUBLE_FLAP] = {"flap", SEVERITY_WARN, CABLE_ADVICE},
    [TROUBLE_RDMA_FLAP] = {"flap", SEVERITY_FAIL, CABLE_ADVICE},
    [TROUBLE_ADAPTER] = {"adapter_timeout", SEVERITY_FAIL,
                         "Read the adapter's messages in dmesg, and reset or replace it."},
};

struct counter_sum {
    struct counter_rise rise; /* whose texts it owns */
    char *step;               /* in which it first rose */
};

struct host_sums {
    int host;
    struct counter_sum *at;
    size_t count;
};

static struct host_sums *sums_of(const struct link_log *log, int rank)
{
    return map_get(&log->hosts, &log->cluster->ranks[rank].host, sizeof(int));
}

static bool count_the_same(const struct counter_rise *a, const struct counter_rise *b)
{
    return a->counter == b->counter && streq(a->port, b->port);
}

static struct counter_sum *find_sum(struct host_sums *sums, const char *step,
                                    const struct counter_rise *rise)
{
    for (struct counter_sum *sum = sums->at; sum < sums->at + sums->count; sum++)
        if (sum->rise.first_rank == rise->first_rank && count_the_same(&sum->rise, rise))
            return sum;
    if (sums->count == MOST_SUMS)
        return NULL;
    struct counter_sum *sum = ARRAY_PUSH(sums->at, sums->count);
    *sum = (struct counter_sum){{xstrdup(rise->port), rise->counter,
                                 .carries = text_dup(rise->carries), .wired = rise->wired,
                                 .first_rank = rise->first_rank},
                                xstrdup(step)};
    return sum;
}

void link_log_add(struct link_log *log, const char *step, int rank, const struct counter_rise *rise)
{
    if (!sums_of(log, rank)) {
        struct host_sums *sums = xcalloc(1, sizeof *sums);
        sums->host = log->cluster->ranks[rank].host;
        map_put(&log->hosts, &sums->host, sizeof sums->host, sums);
    }
    struct counter_sum *sum = find_sum(sums_of(log, rank), step, rise);
    if (!sum)
        return;
    sum->rise.count = MIN_OF(sum->rise.count + rise->count, LARGEST_COUNT);
    sum->rise.segments = MIN_OF(sum->rise.segments + rise->segments, LARGEST_COUNT);
    sum->rise.stuck |= rise->stuck;
    sum->rise.bytes = rise->bytes;
}

static bool is_rdma(const struct counter_rise *rise)
{
    return strchr(rise->port, ':') != NULL;
}

/* Adds those of the host's ranks whose data is known to go through the port. */
static void list_users(const struct cluster *cluster, int host, const char *port,
                       struct ranks *users)
{
    const struct ranks *ranks = &cluster->parts[host].ranks;
    for (size_t i = 0; i < ranks->count; i++)
        if (transport_lists_port(cluster->ranks[ranks->at[i]].endpoint.interface, port))
            ranks_add(users, ranks->at[i]);
}

static bool carries_one_of(const struct counter_rise *rise, const char *ports)
{
    bool found = transport_lists_port(ports, rise->port);
    char *uppers = text_dup(rise->carries);
    for (char *rest = uppers, *upper; !found && (upper = strsep(&rest, ","));)
        found = transport_lists_port(ports, upper);
    free(uppers);
    return found;
}

/* A port may be busy with storage, or be a bridge for containers. Where ranks have named theirs,
 * only those are ours, and else any that has a cable. */
static bool is_ours(const struct cluster *cluster, int host, const struct counter_rise *rise)
{
    const struct ranks *ranks = &cluster->parts[host].ranks;
    bool any_named = false;
    for (size_t i = 0; i < ranks->count; i++) {
        const char *ports = cluster->ranks[ranks->at[i]].endpoint.interface;
        if (carries_one_of(rise, ports))
            return true;
        any_named |= ports != NULL;
    }
    return !any_named && (is_rdma(rise) || rise->wired);
}

static enum link_trouble trouble_of(const struct cluster *cluster, int host,
                                    const struct counter_rise *rise)
{
    const struct counter_spec *counter = rise->counter;
    bool of_interface = counter->source == SOURCE_NETDEV && !is_rdma(rise);
    if (cluster->host_count == 1 || (of_interface && !is_ours(cluster, host, rise)))
        return TROUBLE_NONE;
    struct ranks users = {0};
    list_users(cluster, host, rise->port, &users);
    bool used = users.count > 0 || rise->bytes < 0 || rise->bytes >= LEAST_DATA;
    ranks_free(&users);
    bool tolerable =
        counter->least > 1 && (double)rise->count * BYTES_FOR_AN_ERROR < (double)rise->bytes;
    if (rise->count < counter->least || tolerable)
        return rise->stuck && used ? TROUBLE_STUCK : TROUBLE_NONE;
    if (!used)
        return is_rdma(rise) ? TROUBLE_UNUSED_PORT : TROUBLE_NONE;
    if (counter->meaning == MEANS_FLAP)
        return is_rdma(rise) && is_ours(cluster, host, rise) ? TROUBLE_RDMA_FLAP : TROUBLE_FLAP;
    if (counter->meaning == MEANS_ADAPTER_FAULT)
        return TROUBLE_ADAPTER;
    return counter->meaning == MEANS_TCP_LOSS ? TROUBLE_LOSS : TROUBLE_DAMAGE;
}

/* A host's gravest sum, and of several such the largest. */
struct host_trouble {
    const struct host_sums *sums;
    const struct counter_sum *worst;
    enum link_trouble trouble;
};

static struct host_trouble assess(const struct cluster *cluster, const struct host_sums *sums)
{
    struct host_trouble found = {sums, sums->at};
    for (const struct counter_sum *sum = sums->at; sum < sums->at + sums->count; sum++) {
        enum link_trouble trouble = trouble_of(cluster, sums->host, &sum->rise);
        if (trouble > found.trouble ||
            (trouble == found.trouble && sum->rise.count > found.worst->rise.count))
            found = (struct host_trouble){sums, sum, trouble};
    }
    return found;
}

bool link_log_blames(const struct link_log *log, int rank)
{
    const struct host_sums *sums = sums_of(log, rank);
    return sums && troubles[assess(log->cluster, sums).trouble].severity > SEVERITY_NOTE;
}

/* A netdev counts a link's going down and its coming back. */
static int64_t events_in(const struct counter_rise *rise)
{
    bool both_ways = rise->counter->meaning == MEANS_FLAP && rise->counter->source == SOURCE_NETDEV;
    return both_ways ? (rise->count + 1) / 2 : rise->count;
}

static void describe_rise(struct buf *out, const char *host, const struct counter_rise *rise)
{
    const struct counter_spec *counter = rise->counter;
    buf_printf(out, "%s of %s ", *rise->port ? rise->port : "the link", host);
    if (rise->count < counter->least) {
        buf_printf(out, "has %s stuck at its maximum, so new errors would not show", counter->name);
        return;
    }
    if (counter->meaning == MEANS_TCP_LOSS) {
        buf_printf(out,
                   "loses packets: TCP had to resend %" PRId64 " of %" PRId64 " segments under a "
                   "light load, with one partner after another",
                   rise->count, rise->segments);
        return;
    }
    if (counter->meaning == MEANS_FLAP)
        buf_printf(out, "flaps: it went down %" PRId64 " time%s", events_in(rise),
                   events_in(rise) == 1 ? "" : "s");
    else
        buf_puts(out, counter->meaning == MEANS_DAMAGE ? "has link errors" : "stopped answering");
    buf_printf(out, " (%s rose by %" PRId64 "%s)", counter->name, rise->count,
               rise->stuck ? " or more" : "");
}

/* The worst first, and then the others that the same worker counted. */
static void describe_host(struct buf *out, const struct cluster *cluster,
                          const struct host_trouble *found)
{
    const struct host_sums *sums = found->sums;
    const char *host = cluster->parts[sums->host].name;
    describe_rise(out, host, &found->worst->rise);
    if (found->trouble == TROUBLE_UNUSED_PORT)
        buf_puts(out, ", but carried none of the test's data");
    int told = 1;
    for (const struct counter_sum *sum = sums->at; sum < sums->at + sums->count; sum++) {
        if (sum == found->worst || sum->rise.first_rank != found->worst->rise.first_rank ||
            trouble_of(cluster, sums->host, &sum->rise) < TROUBLE_LOSS ||
            told++ >= MOST_COUNTS_TOLD)
            continue;
        buf_puts(out, "; ");
        describe_rise(out, host, &sum->rise);
    }
}

static struct finding_draft draft_for(const struct host_trouble *found)
{
    const struct trouble_spec *spec = &troubles[found->trouble];
    return (struct finding_draft){FINDING_LINK_ERRORS,  spec->severity,
                                  SCOPE_HOST,           .step = found->worst->step,
                                  .cause = spec->cause, .advice = spec->advice};
}

static void report_host(const struct host_trouble *found, struct findings *findings)
{
    const struct cluster *cluster = findings->cluster;
    const struct counter_rise *rise = &found->worst->rise;
    struct finding_draft draft = draft_for(found);
    struct ranks users = {0};
    if (is_rdma(rise))
        list_users(cluster, found->sums->host, rise->port, &users);
    draft.ranks = users.count ? &users : &cluster->parts[found->sums->host].ranks;
    draft.part = users.count ? PART_NIC : PART_HOST;
    cJSON *details = json_object();
    json_add_text(details, "port", rise->port);
    json_add_text(details, "counter", rise->counter->name);
    json_add_integer(details, "count", events_in(rise));
    draft.details = details;
    struct buf evidence = {0};
    describe_host(&evidence, cluster, found);
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    buf_free(&evidence);
    cJSON_Delete(details);
    ranks_free(&users);
}

static void report_together(const struct host_trouble *found, size_t count,
                            struct findings *findings)
{
    const struct cluster *cluster = findings->cluster;
    struct ranks ranks = {0};
    for (size_t i = 0; i < count; i++)
        ranks_add_all(&ranks, &cluster->parts[found[i].sums->host].ranks);
    struct finding_draft draft = draft_for(found);
    draft.ranks = &ranks;
    struct buf example = {0};
    describe_host(&example, cluster, found);
    findings_add(findings, &draft,
                 "the ports of %zu hosts show the same kind of fault, such as: %s", count,
                 buf_text(&example));
    buf_free(&example);
    ranks_free(&ranks);
}

static void report_trouble(const struct link_log *log, enum link_trouble trouble,
                           struct findings *findings)
{
    struct host_trouble *found = NULL;
    size_t count = 0;
    for (int host = 0; host < (int)log->cluster->host_count; host++) {
        const struct host_sums *sums = map_get(&log->hosts, &host, sizeof host);
        struct host_trouble own = sums ? assess(log->cluster, sums) : (struct host_trouble){0};
        if (own.trouble == trouble)
            *ARRAY_PUSH(found, count) = own;
    }
    if (count > (troubles[trouble].severity == SEVERITY_NOTE ? 1 : MOST_HOSTS_APART))
        report_together(found, count, findings);
    else
        for (size_t i = 0; i < count; i++)
            report_host(&found[i], findings);
    free(found);
}

static bool is_from_counters(const struct finding *finding)
{
    for (size_t i = 0; finding->kind == FINDING_LINK_ERRORS && i < TROUBLE_COUNT; i++)
        if (streq(finding->cause, troubles[i].cause))
            return true;
    return false;
}

static void explain_symptom(const struct link_log *log, struct finding *symptom)
{
    const struct host_sums *sums = sums_of(log, symptom->ranks.at[0]);
    if (!sums)
        return;
    struct host_trouble found = assess(log->cluster, sums);
    const struct trouble_spec *spec = &troubles[found.trouble];
    if (spec->severity == SEVERITY_NOTE || streq(symptom->advice, spec->advice))
        return;
    struct ranks users = {0};
    list_users(log->cluster, found.sums->host, found.worst->rise.port, &users);
    if (users.count == 0 || ranks_overlap(&users, &symptom->ranks)) {
        struct buf why = {0};
        buf_puts(&why, "The likely cause is that ");
        describe_rise(&why, symptom->hosts.at[0], &found.worst->rise);
        finding_add_evidence(symptom, buf_text(&why));
        text_replace(&symptom->advice, spec->advice);
        buf_free(&why);
    }
    ranks_free(&users);
}

static bool is_symptom(const struct finding *finding, const char *step)
{
    return streq(finding->step, step) && finding->hosts.count == 1 && finding->ranks.count > 0 &&
           (finding->kind == FINDING_SLOW_HOST || finding->kind == FINDING_SLOW_GPU ||
            finding->kind == FINDING_BROKEN_HOST);
}

void link_log_report(const struct link_log *log, const char *step, struct findings *findings)
{
    if (map_count(&log->hosts) == 0)
        return;
    for (size_t i = findings->count; i-- > 0;) {
        if (is_from_counters(&findings->at[i]))
            findings_remove(findings, i);
        else if (is_symptom(&findings->at[i], step))
            explain_symptom(log, &findings->at[i]);
    }
    for (int trouble = TROUBLE_COUNT - 1; trouble > TROUBLE_NONE; trouble--)
        report_trouble(log, trouble, findings);
}

cJSON *link_log_to_json(const struct link_log *log)
{
    cJSON *array = json_array();
    MAP_FOREACH(entry, &log->hosts) {
        const struct host_sums *sums = map_value(entry);
        for (const struct counter_sum *sum = sums->at; sum < sums->at + sums->count; sum++) {
            cJSON *json = json_add(array, NULL, counter_rise_to_json(&sum->rise));
            json_add_text(json, "step", sum->step);
            json_add_integer(json, "rank", log->cluster->parts[sums->host].ranks.at[0]);
        }
    }
    return array;
}

void link_log_from_json(struct link_log *log, const cJSON *array)
{
    const cJSON *json;
    cJSON_ArrayForEach(json, array) {
        struct counter_rise rise;
        int rank = json_int(json, "rank", -1);
        if (cluster_has_ranks(log->cluster, ONE_RANK(rank)) && counter_rise_from_json(json, &rise))
            link_log_add(log, json_text(json, "step", ""), rank, &rise);
    }
}

static void free_sums(void *value)
{
    struct host_sums *sums = value;
    for (size_t i = 0; i < sums->count; i++) {
        free((char *)sums->at[i].rise.port);
        free((char *)sums->at[i].rise.carries);
        free(sums->at[i].step);
    }
    free(sums->at);
    free(sums);
}

void link_log_free(struct link_log *log)
{
    map_clear(&log->hosts, free_sums);
}
