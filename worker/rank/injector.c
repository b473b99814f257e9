#include "worker/rank/injector.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"

static void flip(const struct injector *injector, const void *memory, struct stream *stream)
{
    struct error err;
    if (injector->context->backend->flip_bit((void *)memory, injector->bit, stream, &err) < 0)
        log_warn("cannot inject the fault: %s", err.text);
}

static void occupy(const struct injector *injector, int64_t duration, struct stream *stream)
{
    struct error err;
    if (injector->context->backend->spin(duration, stream, &err) < 0)
        log_warn("cannot inject the fault: %s", err.text);
}

/* In place the flipped bit is part of the output, and flipping it back would undo the fault. */
static bool is_in_output(const struct injector *injector, const struct collective *call)
{
    bool gathers = call->op == OP_ALL_GATHER || call->op == OP_GATHER;
    size_t shares = gathers ? (size_t)injector->context->size : 1;
    uintptr_t offset = (uintptr_t)call->send + injector->bit / 8 - (uintptr_t)call->recv;
    return offset < shares * call->count * data_type_size(call->type);
}

/* No sum may round the change away. Data of a wide type is never 0, so its sign will do; in a
 * narrow one it takes the top of the exponent. */
static void corrupt(struct injector *injector, struct collective *call, struct stream *stream)
{
    if (!call->send || !call->count || call->op == OP_RECV)
        return;
    size_t element = (size_t)injector->calls * 7919 % call->count;
    size_t width = 8 * data_type_size(call->type);
    injector->bit = element * width + (width >= 32 ? width - 1 : width - 2);
    flip(injector, call->send, stream);
    injector->flipped = !is_in_output(injector, call);
}

static void skip(struct injector *injector, struct collective *call, struct stream *stream)
{
    for (;;)
        clock_sleep(SECONDS(3600));
}

/* Both changes stay within the buffers. A count of 1 cannot shrink, so there the
 * operation changes. */
static void mismatch(struct injector *injector, struct collective *call, struct stream *stream)
{
    if (call->count > 1) {
        call->count /= 2;
    } else if (call->send && call->recv) {
        call->op = call->op == OP_BROADCAST ? OP_ALL_REDUCE : OP_BROADCAST;
        call->root = 0;
    }
}

static void delay(struct injector *injector, struct collective *call, struct stream *stream)
{
    occupy(injector, injector->fault.delay, stream);
}

static void crash(struct injector *injector, struct collective *call, struct stream *stream)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static void block_stream(const struct injector *injector, struct stream *stream)
{
    occupy(injector, 2 * injector->context->timeout, stream);
}

/* The rank enters the call like its peers, and the call never ends on the device. Connecting waits
 * for the device, so the first call is enqueued first, or it would look like a slow start. */
static void hang(struct injector *injector, struct collective *call, struct stream *stream)
{
    injector->blocks_after = injector->calls == 1;
    if (!injector->blocks_after)
        block_stream(injector, stream);
}

static void (*const effects[])(struct injector *, struct collective *, struct stream *) = {
    [FAULT_CORRUPT] = corrupt, [FAULT_SKIP] = skip,   [FAULT_MISMATCH] = mismatch,
    [FAULT_DELAY] = delay,     [FAULT_CRASH] = crash, [FAULT_HANG_UNLESS] = hang,
};

/* Counts a call. */
static bool is_due(struct injector *injector)
{
    const struct fault *fault = &injector->fault;
    int64_t since_first = ++injector->calls - fault->call;
    if (since_first < 0 || since_first % fault->every != 0 || injector->injected >= fault->times)
        return false;
    injector->injected++;
    return true;
}

static void before_call(void *arg, struct collective *call, struct stream *stream)
{
    struct injector *injector = arg;
    if (is_due(injector))
        effects[injector->fault.kind](injector, call, stream);
}

/* It flips the lowest bit of an element, which any tolerance would hide. */
static void after_output(void *arg, struct device_output output, struct stream *stream)
{
    struct injector *injector = arg;
    enum fault_kind kind = injector->fault.kind;
    bool applies = kind == FAULT_SLOW_GPU ||
                   output.kind == (kind == FAULT_BAD_WORD ? OUTPUT_PATTERN : OUTPUT_PRODUCT);
    if (!applies || !is_due(injector))
        return;
    if (kind == FAULT_SLOW_GPU) {
        occupy(injector, injector->fault.delay, stream);
        return;
    }
    size_t place = kind == FAULT_WRONG_PRODUCT ? (size_t)injector->calls : 1;
    injector->bit = place * 7919 % (output.bytes / 4) * 32;
    flip(injector, output.memory, stream);
}

static void after_call(void *arg, const struct collective *call, struct stream *stream)
{
    struct injector *injector = arg;
    /* A flipped bit corrupts one call, not every later one that sends the same buffer. */
    if (injector->flipped)
        flip(injector, call->send, stream);
    if (injector->blocks_after)
        block_stream(injector, stream);
    injector->flipped = injector->blocks_after = false;
}

static void slow_start(void *arg)
{
    struct injector *injector = arg;
    if (injector->injected++ == 0)
        clock_sleep(injector->fault.delay);
}

static bool has_setting(const char *setting)
{
    size_t length = strcspn(setting, "=");
    char *name = xstrndup(setting, length);
    const char *value = getenv(name);
    free(name);
    return value && (!setting[length] || streq(value, setting + length + 1));
}

void injector_arm(struct injector *injector, const char *probe, int index,
                  struct probe_context *context, struct pg_config *config)
{
    const struct fault *fault = &injector->fault;
    if ((fault->rank >= 0 && fault->rank != context->world_rank) ||
        (fault->local >= 0 && fault->local != index) ||
        (fault->probe && !streq(fault->probe, probe)) ||
        (*fault->condition && !has_setting(fault->condition)) ||
        (fault->kind == FAULT_HANG_UNLESS && has_setting(fault->workaround)))
        return;
    injector->context = context;
    if (fault->kind >= FAULT_WRONG_PRODUCT) {
        injector->output_hook = (struct output_hook){injector, after_output};
        context->output_hook = &injector->output_hook;
        return;
    }
    if (fault->kind == FAULT_SLOW_START)
        injector->hooks = (struct pg_hooks){injector, .before_connect = slow_start};
    else
        injector->hooks = (struct pg_hooks){injector, .before = before_call, .after = after_call};
    config->hooks = &injector->hooks;
}
