/* Linked into a copy of pgworker with the linker's --wrap, to show that the probes can fail. The
 * variable PGSTORE_BREAK names the part of the layer that then stops working. A seam that is
 * renamed fails the link, and one whose type changes fails the compilation. */
#include <stdlib.h>

#include "worker/pg/group.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
__typeof__(channel_follow) __wrap_channel_follow, __real_channel_follow;
__typeof__(group_channel) __wrap_group_channel, __real_group_channel;
__typeof__(work_wait) __wrap_work_wait, __real_work_wait;
__typeof__(future_wait) __wrap_future_wait, __real_future_wait;
__typeof__(channel_supervise) __wrap_channel_supervise, __real_channel_supervise;

static bool broken(const char *part)
{
    return streq(getenv("PGSTORE_BREAK"), part);
}

struct stream *__wrap_channel_follow(struct channel *channel, struct stream *stream,
                                     struct error *err)
{
    if (broken("no-input-fence") && channel->stream)
        return channel->stream;
    struct stream *own = __real_channel_follow(channel, stream, err);
    return own && broken("caller-stream") ? stream : own;
}

struct channel *__wrap_group_channel(struct group *group, const struct collective *call,
                                     struct error *err)
{
    struct group *world = pg_world(group->pg);
    bool shares = broken("shared-cache") && group_size(group) == group_size(world);

    return __real_group_channel(shares ? world : group, call, err);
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
bool __wrap_channel_supervise(struct channel *channel)
{
    if (broken("no-watchdog") && !channel->options->blocking_wait)
        return false;
    return __real_channel_supervise(channel);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
