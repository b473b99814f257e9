/* What each single part reached in a run, read from its figures. A baseline holds a part against
 * these, and the fleet follows them from day to day. */
#pragma once

#include "proto/model/result.h"

/* The test of a host's network. The others are those of gpu_test_names. */
#define PART_TEST_NETWORK "network"

/* Owns its texts. */
struct part_speed {
    size_t step; /* an index into the result's steps */
    char *host;
    /* For a GPU, its place among the host's ranks, and what is known of it. -1 for the host. */
    int position;
    char *pci, *uuid, *model;
    char *test, *unit;
    /* For the network, that of its best pair: a pair runs at the pace of its slower end. */
    double speed;
    /* What its peers reached in this run; for the network, its partners with others. 0 if none. */
    double peer_speed;
    bool shared; /* ranks took turns on its GPU */
};

struct part_speeds {
    struct part_speed *at;
    size_t count;
};

/* Takes the result of any release. */
struct part_speeds part_speeds_of(const struct result *result);
void part_speeds_free(struct part_speeds *speeds);
