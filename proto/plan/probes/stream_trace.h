#pragma once

enum {
    TRACED_CALLS = 5
};

/* The runtime calls that stream-trace counts, each with its variants such as ...WithFlags. Ends
 * with NULL. */
extern const char *const traced_call_names[TRACED_CALLS + 1];
