#include "worker/host/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/text.h"
#include "worker/host/attribute.h"

enum {
    MAX_HOSTS_FILE_SIZE = 16 << 20,
    MAX_INTERFACES = 64,
    MAX_ADDRESSES = 16,
};

const char *network_address_scope(const union socket_address *address)
{
    bool is_v4 = address->any.sa_family == AF_INET;
    uint32_t v4 = ntohl(address->v4.sin_addr.s_addr);
    if (is_v4 ? v4 >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr))
        return "loopback";
    if (is_v4 ? v4 >> 16 == (169 << 8 | 254) : IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
        return "link-local";
    return "routable";
}

static bool is_usable(const struct ifaddrs *entry, struct interface *interface)
{
    return interface_describe(entry, interface) && (interface->flags & IFF_RUNNING) &&
           streq(network_address_scope(&interface->socket_address), "routable");
}

void network_describe_interfaces(cJSON *row)
{
    struct ifaddrs *all;
    struct strings seen = {0};
    struct buf names = {0};
    struct interface interface;
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!is_usable(entry, &interface) || strings_contain(&seen, entry->ifa_name) ||
            seen.count == MAX_INTERFACES)
            continue;
        buf_printf(&names, "%s%s", seen.count ? "," : "", entry->ifa_name);
        strings_add(&seen, entry->ifa_name);
    }
    json_add_text(row, "interfaces", buf_text(&names));
    buf_free(&names);
    strings_free(&seen);
    freeifaddrs(all);
}

static void describe_addresses(const char *name, cJSON *row)
{
    struct ifaddrs *all;
    struct interface interface;
    struct buf addresses = {0};
    size_t count = 0;
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *entry = all; entry && count < MAX_ADDRESSES; entry = entry->ifa_next)
        if (is_usable(entry, &interface) && streq(interface.name, name))
            buf_printf(&addresses, "%s%s", count++ ? "," : "", interface.address);
    json_add_text(row, "addresses", buf_text(&addresses));
    buf_free(&addresses);
    freeifaddrs(all);
}

static void describe_subnet(const struct interface *interface, cJSON *row)
{
    char text[INET6_ADDRSTRLEN];
    union socket_address subnet = interface->socket_address;
    bool is_v4 = subnet.any.sa_family == AF_INET;
    unsigned char *bytes = is_v4 ? (void *)&subnet.v4.sin_addr : subnet.v6.sin6_addr.s6_addr;
    for (int bit = interface->prefix_length; bit < (is_v4 ? 32 : 128); bit++)
        bytes[bit / 8] &= (unsigned char)~(0x80 >> bit % 8);
    json_add_textf(row, "subnet", "%s/%d",
                   inet_ntop(subnet.any.sa_family, bytes, text, sizeof text),
                   interface->prefix_length);
}

void network_describe_choice(const struct interface *chosen, cJSON *row)
{
    json_add_text(row, "interface", chosen->name);
    json_add_text(row, "address", chosen->address);
    json_add_text(row, "address_scope", network_address_scope(&chosen->socket_address));
    if (!(chosen->flags & IFF_RUNNING))
        json_add_flag(row, "no_carrier", true);
    describe_subnet(chosen, row);
    describe_addresses(chosen->name, row);
    network_describe_mtu(chosen->name, row);
}

/* sysfs shows the network namespace in which it was mounted. That need not be ours, and then may be
 * the only one that has an RDMA port's interface. */
void network_describe_mtu(const char *interface, cJSON *row)
{
    char text[ATTRIBUTE_SIZE];
    struct ifreq request = {0};
    text_copy(request.ifr_name, sizeof request.ifr_name, interface);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && ioctl(fd, SIOCGIFMTU, &request) == 0)
        json_add_integer(row, "mtu", request.ifr_mtu);
    else if (*attribute_read(text, "/sys/class/net/%s/mtu", interface))
        json_add_integer(row, "mtu", strtol(text, NULL, 10));
    if (fd >= 0)
        close(fd);
}

/* The first address that the file gives the name, or NULL. Cuts `text` into words. */
static const char *look_up(char *text, const char *name)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        char *words;
        const char *address = strtok_r(strsep(&line, "#"), " \t\r", &words), *alias;
        while (address && (alias = strtok_r(NULL, " \t\r", &words)))
            if (strcasecmp(alias, name) == 0)
                return address;
    }
    return NULL;
}

/* Only the file is read: the fault comes from there, and an unresponsive name server would stall
 * the probe. */
static bool describe_name(const char *name, cJSON *row)
{
    struct buf text = {0};
    struct error ignored;
    file_read("/etc/hosts", MAX_HOSTS_FILE_SIZE, &text, &ignored);
    const char *address = look_up(text.data, name);
    bool loopback = address && (starts_with(address, "127.") || streq(address, "::1"));
    if (loopback)
        json_add_textf(row, "loopback_name", "%s to %s", name, address);
    buf_free(&text);
    return loopback;
}

void network_describe_own_name(const char *name, cJSON *row)
{
    char hostname[HOST_NAME_MAX + 1] = "";
    if (!describe_name(name, row) && gethostname(hostname, sizeof hostname - 1) == 0)
        describe_name(hostname, row);
}
