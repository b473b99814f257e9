#include "worker/backend/interface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdlib.h>

#include "proto/util/text.h"

static const char *const default_selections[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};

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

/* False for an entry without an IP address. */
static bool describe(const struct ifaddrs *entry, struct interface *interface)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6)
        return false;

    *interface = (struct interface){0};
    union socket_address *at = &interface->socket_address;
    memcpy(at, entry->ifa_addr, family == AF_INET ? sizeof at->v4 : sizeof at->v6);
    text_copy(interface->name, sizeof interface->name, entry->ifa_name);
    inet_ntop(family, family == AF_INET ? (void *)&at->v4.sin_addr : (void *)&at->v6.sin6_addr,
              interface->address, sizeof interface->address);
    return true;
}

static bool suits_nccl(const struct ifaddrs *entry, const struct interface *interface)
{
    const char *family = getenv("NCCL_SOCKET_FAMILY");
    bool is_v4 = interface->socket_address.any.sa_family == AF_INET;
    return (entry->ifa_flags & IFF_RUNNING) && !streq(interface->address, "::1") &&
           !streq(family, is_v4 ? "AF_INET6" : "AF_INET");
}

static bool find(const struct ifaddrs *all, const char *selection, struct interface *chosen)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (describe(entry, chosen) && suits_nccl(entry, chosen) &&
            interface_matches(selection, chosen->name))
            return true;
    return false;
}

int interface_select(const char *selection, struct interface *chosen, struct error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return error_errno(err, "cannot list the network interfaces");

    bool given = selection && *selection;
    bool found = given && find(all, selection, chosen);
    for (size_t i = 0; !given && !found && i < COUNT_OF(default_selections); i++)
        found = find(all, default_selections[i], chosen);
    freeifaddrs(all);

    if (found)
        return 0;
    if (given)
        return error_set(err, "NCCL_SOCKET_IFNAME=%s matches no running interface", selection);
    return error_set(err, "no network interface is running");
}

int interface_of_address(const char *address, struct interface *chosen, struct error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return error_errno(err, "cannot list the network interfaces");

    char *unscoped = xstrndup(address, strcspn(address, "%"));
    const struct ifaddrs *entry = all;
    while (entry && !(describe(entry, chosen) && streq(chosen->address, unscoped)))
        entry = entry->ifa_next;
    int status = entry ? 0 : error_set(err, "no network interface has the address %s", address);
    free(unscoped);
    freeifaddrs(all);
    return status;
}
