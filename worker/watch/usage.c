/* CPU time is no sign of work, because CUDA and NCCL spin while they wait.
 *
 * The kernel counts the bytes of read and write, and not those of send and recv, which NCCL uses on
 * its sockets. That covers every kind of file system, but also a loop that polls a pipe, which is
 * told apart by how little each call moves. Mapped files show only as traffic to the disk. */
#include "worker/watch/usage.h"

#include <stdlib.h>

#include "proto/util/clock.h"
#include "worker/host/attribute.h"

#define SAMPLE_PERIOD MILLISECONDS(700)
#define WORK_PAUSE SECONDS(3) /* as between a checkpoint's files */

enum {
    LEAST_BYTES_A_SECOND = 1000000,
    LEAST_BYTES_A_CALL = 256,
};

static bool is_compiler(pid_t pid, const struct proc_stat *stat)
{
    static const char *const names[] = {"cc1",    "cc1plus",  "lto1",   "as",        "ld",
                                        "ld.bfd", "ld.gold",  "ld.lld", "nvcc",      "cicc",
                                        "ptxas",  "cudafe++", "nvlink", "fatbinary", NULL};
    if (name_index(names, stat->name) >= 0 || starts_with(stat->name, "clang"))
        return true;
    /* PyTorch compiles Triton's kernels in a pool of Python processes. */
    struct buf line = {0};
    bool in_pool = proc_read_file(pid, "cmdline", &line) &&
                   memmem(line.data, line.length, "/compile_worker/", strlen("/compile_worker/"));
    buf_free(&line);
    return in_pool;
}

static void add_process(struct usage_totals *totals, pid_t pid, bool is_descendant)
{
    struct buf io = {0};
    struct proc_stat stat;
    if (proc_read_file(pid, "io", &io)) {
        totals->characters[0] += proc_number(&io, "rchar:");
        totals->characters[1] += proc_number(&io, "wchar:");
        totals->calls[0] += proc_number(&io, "syscr:");
        totals->calls[1] += proc_number(&io, "syscw:");
        totals->storage += proc_number(&io, "\nread_bytes:") + proc_number(&io, "\nwrite_bytes:");
    }
    buf_free(&io);
    if (is_descendant && proc_read_stat(pid, &stat) && is_compiler(pid, &stat))
        totals->compiler_time += stat.cpu_time;
}

static bool shows_work(const struct usage_totals *before, const struct usage_totals *after,
                       int64_t time)
{
    int64_t bytes = 0;
    for (int way = 0; way < 2; way++) {
        int64_t moved = after->characters[way] - before->characters[way];
        if (moved > 0 && moved / LEAST_BYTES_A_CALL >= after->calls[way] - before->calls[way])
            bytes += moved;
    }
    bytes = MAX_OF(bytes, after->storage - before->storage);
    /* The sum falls when a compiler ends. An idle pool wakes for a tick now and then. */
    return (double)bytes >= LEAST_BYTES_A_SECOND * to_seconds(time) ||
           llabs(after->compiler_time - before->compiler_time) >= time / 20;
}

void usage_sample(struct process_usage *usage, pid_t pid, struct process_tree *tree, int64_t now)
{
    struct proc_stat stat;
    if (usage->pid != pid)
        *usage = (struct process_usage){pid};
    int64_t time = now - usage->sampled_at;
    if ((usage->sampled_at && time < SAMPLE_PERIOD) || !proc_read_stat(pid, &stat))
        return;

    struct usage_totals totals = {0};
    size_t count;
    process_tree_refresh(tree, SAMPLE_PERIOD / 2, now);
    struct tree_entry *family = process_tree_family(tree, pid, &count);
    add_process(&totals, pid, false);
    for (size_t i = 1; i < count; i++)
        add_process(&totals, family[i].pid, true);
    free(family);

    if (usage->sampled_at) {
        usage->has_share = true;
        usage->cpu_share = (double)(stat.cpu_time - usage->cpu_time) / (double)time;
        if (shows_work(&usage->totals, &totals, time))
            usage->worked_at = now;
    }
    usage->sampled_at = now;
    usage->cpu_time = stat.cpu_time;
    usage->totals = totals;
}

bool usage_is_working(const struct process_usage *usage, int64_t now)
{
    return usage->worked_at && now - usage->worked_at < WORK_PAUSE;
}

static const char *state_in_words(char state)
{
    switch (state) {
    case 'R':
        return "is running";
    case 'D':
        return "is in an uninterruptible wait";
    case 'T':
        return "is stopped by a signal";
    case 't':
        return "is stopped by a debugger";
    case 'Z':
        return "has lost its main thread";
    default:
        return "is asleep";
    }
}

char *usage_describe(const struct process_usage *usage, pid_t pid)
{
    struct proc_stat stat;
    struct buf text = {0};
    char place[ATTRIBUTE_SIZE];
    if (!proc_read_stat(pid, &stat))
        return NULL;
    buf_puts(&text, state_in_words(stat.state));
    attribute_read(place, "/proc/%d/wchan", (int)pid);
    if ((stat.state == 'S' || stat.state == 'D') && *place && !streq(place, "0"))
        buf_printf(&text, " in %s", place);
    if (usage->has_share && !proc_is_stopped(&stat))
        buf_printf(&text, ", using %.0f%% of a CPU", 100 * usage->cpu_share);
    return buf_take(&text);
}
