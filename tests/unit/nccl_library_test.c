/* Finding and loading NCCL, and relaying its log. The argument is a stand-in for an old NCCL. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "tests/unit/unit.h"
#include "worker/backend/cuda/codes.h"
#include "worker/backend/cuda/debug_log.h"
#include "worker/backend/cuda/library.h"
#include "worker/backend/cuda/peers.h"

static char folder[] = "/tmp/nccl_library_test.XXXXXX";
static char old_nccl[PATH_MAX];
static struct error err;

static void install_old_nccl(const char *below)
{
    assert_int_equal(file_make_folders(below, 0700, &err), 0);
    char *path = xasprintf("%s/libnccl.so.2", below);
    assert_int_equal(symlink(old_nccl, path), 0);
    free(path);
}

static void a_wrong_path_never_falls_back(void **state)
{
    assert_int_equal(nccl_load("nosuch.so", &err), -1);
    assert_contains(err.text, "--nccl nosuch.so: no such file");
    assert_int_equal(file_replace("text.so", "text", 4, 0600, &err), 0);
    assert_int_equal(nccl_load("text.so", &err), -1);
    assert_contains(err.text, "text.so");
}

static void a_file_a_folder_and_a_prefix_all_serve(void **state)
{
    static const char *const paths[] = {"prefix/lib/libnccl.so.2", "prefix/lib", "prefix"};
    install_old_nccl("prefix/lib");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_int_equal(nccl_load(paths[i], &err), 0);
        assert_string_equal(nccl.file.path, old_nccl);
    }
}

static void the_python_environment_comes_before_the_system(void **state)
{
    install_old_nccl("venv/lib/python3.12/site-packages/nvidia/nccl/lib");
    setenv("VIRTUAL_ENV", "venv", true);
    nccl = (struct nccl){0};
    assert_int_equal(nccl_load(NULL, &err), 0);
    assert_string_equal(nccl.file.version, "2.18.5");
}

static void errors_say_what_is_wrong(void **state)
{
    assert_int_equal(nccl_load(old_nccl, &err), 0);
    assert_null(nccl.AlltoAll);
    assert_int_equal(nccl_require(NCCL_HAS_FP8, &err), -1);
    assert_contains(err.text, "needs NCCL 2.24 or later");
    assert_int_equal(nccl_check(ncclInvalidUsage, "init", &err), -1);
    assert_string_equal(err.text, "init: invalid usage: Duplicate GPU detected");
}

static void errors_have_codes(void **state)
{
    assert_int_equal(nccl_load(old_nccl, &err), 0);
    assert_int_equal(nccl_check((ncclResult_t)6, "all_reduce", &err), -1);
    assert_int_equal(err.code, ERROR_PEER);
    assert_int_equal(code_of_cuda_error(cudaErrorLaunchFailure), ERROR_DEVICE);
    assert_int_equal(code_of_cuda_error(cudaErrorInvalidValue), ERROR_OTHER);
    assert_int_equal(code_of_nccl_warning("Cuda failure 'misaligned address'"), ERROR_DEVICE);
    assert_int_equal(code_of_nccl_warning("socket failed: Too many open files"), ERROR_LIMIT);
    assert_int_equal(code_of_nccl_warning("Cuda failure 'unrecognized error code'"), ERROR_OTHER);
}

static void a_file_sets_everything_but_the_communicators_id(void **state)
{
    ncclUniqueId id;
    unsetenv("NCCL_COMM_ID");
    unsetenv("NCCL_BUFFSIZE");
    assert_int_equal(nccl_load(old_nccl, &err), 0);
    assert_int_equal(nccl.GetUniqueId(&id), ncclSuccess);
    assert_null(getenv("NCCL_COMM_ID"));
    assert_true(streq(getenv("NCCL_BUFFSIZE"), "65536"));
}

static void the_user_gets_the_log_level_they_asked_for(void **state)
{
    setenv("NCCL_DEBUG", "WARN", true);
    setenv("NCCL_DEBUG_FILE", "log.%p", true);
    assert_int_equal(debug_log_capture(&err), 0);
    FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "w");
    assert_non_null(log);
    fputs("a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/IPC\n"
          "\na:1:1 [0] init.cc:1 NCCL WARN first\nsecond\n"
          "a:1:1 [0] NCCL INFO init.cc:2 -> 5\n",
          log);
    fclose(log);

    struct transport_info used;
    debug_log_describe_transport(&used);
    assert_string_equal(used.transport, "P2P/IPC");
    struct buf text = {0};
    char *path = xasprintf("log.%d", getpid());
    assert_int_equal(file_read(path, 1024, &text, &err), 0);
    assert_string_equal(buf_text(&text), "a:1:1 [0] init.cc:1 NCCL WARN first\nsecond\n");
    buf_free(&text);
    free(path);
}

static void our_kernels_obey_a_ban_on_peer_access(void **state)
{
    unsigned char handle[PEER_HANDLE_SIZE];
    setenv("NCCL_P2P_DISABLE", "1", true);
    assert_null(cuda_peers.create(0, 2, 1, handle, &err));
    assert_contains(err.text, "NCCL_P2P_DISABLE");
    unsetenv("NCCL_P2P_DISABLE");
    setenv("NCCL_P2P_LEVEL", "LOC", true);
    assert_null(cuda_peers.create(0, 2, 1, handle, &err));
    assert_contains(err.text, "NCCL_P2P_LEVEL");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_path_never_falls_back),
        cmocka_unit_test(a_file_a_folder_and_a_prefix_all_serve),
        cmocka_unit_test(the_python_environment_comes_before_the_system),
        cmocka_unit_test(errors_say_what_is_wrong),
        cmocka_unit_test(errors_have_codes),
        cmocka_unit_test(a_file_sets_everything_but_the_communicators_id),
        cmocka_unit_test(the_user_gets_the_log_level_they_asked_for),
        cmocka_unit_test(our_kernels_obey_a_ban_on_peer_access),
    };
    if (argc != 2 || !realpath(argv[1], old_nccl) || !mkdtemp(folder) || chdir(folder) < 0)
        return EXIT_USAGE;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failures;
}
