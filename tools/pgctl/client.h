/* Requests to the daemon. */
#pragma once

#include "proto/util/options.h"
#include "proto/wire/link.h"

/* Zeroed is the defaults. */
struct client_options {
    const char *server, *key_file, *pool;
    bool launches_there; /* a server from the environment counts as typed */
};

/* --server, --key-file and --pool, for a group whose target is a struct client_options. */
extern const struct option_spec client_option_specs[];

/* Whoever started the daemon can tell that it will not answer, and can replace it. */
struct client_supervisor {
    void *arg;
    bool (*is_stopped)(void *arg);
    /* `err` comes with the reason. Fails once it has been tried too often. */
    int (*restart)(void *arg, struct error *err);
};

/* Connects at the first request, and again after a connection is lost. Zeroed may be closed. */
struct client {
    struct address server;
    struct key key;
    bool has_default_key;
    const char *pool; /* NULL unless one was named */
    int64_t patience; /* for how long a request is repeated while the daemon is out of reach */
    struct client_supervisor supervisor; /* in place of patience, if set */
    int64_t deadline;                    /* if set, no request waits beyond it */
    bool brief; /* a watched job's status comes without its ranks and communicators */
    struct link *link;
    int connections; /* how many it has made */
    int failure;     /* the exit status that the last error deserves */
};

/* Whether the option is on the command line, rather than in the environment. */
bool client_server_was_typed(const struct client_options *options);
bool client_key_file_was_typed(const struct client_options *options);
bool client_pool_was_typed(const struct client_options *options);
/* Appends the flags with which another pgctl reaches the daemon of a typed --server. */
void client_add_flags(const struct client_options *options, struct strings *flags);

int client_init(struct client *client, const struct client_options *options, struct error *err);
void client_close(struct client *client);

/* A request of that type, in the client's pool if it has one. */
cJSON *client_request(const struct client *client, const char *type);
/* Takes `request` over. The caller owns the reply; an "error" reply gives NULL. */
cJSON *client_call(struct client *client, cJSON *request, struct error *err);
/* The status document of `run` (NULL: the pool's latest), once it is done or after `hold`. */
cJSON *client_status(struct client *client, const char *run, int64_t hold, struct error *err);
int client_cancel(struct client *client, const char *run, struct error *err);

/* All of the above for a command that has one request, which this takes over and puts in the
 * pool. Prints any error, and sets the exit status. */
cJSON *client_ask(const struct client_options *options, cJSON *request, int *status);
