/* What a rank that used sockets finds in a sysfs and a /dev of the test's own. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "proto/util/file.h"
#include "tests/unit/unit.h"
#include "worker/rank/transport_row.h"

#define PORT "/sys/class/infiniband/mlx5_0/ports/1"

static void put(const char *folder, const char *name, const char *text)
{
    struct error err;
    char *path = xasprintf("%s/%s", folder, name);
    assert_int_equal(file_make_folders(folder, 0777, &err), 0);
    assert_int_equal(file_replace(path, text, strlen(text), 0666, &err), 0);
    free(path);
}

static void expect_field(const char *transport, const char *field, const char *expected)
{
    struct transport_info used = {.interface = "eth0"};
    text_copy(used.transport, sizeof used.transport, transport);
    cJSON *row = transport_row_create(&used);
    assert_string_equal(json_text(row, field, ""), expected);
    cJSON_Delete(row);
}

static void a_port_counts_if_it_is_active_openable_and_faster(void **state)
{
    if (unshare(CLONE_NEWNS) < 0 || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        skip();
    assert_int_equal(mount("none", "/sys/class", "tmpfs", 0, NULL), 0);
    assert_int_equal(mount("none", "/dev", "tmpfs", 0, NULL), 0);
    put("/sys/class/net/eth0", "speed", "100000\n");
    expect_field("NET/Socket", "rdma", "none");
    put(PORT, "state", "1: DOWN\n");
    put(PORT, "rate", "100 Gb/sec (4X EDR)\n");
    expect_field("NET/Socket", "rdma", "down");
    put(PORT, "state", "4: ACTIVE\n");
    put("/sys/class/infiniband_verbs/uverbs3", "ibdev", "mlx5_0\n");
    put("/sys/class/infiniband_verbs/uverbs4", "ibdev", "mlx5_1\n");
    put("/dev/infiniband", "uverbs4", "");
    expect_field("NET/Socket", "rdma", "unopenable");
    put("/dev/infiniband", "uverbs3", "");
    expect_field("NET/Socket", "rdma", "no_faster");
    put("/sys/class/net/eth0", "type", "32\n"); /* IP over InfiniBand */
    expect_field("NET/Socket", "rdma", "faster");
    put("/sys/class/net/eth0", "type", "1\n");
    put(PORT, "rate", "400 Gb/sec (4X NDR)\n");
    expect_field("P2P/CUMEM,NET/Socket", "rdma", "faster");
    expect_field("NET/IB", "rdma", "");
}

static void only_a_setting_that_chooses_counts_as_a_choice(void **state)
{
    unsetenv("NCCL_NET");
    setenv("NCCL_IB_DISABLE", "0", true);
    expect_field("NET/Socket", "chosen_by", "");
    setenv("NCCL_IB_DISABLE", "1", true);
    expect_field("NET/Socket", "chosen_by", "NCCL_IB_DISABLE");
    setenv("NCCL_NET", "Socket", true);
    expect_field("NET/Socket", "chosen_by", "NCCL_NET");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_port_counts_if_it_is_active_openable_and_faster),
        cmocka_unit_test(only_a_setting_that_chooses_counts_as_a_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
