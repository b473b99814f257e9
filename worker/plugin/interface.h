/* The parts of NCCL's profiler interface that we read, as NCCL lays them out. They are declared
 * here so that the plug-in builds without NCCL. Each release takes the newest version that it
 * knows: 2.26 takes 3, 2.27 takes 4, and later ones take 5. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Types of event, and the bits that ask for them. */
enum {
    EVENT_GROUP = 1,
    EVENT_COLL = 2,
    EVENT_P2P = 4,
    EVENT_KERNEL_CHANNEL = 64,
    EVENT_GROUP_API = 256,
    EVENT_COLL_API = 512,
    EVENT_P2P_API = 1024,
};

enum {
    STATE_CHANNEL_FINISHED = 22, /* its argument points to the GPU's time */
};

struct coll_event {
    uint64_t sequence; /* counts the communicator's calls of this function */
    const char *function;
    const void *send_buffer, *receive_buffer;
    size_t count;
    int root;
    const char *datatype;
    uint8_t channels, warps;
    const char *algorithm;
};

struct p2p_event {
    const char *function;
    const void *buffer;
    const char *datatype;
    size_t count;
    int peer;
};

struct channel_event {
    uint8_t channel;
    uint64_t gpu_time;
};

struct coll_api_event {
    const char *function;
    size_t count;
    const char *datatype;
    int root;
    const void *stream;
    bool captured;
};

struct p2p_api_event {
    const char *function;
    size_t count;
    const char *datatype;
    const void *stream;
    bool captured;
};

struct event_v3 {
    uint8_t type;
    void *parent;
    int rank;
    const char *communicator_name; /* from here on, only in Coll and P2p */
    uint64_t communicator_id;
    union {
        struct coll_event coll;
        struct p2p_event p2p;
    };
};

struct event_v4 {
    uint8_t type;
    void *parent;
    int rank;
    union {
        struct coll_event coll;
        struct p2p_event p2p;
        struct channel_event channel;
    };
};

struct event_v5 {
    uint64_t type;
    void *parent;
    int rank;
    union {
        struct coll_event coll;
        struct p2p_event p2p;
        struct channel_event channel;
        struct coll_api_event coll_api;
        struct p2p_api_event p2p_api;
    };
};

struct profiler_v3 {
    const char *name;
    int (*init)(void **context, int *mask);
    int (*start_event)(void *context, void **handle, const struct event_v3 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, int state, const void *arguments);
    int (*finalize)(void *context);
};

struct profiler_v4 {
    const char *name;
    int (*init)(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                int rank, const void *logger);
    int (*start_event)(void *context, void **handle, const struct event_v4 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, int state, const void *arguments);
    int (*finalize)(void *context);
};

struct profiler_v5 {
    const char *name;
    int (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int size,
                int rank, const void *logger);
    int (*start_event)(void *context, void **handle, const struct event_v5 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, int state, const void *arguments);
    int (*finalize)(void *context);
};
