/* Functions that can fail return -1 (or NULL) and describe the cause in a caller's `struct error`:
 * a code for programs, and a sentence for people. Callers add the place with error_wrap, and only
 * the top prints. */
#pragma once

#include "proto/util/base.h"

enum error_code {
    ERROR_OTHER,
    ERROR_LIMIT,   /* a limit on descriptors, processes, memory or CPU time was reached */
    ERROR_TIMEOUT, /* a wait ran out */
    ERROR_PEER,    /* the other end closed or reset the connection */
    ERROR_NETWORK, /* the other end could not be reached */
    ERROR_DEVICE,  /* the GPU failed in the work that it was given */
    ERROR_CRASHED, /* a process ended with a fault of its own, such as SIGSEGV */
    ERROR_KILLED,  /* something else ended it */
};

/* As the protocol spells them. Ends with NULL. */
extern const char *const error_code_names[];

struct error {
    char text[1024];
    enum error_code code;
};

/* These four return -1, so that a failure is one statement. */
int error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);
int error_coded(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
/* Appends ": " and the text of errno, which it preserves, and takes the code from it. */
int error_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts the context and ": " before the text already there, and keeps the code. */
int error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);

enum error_code error_code_of_errno(int number);

/* `unknown WHAT "name"`, then the nearest of the known names, or else all of them. The names are
 * the leading `const char *` of table rows `stride` bytes apart, up to a NULL one. */
int error_unknown(struct error *err, const char *what, const char *name, const void *table,
                  size_t stride);
