#include "worker/rank/transport_row.h"

#include <net/if_arp.h>
#include <stdlib.h>

#include "proto/model/transport.h"
#include "worker/host/rdma.h"

/* Of the fastest, in Gb/s; 0 if unknown. IP over InfiniBand claims its port's rate, and reaches a
 * fraction of it. */
static double socket_rate(const char *interfaces)
{
    char text[ATTRIBUTE_SIZE], *names = xstrdup(interfaces);
    double rate = 0;
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        long type = strtol(attribute_read(text, "/sys/class/net/%s/type", name), NULL, 10);
        double megabits = strtod(attribute_read(text, "/sys/class/net/%s/speed", name), NULL);
        if (type != ARPHRD_INFINIBAND)
            rate = MAX_OF(rate, megabits / 1000);
    }
    free(names);
    return rate;
}

static enum rdma_offer find_best_offer(const char *interfaces)
{
    struct rdma_ports ports = rdma_list_ports();
    struct strings openable = {0};
    rdma_list_openable(&openable);
    double to_beat = socket_rate(interfaces);
    enum rdma_offer best = RDMA_NONE;
    for (const struct rdma_port *port = ports.at; port < ports.at + ports.count; port++) {
        enum rdma_offer offer = !port->up                                   ? RDMA_DOWN
                                : !strings_contain(&openable, port->device) ? RDMA_UNOPENABLE
                                : port->rate <= to_beat                     ? RDMA_NO_FASTER
                                                                            : RDMA_FASTER;
        best = MAX_OF(best, offer);
    }
    strings_free(&openable);
    rdma_ports_free(&ports);
    return best;
}

cJSON *transport_row_create(const struct transport_info *used)
{
    cJSON *row = json_object();
    json_add_text(row, "transport", used->transport);
    json_add_text(row, "interface", used->interface);
    if (strstr(used->transport, TRANSPORT_SOCKETS)) {
        json_add_text(row, "rdma", rdma_offer_names[find_best_offer(used->interface)]);
        json_add_known_text(row, "chosen_by",
                            transport_chosen_by(getenv("NCCL_NET"), getenv("NCCL_IB_DISABLE")));
    }
    return row;
}
