#include "tests/unit/unit.h"
#include "worker/backend/cuda/transports.h"

#define INFO "gpu01:4021:4077 [0] NCCL INFO "

static void expect_transport(const char *const *lines, const char *transport, const char *interface)
{
    struct transports transports = {0};
    for (; *lines; lines++)
        transports_read_line(&transports, *lines);
    assert_string_equal(transports.used.transport, transport);
    assert_string_equal(transports.used.interface, interface);
    transports_free(&transports);
}

static void a_network_that_is_only_available_does_not_count(void **state)
{
    static const char *const lines[] = {
        INFO "NET/Socket : Using [0]eth0:10.0.0.1<0>",
        INFO "Channel 00/02 : 0 1",
        INFO "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read",
        INFO "Channel 01/0 : 0[0] -> 1[1] via P2P/CUMEM/read",
        INFO "Channel 00 : 0[0] -> 2[2] via SHM/direct/direct",
        NULL,
    };
    expect_transport(lines, "P2P/CUMEM,SHM", "");
}

static void connections_name_the_devices_they_use(void **state)
{
    static const char *const lines[] = {
        INFO "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_3:1/RoCE [RO]; OOB eth0:10.0.0.1<0>",
        INFO "NET/Socket : Using [0]eth0:10.0.0.1<0> [1]eth1:fe80::1%eth1<0>",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/1(3)/GDRDMA",
        INFO "Channel 01/0 : 8[0] -> 0[0] [receive] via NET/IB/10/GDRDMA",
        INFO "Channel 00/1 : 9[1] -> 0[0] [receive] via NET/Socket/1/Shared",
        NULL,
    };
    expect_transport(lines, "NET/IB/GDRDMA,NET/Socket", "mlx5_3:1,IB/10,eth1");
}

static void a_plugins_name_may_have_spaces(void **state)
{
    static const char *const lines[] = {
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/2/GDRDMA",
        NULL,
    };
    expect_transport(lines, "NET/AWS Libfabric/GDRDMA", "AWS Libfabric/2");
}

static void the_infiniband_plugins_devices_have_their_names(void **state)
{
    static const char *const lines[] = {
        INFO "NET/IB : Using [0]mlx5_0:1/IB/SHARP [1]mlx5_3:1/IB/SHARP [RO]; OOB eth0:10.0.0.1<0>",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IBext_v8/1/GDRDMA",
        NULL,
    };
    expect_transport(lines, "NET/IBext_v8/GDRDMA", "mlx5_3:1");
}

static void ports_in_braces_are_one_device_that_is_numbered_by_its_place(void **state)
{
    static const char *const lines[] = {
        INFO "NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [2]mlx5_2:1/IB [3]mlx5_3:1/IB "
             "[RO]; OOB eth0:10.0.0.1<0>",
        INFO "NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx5_0+mlx5_1'",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA",
        INFO "Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA",
        NULL,
    };
    expect_transport(lines, "NET/IB/GDRDMA", "mlx5_0:1,mlx5_1:1,mlx5_3:1");
}

static void merged_devices_are_numbered_past_the_list(void **state)
{
    static const char *const lines[] = {
        INFO "NET/IB : Made virtual device [0] name=mlx5_1 speed=200000 ndevs=1",
        INFO "NET/IB : Using [0]mlx5_1:1/RoCE [1]mlx5_10:1/RoCE [2]mlx5_2:2/RoCE [RO]; OOB e:1<0>",
        INFO "NET/IB : Made virtual device [3] name=mlx5_1+mlx5_2 speed=400000 ndevs=2",
        INFO "Channel 00/0 : 1[1] -> 2[0] [receive] via NET/IBext_v10/3",
        NULL,
    };
    expect_transport(lines, "NET/IBext_v10", "mlx5_1:1,mlx5_2:2");
}

static void rails_planes_and_direct_paths_are_no_part_of_a_name(void **state)
{
    static const char *const lines[] = {
        INFO "NET/IB : Using [0]mlx5_0_dma:1:3:0/RoCE [1]mlx5_1:1::1/RoCE [RO]; OOB e:1<0>",
        INFO
        "NET/IB : Made virtual device [2] name=mlx5_0_dma+mlx5_1 speed=8 ndevs=2 rail=3 plane=0",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA(PCI)",
        NULL,
    };
    expect_transport(lines, "NET/IB/GDRDMA", "mlx5_0:1,mlx5_1:1");
}

static void libfabrics_devices_are_named_by_nccl(void **state)
{
    static const char *const lines[] = {
        INFO "NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)",
        INFO "NET/AWS Libfabric : GPU Direct RDMA Enabled for HCA 1 'rdmap32s27-rdm'",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/1/GDRDMA",
        NULL,
    };
    expect_transport(lines, "NET/AWS Libfabric/GDRDMA", "rdmap32s27");
}

static void libfabric_on_tcp_is_sockets(void **state)
{
    static const char *const lines[] = {
        INFO "NET/OFI Selected Provider is tcp (found 1 nics)",
        INFO "NET/Libfabric : GPU Direct RDMA Disabled for HCA 0 'ens5'",
        INFO "Channel 00/0 : 0[0] -> 8[0] [send] via NET/Libfabric/0",
        NULL,
    };
    expect_transport(lines, "NET/Socket (Libfabric)", "ens5");
}

static void paths_inside_a_host_use_no_interface(void **state)
{
    static const char *const lines[] = {
        INFO "NVLS multicast support is available on dev 0",
        INFO "Channel 02/1 : 0[0] -> 5[5] via P2P/indirect/4[4]",
        INFO "NVLS comm 0x55d0 headRank 0 nHeads 8 buffSize 1048576 nvlsPerRankSize 33554432",
        NULL,
    };
    expect_transport(lines, "P2P/indirect,NVLS", "");
}

static void broken_lines_are_ignored(void **state)
{
    static const char *const lines[] = {
        "",
        INFO,
        INFO "NET/IB : Using [0]={[",
        INFO "NET/IB : Made virtual device [",
        INFO "NET/IB : Using [",
        INFO "Channel via ",
        "Channel 0 via P2P/IPC",
        NULL,
    };
    expect_transport(lines, "", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_that_is_only_available_does_not_count),
        cmocka_unit_test(connections_name_the_devices_they_use),
        cmocka_unit_test(a_plugins_name_may_have_spaces),
        cmocka_unit_test(the_infiniband_plugins_devices_have_their_names),
        cmocka_unit_test(ports_in_braces_are_one_device_that_is_numbered_by_its_place),
        cmocka_unit_test(merged_devices_are_numbered_past_the_list),
        cmocka_unit_test(rails_planes_and_direct_paths_are_no_part_of_a_name),
        cmocka_unit_test(libfabrics_devices_are_named_by_nccl),
        cmocka_unit_test(libfabric_on_tcp_is_sockets),
        cmocka_unit_test(paths_inside_a_host_use_no_interface),
        cmocka_unit_test(broken_lines_are_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
