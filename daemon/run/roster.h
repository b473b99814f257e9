/* The workers that have joined: who they are, whether they answer, and what they have sent. */
#pragma once

#include "daemon/run/context.h"

/* Four heartbeats. With a task's grace, a silent host is reported within 6 s. */
#define SILENT_AFTER SECONDS(4)

enum {
    MAX_WORKERS = 131072,
    MAX_RANKS_PER_WORKER = 1024,
};

enum presence {
    WORKER_PRESENT,
    WORKER_SILENT, /* connected, but not answering */
    WORKER_LOST,   /* not connected */
};

/* The numbering that srun, mpirun or torchrun gave the worker. */
struct launcher {
    char name[32];
    int rank; /* -1 if there is none */
    int size;
    int local_rank;
};

struct worker {
    /* What it said when it joined. */
    char *id, *host, *pool, *backend;
    char *inject, *error; /* may be NULL */
    int rank_count;
    bool share_gpu, once;
    struct launcher launcher;

    struct session *session; /* both NULL when lost */
    void *peer;
    char *address;
    enum presence presence;
    bool paused;  /* we are not reading from it, so its silence means nothing */
    bool retired; /* it has had its one run */
    int64_t joined_at, heard_at, greeted_at;

    int64_t received_seq, stored_seq;
    uint64_t beats;
    struct buf last_beat; /* as text, which is a tenth the size of its tree */
    cJSON *phase;         /* of its first rank, or NULL */
    char *identity; /* the start of its entry in a status, kept because statuses are frequent */

    struct run *run;       /* that it serves, or NULL */
    struct member *member; /* its part in that run */
};

struct roster {
    struct context *context;
    struct map workers; /* by id */
    struct map lost;    /* those of them that are lost */
};

/* Refuses a pool name that is empty, long, or not printable. */
int roster_check_pool(const char *pool, struct error *err);

struct worker *roster_find(const struct roster *roster, const char *id);
/* Finds or adds the worker that a `join` message describes. A new one is lost until attached. */
struct worker *roster_enrol(struct roster *roster, const cJSON *join, struct error *err);
/* The reverse: adds the fields from which roster_enrol makes the same worker. */
void worker_describe_join(const struct worker *worker, cJSON *join);
void roster_attach(struct roster *roster, struct worker *worker, struct session *session,
                   void *peer, const char *address);
void roster_detach(struct roster *roster, struct worker *worker);

/* Sends heartbeats, forgets workers that are long gone, and calls back for each one that has just
 * fallen silent or is still paused. */
void roster_tick(struct roster *roster, void (*unheard)(struct worker *worker));
void roster_resume_paused(struct roster *roster);
/* Appends the `workers` of a status document, as a JSON array. */
void roster_print(const struct roster *roster, const char *pool, struct buf *out);
void roster_clear(struct roster *roster);

/* Any line is a sign of life. */
void worker_heard(const struct context *context, struct worker *worker);
/* Deletes the message. A lost worker misses it. */
void worker_send(const struct context *context, const struct worker *worker, cJSON *message);
void worker_acknowledge(const struct context *context, const struct worker *worker);
void worker_release(const struct context *context, struct worker *worker, const char *run,
                    int exit_status);
