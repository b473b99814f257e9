#include "daemon/serve/network.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static struct in6_addr map_to_ipv6(struct in_addr v4)
{
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &v4, sizeof v4);
    return mapped;
}

int network_parse(const char *text, struct network *network, struct error *err)
{
    char host[INET6_ADDRSTRLEN + 1];
    size_t length = strcspn(text, "/");
    snprintf(host, sizeof host, "%.*s", (int)length, text);
    struct in_addr v4;
    int width = 128;
    if (inet_pton(AF_INET, host, &v4) == 1) {
        network->base = map_to_ipv6(v4);
        width = 32;
    } else if (inet_pton(AF_INET6, host, &network->base) != 1) {
        return error_set(err, "bad network \"%s\": write it like 10.0.0.0/8 or fd00::/64", text);
    }

    long bits = width;
    if (text[length]) {
        const char *digits = text + length + 1;
        bits = strtol(digits, NULL, 10);
        if (!*digits || digits[strspn(digits, "0123456789")] || bits > width)
            return error_set(err, "bad network \"%s\": the prefix length is from 0 to %d", text,
                             width);
    }
    network->bits = (int)bits + 128 - width;
    return 0;
}

bool network_contains(const struct network *network, const struct sockaddr *peer)
{
    struct in6_addr address = peer->sa_family == AF_INET
                                  ? map_to_ipv6(((const struct sockaddr_in *)peer)->sin_addr)
                                  : ((const struct sockaddr_in6 *)peer)->sin6_addr;
    int whole = network->bits / 8, rest = network->bits % 8;
    if (memcmp(&address, &network->base, (size_t)whole) != 0)
        return false;
    return rest == 0 || (address.s6_addr[whole] ^ network->base.s6_addr[whole]) >> (8 - rest) == 0;
}
