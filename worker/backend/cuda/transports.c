/* A connection's line gives its device as a number, and the releases explain it differently:
 *
 *   to 2.19       NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB
 *   2.20 to 2.23  NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [2]mlx5_2:1/IB
 *                 Merged ports are one device, so the last of these is number 1, not 2.
 *   from 2.24     The first form, and merged devices are numbered past it:
 *                 NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=400000 ndevs=2
 *   any plug-in   NET/Libfabric : GPU Direct RDMA Enabled for HCA 0 'rdmap16s27'
 */
#include "worker/backend/cuda/transports.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    WORD_SIZE = 64,
    KEY_SIZE = 2 * WORD_SIZE,
};

/* Adds to a list between commas, unless it is there already or does not fit. */
static void add_once(char *list, size_t size, const char *item)
{
    size_t length = strlen(item), used = strlen(list);
    for (const char *at = list; *at; at += strspn(at, ",")) {
        size_t span = strcspn(at, ",");
        if (span == length && strncmp(at, item, length) == 0)
            return;
        at += span;
    }
    if (used + 1 + length < size)
        snprintf(list + used, size - used, "%s%s", used ? "," : "", item);
}

/* The InfiniBand plug-in calls its network "IBext_v8" or the like, but lists it under "IB". */
static const char *device_key(char key[KEY_SIZE], const char *network, long number)
{
    snprintf(key, KEY_SIZE, "%s/%ld", starts_with(network, "IBext") ? "IB" : network, number);
    return key;
}

/* Leaves out what follows the port: an address, a link layer, or from 2.30 a rail and a plane. */
static void append_port(struct buf *ports, const char *network, const char *entry)
{
    size_t length = strcspn(entry, ":/ ");
    if (entry[length] == ':' && !streq(network, "Socket"))
        length += 1 + strspn(entry + length + 1, "0123456789");
    buf_printf(ports, "%s%.*s", ports->length ? "," : "", (int)length, entry);
}

static void read_ports(struct transports *transports, const char *network, const char *list)
{
    struct buf ports = {0};
    const char *merged_until = list;
    long number = -1;
    for (const char *at = list; (at = strchr(at, '[')); at++) {
        size_t digits = strspn(at + 1, "0123456789");
        if (digits == 0 || at[1 + digits] != ']')
            continue;
        const char *entry = at + digits + 2;
        if (at >= merged_until) {
            number++;
            buf_free(&ports);
        }
        if (starts_with(entry, "={")) {
            merged_until = entry + strcspn(entry, "}");
            continue;
        }
        char key[KEY_SIZE];
        append_port(&ports, network, entry + strspn(entry, " "));
        free(map_put_text(&transports->ports, device_key(key, network, number),
                          xstrdup(buf_text(&ports))));
    }
    buf_free(&ports);
}

/* `text` is "2] name=mlx5_0+mlx5_1 speed=..." or "0 'rdmap16s27'", and `before` leads the name. */
static void read_device(struct transports *transports, const char *network, const char *text,
                        const char *before)
{
    char key[KEY_SIZE], *rest;
    long number = strtol(text, &rest, 10);
    if (rest == text || !starts_with(rest, before))
        return;
    const char *name = rest + strlen(before);
    free(map_put_text(&transports->devices, device_key(key, network, number),
                      xstrndup(name, strcspn(name, " '"))));
}

/* What follows `start` in `text`, or NULL if it starts otherwise. */
static const char *after(const char *text, const char *start)
{
    return starts_with(text, start) ? text + strlen(start) : NULL;
}

/* `message` follows "NET/". */
static void read_network(struct transports *transports, const char *message)
{
    const char *rest, *colon = strstr(message, " : ");
    if ((rest = after(message, "OFI Selected Provider is ")) ||
        (rest = after(message, "OFI Selected provider is ")))
        transports->libfabric_on_tcp = starts_with(rest, "tcp") || starts_with(rest, "sockets");
    if (!colon)
        return;
    char network[WORD_SIZE];
    snprintf(network, sizeof network, "%.*s", (int)(colon - message), message);
    if ((rest = after(colon, " : Using ")))
        read_ports(transports, network, rest);
    else if ((rest = after(colon, " : Made virtual device [")))
        read_device(transports, network, rest, "] name=");
    else if ((rest = after(colon, " : GPU Direct RDMA Enabled for HCA ")) ||
             (rest = after(colon, " : GPU Direct RDMA Disabled for HCA ")))
        read_device(transports, network, rest, " '");
}

/* NCCL adds "_dma" for a ConnectX-8's direct path, and Libfabric "-rdm", to the kernel's name. */
static void use_port(struct transport_info *used, const char *port)
{
    char name[WORD_SIZE];
    text_copy(name, sizeof name, port);
    char *end = name + strcspn(name, ":");
    if (end - name > 4 && (starts_with(end - 4, "_dma") || starts_with(end - 4, "-rdm")))
        memmove(end - 4, end, strlen(end) + 1);
    add_once(used->interface, sizeof used->interface, name);
}

/* A name without a port's number stands for the listed ports of that device, if there are any. */
static void use_named(struct transports *transports, const char *name)
{
    bool listed = false;
    MAP_FOREACH(entry, &transports->ports) {
        const char *number = after(map_value(entry), name);
        if (number && *number == ':' && !strchr(number, ',')) {
            use_port(&transports->used, map_value(entry));
            listed = true;
        }
    }
    if (!listed)
        use_port(&transports->used, name);
}

static void use_device(struct transports *transports, const char *network, long number)
{
    char key[KEY_SIZE];
    const char *known = map_get_text(&transports->ports, device_key(key, network, number));
    if (!known)
        known = map_get_text(&transports->devices, key);
    char *names = xstrdup(known ? known : key);
    for (char *rest = names, *name; (name = strsep(&rest, ",+"));)
        if (*name)
            use_named(transports, name);
    free(names);
}

/* "P2P/CUMEM/read", "P2P/indirect/3[3]", "SHM/direct/direct", "NET/IB/0(1)/GDRDMA" */
static void read_connection(struct transports *transports, const char *via)
{
    char kind[WORD_SIZE], mode[WORD_SIZE], number[WORD_SIZE], text[3 * WORD_SIZE];
    int fields = sscanf(via, "%63[^/]/%63[^/]/%63[0-9]", kind, mode, number);
    if (fields < 2)
        return;
    struct transport_info *used = &transports->used;
    if (transports->libfabric_on_tcp && (strstr(mode, "Libfabric") || streq(mode, "OFI")))
        snprintf(text, sizeof text, "%s/Socket (%s)", kind, mode);
    else
        snprintf(text, sizeof text, "%s/%s%s", kind, mode, strstr(via, "/GDRDMA") ? "/GDRDMA" : "");
    add_once(used->transport, sizeof used->transport, streq(kind, "SHM") ? kind : text);
    if (fields == 3 && strstr(kind, "NET"))
        use_device(transports, mode, strtol(number, NULL, 10));
}

void transports_read_line(struct transports *transports, const char *line)
{
    static const char marker[] = "NCCL INFO ";
    const char *message = strstr(line, marker);
    if (!message)
        return;
    message += strlen(marker);

    const char *network = after(message, "NET/"), *via = strstr(message, " via ");
    if (network)
        read_network(transports, network);
    else if (via && (starts_with(message, "Channel ") || starts_with(message, "CollNet ")))
        read_connection(transports, via + strlen(" via "));
    else if (starts_with(message, "NVLS comm ")) /* the switch's buffers stand for connections */
        add_once(transports->used.transport, sizeof transports->used.transport, "NVLS");
}

void transports_free(struct transports *transports)
{
    map_clear(&transports->ports, free);
    map_clear(&transports->devices, free);
}
