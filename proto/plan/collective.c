#include "proto/plan/collective.h"

const char *const collective_op_names[] = {
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "alltoall",
    "sendrecv",   "gather",     "scatter",        "send",      "recv",   NULL,
};

const char *const data_type_names[] = {
    "int8",  "uint8",  "int32",    "uint32", "int64",  "uint64", "half",
    "float", "double", "bfloat16", "f8e4m3", "f8e5m2", NULL,
};

const char *const reduction_names[] = {"sum", "prod", "max", "min", "avg", NULL};

size_t data_type_size(enum data_type type)
{
    static const size_t sizes[] = {
        [TYPE_INT8] = 1,   [TYPE_UINT8] = 1,    [TYPE_INT32] = 4,  [TYPE_UINT32] = 4,
        [TYPE_INT64] = 8,  [TYPE_UINT64] = 8,   [TYPE_HALF] = 2,   [TYPE_FLOAT] = 4,
        [TYPE_DOUBLE] = 8, [TYPE_BFLOAT16] = 2, [TYPE_F8E4M3] = 1, [TYPE_F8E5M2] = 1,
    };
    return sizes[type];
}

bool collective_reduces(enum collective_op op)
{
    return op == OP_ALL_REDUCE || op == OP_REDUCE_SCATTER || op == OP_REDUCE;
}

bool collective_has_root(enum collective_op op)
{
    return op == OP_BROADCAST || op == OP_REDUCE || op == OP_GATHER || op == OP_SCATTER;
}

double collective_bus_factor(enum collective_op op, int size)
{
    double remote_share = (double)(size - 1) / size;
    switch (op) {
    case OP_ALL_REDUCE:
        return 2 * remote_share;
    case OP_ALL_GATHER:
    case OP_REDUCE_SCATTER:
    case OP_ALLTOALL:
    case OP_GATHER:
    case OP_SCATTER:
        return remote_share;
    default:
        return 1;
    }
}
