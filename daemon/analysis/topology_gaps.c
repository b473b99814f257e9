#include "daemon/analysis/topology_gaps.h"

#include <stdlib.h>

enum {
    MOST_LEAVES_NAMED = 16
};

static void report_unplaced(const struct cluster *cluster, const int *leaves, bool given,
                            struct findings *findings)
{
    struct ranks unplaced = {0};
    for (int rank = 0; rank < (int)cluster->size; rank++)
        if (leaves[rank] == NO_GROUP)
            ranks_add(&unplaced, rank);
    if (unplaced.count > 0 && (given || cluster->host_count > 1)) {
        const struct finding_draft draft = {
            FINDING_CONFIG, given ? SEVERITY_WARN : SEVERITY_NOTE, SCOPE_JOB, .cause = "topology",
            .advice =
                "Give --topology a current file that has these hosts, under their workers' names; "
                "`pgctl topology FILE` shows what one holds. A host on several leaves also needs "
                "its GPUs' NICs to be known. Until then, no switch can be named for them."};
        struct buf names = {0};
        cluster_name_briefly(&names, cluster, &unplaced);
        findings_add(findings, &draft, "%s does not say which leaf serves %s",
                     given ? "the topology" : "Slurm's topology", buf_text(&names));
        buf_free(&names);
    }
    ranks_free(&unplaced);
}

/* The most uplinks that over half of the leaves with hosts have; 0 if none are known. */
static int usual_uplinks(const struct topology *topology)
{
    bool *counted = xcalloc(topology->group_count, sizeof *counted);
    int *counts = xcalloc(topology->group_count, sizeof *counts);
    size_t leaves = 0;
    for (size_t i = 0; i < topology->port_count; i++) {
        int leaf = topology->ports[i].group;
        if (!counted[leaf] && topology->groups[leaf].uplinks > 0)
            counts[leaves++] = topology->groups[leaf].uplinks;
        counted[leaf] = true;
    }
    qsort(counts, leaves, sizeof *counts, compare_ints);
    int usual = leaves > 0 ? counts[(leaves - 1) / 2] : 0;
    free(counts);
    free(counted);
    return usual;
}

static void report_uplinks(const struct cluster *cluster, const int *leaves,
                           struct findings *findings)
{
    const struct topology *topology = &cluster->topology;
    int usual = usual_uplinks(topology);
    struct ranks short_of_uplinks = {0};
    for (size_t rank = 0; rank < cluster->size; rank++) {
        int uplinks = leaves[rank] == NO_GROUP ? 0 : topology->groups[leaves[rank]].uplinks;
        if (uplinks > 0 && uplinks < usual)
            ranks_add(&short_of_uplinks, leaves[rank]);
    }
    struct buf names = {0};
    for (size_t i = 0; i < MIN_OF(short_of_uplinks.count, MOST_LEAVES_NAMED); i++) {
        const struct topology_group *leaf = &topology->groups[short_of_uplinks.at[i]];
        buf_printf(&names, "%s%s has %d", i ? ", " : "", leaf->name, leaf->uplinks);
    }
    if (short_of_uplinks.count > MOST_LEAVES_NAMED)
        buf_printf(&names, ", and %zu more have fewer", short_of_uplinks.count - MOST_LEAVES_NAMED);
    const struct finding_draft draft = {
        FINDING_UNEVEN, SEVERITY_NOTE, SCOPE_FABRIC, .cause = "uplinks",
        .advice = "Unless they were built so, the other cables were down when the topology was "
                  "saved. `iblinkinfo --down` lists such ports."};
    if (short_of_uplinks.count > 0)
        findings_add(findings, &draft, "most leaves in the topology have %d uplinks, but %s", usual,
                     buf_text(&names));
    buf_free(&names);
    ranks_free(&short_of_uplinks);
}

void topology_gaps_report(const struct cluster *cluster, bool given, struct findings *findings)
{
    if (cluster->topology.group_count == 0)
        return;
    int *leaves = cluster_find_leaves(cluster);
    report_unplaced(cluster, leaves, given, findings);
    report_uplinks(cluster, leaves, findings);
    free(leaves);
}
