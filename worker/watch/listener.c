/* A peer can send descriptors that block whoever closes them, such as a socket that lingers or a
 * file on FUSE, and a connection holds those that were never read. So a thread closes them all.
 * While that is stuck no more connections are taken, and the boards already here are still read. */
#include "worker/watch/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/board/reader.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/host/proc.h"

#define SENDING_LIMIT SECONDS(10)
#define ACCEPT_PAUSE MILLISECONDS(100)

enum {
    MAX_CALLERS = 128, /* that have connected and sent nothing yet */
    MAX_USER_CALLERS = 32,
    ACCEPTS_AT_A_TIME = 64,
    MOST_IN_MESSAGE = 253, /* descriptors, by the kernel's limit */
    MOST_UNCLOSED = 256,
};

struct board_caller {
    int fd;
    struct ucred peer;
    int64_t since;
};

struct board_listener {
    int socket;
    bool own_user_only;
    struct board_caller callers[MAX_CALLERS]; /* oldest first */
    size_t count;
    int closer; /* a pipe to the thread, or -1 */
    int64_t paused_until;
    struct log_throttle complaints;
};

/* Returns its length, or 0 if the name does not fit. */
static socklen_t to_address(const char *name, struct sockaddr_un *address)
{
    size_t length = strlen(name);
    *address = (struct sockaddr_un){AF_UNIX};
    if (length >= sizeof address->sun_path)
        return 0;
    memcpy(address->sun_path, name, length);
    if (*name == '@')
        *address->sun_path = '\0';
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

bool listener_answers_at(const char *name)
{
    struct sockaddr_un address;
    socklen_t length = to_address(name, &address);
    int fd = new_socket();
    if (fd < 0)
        return false;
    bool answers = connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EAGAIN ||
                   errno == EPROTOTYPE;
    close(fd);
    return answers;
}

int listener_bind(const char *name, struct error *err)
{
    struct sockaddr_un address;
    struct stat file;
    socklen_t length = to_address(name, &address);
    if (*name != '@' && lstat(name, &file) == 0 && S_ISSOCK(file.st_mode) &&
        !listener_answers_at(name))
        unlink(name);
    errno = ENAMETOOLONG;
    int fd = length ? new_socket() : -1;
    mode_t mask = umask(0111);
    bool bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0;
    umask(mask);
    if (bound && listen(fd, INT_MAX) == 0)
        return fd;
    error_errno(err, "cannot listen at %s", name);
    if (fd >= 0)
        close(fd);
    return -1;
}

bool listener_names_board(const char *link)
{
    return streq(link, "/memfd:" BOARD_FILE_NAME " (deleted)");
}

bool listener_inspect(int fd, struct handed_board *handed)
{
    struct stat file;
    char name[32];
    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &file) < 0)
        return false;
    handed->file = file.st_ino;
    if ((handed->board = board_inspect(fd)))
        return true;
    bool other_layout = errno == EPROTO;
    snprintf(name, sizeof name, "fd/%d", fd);
    char *link = proc_read_link(getpid(), name);
    bool is_board = other_layout && listener_names_board(link);
    free(link);
    return is_board;
}

static void *keep_closing(void *arg)
{
    int queue = (int)(intptr_t)arg, fd;
    while (read(queue, &fd, sizeof fd) == sizeof fd)
        close(fd);
    close(queue);
    return NULL;
}

static int start_closer(void)
{
    int queue[2];
    pthread_t thread;
    if (pipe2(queue, O_CLOEXEC) < 0)
        return -1;
    if (pthread_create(&thread, NULL, keep_closing, (void *)(intptr_t)queue[0]) == 0) {
        pthread_detach(thread);
        fcntl(queue[1], F_SETFL, O_NONBLOCK);
        return queue[1];
    }
    close(queue[0]);
    close(queue[1]);
    return -1;
}

static void discard(const struct board_listener *listener, int fd)
{
    if (listener->closer < 0 || write(listener->closer, &fd, sizeof fd) != sizeof fd)
        close(fd);
}

static bool is_backed_up(const struct board_listener *listener)
{
    int bytes = 0;
    return listener->closer >= 0 && ioctl(listener->closer, FIONREAD, &bytes) == 0 &&
           bytes > MOST_UNCLOSED * (int)sizeof(int);
}

struct board_listener *listener_create(int socket, bool own_user_only)
{
    struct board_listener *listener = xcalloc(1, sizeof *listener);
    listener->socket = socket;
    listener->own_user_only = own_user_only;
    listener->closer = start_closer();
    return listener;
}

static void drop_caller(struct board_listener *listener, size_t index)
{
    struct board_caller *caller = &listener->callers[index];
    discard(listener, caller->fd);
    memmove(caller, caller + 1, (--listener->count - index) * sizeof *caller);
}

void listener_destroy(struct board_listener *listener)
{
    if (!listener)
        return;
    while (listener->count)
        drop_caller(listener, 0);
    discard(listener, listener->socket);
    if (listener->closer >= 0)
        close(listener->closer);
    free(listener);
}

/* 1 with a board, 0 if nothing has come yet, and -1 if nothing will. */
static int receive(struct board_listener *listener, const struct board_caller *caller,
                   struct handed_board *handed)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(MOST_IN_MESSAGE * sizeof(int))];
    } control;
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (recvmsg(caller->fd, &message, MSG_CMSG_CLOEXEC) < 0)
        return errno == EAGAIN ? 0 : -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return -1;
    int fds[MOST_IN_MESSAGE + 1];
    size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds;
    memcpy(fds, CMSG_DATA(header), count * sizeof *fds);
    *handed = (struct handed_board){caller->peer.pid, caller->peer.uid};
    bool taken = count == 1 && handed->pid > 0 && listener_inspect(fds[0], handed);
    for (size_t i = 0; i < count; i++)
        discard(listener, fds[i]);
    if (!taken)
        log_throttled(&listener->complaints, "a process of user %u is not watched: %s",
                      (unsigned)handed->user,
                      handed->pid > 0 ? "what it sent is no board"
                                      : "it is outside this worker's pid namespace");
    return taken ? 1 : -1;
}

/* A user who holds connections open loses only their own. */
static void make_room(struct board_listener *listener, uid_t user)
{
    size_t own = 0, oldest = 0;
    for (size_t i = listener->count; i-- > 0;)
        if (listener->callers[i].peer.uid == user) {
            own++;
            oldest = i;
        }
    if (own == MAX_USER_CALLERS || listener->count == MAX_CALLERS)
        drop_caller(listener, oldest);
}

/* True if it has taken a connection, which is then the last of the callers. */
static bool accept_caller(struct board_listener *listener, int64_t now)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    int fd = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno != EAGAIN)
        listener->paused_until = now + ACCEPT_PAUSE; /* or the loop would spin */
    if (fd < 0)
        return false;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0 ||
        (listener->own_user_only && peer.uid != geteuid())) {
        discard(listener, fd);
        return false;
    }
    make_room(listener, peer.uid);
    listener->callers[listener->count++] = (struct board_caller){fd, peer, now};
    return true;
}

static bool serve(struct board_listener *listener, size_t index, struct handed_board *handed,
                  int64_t now)
{
    if (is_backed_up(listener)) {
        listener->paused_until = now + ACCEPT_PAUSE;
        return false;
    }
    int result = receive(listener, &listener->callers[index], handed);
    if (result != 0 || now - listener->callers[index].since > SENDING_LIMIT)
        drop_caller(listener, index);
    return result > 0;
}

bool listener_next(struct board_listener *listener, struct handed_board *handed, int64_t now)
{
    for (size_t i = listener->count; i-- > 0 && now >= listener->paused_until;)
        if (serve(listener, i, handed, now))
            return true;
    for (int i = 0;
         i < ACCEPTS_AT_A_TIME && now >= listener->paused_until && accept_caller(listener, now);
         i++)
        if (serve(listener, listener->count - 1, handed, now))
            return true;
    return false;
}

void listener_watch(const struct board_listener *listener, struct pollset *pollset, int64_t now)
{
    if (now < listener->paused_until)
        return;
    pollset_add(pollset, listener->socket, POLLIN);
    for (size_t i = 0; i < listener->count; i++)
        pollset_add(pollset, listener->callers[i].fd, POLLIN);
}
