#include "daemon/analysis/gpu_review.h"

#include <stdlib.h>

#define SOURCE "driver"

enum {
    MOST_FINDINGS_APART = 64
};

/* A driver that has no recovery action cannot tell of a reset, so its word is taken for this long.
 */
static const double XID_LIFE = 24 * 3600;

void gpu_review_ranks(const struct gpu_review *review, const struct gpu_host *host,
                      const struct gpu_record *gpu, struct ranks *ranks)
{
    const struct cluster *cluster = review->errors->cluster;
    const struct ranks *all = &cluster->parts[host->host].ranks;
    char pci[GPU_ADDRESS_SIZE];
    for (size_t i = 0; i < all->count; i++)
        if (gpu_address_parse(cluster->ranks[all->at[i]].endpoint.pci, pci) &&
            streq(pci, gpu->state.pci))
            ranks_add(ranks, all->at[i]);
}

bool gpu_review_is_ours(const struct gpu_review *review, const struct gpu_host *host,
                        const struct gpu_record *gpu)
{
    struct ranks ranks = {0};
    if (gpu->state.unallocated)
        gpu_review_ranks(review, host, gpu, &ranks);
    bool ours = !gpu->state.unallocated || ranks.count > 0;
    ranks_free(&ranks);
    return ours;
}

/* The log does not record a GPU's reset. Counters of zero do not prove one either, since they start
 * again whenever a driver without persistence mode lets go of an idle GPU. */
bool gpu_review_xid_holds(const struct gpu_review *review, const struct gpu_record *gpu,
                          const struct xid *xid)
{
    const struct gpu_state *state = &gpu->state;
    const struct xid_spec *spec = xid_spec_of(xid);
    if (!xid->before_run && xid->number != XID_FAILED_START)
        return true;
    if (state->presence == GPU_UNSEEN && !review->errors->settled)
        return false;
    if (spec->class == XID_LOST)
        return state->presence != GPU_PRESENT;
    bool of_memory = spec->fault == GPU_FAULT_ECC || spec->fault == GPU_FAULT_REMAP_PENDING;
    if (state->presence == GPU_LOST || state->recovery > RECOVERY_NONE ||
        (of_memory && (state->uncorrected_ecc > 0 || state->remap_pending)))
        return true;
    return state->recovery == RECOVERY_UNKNOWN && xid->age < XID_LIFE;
}

void gpu_review_name(struct buf *out, const struct gpu_review *review, const struct gpu_host *host,
                     const struct gpu_record *gpu)
{
    buf_printf(out, "%s%s of %s", *gpu->state.pci ? "GPU " : "a GPU", gpu->state.pci,
               review->errors->cluster->parts[host->host].name);
    if (*gpu->state.serial)
        buf_printf(out, " (serial %s)", gpu->state.serial);
}

void gpu_review_clause(struct buf *clauses, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (clauses->length > 0)
        buf_puts(clauses, "; ");
    buf_vprintf(clauses, format, arguments);
    va_end(arguments);
}

void gpu_review_xid_clause(struct buf *clauses, const struct xid *xid)
{
    if (xid->number == XID_FAILED_START)
        gpu_review_clause(clauses, "had \"%s\" in the kernel's log", xid->text);
    else
        gpu_review_clause(clauses, "had Xid %d (%s)", xid->number, xid_spec_of(xid)->meaning);
    if (xid->count > 1)
        buf_printf(clauses, " %d times", xid->count);
    if (xid->before_run)
        buf_puts(clauses, " before the run");
}

static void add_gpu_details(cJSON *details, const struct gpu_record *gpu)
{
    struct ranks numbers = {0};
    json_add_text(details, "gpu", gpu->state.pci);
    json_add_known_text(details, "serial", *gpu->state.serial ? gpu->state.serial : NULL);
    for (size_t i = 0; i < gpu->xid_count; i++)
        if (gpu->xids[i].number != XID_FAILED_START)
            ranks_add(&numbers, gpu->xids[i].number);
    if (numbers.count > 0)
        json_add(details, "xids", ranks_to_json(&numbers));
    ranks_free(&numbers);
}

/* Beyond a number that anyone would read, those of one cause are worded alike, and so merge. */
void gpu_review_add(struct gpu_review *review, struct finding_draft draft,
                    const struct gpu_host *host, const struct gpu_record *gpu, const char *evidence)
{
    struct ranks ranks = {0};
    struct strings hosts = {0};
    struct buf text = {0}, printable = {0};
    cJSON *details = draft.details ? json_copy(draft.details) : json_object();
    json_add_text(details, "source", SOURCE);
    if (host && review->found.count >= MOST_FINDINGS_APART) {
        buf_printf(&text, "further GPUs have the fault \"%s\"; the rows list each one",
                   draft.cause);
    } else {
        if (host && gpu) {
            add_gpu_details(details, gpu);
            gpu_review_name(&text, review, host, gpu);
        }
        buf_printf(&text, "%s%s", gpu ? " " : "", evidence);
    }
    if (host && gpu) {
        gpu_review_ranks(review, host, gpu, &ranks);
        draft.ranks = &ranks;
    }
    if (host && (!draft.ranks || draft.ranks->count == 0))
        strings_add(&hosts, review->errors->cluster->parts[host->host].name);
    draft.hosts = &hosts;
    draft.part = PART_GPU;
    draft.details = details;
    text_append_printable(&printable, text.data, text.length);
    findings_add(&review->found, &draft, "%s", buf_text(&printable));
    cJSON_Delete(details);
    buf_free(&printable);
    buf_free(&text);
    strings_free(&hosts);
    ranks_free(&ranks);
}

bool gpu_review_made(const struct finding *finding)
{
    return streq(json_text(finding->details, "source", NULL), SOURCE);
}
