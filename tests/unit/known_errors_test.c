/* Messages in the formats of each NCCL, of CUDA and of our own, about made-up hosts. */
#include "daemon/analysis/known_errors.h"

#include "tests/unit/unit.h"

#define COMPLETION_2_18                                                                  \
    "NET/IB : Got completion from peer 10.9.0.7<41822> with error 12, opcode 0, len 0, " \
    "vendor err 129 (Recv)"
#define COMPLETION_2_27                                                              \
    "NET/IB: Got completion from peer fd09::7<41822> with status=12 opcode=0 len=0 " \
    "vendor err 129 (Send) localGid fd09::3 remoteGidsfd09::7 hca mlx5_4"
#define COMPLETION_2_30                                                                  \
    "NET/IB: Got completion from peer oak7<41822> with status=IBV_WC_RETRY_EXC_ERR(12) " \
    "opcode=IBV_WC_SEND(0) vendor_err=129  hca mlx5_2"
#define BARE_CQE \
    "NET/IB: Got CQE with error (devIndex=0, req=0x7f10, comm=0x7f20 (send), wr_id=3, qp_num=91)"
#define DEAD_HCA "NET/IB : mlx5_3:1 async fatal event: local catastrophic error"
#define BAD_GID                                                                               \
    "Call to ibv_modify_qp failed with 19 No such device, on dev mlx5_1:1, curr state INIT, " \
    "next state RTR, local GID index 5"
#define REFUSED                                                                                 \
    "socketPollConnect: connect to 10.9.0.7<5012> returned Connection refused, exceeded error " \
    "retry count after 35 attempts"
#define PEER_LEFT "socketProgress: Connection closed by remote peer oak7<41822>"
#define REREGISTERED "NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)"
#define NO_MEMORY "Cuda failure 2 'out of memory'"
#define UNKNOWN "Proxy append mismatch"

struct known_text {
    const char *text, *cause; /* NULL if it must not be known */
    enum blame blame;
};

static void expect_causes(const struct known_text *row)
{
    for (; row->text; row++) {
        const struct known_error *known = known_error_find(row->text);
        if (row->cause ? !known || !streq(known->cause, row->cause) || known->blame != row->blame
                       : known != NULL)
            fail_msg("\"%s\" is taken for %s", row->text, known ? known->cause : "nothing");
    }
}

static void the_warnings_of_nccl_2_18(void **unused)
{
    static const struct known_text rows[] = {
        {"Duplicate GPU detected : rank 2 and rank 3 both on CUDA device 1b000", "shared_gpu",
         BLAME_SETTINGS},
        {"Bootstrap : no socket interface found", "interface", BLAME_SETTINGS},
        {"Bootstrap Root : mismatch in rank count from procs 8 : 16", "rank_numbers",
         BLAME_NETWORK},
        {"Error : no algorithm/protocol available", "algorithm", BLAME_REQUEST},
        {"Error while creating shared memory segment /dev/shm/nccl-q1 (size 9000)", "shared_memory",
         BLAME_SETTINGS},
        {"NET/IB : Got async event : local catastrophic error", "hca", BLAME_HARDWARE},
        {"NET/IB : Got async event : local work queue catastrophic error", "rdma_queue",
         BLAME_NETWORK},
        {"NET/IB : Got async event : port error", "rdma_port", BLAME_NETWORK},
        {"NET/IB : Got async event : port active"},
        {COMPLETION_2_18, "rdma_transfer", BLAME_NETWORK},
        {"NET/IB : req 0/1 tag 0 peer oak7<4> collective mismatch error, local size 8 remote size "
         "4",
         "message_size", BLAME_NETWORK},
        {"socketStartConnect: exceeded retries (20000)", "unreachable", BLAME_NETWORK},
        {"Call to socket failed : Too many open files", "limit", BLAME_SETTINGS},
        {"Cuda failure 'out of memory'", "gpu_memory", BLAME_REQUEST},
        {NULL},
    };
    expect_causes(rows);
}

static void the_warnings_of_nccl_2_27_and_2_28(void **unused)
{
    static const struct known_text rows[] = {
        {COMPLETION_2_27, "rdma_transfer", BLAME_NETWORK},
        {DEAD_HCA, "hca", BLAME_HARDWARE},
        {"NET/IB : mlx5_3:1 async fatal event on QP (0x7f30): invalid request local work queue "
         "error",
         "rdma_queue", BLAME_NETWORK},
        {"NET/IB : mlx5_3:1 async fatal event on SRQ, unused for now (0x7f30): SRQ catastrophic "
         "error"},
        {REREGISTERED},
        {"NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB. Try selecting "
         "NICs of only one link type using NCCL_IB_HCA",
         "link_layer", BLAME_SETTINGS},
        {"MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX channel "
         "configuration (/dev/nvidia-caps-imex-channels).",
         "imex_channel", BLAME_SETTINGS},
        {"MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX "
         "configuration (nvidia-imex-ctl -N).",
         "imex", BLAME_SERVICE},
        {"Failed to bind NVLink SHARP (NVLS) Multicast memory of size 4096 : CUDA error 2 'out of "
         "memory'.",
         "nvls", BLAME_NETWORK},
        {BAD_GID, "rdma_address", BLAME_NETWORK},
        {REFUSED, "unreachable", BLAME_NETWORK},
        {PEER_LEFT, "peer", BLAME_PEER},
        {"Call to pthread_create failed: Resource temporarily unavailable", "limit",
         BLAME_SETTINGS},
        {"Error: failed to create shared memory file /dev/shm/nccl-q1, error Too many open files "
         "(24)",
         "limit", BLAME_SETTINGS},
        {"Failed to CUDA host alloc 4096 bytes", "host_memory", BLAME_REQUEST},
        {NULL},
    };
    expect_causes(rows);
}

static void the_warnings_of_nccl_2_30(void **unused)
{
    static const struct known_text rows[] = {
        {"Multiple Ranks are using the same GPU/Partition.", "shared_gpu", BLAME_SETTINGS},
        {"No algorithm/protocol available for function AllReduce with datatype ncclInt8.",
         "algorithm", BLAME_REQUEST},
        {"Unrecognized element token \"Rnig\" when parsing \"Rnig\"", "algorithm", BLAME_REQUEST},
        {"Detected mixed local Net device counts across ranks (min 7, max 8).", "nic_count",
         BLAME_NETWORK},
        {BARE_CQE, "rdma_transfer", BLAME_NETWORK},
        {COMPLETION_2_30, "rdma_transfer", BLAME_NETWORK},
        {"NET/IB: Encountered a stale CQE with error for slot=4."},
        {NULL},
    };
    expect_causes(rows);
}

static void the_errno_of_a_verbs_call_decides_whose_fault_it_is(void **unused)
{
    static const struct known_text rows[] = {
        {"Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "locked_memory",
         BLAME_SETTINGS},
        {"Call to ibv_create_cq failed with error Operation not permitted", "locked_memory",
         BLAME_SETTINGS},
        {"Call to ibv_create_qp failed with error Input/output error", "hca", BLAME_HARDWARE},
        {"Call to ibv_reg_mr failed with error No such device", "hca", BLAME_HARDWARE},
        {"Call to ibv_reg_mr failed with error Bad address", "rdma_setup", BLAME_NETWORK},
        {"Call to ibv_create_qp failed with error Invalid argument", "rdma_setup", BLAME_NETWORK},
        {"Call to ibv_create_cq failed", "rdma_setup", BLAME_NETWORK},
        {"Call to read failed: Input/output error"},
        {NULL},
    };
    expect_causes(rows);
}

static void the_errors_of_cuda(void **unused)
{
    static const struct known_text rows[] = {
        {"Cuda failure 'Invalid access of peer GPU memory over nvlink or a hardware error'",
         "nvlink", BLAME_NVLINK},
        {"Cuda failure 226 'unrecognized error code'", "nvlink", BLAME_NVLINK},
        {"Cuda failure 'uncorrectable NVLink error detected during the execution'", "nvlink",
         BLAME_NVLINK},
        {"Cuda failure 214 'uncorrectable ECC error encountered'", "ecc", BLAME_HARDWARE},
        {"Cuda failure 700 'an illegal memory access was encountered'", "kernel_fault",
         BLAME_GPU_WORK},
        {"Cuda failure 715 'an illegal instruction was encountered'", "kernel_fault",
         BLAME_GPU_WORK},
        {"Cuda failure 716 'misaligned address'", "kernel_fault", BLAME_GPU_WORK},
        {"Cuda failure 719 'unspecified launch failure'", "kernel_fault", BLAME_GPU_WORK},
        {"Cuda failure 702 'the launch timed out and was terminated'", "watchdog", BLAME_SETTINGS},
        {"no usable GPU: system not yet initialized (cudaErrorSystemNotReady)", "fabric_manager",
         BLAME_SERVICE},
        {"Cuda failure 803 'system has unsupported display driver / cuda driver combination'",
         "driver", BLAME_SETTINGS},
        {"cudaMalloc: out of memory (cudaErrorMemoryAllocation)", "gpu_memory", BLAME_REQUEST},
        {"cudaHostAlloc: out of memory (cudaErrorMemoryAllocation)", "host_memory", BLAME_REQUEST},
        {NULL},
    };
    expect_causes(rows);
}

static void a_word_in_passing_is_no_match(void **unused)
{
    static const struct known_text rows[] = {
        {"NCCL_SOCKET_IFNAME=ib9 matches no running interface", "interface", BLAME_SETTINGS},
        {"NCCL_SOCKET_IFNAME set by environment to eth0"},
        {"connect to 10.9.0.7: Network is unreachable", "unreachable", BLAME_NETWORK},
        {"reached unreachable code"},
        {"cannot allocate 4096 bytes: out of memory"},
        {""},
        {NULL},
    };
    expect_causes(rows);
    assert_null(known_error_find(NULL));
}

static const char *best_of(const char *first, const char *second)
{
    return known_error_best_warning(
        &(struct strings){.at = (char *[]){(char *)first, (char *)second}, .count = 2});
}

static void the_warning_that_says_most_wins_wherever_it_stands(void **unused)
{
    static const char *const ascending[] = {(REREGISTERED), (UNKNOWN),         (PEER_LEFT),
                                            (BARE_CQE),     (COMPLETION_2_30), (DEAD_HCA)};
    for (size_t better = 1; better < COUNT_OF(ascending); better++)
        for (size_t worse = 0; worse < better; worse++) {
            assert_string_equal(best_of(ascending[worse], ascending[better]), ascending[better]);
            assert_string_equal(best_of(ascending[better], ascending[worse]), ascending[better]);
        }
    assert_string_equal(best_of(BAD_GID, REFUSED), BAD_GID);
    assert_string_equal(
        known_error_find(best_of(NO_MEMORY, "Failed to CUDA host alloc 8 bytes"))->cause,
        "host_memory");
    assert_null(best_of(REREGISTERED, "NET/IB : mlx5_0:1 GID table changed"));
    assert_null(known_error_best_warning(&(struct strings){0}));
}

static void the_peer_and_the_hca_are_stated(void **unused)
{
    static const char *const rows[][2] = {
        {COMPLETION_2_18, "; the peer is 10.9.0.7"},
        {COMPLETION_2_27, "; the peer is fd09::7; the HCA is mlx5_4"},
        {COMPLETION_2_30, "; the peer is oak7; the HCA is mlx5_2"},
        {DEAD_HCA, "; the HCA is mlx5_3:1"},
        {BAD_GID, "; the HCA is mlx5_1:1"},
        {REFUSED, "; the peer is 10.9.0.7"},
        {BARE_CQE, ""},
        {"the peer is gone or cannot be reached", ""},
        {"Got completion from peer < hca ", ""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct known_error *known = known_error_find(rows[i][0]);
        struct buf said = {0}, expected = {0};
        known_error_explain(&said, known, rows[i][0]);
        buf_printf(&expected, ", which usually means %s%s", known->meaning, rows[i][1]);
        assert_string_equal(said.data, expected.data);
        buf_free(&said);
        buf_free(&expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_warnings_of_nccl_2_18),
        cmocka_unit_test(the_warnings_of_nccl_2_27_and_2_28),
        cmocka_unit_test(the_warnings_of_nccl_2_30),
        cmocka_unit_test(the_errno_of_a_verbs_call_decides_whose_fault_it_is),
        cmocka_unit_test(the_errors_of_cuda),
        cmocka_unit_test(a_word_in_passing_is_no_match),
        cmocka_unit_test(the_warning_that_says_most_wins_wherever_it_stands),
        cmocka_unit_test(the_peer_and_the_hca_are_stated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
