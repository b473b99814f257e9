#include "worker/host/route.h"

#include <linux/rtnetlink.h>
#include <unistd.h>

enum {
    NO_ROUTE = -1,
    LOCAL_OR_UNKNOWN = 0,
};

union route_message {
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
    };
    char bytes[1024];
};

/* Returns its length in bits. */
static unsigned char add_address(union route_message *message, unsigned short type,
                                 const union socket_address *address)
{
    bool is_v4 = address->any.sa_family == AF_INET;
    size_t size = is_v4 ? sizeof address->v4.sin_addr : sizeof address->v6.sin6_addr;
    struct rtattr *attribute = (void *)(message->bytes + message->header.nlmsg_len);
    *attribute = (struct rtattr){(unsigned short)RTA_LENGTH(size), type};
    memcpy(RTA_DATA(attribute),
           is_v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, size);
    message->header.nlmsg_len += attribute->rta_len;
    return (unsigned char)(8 * size);
}

static int read_interface(union route_message *reply, int length)
{
    if (length < (int)NLMSG_SPACE(sizeof reply->route))
        return LOCAL_OR_UNKNOWN;
    if (reply->header.nlmsg_type == NLMSG_ERROR)
        return NO_ROUTE;
    length -= (int)NLMSG_SPACE(sizeof reply->route);
    for (struct rtattr *attribute = (void *)(reply->bytes + NLMSG_SPACE(sizeof reply->route));
         RTA_OK(attribute, length); attribute = RTA_NEXT(attribute, length))
        if (attribute->rta_type == RTA_OIF && reply->route.rtm_type == RTN_UNICAST)
            return *(const int *)RTA_DATA(attribute);
    return LOCAL_OR_UNKNOWN;
}

/* As "ip route get TARGET [from SOURCE]". Returns the interface's index. */
static int look_up(const union socket_address *target, const union socket_address *source)
{
    union route_message message = {
        .header = {NLMSG_LENGTH(sizeof message.route), RTM_GETROUTE, NLM_F_REQUEST},
        .route = {.rtm_family = (unsigned char)target->any.sa_family}};
    message.route.rtm_dst_len = add_address(&message, RTA_DST, target);
    if (source)
        message.route.rtm_src_len = add_address(&message, RTA_SRC, source);
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0)
        return LOCAL_OR_UNKNOWN;
    send(fd, &message, message.header.nlmsg_len, 0);
    ssize_t length = recv(fd, &message, sizeof message, MSG_DONTWAIT);
    close(fd);
    return read_interface(&message, (int)length);
}

/* NCCL binds only the sockets that listen, so its calls are routed without a source address and its
 * answers with one. An address on a loopback or dummy interface is meant to be reached by others.
 */
void route_describe(const struct interface *own, const union socket_address *target, cJSON *row)
{
    char name[IF_NAMESIZE];
    if (target->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&target->v6.sin6_addr))
        return; /* it names its interface itself */
    int expected = (int)if_nametoindex(own->name), found = look_up(target, NULL);
    if (found == expected && target->any.sa_family == own->socket_address.any.sa_family)
        found = look_up(target, &own->socket_address);
    if (found == NO_ROUTE)
        json_add_text(row, "route", "none");
    else if (found != expected && !(own->flags & (IFF_LOOPBACK | IFF_NOARP)))
        json_add_known_text(row, "route", if_indextoname((unsigned)found, name));
}

bool route_leaves_by(const struct interface *own, const union socket_address *target)
{
    if (target->any.sa_family != own->socket_address.any.sa_family)
        return false;
    int found = look_up(target, &own->socket_address);
    return found > 0 && found == (int)if_nametoindex(own->name);
}
