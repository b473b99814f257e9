#include "worker/host/resources.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/plan/ranks.h"

enum {
    MAX_CPUS = 8192
};

static bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

/* CAP_IPC_LOCK counts only in the machine's first user namespace, so the kernel is asked, by the
 * test that it also puts RDMA buffers to. No page is touched. */
static bool may_lock_more_than(rlim_t limit)
{
    size_t size = (size_t)limit + (size_t)sysconf(_SC_PAGESIZE);
    void *range = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return false;
    bool locked = mlock2(range, size, MLOCK_ONFAULT) == 0;
    munmap(range, size);
    return locked;
}

/* The kernel cuts a mask down to the cpuset, so asking for every CPU shows the allocation. */
static void describe_cpus(cJSON *row)
{
    cpu_set_t own[MAX_CPUS / CPU_SETSIZE], allocated[COUNT_OF(own)];
    struct ranks cpus = {0};
    struct buf list = {0};
    if (sched_getaffinity(0, sizeof own, own) < 0)
        return;
    memset(allocated, 0xff, sizeof allocated);
    sched_setaffinity(0, sizeof allocated, allocated);
    sched_getaffinity(0, sizeof allocated, allocated);
    sched_setaffinity(0, sizeof own, own);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof own, own))
            ranks_add(&cpus, cpu);
    ranks_format(&list, &cpus);
    json_add_text(row, "cpu_list", buf_text(&list));
    json_add_integer(row, "cpus", (int64_t)cpus.count);
    json_add_integer(row, "cpus_allocated", CPU_COUNT_S(sizeof allocated, allocated));
    json_add_integer(row, "cpus_online", sysconf(_SC_NPROCESSORS_ONLN));
    buf_free(&list);
    ranks_free(&cpus);
}

void resources_describe(cJSON *row)
{
    struct rlimit locked, files;
    struct statvfs shared;
    describe_cpus(row);
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY) {
        json_add_number(row, "memlock", (double)locked.rlim_cur);
        json_add_flag(row, "memlock_exempt",
                      has_capability(CAP_IPC_LOCK) && may_lock_more_than(locked.rlim_cur));
        json_add_flag(row, "privileged", has_capability(CAP_SYS_ADMIN));
    }
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        json_add_number(row, "nofile_soft", (double)files.rlim_cur);
        json_add_number(row, "nofile_hard", (double)files.rlim_max);
    }
    /* A tmpfs without a size has no blocks. */
    if (statvfs("/dev/shm", &shared) == 0 && shared.f_blocks) {
        json_add_number(row, "shm_free", (double)shared.f_bavail * (double)shared.f_frsize);
        json_add_number(row, "shm_size", (double)shared.f_blocks * (double)shared.f_frsize);
    }
}
