/* Holds each RDMA port against the same port of the hosts that have the same GPUs.
 *
 * A port's place is its PCI address, because devices are numbered as they are found, and one that
 * is lost renames the rest. Where addresses differ from host to host, as in some clouds, it is its
 * name. The places that serve the GPUs are those that are up on at least half of the hosts, nearest
 * to a GPU if the wiring is known, and of those the fastest of the main link layer. The others are
 * for storage or have no cable, and nothing about them is a fault. */
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"
#include "proto/util/stats.h"

enum port_figure {
    PORT_RATE,
    PORT_PCIE_WIDTH,
    PORT_PCIE_SPEED,
    PORT_FIGURES,
};

static const char *const figure_columns[] = {"rate", "pcie_width", "pcie_speed"};

struct port_place {
    const cJSON *example;
    const cJSON **up; /* the ports here that NCCL may use */
    size_t up_count, down_count, left_out_count;
    size_t near_count; /* wired hosts on which it is nearest to a GPU */
    double usual[PORT_FIGURES];
    bool serves_gpus;
    int last_host; /* that was seen to have it */
};

struct like_hosts {
    struct facts *facts;
    struct ranks hosts;
    bool by_pci;
    struct map places;
    struct port_place **serving;
    size_t serving_count;
    size_t most_ranks;
    size_t wired_count; /* hosts of which every GPU's nearest NICs are known */
    size_t short_count; /* those with a GPU whose own NIC is down or left out */
};

static char *place_key(const struct like_hosts *like, const cJSON *port)
{
    const char *name = json_text(port, "port", "");
    return like->by_pci ? xasprintf("%s%s", json_text(port, "pci", ""), name + strcspn(name, ":"))
                        : xstrdup(name);
}

static struct port_place *place_of(struct like_hosts *like, const cJSON *port)
{
    char *key = place_key(like, port);
    struct port_place *place = map_get_text(&like->places, key);
    if (!place) {
        place = xcalloc(1, sizeof *place);
        *place = (struct port_place){port, .last_host = -1};
        map_put_text(&like->places, key, place);
    }
    free(key);
    return place;
}

static void free_place(void *arg)
{
    struct port_place *place = arg;
    free(place->up);
    free(place);
}

static bool share_pci_addresses(const struct like_hosts *like)
{
    struct map addresses = {0};
    size_t most = 0;
    bool known = true;
    for (size_t i = 0; i < like->hosts.count; i++) {
        const cJSON *ports = like->facts->ports[like->hosts.at[i]], *port;
        most = MAX_OF(most, (size_t)cJSON_GetArraySize(ports));
        cJSON_ArrayForEach(port, ports) {
            known &= *json_text(port, "pci", "") != '\0';
            map_put_text(&addresses, json_text(port, "pci", ""), NULL);
        }
    }
    bool shared = known && map_count(&addresses) < 2 * most;
    map_clear(&addresses, NULL);
    return shared;
}

/* The median, and of two the better. */
static double usual_figure(const struct port_place *place, enum port_figure figure)
{
    struct samples values = {0};
    for (size_t i = 0; i < place->up_count; i++)
        samples_add(&values, json_number(place->up[i], figure_columns[figure], 0));
    samples_sort(&values);
    double usual = values.count > 0 ? values.at[values.count / 2] : 0;
    samples_free(&values);
    return usual;
}

/* A GPU without a rank may be near any port. */
static bool is_wired(const struct cluster *cluster, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++) {
        const struct wiring *wiring = &cluster->ranks[ranks->at[i]].wiring;
        if (!wiring->near_nics || (size_t)wiring->slot_count > ranks->count)
            return false;
    }
    return true;
}

static bool is_short_of_nics(const struct cluster *cluster, const struct ranks *ranks)
{
    double lacking = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        const struct wiring *wiring = &cluster->ranks[ranks->at[i]].wiring;
        lacking += wiring->built_nic_rate - wiring->nic_rate;
    }
    return lacking > 1; /* GB/s, which is more than rounding */
}

static bool is_near_a_gpu(const struct facts *facts, const struct ranks *ranks, const cJSON *port)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (facts_port_is_near(facts, ranks->at[i], port))
            return true;
    return false;
}

static void learn_host(struct like_hosts *like, size_t host)
{
    const struct facts *facts = like->facts;
    const struct ranks *ranks = &facts->cluster->parts[host].ranks;
    bool wired = is_wired(facts->cluster, ranks);
    like->most_ranks = MAX_OF(like->most_ranks, ranks->count);
    like->wired_count += wired;
    like->short_count += wired && is_short_of_nics(facts->cluster, ranks);
    const cJSON *port;
    cJSON_ArrayForEach(port, facts->ports[host]) {
        struct port_place *place = place_of(like, port);
        place->near_count += wired && is_near_a_gpu(facts, ranks, port);
        if (facts_port_in_use(facts, host, port))
            place->example = *ARRAY_PUSH(place->up, place->up_count) = port;
        else if (facts_port_selected(facts, host, port))
            place->down_count++;
        else
            place->left_out_count += json_flag(port, "up");
    }
}

static void learn_places(struct like_hosts *like)
{
    for (size_t i = 0; i < like->hosts.count; i++)
        learn_host(like, (size_t)like->hosts.at[i]);
    MAP_FOREACH(entry, &like->places) {
        struct port_place *place = map_value(entry);
        for (enum port_figure figure = 0; figure < PORT_FIGURES; figure++)
            place->usual[figure] = usual_figure(place, figure);
    }
}

static bool is_usually_up(const struct like_hosts *like, const struct port_place *place)
{
    return 2 * place->up_count >= like->hosts.count;
}

/* True of all where no wiring is known. */
static bool is_usually_near(const struct like_hosts *like, const struct port_place *place)
{
    return 2 * place->near_count >= like->wired_count;
}

/* By most of its ports, since one host's may be in the wrong mode. */
static bool is_roce(const struct port_place *place)
{
    size_t count = 0;
    for (size_t i = 0; i < place->up_count; i++)
        count += facts_port_is_roce(place->up[i]);
    return place->up_count ? 2 * count > place->up_count : facts_port_is_roce(place->example);
}

static void find_serving_places(struct like_hosts *like)
{
    struct layer_tally layers = {0};
    MAP_FOREACH(entry, &like->places) {
        const struct port_place *place = map_value(entry);
        if (is_usually_up(like, place) && is_usually_near(like, place))
            layer_tally_add(&layers, is_roce(place), place->usual[PORT_RATE]);
    }
    bool roce = layer_tally_is_roce(&layers);
    MAP_FOREACH(entry, &like->places) {
        struct port_place *place = map_value(entry);
        place->serves_gpus = is_usually_up(like, place) && is_usually_near(like, place) &&
                             is_roce(place) == roce &&
                             place->usual[PORT_RATE] >= layers.fastest[roce];
        if (place->serves_gpus)
            *ARRAY_PUSH(like->serving, like->serving_count) = place;
    }
}

/* Begins the next item of a list with the port's name. */
static struct buf *name_port(struct buf *list, const cJSON *port)
{
    const char *pci = json_text(port, "pci", "");
    buf_printf(list, "%s%s%s%s", list->length ? ", " : "", json_text(port, "port", "?"),
               *pci ? " at " : "", pci);
    return list;
}

/* What is wrong with one host's ports, as lists. */
struct port_faults {
    struct buf link, pcie, left_out;
};

static void judge_pcie(const cJSON *port, const struct port_place *place, struct buf *faults)
{
    double width = json_number(port, "pcie_width", 0), speed = json_number(port, "pcie_speed", 0);
    if (width > 0 && width < place->usual[PORT_PCIE_WIDTH])
        buf_printf(name_port(faults, port), " has x%g against x%g", width,
                   place->usual[PORT_PCIE_WIDTH]);
    if (speed > 0 && speed < place->usual[PORT_PCIE_SPEED])
        buf_printf(name_port(faults, port), " has %g GT/s against %g GT/s", speed,
                   place->usual[PORT_PCIE_SPEED]);
}

static void judge_port(const struct like_hosts *like, size_t host, const cJSON *port,
                       const struct port_place *place, struct port_faults *faults)
{
    double rate = json_number(port, "rate", 0);
    if (!facts_port_selected(like->facts, host, port)) {
        if (json_flag(port, "up") && 2 * place->up_count > like->hosts.count)
            name_port(&faults->left_out, port);
    } else if (!json_flag(port, "up")) {
        buf_printf(name_port(&faults->link, port), " is %s", json_text(port, "state", "down"));
    } else if (rate < place->usual[PORT_RATE]) {
        buf_printf(name_port(&faults->link, port), " runs at %g Gb/s", rate);
    } else {
        judge_pcie(port, place, &faults->pcie);
    }
}

/* A host with as many fast ports in other places is only built differently, and one with fewer
 * ranks may have been given fewer ports. */
static struct port_faults judge_host(struct like_hosts *like, int host)
{
    struct port_faults faults = {0};
    const cJSON *port;
    size_t fast = 0;
    cJSON_ArrayForEach(port, like->facts->ports[host]) {
        struct port_place *place = place_of(like, port);
        place->last_host = host;
        bool for_storage = is_usually_up(like, place) && !place->serves_gpus;
        fast += !for_storage && facts_port_in_use(like->facts, (size_t)host, port) &&
                json_number(port, "rate", 0) >= like->serving[0]->usual[PORT_RATE];
        if (place->serves_gpus)
            judge_port(like, (size_t)host, port, place, &faults);
    }
    if (fast >= like->serving_count ||
        like->facts->cluster->parts[host].ranks.count < like->most_ranks) {
        buf_free(&faults.left_out);
        return faults;
    }
    for (size_t i = 0; i < like->serving_count; i++)
        if (like->serving[i]->last_host != host)
            buf_puts(name_port(&faults.link, like->serving[i]->example), " is missing");
    return faults;
}

static void report_host(struct facts *facts, int host, struct port_faults *faults, int sound_host)
{
    const struct part *hosts = facts->cluster->parts;
    struct fault_report report = {
        {FINDING_HARDWARE, SEVERITY_WARN, SCOPE_HOST, &hosts[host].ranks, .cause = CAUSE_RDMA_PORT,
         .advice = "Check the ports' cables and the switch with ibstat, and with lspci that every "
                   "adapter is there."}};
    struct buf against = {0};
    if (sound_host >= 0)
        buf_printf(&against, ", against %s on %s",
                   facts_text(facts, hosts[sound_host].ranks.at[0], "rdma_rates"),
                   hosts[sound_host].name);
    if (faults->link.length) {
        facts_report(facts, -1, report, "RDMA ports up: %s (%s)%s",
                     facts_text(facts, hosts[host].ranks.at[0], "rdma_rates"), faults->link.data,
                     buf_text(&against));
        ranks_add(&facts->degraded_hosts, host);
    }
    report.draft.cause = CAUSE_NIC_PCIE;
    report.draft.advice = "Reseat the adapter or its riser, and check the slot in the firmware.";
    if (faults->pcie.length)
        facts_report(facts, -1, report, "an adapter's PCIe link is slower than on other hosts: %s",
                     faults->pcie.data);
    report.draft =
        (struct finding_draft){FINDING_CONFIG,
                               SEVERITY_WARN,
                               SCOPE_JOB,
                               &hosts[host].ranks,
                               .cause = CAUSE_IB_HCA,
                               .advice = "Name all of the host's own devices in NCCL_IB_HCA."};
    if (faults->left_out.length)
        facts_report(facts, -1, report, "NCCL_IB_HCA leaves out %s, which the other hosts use",
                     faults->left_out.data);
    buf_free(&against);
}

static void check_hosts(struct like_hosts *like)
{
    struct port_faults *faults = xcalloc(like->hosts.count, sizeof *faults);
    int sound_host = -1;
    for (size_t i = 0; i < like->hosts.count; i++) {
        faults[i] = judge_host(like, like->hosts.at[i]);
        if (sound_host < 0 && !faults[i].link.length && !faults[i].left_out.length)
            sound_host = like->hosts.at[i];
    }
    for (size_t i = 0; i < like->hosts.count; i++) {
        report_host(like->facts, like->hosts.at[i], &faults[i], sound_host);
        buf_free(&faults[i].link);
        buf_free(&faults[i].pcie);
        buf_free(&faults[i].left_out);
    }
    free(faults);
}

static size_t count_gpus(const struct like_hosts *like)
{
    const struct facts *facts = like->facts;
    const cJSON *row = facts->ranks[facts->cluster->parts[like->hosts.at[0]].ranks.at[0]];
    return MAX_OF(like->most_ranks, (size_t)MAX_OF(json_int(row, "gpu_count", 0), 0));
}

static bool are_short_of_nics(const struct like_hosts *like)
{
    return like->serving_count < count_gpus(like) && 2 * like->short_count > like->hosts.count;
}

/* Most hosts have ports without a cable. They are missed only if GPUs are left without their own
 * NIC, or if the rest cannot be shared out evenly among the GPUs, and with them could. */
static void check_rails(const struct like_hosts *like)
{
    const struct port_place *serving = like->serving[0];
    size_t gpus = count_gpus(like), up = like->serving_count, down = 0;
    bool roce = is_roce(serving);
    struct buf names = {0};
    MAP_FOREACH(entry, &like->places) {
        const struct port_place *place = map_value(entry);
        if (2 * place->down_count > like->hosts.count && is_roce(place) == roce &&
            is_usually_near(like, place) &&
            (!place->up_count || place->usual[PORT_RATE] >= serving->usual[PORT_RATE])) {
            buf_printf(name_port(&names, place->example), " is down on %zu of %zu hosts",
                       place->down_count, like->hosts.count);
            down++;
        }
    }
    bool uneven = up < gpus && gpus % up != 0 && up + down >= gpus;
    if (uneven || (down && are_short_of_nics(like)))
        facts_report(like->facts, -1,
                     (struct fault_report){{FINDING_HARDWARE, SEVERITY_WARN, SCOPE_FABRIC,
                                            .cause = CAUSE_RDMA_RAIL,
                                            .advice = "Check the switch of that rail, and its "
                                                      "subnet manager. If the ports have no cable, "
                                                      "leave them out with NCCL_IB_HCA."}},
                     "only %zu RDMA ports serve each host's %zu GPUs: %s", up, gpus, names.data);
    buf_free(&names);
}

static void check_common_selection(const struct like_hosts *like)
{
    struct buf names = {0};
    MAP_FOREACH(entry, &like->places) {
        const struct port_place *place = map_value(entry);
        if (2 * place->left_out_count > like->hosts.count && is_usually_near(like, place))
            name_port(&names, place->example);
    }
    if (names.length && are_short_of_nics(like))
        facts_report(
            like->facts, -1,
            (struct fault_report){{FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, .cause = CAUSE_IB_HCA,
                                   .advice = "Name every GPU's own device in NCCL_IB_HCA."}},
            "NCCL_IB_HCA leaves each host's %zu GPUs %zu of their RDMA ports, and leaves out %s",
            count_gpus(like), like->serving_count, names.data);
    buf_free(&names);
}

/* Not if its settings turn RDMA off, or match none of its devices. */
static bool takes_part(const struct facts *facts, size_t host)
{
    const cJSON *row = facts->ranks[facts->cluster->parts[host].ranks.at[0]];
    const char *selected = json_text(row, "rdma_selected", NULL);
    return selected && (*selected || !facts->ports[host]);
}

static void check_like_hosts(struct facts *facts, const struct answer *model)
{
    struct like_hosts like = {facts};
    cluster_hosts_of(facts->cluster, &model->ranks, &like.hosts);
    like.by_pci = share_pci_addresses(&like);
    learn_places(&like);
    find_serving_places(&like);
    if (like.serving_count) {
        check_hosts(&like);
        check_rails(&like);
        check_common_selection(&like);
    }
    free(like.serving);
    map_clear(&like.places, free_place);
    ranks_free(&like.hosts);
}

void check_rdma_ports(struct facts *facts)
{
    const struct cluster *cluster = facts->cluster;
    struct vote models = {0};
    for (size_t host = 0; cluster->host_count > 1 && host < cluster->host_count; host++) {
        int rank = cluster->parts[host].ranks.at[0];
        if (takes_part(facts, host))
            vote_add(&models, rank, json_text(facts->gpus[rank], "name", ""));
    }
    MAP_FOREACH(entry, &models.answers)
        check_like_hosts(facts, map_value(entry));
    vote_free(&models);
}
