/* The one-line files of /sys and /proc. */
#pragma once

#include "proto/util/base.h"

enum {
    ATTRIBUTE_SIZE = 128
};

/* Returns `text`, which is empty if there is no such file. */
const char *attribute_read(char text[ATTRIBUTE_SIZE], const char *path_format, ...) PRINTF_LIKE(2);
