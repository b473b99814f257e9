#include "worker/host/resources.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Containers are granted CAP_IPC_LOCK in place of a higher limit. A full root has it too, but there
 * the limit is still what the host's ordinary users get. */
static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) &&
           !(sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

void resources_describe(cJSON *row)
{
    struct rlimit locked;
    struct statvfs shared;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY &&
        !may_lock_any_amount())
        json_add_number(row, "memlock", (double)locked.rlim_cur);
    /* A tmpfs without a size has no blocks. */
    if (statvfs("/dev/shm", &shared) == 0 && shared.f_blocks) {
        json_add_number(row, "shm_free", (double)shared.f_bavail * (double)shared.f_frsize);
        json_add_number(row, "shm_size", (double)shared.f_blocks * (double)shared.f_frsize);
    }
}
