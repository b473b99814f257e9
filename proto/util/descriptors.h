/* A process's file descriptors: how many it may have, and closing those that its caller meant for a
 * job's command. */
#pragma once

#include <stddef.h>

/* Raises the soft limit to the hard one, and returns the limit that then holds. */
size_t descriptors_raise_limit(void);
void descriptors_close_from(int first);
/* Makes it close-on-exec, and returns it. */
int descriptors_keep(int fd);
/* Puts /dev/null in the place of a standard stream. */
void descriptors_release(int fd);
/* So that no socket is taken for a standard stream that is closed. They stay closed after an exec.
 */
void descriptors_reserve_standard(void);
