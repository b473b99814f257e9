/* What --version prints. */
#pragma once

/* The commit that the program was built from, or "". */
extern const char *version_commit;
/* Those of the pgworker that was built with it. */
extern const char *version_backends;

/* Prints the name that `usage` starts with and the version, and then the commit and the backends.
 */
void version_print(const char *usage);
