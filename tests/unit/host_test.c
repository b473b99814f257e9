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

static void settings_come_from_the_environment_first_and_omit_secrets(void **unused)
{
    static const char file[] = "#NCCL_BUFFSIZE=1\nNCCL_ALGO=Tree\nNCCL_PROTO=LL\nNCCL_X_TOKEN=no\n";
    char path[32];
    int fd = make_file(file, strlen(file), path);
    set_environment("NCCL_ALGO=Ring NCCL_IB_PKEY=3 NCCL_API_KEY=no HF_TOKEN=no NCCL_DB_PASSWORD=no "
                    "NCCL_SINK=https://user:no@example.org");
    setenv("NCCL_CONF_FILE", path, 1);

    cJSON *origins = json_object(), *settings = settings_collect(origins), *setting;
    assert_string_equal(json_text(settings, "NCCL_ALGO", ""), "Ring");
    assert_string_equal(json_text(settings, "NCCL_PROTO", ""), "LL");
    assert_string_equal(json_text(settings, "NCCL_IB_PKEY", ""), "3");
    assert_string_equal(json_text(origins, "NCCL_PROTO", ""), path);
    assert_null(json_get(origins, "NCCL_ALGO"));
    assert_null(json_get(settings, "NCCL_SINK"));
    cJSON_ArrayForEach(setting, settings)
        assert_string_not_equal(setting->valuestring, "no");
    cJSON_Delete(settings);
    cJSON_Delete(origins);
    close(fd);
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
        cmocka_unit_test(settings_come_from_the_environment_first_and_omit_secrets),
        cmocka_unit_test(a_files_log_level_is_exported_unless_the_environment_has_one),
        cmocka_unit_test(checksums_agree_with_libsodium),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
