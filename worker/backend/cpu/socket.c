#include "worker/backend/cpu/socket.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

void poll_list_add(struct poll_list *polled, int fd, short events)
{
    *ARRAY_PUSH(polled->at, polled->count) = (struct pollfd){.fd = fd, .events = events};
}

bool poll_list_wait(struct poll_list *polled, int64_t deadline)
{
    int ready = poll(polled->at, polled->count, clock_poll_timeout(deadline));
    free(polled->at);
    *polled = (struct poll_list){0};
    return ready != 0;
}

bool socket_would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

const char *socket_address_text(const union socket_address *address, char text[ADDRESS_TEXT_SIZE])
{
    struct address numeric;
    address_from_socket(&address->any, &numeric);
    return address_format(&numeric, text);
}

int acceptor_open(struct acceptor *acceptor, const struct interface *interface, uint64_t secret,
                  struct error *err)
{
    *acceptor = (struct acceptor){.secret = secret, .address = interface->socket_address};
    socklen_t length = sizeof acceptor->address;
    acceptor->fd = socket(acceptor->address.any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (acceptor->fd < 0 || bind(acceptor->fd, &acceptor->address.any, length) < 0 ||
        listen(acceptor->fd, INT_MAX) < 0 ||
        getsockname(acceptor->fd, &acceptor->address.any, &length) < 0)
        return error_errno(err, "cannot listen on %s (%s)", interface->address, interface->name);
    return 0;
}

void acceptor_close(struct acceptor *acceptor)
{
    if (acceptor->fd >= 0)
        close(acceptor->fd);
    for (size_t i = 0; i < acceptor->unidentified_count; i++)
        close(acceptor->unidentified[i].fd);
    free(acceptor->unidentified);
    *acceptor = (struct acceptor){.fd = -1};
}

/* 1 once the whole hello is there, 0 until then, and -1 if it never will be. */
static int receive_hello(struct incoming *incoming)
{
    ssize_t got = recv(incoming->fd, (char *)&incoming->hello + incoming->received,
                       sizeof incoming->hello - incoming->received, 0);
    if (got <= 0)
        return got < 0 && socket_would_block() ? 0 : -1;
    incoming->received += (size_t)got;
    return incoming->received == sizeof incoming->hello;
}

int acceptor_take(struct acceptor *acceptor, struct incoming *admitted, struct error *err)
{
    for (int fd; (fd = accept4(acceptor->fd, NULL, NULL, SOCKET_FLAGS)) >= 0;)
        ARRAY_PUSH(acceptor->unidentified, acceptor->unidentified_count)->fd = fd;
    if (!socket_would_block() && errno != ECONNABORTED)
        return error_errno(err, "cannot accept a connection");

    for (size_t i = acceptor->unidentified_count; i-- > 0;) {
        int complete = receive_hello(&acceptor->unidentified[i]);
        if (complete == 0)
            continue;
        *admitted = acceptor->unidentified[i];
        acceptor->unidentified[i] = acceptor->unidentified[--acceptor->unidentified_count];
        if (complete > 0 && admitted->hello.secret == acceptor->secret)
            return 1;
        close(admitted->fd);
    }
    return 0;
}

void acceptor_watch(const struct acceptor *acceptor, struct poll_list *polled)
{
    poll_list_add(polled, acceptor->fd, POLLIN);
    for (size_t i = 0; i < acceptor->unidentified_count; i++)
        poll_list_add(polled, acceptor->unidentified[i].fd, POLLIN);
}

int socket_dial(const union socket_address *address, struct error *err)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0)
        return error_errno(err, "cannot open a socket");
    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(fd, &address->any, sizeof *address) < 0 && errno != EINPROGRESS) {
        error_errno(err, "cannot connect");
        close(fd);
        return -1;
    }
    return fd;
}

/* After a call on `fd` that moved nothing. */
static int await_socket(int fd, short events, int64_t deadline, struct error *err)
{
    if (!socket_would_block())
        return error_errno(err, "the connection failed");
    struct poll_list polled = {0};
    poll_list_add(&polled, fd, events);
    return poll_list_wait(&polled, deadline) ? 0 : error_coded(err, ERROR_TIMEOUT, "timed out");
}

int socket_send_all(int fd, const void *bytes, size_t length, int64_t deadline, struct error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent = send(fd, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        if (sent >= 0)
            done += (size_t)sent;
        else if (await_socket(fd, POLLOUT, deadline, err) < 0)
            return -1;
    }
    return 0;
}

int socket_receive_all(int fd, void *bytes, size_t length, int64_t deadline, struct error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = recv(fd, (char *)bytes + done, length - done, 0);
        if (got == 0)
            return error_coded(err, ERROR_PEER, "connection closed by remote peer");
        if (got > 0)
            done += (size_t)got;
        else if (await_socket(fd, POLLIN, deadline, err) < 0)
            return -1;
    }
    return 0;
}
