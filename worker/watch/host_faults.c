#include "worker/watch/host_faults.h"

#include <stdlib.h>

#include "proto/model/counters.h"

#define XID_PERIOD SECONDS(1)
#define COUNTER_PERIOD SECONDS(10)
#define WAITING_COUNTER_PERIOD SECONDS(2)
#define NO_HURRY SECONDS(1000000)

enum {
    MAX_KEPT = 1024 /* of each kind */
};

static struct xid *find_xid(const struct fault_counts *counts, const struct xid *xid)
{
    for (size_t i = 0; i < counts->xid_count; i++)
        if (streq(counts->xids[i].pci, xid->pci) && counts->xids[i].number == xid->number)
            return &counts->xids[i];
    return NULL;
}

static struct port_fault *find_port(const struct fault_counts *counts,
                                    const struct job_counter *rise)
{
    for (struct port_fault *at = counts->ports; at < counts->ports + counts->port_count; at++)
        if (streq(at->rise.port, rise->port) && streq(at->rise.counter, rise->counter))
            return at;
    return NULL;
}

/* NVML and the kernel's log may both count it, and only the log has its text. */
static void take_xid(struct fault_counts *totals, const struct xid *xid)
{
    struct xid *known = find_xid(totals, xid);
    if (!known && totals->xid_count < MAX_KEPT)
        *ARRAY_PUSH(totals->xids, totals->xid_count) = *xid;
    if (!known)
        return;
    known->count = MAX_OF(known->count, xid->count);
    if (!*known->text)
        text_copy(known->text, sizeof known->text, xid->text);
}

static void take_rise(struct fault_counts *totals, const struct counter_rise *rise)
{
    struct job_counter key = {0};
    text_copy(key.port, sizeof key.port, rise->port);
    text_copy(key.counter, sizeof key.counter, rise->counter->name);
    struct port_fault *known = find_port(totals, &key);
    if (!known && totals->port_count < MAX_KEPT) {
        known = ARRAY_PUSH(totals->ports, totals->port_count);
        *known = (struct port_fault){key, rise->counter->least};
    }
    if (known)
        known->rise.count = MIN_OF(known->rise.count + rise->count, LARGEST_COUNT);
}

static void poll_xids(struct host_faults *faults, int64_t now)
{
    struct xid xid;
    if (now - faults->xids_asked_at >= XID_PERIOD && faults->monitor.unanswered <= 0) {
        gpu_monitor_request(&faults->monitor, false, false, NO_HURRY);
        faults->xids_asked_at = now;
    }
    gpu_monitor_poll(&faults->monitor);
    for (const cJSON *row; (row = gpu_monitor_next_row(&faults->monitor, 0));)
        if (streq(json_text(row, "table", NULL), XIDS_TABLE) &&
            xid_from_json(json_get(row, "data"), &xid) && !xid.before_run)
            take_xid(&faults->totals, &xid);
}

static void poll_counters(struct host_faults *faults, int64_t period, int64_t now)
{
    struct counter_rise rise;
    if (now - faults->counters_asked_at >= period) {
        counter_reader_request(faults->counters);
        faults->counters_asked_at = now;
    }
    cJSON *rises = counter_reader_poll(faults->counters), *item;
    cJSON_ArrayForEach(item, rises)
        if (counter_rise_from_json(item, &rise) && rise.counter->meaning <= MEANS_DAMAGE)
            take_rise(&faults->totals, &rise);
    cJSON_Delete(rises);
}

void host_faults_poll(struct host_faults *faults, const char *kernel_log, bool waiting, int64_t now)
{
    if (!faults->counters) {
        gpu_monitor_start(&faults->monitor, &(struct setup){.kernel_log = kernel_log}, NULL);
        faults->counters = counter_reader_create();
        faults->counters_asked_at = now;
        counter_reader_restart(faults->counters);
    }
    poll_xids(faults, now);
    poll_counters(faults, waiting ? WAITING_COUNTER_PERIOD : COUNTER_PERIOD, now);
}

void host_faults_stop(struct host_faults *faults)
{
    gpu_monitor_stop(&faults->monitor);
    if (faults->counters)
        counter_reader_destroy(faults->counters);
    fault_counts_free(&faults->totals);
    *faults = (struct host_faults){0};
}

struct fault_counts fault_counts_copy(const struct fault_counts *counts)
{
    struct fault_counts copy = {0};
    for (size_t i = 0; i < counts->xid_count; i++)
        *ARRAY_PUSH(copy.xids, copy.xid_count) = counts->xids[i];
    for (size_t i = 0; i < counts->port_count; i++)
        *ARRAY_PUSH(copy.ports, copy.port_count) = counts->ports[i];
    return copy;
}

void fault_counts_free(struct fault_counts *counts)
{
    free(counts->xids);
    free(counts->ports);
    *counts = (struct fault_counts){0};
}

void fault_counts_report(const struct fault_counts *counts, const struct fault_counts *before,
                         struct job_report *report)
{
    for (size_t i = 0; i < counts->xid_count && report->xid_count < MAX_JOB_XIDS; i++) {
        struct xid xid = counts->xids[i];
        const struct xid *old = find_xid(before, &xid);
        xid.count -= old ? old->count : 0;
        if (xid.count > 0)
            *ARRAY_PUSH(report->xids, report->xid_count) = xid;
    }
    for (size_t i = 0; i < counts->port_count && report->counter_count < MAX_JOB_COUNTERS; i++) {
        struct job_counter rise = counts->ports[i].rise;
        const struct port_fault *old = find_port(before, &rise);
        rise.count -= old ? old->rise.count : 0;
        if (rise.count >= MAX_OF(counts->ports[i].least, 1))
            *ARRAY_PUSH(report->counters, report->counter_count) = rise;
    }
}
