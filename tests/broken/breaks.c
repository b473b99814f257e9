/* Linked into a copy of pgworker with the linker's --wrap, to show that the probes can fail. The
 * variable PGSTORE_BREAK names the part of the layer that then stops working. A seam that is
 * renamed fails the link, and one whose type changes fails the compilation. */
#include <stdlib.h>

#include "worker/pg/group.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
__typeof__(communicator_follow) __wrap_communicator_follow, __real_communicator_follow;
__typeof__(group_communicator) __wrap_group_communicator, __real_group_communicator;
__typeof__(work_wait) __wrap_work_wait, __real_work_wait;
__typeof__(future_wait) __wrap_future_wait, __real_future_wait;
__typeof__(communicator_supervise) __wrap_communicator_supervise, __real_communicator_supervise;

static bool broken(const char *part)
{
    return streq(getenv("PGSTORE_BREAK"), part);
}

struct stream *__wrap_communicator_follow(struct communicator *communicator, struct stream *stream,
                                          struct error *err)
{
    if (broken("no-input-fence") && communicator->stream)
        return communicator->stream;
    struct stream *own = __real_communicator_follow(communicator, stream, err);
    return own && broken("caller-stream") ? stream : own;
}

struct communicator *__wrap_group_communicator(struct group *group, const struct collective *call,
                                               struct error *err)
{
    struct group *world = pg_world(group->pg);
    bool shares = broken("shared-cache") && group_size(group) == group_size(world);

    return __real_group_communicator(shares ? world : group, call, err);
}

int __wrap_work_wait(struct work *work, struct stream *stream, struct error *err)
{
    if (broken("idle-wait"))
        return 0;
    work->blocking |= broken("always-blocking");
    return __real_work_wait(work, stream, err);
}

int __wrap_future_wait(struct future *future, struct stream *stream, struct error *err)
{
    return broken("idle-future") ? 0 : __real_future_wait(future, stream, err);
}

/* Only the watchdog supervises a default group before its shutdown. */
bool __wrap_communicator_supervise(struct communicator *communicator)
{
    if (broken("no-watchdog") && !communicator->options->blocking_wait)
        return false;
    return __real_communicator_supervise(communicator);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
