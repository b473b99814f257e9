#include "proto/model/counters.h"

#include "proto/model/transport.h"

/* InfiniBand's counters have 4, 8 or 16 bits, and stay at their maximum until someone resets them.
 */
const struct counter_spec counter_specs[] = {
    {"link_downed", SOURCE_RDMA, "counters", MEANS_FLAP, 1, 255},
    {"link_error_recovery", SOURCE_RDMA, "counters", MEANS_DAMAGE, 1, 255},
    {"symbol_error", SOURCE_RDMA, "counters", MEANS_DAMAGE, 10, 65535},
    {"port_rcv_errors", SOURCE_RDMA, "counters", MEANS_DAMAGE, 10, 65535},
    {"local_link_integrity_errors", SOURCE_RDMA, "counters", MEANS_DAMAGE, 1, 15},
    {"excessive_buffer_overrun_errors", SOURCE_RDMA, "counters", MEANS_DAMAGE, 1, 15},
    {"port_rcv_remote_physical_errors", SOURCE_RDMA, "counters", MEANS_ELSEWHERE},
    {"port_xmit_discards", SOURCE_RDMA, "counters", MEANS_ELSEWHERE},

    /* RoCE, and InfiniBand's transport. */
    {"local_ack_timeout_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"packet_seq_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"out_of_sequence", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"implied_nak_seq_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"roce_adp_retrans", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"rnr_nak_retry_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},

    /* EFA. */
    {"no_completion_cmds", SOURCE_RDMA, "../../hw_counters", MEANS_ADAPTER_FAULT, 1},
    {"rx_drops", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"rdma_read_wr_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"rdma_write_wr_err", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"retrans_timeout_events", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"unresponsive_remote_events", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},
    {"impaired_remote_conn_events", SOURCE_RDMA, "hw_counters", MEANS_ELSEWHERE},

    {"carrier_changes", SOURCE_NETDEV, ".", MEANS_FLAP, 1},
    {"rx_crc_errors", SOURCE_NETDEV, "statistics", MEANS_DAMAGE, 10},
    {"rx_errors", SOURCE_NETDEV, "statistics", MEANS_DAMAGE, 10},
    {"tx_errors", SOURCE_NETDEV, "statistics", MEANS_DAMAGE, 10},
    {"tx_carrier_errors", SOURCE_NETDEV, "statistics", MEANS_DAMAGE, 10},
    {"rx_missed_errors", SOURCE_NETDEV, "statistics", MEANS_ELSEWHERE},

    [COUNTER_TCP_RETRANSMITS] = {"tcp_retransmits", SOURCE_TCP, NULL, MEANS_TCP_LOSS, 3},
    {NULL},
};

cJSON *counter_rise_to_json(const struct counter_rise *rise)
{
    cJSON *json = json_object();
    json_add_text(json, "port", rise->port);
    json_add_text(json, "counter", rise->counter->name);
    json_add_integer(json, "count", rise->count);
    json_add_if_true(json, "stuck", rise->stuck);
    if (rise->bytes >= 0)
        json_add_integer(json, "bytes", rise->bytes);
    if (rise->segments > 0)
        json_add_integer(json, "segments", rise->segments);
    json_add_known_text(json, "carries", rise->carries);
    json_add_if_true(json, "wired", rise->wired);
    json_add_integer(json, "first_rank", rise->first_rank);
    return json;
}

bool counter_rise_from_json(const cJSON *json, struct counter_rise *rise)
{
    *rise = (struct counter_rise){
        .port = json_text(json, "port", NULL),
        .counter = counter_specs,
        .count = MIN_OF(json_integer(json, "count", -1), LARGEST_COUNT),
        .stuck = json_flag(json, "stuck"),
        .bytes = json_integer(json, "bytes", -1),
        .segments = MIN_OF(json_integer(json, "segments", 0), LARGEST_COUNT),
        .carries = json_text(json, "carries", NULL),
        .wired = json_flag(json, "wired"),
        .first_rank = json_int(json, "first_rank", -1),
    };
    while (rise->counter->name && !streq(rise->counter->name, json_text(json, "counter", NULL)))
        rise->counter++;
    return rise->counter->name && rise->port && strlen(rise->port) <= MAX_PORT_NAME &&
           (!rise->carries || strlen(rise->carries) < MAX_INTERFACE_LIST) && rise->count >= 0 &&
           rise->segments >= 0;
}
