#include "worker/plugin/release.h"

#include <stdlib.h>
#include <sys/statvfs.h>

#include "proto/util/base.h"
#include "worker/plugin/process.h"

#define EVENTS_VARIABLE "PGSTORE_WATCH_EVENTS"

enum {
    POOL_BYTES = 36 << 20,
    USUAL_LOCAL_RANKS = 8,
    /* The job needs room for its own use of /dev/shm too. */
    ROOM_FACTOR = 2,
};

struct release_traits release_traits(int interface, int version)
{
    bool before_2_31 = version < 23100;
    return (struct release_traits){
        .needs_pool = before_2_31,
        .transfers_fail = interface < 5,
        .hides_broadcasts = interface == 5 &&
                            (version == 0 || (version >= 22900 && version < 23207)) &&
                            process_variable_number("NCCL_ALLGATHERV_ENABLE") != 0,
        .miscounts_self = before_2_31,
        .miscounts_mixing = before_2_31,
    };
}

static int local_ranks(void)
{
    static const char *const variables[] = {
        "LOCAL_WORLD_SIZE",          "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
        "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE",
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        int ranks = process_variable_number(variables[i]);
        if (ranks > 0)
            return ranks;
    }
    return USUAL_LOCAL_RANKS;
}

/* A tmpfs without a limit has a size of 0. */
static bool has_room_for(double bytes)
{
    struct statvfs shm;
    return statvfs("/dev/shm", &shm) == 0 && !(shm.f_flag & ST_RDONLY) &&
           (shm.f_blocks == 0 || (double)shm.f_bavail * (double)shm.f_frsize >= bytes);
}

bool release_allows_kernel_events(const struct release_traits *traits, int unused_communicators)
{
    const char *choice = getenv(EVENTS_VARIABLE);
    if (streq(choice, "kernels") || streq(choice, "calls"))
        return streq(choice, "kernels");
    if (traits->transfers_fail)
        return false;
    return !traits->needs_pool ||
           has_room_for((double)ROOM_FACTOR * POOL_BYTES * local_ranks() * unused_communicators);
}
