#include "worker/backend/cuda/trace.h"

#ifdef HAVE_CUPTI

#include <cuda_runtime_api.h>
#include <cupti.h>
#include <pthread.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "worker/backend/cuda/toolkit.h"
#include "worker/backend/symbols.h"

#define SYMBOL(name) "cupti" #name, offsetof(struct cupti, name)

enum {
    BUFFER_BYTES = 4 << 20,
    MAX_BUFFERS = 64, /* past this, records are dropped and the trace fails */
};

static struct cupti {
    __typeof__(cuptiActivityRegisterCallbacks) *ActivityRegisterCallbacks;
    __typeof__(cuptiActivityEnable) *ActivityEnable;
    __typeof__(cuptiActivityDisable) *ActivityDisable;
    __typeof__(cuptiActivityFlushAll) *ActivityFlushAll;
    __typeof__(cuptiActivityGetNextRecord) *ActivityGetNextRecord;
    __typeof__(cuptiActivityGetNumDroppedRecords) *ActivityGetNumDroppedRecords;
    __typeof__(cuptiGetCallbackName) *GetCallbackName;
    __typeof__(cuptiGetResultString) *GetResultString;
    __typeof__(cuptiGetTimestamp) *GetTimestamp;
    bool loaded;
} cupti;

static const struct symbol symbols[] = {
    {SYMBOL(ActivityRegisterCallbacks)},
    {SYMBOL(ActivityEnable)},
    {SYMBOL(ActivityDisable)},
    {SYMBOL(ActivityFlushAll)},
    {SYMBOL(ActivityGetNextRecord)},
    {SYMBOL(ActivityGetNumDroppedRecords)},
    {SYMBOL(GetCallbackName)},
    {SYMBOL(GetResultString)},
    {SYMBOL(GetTimestamp)},
};

/* The plain kernel kind would run kernels one at a time, which can deadlock NCCL. */
static const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                           CUPTI_ACTIVITY_KIND_RUNTIME};

/* CUPTI fills these on any thread. They are read only when the trace stops. */
static struct {
    pthread_mutex_t lock;
    int lent;
    struct filled {
        uint8_t *bytes;
        size_t length;
    } filled[MAX_BUFFERS];
    int filled_count;
} buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int check(CUptiResult result, const char *what, struct error *err)
{
    const char *meaning = "an unknown error";

    if (result == CUPTI_SUCCESS)
        return 0;
    cupti.GetResultString(result, &meaning);
    return error_set(err, "CUPTI cannot %s: %s", what, meaning);
}

static void CUPTIAPI lend_buffer(uint8_t **bytes, size_t *size, size_t *max_records)
{
    pthread_mutex_lock(&buffers.lock);
    bool allowed = buffers.lent < MAX_BUFFERS;
    buffers.lent += allowed;
    pthread_mutex_unlock(&buffers.lock);

    *bytes = allowed ? xcalloc(1, BUFFER_BYTES) : NULL;
    *size = allowed ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *bytes, size_t size,
                                 size_t length)
{
    pthread_mutex_lock(&buffers.lock);
    if (bytes)
        buffers.filled[buffers.filled_count++] = (struct filled){bytes, length};
    pthread_mutex_unlock(&buffers.lock);
}

static bool next_buffer(struct filled *buffer)
{
    pthread_mutex_lock(&buffers.lock);
    bool any = buffers.filled_count > 0;
    if (any) {
        *buffer = buffers.filled[0];
        memmove(buffers.filled, buffers.filled + 1, --buffers.filled_count * sizeof *buffer);
        buffers.lent--;
    }
    pthread_mutex_unlock(&buffers.lock);
    return any;
}

static void disable_kinds(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        cupti.ActivityDisable(kinds[i]);
}

static int attach(void *handle, struct error *err)
{
    static const struct symbol_table table = {"CUPTI", symbols, COUNT_OF(symbols)};
    if (symbols_bind(handle, &table, &cupti, err) < 0 ||
        check(cupti.ActivityRegisterCallbacks(lend_buffer, take_buffer), "attach", err) < 0)
        return -1;
    cupti.loaded = true;
    return 0;
}

static int start(struct error *err)
{
    static const struct toolkit_library library = {"CUPTI", "libcupti.so", "PGSTORE_CUPTI", attach};
    if (!cupti.loaded && toolkit_load(&library, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (check(cupti.ActivityEnable(kinds[i]), "start tracing", err) < 0) {
            disable_kinds();
            return -1;
        }
    return 0;
}

/* "_Z12pgstore_spinl" is pgstore_spin. Nested names stay mangled. */
static void name_kernel(const char *symbol, char *name, size_t size)
{
    char *plain = NULL;
    size_t length =
        starts_with(symbol, "_Z") ? strtoul(symbol + 2 + (symbol[2] == 'L'), &plain, 10) : 0;

    text_copy(name, length ? MIN_OF(size, length + 1) : size, length ? plain : symbol);
}

/* "cudaEventRecord_v3020" is cudaEventRecord, and so is its twin for per-thread streams. */
static void name_call(CUpti_CallbackId id, char *name, size_t size)
{
    const char *versioned = "unknown";

    cupti.GetCallbackName(CUPTI_CB_DOMAIN_RUNTIME_API, id, &versioned);
    text_copy(name, MIN_OF(size, strcspn(versioned + 2, "_") + 3), versioned);
}

/* False for what is of no interest, or had not ended. `name` then holds the record's. */
static bool translate(const CUpti_Activity *activity, struct trace_record *record, char *name,
                      size_t size)
{
    uint64_t start = 0;
    uint64_t end = 0;

    record->is_kernel = activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    if (record->is_kernel) {
        /* Later versions of this record only add fields. */
        const CUpti_ActivityKernel4 *kernel = (const void *)activity;
        name_kernel(kernel->name ? kernel->name : "unknown", name, size);
        record->lane = kernel->streamId;
        start = kernel->start;
        end = kernel->end;
    } else if (activity->kind == CUPTI_ACTIVITY_KIND_RUNTIME) {
        const CUpti_ActivityAPI *call = (const void *)activity;
        name_call(call->cbid, name, size);
        record->lane = call->threadId;
        start = call->start;
        end = call->end;
    }
    record->name = name;
    record->start = (int64_t)start;
    record->elapsed = (int64_t)(end - start);
    return start != 0 && end >= start;
}

static int stop(void (*each)(void *arg, const struct trace_record *record), void *arg,
                struct error *err)
{
    uint64_t now = 0;
    size_t dropped = 0;
    struct filled buffer;

    disable_kinds();
    CUptiResult flushed = cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    cupti.ActivityGetNumDroppedRecords(NULL, 0, &dropped);
    cupti.GetTimestamp(&now);
    int64_t to_wall = clock_wall() - (int64_t)now;

    while (next_buffer(&buffer)) {
        CUpti_Activity *activity = NULL;
        while (cupti.ActivityGetNextRecord(buffer.bytes, buffer.length, &activity) ==
               CUPTI_SUCCESS) {
            struct trace_record record;
            char name[256];
            if (!translate(activity, &record, name, sizeof name))
                continue;
            record.start += to_wall;
            each(arg, &record);
        }
        free(buffer.bytes);
    }
    if (dropped)
        return error_set(err, "CUPTI dropped %zu records; trace a shorter time", dropped);
    return check(flushed, "deliver its records", err);
}

const struct trace_ops cuda_tracer = {.start = start, .stop = stop};

#else

static int refuse(struct error *err)
{
    return error_set(err, "this pgworker was built without CUPTI's headers");
}

const struct trace_ops cuda_tracer = {.start = refuse};

#endif
