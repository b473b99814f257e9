#include <stdlib.h>

#include "daemon/analysis/topology_gaps.h"
#include "proto/plan/hostlist.h"
#include "proto/plan/topology.h"
#include "tests/unit/unit.h"

/* "leaf<spine*2:n[1-2] spine": each group with its parent, uplinks and hosts. */
static void describe(struct buf *out, const struct topology *topology)
{
    for (int i = 0; i < (int)topology->group_count; i++) {
        const struct topology_group *group = &topology->groups[i];
        buf_printf(out, "%s%s%s", i ? " " : "", group->block ? "#" : "", group->name);
        if (group->parent != NO_GROUP)
            buf_printf(out, "<%s", topology->groups[group->parent].name);
        if (group->uplinks > 0)
            buf_printf(out, "*%d", group->uplinks);
        struct strings hosts = {0};
        for (size_t j = 0; j < topology->port_count; j++)
            if (topology->ports[j].group == i)
                strings_add(&hosts, topology->ports[j].host ? topology->ports[j].host : "?");
        buf_puts(out, hosts.count ? ":" : "");
        hostlist_format(out, &hosts);
        strings_free(&hosts);
    }
}

static struct topology sent(struct topology topology)
{
    struct topology received;
    struct error err;
    cJSON *json = topology_to_json(&topology);
    if (topology_from_json(json, &received, &err) < 0)
        fail_msg("%s", err.text);
    cJSON_Delete(json);
    topology_free(&topology);
    return received;
}

/* As it reaches the daemon. */
static struct topology parsed(const char *text)
{
    struct topology topology;
    struct error err;
    if (topology_parse(text, "file", &topology, &err) < 0)
        fail_msg("%s", err.text);
    return sent(topology);
}

static void expect_groups(struct topology topology, const char *expected)
{
    struct buf text = {0};
    describe(&text, &topology);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
    topology_free(&topology);
}

static void expect_read(const char *text, const char *expected)
{
    expect_groups(parsed(text), expected);
}

static void expect_refused(const char *text, const char *why)
{
    struct topology topology;
    struct error err;
    assert_int_equal(topology_parse(text, "file", &topology, &err), -1);
    assert_contains(err.text, why);
    assert_int_equal(topology.group_count, 0);
}

static void conf_has_slurms_syntax(void **unused)
{
    expect_read("# parents first\n"
                "SWITCHNAME=s.2 switches=s.1.[1-2] LinkSpeed=900\n\n"
                "  SwitchName = s.1.1\tNodes=n[1-2],\\  # goes on\n"
                "login\n"
                "SwitchName=s.1.2 Nodes=\"n3, n4\"",
                "s.1.1<s.2:login,n[1-2] s.1.2<s.2:n[3-4] s.2");
    expect_read("BlockName=b1 Nodes=n[1-2]\nBlockName=b2\nBlockSizes=2,4\n", "#b1:n[1-2] #b2");
    expect_read("RingName=r Nodes=n[1-8]\n", "");
}

static void scontrol_repeats_nodes_at_every_tier(void **unused)
{
    expect_read("SwitchName=a Level=0 LinkSpeed=1 Nodes=n1\n"
                "SwitchName=b Level=0 LinkSpeed=1 Nodes=(null)\n"
                "SwitchName=top Level=1 LinkSpeed=1 Nodes=n1 Switches=a,b\n",
                "a<top:n1 b<top top");
    expect_read("BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2\n"
                "BlockName=b2 BlockIndex=1 Nodes= BlockSize=2\n"
                "AggregatedBlock=b1,b2 BlockIndex=2 Nodes=n[1-2] BlockSize=4\n",
                "#b1:n[1-2] #b2");
}

#define LEAVES "SwitchName=l1 Nodes=n1\nSwitchName=l2 Nodes=n2\nSwitchName=l3 Nodes=n3\n"

static void switches_that_share_a_child_are_one_group(void **unused)
{
    expect_read(LEAVES "SwitchName=s1 Switches=l[1-2]\nSwitchName=s2 Switches=l[2-3]\n",
                "l1<s[1-2]:n1 l2<s[1-2]:n2 l3<s[1-2]:n3 s[1-2]");
    expect_read(LEAVES "SwitchName=s1 Switches=l[1-2]\nSwitchName=s2 Switches=l3\n",
                "l1<s1:n1 l2<s1:n2 l3<s2:n3 s1 s2");
    expect_read("SwitchName=r1 Nodes=n[1-3]\nSwitchName=r2 Nodes=N[2-4]\n"
                "SwitchName=s1 Switches=r1\nSwitchName=s2 Switches=r2\n",
                "r[1-2]<s[1-2]:N4,n[1-3] s[1-2]");
    expect_read("SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[4-8]\n", "a:n[1-4] b:n[4-8]");
}

static void a_link_may_skip_a_tier(void **unused)
{
    expect_read(LEAVES "SwitchName=s1 Switches=l1\nSwitchName=s2 Switches=l2\n"
                       "SwitchName=top Switches=s1,l2,l3\n",
                "l1<s1:n1 l2<s2:n2 l3<top:n3 s1<top s2<top top");
}

static void a_bad_conf_gets_its_line_and_cause(void **unused)
{
    static const char *const cases[][2] = {
        {" # nothing\n", "file describes no switch"},
        {"gpu01\n", "file, line 1: expected SwitchName="},
        {LEAVES "SwitchName=l2 Nodes=n4\n", "line 4: l2 is already defined in file, line 2"},
        {LEAVES "SwitchName=s Switches=l[1-4]\n", "line 4: switch l4 is never defined"},
        {LEAVES "SwitchName=s Switches=l1 Nodes=n4\n", "line 4: s has both nodes and switches"},
        {LEAVES "SwitchName=s Nodes=l[1-3]\n",
         "line 4: switch s lists other switches as its nodes"},
        {LEAVES "BlockName=b Nodes=n4\n", "line 4: a topology has either switches or blocks"},
        {"SwitchName=a \\\nNodes=n1\nSwitchName=b Node=n2\n", "line 3: unknown key \"Node\""},
        {"SwitchName=a Nodes=n1, n2\n", "line 1: \"n2\" follows no key"},
        {"SwitchName=a Nodes=n1 Nodes=n2\n", "line 1: Nodes is given twice"},
        {"SwitchName=a Nodes=n[4-1]\n", "line 1: n[4-1]: the range 4-1 runs backwards"},
        {"SwitchName=a Nodes=\"n1\n", "line 1: a \" is never closed"},
        {"SwitchName=<b> Nodes=n1\n", "line 1: switches and blocks are named like hosts"},
        {"SwitchName=a Switches=a\n", "line 1: switch a is below itself"},
        {LEAVES "SwitchName=a Switches=b,l1\nSwitchName=b Switches=a\n", "is below itself"},
        {"SwitchName=a Switches=s[1-40000]\n", "line 1: more than 32768 switches"},
        {"Include /dev/null\n", "line 1: only a file can include another"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refused(cases[i][0], cases[i][1]);
}

static void tiers_are_limited(void **unused)
{
    struct buf text = {0};
    buf_puts(&text, "SwitchName=t0 Nodes=n1\n");
    for (int tier = 1; tier <= TOPOLOGY_MAX_TIERS; tier++) {
        struct topology topology = parsed(text.data);
        assert_int_equal(topology.group_count, tier);
        topology_free(&topology);
        buf_printf(&text, "SwitchName=t%d Switches=t%d\n", tier, tier - 1);
    }
    expect_refused(text.data, "line 9: switch t8 has more than 7 tiers below it");
    buf_free(&text);
}

#define YAML_BLOCKS "- topology: a\n  block:\n    blocks:\n    - block: b\n      nodes: n[1-2]\n"
#define YAML_TREE "- topology: t\n  cluster_default: true\n  tree:\n    switches:\n"

static void yaml_gives_the_clusters_default(void **unused)
{
    expect_read("---\n" YAML_BLOCKS YAML_TREE "    - {switch: top, children: l}\n"
                "    - {switch: l, nodes: n1}\n",
                "l<top:n1 top");
    expect_read(YAML_BLOCKS "- topology: f\n  flat: true\n", "#b:n[1-2]");
    expect_read("---\n" YAML_BLOCKS "...\n---\n# nothing\n", "#b:n[1-2]");
    expect_read(YAML_BLOCKS "- topology: f\n  cluster_default: true\n  flat: true\n", "");
}

static void bad_yaml_gets_its_line_and_cause(void **unused)
{
    static const char *const cases[][2] = {
        {YAML_TREE "    - switch: l\n\tnodes: n1\n", "line 6: not valid YAML"},
        {YAML_TREE "    - switch: \xff\n", "line 5: not valid YAML"},
        {YAML_TREE "    - switch: l\n      node: n1\n", "line 6: unknown key \"node\""},
        {YAML_TREE "    - switch: l\n      nodes: [n1]\n", "line 6: expected a name or a host"},
        {YAML_BLOCKS "- topology: f\n  cluster_defualt: true\n  flat: true\n",
         "line 7: unknown key"},
        {YAML_TREE "    - nodes: n1\n", "line 5: each entry needs \"switch: NAME\""},
        {YAML_TREE "    - {switch: s, children: l}\n", "line 5: switch l is never defined"},
        {YAML_BLOCKS "---\n" YAML_TREE, "line 7: a second YAML document"},
        {YAML_BLOCKS "---\n---\n" YAML_TREE, "line 8: a second YAML document"},
        {YAML_BLOCKS "---\n- a: b: c\n", "line 7: not valid YAML"},
        {YAML_TREE, "a tree needs a list of \"switches\""},
        {"- topology: t\n", "line 1: a topology needs one of"},
        {"topology: t\n", "line 1: expected a list"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "line 1: more than 32 brackets"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refused(cases[i][0], cases[i][1]);
}

static unsigned guid_of(const char *name)
{
    unsigned guid = 0;
    for (; *name; name++)
        guid = guid * 131 + (unsigned char)*name;
    return guid;
}

/* ibnetdiscover's records for "l1=a,b,s1 l2=c,s1": switches, each with the other ends of its
 * cables. A name with a digit is a switch's. Each cable is listed at one end. */
static struct topology discovered(const char *cabling)
{
    char *copy = xstrdup(cabling), *rest = copy;
    struct buf text = {0};
    int far_port = 100;
    while (rest) {
        char *peers = strsep(&rest, " "), *name = strsep(&peers, "=");
        buf_printf(&text,
                   "\nvendid=0x2c9\nSwitch\t64 \"S-%016x\"\t\t# \"MF0;%s:MQM9700/U1\" lid 1\n",
                   guid_of(name), name);
        for (int port = 1; peers; port++) {
            const char *peer = strsep(&peers, ",");
            if (strpbrk(peer, "0123456789"))
                buf_printf(&text, "[%d]\t\"S-%016x\"[%d]\t\t# \"MF0;%s:MQM9700/U1\" lid 2 4xNDR\n",
                           port, guid_of(peer), far_port++, peer);
            else
                buf_printf(&text, "[%d]\t\"H-%08x%08x\"[1](1) \t\t# \"%s dev_%s\" lid 3 4xNDR\n",
                           port, guid_of(name), guid_of(peer), peer, name);
        }
    }
    struct topology topology = parsed(text.data);
    buf_free(&text);
    free(copy);
    return topology;
}

static void storage_on_a_spine_or_a_core_makes_no_leaf_of_it(void **unused)
{
    expect_groups(discovered("l1=a,b,c,s1,s2 l2=d,s1,s2 s1=x,y"),
                  "l1<s[1-2]*2:a,b,c l2<s[1-2]*2:d s1/ports<s[1-2]:x,y s[1-2]");
    expect_groups(discovered("l1=a,b,c,s1 l2=d,e,f,s2 c1=x,s1,s2"),
                  "c1/ports<c1:x l1<s1*1:a,b,c l2<s2*1:d,e,f s1<c1*1 s2<c1*1 c1");
}

static void a_leaf_without_hosts_is_no_core(void **unused)
{
    expect_groups(discovered("l1=a,s1,s2 l2=s1,s2"), "l1<s[1-2]*2:a l2<s[1-2]*2 s[1-2]");
}

static void two_leaves_may_be_cabled_to_each_other(void **unused)
{
    expect_groups(discovered("l1=a,b,l2,l2 l2=c,d"), "l1<l2*2:a,b l2/ports<l2:c,d l2");
}

static void descriptions_are_free_text(void **unused)
{
    struct topology topology = parsed(
        "Chassis 1 (guid 0x1)\n"
        "Switch 40 \"S-00000000000000a1\" # \"MF0;dir:MCS8500/L02/U1\" base port 0 lid 1 lmc 0\n"
        "[1][ext 7] \"H-00000000000000C1\"[1](c1) # \"n1 mlx5_0\" lid 5 4xHDR s=4 w=2\n"
        "[2] \"H-00000000000000c2\"[1](c2) # \"MT4123 ConnectX6   Mellanox Technologies\" lid 6\n"
        "[3] \"H-00000000000000c3\"[1](c3) # \"localhost mlx5_0\" lid 7 4xHDR\n"
        "[4] \"H-00000000000000c4\"[1](c4) # \"Mellanox Technologies Aggregation Node\" lid 8\n"
        "[5] \"R-00000000000000c5\"[1](c5) # \"router\" lid 9 4xHDR\n"
        "[6] \"S-00000000000000b1\"[1] # \"unmanaged\" lid 2 4xHDR\n"
        "[7] \"S-00000000000000b2\"[1] # \"unmanaged\" lid 3 4xHDR\n"
        "Switch 40 \"S-00000000000000b1\" # \"unmanaged\" base port 0 lid 2 lmc 0\n"
        "[1] \"S-00000000000000a1\"[6] # \"MF0;dir:MCS8500/L02/U1\" lid 1 4xHDR\n"
        "Ca 1 \"H-00000000000000c1\" # \"n1 mlx5_0\"\n"
        "[1](c1) \"S-00000000000000a1\"[1] # lid 5 lmc 0 \"MF0;dir:MCS8500/L02/U1\" lid 1 4xHDR\n");
    assert_int_equal(topology.port_count, 3);
    assert_string_equal(topology.ports[0].guid, "00000000000000c1");
    assert_string_equal(topology.ports[0].device, "mlx5_0");
    expect_groups(topology, "dir-L02<S-00000000000000b[1-2]*2:?,n1 S-00000000000000b[1-2]");
}

static void ibnetdiscover_may_list_ports(void **unused)
{
    expect_read(
        "SW  1 3 0x00000000000000a1 4x SDR                  'l1'\n"
        "SW  1 2 0x00000000000000a1 4x HDR - SW  4 1 0x00000000000000b1 ( 'l1' - 's1' )\n"
        "SW  4 1 0x00000000000000b1 4x HDR - SW  1 2 0x00000000000000a1 ( 's1' - 'l1' )\n"
        "CA 11 1 0x00000000000000c1 4x HDR - SW  1 1 0x00000000000000a1 ( 'n1 d' - 'l1' )\n",
        "l1<s1*1:n1 s1");
}

static void bad_ibnetdiscover_output_gets_its_line(void **unused)
{
    expect_refused("Switch 4 \"S-a1\" # \"l\"\n[1] \"H-00000",
                   "line 2: \"[1] \"H-00000\" is not a");
    expect_refused("vendid=0x2c9\n[1] \"H-c1\"[1] # \"n\"\n", "line 2: a port comes before");
    expect_refused("vendid=0x2c9\n", "file lists no cable");
}

static void expect_addresses(const char *pattern, const char *first, const char *second,
                             const char *expected)
{
    const struct slurm_address addresses[] = {{"n1", first, pattern}, {"n2", second, pattern}};
    struct topology topology;
    struct error err;
    int status = topology_from_addresses(addresses, COUNT_OF(addresses), &topology, &err);
    if (status < 0)
        assert_contains(err.text, expected);
    else
        expect_groups(sent(topology), expected);
}

static void slurms_addresses_make_a_tree(void **unused)
{
    static const char two[] = "switch.switch.node";
    expect_addresses(two, "s[1-2].a.n1", "s[1-2].a.n2", "a<s[1-2]:n[1-2] s[1-2]");
    expect_addresses(two, "s.r[1-2].n1", ".b.n2", "r[1-2]<s:n1 b:n2 s");
    expect_addresses(two, "s.a.n1.example.org", "..n2", "a<s:n1 s");
    expect_addresses(two, "s.a.alias", "n2", "a<s:n1 s");
    expect_addresses(two, "w.2.1.w.1.1.n1", "w.2.1.w.1.2.n2",
                     "w.1.1<w.2.1:n1 w.1.2<w.2.1:n2 w.2.1");
    expect_addresses(two, "top.row.1.a.n1", "top.row.1.b.n2", "top.row.1.a:n1 top.row.1.b:n2");
    expect_addresses("block.node", "rack.1.n1", "rack.1.n2", "#rack.1:n[1-2]");
    expect_addresses("ring:position.node", "r:0.n1", "r:1.n2", "");
    expect_addresses(two, "a.b.n1", "b.a.n2", "is below itself");
    expect_addresses(two, "s.a.n1", "s.<b>.n2", "on n2: \"<b>\" is not a host name");
}

static void a_request_must_be_a_tree(void **unused)
{
    static const char *const cases[][2] = {
        {"{\"groups\":{}}", "must be an array"},
        {"{\"groups\":[{}]}", "group 0: \"name\""},
        {"{\"groups\":[{\"name\":\"a\",\"parent\":0}]}", "a later group"},
        {"{\"groups\":[{\"name\":\"a\",\"parent\":1}]}", "a later group"},
        {"{\"groups\":[{\"name\":\"a\",\"parent\":1},{\"name\":\"b\",\"hosts\":\"n\"}]}", "a leaf"},
        {"{\"groups\":[{\"name\":\"a\",\"adapters\":\"c1 n1\"}]}", "a GUID has 16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct topology topology;
        struct error err;
        cJSON *json = json_parse(cases[i][0], strlen(cases[i][0]), &err);
        assert_int_equal(topology_from_json(json, &topology, &err), -1);
        assert_contains(err.text, cases[i][1]);
        cJSON_Delete(json);
    }
}

static void the_most_hosts_fit_in_a_request(void **unused)
{
    struct buf text = {0}, request = {0};
    for (int leaf = 0; leaf < HOSTLIST_MAX_HOSTS / 4; leaf++)
        buf_printf(&text, "SwitchName=l%d Nodes=r%dn[1-4]\n", leaf, leaf);
    buf_printf(&text, "SwitchName=top Switches=l[0-%d]\n", HOSTLIST_MAX_HOSTS / 4 - 1);
    struct topology topology = parsed(text.data);
    assert_int_equal(topology.port_count, HOSTLIST_MAX_HOSTS);
    cJSON *json = topology_to_json(&topology);
    json_print(&request, json);
    cJSON_Delete(json);
    struct error err;
    json = json_parse_limited(request.data, request.length, 100000, &err);
    assert_true(json && request.length < 1 << 20);
    cJSON_Delete(json);
    topology_free(&topology);
    buf_free(&request);
    buf_free(&text);
}

struct placement {
    const char *host, *nic, *guid;
    const char *leaf; /* "" for none */
};

/* Takes the topology over. */
static struct cluster expect_placed(struct topology topology, const struct placement *ranks,
                                    size_t count)
{
    struct cluster cluster = {.topology = topology};
    for (size_t i = 0; i < count; i++)
        cluster_add_rank(&cluster, ranks[i].host, false);
    cluster_finish(&cluster);
    for (size_t i = 0; i < count; i++)
        cluster_learn_wiring(
            &cluster, (int)i,
            &(struct wiring){.nic = (char *)ranks[i].nic, .nic_guid = (char *)ranks[i].guid});
    cluster_wire(&cluster);
    for (size_t i = 0; i < count; i++) {
        int leaf = cluster.ranks[i].leaf;
        assert_string_equal(leaf == NO_PART ? "" : cluster.parts[leaf].name, ranks[i].leaf);
    }
    return cluster;
}

static void hosts_match_as_in_host_lists(void **unused)
{
    static const struct placement ranks[] = {
        {"N1.example.org", .leaf = "l1"},
        {"n2", "mlx5_0", "00000000000000c1", "l2"},
        {"n3.east", .leaf = ""},
        {"n3.west", .leaf = ""},
    };
    struct cluster cluster = expect_placed(parsed(LEAVES), ranks, COUNT_OF(ranks));
    cluster_free(&cluster);
}

static void a_leaf_belongs_to_a_nic(void **unused)
{
    struct topology topology = discovered("l1=a,b,c,s1,s2 l2=a,b,s1,s2 l3=d,e,s1 l4=f,s1,s2");
    const char *guid_of_b_on_l1 = topology.ports[1].guid;
    const struct placement ranks[] = {
        {"a", "dev_l2", "000000000000ffff", "l2"},    {"b", .leaf = ""},
        {"c", "other", "000000000000fffe", ""},       {"d", .leaf = "l3"},
        {"renamed", "dev_l2", guid_of_b_on_l1, "l1"},
    };
    struct cluster cluster = expect_placed(topology, ranks, COUNT_OF(ranks));
    struct findings findings = {0};
    topology_gaps_report(&cluster, true, &findings);
    assert_int_equal(findings.count, 2);
    assert_contains(findings.at[0].evidence, "which leaf serves b,c");
    assert_contains(findings.at[1].evidence, "have 2 uplinks, but l3 has 1");
    assert_int_equal(findings.at[1].severity, SEVERITY_NOTE);
    findings_free(&findings);
    cluster_free(&cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conf_has_slurms_syntax),
        cmocka_unit_test(scontrol_repeats_nodes_at_every_tier),
        cmocka_unit_test(switches_that_share_a_child_are_one_group),
        cmocka_unit_test(a_link_may_skip_a_tier),
        cmocka_unit_test(a_bad_conf_gets_its_line_and_cause),
        cmocka_unit_test(tiers_are_limited),
        cmocka_unit_test(yaml_gives_the_clusters_default),
        cmocka_unit_test(bad_yaml_gets_its_line_and_cause),
        cmocka_unit_test(storage_on_a_spine_or_a_core_makes_no_leaf_of_it),
        cmocka_unit_test(a_leaf_without_hosts_is_no_core),
        cmocka_unit_test(two_leaves_may_be_cabled_to_each_other),
        cmocka_unit_test(descriptions_are_free_text),
        cmocka_unit_test(ibnetdiscover_may_list_ports),
        cmocka_unit_test(bad_ibnetdiscover_output_gets_its_line),
        cmocka_unit_test(slurms_addresses_make_a_tree),
        cmocka_unit_test(a_request_must_be_a_tree),
        cmocka_unit_test(the_most_hosts_fit_in_a_request),
        cmocka_unit_test(hosts_match_as_in_host_lists),
        cmocka_unit_test(a_leaf_belongs_to_a_nic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
