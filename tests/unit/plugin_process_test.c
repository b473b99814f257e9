/* The plug-in in somebody else's process: how it hands over its board, and how it keeps from harm.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "tests/unit/plugin_fixture.h"

enum {
    NOBODY = 65534
};

static uint64_t free_shm_mib;

/* The plug-in gets this one. */
int statvfs(const char *file, struct statvfs *buf)
{
    *buf = (struct statvfs){.f_frsize = 1 << 20, .f_blocks = 1 << 20, .f_bavail = free_shm_mib};
    return strcmp(file, "/dev/shm") == 0 ? 0 : -1;
}

/* As a worker that starts later finds it; or -1. */
static int find_board_fd(void)
{
    DIR *files = opendir("/proc/self/fd");
    int fd = -1;
    for (struct dirent *file; files && (file = readdir(files));) {
        char target[64] = "";
        if (readlinkat(dirfd(files), file->d_name, target, sizeof target - 1) > 0 &&
            starts_with(target, "/memfd:" BOARD_FILE_NAME))
            fd = (int)strtol(file->d_name, NULL, 10);
    }
    if (files)
        closedir(files);
    return fd;
}

static void the_board_tells_whose_it_is(void)
{
    setenv("RANK", "37", 1);
    setenv("PGSTORE_JOB", "tuning", 1);
    setenv(HANDOVER_WRAPPED_VARIABLE, "1", 1);
    nccl_device = 3;
    struct nccl_communicator world = open_watched();
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    struct board_process process = board_read_process(board);
    assert_string_equal(process.identity.job, "tuning");
    assert_true(process.identity.rank == 37 && process.identity.wrapped && !process.exited);
    assert_int_equal(process.identity.interface, interface);
    assert_string_equal(read_slot(0)->device.pci, "0000:13:00.0");
    assert_string_equal(read_slot(0)->device.uuid, "GPU-abababab-abab-abab-abab-ababababab03");
}

static void a_rank_that_is_no_number_is_unknown(void)
{
    setenv("RANK", "99999999999", 1);
    unsetenv(HANDOVER_WRAPPED_VARIABLE);
    open_watched();
    struct board_identity identity = board_read_process(board).identity;
    assert_true(identity.rank == -1 && !identity.wrapped);
}

static void a_watcher_that_comes_later_gets_the_board_once(void)
{
    struct nccl_communicator world = {1, 0, 2};
    errno = EDOM;
    nccl_init(&world);
    assert_int_equal(errno, EDOM);
    assert_null(dlerror());
    assert_int_equal(fcntl(find_board_fd(), F_GETFD), FD_CLOEXEC);
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));

    start_listening(4);
    open_communicator(2);
    open_communicator(3);
    take_board();
    assert_int_equal(read_slot(0)->completed, 1);
    assert_int_equal(receive_board(), -1);
}

static void a_full_backlog_does_not_hold_the_job(void)
{
    struct sockaddr_un address;
    socklen_t size = watcher_address(&address);
    start_listening(0);
    int other = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    assert_int_equal(connect(other, (struct sockaddr *)&address, size), 0);
    open_communicator(1);
    assert_int_equal(receive_board(), -1);
    assert_int_equal(receive_board(), -1);
    open_communicator(2);
    take_board();
}

static void another_users_abstract_socket_gets_nothing(void)
{
    if (geteuid() != 0 || seteuid(NOBODY) != 0)
        _exit(CHILD_SKIPS);
    start_listening(1);
    assert_int_equal(seteuid(0), 0);
    open_communicator(1);
    assert_int_equal(receive_board(), -1);
    assert_true(find_board_fd() >= 0);
}

static void a_socket_may_be_a_file_and_its_name_anything(void)
{
    char name[200] = "", folder[] = "/tmp/pgstore-plugin-XXXXXX";
    setenv(HANDOVER_VARIABLE, name, 1);
    open_communicator(1);
    memset(name, '@', sizeof name - 1);
    setenv(HANDOVER_VARIABLE, name, 1);
    open_communicator(2);

    assert_non_null(mkdtemp(folder));
    snprintf(name, sizeof name, "%s/socket", folder);
    setenv(HANDOVER_VARIABLE, name, 1);
    start_listening(1);
    open_communicator(3);
    unlink(name);
    rmdir(folder);
    take_board();
}

static void a_file_that_took_the_boards_number_is_not_given_away(void)
{
    open_communicator(1);
    int fd = find_board_fd();
    assert_int_equal(dup2(memfd_create("weights", 0), fd), fd);
    start_listening(1);
    open_communicator(2);
    assert_int_equal(receive_board(), -1);
}

static int wait_for(pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void a_forked_child_is_quiet(void)
{
    struct nccl_communicator world = open_watched();
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    pid_t child = fork();
    if (child == 0) {
        assert_int_equal(find_board_fd(), -1);
        complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
        nccl_finalize(&world);
        open_communicator(2);
        assert_int_equal(nccl_mask, 0);
        exit(0);
    }
    assert_int_equal(wait_for(child), 0);
    assert_true(read_slot(0)->enqueued.last == 1 && !read_slot(0)->closed);
    assert_false(board_read_process(board).exited);
    assert_int_equal(receive_board(), -1);
}

static void the_board_outlasts_the_library_and_keeps_the_exit_status(void)
{
    start_listening(1);
    pid_t child = fork();
    if (child == 0) {
        struct nccl_communicator world = open_communicator(1);
        nccl_finalize(&world);
        void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW);
        dlclose(library);
        dlclose(library); /* for nccl_load's */
        assert_true(nccl_load(interface));
        open_communicator(2);
        exit(7);
    }
    assert_int_equal(WEXITSTATUS(wait_for(child)), 7);
    take_board();
    struct board_process process = board_read_process(board);
    assert_true(process.exited && process.exit_status == 7);
    assert_true(read_slot(0)->closed && !read_slot(1)->closed);
}

static void assert_quiet_under(int resource, rlim_t limit)
{
    struct rlimit before;
    getrlimit(resource, &before);
    start_listening(1);
    assert_int_equal(setrlimit(resource, &(struct rlimit){limit, before.rlim_max}), 0);
    nccl_mask = -1;
    struct nccl_communicator world = {1, 0, 2};
    int answer = nccl_init(&world);
    setrlimit(resource, &before);
    assert_true(answer == 0 && world.context && nccl_mask == 0);
    /* From 2.31, any client of NCCL's own monitor can change the mask. */
    nccl_mask = -1;
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    nccl_finalize(&world);
    assert_int_equal(receive_board(), -1);
}

static void a_limit_on_file_sizes_makes_it_quiet(void)
{
    assert_quiet_under(RLIMIT_FSIZE, 1 << 20);
}

static void having_no_descriptors_makes_it_quiet(void)
{
    assert_quiet_under(RLIMIT_NOFILE, 0);
}

static void too_many_communicators_make_it_quiet(void)
{
    struct nccl_communicator first = open_watched();
    for (int i = 1; i < BOARD_GROUPS; i++)
        open_communicator(1);
    for (int i = 0; i < 3; i++) {
        nccl_finalize(&first);
        first = open_communicator(2);
    }
    assert_int_equal(sight(), BOARD_SEES_KERNELS);
    struct nccl_communicator extra = open_communicator(3);
    complete_call(task_of(&extra, NCCL_ALL_REDUCE, 0));
    complete_call(task_of(&extra, NCCL_SEND, 0));
    nccl_finalize(&extra);
    assert_int_equal(sight(), BOARD_SEES_NOTHING);
}

static void leave_to_the_plugin(uint64_t free_mib)
{
    unsetenv("PGSTORE_WATCH_EVENTS");
    setenv("LOCAL_WORLD_SIZE", "4", 1);
    free_shm_mib = free_mib;
}

static void kernel_events_need_room_for_every_unused_communicator(void)
{
    leave_to_the_plugin(400); /* twice one communicator's pools, on 4 ranks */
    struct nccl_communicator first = open_watched();
    complete_call(task_of(&first, NCCL_ALL_REDUCE, 0));
    open_communicator(2);
    assert_true(asks_for_kernels() && sight() == BOARD_SEES_KERNELS);
    open_communicator(3);
    assert_true(!asks_for_kernels() && sight() == BOARD_SEES_CALLS);

    free_shm_mib = 1 << 20;
    open_communicator(4);
    assert_false(asks_for_kernels());
    complete_call(task_of(&first, NCCL_ALL_REDUCE, 0));
    assert_true(read_slot(0)->completed == 2 && read_slot(0)->pending_count == 0);
}

static void a_containers_small_shm_gets_only_calls(void)
{
    leave_to_the_plugin(64);
    open_watched();
    assert_true(nccl_mask != 0 && !asks_for_kernels() && sight() == BOARD_SEES_CALLS);
}

static void newer_releases_need_no_room(void)
{
    leave_to_the_plugin(64);
    nccl_release = 23207;
    open_watched();
    assert_true(asks_for_kernels());
}

static void releases_whose_all_to_all_would_fail_get_only_calls(void)
{
    leave_to_the_plugin(1 << 20);
    open_watched();
    assert_true(!asks_for_kernels() && sight() == BOARD_SEES_CALLS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVERY_INTERFACE(the_board_tells_whose_it_is),
        PLUGIN_TEST(a_rank_that_is_no_number_is_unknown, 5),
        EVERY_INTERFACE(a_watcher_that_comes_later_gets_the_board_once),
        PLUGIN_TEST(a_full_backlog_does_not_hold_the_job, 5),
        PLUGIN_TEST(another_users_abstract_socket_gets_nothing, 5),
        PLUGIN_TEST(a_socket_may_be_a_file_and_its_name_anything, 5),
        PLUGIN_TEST(a_file_that_took_the_boards_number_is_not_given_away, 5),
        EVERY_INTERFACE(a_forked_child_is_quiet),
        PLUGIN_TEST(the_board_outlasts_the_library_and_keeps_the_exit_status, 5),
        EVERY_INTERFACE(a_limit_on_file_sizes_makes_it_quiet),
        PLUGIN_TEST(having_no_descriptors_makes_it_quiet, 5),
        EVERY_INTERFACE(too_many_communicators_make_it_quiet),
        PLUGIN_TEST(kernel_events_need_room_for_every_unused_communicator, 5),
        PLUGIN_TEST(a_containers_small_shm_gets_only_calls, 5),
        PLUGIN_TEST(newer_releases_need_no_room, 5),
        PLUGIN_TEST(releases_whose_all_to_all_would_fail_get_only_calls, 3),
        PLUGIN_TEST(releases_whose_all_to_all_would_fail_get_only_calls, 4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
