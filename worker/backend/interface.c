#include "worker/backend/interface.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "proto/util/text.h"

enum {
    SKIPS_IDLE_INTERFACES = 22803 /* the release of NCCL */
};

/* Both end with NULL. */
static const char *const default_selections[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr",
                                                 NULL};
static const char *const older_selections[] = {"ib", "^docker,lo", "docker", "lo", NULL};

bool interface_matches(const char *selection, const char *name)
{
    bool exclude = *selection == '^';
    selection += exclude;
    bool whole = *selection == '=';
    selection += whole;

    bool listed = false, empty = true;
    for (const char *entry = selection; *entry; entry += strspn(entry, ",")) {
        size_t length = strcspn(entry, ",:"); /* NCCL takes, and ignores, a port */
        if (length > 0) {
            empty = false;
            listed |= strncmp(name, entry, length) == 0 && (!whole || name[length] == '\0');
        }
        entry += strcspn(entry, ",");
    }
    return (listed || empty) != exclude;
}

static int prefix_length(const union socket_address *mask, int family)
{
    if (family == AF_INET)
        return __builtin_popcount(mask->v4.sin_addr.s_addr);
    int length = 0;
    for (size_t i = 0; i < sizeof mask->v6.sin6_addr; i++)
        length += __builtin_popcount(mask->v6.sin6_addr.s6_addr[i]);
    return length;
}

bool interface_describe(const struct ifaddrs *entry, struct interface *interface)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6)
        return false;

    *interface = (struct interface){.flags = entry->ifa_flags};
    if (entry->ifa_netmask)
        interface->prefix_length = prefix_length((const void *)entry->ifa_netmask, family);
    union socket_address *at = &interface->socket_address;
    memcpy(at, entry->ifa_addr, family == AF_INET ? sizeof at->v4 : sizeof at->v6);
    text_copy(interface->name, sizeof interface->name, entry->ifa_name);
    inet_ntop(family, family == AF_INET ? (void *)&at->v4.sin_addr : (void *)&at->v6.sin6_addr,
              interface->address, sizeof interface->address);
    return true;
}

static bool suits_nccl(bool older, const struct interface *interface)
{
    const char *family = getenv("NCCL_SOCKET_FAMILY");
    bool is_v4 = interface->socket_address.any.sa_family == AF_INET;
    return (older || (interface->flags & IFF_RUNNING)) && !streq(interface->address, "::1") &&
           !streq(family, is_v4 ? "AF_INET6" : "AF_INET");
}

static bool find(const struct ifaddrs *all, bool older, const char *selection,
                 struct interface *chosen)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (interface_describe(entry, chosen) && suits_nccl(older, chosen) &&
            interface_matches(selection, chosen->name))
            return true;
    return false;
}

int interface_select_as(int nccl_version, const char *selection, struct interface *chosen,
                        struct error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return error_errno(err, "cannot list the network interfaces");

    bool older = nccl_version > 0 && nccl_version < SKIPS_IDLE_INTERFACES;
    bool given = selection && strlen(selection) > 1;
    bool found = given && find(all, older, selection, chosen);
    for (const char *const *next = older ? older_selections : default_selections;
         !given && !found && *next; next++)
        found = find(all, older, *next, chosen);
    freeifaddrs(all);

    if (found)
        return 0;
    if (given)
        return error_set(err, "NCCL_SOCKET_IFNAME=%s matches no running interface", selection);
    return error_set(err, "no network interface is running");
}

int interface_select(const char *selection, struct interface *chosen, struct error *err)
{
    return interface_select_as(0, selection, chosen, err);
}

int interface_of_address(const char *address, struct interface *chosen, struct error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return error_errno(err, "cannot list the network interfaces");

    char *unscoped = xstrndup(address, strcspn(address, "%"));
    const struct ifaddrs *entry = all;
    while (entry && !(interface_describe(entry, chosen) && streq(chosen->address, unscoped)))
        entry = entry->ifa_next;
    int status = entry ? 0 : error_set(err, "no network interface has the address %s", address);
    free(unscoped);
    freeifaddrs(all);
    return status;
}
