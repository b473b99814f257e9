/* The errors that NVIDIA's driver reports by number, and whose fault each one is. */
#pragma once

#include "proto/model/gpu_state.h"

/* Any task's worker may send rows of it. */
#define XIDS_TABLE "gpu_xids"

enum {
    XID_FAILED_START = 0, /* ours: the driver could not start the GPU, which it gives no number */
    XID_OFF_THE_BUS = 79,
    XID_RECOVERY_ACTION = 154,
    XID_TEXT_SIZE = 200,
};

enum xid_class {
    XID_HARMLESS, /* it follows another, or a kill */
    XID_APPLICATION,
    XID_UNKNOWN,
    XID_LINK_WARNING, /* of an NVLink, at either end */
    XID_LINK_FAILURE,
    XID_WARNING,
    XID_FAILURE,
    XID_LOST,
};

struct xid_spec {
    int first, last;
    enum xid_class class;
    const char *meaning;
    enum gpu_fault fault; /* for the last three classes */
    const char *says;     /* if not NULL, the entry is only for messages that hold this */
};

/* One GPU's errors of one number, either before the run or in it. */
struct xid {
    char pci[GPU_ADDRESS_SIZE];
    int number, count;
    bool before_run;
    double age;               /* of the latest, in seconds, when the run began; 0 if unknown */
    char text[XID_TEXT_SIZE]; /* the first one's; NVML's events have none */
};

NEVER_NULL const struct xid_spec *xid_spec_of(const struct xid *xid);
/* Whether one entry can count both. */
bool xid_same(const struct xid *a, const struct xid *b);

cJSON *xid_to_json(const struct xid *xid);
/* False unless it has an address, a number and a count. */
bool xid_from_json(const cJSON *json, struct xid *xid);
