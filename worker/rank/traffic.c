#include "worker/rank/traffic.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Listing /proc/self/fd takes a descriptor, and the limit may be a billion. Descriptors are handed
 * out from the lowest, so the search ends after this many closed ones in a row. */
enum {
    LONGEST_GAP = 2048
};

static void count_socket(struct traffic_counter *traffic, int fd, uint64_t bytes)
{
    uint64_t identity = 0;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &identity, &(socklen_t){sizeof identity});
    while (traffic->count <= (size_t)fd)
        *ARRAY_PUSH(traffic->sockets, traffic->count) = (struct socket_count){0};
    struct socket_count *last = &traffic->sockets[fd];
    bool same = last->identity == identity && last->bytes <= bytes;
    traffic->total += same ? bytes - last->bytes : bytes;
    *last = (struct socket_count){identity, bytes};
}

uint64_t traffic_sample(struct traffic_counter *traffic)
{
    for (int fd = 0, last_open = (int)traffic->count; fd < last_open + LONGEST_GAP; fd++) {
        struct tcp_info info = {0}; /* an old kernel fills in only the start */
        int status = getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
        if (status == 0 || errno != EBADF)
            last_open = MAX_OF(last_open, fd);
        traffic->retransmitted |= info.tcpi_retransmits > 0;
        if (status == 0)
            count_socket(traffic, fd, info.tcpi_bytes_received);
    }
    return traffic->total;
}

void traffic_free(struct traffic_counter *traffic)
{
    free(traffic->sockets);
    *traffic = (struct traffic_counter){0};
}
