#include <stdio.h>
#include <stdlib.h>

#include "proto/model/cluster.h"
#include "tests/unit/unit.h"

struct host_case {
    const char
        *buses; /* a digit or letter for the PCI address of each rank's GPU; "?" if unknown */
    const char *rails; /* that they should be on */
    const char *tree;  /* the buses of all GPUs in its PCI tree, if its worker has read that */
    const char *model;
};

static void describe_gpu(struct cluster *cluster, int rank, const struct host_case *host, char bus)
{
    char address[24];
    snprintf(address, sizeof address, "00000000:%02x:00.0", bus);
    struct wiring wiring = {(char *)(host->model ? host->model : "H100")};
    if (host->tree) {
        wiring.slot = (int)(strchr(host->tree, bus) - host->tree) + 1;
        wiring.slot_count = (int)strlen(host->tree);
    }
    if (bus != '?')
        cluster_learn_endpoint(cluster, &(struct endpoint){.rank = rank, .pci = address});
    cluster_learn_wiring(cluster, rank, &wiring);
}

/* The list ends with a zeroed host. */
static void assert_rails(const struct host_case *hosts)
{
    struct cluster cluster = {0};
    for (const struct host_case *host = hosts; host->buses; host++)
        for (const char *bus = host->buses; *bus; bus++)
            cluster_add_rank(&cluster, (char[]){(char)('a' + (host - hosts)), 0}, false);
    cluster_finish(&cluster);
    int rank = 0;
    for (const struct host_case *host = hosts; host->buses; host++)
        for (const char *bus = host->buses; *bus; bus++)
            describe_gpu(&cluster, rank++, host, *bus);
    cluster_wire(&cluster);
    rank = 0;
    for (const struct host_case *host = hosts; host->buses; host++) {
        char rails[16] = "";
        for (size_t i = 0; host->buses[i]; i++)
            rails[i] = (char)('0' + cluster.ranks[rank++].rail);
        assert_string_equal(rails, host->rails);
    }
    cluster_free(&cluster);
}

#define ASSERT_RAILS(...) assert_rails((const struct host_case[]){__VA_ARGS__, {0}})

static void a_gpu_that_was_not_allocated_leaves_its_rail_empty(void **unused)
{
    ASSERT_RAILS({"acd", "023", "abcd"}, {"db", "31", "abcd"});
}

static void so_does_one_that_has_fallen_off_the_bus(void **unused)
{
    ASSERT_RAILS({"acd", "023", "acd"}, {"abcd", "0123", "abcd"});
}

static void addresses_alone_tell_the_rails(void **unused)
{
    ASSERT_RAILS({"acd", "023"}, {"abcd", "0123"}, {"dcba", "3210"}, {"c", "2"});
}

static void two_kinds_of_host_keep_their_own_addresses(void **unused)
{
    ASSERT_RAILS({"abcd", "0123"}, {"akmp", "0123"}, {"amp", "023"}, {"bcd", "123"});
    ASSERT_RAILS({"abcd", "0123"}, {"cd", "01", .model = "L40S"});
}

static void addresses_that_differ_on_every_host_make_no_more_rails(void **unused)
{
    ASSERT_RAILS({"aeim", "0123"}, {"bfjn", "0123"}, {"eko", "012"});
}

static void ranks_without_a_gpu_of_their_own_go_by_position(void **unused)
{
    ASSERT_RAILS({"abcd", "0123"}, {"cc", "01", "abcd"}, {"d?", "01"}, {"??", "01"});
}

static cJSON *parse(const char *text)
{
    struct error err;
    return json_parse(text, strlen(text), &err);
}

static void wiring_survives_its_json(void **unused)
{
    cJSON *json =
        parse("{\"model\":\"H100\",\"slot\":2,\"slot_count\":8,\"domain\":\"r.1\","
              "\"cpus\":\"0-3\",\"nvlink_group\":1,\"pci_switch\":3,\"socket\":4,"
              "\"nvlink_peers\":5,\"nvlink_rate\":450,\"pcie_rate\":63.5,\"nic\":\"mlx5_1\","
              "\"nic_guid\":\"ab\",\"nic_model\":\"15b3:1021\","
              "\"nic_distance\":\"sockets\",\"nic_rate\":50,"
              "\"near_nics\":\"mlx5_0,mlx5_1\",\"built_nic_rate\":100}");
    struct wiring read = wiring_from_json(json), copy = wiring_copy(&read);
    cJSON *written = wiring_to_json(&copy);
    assert_true(cJSON_Compare(json, written, true));
    wiring_free(&copy);
    cJSON_Delete(written);
    cJSON_Delete(json);
}

static void nonsense_is_unknown(void **unused)
{
    cJSON *json = parse("{\"slot\":257,\"socket\":-1,\"nic\":7,\"domain\":\"\",\"nic_rate\":1e300,"
                        "\"pcie_rate\":-3,\"nic_distance\":\"far\"}");
    json_add_textf(json, "model", "%200s", "long");
    struct wiring read = wiring_from_json(json);
    cJSON *written = wiring_to_json(&read);
    assert_null(written->child);
    cJSON_Delete(written);
    cJSON_Delete(json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpu_that_was_not_allocated_leaves_its_rail_empty),
        cmocka_unit_test(so_does_one_that_has_fallen_off_the_bus),
        cmocka_unit_test(addresses_alone_tell_the_rails),
        cmocka_unit_test(two_kinds_of_host_keep_their_own_addresses),
        cmocka_unit_test(addresses_that_differ_on_every_host_make_no_more_rails),
        cmocka_unit_test(ranks_without_a_gpu_of_their_own_go_by_position),
        cmocka_unit_test(wiring_survives_its_json),
        cmocka_unit_test(nonsense_is_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
