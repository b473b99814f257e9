/* Preloaded, it has the kernel refuse what Linux 4.18 refuses an ordinary user: every later system
 * call, the seal against future writes (5.1), and binding a socket to a device (5.7). */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* An argument's lower half comes first on x86-64 and aarch64. */
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define REFUSE(number) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (number))

enum {
    FIRST_CALL_OF_LINUX_5 = 424,
    SEAL_FUTURE_WRITE = 0x10,
};

__attribute__((constructor)) static void install_filter(void)
{
    struct sock_filter steps[] = {
        LOAD(nr),
        SKIP_UNLESS(BPF_JGE, FIRST_CALL_OF_LINUX_5, 1),
        REFUSE(ENOSYS),

        SKIP_UNLESS(BPF_JEQ, SYS_fcntl, 5),
        LOAD(args[1]),
        SKIP_UNLESS(BPF_JEQ, F_ADD_SEALS, 3),
        LOAD(args[2]),
        SKIP_UNLESS(BPF_JSET, SEAL_FUTURE_WRITE, 1),
        REFUSE(EINVAL),

        LOAD(nr),
        SKIP_UNLESS(BPF_JEQ, SYS_setsockopt, 5),
        LOAD(args[1]),
        SKIP_UNLESS(BPF_JEQ, SOL_SOCKET, 3),
        LOAD(args[2]),
        SKIP_UNLESS(BPF_JEQ, SO_BINDTODEVICE, 1),
        REFUSE(EPERM),

        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
        abort();
}
