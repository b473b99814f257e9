/* Communicators that behave as NCCL's do: calls run in the order of issue whatever their streams,
 * and a call that fails reports an asynchronous error and holds its stream until the abort. */
#pragma once

#include "worker/backend/backend.h"

/* The address to use where NCCL_SOCKET_IFNAME is not set; NULL for loopback. */
void cpu_comm_configure(const char *local_address);

int cpu_comm_make_id(unsigned char id[COMM_ID_SIZE], struct error *err);
struct comm *cpu_comm_create(const unsigned char id[COMM_ID_SIZE], int rank, int size,
                             int64_t deadline, struct error *err);
int cpu_comm_enqueue(struct comm *opaque, const struct collective *call, struct stream *stream,
                     struct error *err);
void cpu_comm_batch_begin(void);
int cpu_comm_batch_end(struct error *err);
int cpu_comm_check(struct comm *opaque, struct error *err);
void cpu_comm_abort(struct comm *opaque);
int cpu_comm_destroy(struct comm *opaque, struct error *err);
unsigned cpu_comm_creations(void);
void cpu_describe_transport(struct transport_info *info);
void cpu_forget_transport(void);
