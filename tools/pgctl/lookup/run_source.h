/* A run's result and rows, from the daemon or from an --out folder. */
#pragma once

#include <stdio.h>

#include "proto/model/result.h"
#include "tools/pgctl/client.h"

/* Where launched runs are saved, each under its id, unless --out says otherwise. */
#define RESULTS_FOLDER "./pgstore-results"
#define RESULT_FILE "result.json"
#define ROWS_FILE "rows.jsonl"
/* The names that pgctl uses in such a folder while it saves there. */
#define HIDDEN_PREFIX ".pgstore-"
/* Holds the files of a newly saved run until they have all been moved into the folder itself: see
 * save/swap.c. */
#define COMMITTED_FOLDER HIDDEN_PREFIX "committed"

/* Zeroed may be closed. */
struct run_source {
    cJSON *document; /* as it came, with any fields that this release does not know */
    struct result result;
    char *file;            /* that it was read from, if any */
    char *folder;          /* that has the rows; NULL if the daemon has them */
    struct client *client; /* that daemon's; borrowed */
    bool private_daemon;   /* it is another pgctl's, and ends with its run */
    FILE *reading;         /* see struct private_run */
    FILE *rows;            /* the folder's, held open so that a later run cannot take their place */
    int rows_errno;        /* why they could not be opened */
};

/* `name` is a folder, its result.json, a run's id (in the default folder, else with the daemon,
 * else where it was saved), a watched job's name (with its private daemon, else with the daemon,
 * else where it was saved), or NULL for the pool's latest run. Sets up `client`, which must start
 * zeroed, only if it is needed. Gives 0 or an exit status. */
int run_source_open(struct run_source *source, const char *name,
                    const struct client_options *options, struct client *client, struct error *err);
/* The same, but fails if there has been no run. */
int run_source_open_run(struct run_source *source, const char *name,
                        const struct client_options *options, struct client *client,
                        struct error *err);
void run_source_close(struct run_source *source);
/* The run saved there, also if pgctl died while saving it. `source` must start zeroed. */
int run_source_open_folder(struct run_source *source, const char *folder, struct error *err);
/* The path of that run's result, for the caller to free; NULL if the folder has none. */
char *run_source_find_result(const char *folder);
/* These two replace the document and the result, and say nothing about where the rows are. */
int run_source_read(struct run_source *source, const char *path, struct error *err);
void run_source_take(struct run_source *source, cJSON *document);
/* Takes the status of a run that has ended, as it is to be saved. Its rows are with `client`. */
void run_source_take_ended(struct run_source *source, cJSON *status, struct client *client);
/* From now on, the rows come from there. */
void run_source_use_folder(struct run_source *source, const char *folder);

/* `row` is as in the reply to a "rows" request, and is valid during the call. */
typedef void row_visitor(void *arg, const cJSON *row);

/* Visits the rows of `step` (NULL: of every step) in the order stored, superseded ones too. A run
 * can have millions, so they are never all in memory. */
int run_source_visit_rows(const struct run_source *source, const char *step, row_visitor *visit,
                          void *arg, struct error *err);
