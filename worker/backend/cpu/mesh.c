#include "worker/backend/cpu/mesh.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "worker/backend/cpu/bootstrap.h"

/* How long a receiver waits for a sender's connection before it looks whether the sender lives. */
#define SENDER_CHECK_INTERVAL MILLISECONDS(250)

struct mesh_connection {
    int fd;
    uint64_t blocked_in; /* the pass in which a transfer last had to wait for it */
};

struct mesh_peer {
    struct mesh_connection out, in;
    size_t hello_sent;
    bool gone;
    enum error_code gone_code;
};

struct mesh {
    struct hello self;
    struct acceptor acceptor;
    union socket_address *listeners;
    struct mesh_peer *peers;
    uint64_t pass;
    atomic_bool interrupted;
    int wake_fd;
};

enum progress {
    FAILED = -1,
    BLOCKED,
    DONE,
};

struct mesh *mesh_create(const struct interface *interface, const unsigned char id[COMM_ID_SIZE],
                         int rank, int size, int64_t deadline, struct error *err)
{
    struct mesh *mesh = xcalloc(1, sizeof *mesh);
    mesh->self = (struct hello){.secret = bootstrap_secret(id), .rank = rank, .size = size};
    mesh->listeners = xcalloc((size_t)size, sizeof *mesh->listeners);
    mesh->peers = xcalloc((size_t)size, sizeof *mesh->peers);
    for (int i = 0; i < size; i++)
        mesh->peers[i].in.fd = mesh->peers[i].out.fd = -1;

    int status = acceptor_open(&mesh->acceptor, interface, mesh->self.secret, err);
    mesh->self.listener = mesh->acceptor.address;
    mesh->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (mesh->wake_fd < 0)
        status = error_errno(err, "eventfd");
    if (status < 0 || bootstrap_gather(id, &mesh->self, mesh->listeners, deadline, err) < 0) {
        mesh_destroy(mesh);
        return NULL;
    }
    return mesh;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

void mesh_destroy(struct mesh *mesh)
{
    for (int i = 0; i < mesh->self.size; i++) {
        close_if_open(mesh->peers[i].out.fd);
        close_if_open(mesh->peers[i].in.fd);
    }
    acceptor_close(&mesh->acceptor);
    close_if_open(mesh->wake_fd);
    free(mesh->peers);
    free(mesh->listeners);
    free(mesh);
}

void mesh_interrupt(struct mesh *mesh)
{
    mesh->interrupted = true;
    eventfd_write(mesh->wake_fd, 1);
}

static enum progress after_failed_call(struct error *err)
{
    return socket_would_block() ? BLOCKED : error_errno(err, "the connection failed");
}

static enum progress connect_out(struct mesh *mesh, int rank, struct error *err)
{
    struct mesh_peer *peer = &mesh->peers[rank];
    if (peer->out.fd < 0)
        peer->out.fd = socket_dial(&mesh->listeners[rank], err);
    if (peer->out.fd < 0)
        return FAILED;
    while (peer->hello_sent < sizeof mesh->self) {
        ssize_t sent = send(peer->out.fd, (char *)&mesh->self + peer->hello_sent,
                            sizeof mesh->self - peer->hello_sent, MSG_NOSIGNAL);
        if (sent < 0)
            return after_failed_call(err);
        peer->hello_sent += (size_t)sent;
    }
    return DONE;
}

static enum progress connect_in(struct mesh *mesh, int rank, struct error *err)
{
    struct incoming incoming;
    int admitted = 1;
    while (mesh->peers[rank].in.fd < 0 &&
           (admitted = acceptor_take(&mesh->acceptor, &incoming, err)) > 0) {
        int from = incoming.hello.rank;
        if (from >= 0 && from < mesh->self.size && mesh->peers[from].in.fd < 0)
            mesh->peers[from].in.fd = incoming.fd;
        else
            close(incoming.fd);
    }
    return admitted;
}

static size_t total_length(const struct transfer *transfer)
{
    return transfer->length ? sizeof transfer->header + transfer->length : 0;
}

static ssize_t move_bytes(int fd, struct transfer *transfer)
{
    struct message_header *header = transfer->sending ? &transfer->header : &transfer->received;
    size_t of_header = MIN_OF(transfer->moved, sizeof *header);
    size_t of_data = transfer->moved - of_header;
    struct iovec parts[] = {
        {(char *)header + of_header, sizeof *header - of_header},
        {(char *)transfer->data + of_data, transfer->length - of_data},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    return transfer->sending ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0);
}

static int refuse_header(const struct transfer *transfer, struct error *err)
{
    const struct message_header *theirs = &transfer->received, *ours = &transfer->header;
    if (theirs->op > OP_RECV || theirs->type > TYPE_F8E5M2)
        return error_set(err, "the message is garbled");
    bool alike =
        theirs->op == ours->op && theirs->count == ours->count && theirs->type == ours->type;
    return error_set(
        err, "calls do not match: it is in %s of %ju %s, and this rank in %s of %ju %s%s",
        collective_op_names[theirs->op], (uintmax_t)theirs->count, data_type_names[theirs->type],
        collective_op_names[ours->op], (uintmax_t)ours->count, data_type_names[ours->type],
        alike ? " with another root or reduction" : "");
}

static enum progress advance(struct mesh *mesh, struct transfer *transfer,
                             const struct mesh_connection *connection, struct error *err)
{
    enum progress connected =
        (transfer->sending ? connect_out : connect_in)(mesh, transfer->peer, err);
    if (connected != DONE)
        return connected;
    ssize_t moved = move_bytes(connection->fd, transfer);
    if (moved < 0)
        return after_failed_call(err);
    if (moved == 0)
        return error_coded(err, ERROR_PEER, "connection closed by remote peer");
    transfer->moved += (size_t)moved;
    if (!transfer->sending && transfer->moved >= sizeof transfer->received &&
        memcmp(&transfer->received, &transfer->header, sizeof transfer->received) != 0)
        return refuse_header(transfer, err);
    return transfer->moved == total_length(transfer) ? DONE : BLOCKED;
}

static int name_peer(const struct mesh *mesh, const struct transfer *transfer, struct error *err)
{
    char text[ADDRESS_TEXT_SIZE];
    return error_wrap(err, "%s group rank %d at %s",
                      transfer->sending ? "sending to" : "receiving from", transfer->peer,
                      socket_address_text(&mesh->listeners[transfer->peer], text));
}

static struct mesh_connection *connection_of(struct mesh *mesh, const struct transfer *transfer)
{
    struct mesh_peer *peer = &mesh->peers[transfer->peer];
    return transfer->sending ? &peer->out : &peer->in;
}

static bool is_pending(const struct transfer *transfer)
{
    return transfer->moved < total_length(transfer);
}

static enum progress advance_all(struct mesh *mesh, struct transfer *transfers, size_t count,
                                 struct error *err)
{
    enum progress overall = DONE;
    mesh->pass++;
    for (struct transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        struct mesh_connection *connection = connection_of(mesh, transfer);
        if (!is_pending(transfer) || connection->blocked_in == mesh->pass)
            continue;
        enum progress progress = advance(mesh, transfer, connection, err);
        if (progress == FAILED)
            return name_peer(mesh, transfer, err);
        if (progress == BLOCKED) {
            connection->blocked_in = mesh->pass;
            overall = BLOCKED;
        }
    }
    return overall;
}

/* A sender that died before it connected is noticed by connecting to it. It fails only at the next
 * check, because one that merely finished may have a connection still on its way here. */
static int check_sender(struct mesh *mesh, int rank, struct error *err)
{
    struct mesh_peer *peer = &mesh->peers[rank];
    if (peer->gone)
        return error_coded(err, peer->gone_code, "the peer is gone or cannot be reached");
    bool refused = connect_out(mesh, rank, err) == FAILED;
    if (refused && err->code == ERROR_LIMIT)
        return -1;
    peer->gone_code = refused ? err->code : ERROR_PEER;
    peer->gone = refused || poll(&(struct pollfd){.fd = peer->out.fd, .events = POLLIN}, 1, 0) > 0;
    return 0;
}

static int await_progress(struct mesh *mesh, const struct transfer *transfers, size_t count,
                          struct error *err)
{
    struct poll_list polled = {0};
    const struct transfer *unconnected = NULL;
    poll_list_add(&polled, mesh->wake_fd, POLLIN);
    for (const struct transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        int fd = connection_of(mesh, transfer)->fd;
        if (is_pending(transfer) && fd >= 0)
            poll_list_add(&polled, fd, transfer->sending ? POLLOUT : POLLIN);
        else if (is_pending(transfer) && !unconnected)
            unconnected = transfer;
    }
    if (unconnected)
        acceptor_watch(&mesh->acceptor, &polled);
    if (poll_list_wait(&polled, clock_now() + (unconnected ? SENDER_CHECK_INTERVAL : SECONDS(60))))
        return 0;
    if (unconnected && check_sender(mesh, unconnected->peer, err) < 0)
        return name_peer(mesh, unconnected, err);
    return 0;
}

int mesh_exchange(struct mesh *mesh, struct transfer *transfers, size_t count, struct error *err)
{
    while (!mesh->interrupted) {
        enum progress progress = advance_all(mesh, transfers, count, err);
        if (progress != BLOCKED)
            return progress == DONE ? 0 : -1;
        if (await_progress(mesh, transfers, count, err) < 0)
            return -1;
    }
    return error_set(err, "the communicator was aborted");
}
