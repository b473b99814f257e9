#include "worker/host/port_counters.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <stdlib.h>

#include "proto/model/transport.h"
#include "proto/util/file.h"
#include "worker/host/network.h"
#include "worker/host/rdma.h"

#define NET_FOLDER "/sys/class/net"

enum {
    UNREAD = -1,
    MOST_UPPERS = 16,
    BYTES_IN_A_WORD = 4, /* InfiniBand counts its data in words */
};

struct counted_port {
    char *name;
    char *folders[SOURCE_TCP]; /* by source, or NULL. A RoCE port has both */
    struct buf carries;
    bool wired;
    int64_t first_bytes;
    int64_t last[COUNTER_COUNT];
    bool told_stuck[COUNTER_COUNT];
};

struct port_counters {
    struct counted_port *ports;
    size_t count;
};

/* The file may be missing, fail to read, or hold "N/A (no PMA)". */
static int64_t read_count(const char *base, const char *folder, const char *name)
{
    char text[ATTRIBUTE_SIZE];
    if (!base || !isdigit((unsigned char)*attribute_read(text, "%s/%s/%s", base, folder, name)))
        return UNREAD;
    return (int64_t)(strtoull(text, NULL, 10) & INT64_MAX);
}

static int64_t read_counter(const struct counted_port *port, const struct counter_spec *counter)
{
    return counter->source == SOURCE_TCP
               ? UNREAD
               : read_count(port->folders[counter->source], counter->folder, counter->name);
}

/* A netdev does not count what RDMA sends through its port, so the two add up. */
static int64_t read_bytes(const struct counted_port *port)
{
    static const struct {
        enum counter_source source;
        const char *folder, *name;
        int unit;
    } volumes[] = {
        {SOURCE_RDMA, "counters", "port_xmit_data", BYTES_IN_A_WORD},
        {SOURCE_RDMA, "counters", "port_rcv_data", BYTES_IN_A_WORD},
        {SOURCE_RDMA, "hw_counters", "tx_bytes", 1},
        {SOURCE_RDMA, "hw_counters", "rx_bytes", 1},
        {SOURCE_NETDEV, "statistics", "tx_bytes", 1},
        {SOURCE_NETDEV, "statistics", "rx_bytes", 1},
    };
    uint64_t bytes = 0;
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(volumes); i++) {
        int64_t count =
            read_count(port->folders[volumes[i].source], volumes[i].folder, volumes[i].name);
        known |= count != UNREAD;
        bytes += (uint64_t)MAX_OF(count, 0) * (uint64_t)volumes[i].unit;
    }
    return known ? (int64_t)(bytes & INT64_MAX) : UNREAD;
}

/* `rdma_folder` may be NULL, and `netdev` empty. */
static void add_port(struct port_counters *counters, const char *name, const char *rdma_folder,
                     const char *netdev)
{
    if (counters->count == MAX_COUNTED_PORTS)
        return;
    struct counted_port *port = ARRAY_PUSH(counters->ports, counters->count);
    port->name = xstrdup(name);
    port->folders[SOURCE_RDMA] = text_dup(rdma_folder);
    port->folders[SOURCE_NETDEV] = *netdev ? xasprintf(NET_FOLDER "/%s", netdev) : NULL;
    port->first_bytes = read_bytes(port);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        port->last[i] = read_counter(port, &counter_specs[i]);
}

static void add_rdma_ports(struct port_counters *counters, const struct rdma_ports *ports,
                           struct strings *their_netdevs)
{
    for (const struct rdma_port *port = ports->at; port < ports->at + ports->count; port++) {
        add_port(counters, port->name, port->folder, port->netdev);
        strings_add(their_netdevs, port->netdev);
    }
}

static bool netdev_has(const char *netdev, const char *entry)
{
    return attribute_exists(NET_FOLDER "/%s/%s", netdev, entry);
}

/* A bond's members have no address, and containers' hundreds of veths neither that nor a device. */
static bool may_carry_data(const struct ifaddrs *entry)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return false;
    if (family == AF_INET || family == AF_INET6)
        return streq(network_address_scope((union socket_address *)entry->ifa_addr), "routable");
    return netdev_has(entry->ifa_name, "device");
}

/* The bonds, VLANs and bridges that are built on it, and on those in turn. */
static void list_uppers(const char *netdev, struct strings *uppers)
{
    char *folder = xasprintf(NET_FOLDER "/%s", netdev);
    struct strings entries = {0};
    struct error absent;
    file_list(folder, &entries, &absent);
    for (size_t i = 0; i < entries.count && uppers->count < MOST_UPPERS; i++) {
        if (!starts_with(entries.at[i], "upper_"))
            continue;
        strings_add(uppers, entries.at[i] + strlen("upper_"));
        list_uppers(entries.at[i] + strlen("upper_"), uppers);
    }
    strings_free(&entries);
    free(folder);
}

/* A bonded RDMA port names only one netdev: the bond, or one of its members. */
static bool is_bonded_with(const struct rdma_port *port, const struct strings *uppers)
{
    char *member = xasprintf("lower_%s", port->netdev);
    bool bonded = strings_contain(uppers, port->netdev);
    for (size_t i = 0; i < uppers->count; i++)
        bonded |= netdev_has(uppers->at[i], "bonding") && netdev_has(uppers->at[i], member);
    free(member);
    return bonded;
}

static void describe_netdev(struct counted_port *port, const struct rdma_ports *rdma)
{
    struct strings above = {0};
    list_uppers(port->name, &above);
    for (const struct rdma_port *other = rdma->at; other < rdma->at + rdma->count; other++)
        if (is_bonded_with(other, &above))
            strings_add(&above, other->name);
    for (size_t i = above.count; i-- > 0;)
        if (port->carries.length + 1 + strlen(above.at[i]) < MAX_INTERFACE_LIST)
            buf_printf(&port->carries, "%s%s", port->carries.length ? "," : "", above.at[i]);
    strings_free(&above);
    port->wired = netdev_has(port->name, "device") && !netdev_has(port->name, "phy80211");
}

static void add_netdevs(struct port_counters *counters, struct strings *known)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (strings_contain(known, entry->ifa_name) || !may_carry_data(entry))
            continue;
        add_port(counters, entry->ifa_name, NULL, entry->ifa_name);
        strings_add(known, entry->ifa_name);
    }
    freeifaddrs(all);
}

struct port_counters *port_counters_create(void)
{
    struct port_counters *counters = xcalloc(1, sizeof *counters);
    struct rdma_ports rdma = rdma_list_ports();
    struct strings netdevs = {0};
    add_rdma_ports(counters, &rdma, &netdevs);
    add_netdevs(counters, &netdevs);
    for (size_t i = rdma.count; i < counters->count; i++)
        describe_netdev(&counters->ports[i], &rdma);
    strings_free(&netdevs);
    rdma_ports_free(&rdma);
    return counters;
}

void port_counters_destroy(struct port_counters *counters)
{
    if (!counters)
        return;
    for (size_t i = 0; i < counters->count; i++) {
        free(counters->ports[i].name);
        buf_free(&counters->ports[i].carries);
        free(counters->ports[i].folders[SOURCE_RDMA]);
        free(counters->ports[i].folders[SOURCE_NETDEV]);
    }
    free(counters->ports);
    free(counters);
}

/* A counter that fell was reset, and what it holds now may be older than the run: it is skipped. */
static void take_port(struct counted_port *port, cJSON *rises)
{
    for (size_t i = 0; i < COUNTER_COUNT; i++) {
        const struct counter_spec *counter = &counter_specs[i];
        int64_t before = port->last[i],
                now = before == UNREAD ? UNREAD : read_counter(port, counter);
        if (now == UNREAD)
            continue;
        port->last[i] = now;
        bool stuck = counter->sticks_at && now == counter->sticks_at;
        if (now <= before && (!stuck || port->told_stuck[i]))
            continue;
        port->told_stuck[i] = stuck;
        int64_t bytes = read_bytes(port);
        const struct counter_rise rise = {
            .port = port->name,
            .counter = counter,
            .count = MAX_OF(now - before, 0),
            .stuck = stuck,
            .bytes = port->first_bytes == UNREAD || bytes < port->first_bytes
                         ? UNREAD
                         : bytes - port->first_bytes,
            .carries = port->carries.data,
            .wired = port->wired,
        };
        json_add(rises, NULL, counter_rise_to_json(&rise));
    }
}

void port_counters_take_rises(struct port_counters *counters, cJSON *rises)
{
    for (size_t i = 0; i < counters->count; i++)
        take_port(&counters->ports[i], rises);
}
