/* What the healthy parts of one class reached in a step. A later run's parts are held against it.
 */
#pragma once

#include "proto/util/json.h"

/* Who made it says whether it owns its texts. */
struct class_speed {
    char *test;    /* one of gpu_test_names, or PART_TEST_NETWORK */
    char *build;   /* the hardware and the work: parts with one such text should be equally fast */
    char *setup;   /* the software and limits under which they were */
    double speed;  /* the median, in the test's unit */
    double spread; /* the deviation, as a share of it */
    int count;     /* of measurements */
};

/* Adds a figure of the probe's table PROBE_classes. */
void class_speed_add_figure(cJSON *figures, const char *probe, const struct class_speed *class);
/* Takes any JSON at all, and is false unless it is such a figure. Borrows the texts. */
bool class_speed_from_figure(const cJSON *figure, struct class_speed *class);
