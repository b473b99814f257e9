#include "worker/host/tcp_counters.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/util/file.h"

enum {
    LONGEST_TCP_TABLE = 1 << 16
};

/* These files have a line of names and then one of values, for each protocol. 0 if it is absent. */
static int64_t find_in_table(const struct buf *table, const char *name)
{
    char *word = xasprintf(" %s", name);
    const char *text = buf_text(table), *found = strstr(text, word);
    while (found && !isspace((unsigned char)found[strlen(word)]))
        found = strstr(found + 1, word);
    const char *value = found ? strchr(found, '\n') : NULL;
    free(word);
    for (const char *at = found; value && at > text && *at != '\n'; at--)
        if (*at == ' ')
            value = strchr(value + 1, ' ');
    return value ? strtoll(value, NULL, 10) : 0;
}

/* Calls to a dead peer are no lost data, and nor is what the peer then says it got twice. */
struct tcp_totals tcp_totals_read(void)
{
    struct buf basic = {0}, extended = {0};
    struct error absent;
    file_read("/proc/net/snmp", LONGEST_TCP_TABLE, &basic, &absent);
    file_read("/proc/net/netstat", LONGEST_TCP_TABLE, &extended, &absent);
    struct tcp_totals totals = {
        .segments = find_in_table(&basic, "OutSegs"),
        .retransmits = find_in_table(&basic, "RetransSegs") -
                       find_in_table(&extended, "TCPSynRetrans") -
                       MAX_OF(find_in_table(&extended, "TCPDSACKRecvSegs"),
                              find_in_table(&extended, "TCPDSACKRecv")),
    };
    int64_t transmitted = find_in_table(&basic, "OutTransmits"); /* older kernels lack it */
    if (transmitted > 0)
        totals.withheld = find_in_table(&basic, "OutRequests") - transmitted;
    buf_free(&basic);
    buf_free(&extended);
    return totals;
}

void tcp_totals_take_rise(struct tcp_totals *totals, cJSON *rises)
{
    struct tcp_totals before = *totals;
    *totals = tcp_totals_read();
    const struct counter_rise rise = {
        .port = "",
        .counter = &counter_specs[COUNTER_TCP_RETRANSMITS],
        .count = MAX_OF(totals->retransmits - before.retransmits, 0) +
                 MAX_OF(totals->withheld - before.withheld, 0),
        .bytes = -1,
        .segments = totals->segments - before.segments,
    };
    if (rise.count > 0)
        json_add(rises, NULL, counter_rise_to_json(&rise));
}
