#include "worker/agent/counter_reader.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "worker/host/port_counters.h"
#include "worker/host/tcp_counters.h"

#define READING_LIMIT MILLISECONDS(500)

struct counter_reader {
    /* While it is busy, these are the thread's. */
    struct port_counters *ports; /* NULL if they are yet to be found */
    cJSON *port_rises;

    pthread_t thread;
    int done; /* an eventfd */
    bool busy;
    atomic_int owners; /* the agent, and a thread that is reading. The last to leave frees it */
    int64_t busy_since;
    bool restart_due, reading_due;

    int64_t answer_by; /* INT64_MAX without a request */
    struct tcp_totals tcp;
    cJSON *rises; /* for the next answer */
};

struct counter_reader *counter_reader_create(void)
{
    struct counter_reader *reader = xcalloc(1, sizeof *reader);
    reader->port_rises = json_array();
    reader->done = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    reader->owners = 1;
    reader->answer_by = INT64_MAX;
    reader->rises = json_array();
    return reader;
}

static void release(struct counter_reader *reader)
{
    if (--reader->owners > 0)
        return;
    port_counters_destroy(reader->ports);
    cJSON_Delete(reader->port_rises);
    cJSON_Delete(reader->rises);
    close(reader->done);
    free(reader);
}

void counter_reader_destroy(struct counter_reader *reader)
{
    if (reader->busy)
        pthread_detach(reader->thread);
    release(reader);
}

static void *read_ports(void *arg)
{
    struct counter_reader *reader = arg;
    if (reader->ports)
        port_counters_take_rises(reader->ports, reader->port_rises);
    else
        reader->ports = port_counters_create();
    eventfd_write(reader->done, 1);
    release(reader);
    return NULL;
}

static void collect_reading(struct counter_reader *reader)
{
    eventfd_t count;
    if (!reader->busy || eventfd_read(reader->done, &count) < 0)
        return;
    pthread_join(reader->thread, NULL);
    reader->busy = false;
    for (cJSON *rise; (rise = cJSON_DetachItemFromArray(reader->port_rises, 0));) {
        if (reader->restart_due)
            cJSON_Delete(rise);
        else
            json_add(reader->rises, NULL, rise);
    }
}

static void start_what_is_due(struct counter_reader *reader)
{
    if (reader->busy || !(reader->restart_due || reader->reading_due))
        return;
    if (reader->restart_due) {
        port_counters_destroy(reader->ports);
        reader->ports = NULL;
        reader->restart_due = false;
    } else {
        reader->reading_due = false;
    }
    reader->busy_since = clock_now();
    reader->owners++;
    reader->busy =
        reader->done >= 0 && pthread_create(&reader->thread, NULL, read_ports, reader) == 0;
    if (!reader->busy)
        reader->owners--;
}

void counter_reader_restart(struct counter_reader *reader)
{
    cJSON_Delete(reader->rises);
    reader->rises = json_array();
    reader->restart_due = true;
    reader->reading_due = false;
    start_what_is_due(reader);
}

void counter_reader_restart_tcp(struct counter_reader *reader)
{
    reader->tcp = tcp_totals_read();
}

/* Behind a reading that is already late, nothing is waited for. */
void counter_reader_request(struct counter_reader *reader)
{
    tcp_totals_take_rise(&reader->tcp, reader->rises);
    collect_reading(reader);
    reader->reading_due = true;
    start_what_is_due(reader);
    reader->answer_by = MIN_OF(reader->answer_by, reader->busy_since + READING_LIMIT);
}

cJSON *counter_reader_poll(struct counter_reader *reader)
{
    collect_reading(reader);
    start_what_is_due(reader);
    if (reader->answer_by == INT64_MAX || (reader->busy && clock_now() < reader->answer_by))
        return NULL;
    cJSON *rises = reader->rises;
    reader->rises = json_array();
    reader->answer_by = INT64_MAX;
    return rises;
}

int64_t counter_reader_watch(const struct counter_reader *reader, struct pollset *pollset)
{
    if (reader->busy)
        pollset_add(pollset, reader->done, POLLIN);
    return reader->answer_by;
}
