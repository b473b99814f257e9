#include "worker/host/machine.h"

#include <ifaddrs.h>
#include <limits.h>
#include <netpacket/packet.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/host/attribute.h"

enum {
    MAC_SIZE = 6
};

/* The first interface's, because containers' interfaces come and go after it. */
static void describe_mac(cJSON *row)
{
    struct ifaddrs *all;
    char text[2 * MAC_SIZE + 1] = "";
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *entry = all; entry && !*text; entry = entry->ifa_next) {
        const struct sockaddr_ll *link = (const void *)entry->ifa_addr;
        if (link && link->sll_family == AF_PACKET && link->sll_halen == MAC_SIZE &&
            !sodium_is_zero(link->sll_addr, MAC_SIZE))
            sodium_bin2hex(text, sizeof text, link->sll_addr, MAC_SIZE);
    }
    json_add_text(row, "mac", text);
    freeifaddrs(all);
}

void machine_describe(cJSON *row)
{
    char hostname[HOST_NAME_MAX + 1] = "", boot[ATTRIBUTE_SIZE];
    struct stat stack = {0};
    gethostname(hostname, sizeof hostname - 1);
    stat("/proc/self/ns/net", &stack);
    json_add_text(row, "kernel_hostname", hostname);
    json_add_text(row, "boot_id", attribute_read(boot, "/proc/sys/kernel/random/boot_id"));
    json_add_textf(row, "network_namespace", "%ju", (uintmax_t)stack.st_ino);
    describe_mac(row);
}

char *machine_stack_id(void)
{
    cJSON *machine = json_object();
    machine_describe(machine);
    char *id =
        xasprintf("%s/%s/%s", json_text(machine, "boot_id", ""),
                  json_text(machine, "network_namespace", ""), json_text(machine, "mac", ""));
    cJSON_Delete(machine);
    return id;
}
