/* The daemon's three parts wired together: the server's events go to the scheduler, and the
 * scheduler's effects to the server and the database. */
#pragma once

#include "daemon/db/db.h"
#include "daemon/run/scheduler.h"
#include "daemon/serve/server.h"

/* Must stay where it is from service_create on. Zeroed is not yet created. */
struct service {
    struct server *server;
    struct db *db;
    struct scheduler *scheduler;
    struct topology *topology; /* for runs that are given none, or NULL */
};

/* Takes what --topology names. Call it before service_open_state. */
int service_load_topology(struct service *service, const char *argument, struct error *err);
/* Gives it a server, to which listeners can be added. */
int service_create(struct service *service, const struct key *key, struct error *err);
/* Opens the state folder, and takes up the runs that were left unfinished in it. */
int service_open_state(struct service *service, const char *folder, struct error *err);
/* Unfinished runs stay in the state folder, for the next daemon. */
void service_destroy(struct service *service);
