/* The workers that have joined: who they are, whether they answer, and what they have sent. */
#pragma once

#include "daemon/run/scheduler_env.h"
#include "proto/util/slurm_steps.h"

/* Four heartbeats. With a task's grace, a silent host is reported within 6 s. */
#define SILENT_AFTER SECONDS(4)

enum {
    MAX_WORKERS = 131072,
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
    char *inject; /* may be NULL */
    char *launch; /* if it has a launch key, the token of the only run that it may serve */
    bool share_gpu, once;
    bool lacks_backend; /* it was built without */
    bool recounts;      /* it answers `count` */
    bool begins;        /* it answers `begin` */
    bool ranks_given;   /* by the user */
    int slurm_gpus;     /* of its Slurm step on its host, or 0 */
    struct launcher launcher;
    char *slurm_address, *slurm_pattern; /* see struct slurm_address; may be NULL */

    /* What it last said of its GPUs. */
    int rank_count;
    char *error; /* why it cannot run anything, or NULL */
    enum error_code error_code;
    char *gpu_rows; /* with an error, its monitor's rows as a JSON array; may be NULL */
    bool starting;  /* it is counting them */
    int64_t counted_at;
    char slurm_job[SLURM_JOB_ID_SIZE]; /* that has its host, and is not its own; or empty */

    struct session *session; /* both NULL when lost */
    void *peer;
    char *address;
    enum presence presence;
    bool paused;  /* we are not reading from it, so its silence means nothing */
    bool retired; /* it has had its one run */
    int64_t joined_at, heard_at, greeted_at;

    int64_t received_seq, stored_seq;
    uint64_t beats;
    cJSON *phase;   /* of its first rank, or NULL */
    char *identity; /* the start of its entry in a status, kept because statuses are frequent */

    struct run *run;       /* that it serves, or NULL */
    struct member *member; /* its part in that run */
};

struct workers {
    struct scheduler_env *env;
    struct map all;  /* by id */
    struct map lost; /* those of them that are lost */
};

/* Refuses a pool name that is empty, long, or not printable. */
int workers_check_pool(const char *pool, struct error *err);

struct worker *workers_find(const struct workers *workers, const char *id);
/* Finds or adds the worker that a `join` message describes. A new one is lost until attached. */
struct worker *workers_register(struct workers *workers, const cJSON *join, struct error *err);
/* The reverse: adds the fields from which workers_register makes the same worker. */
void worker_describe_join(const struct worker *worker, cJSON *join);
void workers_attach(struct workers *workers, struct worker *worker, struct session *session,
                    void *peer, const char *address);
void workers_detach(struct workers *workers, struct worker *worker);

/* Sends heartbeats, forgets workers that are long gone, and calls back for each one that has just
 * fallen silent or is still paused. */
void workers_tick(struct workers *workers, void (*unheard)(struct worker *worker));
void workers_resume_paused(struct workers *workers);
/* Appends the `workers` of a status document, as a JSON array. */
void workers_print(const struct workers *workers, const char *pool, struct buf *out);
void workers_clear(struct workers *workers);

static inline bool worker_has_ranks(const struct worker *worker)
{
    return !worker->error && !worker->starting;
}

/* Takes what a `join` or a `devices` message says of its GPUs. */
int worker_take_devices(const struct scheduler_env *env, struct worker *worker,
                        const cJSON *message, struct error *err);
/* Takes what a `join` or a `beat` says of a job on its host. */
void worker_take_slurm_job(struct worker *worker, const cJSON *message);
/* Has an unusable worker count again, unless it has `since` then. True if it was asked. */
bool worker_ask_to_recount(const struct scheduler_env *env, struct worker *worker, int64_t since);
/* Any line is a sign of life. */
void worker_heard(const struct scheduler_env *env, struct worker *worker);
/* Deletes the message. A lost worker misses it. */
void worker_send(const struct scheduler_env *env, const struct worker *worker, cJSON *message);
void worker_acknowledge(const struct scheduler_env *env, const struct worker *worker);
void worker_release(const struct scheduler_env *env, struct worker *worker, const char *run,
                    int exit_status);
