/* The fleet in words and grids, so that the terminal and the page agree. Nothing is escaped. */
#pragma once

#include "proto/model/fleet_status.h"
#include "proto/report/grid.h"

/* "512 hosts: 1 failed, 2 suspect, 509 healthy" */
void fleet_describe_counts(struct buf *out, const struct fleet_status *fleet);
enum host_state fleet_worst_state(const struct fleet_status *fleet);
/* "2027-01-04 10:15", in UTC; "never" for NULL. */
void fleet_describe_time(struct buf *out, const char *time);
/* "-2.1%"; nothing if unknown. */
void fleet_describe_weekly(struct buf *out, double weekly);

/* Hosts that have one state for one reason. */
struct host_group {
    const struct host_status *first;
    struct strings names;
    const char *since; /* the earliest; borrowed */
    const char *tested_first, *tested_last;
};

struct host_groups {
    struct host_group *at; /* the most severe first */
    size_t count;
};

/* The healthy are one group, whatever their reasons. */
struct host_groups fleet_group_hosts(const struct fleet_status *fleet);
void host_groups_free(struct host_groups *groups);
/* "2027-01-04 10:15", or "2027-01-02 03:00 to 2027-01-04 10:15" */
void host_group_describe_tested(struct buf *out, const struct host_group *group);

/* "slow_gpu gpu03/gpu2", "slow_fabric switch leaf2" */
void open_fault_describe(struct buf *out, const struct open_fault *fault);
/* Fills an empty grid of names and values: why, what to do, when, and what clears it. */
void open_fault_facts(struct grid *grid, const struct open_fault *fault);
/* "by root, 2027-01-04 10:15: GPU replaced"; nothing if it never was. */
void fleet_describe_clearance(struct buf *out, const struct clearance *cleared);
/* Fills an empty grid with a row for each of the host's trends. */
void fleet_trends_grid(struct grid *grid, const struct host_status *host);
/* The part that loses speed the fastest, or NULL if it is too early to say. */
const struct part_trend *fleet_steepest_trend(const struct host_status *host);
