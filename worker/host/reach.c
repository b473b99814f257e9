/* A call connects, and then sends one segment of the largest size that both ends allow. It has
 * arrived once the peer's kernel acknowledges it, so the peer need do nothing. One segment, because
 * offloads would merge several and carry them past a virtual link's MTU.
 *
 * If it is still missing half-way to the deadline, new connections try that size again and some
 * smaller ones. That tells a link with too small an MTU from one that loses packets of any size. */
#include "worker/host/reach.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/address.h"
#include "worker/host/machine.h"
#include "worker/host/route.h"

enum {
    FULL_SIZE = 65535,
    V4_HEADERS = 40, /* IP's and TCP's */
    V6_HEADERS = 60,
    TIMESTAMP_OPTION = 12,
};

/* The first connection's, and then common MTUs. */
static const int packet_sizes[] = {FULL_SIZE, FULL_SIZE, 9000, 4200, 1500, 1280, 576};

enum trial_state {
    TRIAL_UNUSED,
    TRIAL_CONNECTING,
    TRIAL_FAILED,
    TRIAL_SENT,
    TRIAL_ARRIVED,
};

/* One packet on a connection of its own. */
struct trial {
    enum trial_state state;
    int fd, error;
    int size; /* at most, until it is sent */
};

struct trials {
    struct trial at[COUNT_OF(packet_sizes)];
};

static socklen_t size_of(const union socket_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

/* Nothing is accepted, so the backlog must hold every call. SOMAXCONN is 128 in old headers. */
int reach_listen(const struct interface *interface, cJSON *contact, struct error *err)
{
    const union socket_address *local = &interface->socket_address;
    int fd = socket(local->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &local->any, size_of(local)) < 0 || listen(fd, INT_MAX) < 0) {
        error_errno(err, "cannot listen on %s (%s)", interface->name, interface->address);
        if (fd >= 0)
            close(fd);
        return -1;
    }
    struct address bound;
    char *stack = machine_stack_id();
    address_of_socket(fd, &bound);
    json_add_text(contact, "address", interface->address);
    json_add_integer(contact, "port", bound.port);
    /* NCCL too hands its peers the index that the interface has here, right or wrong there. */
    json_add_integer(contact, "zone",
                     local->any.sa_family == AF_INET6 ? local->v6.sin6_scope_id : 0);
    json_add_text(contact, "stack", stack);
    free(stack);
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
static bool is_own_address(const cJSON *contact, const char *stack)
{
    struct interface own;
    struct error ignored;
    return !streq(json_text(contact, "stack", ""), stack) &&
           interface_of_address(json_text(contact, "address", ""), &own, &ignored) == 0;
}

/* Before Linux 5.7 only a privileged process can bind to a device. The source address then does,
 * provided that the routes send it that way. */
static bool bind_to_interface(int fd, const struct interface *by,
                              const union socket_address *target)
{
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, by->name, sizeof by->name) < 0) {
        int refusal = errno;
        if (refusal != EPERM || !route_leaves_by(by, target)) {
            errno = refusal;
            return false;
        }
    }
    return bind(fd, &by->socket_address.any, size_of(&by->socket_address)) == 0;
}

static struct trial dial(const struct reach_call *call, int size)
{
    const union socket_address *target = &call->target;
    int fd = socket(target->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (!call->by || bind_to_interface(fd, call->by, target)) &&
        (connect(fd, &target->any, size_of(target)) == 0 || errno == EINPROGRESS))
        return (struct trial){TRIAL_CONNECTING, fd, ETIMEDOUT, size};
    return (struct trial){TRIAL_FAILED, fd, errno};
}

static void send_packet(struct trial *trial, const union socket_address *target)
{
    static const char payload[FULL_SIZE];
    struct tcp_info info = {0};
    getsockopt(trial->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    int headers = (target->any.sa_family == AF_INET ? V4_HEADERS : V6_HEADERS) +
                  (info.tcpi_options & TCPI_OPT_TIMESTAMPS ? TIMESTAMP_OPTION : 0);
    trial->size = MIN_OF(trial->size, (int)info.tcpi_snd_mss + headers);
    trial->state = TRIAL_SENT;
    send(trial->fd, payload, (size_t)(trial->size - headers), MSG_NOSIGNAL);
}

/* False once there is nothing more to wait for. */
static bool advance(struct trial *trial, const union socket_address *target)
{
    int unacknowledged;
    if (trial->state == TRIAL_CONNECTING &&
        poll(&(struct pollfd){.fd = trial->fd, .events = POLLOUT}, 1, 0) > 0) {
        getsockopt(trial->fd, SOL_SOCKET, SO_ERROR, &trial->error, &(socklen_t){sizeof(int)});
        if (trial->error)
            trial->state = TRIAL_FAILED;
        else
            send_packet(trial, target);
    }
    if (trial->state == TRIAL_SENT && ioctl(trial->fd, SIOCOUTQ, &unacknowledged) == 0 &&
        unacknowledged == 0)
        trial->state = TRIAL_ARRIVED;
    return trial->state == TRIAL_CONNECTING || trial->state == TRIAL_SENT;
}

/* No event tells of an acknowledgement, so it has to look. */
static void await_all(const struct reach_call *calls, struct trials *trials, size_t count,
                      int64_t deadline)
{
    for (;;) {
        bool waiting = false, late = clock_now() >= deadline;
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j < COUNT_OF(packet_sizes); j++)
                waiting |= advance(&trials[i].at[j], &calls[i].target);
        if (!waiting || late)
            return;
        clock_sleep(MILLISECONDS(2));
    }
}

static void begin_call(struct reach_call *call, struct trials *trials, const char *stack)
{
    if (!read_contact(call->contact, &call->target))
        error_set(&call->why_not, "it has no address");
    else if (is_own_address(call->contact, stack))
        error_set(&call->why_not, "the caller has the same address");
    else
        trials->at[0] = dial(call, packet_sizes[0]);
}

static void try_other_sizes(const struct reach_call *call, struct trials *trials)
{
    const struct trial *first = &trials->at[0];
    for (size_t i = 1; first->state == TRIAL_SENT && i < COUNT_OF(packet_sizes); i++)
        if (packet_sizes[i] == FULL_SIZE || packet_sizes[i] < first->size)
            trials->at[i] = dial(call, packet_sizes[i]);
}

static void end_call(struct reach_call *call, struct trials *trials)
{
    const struct trial *first = &trials->at[0], *second = &trials->at[1];
    call->reached = first->state == TRIAL_SENT || first->state == TRIAL_ARRIVED;
    if (first->error)
        error_coded(&call->why_not, error_code_of_errno(first->error), "%s",
                    strerror(first->error));
    if (first->state == TRIAL_SENT && second->state == TRIAL_SENT)
        call->packet_lost = first->size;
    for (const struct trial *trial = first; trial < first + COUNT_OF(packet_sizes); trial++) {
        if (trial->state == TRIAL_ARRIVED)
            call->packet_passed = MAX_OF(call->packet_passed, trial->size);
        if (trial->state != TRIAL_UNUSED && trial->fd >= 0)
            close(trial->fd);
    }
}

void reach_call_all(struct reach_call *calls, size_t count, int64_t patience)
{
    struct trials *trials = xcalloc(count + 1, sizeof *trials);
    char *stack = machine_stack_id();
    int64_t start = clock_now();
    for (size_t i = 0; i < count; i++)
        begin_call(&calls[i], &trials[i], stack);
    await_all(calls, trials, count, start + patience / 2);
    for (size_t i = 0; i < count; i++)
        try_other_sizes(&calls[i], &trials[i]);
    await_all(calls, trials, count, start + patience);
    for (size_t i = 0; i < count; i++)
        end_call(&calls[i], &trials[i]);
    free(stack);
    free(trials);
}
