/* For processes that must not keep open what their caller meant for a job's command. */
#pragma once

void descriptors_close_from(int first);
/* Makes it close-on-exec, and returns it. */
int descriptors_keep(int fd);
/* Puts /dev/null in the place of a standard stream. */
void descriptors_release(int fd);
/* So that no socket is taken for a standard stream that is closed. They stay closed after an exec.
 */
void descriptors_reserve_standard(void);
