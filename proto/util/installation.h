/* Where a library of ours is, in a build folder or in an installed tree that may have been moved.
 */
#pragma once

/* The build writes it: "../lib", for example. */
extern const char libdir_from_bindir[];

/* The folder that has that file, relative to the folder of the programs; or NULL. */
const char *installation_find_library(const char *programs, const char *name);
