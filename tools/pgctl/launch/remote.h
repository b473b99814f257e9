/* What a run and a job on --hosts share: the way in through ssh, the script that each host gets,
 * and the account of where the worker was copied. */
#pragma once

#include "tools/pgctl/launch/internal.h"

struct remote_order {
    const struct strings *flags;   /* pgworker's, but for --server and --name */
    const struct strings *command; /* the user's job; NULL for a run */
    const char *exports;           /* shell code for after the site's settings; may be NULL */
};

/* Adds the NAME=VALUE entries for a relay, but for the next. A job is unwatched if the launch has
 * no key. */
int remote_add_variables(struct launch *launch, const struct remote_order *order,
                         struct strings *variables, struct error *err);
/* The entry that says how to log in to that host. The caller frees it. */
char *remote_ssh_variable(const struct launch *launch, const struct hostlist_entry *host);

/* Takes note of a line from that host's relay, and returns whether it is news of its worker. */
bool remote_note_news(struct launch *launch, const char *host, const char *line);
bool remote_is_copying(const struct launch *launch, const char *host);
/* Whether the host has gone on, with a worker or without. */
bool remote_has_chosen(const struct launch *launch, const char *host);
/* Says which hosts got a copy, and which use another build. */
void remote_tell_news(const struct launch *launch);
