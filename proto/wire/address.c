#include "proto/wire/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"

static int parse_port(const char *text, int *port, struct error *err)
{
    size_t digits = strspn(text, "0123456789");
    long value = strtol(text, NULL, 10);
    if (digits == 0 || text[digits] || value > UINT16_MAX)
        return error_set(err, "the port \"%s\" is not a number from 0 to 65535", text);
    *port = (int)value;
    return 0;
}

/* With or without a zone, as in "fe80::1%eth0". */
static bool is_ipv6(const char *host)
{
    char bare[INET6_ADDRSTRLEN];
    size_t length = strcspn(host, "%");
    struct in6_addr parsed;
    snprintf(bare, sizeof bare, "%.*s", (int)length, host);
    return length < sizeof bare && inet_pton(AF_INET6, bare, &parsed) == 1;
}

static int set_host(struct address *address, const char *host, size_t length, struct error *err)
{
    if (length >= sizeof address->host)
        return error_set(err, "the host name is too long");
    memcpy(address->host, host, length);
    address->host[length] = '\0';
    for (const char *c = address->host; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-._:%", *c))
            return error_set(err, "write HOST, HOST:PORT or [IPV6]:PORT");
    if (strchr(address->host, ':') && !is_ipv6(address->host))
        return error_set(err, "not an IPv6 address; with a port, write [IPV6]:PORT");
    return 0;
}

static int split(const char *text, struct address *address, struct error *err)
{
    if (!*text)
        return error_set(err, "it is empty");
    if (*text == '[') {
        const char *end = strchr(text, ']');
        if (!end || end == text + 1 || (end[1] && end[1] != ':'))
            return error_set(err, "write [IPV6] or [IPV6]:PORT");
        if (set_host(address, text + 1, (size_t)(end - text - 1), err) < 0)
            return -1;
        return end[1] ? parse_port(end + 2, &address->port, err) : 0;
    }
    if (strstr(text, "://"))
        return error_set(err, "write HOST:PORT, not a URL");
    /* The resolver would take 29450 for the IPv4 address 0.0.115.10. */
    if (!text[strspn(text, "0123456789")])
        return error_set(err, "for a port alone, write :%s", text);
    const char *colon = strchr(text, ':');
    if (!colon || strchr(colon + 1, ':'))
        return set_host(address, text, strlen(text), err);
    if (set_host(address, text, (size_t)(colon - text), err) < 0)
        return -1;
    return parse_port(colon + 1, &address->port, err);
}

int address_parse(const char *text, int default_port, struct address *address, struct error *err)
{
    *address = (struct address){.port = default_port};
    return split(text, address, err) < 0 ? error_wrap(err, "bad address \"%s\"", text) : 0;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    if (strchr(address->host, ':'))
        snprintf(text, ADDRESS_TEXT_SIZE, "[%s]:%d", address->host, address->port);
    else
        snprintf(text, ADDRESS_TEXT_SIZE, "%s:%d", address->host, address->port);
    return text;
}

void address_from_socket(const struct sockaddr *socket_address, struct address *address)
{
    *address = (struct address){0};
    if (socket_address->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const struct sockaddr_in *)socket_address;
        inet_ntop(AF_INET, &v4->sin_addr, address->host, sizeof address->host);
        address->port = ntohs(v4->sin_port);
    } else if (socket_address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)socket_address;
        if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr))
            inet_ntop(AF_INET, &v6->sin6_addr.s6_addr[12], address->host, sizeof address->host);
        else
            getnameinfo(socket_address, sizeof *v6, address->host, sizeof address->host, NULL, 0,
                        NI_NUMERICHOST);
        address->port = ntohs(v6->sin6_port);
    }
}

void address_of_socket(int fd, struct address *address)
{
    struct sockaddr_storage local = {0};
    socklen_t size = sizeof local;
    getsockname(fd, (struct sockaddr *)&local, &size);
    address_from_socket((struct sockaddr *)&local, address);
}

static struct addrinfo *resolve(const char *host, int port, struct error *err)
{
    char service[8];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int status = getaddrinfo(*host ? host : NULL, service, &hints, &found);
    if (status == 0)
        return found;
    error_set(err, "cannot resolve \"%s\": %s", host,
              status == EAI_SYSTEM ? strerror(errno) : gai_strerror(status));
    return NULL;
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int open_socket(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

static int give_up(int fd, int cause)
{
    close(fd);
    errno = cause;
    return -1;
}

/* A client that keeps trying a closed local port is sooner or later lent that very port. */
static bool connected_to_itself(int fd, const struct addrinfo *target)
{
    struct address near, far;
    address_of_socket(fd, &near);
    address_from_socket(target->ai_addr, &far);
    return near.port == far.port && streq(near.host, far.host);
}

/* A switch that loses large packets must not keep a worker from reporting just that. The size fits
 * IPv6's least MTU, and holds for both directions. */
static void keep_packets_small(int fd, const struct addrinfo *target)
{
    const int segment_size = 1220;
    struct address far;
    address_from_socket(target->ai_addr, &far);
    if (!starts_with(far.host, "127.") && !streq(far.host, "::1"))
        setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &segment_size, sizeof segment_size);
}

static int connect_one(const struct addrinfo *target, int64_t deadline)
{
    int fd = open_socket(target->ai_family);
    if (fd < 0)
        return -1;
    keep_packets_small(fd, target);
    if (connect(fd, target->ai_addr, target->ai_addrlen) < 0 && errno != EINPROGRESS)
        return give_up(fd, errno);

    struct pollfd watch = {.fd = fd, .events = POLLOUT};
    int ready;
    do
        ready = poll(&watch, 1, clock_poll_timeout(deadline));
    while (ready < 0 && errno == EINTR);
    int cause = ETIMEDOUT;
    socklen_t size = sizeof cause;
    if (ready > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size);
    if (!cause && connected_to_itself(fd, target))
        cause = ECONNREFUSED;
    return cause ? give_up(fd, cause) : fd;
}

int address_connect(const struct address *address, int64_t deadline, struct error *err)
{
    struct addrinfo *found = resolve(address->host, address->port, err);
    if (!found)
        return -1;
    int fd = -1;
    for (const struct addrinfo *target = found; target && fd < 0; target = target->ai_next) {
        /* An address that swallows packets must leave time for the next one. */
        int64_t now = clock_now();
        fd = connect_one(target, target->ai_next ? now + (deadline - now) / 2 : deadline);
    }
    char text[ADDRESS_TEXT_SIZE];
    int cause = errno;
    freeaddrinfo(found);
    if (fd < 0)
        error_set(err, "cannot connect to %s: %s", address_format(address, text), strerror(cause));
    errno = cause;
    return fd;
}

static int listen_one(const struct addrinfo *local)
{
    int fd = open_socket(local->ai_family);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (local->ai_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    /* Every rank connects at once; the kernel caps the backlog at net.core.somaxconn. */
    if (bind(fd, local->ai_addr, local->ai_addrlen) < 0 || listen(fd, INT_MAX) < 0)
        return give_up(fd, errno);
    return fd;
}

/* Stops at a port that is taken: listening beside its owner would split one job between two. */
static int listen_host(const char *host, const struct address *address, address_check *check,
                       struct error *err)
{
    struct addrinfo *found = resolve(host, address->port, err);
    if (!found)
        return -1;
    int fd = -1, cause = 0;
    for (const struct addrinfo *at = found; at && fd < 0 && cause != EADDRINUSE; at = at->ai_next) {
        if (check && check(at->ai_addr, err) < 0) {
            freeaddrinfo(found);
            return -1;
        }
        fd = listen_one(at);
        cause = errno;
    }
    freeaddrinfo(found);
    if (fd >= 0)
        return fd;

    char text[ADDRESS_TEXT_SIZE];
    const char *advice = "";
    if (cause == EADDRINUSE)
        advice = "; stop the program that has the port, or choose another (0 takes a free one)";
    else if (cause == EADDRNOTAVAIL)
        advice = "; no interface of this host has that address";
    error_set(err, "cannot listen on %s: %s%s", address_format(address, text), strerror(cause),
              advice);
    errno = cause;
    return -1;
}

int address_listen(struct address *address, address_check *check, struct error *err)
{
    bool everywhere = !*address->host;
    int fd = listen_host(everywhere ? "::" : address->host, address, check, err);
    if (fd < 0 && everywhere && errno != EADDRINUSE)
        fd = listen_host("0.0.0.0", address, check, err);
    if (fd < 0)
        return -1;
    struct address bound;
    address_of_socket(fd, &bound);
    address->port = bound.port;
    return fd;
}
