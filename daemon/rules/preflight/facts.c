#include "daemon/rules/preflight/facts.h"

#include "proto/model/transport.h"

enum {
    LONGEST_EVIDENCE = 4095
};

void facts_report(struct facts *facts, int rank, struct fault_report report,
                  const char *evidence_format, ...)
{
    struct buf evidence = {0}, printable = {0};
    va_list arguments;
    va_start(arguments, evidence_format);
    buf_vprintf(&evidence, evidence_format, arguments);
    va_end(arguments);

    const struct ranks *alone = ONE_RANK(rank);
    if (!report.draft.ranks && rank >= 0)
        report.draft.ranks = alone;
    text_append_printable(&printable, buf_text(&evidence),
                          MIN_OF(evidence.length, LONGEST_EVIDENCE));
    findings_add(facts->findings, &report.draft, "%s", buf_text(&printable));
    if (report.set_aside && report.draft.ranks)
        ranks_add_all(&facts->unfit, report.draft.ranks);
    buf_free(&evidence);
    buf_free(&printable);
}

void facts_set_aside_off_network(struct facts *facts, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (facts_depends_on_choice(facts, ranks->at[i]))
            ranks_add(&facts->unfit, ranks->at[i]);
}

const char *facts_setting(const struct facts *facts, int rank, const char *name)
{
    return json_text(json_get(facts->ranks[rank], "settings"), name, NULL);
}

const char *facts_text(const struct facts *facts, int rank, const char *column)
{
    return json_text(facts->ranks[rank], column, "");
}

bool facts_lists(const struct facts *facts, int rank, const char *column, const char *item)
{
    size_t length = strlen(item);
    for (const char *at = facts_text(facts, rank, column); *at; at += strspn(at, ",")) {
        if (strcspn(at, ",") == length && strncmp(at, item, length) == 0)
            return true;
        at += strcspn(at, ",");
    }
    return false;
}

bool facts_depends_on_choice(const struct facts *facts, int rank)
{
    return facts->on_gpus || facts_setting(facts, rank, "NCCL_SOCKET_IFNAME") ||
           streq(json_text(facts->ranks[rank], "interface", NULL),
                 facts_text(facts, rank, "daemon_interface"));
}

bool facts_same_stack(const struct facts *facts, int a, int b)
{
    static const char *const columns[] = {"boot_id", "network_namespace", "mac"};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        if (!streq(facts_text(facts, a, columns[i]), facts_text(facts, b, columns[i])))
            return false;
    return true;
}

bool facts_is_everywhere(const struct facts *facts, const struct ranks *ranks)
{
    return cluster_count_hosts(facts->cluster, ranks) == facts->cluster->host_count;
}

bool facts_port_selected(const struct facts *facts, size_t host, const cJSON *port)
{
    const struct ranks *ranks = &facts->cluster->parts[host].ranks;
    for (size_t i = 0; i < ranks->count; i++)
        if (facts_lists(facts, ranks->at[i], "rdma_selected", json_text(port, "port", "?")))
            return true;
    return false;
}

bool facts_port_in_use(const struct facts *facts, size_t host, const cJSON *port)
{
    return json_flag(port, "up") && facts_port_selected(facts, host, port);
}

bool facts_port_is_roce(const cJSON *port)
{
    return streq(json_text(port, "link_layer", ""), "Ethernet");
}

bool facts_port_is_near(const struct facts *facts, int rank, const cJSON *port)
{
    return transport_lists_port(facts->cluster->ranks[rank].wiring.near_nics,
                                json_text(port, "port", "?"));
}

/* With RDMA, little more than the ranks' first meeting takes that route. */
enum severity facts_weigh_detour(const struct facts *facts, int rank)
{
    bool rdma = facts->on_gpus && json_flag(facts->ranks[rank], "rdma_up");
    return rdma ? SEVERITY_NOTE : SEVERITY_WARN;
}

void layer_tally_add(struct layer_tally *tally, bool roce, double rate)
{
    tally->total[roce] += rate;
    tally->fastest[roce] = MAX_OF(tally->fastest[roce], rate);
}

bool layer_tally_is_roce(const struct layer_tally *tally)
{
    return tally->total[true] > tally->total[false];
}

const cJSON *facts_main_port(const struct facts *facts, size_t host)
{
    const cJSON *port;
    struct layer_tally layers = {0};
    cJSON_ArrayForEach(port, facts->ports[host])
        if (facts_port_in_use(facts, host, port))
            layer_tally_add(&layers, facts_port_is_roce(port), json_number(port, "rate", 0));
    bool roce = layer_tally_is_roce(&layers);
    cJSON_ArrayForEach(port, facts->ports[host])
        if (facts_port_in_use(facts, host, port) && facts_port_is_roce(port) == roce &&
            json_number(port, "rate", 0) >= layers.fastest[roce])
            return port;
    return NULL;
}

void facts_report_dissent(struct facts *facts, struct vote *vote, const char *subject,
                          struct fault_report report)
{
    const struct answer *majority = vote_close(vote, facts->cluster);
    struct buf text = {0};
    if (map_count(&vote->answers) < 2)
        return;
    if (!majority) {
        vote_describe(&text, facts->cluster, vote);
        facts_report(facts, -1, report, "%s differs, with no majority: %s", subject, text.data);
        buf_free(&text);
        MAP_FOREACH(entry, &vote->answers)
            if (report.set_aside)
                ranks_add_all(&facts->unfit, &((const struct answer *)map_value(entry))->ranks);
        return;
    }
    MAP_FOREACH(entry, &vote->answers) {
        const struct answer *answer = map_value(entry);
        if (answer == majority)
            continue;
        answer_describe(&text, facts->cluster, answer);
        buf_puts(&text, ", against ");
        answer_describe(&text, facts->cluster, majority);
        report.draft.ranks = &answer->ranks;
        facts_report(facts, -1, report, "%s is %s", subject, text.data);
        buf_free(&text);
    }
}
