/* Each rail is looked at by itself, since a leaf belongs to a NIC and Slurm's files hide that. On
 * a rail, the fewest switches are blamed that have all the lost ranks behind them and no others. */
#include "daemon/analysis/broken_fabric.h"

#include <stdlib.h>

static const char SWITCH_ADVICE[] =
    "Check the switch, its uplinks, and the ports that they lead to. Until then, run jobs on the "
    "other hosts.";
static const char PORTS_ADVICE[] =
    "Check the switch, its ports and its uplinks. The only host that was tested on a switch cannot "
    "be told from it, so check that host's interface and cable too.";
static const char RAIL_ADVICE[] =
    "Check what the rail's network cards share on all hosts: their switches, subnet manager, "
    "addresses and routes.";
static const char UNNAMED_ADVICE[] =
    "Look for the switch or link that the affected hosts share, and check their own ports. Given "
    "the fabric's wiring with --topology, the switch is named.";

void fabric_split_free(struct fabric_split *split)
{
    ranks_free(&split->lost);
    ranks_free(&split->kept);
}

/* The ranks of one rail behind a switch. */
struct behind {
    int lost, kept;
    int blamed_children;
};

static struct behind *count_behind(const struct cluster *cluster, const struct fabric_split *split)
{
    struct behind *behind = xcalloc(cluster->part_count, sizeof *behind);
    const struct part *parts = cluster->parts;
    for (size_t i = 0; i < split->lost.count; i++)
        for (int at = cluster->ranks[split->lost.at[i]].leaf; at != NO_PART; at = parts[at].parent)
            behind[at].lost++;
    for (size_t i = 0; i < split->kept.count; i++)
        for (int at = cluster->ranks[split->kept.at[i]].leaf; at != NO_PART; at = parts[at].parent)
            behind[at].kept++;
    return behind;
}

/* The lowest switch that has the most lost ranks and no kept one, from `leaf` up; or NO_PART. */
static int switch_cut_off(const struct cluster *cluster, const struct behind *behind, int leaf)
{
    int best = NO_PART;
    for (int at = leaf; at != NO_PART && behind[at].kept == 0; at = cluster->parts[at].parent)
        if (best == NO_PART || behind[at].lost > behind[best].lost)
            best = at;
    return best;
}

/* The child of `parent` that all kept ranks are behind, if there is one; else NO_PART. */
static int only_working_child(const struct cluster *cluster, const struct fabric_split *split,
                              const struct behind *behind, int parent)
{
    int child = cluster->ranks[split->kept.at[0]].leaf;
    while (child != NO_PART && cluster->parts[child].parent != parent)
        child = cluster->parts[child].parent;
    return child != NO_PART && behind[child].kept == (int)split->kept.count ? child : NO_PART;
}

/* A switch that nothing was seen to cross explains several children at once. If it has only two,
 * there is no telling whose uplinks are down. */
static void blame_switches(const struct cluster *cluster, const struct fabric_split *split,
                           struct ranks *parts)
{
    struct behind *behind = count_behind(cluster, split);
    struct ranks cut_off = {0};
    for (size_t i = 0; i < split->lost.count; i++) {
        int part = switch_cut_off(cluster, behind, cluster->ranks[split->lost.at[i]].leaf);
        if (part == NO_PART || ranks_contain(&cut_off, part))
            continue;
        ranks_add(&cut_off, part);
        if (cluster->parts[part].parent != NO_PART)
            behind[cluster->parts[part].parent].blamed_children++;
    }
    for (size_t i = 0; i < cut_off.count; i++) {
        int part = cut_off.at[i], parent = cluster->parts[part].parent;
        int sibling = parent == NO_PART || split->groups == 0
                          ? NO_PART
                          : only_working_child(cluster, split, behind, parent);
        bool by_parent = sibling != NO_PART && behind[parent].blamed_children > 1;
        ranks_add(parts, by_parent ? parent : part);
        if (sibling != NO_PART && !by_parent)
            ranks_add(parts, sibling);
    }
    ranks_free(&cut_off);
    free(behind);
}

/* Where the whole rail hangs from one leaf, which serves no rail that works, it is that leaf. */
static int blame_rail(const struct cluster *cluster, const struct fabric_split *split, int rail,
                      const struct ranks *lost)
{
    int leaf = cluster->ranks[lost->at[0]].leaf;
    bool by_leaf = leaf != NO_PART && ranks_contain_all(&cluster->parts[leaf].ranks, lost) &&
                   !ranks_overlap(&cluster->parts[leaf].ranks, &split->kept);
    return by_leaf ? leaf : rail;
}

/* Returns whether any rail is lost altogether. */
static bool blame_parts(const struct cluster *cluster, const struct fabric_split *split,
                        struct ranks *parts, struct ranks *rails)
{
    bool whole_rail = false;
    for (int rail = 0; rail < (int)cluster->rail_count; rail++) {
        int part = (int)cluster->host_count + rail;
        struct fabric_split on_rail = {.groups = split->groups};
        cluster_ranks_on(cluster, part, &split->lost, &on_rail.lost);
        cluster_ranks_on(cluster, part, &split->kept, &on_rail.kept);
        if (on_rail.lost.count > 0)
            ranks_add(rails, rail);
        if (on_rail.lost.count > 0 && on_rail.kept.count > 0) {
            blame_switches(cluster, &on_rail, parts);
        } else if (on_rail.lost.count > 1) {
            ranks_add(parts, blame_rail(cluster, split, part, &on_rail.lost));
            whole_rail = true;
        }
        fabric_split_free(&on_rail);
    }
    return whole_rail;
}

/* The kept ranks, less those of hosts that are lost on another rail. */
static void list_other_side(const struct cluster *cluster, const struct fabric_split *split,
                            struct ranks *others)
{
    struct ranks hosts = {0};
    cluster_hosts_of(cluster, &split->lost, &hosts);
    for (size_t i = 0; i < split->kept.count; i++)
        if (!ranks_contain(&hosts, cluster->ranks[split->kept.at[i]].host))
            ranks_add(others, split->kept.at[i]);
    ranks_free(&hosts);
}

static void describe_sides(struct buf *text, const struct cluster *cluster,
                           const struct fabric_split *split, const char *verb)
{
    struct ranks others = {0};
    list_other_side(cluster, split, &others);
    cluster_name_briefly(text, cluster, &split->lost);
    buf_printf(text, " %s in tests with ", verb);
    cluster_name_briefly(text, cluster, others.count > 0 ? &others : &split->kept);
    buf_puts(text, ", which work with each other");
    if (split->groups == 1 && split->alone == 0)
        buf_puts(text, ", as the former do");
    else if (split->groups > 0)
        buf_printf(text, "; the former have %d group%s within which tests pass", split->groups,
                   split->groups == 1 ? "" : "s");
    if (split->alone > 0)
        buf_printf(text, "; %d of the former passed with no partner at all", split->alone);
    ranks_free(&others);
}

static void describe_parts(struct buf *text, const struct cluster *cluster,
                           const struct ranks *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        const struct part *part = &cluster->parts[parts->at[i]];
        buf_printf(text, "%s %s %s", i ? "," : ". That points at", part_kind_names[part->kind],
                   part->name);
    }
}

struct finding_draft broken_fabric_draft(const struct cluster *cluster,
                                         const struct fabric_split *split, const char *verb,
                                         struct ranks *parts, struct buf *text)
{
    struct ranks rails = {0};
    bool whole_rail = blame_parts(cluster, split, parts, &rails);
    if (rails.count < cluster->rail_count && cluster->host_count > 1) {
        buf_printf(text, "on rail%s ", rails.count == 1 ? "" : "s");
        ranks_format(text, &rails);
        buf_puts(text, " only, ");
    }
    if (whole_rail && split->groups == 0) {
        cluster_name_briefly(text, cluster, &split->lost);
        buf_printf(text, " %s with any partner", verb);
    } else {
        describe_sides(text, cluster, split, verb);
    }
    describe_parts(text, cluster, parts);
    ranks_free(&rails);
    const char *switch_advice = split->alone > 0 ? PORTS_ADVICE : SWITCH_ADVICE;
    const char *named_advice = whole_rail ? RAIL_ADVICE : switch_advice;
    return (struct finding_draft){.severity = SEVERITY_FAIL,
                                  .scope = SCOPE_FABRIC,
                                  .waiting = &split->lost,
                                  .parts = parts,
                                  .affected = &split->lost,
                                  .advice = parts->count > 0 ? named_advice : UNNAMED_ADVICE};
}
