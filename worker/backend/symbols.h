/* Fills a struct of function pointers from a library that was loaded at run time. */
#pragma once

#include "proto/util/error.h"

struct symbol {
    const char *name;
    size_t offset;          /* of its pointer in the struct */
    bool optional;          /* the pointer is NULL if the library lacks it */
    const char *older_name; /* tried if `name` is missing; may be NULL */
};

struct symbol_table {
    const char *library; /* as errors call it */
    const struct symbol *symbols;
    size_t count;
    void (*stand_in)(void); /* if not NULL, takes the place of every symbol that is missing */
};

/* `handle` is what dlsym takes. Fails at the first symbol that is needed and missing. */
int symbols_bind(void *handle, const struct symbol_table *table, void *calls, struct error *err);
/* The same for one function, whose pointer is at `call`. False, and NULL, if it is missing. */
bool symbols_bind_one(void *handle, const char *name, void *call);
