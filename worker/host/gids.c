#include "worker/host/gids.h"

#include <arpa/inet.h>

enum {
    MAX_GIDS = 256
};

/* In NCCL's order of preference. */
enum gid_family {
    GID_EMPTY,
    GID_LINK_LOCAL,
    GID_IPV6,
    GID_IPV4,
};

static const char *const family_names[] = {NULL, "a link-local address", "IPv6", "IPv4"};

struct gid {
    enum gid_family family;
    char type[ATTRIBUTE_SIZE]; /* "RoCE v2" or "IB/RoCE v1" */
};

/* An empty entry reads as zeros, as the bare link-local prefix, or not at all. */
static struct gid read_gid(const struct rdma_port *port, int index)
{
    static const unsigned char zeros[8];
    char text[ATTRIBUTE_SIZE];
    struct in6_addr address;
    struct gid gid = {GID_EMPTY};
    if (inet_pton(AF_INET6, attribute_read(text, "%s/gids/%d", port->folder, index), &address) !=
            1 ||
        IN6_IS_ADDR_UNSPECIFIED(&address))
        return gid;
    if (!IN6_IS_ADDR_LINKLOCAL(&address))
        gid.family = IN6_IS_ADDR_V4MAPPED(&address) ? GID_IPV4 : GID_IPV6;
    else if (memcmp(address.s6_addr + 8, zeros, sizeof zeros) != 0)
        gid.family = GID_LINK_LOCAL;
    attribute_read(gid.type, "%s/gid_attrs/types/%d", port->folder, index);
    return gid;
}

static int best_index(const struct rdma_port *port)
{
    int best = 0, best_score = 0;
    for (int index = 0; index < MAX_GIDS; index++) {
        struct gid gid = read_gid(port, index);
        int score = 2 * (int)gid.family + streq(gid.type, "RoCE v2");
        if (score > best_score) {
            best = index;
            best_score = score;
        }
    }
    return best;
}

static bool has_roce_table(const struct rdma_port *port)
{
    return streq(port->link_layer, "Ethernet") && attribute_exists("%s/gids", port->folder);
}

void gids_describe(const struct rdma_ports *ports, int index, cJSON *row)
{
    struct buf empty = {0};
    struct gid worst = {0};
    const struct rdma_port *first = NULL;
    size_t empty_count = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const struct rdma_port *port = &ports->at[i];
        if (!has_roce_table(port))
            continue;
        struct gid gid = read_gid(port, index < 0 ? best_index(port) : index);
        bool fastest = port->rate >= ports->at[0].rate, is_empty = gid.family == GID_EMPTY;
        empty_count += is_empty;
        if (is_empty && (fastest || index >= 0))
            buf_printf(&empty, "%s%s", empty.length ? ", " : "", port->name);
        if (fastest && (!is_empty || index >= 0) && (!first || gid.family < worst.family)) {
            worst = gid;
            first = first ? first : port;
        }
    }
    json_add_known_text(row, "gid_empty", empty.data);
    buf_free(&empty);
    if (empty_count && !first && empty_count == ports->count)
        json_add_text(row, "gid_kind", "empty");
    if (!first)
        return;
    if (worst.family == GID_EMPTY)
        json_add_text(row, "gid_kind", "empty");
    else
        json_add_textf(row, "gid_kind", "%s with %s", *worst.type ? worst.type : "RoCE",
                       family_names[worst.family]);
    int best = best_index(first);
    if (read_gid(first, best).family != GID_EMPTY)
        json_add_integer(row, "gid_best", best);
}
