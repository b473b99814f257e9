/* A ring's bus bandwidth is divided by what prediction.c expects for calls of its size. That is
 * judged only if the calls were large enough to fill the links, and no variable may have slowed
 * NCCL on purpose. It accuses no host, and gives way to any finding that names a slow part. */
#include "daemon/analysis/underspeed.h"

#include <math.h>
#include <strings.h>

#include "proto/model/transport.h"
#include "proto/util/speed.h"
#include "proto/util/units.h"

/* Healthy systems reach 0.8 and more, and the known uniform faults leave 0.4 to 0.6. */
static const double WARN_BELOW = 0.7, FAIL_BELOW = 0.5;

/* Calls fill the links from this size on, if latency leaves them this share of the bandwidth. */
static const double LEAST_BYTES = 128 << 20, LEAST_SHARE = 0.6;
/* A ring may be too slow to get that far in its time. Smaller calls then count if they last this
 * many seconds, and this many times its latency. */
static const double LEAST_SLOW_BYTES = 16 << 20, LONG_CALL = 0.02, LATENCIES = 10;

/* Any other variable may be there to slow NCCL down, or to send it another way. */
static bool leaves_speed_alone(const cJSON *variable)
{
    static const char *const prefixes[] = {
        "NCCL_DEBUG",    "NCCL_SOCKET_",      "NCCL_OOB_",       "NCCL_IB_GID_INDEX",
        "NCCL_IB_ADDR_", "NCCL_IB_RETRY_CNT", "NCCL_IB_TIMEOUT", "NCCL_IB_PKEY",
        "NCCL_IB_ROCE_", "NCCL_MNNVL_ENABLE",
    };
    if (streq(variable->string, "NCCL_ALGO"))
        return cJSON_IsString(variable) && strcasecmp(variable->valuestring, "ring") == 0;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(variable->string, prefixes[i]))
            return true;
    return false;
}

void ring_speed_add_transport(struct ring_speed *speed, const char *transport)
{
    speed->by_nics |= transport && strstr(transport, "NET/");
    speed->by_tcp |= transport && strstr(transport, TRANSPORT_SOCKETS);
}

struct prediction underspeed_predict(const struct cluster *cluster, const struct ring_speed *speed)
{
    bool by_nics = speed->by_nics || streq(json_text(speed->env, "NCCL_MNNVL_ENABLE", NULL), "0");
    return speed->by_tcp ? (struct prediction){0} : prediction_for(cluster, speed->ranks, by_nics);
}

static bool fills_the_links(const struct ring_speed *speed, double share)
{
    double seconds = speed->bytes / (speed->busbw * 1e9);
    return (speed->bytes >= LEAST_BYTES && share >= LEAST_SHARE) ||
           (speed->bytes >= LEAST_SLOW_BYTES &&
            seconds >= fmax(LONG_CALL, LATENCIES * prediction_latency(speed->ranks->count)));
}

double underspeed_fraction(const struct cluster *cluster, const struct ring_speed *speed)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, speed->env)
        if (!leaves_speed_alone(variable))
            return NAN;
    struct prediction prediction = underspeed_predict(cluster, speed);
    if (!(prediction.busbw > 0) || !(speed->busbw > 0))
        return NAN;
    double share = prediction_share_at(&prediction, speed->ranks->count, speed->bytes);
    return fills_the_links(speed, share) ? speed->busbw / (prediction.busbw * share) : NAN;
}

bool underspeed_report(const struct ring_speed *speed, struct findings *findings)
{
    static const struct {
        const char *cause, *name, *advice;
    } links[] = {
        [RING_NVLINK] = {"nvlink", "NVLinks",
                         "Look for what all hosts share: a variable such as NCCL_P2P_DISABLE or "
                         "NCCL_MAX_NCHANNELS, or a container that hides the other GPUs."},
        [RING_PCIE] = {"pcie", "PCIe links",
                       "The CPU may be the limit. Otherwise look at ACS, the IOMMU and "
                       "NCCL_P2P_LEVEL."},
        [RING_RDMA] = {"rdma", "network",
                       "Look for what all hosts share: GPUDirect (nvidia-peermem or DMA-BUF), ACS "
                       "and the IOMMU, NCCL_IB_HCA, and the switches' congestion control."},
    };
    double fraction = underspeed_fraction(findings->cluster, speed);
    if (!(fraction < WARN_BELOW))
        return !isnan(fraction);
    struct prediction prediction = underspeed_predict(findings->cluster, speed);
    /* NICs may be without a cable, or left out, on purpose. So only those in use can fail it. */
    double in_use = prediction.busbw - prediction.idle;
    double fraction_in_use = in_use > 0 ? fraction * prediction.busbw / in_use : 1;
    cJSON *details = json_object();
    speed_add_rounded(details, "busbw", speed->busbw);
    speed_add_rounded(details, "predicted_busbw", prediction.busbw);
    speed_add_rounded(details, "fraction", fraction);
    speed_add_rounded(details, "fraction_in_use", fraction_in_use);
    if (cluster_count_hosts(findings->cluster, speed->ranks) == 1)
        json_add_text(details, "within", "host");
    else if (speed->inside_leaf)
        json_add_text(details, "within", "leaf");
    const struct finding_draft draft = {
        FINDING_UNDERSPEED,
        fraction_in_use < FAIL_BELOW && prediction.firm ? SEVERITY_FAIL : SEVERITY_WARN,
        SCOPE_JOB,
        .cause = links[prediction.narrowest].cause,
        .advice = links[prediction.narrowest].advice,
        .details = details,
    };
    char size[UNITS_TEXT_SIZE];
    findings_add(findings, &draft,
                 "%s reached %.3g GB/s, which is %.0f%% of the %.3g GB/s that the %s should give "
                 "%zu ranks at %s%s",
                 speed->subject, speed->busbw, 100 * fraction, speed->busbw / fraction,
                 links[prediction.narrowest].name, speed->ranks->count,
                 units_format_bytes((int64_t)fmin(speed->bytes, 1e18), size),
                 prediction.idle > 0 ? ". Some of their NICs are down, or left out by NCCL_IB_HCA"
                                     : "");
    cJSON_Delete(details);
    return true;
}

/* One slow part slows every ring through it. */
bool underspeed_is_explained_by(const struct finding *finding)
{
    switch (finding->kind) {
    case FINDING_SLOW_FABRIC:
    case FINDING_SLOW_GPU:
    case FINDING_SLOW_HOST:
    case FINDING_SLOW_PATH:
    case FINDING_SLOW_RAIL:
        return finding->severity == SEVERITY_FAIL;
    case FINDING_REGRESSION:
        return finding->severity == SEVERITY_FAIL && finding->scope == SCOPE_PATH;
    case FINDING_CONFIG:
        return finding->severity != SEVERITY_NOTE &&
               (streq(finding->cause, CAUSE_TRANSPORT) ||
                streq(finding->cause, CAUSE_ODD_TRANSPORT) || streq(finding->cause, CAUSE_SOCKETS));
    default:
        return false;
    }
}

static bool names_idle_nics(const struct finding *finding)
{
    return finding->severity != SEVERITY_NOTE &&
           (streq(finding->cause, CAUSE_IB_HCA) || streq(finding->cause, CAUSE_RDMA_PORT) ||
            streq(finding->cause, CAUSE_RDMA_RAIL));
}

/* A ring inside one host uses no network, so it is not slow for using sockets. */
static bool explains(const struct finding *other, const struct finding *underspeed)
{
    if (streq(other->cause, CAUSE_SOCKETS) &&
        streq(json_text(underspeed->details, "within", NULL), "host"))
        return false;
    return underspeed_is_explained_by(other) ||
           (names_idle_nics(other) &&
            json_number(underspeed->details, "fraction_in_use", 0) >= WARN_BELOW);
}

/* Only for a ring that may have crossed the tier. */
static void allow_for_design(struct finding *underspeed, const struct finding *uneven)
{
    double tier = json_number(uneven->details, "relative_speed", 1);
    if (underspeed->severity == SEVERITY_NOTE || json_get(underspeed->details, "within") ||
        json_number(underspeed->details, "fraction", 0) < WARN_BELOW * tier)
        return;
    underspeed->severity = SEVERITY_NOTE;
    finding_add_evidence(underspeed, "A tier of the fabric that is slower by design explains it");
    text_replace(&underspeed->advice, "");
}

/* Others are about one GPU's own work. */
static bool is_about_a_ring(const struct finding *finding)
{
    return finding->kind == FINDING_UNDERSPEED && json_get(finding->details, "busbw");
}

void underspeed_review(struct findings *findings)
{
    struct finding *end = findings->at + findings->count, *kept = NULL;
    for (struct finding *finding = findings->at; finding < end; finding++) {
        if (!is_about_a_ring(finding))
            continue;
        bool explained = false;
        for (const struct finding *other = findings->at; other < end; other++) {
            if (other->kind == FINDING_UNEVEN)
                allow_for_design(finding, other);
            explained |= explains(other, finding);
        }
        if (!explained && (!kept || finding->severity > kept->severity))
            kept = finding;
    }
    for (size_t i = findings->count; i-- > 0;)
        if (is_about_a_ring(&findings->at[i]) && &findings->at[i] != kept)
            findings_remove(findings, i);
}
