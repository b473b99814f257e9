#include "worker/host/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/text.h"

enum {
    MAX_HOSTS_FILE_SIZE = 16 << 20,
    MAX_INTERFACES = 64,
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

static bool is_usable(const struct ifaddrs *entry)
{
    union socket_address address = {0};
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || !(entry->ifa_flags & IFF_RUNNING))
        return false;
    memcpy(&address, entry->ifa_addr, family == AF_INET ? sizeof address.v4 : sizeof address.v6);
    return streq(network_address_scope(&address), "routable");
}

void network_describe_interfaces(cJSON *row)
{
    struct ifaddrs *all;
    struct strings seen = {0};
    struct buf names = {0};
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!is_usable(entry) || strings_contain(&seen, entry->ifa_name) ||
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

/* Only the file is read: the fault comes from there, and a sick name server would stall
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
