#include "proto/model/transport.h"

#include <stdlib.h>
#include <string.h>

const char *const rdma_offer_names[] = {"none", "down", "unopenable", "no_faster", "faster", NULL};
const char *const transport_choices[] = {"NCCL_NET", "NCCL_IB_DISABLE", NULL};

const char *transport_chosen_by(const char *net, const char *ib_disable)
{
    if (net && *net)
        return "NCCL_NET";
    return ib_disable && strtol(ib_disable, NULL, 0) != 0 ? "NCCL_IB_DISABLE" : NULL;
}

bool transport_lists_port(const char *list, const char *port)
{
    size_t whole = strlen(port), device = strcspn(port, ":");
    for (const char *item = list; item && *item; item += strspn(item, ",")) {
        size_t length = strcspn(item, ","), its_device = strcspn(item, ":,");
        bool numbered = length > its_device && whole > device;
        if (numbered ? length == whole && strncmp(item, port, whole) == 0
                     : its_device == device && strncmp(item, port, device) == 0)
            return true;
        item += length;
    }
    return false;
}
