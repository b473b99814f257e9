#include "worker/backend/cpu/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

void watch_add(struct watch *watch, int fd, short events)
{
    *ARRAY_PUSH(watch->at, watch->count) = (struct pollfd){.fd = fd, .events = events};
}

bool watch_wait(struct watch *watch, int64_t deadline)
{
    int ready = poll(watch->at, watch->count, clock_poll_timeout(deadline));
    free(watch->at);
    *watch = (struct watch){0};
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

int door_open(struct door *door, const struct interface *interface, uint64_t secret,
              struct error *err)
{
    *door = (struct door){.secret = secret, .address = interface->socket_address};
    socklen_t length = sizeof door->address;
    door->fd = socket(door->address.any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (door->fd < 0 || bind(door->fd, &door->address.any, length) < 0 ||
        listen(door->fd, SOMAXCONN) < 0 || getsockname(door->fd, &door->address.any, &length) < 0)
        return error_errno(err, "cannot listen on %s (%s)", interface->address, interface->name);
    return 0;
}

void door_close(struct door *door)
{
    if (door->fd >= 0)
        close(door->fd);
    for (size_t i = 0; i < door->caller_count; i++)
        close(door->callers[i].fd);
    free(door->callers);
    *door = (struct door){.fd = -1};
}

/* 1 once the whole hello is there, 0 until then, and -1 if it never will be. */
static int hear(struct caller *caller)
{
    ssize_t got = recv(caller->fd, (char *)&caller->hello + caller->received,
                       sizeof caller->hello - caller->received, 0);
    if (got <= 0)
        return got < 0 && socket_would_block() ? 0 : -1;
    caller->received += (size_t)got;
    return caller->received == sizeof caller->hello;
}

int door_admit(struct door *door, struct caller *admitted, struct error *err)
{
    for (int fd; (fd = accept4(door->fd, NULL, NULL, SOCKET_FLAGS)) >= 0;)
        ARRAY_PUSH(door->callers, door->caller_count)->fd = fd;
    if (!socket_would_block() && errno != ECONNABORTED)
        return error_errno(err, "cannot accept a connection");

    for (size_t i = door->caller_count; i-- > 0;) {
        int heard = hear(&door->callers[i]);
        if (heard == 0)
            continue;
        *admitted = door->callers[i];
        door->callers[i] = door->callers[--door->caller_count];
        if (heard > 0 && admitted->hello.secret == door->secret)
            return 1;
        close(admitted->fd);
    }
    return 0;
}

void door_watch(const struct door *door, struct watch *watch)
{
    watch_add(watch, door->fd, POLLIN);
    for (size_t i = 0; i < door->caller_count; i++)
        watch_add(watch, door->callers[i].fd, POLLIN);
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
    struct watch watch = {0};
    watch_add(&watch, fd, events);
    return watch_wait(&watch, deadline) ? 0 : error_set(err, "timed out");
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
            return error_set(err, "connection closed by remote peer");
        if (got > 0)
            done += (size_t)got;
        else if (await_socket(fd, POLLIN, deadline, err) < 0)
            return -1;
    }
    return 0;
}
