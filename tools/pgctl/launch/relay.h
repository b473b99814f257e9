/* The process that stands between pgctl and one host's ssh. It is pgctl under a hidden flag. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

/* Each takes the host's name.
 *
 * For a run, the end of the relay's input ends the worker. All that ssh prints, and the news below,
 * go to its output as "HOST: LINE".
 *
 * For a job, its input is a socket that brings signals by name and takes the news as lines. The
 * job has the relay's output and errors, and gives it its exit status. */
#define RELAY_FOR_RUN "--relay-for-run"
#define RELAY_FOR_JOB "--relay-for-job"

/* Shell code that logs in, if the host's name and a command follow. */
#define RELAY_SSH_VARIABLE "PGSTORE_LAUNCH_SSH"

/* The news. The first may come before one of the others. */
#define NEWS_COPYING "copying pgworker"
#define NEWS_COPIED "pgworker was copied to "
#define NEWS_OTHER_BUILD "using a pgworker of another build: "
#define NEWS_NO_COPY "going on without a copy of pgworker"
/* For a run only. The status follows. */
#define NEWS_ENDED "ssh ended with status "

/* Adds the NAME=VALUE entries that give a relay the host's script, which may hold secrets, and the
 * files that the host may ask for by their numbers. */
int relay_add_variables(struct strings *variables, const char *script, const struct strings *files,
                        struct error *err);
/* Returns the exit status. */
int relay_main(bool for_job, const char *host);
