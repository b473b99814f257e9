#include "worker/backend/cpu/bootstrap.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

struct bootstrap_id {
    uint64_t secret;
    union socket_address root;
};
_Static_assert(sizeof(struct bootstrap_id) <= COMM_ID_SIZE, "the id must fit");

/* The listeners of the ids made here and not yet used. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct acceptor *unused;
static size_t unused_count;

static struct bootstrap_id read_id(const unsigned char bytes[COMM_ID_SIZE])
{
    struct bootstrap_id id;
    memcpy(&id, bytes, sizeof id);
    return id;
}

uint64_t bootstrap_secret(const unsigned char id[COMM_ID_SIZE])
{
    return read_id(id).secret;
}

int bootstrap_make_id(const struct interface *interface, unsigned char id[COMM_ID_SIZE],
                      struct error *err)
{
    struct bootstrap_id made = {0};
    if (getrandom(&made.secret, sizeof made.secret, 0) < 0)
        return error_errno(err, "cannot make a communicator id");
    struct acceptor acceptor;
    if (acceptor_open(&acceptor, interface, made.secret, err) < 0) {
        acceptor_close(&acceptor);
        return -1;
    }
    made.root = acceptor.address;
    memset(id, 0, COMM_ID_SIZE);
    memcpy(id, &made, sizeof made);

    pthread_mutex_lock(&lock);
    *ARRAY_PUSH(unused, unused_count) = acceptor;
    pthread_mutex_unlock(&lock);
    return 0;
}

static bool take_acceptor(uint64_t secret, struct acceptor *acceptor)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < unused_count && !found; i++) {
        found = unused[i].secret == secret;
        if (found) {
            *acceptor = unused[i];
            unused[i] = unused[--unused_count];
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static int check_in(const struct incoming *incoming, int size, int *fds, struct error *err)
{
    int rank = incoming->hello.rank;
    if (incoming->hello.size == size && rank > 0 && rank < size && fds[rank] < 0) {
        fds[rank] = incoming->fd;
        return 0;
    }
    close(incoming->fd);
    if (incoming->hello.size != size)
        return error_set(err, "rank %d expects %d ranks, and rank 0 expects %d", rank,
                         incoming->hello.size, size);
    return error_set(err, "rank %d of %d has already checked in", rank, size);
}

static int collect(struct acceptor *acceptor, int size, int *fds, union socket_address *listeners,
                   int64_t deadline, struct error *err)
{
    for (int missing = size - 1; missing > 0;) {
        struct incoming incoming;
        int admitted = acceptor_take(acceptor, &incoming, err);
        if (admitted < 0 || (admitted && check_in(&incoming, size, fds, err) < 0))
            return -1;
        if (admitted) {
            listeners[incoming.hello.rank] = incoming.hello.listener;
            missing--;
            continue;
        }
        struct poll_list polled = {0};
        acceptor_watch(acceptor, &polled);
        if (!poll_list_wait(&polled, deadline)) {
            int first = 1;
            while (fds[first] >= 0)
                first++;
            return error_coded(err, ERROR_TIMEOUT,
                               "timed out waiting for %d of %d ranks, the first being rank %d",
                               missing, size, first);
        }
    }
    return 0;
}

static int serve(const struct hello *self, union socket_address *listeners, int64_t deadline,
                 struct error *err)
{
    struct acceptor acceptor;
    if (!take_acceptor(self->secret, &acceptor))
        return error_set(err, "the id was not made by rank 0, or has been used before");
    size_t size = (size_t)self->size;
    int *fds = xcalloc(size, sizeof *fds);
    memset(fds, -1, size * sizeof *fds);

    listeners[0] = self->listener;
    int status = collect(&acceptor, self->size, fds, listeners, deadline, err);
    for (size_t rank = 1; rank < size; rank++) {
        if (status == 0 &&
            socket_send_all(fds[rank], listeners, size * sizeof *listeners, deadline, err) < 0)
            status = error_wrap(err, "rank %zu", rank);
        if (fds[rank] >= 0)
            close(fds[rank]);
    }
    free(fds);
    acceptor_close(&acceptor);
    return status;
}

int bootstrap_gather(const unsigned char id[COMM_ID_SIZE], const struct hello *self,
                     union socket_address *listeners, int64_t deadline, struct error *err)
{
    if (self->rank == 0)
        return serve(self, listeners, deadline, err);

    union socket_address root = read_id(id).root;
    int fd = socket_dial(&root, err);
    bool joined = fd >= 0 && socket_send_all(fd, self, sizeof *self, deadline, err) == 0 &&
                  socket_receive_all(fd, listeners, (size_t)self->size * sizeof *listeners,
                                     deadline, err) == 0;
    if (fd >= 0)
        close(fd);
    char text[ADDRESS_TEXT_SIZE];
    return joined ? 0 : error_wrap(err, "rank 0 at %s", socket_address_text(&root, text));
}
