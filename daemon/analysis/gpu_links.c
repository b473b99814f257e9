/* Judges the GPUs' NVLinks and PCIe links.
 *
 * An NVLink has two ends, so a host's GPUs make one finding. It convicts the host only where both
 * ends are its own, or where it alone lacks links. Errors on several hosts convict none.
 *
 * Boards wire fewer links than the chip has, so a GPU is held against the best of its model in
 * machines like its own. Behind switches all are wired alike. Between GPUs, a bridge carries at
 * least a third of the links, so that many may be absent by design, but no fewer. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_review.h"

enum {
    MOST_GPUS_TOLD = 4, /* of one host */
    /* A link that is sound replays a few packets too. */
    LEAST_NVLINK_ERRORS = 100,
    LEAST_PCIE_REPLAYS = 80,
};

static const double LEAST_ERRORS_A_SECOND = 0.5;

static const char NVLINK_ADVICE[] =
    "See nvidia-smi nvlink --status and --errorcounters, and Fabric Manager's log; reset the GPUs.";

struct link_trouble {
    enum severity severity; /* a note while there is none */
    bool erred;             /* rather than only lacking links from the start */
    struct buf clauses;
};

struct host_links {
    const struct gpu_host *host;
    struct link_trouble trouble;
    struct ranks ranks;
    bool in_domain; /* its links reach other hosts */
};

/* The most that are up on any such GPU, by whether they lead to switches. */
struct best_links {
    int up[2];
};

static struct best_links *best_like(struct map *bests, const struct gpu_state *like)
{
    char *key = xasprintf("%d %s/%s", like->host_gpus, like->model, like->machine);
    struct best_links *best = map_ensure_text(bests, key, sizeof(struct best_links));
    free(key);
    return best;
}

static void raise_to(struct link_trouble *trouble, enum severity severity, bool erred)
{
    if (severity > trouble->severity)
        trouble->erred = false;
    trouble->severity = MAX_OF(trouble->severity, severity);
    trouble->erred |= erred && severity == trouble->severity;
}

static bool host_has_nvlinks(const struct gpu_host *host)
{
    for (size_t i = 0; i < host->count; i++)
        if (host->gpus[i].most_nvlinks_up > 0)
            return true;
    return false;
}

static void count_links(struct link_trouble *trouble, const struct gpu_host *host,
                        const struct gpu_record *gpu, struct map *bests)
{
    const struct gpu_state *state = &gpu->state;
    int up = state->nvlinks_up;
    if (up < gpu->most_nvlinks_up) {
        raise_to(trouble, SEVERITY_FAIL, true);
        gpu_review_clause(&trouble->clauses, "lost %d of its %d NVLinks in the run",
                          gpu->most_nvlinks_up - up, gpu->most_nvlinks_up);
        return;
    }
    /* MIG turns NVLink off, and so may a fabric that is not running. */
    if (!state->links_read || state->mig || state->fabric >= FABRIC_REFUSED)
        return;
    const struct best_links *best = best_like(bests, state);
    bool switched = up > 0 ? state->nvswitch : best->up[true] > 0;
    int most = best->up[switched];
    if (up >= most)
        return;
    /* A virtual machine that has one GPU of a board gets none of its links. */
    bool proven = switched ? host_has_nvlinks(host) || state->host_gpus > 1 || host->count > 1
                           : 3 * (most - up) < most;
    raise_to(trouble, proven ? SEVERITY_FAIL : SEVERITY_WARN, false);
    gpu_review_clause(&trouble->clauses, "has %d NVLinks up, where others of its model have %d", up,
                      most);
}

static void count_errors(struct link_trouble *trouble, const struct gpu_state *state,
                         enum gpu_counter counter, int least, enum severity severity)
{
    int64_t rise = state->rises[counter];
    if (rise < least || (least > 1 && (double)rise < LEAST_ERRORS_A_SECOND * state->seconds))
        return;
    raise_to(trouble, severity, true);
    gpu_review_clause(&trouble->clauses, "has link errors (%s rose by %" PRId64 ")",
                      gpu_counter_names[counter], rise);
}

static struct link_trouble assess_nvlinks(const struct gpu_review *review,
                                          const struct gpu_host *host, const struct gpu_record *gpu,
                                          struct map *bests)
{
    const struct gpu_state *state = &gpu->state;
    struct link_trouble trouble = {0};
    count_links(&trouble, host, gpu, bests);
    for (size_t i = 0; i < gpu->xid_count; i++) {
        const struct xid *xid = &gpu->xids[i];
        enum xid_class class = xid_spec_of(xid)->class;
        if ((class != XID_LINK_WARNING && class != XID_LINK_FAILURE) ||
            !gpu_review_xid_holds(review, gpu, xid))
            continue;
        /* The count of its links says whether an old one has left any down. */
        bool fatal = class == XID_LINK_FAILURE && !xid->before_run;
        raise_to(&trouble, fatal ? SEVERITY_FAIL : SEVERITY_WARN, true);
        gpu_review_xid_clause(&trouble.clauses, xid);
    }
    if (state->recovery == RECOVERY_DRAIN_P2P || state->recovery == RECOVERY_IMEX_DOMAIN) {
        raise_to(&trouble, SEVERITY_FAIL, true);
        gpu_review_clause(&trouble.clauses, "has the recovery action %s",
                          gpu_recovery_names[state->recovery]);
    }
    if (gpu->was_in_fabric && state->fabric >= FABRIC_REFUSED) {
        raise_to(&trouble, SEVERITY_FAIL, true);
        gpu_review_clause(&trouble.clauses, "dropped out of the NVLink fabric in the run");
    }
    count_errors(&trouble, state, GPU_NVLINK_FAILED_RECOVERIES, 1, SEVERITY_FAIL);
    count_errors(&trouble, state, GPU_NVLINK_RECOVERIES, 1, SEVERITY_WARN);
    count_errors(&trouble, state, GPU_NVLINK_BAD_PACKETS, LEAST_NVLINK_ERRORS, SEVERITY_WARN);
    count_errors(&trouble, state, GPU_NVLINK_REPLAYS, LEAST_NVLINK_ERRORS, SEVERITY_WARN);
    return trouble;
}

/* Of its GPUs, those that are worst off. */
static struct host_links assess_host(const struct gpu_review *review, const struct gpu_host *host,
                                     struct map *bests)
{
    const struct cluster *cluster = review->errors->cluster;
    struct host_links links = {host};
    int told = 0;
    links.in_domain = cluster->ranks[cluster->parts[host->host].ranks.at[0]].wiring.domain != NULL;
    for (const struct gpu_record *gpu = host->gpus; gpu < host->gpus + host->count; gpu++) {
        struct link_trouble own = assess_nvlinks(review, host, gpu, bests);
        if (own.severity > SEVERITY_WARN && !gpu_review_is_ours(review, host, gpu))
            own.severity = SEVERITY_WARN;
        if (own.severity > links.trouble.severity) {
            buf_free(&links.trouble.clauses);
            ranks_free(&links.ranks);
            told = 0;
        }
        raise_to(&links.trouble, own.severity, own.erred);
        if (own.severity > SEVERITY_NOTE && own.severity == links.trouble.severity) {
            gpu_review_ranks(review, host, gpu, &links.ranks);
            if (told++ < MOST_GPUS_TOLD) {
                buf_puts(&links.trouble.clauses, told > 1 ? ". " : "");
                gpu_review_name(&links.trouble.clauses, review, host, gpu);
                buf_printf(&links.trouble.clauses, " %s", own.clauses.data);
            }
        }
        buf_free(&own.clauses);
    }
    return links;
}

static void report_host(struct gpu_review *review, const struct host_links *links)
{
    const struct link_trouble *trouble = &links->trouble;
    bool failed = trouble->severity == SEVERITY_FAIL;
    bool its_own = !trouble->erred || (failed && !links->in_domain);
    const struct finding_draft draft = {its_own ? FINDING_HARDWARE : FINDING_LINK_ERRORS,
                                        trouble->severity,
                                        SCOPE_HOST,
                                        &links->ranks,
                                        .cause = CAUSE_NVLINK,
                                        .confirmed = its_own && failed,
                                        .advice = NVLINK_ADVICE};
    gpu_review_add(review, draft, links->host, NULL, trouble->clauses.data);
}

static bool may_be_shared(const struct host_links *links, enum severity severity)
{
    return links->trouble.severity == severity && (links->trouble.erred || links->in_domain);
}

static void report_hosts(struct gpu_review *review, const struct host_links *hosts, size_t count,
                         enum severity severity)
{
    const struct cluster *cluster = review->errors->cluster;
    const struct host_links *example = NULL;
    struct ranks affected = {0};
    for (size_t i = count; i-- > 0;)
        if (may_be_shared(&hosts[i], severity)) {
            example = &hosts[i];
            ranks_add(&affected, cluster->parts[example->host->host].ranks.at[0]);
        }
    if (affected.count > 1) {
        const struct finding_draft draft = {
            FINDING_LINK_ERRORS,
            severity,
            SCOPE_FABRIC,
            .affected = &affected,
            .cause = CAUSE_NVLINK,
            .advice = "Look first at what they share: the NVLink switches, Fabric Manager and "
                      "IMEX, and any host of their domain that has failed."};
        char *evidence = xasprintf("%zu hosts have trouble with NVLink, such as: %s",
                                   affected.count, example->trouble.clauses.data);
        gpu_review_add(review, draft, NULL, NULL, evidence);
        free(evidence);
    }
    for (size_t i = 0; i < count; i++)
        if (hosts[i].trouble.severity == severity &&
            (affected.count < 2 || !may_be_shared(&hosts[i], severity)))
            report_host(review, &hosts[i]);
    ranks_free(&affected);
}

static void judge_pcie(struct gpu_review *review, const struct gpu_host *host,
                       const struct gpu_record *gpu)
{
    static const struct finding_draft draft = {
        FINDING_LINK_ERRORS, SEVERITY_WARN, SCOPE_HOST, .cause = "pcie_errors",
        .advice = "Reseat the GPU or its riser, and look for AER messages in the kernel's log."};
    struct link_trouble trouble = {0};
    count_errors(&trouble, &gpu->state, GPU_PCIE_FATAL_ERRORS, 1, SEVERITY_WARN);
    count_errors(&trouble, &gpu->state, GPU_PCIE_ROLLOVERS, 1, SEVERITY_WARN);
    count_errors(&trouble, &gpu->state, GPU_PCIE_REPLAYS, LEAST_PCIE_REPLAYS, SEVERITY_WARN);
    if (trouble.severity > SEVERITY_NOTE)
        gpu_review_add(review, draft, host, gpu, trouble.clauses.data);
    buf_free(&trouble.clauses);
}

static void judge_fabric(struct gpu_review *review, const struct gpu_host *host)
{
    struct ranks ranks = {0};
    for (size_t i = 0; i < host->count; i++)
        if (host->gpus[i].state.fabric == FABRIC_DEGRADED ||
            host->gpus[i].state.fabric == FABRIC_UNHEALTHY)
            gpu_review_ranks(review, host, &host->gpus[i], &ranks);
    const struct finding_draft draft = {
        FINDING_LINK_ERRORS,
        SEVERITY_WARN,
        SCOPE_HOST,
        &ranks,
        .cause = CAUSE_NVLINK_FABRIC,
        .advice = "See the Fabric section of nvidia-smi -q, and Fabric Manager's log."};
    if (ranks.count > 0)
        gpu_review_add(review, draft, host, NULL,
                       "the driver reports degraded bandwidth or a bad route in the NVLink fabric");
    ranks_free(&ranks);
}

void gpu_review_judge_links(struct gpu_review *review)
{
    struct map bests = {0};
    struct host_links *troubled = NULL;
    size_t count = 0;
    MAP_FOREACH(entry, &review->errors->hosts) {
        const struct gpu_host *host = map_value(entry);
        for (const struct gpu_record *gpu = host->gpus; gpu < host->gpus + host->count; gpu++) {
            int *best = &best_like(&bests, &gpu->state)->up[gpu->state.nvswitch];
            *best = MAX_OF(*best, gpu->most_nvlinks_up);
        }
    }
    MAP_FOREACH(entry, &review->errors->hosts) {
        const struct gpu_host *host = map_value(entry);
        if (ranks_contain(&review->broken_hosts, host->host))
            continue;
        struct host_links links = assess_host(review, host, &bests);
        if (links.trouble.severity > SEVERITY_NOTE)
            *ARRAY_PUSH(troubled, count) = links;
        else
            judge_fabric(review, host);
        for (size_t i = 0; i < host->count; i++)
            judge_pcie(review, host, &host->gpus[i]);
    }
    report_hosts(review, troubled, count, SEVERITY_FAIL);
    report_hosts(review, troubled, count, SEVERITY_WARN);
    for (size_t i = 0; i < count; i++) {
        buf_free(&troubled[i].trouble.clauses);
        ranks_free(&troubled[i].ranks);
    }
    free(troubled);
    map_clear(&bests, free);
}
