/* Words and findings about a job's ranks. Callers give positions in the roster, and people are told
 * the job's own numbers. */
#pragma once

#include "daemon/watch/roster.h"

/* Appends "rank 17 on gpu03". */
void accuse_name(struct buf *out, const struct roster *roster, const struct ranks *positions);
/* Appends "communicator 3f2a91c0 (ranks 0-7)". */
void accuse_name_communicator(struct buf *out, const struct roster *roster, const char *name);
void accuse_numbers(const struct roster *roster, const struct ranks *positions,
                    struct ranks *numbers);

const struct cluster *accuse_cluster(struct roster *roster);
/* Appends a finding to a list that has no cluster, and returns it. Frees the evidence. */
struct finding *accuse(struct roster *roster, struct findings *list, struct finding_draft draft,
                       struct buf *evidence);
/* Adds a host's Xids and counters. */
void accuse_attach_host(struct finding *finding, const struct job_part *part);
/* The same for one of the accused, with its process and its stack. */
void accuse_attach(struct finding *finding, const struct job_rank *rank);
/* An Xid of its own GPU during the job that is the hardware's fault, or NULL. */
const struct xid *accuse_fatal_xid(const struct job_rank *rank);
