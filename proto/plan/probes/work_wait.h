#pragma once

#include "proto/util/base.h"

/* What the work-wait probe does between the enqueue and the device synchronisation. */
enum wait_action {
    ACTION_WORK_WAIT,
    ACTION_FUTURE_WAIT,
    ACTION_DEVICE_SYNC, /* nothing */
};

struct wait_config {
    const char *name;
    enum wait_action action;
    bool blocking;
};

enum {
    WAIT_CONFIGS = 4,
    WAIT_REPLICATES = 2, /* forward, then reversed */
};

extern const char *const wait_action_names[];
extern const struct wait_config wait_configs[WAIT_CONFIGS];
