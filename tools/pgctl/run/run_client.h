/* What `run` and `bench` share: launch, submit, follow, cancel on Ctrl-C, save, print. */
#pragma once

#include "proto/plan/plan.h"
#include "tools/pgctl/launch/launch.h"
#include "tools/pgctl/lookup/run_source.h"
#include "tools/pgctl/run/labels.h"

struct run_client_options {
    struct strings assignments; /* --set */
    int64_t timeout;
    const char *expect, *out, *baseline, *topology;
    int64_t wait, reconnect;
    bool json, strict, allow_busy, quiet, verbose, no_save;
    struct label_options labels;
    struct client_options client;
    struct launch_options launch;
};

extern const struct option_spec run_client_option_specs[];

/* The rows of a list of option groups that fill in a struct run_client_options. */
#define RUN_CLIENT_OPTION_GROUPS(options)                                            \
    {"The run", run_client_option_specs, (options)},                                 \
        {"The report", label_option_specs, &(options)->labels},                      \
        {"Starting workers", launch_option_specs, &(options)->launch},               \
        {"The site's settings", launch_setting_option_specs, &(options)->launch},    \
        {"For the workers started", launch_worker_option_specs, &(options)->launch}, \
    {                                                                                \
        "The daemon", client_option_specs, &(options)->client                        \
    }

struct run_client_options run_client_options_default(void);
void run_client_options_free(struct run_client_options *options);
/* --set and --timeout, for plan_load. Borrows from `options`. */
struct plan_overrides run_client_overrides(const struct run_client_options *options);

/* How a command shows its run. With --json, `print` alone is called, and prints the document. */
struct run_client_view {
    void *arg;
    /* Optional: gets each status while the run goes on, in place of the progress line. */
    void (*progress)(void *arg, const struct result *status);
    /* Prints the run, once it is over, to standard output. NULL prints the verdict. */
    int (*print)(void *arg, const struct run_source *source, struct error *err);
    /* May refuse the run before it starts. The --out folder exists by then. */
    int (*check)(void *arg, struct error *err);
    /* Optional: gets the result first, and returns whether to save it in spite of `no_save`. */
    bool (*ended)(void *arg, const struct result *result);
    /* If set, this gets the error of a run that was begun and gave no result, unreported. */
    struct error *unfinished;
};

/* Does the whole run, reports its own errors, and returns the exit status. `argv` is the
 * command's, which the result records. `view` may be NULL. */
int run_client_execute(const struct run_client_options *options, const struct plan *plan,
                       char **argv, const struct run_client_view *view);
