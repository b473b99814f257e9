/* What --version prints. */
#pragma once

/* The commit that the program was built from, or "". */
extern const char *version_commit;

/* Prints the name that `usage` starts with and the version, and on a further line the commit. */
void version_print(const char *usage);
