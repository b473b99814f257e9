#pragma once

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

/* QEMU passes on only the first four bytes of TCP_INFO, so under it no traffic can be counted. */
static inline bool tcp_info_is_cut_short(void)
{
    char info[64];
    socklen_t size = sizeof info;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool cut = getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &size) == 0 && size == sizeof(int);
    close(fd);
    return cut;
}
