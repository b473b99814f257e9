/* Lines of /etc/hosts: an address, and then the names of one host. The first name is its own. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "proto/plan/hostfile/internal.h"

enum address_reach {
    REACH_NOBODY, /* multicast, broadcast and the like */
    REACH_LOOPBACK,
    REACH_HOST,
};

static enum address_reach reach_of(const char *text)
{
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, text, &v4) == 1) {
        uint32_t network = ntohl(v4.s_addr) >> 24;
        if (network == IN_LOOPBACKNET)
            return REACH_LOOPBACK;
        return network == 0 || network >= 224 ? REACH_NOBODY : REACH_HOST;
    }
    if (inet_pton(AF_INET6, text, &v6) != 1 || v6.s6_addr[0] >= 0xfe)
        return REACH_NOBODY;
    return IN6_IS_ADDR_LOOPBACK(&v6) ? REACH_LOOPBACK : REACH_HOST;
}

static struct host_row split_entry(const char *line)
{
    char *code = xstrndup(line, strcspn(line, "#"));
    struct host_row row = host_row_split(code, ' ');
    free(code);
    if (row.count > 0) /* fe80::1%lo0 */
        row.at[0].text[strcspn(row.at[0].text, "%")] = '\0';
    return row;
}

bool etc_hosts_is_entry(const char *line)
{
    struct host_row row = split_entry(line);
    bool entry = row.count > 1 && host_name_is_address(row.at[0].text);
    for (int i = 1; entry && i < row.count; i++)
        entry = cell_is(row.at[i].text, CELL_NAME | CELL_WORD) && !strpbrk(row.at[i].text, ",:@[");
    host_row_free(&row);
    return entry;
}

bool etc_hosts_reaches_out(const struct host_lines *lines)
{
    bool found = false;
    for (size_t i = 0; !found && i < lines->count; i++) {
        struct host_row row = split_entry(lines->at[i].text);
        found = row.count > 1 && reach_of(row.at[0].text) == REACH_HOST;
        host_row_free(&row);
    }
    return found;
}

static bool is_boilerplate(const char *name)
{
    return starts_with(name, "localhost") || starts_with(name, "ip6-") ||
           starts_with(name, "ipv6-") || streq(name, "broadcasthost");
}

int etc_hosts_read(struct host_parser *parser, const char *line, bool reaches_out)
{
    struct host_row row = split_entry(line);
    enum address_reach reach = reach_of(row.at[0].text);
    int name = 1, status = 0;
    while (reach != REACH_HOST && is_boilerplate(host_row_cell(&row, name)))
        name++;
    size_t first = parser->count;
    if (name < row.count)
        status = host_words_read(parser, row.at[name].text);
    if (status == 0 && parser->count > first) {
        if (reach == REACH_HOST)
            status = host_file_note_address(parser, row.at[0].text, true);
        else if (reaches_out || reach == REACH_NOBODY || name > 1)
            parser->items[first].kind = ITEM_OWN_NAME;
    }
    host_row_free(&row);
    return status;
}
