/* The real plug-in under a stand-in for NCCL, and a watcher's socket. A process has one board for
 * life, so each test runs in a child. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/board/reader.h"
#include "proto/plan/collective.h"
#include "tests/e2e/standins/job_nccl.h"
#include "tests/unit/unit.h"

struct plugin_case {
    void (*run)(void);
    int interface;
};

#define PLUGIN_TEST(function, version)                                           \
    ((struct CMUnitTest){#function " (v" #version ")", run_in_child, NULL, NULL, \
                         &(struct plugin_case){function, version}})
#define EVERY_INTERFACE(function) \
    PLUGIN_TEST(function, 3), PLUGIN_TEST(function, 4), PLUGIN_TEST(function, 5)

enum {
    CHILD_SECONDS = 300,
    CHILD_SKIPS = 77,
};

static int interface;
static int listener = -1;
static const struct board *board;

static inline void run_in_child(void **state)
{
    const struct plugin_case *test = *state;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        char name[64];
        snprintf(name, sizeof name, "@pgstore-plugin-test-%d", getpid());
        alarm(CHILD_SECONDS);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        setenv(HANDOVER_VARIABLE, name, 1);
        setenv("PGSTORE_WATCH_EVENTS", "kernels", 1);
        unsetenv("NCCL_ALLGATHERV_ENABLE");
        interface = test->interface;
        assert_true(nccl_load(interface));
        test->run();
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SKIPS)
        skip();
    assert_int_equal(status, 0);
}

static inline socklen_t watcher_address(struct sockaddr_un *address)
{
    const char *name = getenv(HANDOVER_VARIABLE);
    *address = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(address->sun_path, sizeof address->sun_path, "%s", name ? name : "@");
    if (address->sun_path[0] == '@')
        address->sun_path[0] = '\0';
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
}

static inline void start_listening(int backlog)
{
    struct sockaddr_un address;
    socklen_t size = watcher_address(&address);
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(listener, backlog), 0);
}

/* The descriptor that the next connection brings, or -1. */
static inline int receive_board(void)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd = -1, connection = accept(listener, NULL, NULL);
    if (connection < 0)
        return -1;
    if (recvmsg(connection, &message, MSG_DONTWAIT) == 1 && message.msg_controllen > 0)
        memcpy(&fd, control + CMSG_LEN(0), sizeof fd);
    close(connection);
    return fd;
}

static inline void take_board(void)
{
    int fd = receive_board();
    board = board_inspect(fd);
    assert_non_null(board);
    close(fd);
}

static inline struct nccl_communicator open_communicator(uint64_t id)
{
    struct nccl_communicator communicator = {id, .rank = 1, .size = 4};
    assert_int_equal(nccl_init(&communicator), 0);
    assert_non_null(communicator.context);
    return communicator;
}

/* The first, which is in slot 0 of `board`. */
static inline struct nccl_communicator open_watched(void)
{
    start_listening(1);
    struct nccl_communicator communicator = open_communicator(0xc0ffee);
    take_board();
    return communicator;
}

static inline struct nccl_task task_of(struct nccl_communicator *communicator,
                                       enum nccl_function function, int root)
{
    return (struct nccl_task){communicator, function, 1024, "ncclFloat32", root, .channels = 2};
}

static inline void run_kernel(const struct nccl_task *task, uint64_t start, uint64_t end)
{
    void *channels[NCCL_MAX_CHANNELS] = {0};
    nccl_start_kernel(task, start, channels);
    nccl_finish_kernel(task, end, channels);
}

static inline void complete_call(struct nccl_task task)
{
    nccl_call(&task);
    run_kernel(&task, 1000, 2000);
}

/* Until the next call. */
static inline const struct board_group_snapshot *read_slot(int slot)
{
    static struct board_group_snapshot snapshot;
    assert_true(board_read_communicator(board, slot, &snapshot));
    return &snapshot;
}

static inline enum board_sight sight(void)
{
    return board_read_process(board).sight;
}

static inline bool asks_for_kernels(void)
{
    return nccl_mask & NCCL_PROFILE_KERNEL_CH;
}
