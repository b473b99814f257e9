/* What gpu_faults.c and gpu_links.c share. Each judges some of the GPUs' errors. */
#pragma once

#include "daemon/analysis/gpu_errors.h"

struct gpu_review {
    const struct gpu_errors *errors;
    struct findings found;
    struct ranks broken_hosts; /* parts, on which a GPU has failed: that also breaks its links */
};

/* One file each, called in this order. */
void gpu_review_judge_faults(struct gpu_review *review);
void gpu_review_judge_links(struct gpu_review *review);

/* Adds the ranks that have that GPU. */
void gpu_review_ranks(const struct gpu_review *review, const struct gpu_host *host,
                      const struct gpu_record *gpu, struct ranks *ranks);
/* Whether the run has it, or would have had it if it worked. */
bool gpu_review_is_ours(const struct gpu_review *review, const struct gpu_host *host,
                        const struct gpu_record *gpu);
/* False for an Xid from before the run whose fault has since been cleared. */
bool gpu_review_xid_holds(const struct gpu_review *review, const struct gpu_record *gpu,
                          const struct xid *xid);

/* Appends "GPU 0000:1a:00 of gpu07 (serial 1654123456789)". */
void gpu_review_name(struct buf *out, const struct gpu_review *review, const struct gpu_host *host,
                     const struct gpu_record *gpu);
/* Starts a clause: appends "; " unless it is the first. */
void gpu_review_clause(struct buf *clauses, const char *format, ...) PRINTF_LIKE(2);
/* Such a clause: "Xid 94 (a contained memory error) 9 times, before the run". */
void gpu_review_xid_clause(struct buf *clauses, const struct xid *xid);

/* Makes a finding that is known as these judges'. With a `host`, it accuses that where the draft
 * has no ranks. With a `gpu` too it accuses that GPU's ranks, and its name goes before the
 * evidence. */
void gpu_review_add(struct gpu_review *review, struct finding_draft draft,
                    const struct gpu_host *host, const struct gpu_record *gpu,
                    const char *evidence);
bool gpu_review_made(const struct finding *finding);
