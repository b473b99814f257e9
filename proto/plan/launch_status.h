/* How pgctl's script on a host exits when it has no worker to start. The daemon names the cause. */
#pragma once

enum {
    LAUNCH_OTHER_ARCHITECTURE = 121,
    LAUNCH_NOT_COPIED = 122,   /* no place for the copy, or it was cut off */
    LAUNCH_INCOMPATIBLE = 123, /* the copy does not start */
};
