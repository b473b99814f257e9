/* The counters of network ports that workers read, and what a rise in each one means. Those that
 * rise on a healthy port are not here: waits, congestion notices, and the completion errors that
 * follow our own aborts. */
#pragma once

#include "proto/util/json.h"

/* A worker may send rows of this table during any task. */
#define COUNTERS_TABLE "counters"
/* Beyond any real count, and small enough to be added up. */
#define LARGEST_COUNT 1000000000000

enum {
    MAX_COUNTED_PORTS = 128, /* of one host */
    MAX_PORT_NAME = 63,
};

/* Where a counter's file is. */
enum counter_source {
    SOURCE_RDMA,   /* under /sys/class/infiniband/DEVICE/ports/NUMBER */
    SOURCE_NETDEV, /* under /sys/class/net/INTERFACE */
    SOURCE_TCP,    /* in /proc/net, for the whole network namespace */
};

/* The first three are faults of the port that counted them, the most severe first. */
enum counter_meaning {
    MEANS_ADAPTER_FAULT,
    MEANS_FLAP,
    MEANS_DAMAGE,
    MEANS_TCP_LOSS,  /* somewhere on the way to some peer, which may be by congestion */
    MEANS_ELSEWHERE, /* congestion, a dead peer, or damage before the last cable */
};

struct counter_spec {
    const char *name; /* NULL ends the table */
    enum counter_source source;
    const char *folder; /* of the file, which has the counter's name */
    enum counter_meaning meaning;
    int least;         /* a smaller rise is no fault */
    int64_t sticks_at; /* 0 if it is too wide to get to its maximum */
};

enum {
    COUNTER_TCP_RETRANSMITS = 27, /* the last */
    COUNTER_COUNT,
};

extern const struct counter_spec counter_specs[COUNTER_COUNT + 1];

/* How far one counter rose. It borrows its texts. */
struct counter_rise {
    const char *port;
    const struct counter_spec *counter;
    int64_t count;
    bool stuck;       /* it is at its maximum, so `count` is only the least that it rose by */
    int64_t bytes;    /* that the port has moved since the run began; -1 if unknown */
    int64_t segments; /* for TCP: those sent while it rose */
    /* Of a netdev: the bonds, VLANs and RDMA ports whose data crosses it, as a list; or NULL. */
    const char *carries;
    bool wired;     /* likewise: it is a device with a cable */
    int first_rank; /* of the worker that read it, as a host's workers all read the same */
};

cJSON *counter_rise_to_json(const struct counter_rise *rise);
/* False unless it is a rise of a known counter. */
bool counter_rise_from_json(const cJSON *json, struct counter_rise *rise);
