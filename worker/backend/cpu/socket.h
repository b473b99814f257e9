/* The TCP under the cpu backend. All sockets are non-blocking. Ranks of one communicator run the
 * same build on the same architecture, as with NCCL, so structs travel as they are. */
#pragma once

#include <poll.h>

#include "proto/wire/address.h"
#include "worker/backend/interface.h"

/* The first bytes on every connection. */
struct hello {
    uint64_t secret; /* from the communicator's id */
    int32_t rank, size;
    union socket_address listener;
};

struct incoming {
    int fd;
    size_t received;
    struct hello hello;
};

/* A listener, and the connections that have yet to say who they are. */
struct acceptor {
    int fd;
    uint64_t secret;
    union socket_address address;
    struct incoming *unidentified;
    size_t unidentified_count;
};

/* What to sleep on. Zeroed is empty. */
struct poll_list {
    struct pollfd *at;
    size_t count;
};

void poll_list_add(struct poll_list *polled, int fd, short events);
/* Sleeps until something is ready, then empties the list. False if the deadline came first. */
bool poll_list_wait(struct poll_list *polled, int64_t deadline);

/* Listens on a free port. After a failure, too, the acceptor can be closed. */
int acceptor_open(struct acceptor *acceptor, const struct interface *interface, uint64_t secret,
                  struct error *err);
void acceptor_close(struct acceptor *acceptor);
/* Never blocks. 1 with the next connection that knows the secret, 0 if there is none yet, or -1. */
int acceptor_take(struct acceptor *acceptor, struct incoming *admitted, struct error *err);
void acceptor_watch(const struct acceptor *acceptor, struct poll_list *polled);

/* Starts to connect: a failure may show only when the socket is used. */
int socket_dial(const union socket_address *address, struct error *err);
int socket_send_all(int fd, const void *bytes, size_t length, int64_t deadline, struct error *err);
int socket_receive_all(int fd, void *bytes, size_t length, int64_t deadline, struct error *err);
bool socket_would_block(void);
const char *socket_address_text(const union socket_address *address, char text[ADDRESS_TEXT_SIZE]);
