/* Blocking NCCL communicators. */
#pragma once

#include "worker/backend/backend.h"

int cuda_comm_make_id(unsigned char id[COMM_ID_SIZE], struct error *err);
/* NCCL cannot be told the deadline: the agent ends a rank that is stuck here. */
struct comm *cuda_comm_create(const unsigned char id[COMM_ID_SIZE], int rank, int size,
                              int64_t deadline, struct error *err);
int cuda_comm_check_type(enum collective_op op, enum data_type type, struct error *err);
int cuda_comm_enqueue(struct comm *opaque, const struct collective *call, struct stream *stream,
                      struct error *err);
void cuda_comm_batch_begin(void);
int cuda_comm_batch_end(struct error *err);
int cuda_comm_check(struct comm *opaque, struct error *err);
void cuda_comm_abort(struct comm *opaque);
int cuda_comm_destroy(struct comm *opaque, struct error *err);
unsigned cuda_comm_creations(void);
void *cuda_comm_register(struct comm *opaque, void *memory, size_t bytes, bool symmetric,
                         struct error *err);
void cuda_comm_deregister(struct comm *opaque, void *registration);
