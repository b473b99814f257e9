/* Debian's static hwloc calls libudev, which has no static build. It asks only about disks, and
 * does without if it gets no context. */
#include <stddef.h>

void *udev_new(void)
{
    return NULL;
}

#define NEVER_REACHED(name) void *name(void) __attribute__((alias("udev_new")))
NEVER_REACHED(udev_unref);
NEVER_REACHED(udev_device_new_from_subsystem_sysname);
NEVER_REACHED(udev_device_get_property_value);
NEVER_REACHED(udev_device_unref);
