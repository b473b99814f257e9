#include "worker/host/rdma.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/text.h"

#define RDMA_FOLDER "/sys/class/infiniband/"
#define VERBS_FOLDER "/sys/class/infiniband_verbs"
#define NODES_FOLDER "/dev/infiniband"

static const char *last_name(const char *path)
{
    return strrchr(path, '/') + 1;
}

/* A bond's name is only in the GID table, and that of InfiniBand's interface only under the device.
 */
static void find_netdev(struct rdma_port *port)
{
    if (*attribute_read(port->netdev, "%s/gid_attrs/ndevs/0", port->folder))
        return;
    glob_t found = {0};
    char *pattern = xasprintf(RDMA_FOLDER "%s/device/net/*", port->device);
    if (glob(pattern, 0, NULL, &found) == 0 && (size_t)port->number - 1 < found.gl_pathc)
        text_copy(port->netdev, sizeof port->netdev, last_name(found.gl_pathv[port->number - 1]));
    globfree(&found);
    free(pattern);
}

static void find_pci_address(struct rdma_port *port)
{
    if (!strchr(attribute_link_name(port->pci, RDMA_FOLDER "%s/device", port->device), ':'))
        *port->pci = '\0';
}

/* The state reads "4: ACTIVE", and the rate "400 Gb/sec (4X NDR)". */
static void read_port(const char *folder, struct rdma_port *port)
{
    char text[ATTRIBUTE_SIZE];
    const char *device = folder + strlen(RDMA_FOLDER);
    port->folder = xstrdup(folder);
    port->device = xstrndup(device, strcspn(device, "/"));
    port->number = (int)strtol(last_name(folder), NULL, 10);
    port->name = xasprintf("%s:%d", port->device, port->number);
    attribute_read(text, "%s/state", folder);
    text_copy(port->state, sizeof port->state, text + strspn(text, "0123456789: "));
    port->up = streq(port->state, "ACTIVE");
    port->rate = strtod(attribute_read(text, "%s/rate", folder), NULL);
    attribute_read(port->link_layer, "%s/link_layer", folder);
    find_netdev(port);
    find_pci_address(port);
}

struct rdma_ports rdma_list_ports(void)
{
    struct rdma_ports ports = {0};
    glob_t found = {0};
    glob(RDMA_FOLDER "*/ports/*", 0, NULL, &found);
    for (size_t i = 0; i < MIN_OF(found.gl_pathc, MAX_RDMA_PORTS); i++)
        read_port(found.gl_pathv[i], ARRAY_PUSH(ports.at, ports.count));
    globfree(&found);
    return ports;
}

void rdma_ports_free(struct rdma_ports *ports)
{
    for (size_t i = 0; i < ports->count; i++) {
        free(ports->at[i].folder);
        free(ports->at[i].device);
        free(ports->at[i].name);
    }
    free(ports->at);
    *ports = (struct rdma_ports){0};
}

/* Only opening a node shows what a container's device rules allow. */
bool rdma_list_openable(struct strings *devices)
{
    struct strings nodes = {0};
    struct error absent;
    file_list(VERBS_FOLDER, &nodes, &absent);
    for (size_t i = 0; i < nodes.count; i++) {
        char device[ATTRIBUTE_SIZE], *path = xasprintf(NODES_FOLDER "/%s", nodes.at[i]);
        attribute_read(device, VERBS_FOLDER "/%s/ibdev", nodes.at[i]);
        int fd = *device ? open(path, O_RDWR | O_CLOEXEC) : -1;
        if (fd >= 0) {
            strings_add(devices, device);
            close(fd);
        }
        free(path);
    }
    strings_free(&nodes);
    return access(NODES_FOLDER, F_OK) == 0;
}

bool rdma_is_turned_off(const cJSON *settings)
{
    return strtol(json_text(settings, "NCCL_IB_DISABLE", "0"), NULL, 0) != 0 ||
           strcasecmp(json_text(settings, "NCCL_NET", ""), "Socket") == 0;
}

/* NCCL_IB_HCA lists prefixes, each with an optional :PORT, after an optional ^ and =. */
bool rdma_port_is_selected(const struct rdma_port *port, const char *selection)
{
    bool exclude = *selection == '^';
    selection += exclude;
    bool whole = *selection == '=';
    selection += whole;
    bool listed = !*selection;
    for (const char *entry = selection; *entry; entry += strspn(entry, ",")) {
        size_t length = strcspn(entry, ",:");
        listed |= length && strncmp(port->device, entry, length) == 0 &&
                  (!whole || !port->device[length]) &&
                  (entry[length] != ':' || strtol(entry + length + 1, NULL, 10) == port->number);
        entry += strcspn(entry, ",");
    }
    return listed != exclude;
}

int rdma_count_up(void)
{
    struct rdma_ports ports = rdma_list_ports();
    int up = 0;
    for (size_t i = 0; i < ports.count; i++)
        up += ports.at[i].up;
    rdma_ports_free(&ports);
    return up;
}
