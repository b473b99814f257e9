/* PyTorch expects its store to die with the job: it deletes nothing, and the next job uses the same
 * keys. Nothing on the wire names a job either, but the keys that PyTorch itself uses give it away.
 *
 * A client that touches such a key is part of that job, and what it creates, before or after, is
 * the job's. The job ends, and its keys go, when its last client leaves; or, so that a rank which
 * hangs on cannot pass its keys to the next attempt, when a new rank arrives after one has left. */
#include "daemon/store/jobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/store/sweep.h"

static const struct marker {
    const char *text;
    const char *then; /* must come somewhere after it */
    bool named_after; /* the job's name follows the marker, rather than coming before it */
    bool fixed_ranks; /* launchers may come and go; the ranks of a process group cannot */
} markers[] = {
    {"/torch.rendezvous.", .named_after = true},
    {"/torchelastic/"},
    {"/0//", .then = "//", .fixed_ranks = true}, /* the world group, then a device: "0//cpu//" */
    {"/default_pg/", .fixed_ranks = true},
};

/* Every client that is given a world size adds 1 to it. */
static const struct slice worker_count = {"init/", sizeof "init/" - 1};

/* A failing NCCL rank sets this to make the others dump their state and abort. It does so over a
 * connection that touches no other key, and would take every later job down too. */
static const struct slice abort_signal = {"/exception_dump", sizeof "/exception_dump" - 1};

/* One process may hold several connections, and open and close them as it makes groups. */
struct torch_process {
    size_t clients;
    bool wrote; /* which tells a rank from an onlooker */
    char id[];
};

struct torch_job {
    struct owner owner;
    LIST_HEAD(, space_client) clients;
    struct map processes;
    bool fixed_ranks, lost_a_rank;
    int64_t lost_at;
    size_t name_length;
    char name[];
};

struct slice job_name(const struct torch_job *job)
{
    return (struct slice){job->name, job->name_length};
}

static const char *find(const char *from, const char *end, const char *text)
{
    return memmem(from, (size_t)(end - from), text, strlen(text));
}

/* "/default_pg/0//cpu//0/3" and "/default_pg/x" are both of the job "/default_pg/". */
static const struct marker *name_job(struct slice key, struct slice *name)
{
    const char *end = key.data + key.length;
    for (const struct marker *marker = markers; marker < markers + COUNT_OF(markers); marker++) {
        const char *start = find(key.data, end, marker->text);
        if (!start)
            continue;
        const char *after = start + strlen(marker->text);
        if (marker->then && !find(after, end, marker->then))
            continue;
        const char *name_end = marker->then ? start + 1 : after;
        if (marker->named_after) {
            const char *slash = find(after, end, "/");
            name_end = slash ? slash : end;
        }
        *name = (struct slice){key.data, (size_t)(name_end - key.data)};
        return marker;
    }
    return NULL;
}

static struct torch_job *start_job(struct space *space, struct slice name,
                                   const struct marker *marker)
{
    struct torch_job *job = xcalloc(1, sizeof *job + name.length);
    job->owner.is_job = true;
    job->fixed_ranks = marker->fixed_ranks;
    job->name_length = name.length;
    memcpy(job->name, name.data, name.length);
    map_put(&space->jobs, name.data, name.length, job);
    return job;
}

static void remove_key(struct space *space, struct slice name)
{
    struct key_entry *entry = entry_find(space, name);
    if (entry)
        entry_clear(space, entry);
}

static void hand_over(struct owner *from, struct owner *to)
{
    while (!LIST_EMPTY(&from->entries))
        entry_set_owner(LIST_FIRST(&from->entries), to);
}

static void end_job(struct space *space, struct torch_job *job)
{
    struct space_client *client;
    LIST_FOREACH(client, &job->clients, in_job) {
        client->job = NULL;
        client->process = NULL;
        space->store->io.evict(client->conn, "its job lost a rank and has been started again");
    }
    hand_over(&job->owner, &space->leftovers);
    sweep_space(space);
    if (job->fixed_ranks)
        remove_key(space, abort_signal);
    map_remove(&space->jobs, job->name, job->name_length);
    map_clear(&job->processes, free);
    free(job);
}

static void join(struct space_client *client, struct torch_job *job, const char *process_id)
{
    struct torch_process *process = map_get_text(&job->processes, process_id);
    if (!process) {
        size_t size = strlen(process_id) + 1;
        process = xcalloc(1, sizeof *process + size);
        memcpy(process->id, process_id, size);
        map_put_text(&job->processes, process_id, process);
    }
    process->clients++;
    client->process = process;
    client->job = job;
    LIST_INSERT_HEAD(&job->clients, client, in_job);
    hand_over(&client->owner, &job->owner);
}

static bool restarts(const struct space_client *client, const struct torch_job *job,
                     const char *process_id)
{
    return job->lost_a_rank && client->wrote && client->since >= job->lost_at &&
           !map_get_text(&job->processes, process_id);
}

void jobs_see_request(struct space_client *client, struct slice key, bool writes)
{
    struct space *space = client->space;
    client->wrote |= writes;
    if (space->kind != SPACE_TORCH || client->job)
        return;
    struct slice name;
    const struct marker *marker = name_job(key, &name);
    if (!marker)
        return;

    /* Clients too old to give their process id are also too old to open a second connection. */
    char process_id[ADDRESS_TEXT_SIZE];
    snprintf(process_id, sizeof process_id, client->pid ? "%s pid %u" : "%s port %u", client->host,
             client->pid ? client->pid : (unsigned)client->port);
    struct torch_job *job = map_get(&space->jobs, name.data, name.length);
    if (job && restarts(client, job, process_id)) {
        end_job(space, job);
        job = NULL;
    }
    join(client, job ? job : start_job(space, name, marker), process_id);
}

void jobs_see_write(struct space_client *client, struct key_entry *entry)
{
    if (client->space->kind != SPACE_TORCH)
        return;
    if (slice_equal(entry_name(entry), worker_count)) {
        client->space->counted_clients += !client->counted;
        client->counted = true;
        return;
    }
    /* A job may change a plain client's key, but cannot take it away. */
    if (!entry_ready(entry) || (entry->owner && entry->owner->is_job))
        entry_set_owner(entry, client->job ? &client->job->owner : &client->owner);
}

void jobs_see_outside_write(struct space *space, struct key_entry *entry)
{
    struct slice name;
    if (entry_ready(entry) || !name_job(entry_name(entry), &name))
        return;
    struct torch_job *job = map_get(&space->jobs, name.data, name.length);
    if (job)
        entry_set_owner(entry, &job->owner);
}

bool jobs_will_remove(const struct space *space, const struct key_entry *entry)
{
    struct slice name = entry_name(entry);
    if (slice_equal(name, worker_count) || slice_equal(name, abort_signal))
        return map_count(&space->jobs) > 0;
    return entry->owner && entry->owner->is_job;
}

static void leave(struct space_client *client, struct torch_job *job, int64_t now)
{
    struct torch_process *process = client->process;
    LIST_REMOVE(client, in_job);
    process->wrote |= client->wrote;
    if (--process->clients == 0) {
        if (process->wrote && job->fixed_ranks && !job->lost_a_rank) {
            job->lost_a_rank = true;
            job->lost_at = now;
        }
        free(map_remove_text(&job->processes, process->id));
    }
    if (LIST_EMPTY(&job->clients))
        end_job(client->space, job);
}

void jobs_see_departure(struct space_client *client, int64_t now)
{
    struct space *space = client->space;
    hand_over(&client->owner, NULL);
    space->counted_clients -= client->counted;
    if (!client->job)
        return;
    leave(client, client->job, now);
    /* Launchers and their workers share the count, so it goes with the last of them. */
    if (space->counted_clients == 0)
        remove_key(space, worker_count);
}
