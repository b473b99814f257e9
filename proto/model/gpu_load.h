/* A GPU's clocks, power, temperature and link, as sampled while it worked. */
#pragma once

#include "proto/util/json.h"

/* Why the driver holds a clock down. The first two are no faults. */
enum throttle {
    THROTTLE_POWER_CAP,
    THROTTLE_CLOCK_SETTING,
    THROTTLE_SOFTWARE_THERMAL,
    THROTTLE_HARDWARE_THERMAL,
    THROTTLE_POWER_BRAKE,
    THROTTLE_HARDWARE, /* for a reason that it does not give */
    THROTTLE_COUNT,
};

struct throttle_spec {
    const char *column; /* of rows */
    const char *name;   /* for people */
    const char *cause;  /* of a finding; NULL if it is no fault */
    const char *advice;
};

extern const struct throttle_spec throttle_specs[THROTTLE_COUNT];

struct pcie_link {
    int generation, width;
};

/* Zeroed is unknown, and so is each field. */
struct gpu_load {
    int samples;
    double sm_clock, max_sm_clock; /* MHz; the first is the mean */
    double power;                  /* W; the mean */
    double power_limit, default_power_limit;
    double temperature;               /* the highest, in degrees Celsius */
    double throttled[THROTTLE_COUNT]; /* the share of the samples */
    struct pcie_link link, max_link;  /* the best seen, and the best that GPU and slot allow */
    int processes;                    /* the most that were on it at once, ours included */
};

/* Adds a later stretch of the same GPU's. */
void gpu_load_merge(struct gpu_load *load, const struct gpu_load *more);
/* What held its clock down for a good part of the time, and should not have; or NULL. */
const struct throttle_spec *gpu_load_fault(const struct gpu_load *load);
/* Appends "1410 of 1980 MHz, 691 of 700 W, 64 C", or as much of it as is known. */
void gpu_load_describe(struct buf *out, const struct gpu_load *load);
/* In GB/s one way; 0 if it is unknown. */
double pcie_link_rate(struct pcie_link link);

/* Adds the known fields to a row. */
void gpu_load_to_json(const struct gpu_load *load, cJSON *row);
/* Takes any JSON at all. */
struct gpu_load gpu_load_from_json(const cJSON *row);
