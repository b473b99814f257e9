/* What each probe takes and what it yields. Validation, help, tables, CSV files and comparison
 * all follow from these entries. Every table here ends with a zeroed row. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/text.h"

/* Each kind names the JSON type that a checked step holds. */
enum param_kind {
    PARAM_INTEGER,    /* number */
    PARAM_NUMBER,     /* number */
    PARAM_BYTES,      /* number of bytes */
    PARAM_DURATION,   /* number of seconds */
    PARAM_FLAG,       /* true or false */
    PARAM_TEXT,       /* string, one of `choices` if there are any */
    PARAM_INTEGERS,   /* array of numbers, not empty */
    PARAM_VARIATIONS, /* object of arrays of strings; see variations.h */
};

/* What a parameter means for likeness.h. */
enum param_role {
    ROLE_DEFINES,    /* another value makes another test */
    ROLE_SELECTS,    /* which figures there are, but not what any of them comes to */
    ROLE_EFFORT,     /* more, or a later choice, is more thorough at the same speed */
    ROLE_LOAD_TIME,  /* the same, except that a GPU is slower once it is hot */
    ROLE_INCIDENTAL, /* neither speeds nor faults depend on it */
};

struct param_spec {
    const char *name;
    enum param_kind kind;
    const char *fallback; /* as a user would write it; NULL leaves the parameter out */
    double min, max;      /* inclusive; a `max` of 0 means no limit */
    const char *const *choices;
    const char *help;
    enum param_role role;
};

enum column_flags {
    COLUMN_SHOWN = 1 << 0,         /* in summaries; the files have every column */
    COLUMN_KEY = 1 << 1,           /* identifies a figure when runs are compared */
    COLUMN_HIGHER_BETTER = 1 << 2, /* compared between runs */
    COLUMN_LOWER_BETTER = 1 << 3,
    COLUMN_SPREAD = 1 << 4,    /* the figure's own noise, as a fraction of its value */
    COLUMN_HEADLINE = 1 << 5,  /* a passed run's summary shows its highest value */
    COLUMN_SAMPLES = 1 << 6,   /* the spread is that of one among so many measurements */
    COLUMN_CONDITION = 1 << 7, /* not compared, but a comparison must know it */
};

struct column_spec {
    const char *name;
    const char *unit; /* "us", "GB/s", "B"; NULL for none */
    unsigned flags;
};

enum table_source {
    TABLE_ROWS,    /* sent by ranks */
    TABLE_FIGURES, /* computed from those by the daemon */
};

struct table_spec {
    const char *name; /* also its file: NAME.csv */
    enum table_source source;
    const struct column_spec *columns;
    const char *title; /* for people; needed by figures that have a shown column */
};

static inline const char *table_title(const struct table_spec *table)
{
    return table->title ? table->title : table->name;
}

/* Appends a row to a step's figures, and returns it. `table` is one of its probe's TABLE_FIGURES.
 */
static inline cJSON *table_add_figure(cJSON *figures, const char *table)
{
    cJSON *figure = json_add_object(figures, NULL);
    json_add_text(figure, "table", table);
    return figure;
}

/* The daemon's strategy for a step of the probe. */
enum probe_strategy {
    STRATEGY_WHOLE, /* one task on every rank */
    STRATEGY_PAIRS, /* rounds of disjoint pairs */
    STRATEGY_EACH,  /* a task for each rank */
    STRATEGY_VARY,  /* trials of `collective`, with one setting after another */
};

struct probe_spec {
    const char *name;
    const char *summary;
    const struct param_spec *params;
    const struct table_spec *tables;
    enum probe_strategy strategy;
    /* Optional: what ranges cannot say, such as one parameter against another. */
    int (*check)(const cJSON *params, struct error *err);
    const char *owed_table; /* optional: a rank that sends no row of it has measured nothing */
    bool steady;            /* it never pauses on purpose, so a short pause is worth looking into */
    bool tests_gpus;        /* each by itself, so one rank alone is a real test */
    bool tests_links;       /* a host's ranks take turns at it, and then run it together */
    bool loads_library;     /* which takes longer than a short test does */
    bool without_device;    /* its ranks must not create a context on the GPU */
    bool own_processes;     /* its ranks are started for it, and replaced after it */
    bool true_host_id;      /* its ranks do not pose as separate hosts under --share-gpu */
    bool provokes_errors;   /* NCCL's warnings are part of the experiment, not evidence */
};

/* Ends with NULL. */
extern const struct probe_spec *const catalog[];

/* Whether it is about data that ranks exchange. */
static inline bool probe_needs_peers(const struct probe_spec *probe)
{
    return !probe->without_device && !probe->tests_gpus;
}

void catalog_names(struct strings *names);
/* NULL for an unknown name. */
const struct probe_spec *catalog_find(const char *name);

/* Whether runs are held against each other by it. */
bool column_is_compared(const struct column_spec *column);
bool table_is_compared(const struct table_spec *table);
