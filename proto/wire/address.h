/* Addresses as people write them: "host", "host:port", ":port", "::1", "[::1]:port". */
#pragma once

#include <sys/socket.h>

#include "proto/util/error.h"

enum {
    DEFAULT_PORT = 29450,
    ADDRESS_TEXT_SIZE = 272
};

struct address {
    char host[256]; /* empty for every local address */
    int port;       /* 0 asks a listener to take a free one */
};

int address_parse(const char *text, int default_port, struct address *address, struct error *err);
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);
/* Numeric; an IPv4-mapped address comes out as IPv4. */
void address_from_socket(const struct sockaddr *socket_address, struct address *address);
/* The local end of a socket. */
void address_of_socket(int fd, struct address *address);

/* Both return a non-blocking, close-on-exec socket with TCP_NODELAY, or -1. */
int address_connect(const struct address *address, int64_t deadline, struct error *err);
/* Writes the port that it got back into `address`. Fails if `check`, which may be NULL, refuses the
 * address that is about to be bound. */
typedef int address_check(const struct sockaddr *local, struct error *err);
int address_listen(struct address *address, address_check *check, struct error *err);
