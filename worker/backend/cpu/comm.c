#include "worker/backend/cpu/comm.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/backend/cpu/algorithms.h"
#include "worker/backend/cpu/bootstrap.h"
#include "worker/backend/cpu/stream.h"

struct cpu_comm {
    struct cpu_group group;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t issued, started, finished; /* launches */
    unsigned holders;                   /* the owner, and each launch */
    bool failed, aborted;
    struct error failure;
};

/* The calls that one batch makes on one communicator and stream. */
struct cpu_launch {
    struct stream_job job;
    struct cpu_comm *comm;
    struct stream *stream;
    uint64_t ticket;
    struct collective *calls;
    size_t count;
};

static _Thread_local struct {
    int depth;
    struct cpu_launch **launches;
    size_t count;
} batch;

static char default_address[INET6_ADDRSTRLEN + IF_NAMESIZE];
static atomic_uint creations;
static pthread_mutex_t transport_lock = PTHREAD_MUTEX_INITIALIZER;
static struct transport_info transport;

void cpu_comm_configure(const char *local_address)
{
    text_copy(default_address, sizeof default_address, local_address ? local_address : "");
}

static int choose_interface(struct interface *interface, struct error *err)
{
    const char *selection = getenv("NCCL_SOCKET_IFNAME");
    if (selection && *selection)
        return interface_select(selection, interface, err);
    return interface_of_address(*default_address ? default_address : "127.0.0.1", interface, err);
}

int cpu_comm_make_id(unsigned char id[COMM_ID_SIZE], struct error *err)
{
    struct interface interface;
    return choose_interface(&interface, err) < 0 ? -1 : bootstrap_make_id(&interface, id, err);
}

static void note_transport(const struct interface *interface)
{
    pthread_mutex_lock(&transport_lock);
    text_copy(transport.transport, sizeof transport.transport, "NET/Socket");
    text_copy(transport.interface, sizeof transport.interface, interface->name);
    pthread_mutex_unlock(&transport_lock);
}

void cpu_describe_transport(struct transport_info *info)
{
    pthread_mutex_lock(&transport_lock);
    *info = transport;
    pthread_mutex_unlock(&transport_lock);
}

void cpu_forget_transport(void)
{
    pthread_mutex_lock(&transport_lock);
    transport = (struct transport_info){0};
    pthread_mutex_unlock(&transport_lock);
}

struct comm *cpu_comm_create(const unsigned char id[COMM_ID_SIZE], int rank, int size,
                             int64_t deadline, struct error *err)
{
    creations++;
    if (rank < 0 || rank >= size) {
        error_set(err, "there is no rank %d among %d", rank, size);
        return NULL;
    }
    struct interface interface;
    if (choose_interface(&interface, err) < 0)
        return NULL;
    struct mesh *mesh = mesh_create(&interface, id, rank, size, deadline, err);
    if (!mesh)
        return NULL;
    if (size > 1)
        note_transport(&interface);

    struct cpu_comm *comm = xcalloc(1, sizeof *comm);
    comm->group =
        (struct cpu_group){mesh, rank, size, xcalloc(1, SEGMENT_BYTES), xcalloc(1, SEGMENT_BYTES)};
    comm->holders = 1;
    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->changed, NULL);
    return (struct comm *)comm;
}

unsigned cpu_comm_creations(void)
{
    return creations;
}

static void unlock_and_drop(struct cpu_comm *comm)
{
    bool last = --comm->holders == 0;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    if (!last)
        return;
    mesh_destroy(comm->group.mesh);
    free(comm->group.incoming);
    free(comm->group.outgoing);
    pthread_cond_destroy(&comm->changed);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
}

/* Called and returns with the lock held. */
static void perform(struct cpu_comm *comm, const struct cpu_launch *launch)
{
    struct error err;
    comm->started++;
    pthread_mutex_unlock(&comm->lock);
    int status = cpu_group_run(&comm->group, launch->calls, launch->count, &err);
    pthread_mutex_lock(&comm->lock);
    comm->finished++;
    if (status < 0) {
        comm->failed = true;
        comm->failure = err;
        pthread_cond_broadcast(&comm->changed);
    }
}

static void run_launch(struct stream_job *job)
{
    struct cpu_launch *launch = (struct cpu_launch *)job;
    struct cpu_comm *comm = launch->comm;
    pthread_mutex_lock(&comm->lock);
    while (!comm->aborted && (comm->failed || comm->finished != launch->ticket))
        pthread_cond_wait(&comm->changed, &comm->lock);
    if (!comm->aborted)
        perform(comm, launch);
    while (comm->failed && !comm->aborted)
        pthread_cond_wait(&comm->changed, &comm->lock);
    unlock_and_drop(comm);
    free(launch->calls);
}

static struct cpu_launch *launch_in_batch(struct cpu_comm *comm, struct stream *stream)
{
    for (size_t i = 0; i < batch.count; i++)
        if (batch.launches[i]->comm == comm && batch.launches[i]->stream == stream)
            return batch.launches[i];

    struct cpu_launch *launch = xcalloc(1, sizeof *launch);
    *launch = (struct cpu_launch){.job.run = run_launch, .comm = comm, .stream = stream};
    pthread_mutex_lock(&comm->lock);
    comm->holders++;
    launch->ticket = comm->issued++;
    pthread_mutex_unlock(&comm->lock);
    *ARRAY_PUSH(batch.launches, batch.count) = launch;
    return launch;
}

int cpu_comm_enqueue(struct comm *opaque, const struct collective *call, struct stream *stream,
                     struct error *err)
{
    struct cpu_comm *comm = (struct cpu_comm *)opaque;
    bool names_rank = collective_has_root(call->op) || collective_is_transfer(call->op);
    if (names_rank && (call->root < 0 || call->root >= comm->group.size))
        return error_set(err, "%s: there is no rank %d among %d", collective_op_names[call->op],
                         call->root, comm->group.size);
    cpu_comm_batch_begin();
    struct cpu_launch *launch = launch_in_batch(comm, stream);
    *ARRAY_PUSH(launch->calls, launch->count) = *call;
    return cpu_comm_batch_end(err);
}

void cpu_comm_batch_begin(void)
{
    batch.depth++;
}

int cpu_comm_batch_end(struct error *err)
{
    if (batch.depth == 0)
        return error_set(err, "no batch has begun");
    if (--batch.depth > 0)
        return 0;
    for (size_t i = 0; i < batch.count; i++)
        cpu_stream_submit(batch.launches[i]->stream, &batch.launches[i]->job);
    free(batch.launches);
    batch.launches = NULL;
    batch.count = 0;
    return 0;
}

int cpu_comm_check(struct comm *opaque, struct error *err)
{
    struct cpu_comm *comm = (struct cpu_comm *)opaque;
    pthread_mutex_lock(&comm->lock);
    bool failed = comm->failed;
    if (failed)
        *err = comm->failure;
    pthread_mutex_unlock(&comm->lock);
    return failed ? -1 : 0;
}

void cpu_comm_abort(struct comm *opaque)
{
    struct cpu_comm *comm = (struct cpu_comm *)opaque;
    if (!comm)
        return;
    mesh_interrupt(comm->group.mesh);
    pthread_mutex_lock(&comm->lock);
    comm->aborted = true;
    /* Afterwards nothing touches the callers' buffers. */
    while (comm->started != comm->finished)
        pthread_cond_wait(&comm->changed, &comm->lock);
    unlock_and_drop(comm);
}

int cpu_comm_destroy(struct comm *opaque, struct error *err)
{
    struct cpu_comm *comm = (struct cpu_comm *)opaque;
    if (!comm)
        return 0;
    pthread_mutex_lock(&comm->lock);
    while (comm->finished != comm->issued && !comm->failed)
        pthread_cond_wait(&comm->changed, &comm->lock);
    pthread_mutex_unlock(&comm->lock);
    int status = cpu_comm_check(opaque, err);
    cpu_comm_abort(opaque);
    return status;
}
