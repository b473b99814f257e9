/* Finds a library of the CUDA toolkit at run time, of whichever major version the host has. */
#pragma once

#include "proto/util/error.h"

struct toolkit_library {
    const char *title;    /* as errors call it */
    const char *file;     /* without the version: "libcupti.so" */
    const char *variable; /* may name the one file to try */
    /* One that is newer than the driver opens, and then cannot start. */
    int (*start)(void *handle, struct error *err);
};

/* Starts the first copy that works. Otherwise `err` says why the last one did not. */
int toolkit_load(const struct toolkit_library *library, struct error *err);
