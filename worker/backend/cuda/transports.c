#include "worker/backend/cuda/transports.h"

#include <stdio.h>

enum {
    WORD_SIZE = 64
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

/* "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE", "NET/Socket : Using [0]eth0:10.0.0.1<0>" */
static void read_devices(struct transports *transports, const char *network, const char *list)
{
    for (const char *at = list; (at = strchr(at, '[')); at++) {
        char index[WORD_SIZE], name[WORD_SIZE];
        if (sscanf(at, "[%63[0-9]]%63[^/ ]", index, name) != 2)
            continue;
        if (streq(network, "Socket"))
            name[strcspn(name, ":")] = '\0';
        strings_addf(&transports->devices, "%s/%s=%s", network, index, name);
    }
}

/* NULL for a device that was never listed. The InfiniBand plug-in, which calls its network
 * "IBext_v8" or the like, lists its devices under "IB". */
static const char *name_device(const struct transports *transports, const char *network,
                               const char *index)
{
    char key[3 * WORD_SIZE];
    snprintf(key, sizeof key, "%s/%s=", starts_with(network, "IBext") ? "IB" : network, index);
    for (size_t i = 0; i < transports->devices.count; i++)
        if (starts_with(transports->devices.at[i], key))
            return transports->devices.at[i] + strlen(key);
    return NULL;
}

/* "P2P/CUMEM/read", "P2P/indirect/3[3]", "SHM/direct/direct", "NET/IB/0(1)/GDRDMA" */
static void read_connection(struct transports *transports, const char *via)
{
    char kind[WORD_SIZE], mode[WORD_SIZE], index[WORD_SIZE], text[3 * WORD_SIZE];
    int fields = sscanf(via, "%63[^/]/%63[^/]/%63[0-9]", kind, mode, index);
    if (fields < 2)
        return;
    struct transport_info *used = &transports->used;
    snprintf(text, sizeof text, "%s/%s%s", kind, mode, strstr(via, "/GDRDMA") ? "/GDRDMA" : "");
    add_once(used->transport, sizeof used->transport, streq(kind, "SHM") ? kind : text);
    if (fields == 3 && strstr(kind, "NET")) {
        const char *name = name_device(transports, mode, index);
        snprintf(text, sizeof text, "%s/%s", mode, index);
        add_once(used->interface, sizeof used->interface, name ? name : text);
    }
}

void transports_read_line(struct transports *transports, const char *line)
{
    static const char marker[] = "NCCL INFO ";
    const char *message = strstr(line, marker);
    if (!message)
        return;
    message += strlen(marker);

    char network[WORD_SIZE];
    const char *list = strstr(message, " : Using "), *via = strstr(message, " via ");
    if (list && sscanf(message, "NET/%63s", network) == 1)
        read_devices(transports, network, list);
    else if (via && (starts_with(message, "Channel ") || starts_with(message, "CollNet ")))
        read_connection(transports, via + strlen(" via "));
    else if (starts_with(message, "NVLS comm ")) /* the switch's buffers stand for connections */
        add_once(transports->used.transport, sizeof transports->used.transport, "NVLS");
}

void transports_free(struct transports *transports)
{
    strings_free(&transports->devices);
}
