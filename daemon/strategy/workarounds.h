/* Settings that are worth trying on a cluster that hangs. */
#pragma once

/* A feature that one variable turns off. */
struct workaround {
    const char *variable, *value;
    const char *feature;
    const char *advice; /* for when turning it off cures a hang */
};

/* In the order in which to try them. Ends with a zeroed row. */
extern const struct workaround workarounds[];
