/* The vocabulary of collectives, spelled as nccl-tests spells it. Each table of names is indexed
 * by its enum and ends with NULL. */
#pragma once

#include "proto/util/base.h"

enum collective_op {
    OP_ALL_REDUCE,
    OP_ALL_GATHER,
    OP_REDUCE_SCATTER,
    OP_BROADCAST,
    OP_REDUCE,
    OP_ALLTOALL,
    OP_SENDRECV, /* to the next rank, from the previous one */
    OP_GATHER,
    OP_SCATTER,
    OP_SEND,
    OP_RECV,
};

/* Numbered as ncclDataType_t. */
enum data_type {
    TYPE_INT8,
    TYPE_UINT8,
    TYPE_INT32,
    TYPE_UINT32,
    TYPE_INT64,
    TYPE_UINT64,
    TYPE_HALF,
    TYPE_FLOAT,
    TYPE_DOUBLE,
    TYPE_BFLOAT16,
    TYPE_F8E4M3,
    TYPE_F8E5M2,
};

/* Numbered as ncclRedOp_t. */
enum reduction {
    REDUCE_SUM,
    REDUCE_PROD,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_AVG,
};

extern const char *const collective_op_names[];
extern const char *const data_type_names[];
extern const char *const reduction_names[];

/* A send or a receive, which involves one peer and not the group. `op` may be any number. */
static inline bool collective_is_transfer(int op)
{
    return op == OP_SEND || op == OP_RECV;
}

size_t data_type_size(enum data_type type);
bool collective_reduces(enum collective_op op);
bool collective_has_root(enum collective_op op);
/* Bus bandwidth over algorithm bandwidth on `size` ranks. */
double collective_bus_factor(enum collective_op op, int size);
