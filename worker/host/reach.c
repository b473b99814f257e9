#include "worker/host/reach.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/address.h"
#include "worker/host/attribute.h"

enum {
    STACK_ID_SIZE = ATTRIBUTE_SIZE + 32
};

/* Equal for processes that share a network stack, whatever their host names. */
static const char *stack_id(char text[STACK_ID_SIZE])
{
    char boot[ATTRIBUTE_SIZE];
    struct stat stack = {0};
    stat("/proc/self/ns/net", &stack);
    snprintf(text, STACK_ID_SIZE, "%s/%ju", attribute_read(boot, "/proc/sys/kernel/random/boot_id"),
             (uintmax_t)stack.st_ino);
    return text;
}

static socklen_t size_of(const union socket_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

int reach_listen(const struct interface *interface, cJSON *contact, struct error *err)
{
    const union socket_address *local = &interface->socket_address;
    int fd = socket(local->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &local->any, size_of(local)) < 0 || listen(fd, SOMAXCONN) < 0) {
        error_errno(err, "cannot listen on %s (%s)", interface->name, interface->address);
        if (fd >= 0)
            close(fd);
        return -1;
    }
    struct address bound;
    char stack[STACK_ID_SIZE];
    address_of_socket(fd, &bound);
    json_add_text(contact, "address", interface->address);
    json_add_integer(contact, "port", bound.port);
    /* NCCL too hands its peers the index that the interface has here, right or wrong there. */
    json_add_integer(contact, "zone",
                     local->any.sa_family == AF_INET6 ? local->v6.sin6_scope_id : 0);
    json_add_text(contact, "stack", stack_id(stack));
    return fd;
}

static bool read_contact(const cJSON *contact, union socket_address *target)
{
    const char *address = json_text(contact, "address", "");
    uint16_t port = htons((uint16_t)json_int(contact, "port", 0));
    target->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    if (inet_pton(AF_INET, address, &target->v4.sin_addr) == 1)
        return true;
    target->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                       .sin6_port = port,
                                       .sin6_scope_id = (uint32_t)json_int(contact, "zone", 0)};
    return inet_pton(AF_INET6, address, &target->v6.sin6_addr) == 1;
}

/* Such a call would never leave this host, and might be answered by some other program on it. */
static bool leads_back_here(const cJSON *contact)
{
    struct interface own;
    struct error ignored;
    char stack[STACK_ID_SIZE];
    return !streq(json_text(contact, "stack", ""), stack_id(stack)) &&
           interface_of_address(json_text(contact, "address", ""), &own, &ignored) == 0;
}

static int dial(const cJSON *contact, struct error *err)
{
    union socket_address target;
    if (!read_contact(contact, &target))
        return error_set(err, "it has no address");
    if (leads_back_here(contact))
        return error_set(err, "the caller has the same address");
    int fd = socket(target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (connect(fd, &target.any, size_of(&target)) == 0 || errno == EINPROGRESS))
        return fd;
    error_coded(err, error_code_of_errno(errno), "%s", strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static void await_answer(struct reach_call *call, int64_t deadline)
{
    struct pollfd answer = {.fd = call->fd, .events = POLLOUT};
    int cause = ETIMEDOUT, ready;
    socklen_t size = sizeof cause;
    do
        ready = poll(&answer, 1, clock_poll_timeout(deadline));
    while (ready < 0 && errno == EINTR);
    if (ready > 0)
        getsockopt(call->fd, SOL_SOCKET, SO_ERROR, &cause, &size);
    call->reached = cause == 0;
    if (cause)
        error_coded(&call->why_not, error_code_of_errno(cause), "%s", strerror(cause));
    close(call->fd);
}

void reach_call_all(struct reach_call *calls, size_t count, int64_t deadline)
{
    for (size_t i = 0; i < count; i++)
        calls[i].fd = dial(calls[i].contact, &calls[i].why_not);
    for (size_t i = 0; i < count; i++)
        if (calls[i].fd >= 0)
            await_answer(&calls[i], deadline);
}
