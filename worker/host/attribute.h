/* The one-line files and the links of /sys and /proc. */
#pragma once

#include "proto/util/base.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

enum {
    ATTRIBUTE_SIZE = 128
};

/* Both return `text`, which is empty if there is no such file. The second gives the last name of
 * the path that a link leads to, such as a device's PCI address. */
const char *attribute_read(char text[ATTRIBUTE_SIZE], const char *path_format, ...) PRINTF_LIKE(2);
const char *attribute_link_name(char text[ATTRIBUTE_SIZE], const char *path_format, ...)
    PRINTF_LIKE(2);
/* A link counts, wherever it leads. */
bool attribute_exists(const char *path_format, ...) PRINTF_LIKE(1);
