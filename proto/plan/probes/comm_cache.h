#pragma once

/* The groups of the comm-cache probe, all with the same members. */
enum cache_group {
    CACHE_WORLD,
    CACHE_STANDARD,
    CACHE_HIGH_PRIORITY,
    CACHE_GROUPS
};

/* Ends with NULL. */
extern const char *const cache_group_names[];
