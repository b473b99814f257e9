#include "worker/plugin/process.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/board/job_name.h"

enum {
    MAX_DIGITS = 9
};

struct board *_Atomic process_board;

static _Atomic pid_t owner;
/* It stays open, since that is where a worker that starts later finds the board. */
static _Atomic int board_fd = -1;
static _Atomic int board_seals;
static bool handed_over;

/* Not strtol, which a new glibc gives a name that older ones lack. */
int process_variable_number(const char *name)
{
    const char *text = getenv(name);
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > MAX_DIGITS)
        return -1;
    int number = 0;
    for (size_t i = 0; i < digits; i++)
        number = number * 10 + (text[i] - '0');
    return number;
}

bool process_is_forked(void)
{
    return owner && owner != getpid();
}

/* The job may have closed it, and given its number to a file of its own. */
static bool has_board_fd(void)
{
    return board_fd >= 0 && fcntl(board_fd, F_GET_SEALS) == board_seals;
}

/* The child has no mapping of the board, and with the descriptor it would be taken for a rank. */
static void forget_board(void)
{
    process_board = NULL;
    if (has_board_fd())
        close(board_fd);
    board_fd = -1;
}

static void note_exit(int status, void *unused)
{
    if (!process_is_forked())
        board_exited(process_board, status);
}

static void ask_for_log(const char *folder)
{
    const char *level = getenv("NCCL_DEBUG");
    char path[PATH_MAX];
    if (*folder != '/' || !level || strcmp(level, WRAPPER_LOG_LEVEL) == 0 ||
        snprintf(path, sizeof path, "%s/%d" WRAPPER_LOG_WANTED, folder, getpid()) >= PATH_MAX)
        return;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
}

static void create_board(int interface)
{
    int fd = -1;
    struct board *board = pthread_atfork(NULL, NULL, forget_board) == 0 ? board_create(&fd) : NULL;
    if (!board)
        return;
    const char *wrapped = getenv(HANDOVER_WRAPPED_VARIABLE);
    struct board_identity identity = {.rank = process_variable_number("RANK"),
                                      .interface = interface,
                                      .wrapped = wrapped != NULL};
    board_job_name(identity.job);
    if (wrapped)
        ask_for_log(wrapped);
    board_introduce(board, fd, &identity);
    board_seals = fcntl(fd, F_GET_SEALS);
    board_fd = fd;
    process_board = board;
    on_exit(note_exit, NULL);
}

static bool is_own_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

static bool send_board(int connection)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    char byte = 0;
    int fd = board_fd;
    control.header.cmsg_len = CMSG_LEN(sizeof fd);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return sendmsg(connection, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

static bool offer_at(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    bool abstract = name[0] == '@';
    if (length == 0 || length >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path + abstract, name + abstract, length - abstract);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return false;
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    bool sent = connect(connection, (struct sockaddr *)&address, size) == 0 &&
                (!abstract || is_own_user(connection)) && send_board(connection);
    close(connection);
    return sent;
}

static bool offer_board(void)
{
    const char *only = getenv(HANDOVER_VARIABLE);
    if (only)
        return offer_at(only);
    char own[sizeof HANDOVER_USER_SOCKET + sizeof "4294967295"];
    snprintf(own, sizeof own, HANDOVER_USER_SOCKET, (unsigned)geteuid());
    return offer_at(HANDOVER_SITE_SOCKET) || offer_at(own);
}

void process_open_board(int interface)
{
    if (!owner) {
        owner = getpid();
        create_board(interface);
    }
    if (!handed_over && has_board_fd())
        handed_over = offer_board();
}
