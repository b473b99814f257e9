#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "worker/host/checksum.h"
#include "worker/host/launcher.h"
#include "worker/host/settings.h"

#define SRUN "SLURM_PROCID=509 SLURM_STEP_NUM_TASKS=512 SLURM_LOCALID=1 "
#define MPIRUN                                                                    \
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 " \
    "OMPI_COMM_WORLD_LOCAL_SIZE=1 "
#define ENROOT "RANK=509 WORLD_SIZE=512 LOCAL_RANK=1 "
#define TORCHRUN "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 "

static void set_environment(const char *assignments)
{
    char *copy = xstrdup(assignments), *rest = copy;
    clearenv();
    for (char *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        if (value)
            setenv(name, value, 1);
    }
    free(copy);
}

/* A path to a file in memory that holds these bytes. */
static int make_file(const void *bytes, size_t length, char path[32])
{
    int fd = memfd_create("test", 0);
    assert_int_equal(write(fd, bytes, length), length);
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return fd;
}

static void the_innermost_whole_launcher_wins(void **unused)
{
    static const char *const cases[][2] = {
        {"", "none 0/0 0/1"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x63),4,2(x2) SLURM_NODEID=62", "Slurm 509/512 1/8"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x63),4,2(x2) SLURM_NODEID=63", "Slurm 509/512 1/4"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x63),4,2(x2) SLURM_NODEID=65", "Slurm 509/512 1/2"},
        {SRUN "PMI_RANK=509 PMI_SIZE=512", "Slurm 509/512 1/2"},
        {"SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=16", "none 0/0 0/1"},
        {SRUN MPIRUN, "Open MPI 3/4 0/1"},
        {SRUN MPIRUN TORCHRUN, "torchrun 9/16 1/8"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x64) " ENROOT, "torchrun 509/512 1/8"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x64) " ENROOT "LOCAL_RANK=0", "torchrun 509/512 0/1"},
        {"RANK=1 WORLD_SIZE=2 " MPIRUN, "Open MPI 3/4 0/1"},
        {"PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", "MPICH 2/4 0/2"},
        {"JOB_COMPLETION_INDEX=7", "Kubernetes 7/0 0/1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct launcher_info found;
        struct error err;
        char text[64];
        set_environment(cases[i][0]);
        assert_int_equal(launcher_detect(&found, &err), 0);
        snprintf(text, sizeof text, "%s %d/%d %d/%d", found.name ? found.name : "none", found.rank,
                 found.size, found.local_rank, found.local_size);
        assert_string_equal(text, cases[i][1]);
    }
}

static void senseless_variables_are_named(void **unused)
{
    static const char *const cases[][2] = {
        {TORCHRUN "RANK=16", "torchrun's variables: RANK"},
        {TORCHRUN "LOCAL_RANK=one", "LOCAL_RANK"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=8(x2) SLURM_NODEID=2", "no count for node 2"},
        {SRUN "SLURM_STEP_TASKS_PER_NODE=many", "SLURM_STEP_TASKS_PER_NODE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct launcher_info found;
        struct error err;
        set_environment(cases[i][0]);
        assert_int_equal(launcher_detect(&found, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

static struct nccl_settings read_settings(const char *file, const char *variables, int version)
{
    char path[32];
    int fd = make_file(file, strlen(file), path);
    set_environment(variables);
    setenv("NCCL_CONF_FILE", path, 1);
    struct nccl_settings settings = settings_from_environment();
    settings_add_files(&settings, version);
    close(fd);
    return settings;
}

static void settings_come_from_the_environment_first_and_are_masked(void **unused)
{
    struct nccl_settings settings =
        read_settings("#NCCL_BUFFSIZE=1\nNCCL_ALGO=Tree\nNCCL_PROTO=LL\nNCCL_X=no\n",
                      "NCCL_ALGO=Ring NCCL_API_KEY=no HF_TOKEN=no", 0);
    struct mask mask = {.key = "key"};
    cJSON *masked = settings_mask_values(settings.values, &mask);
    assert_string_equal(json_text(masked, "NCCL_ALGO", ""), "Ring");
    assert_string_equal(json_text(masked, "NCCL_PROTO", ""), "LL");
    assert_non_null(json_get(settings.origins, "NCCL_PROTO"));
    assert_null(json_get(settings.origins, "NCCL_ALGO"));
    assert_null(json_get(masked, "NCCL_BUFFSIZE"));
    assert_null(json_get(masked, "HF_TOKEN"));
    assert_string_equal(json_text(settings.values, "NCCL_X", ""), "no");
    assert_contains(json_text(masked, "NCCL_X", ""), "<hidden:");
    assert_string_equal(json_text(masked, "NCCL_X", ""), json_text(masked, "NCCL_API_KEY", ""));
    cJSON_Delete(masked);
    settings_free(&settings);
    mask_free(&mask);
}

static void a_line_is_read_as_nccl_does_and_its_fault_is_named(void **unused)
{
    static const struct {
        const char *file;
        int version;
        const char *value, *problem;
    } cases[] = {
        {"\n # NCCL_ALGO=a\nsome words\nFI_PROVIDER=efa\nNCCL_ALGO==a=b", 22809, "=a=b"},
        {"export NCCL_ALGO=a\n", 22809, NULL, "export"},
        {"export FI_PROVIDER=efa\n", 22809, NULL, "export"},
        {"\tNCCL_ALGO=a\n", 22809, NULL, "indented"},
        {"\xef\xbb\xbfNCCL_ALGO=a\n", 22809, NULL, "byte-order mark"},
        {"NCCL_ALGO = a\n", 22809, NULL, "= does not follow"},
        {"NCCL_ALGO: a\n", 22809, NULL, "= does not follow"},
        {"nccl_algo=a\n", 22809, NULL, "capitals"},
        {"NCCL_ALGO= a\n", 22809, " a", "space"},
        {"NCCL_ALGO=\"a\"\n", 22809, "\"a\"", "quotes"},
        {"NCCL_ALGO=a # b\n", 22809, "a # b", "comment"},
        {"NCCL_ALGO=$A\n", 22809, "$A", "expand"},
        {"NCCL_ALGO=a\nNCCL_ALGO=b\n", 22809, "a", "the first wins"},
        {"NCCL_ALGO=a\r\n", 22809, "a\r", "carriage return"},
        {"NCCL_ALGO=a\r\n", 23003, "a"},
        {"NCCL_ALGO=a\n", 22105, NULL, "needs NCCL 2.23"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct nccl_settings settings = read_settings(cases[i].file, "", cases[i].version);
        assert_string_equal(json_text(settings.values, "NCCL_ALGO", "unset"),
                            cases[i].value ? cases[i].value : "unset");
        assert_int_equal(cJSON_GetArraySize(settings.faults), cases[i].problem != NULL);
        if (cases[i].problem)
            assert_contains(json_text(settings.faults->child, "problem", ""), cases[i].problem);
        settings_free(&settings);
    }
}

static void a_files_log_level_is_exported_unless_the_environment_has_one(void **unused)
{
    static const char file[] = "NCCL_DEBUG=INFO\nNCCL_DEBUG_SUBSYS=NET\nNCCL_PROTO=LL\n";
    char path[32];
    int fd = make_file(file, strlen(file), path);
    set_environment("NCCL_DEBUG_SUBSYS=GRAPH");
    setenv("NCCL_CONF_FILE", path, 1);

    settings_export("NCCL_DEBUG");
    assert_string_equal(getenv("NCCL_DEBUG"), "INFO");
    assert_string_equal(getenv("NCCL_DEBUG_SUBSYS"), "GRAPH");
    assert_null(getenv("NCCL_PROTO"));
    close(fd);
}

static void checksums_agree_with_libsodium(void **unused)
{
    static const size_t lengths[] = {0, 1, 55, 56, 63, 64, 65, 4096, 256 << 10, 1000003};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        unsigned char *bytes = xcalloc(lengths[i] + 1, 1), digest[crypto_hash_sha256_BYTES];
        char path[32], expected[CHECKSUM_TEXT_SIZE], actual[CHECKSUM_TEXT_SIZE];
        struct error err;
        randombytes_buf(bytes, lengths[i]);
        crypto_hash_sha256(digest, bytes, lengths[i]);
        int fd = make_file(bytes, lengths[i], path);
        assert_int_equal(checksum_file(path, actual, &err), 0);
        assert_string_equal(actual,
                            sodium_bin2hex(expected, sizeof expected, digest, sizeof digest));
        close(fd);
        free(bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_innermost_whole_launcher_wins),
        cmocka_unit_test(senseless_variables_are_named),
        cmocka_unit_test(settings_come_from_the_environment_first_and_are_masked),
        cmocka_unit_test(a_line_is_read_as_nccl_does_and_its_fault_is_named),
        cmocka_unit_test(a_files_log_level_is_exported_unless_the_environment_has_one),
        cmocka_unit_test(checksums_agree_with_libsodium),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
