/* What the layer and the probes need from a device and its collective library. One backend is
 * open in a process, on one device. Calls that take a stream only enqueue. Errors are sticky, as
 * CUDA's are: a call that cannot report one leaves it for the next query or synchronisation. */
#pragma once

#include "proto/plan/collective.h"
#include "proto/util/error.h"

struct stream;
struct event;
struct comm;
struct graph;
struct peer_reducer;
struct memory_test_ops;
struct matrix_ops;

enum {
    COMM_ID_SIZE = 128,
    PEER_HANDLE_SIZE = 128,
    PEER_MAX_RANKS = 8,
    PEER_SHARED_BYTES = 64 << 20
};

struct backend_config {
    const char *nccl_path;     /* NULL: the active Python or conda environment, then the system */
    const char *local_address; /* how this host reaches the daemon: the cpu backend's default */
};

struct device_info {
    int ordinal; /* among the visible devices */
    char name[128];
    char uuid[48]; /* lower case, without "GPU-"; empty where there is no GPU */
    char pci[24];  /* "00000000:1a:00.0"; likewise */
    size_t free_bytes, total_bytes;
    bool in_host_memory; /* it has none of its own, so what it takes the host lacks */
    int multiprocessors; /* that this process may use; 0 where there is no GPU */
    double memory_peak;  /* GB/s, from the memory's clock and bus; likewise */
};

struct library_info {
    char path[4096];  /* of the collective library really loaded; empty if built in */
    char version[32]; /* "2.28.9" */
    int version_code; /* 22809 */
    char runtime_version[16], driver_api_version[16];
};

/* What the library chose since forget_transport. */
struct transport_info {
    char transport[128]; /* "P2P/CUMEM,NET/IB"; empty if unknown */
    char interface[256]; /* "mlx5_0:1"; empty if no network carried data */
};

/* One call. `count` is NCCL's argument of that name: for operations that give each rank a share,
 * the elements in one share. */
struct collective {
    enum collective_op op;
    const void *send;
    void *recv;
    size_t count;
    enum data_type type;
    enum reduction reduction;
    int root; /* or the peer of a send or receive */
};

/* Test data that differs by rank, position and iteration, and whose reduction is exact in `type`
 * in any order. Element i is position `offset + i` of a rank's input, or of the reduction of all
 * `size` inputs. In a narrow type on many ranks, most inputs to a sum are zero: data that is only
 * moved is best made with REDUCE_MAX, which is always dense. */
struct pattern {
    enum data_type type;
    enum reduction reduction;
    int size;
    int rank; /* or PATTERN_REDUCED */
    uint64_t iteration;
    uint64_t offset;
};

enum {
    PATTERN_REDUCED = -1
};

/* Lives in device memory, and adds up over calls to verify. Zeroed means no mismatch. */
struct mismatches {
    uint64_t count;
    uint64_t position; /* the pattern position of one wrong element, from the first bad call */
    uint64_t iteration;
    uint64_t expected_bits, actual_bits;
    double expected, actual;
};

enum readiness {
    READY_FAILED = -1,
    READY_NOT_YET,
    READY,
};

struct graph_ops {
    int (*begin)(struct stream *stream, struct error *err);
    struct graph *(*end)(struct stream *stream, struct error *err);
    int (*launch)(struct graph *graph, struct stream *stream, struct error *err);
    void (*destroy)(struct graph *graph);
};

enum peer_kernel {
    PEER_ONE_SHOT,
    PEER_TWO_SHOT,
};

/* Our own all-reduce over peer memory, for sums on one host. Every rank creates a reducer, all
 * exchange handles and connect, and meet at a barrier before the first call; and again between
 * disconnect and destroy. All calls on a reducer share one stream. */
struct peer_ops {
    /* Why it cannot serve such a call, or NULL. */
    const char *(*refuses)(int size, enum data_type type, enum reduction reduction);
    /* A kernel gives up on a peer after `timeout`. */
    struct peer_reducer *(*create)(int rank, int size, int64_t timeout,
                                   unsigned char handle[PEER_HANDLE_SIZE], struct error *err);
    /* `handles` holds every rank's, in rank order. */
    int (*connect)(struct peer_reducer *reducer, const unsigned char *handles, struct error *err);
    /* PEER_SHARED_BYTES of device memory that peers can reach, the caller's until destroy. The
     * two-shot kernel needs no staging, and is twice as fast on megabytes, when both buffers
     * lie in it; they must then do so on every rank, at the same offsets. */
    void *(*shared_memory)(struct peer_reducer *reducer);
    /* Any length, in or out of place, also while a graph is captured. */
    int (*all_reduce)(struct peer_reducer *reducer, enum peer_kernel kernel,
                      const struct collective *call, struct stream *stream, struct error *err);
    /* Fails if a kernel gave up or was aborted. These two are safe from any thread. */
    int (*check)(struct peer_reducer *reducer, struct error *err);
    void (*abort)(struct peer_reducer *reducer);
    void (*disconnect)(struct peer_reducer *reducer);
    void (*destroy)(struct peer_reducer *reducer);
};

/* One kernel on the device, or one runtime call on the host. */
struct trace_record {
    bool is_kernel;
    const char *name;
    uint32_t lane;          /* the stream, or the calling thread */
    int64_t start, elapsed; /* start on the wall clock */
};

struct trace_ops {
    /* Fails with the reason if the tracing library is missing or taken. */
    int (*start)(struct error *err);
    /* Delivers every record on the calling thread; fails if any was dropped. */
    int (*stop)(void (*each)(void *arg, const struct trace_record *record), void *arg,
                struct error *err);
};

struct backend {
    const char *name;

    /* Loads the libraries. It, device_count and describe_library create no context. */
    int (*load)(const struct backend_config *config, struct error *err);
    int (*device_count)(struct error *err);
    void (*describe_library)(struct library_info *info);
    /* Creates no context either; what it says of memory is known only for the open device. */
    int (*describe_device)(int ordinal, struct device_info *info, struct error *err);
    /* Binds the calling thread; every thread that uses the backend calls it first. */
    int (*open_device)(int ordinal, struct error *err);
    int (*synchronize)(struct error *err);

    /* `shareable` memory suits comm_register. */
    void *(*allocate)(size_t bytes, bool shareable, struct error *err);
    void (*release)(void *memory);
    /* Between any two of device and host memory. With pageable host memory it may block until
     * the stream has got there, so wait with a deadline first. */
    int (*copy)(void *to, const void *from, size_t bytes, struct stream *stream, struct error *err);
    int (*set)(void *memory, int byte, size_t bytes, struct stream *stream, struct error *err);
    int (*fill)(void *memory, size_t count, const struct pattern *pattern, struct stream *stream,
                struct error *err);
    int (*verify)(const void *memory, size_t count, const struct pattern *pattern,
                  struct mismatches *found, struct stream *stream, struct error *err);
    int (*flip_bit)(void *memory, size_t bit, struct stream *stream, struct error *err);
    /* Occupies the stream for a time; cycles_to_time converts from the device's clock. */
    int (*spin)(int64_t duration, struct stream *stream, struct error *err);
    int64_t (*cycles_to_time)(int64_t cycles);

    struct stream *(*stream_create)(bool high_priority, struct error *err);
    void (*stream_destroy)(struct stream *stream);
    /* As read back from the stream: 0 is normal, and lower is more urgent. */
    int (*stream_priority)(struct stream *stream);
    int (*stream_wait)(struct stream *stream, struct event *event, struct error *err);
    enum readiness (*stream_query)(struct stream *stream, struct error *err);
    int (*stream_synchronize)(struct stream *stream, struct error *err);

    struct event *(*event_create)(bool timed, struct error *err);
    void (*event_destroy)(struct event *event);
    int (*event_record)(struct event *event, struct stream *stream, struct error *err);
    enum readiness (*event_query)(struct event *event, struct error *err);
    int (*event_elapsed)(struct event *start, struct event *end, int64_t *elapsed,
                         struct error *err);
    /* What a polling loop does between two queries: next to nothing where a GPU does the work,
     * and sleeping until some stream advances, for a millisecond at most, where threads do. */
    void (*pause)(void);

    /* For the process that will be rank 0. An id serves one communicator. */
    int (*comm_make_id)(unsigned char id[COMM_ID_SIZE], struct error *err);
    /* Blocks until every rank has called it. */
    struct comm *(*comm_create)(const unsigned char id[COMM_ID_SIZE], int rank, int size,
                                int64_t deadline, struct error *err);
    int (*comm_enqueue)(struct comm *comm, const struct collective *call, struct stream *stream,
                        struct error *err);
    /* Calls between these two are launched together. */
    void (*comm_batch_begin)(void);
    int (*comm_batch_end)(struct error *err);
    /* Fails on an asynchronous error. Safe from any thread. */
    int (*comm_check)(struct comm *comm, struct error *err);
    /* Both free it. Abort makes its pending calls end, with garbage in their buffers. */
    void (*comm_abort)(struct comm *comm);
    int (*comm_destroy)(struct comm *comm, struct error *err);
    /* How often the library was asked for a communicator in this process. */
    unsigned (*comm_creations)(void);
    void (*describe_transport)(struct transport_info *info);
    void (*forget_transport)(void);

    /* Named ranges for profilers; they nest per thread. */
    void (*range_push)(const char *name);
    void (*range_pop)(void);

    /* See device_tests.h. */
    const struct memory_test_ops *memory_tests;
    const struct matrix_ops *matrices;

    /* The rest is NULL where the backend lacks it. */
    /* Fails, with the reason, if the library or the open device lacks the type. */
    int (*comm_check_type)(enum collective_op op, enum data_type type, struct error *err);
    void *(*comm_register)(struct comm *comm, void *memory, size_t bytes, bool symmetric,
                           struct error *err);
    void (*comm_deregister)(struct comm *comm, void *registration);
    const struct graph_ops *graphs;
    const struct peer_ops *peers;
    const struct trace_ops *tracer;
};

/* Fails, saying so, for "cuda" in a build without it. */
const struct backend *backend_find(const char *name, struct error *err);
