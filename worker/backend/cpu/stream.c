#include "worker/backend/cpu/stream.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "proto/util/clock.h"
#include "proto/util/condition.h"
#include "worker/backend/thread.h"

struct stream {
    LIST_ENTRY(stream) link;
    pthread_t thread;
    pthread_cond_t has_work;
    struct stream_job *first, **end; /* the first stays queued while it runs */
    bool high_priority, closing;
};

/* One recording of an event. It outlives the event if a stream still needs it. */
struct event_mark {
    unsigned holders;
    int64_t reached_at; /* 0 until then */
};

struct event {
    bool timed;
    struct event_mark *latest;
};

struct mark_job {
    struct stream_job job;
    struct event_mark *mark;
};

/* One lock guards all streams, events and marks: none is held for more than a few stores. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A mark was reached, or a stream ran dry. */
static pthread_cond_t advanced;
static uint64_t advances;
static LIST_HEAD(, stream) streams;

__attribute__((constructor)) static void init_advanced(void)
{
    condition_init(&advanced);
}

static void announce_advance(void)
{
    advances++;
    pthread_cond_broadcast(&advanced);
}

static void *run_stream(void *arg)
{
    struct stream *stream = arg;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->closing) {
        struct stream_job *job = stream->first;
        if (!job) {
            pthread_cond_wait(&stream->has_work, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        job->run(job);
        pthread_mutex_lock(&lock);
        stream->first = job->next;
        free(job);
        if (!stream->first) {
            stream->end = &stream->first;
            announce_advance();
        }
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void append(struct stream *stream, struct stream_job *job)
{
    job->next = NULL;
    *stream->end = job;
    stream->end = &job->next;
}

void cpu_stream_submit(struct stream *stream, struct stream_job *job)
{
    pthread_mutex_lock(&lock);
    append(stream, job);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&stream->has_work);
}

static void drop_mark(struct event_mark *mark)
{
    if (mark && --mark->holders == 0)
        free(mark);
}

static void reach_mark(struct stream_job *job)
{
    struct event_mark *mark = ((struct mark_job *)job)->mark;
    pthread_mutex_lock(&lock);
    mark->reached_at = clock_now();
    drop_mark(mark);
    announce_advance();
    pthread_mutex_unlock(&lock);
}

static void await_and_drop(struct event_mark *mark)
{
    while (!mark->reached_at)
        pthread_cond_wait(&advanced, &lock);
    drop_mark(mark);
}

static void await_mark(struct stream_job *job)
{
    pthread_mutex_lock(&lock);
    await_and_drop(((struct mark_job *)job)->mark);
    pthread_mutex_unlock(&lock);
}

static void append_mark_job(struct stream *stream, void (*run)(struct stream_job *),
                            struct event_mark *mark)
{
    struct mark_job *job = xcalloc(1, sizeof *job);
    *job = (struct mark_job){.job.run = run, .mark = mark};
    mark->holders++;
    append(stream, &job->job);
    pthread_cond_signal(&stream->has_work);
}

/* The caller holds the mark. An idle stream is there already, and its thread sleeps on. */
static struct event_mark *mark_end_of(struct stream *stream)
{
    struct event_mark *mark = xcalloc(1, sizeof *mark);
    mark->holders = 1;
    if (stream->first)
        append_mark_job(stream, reach_mark, mark);
    else
        mark->reached_at = clock_now();
    return mark;
}

int cpu_synchronize(struct error *err)
{
    struct event_mark **marks = NULL;
    size_t count = 0;
    struct stream *stream;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(stream, &streams, link)
        *ARRAY_PUSH(marks, count) = mark_end_of(stream);
    for (size_t i = 0; i < count; i++)
        await_and_drop(marks[i]);
    pthread_mutex_unlock(&lock);
    free(marks);
    return 0;
}

struct stream *cpu_stream_create(bool high_priority, struct error *err)
{
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->high_priority = high_priority;
    stream->end = &stream->first;
    pthread_cond_init(&stream->has_work, NULL);
    if (thread_start(&stream->thread, run_stream, stream, "a stream", err) < 0) {
        free(stream);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&streams, stream, link);
    pthread_mutex_unlock(&lock);
    return stream;
}

void cpu_stream_destroy(struct stream *stream)
{
    if (!stream)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(stream, link);
    stream->closing = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);
    pthread_cond_destroy(&stream->has_work);
    free(stream);
}

int cpu_stream_priority(struct stream *stream)
{
    return stream->high_priority ? -1 : 0;
}

int cpu_stream_wait(struct stream *stream, struct event *event, struct error *err)
{
    pthread_mutex_lock(&lock);
    if (event->latest && !event->latest->reached_at)
        append_mark_job(stream, await_mark, event->latest);
    pthread_mutex_unlock(&lock);
    return 0;
}

enum readiness cpu_stream_query(struct stream *stream, struct error *err)
{
    pthread_mutex_lock(&lock);
    bool busy = stream->first;
    pthread_mutex_unlock(&lock);
    return busy ? READY_NOT_YET : READY;
}

int cpu_stream_synchronize(struct stream *stream, struct error *err)
{
    pthread_mutex_lock(&lock);
    while (stream->first)
        pthread_cond_wait(&advanced, &lock);
    pthread_mutex_unlock(&lock);
    return 0;
}

struct event *cpu_event_create(bool timed, struct error *err)
{
    struct event *event = xcalloc(1, sizeof *event);
    event->timed = timed;
    return event;
}

void cpu_event_destroy(struct event *event)
{
    if (!event)
        return;
    pthread_mutex_lock(&lock);
    drop_mark(event->latest);
    pthread_mutex_unlock(&lock);
    free(event);
}

int cpu_event_record(struct event *event, struct stream *stream, struct error *err)
{
    pthread_mutex_lock(&lock);
    drop_mark(event->latest);
    event->latest = mark_end_of(stream);
    pthread_mutex_unlock(&lock);
    return 0;
}

enum readiness cpu_event_query(struct event *event, struct error *err)
{
    pthread_mutex_lock(&lock);
    bool pending = event->latest && !event->latest->reached_at;
    pthread_mutex_unlock(&lock);
    return pending ? READY_NOT_YET : READY;
}

int cpu_event_elapsed(struct event *start, struct event *end, int64_t *elapsed, struct error *err)
{
    if (!start->timed || !end->timed)
        return error_set(err, "the event was created without timing");
    pthread_mutex_lock(&lock);
    int64_t from = start->latest ? start->latest->reached_at : 0;
    int64_t to = end->latest ? end->latest->reached_at : 0;
    pthread_mutex_unlock(&lock);
    if (!from || !to)
        return error_set(err, "the event has not completed");
    *elapsed = to - from;
    return 0;
}

void cpu_pause(void)
{
    /* An advance between the caller's query and this call must not be slept through. */
    static _Thread_local uint64_t seen;

    pthread_mutex_lock(&lock);
    if (seen == advances)
        condition_wait_until(&advanced, &lock, clock_now() + MILLISECONDS(1));
    seen = advances;
    pthread_mutex_unlock(&lock);
}
