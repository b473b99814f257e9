/* Xids cost next to nothing to collect, so every request gets them. A GPU's state takes the driver
 * many calls, so it is read after the first task of each step, after trouble or an Xid, and
 * otherwise only as often as keeps its cost small.
 *
 * The kernel's log matters most when the driver hangs, and so has a thread of its own. */
#include "worker/monitor/monitor.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "worker/host/gpu_sample.h"
#include "worker/monitor/gpu_set.h"
#include "worker/rank/setup.h"

#define SAMPLE_PERIOD MILLISECONDS(200)
#define LOG_PERIOD MILLISECONDS(200)
#define READING_PERIOD SECONDS(1)

enum {
    CHECKS_PER_READING = 5,   /* in the midst of a task */
    REST_PER_READING = 50,    /* times as long as it took */
    LOAD_GROWTH_TO_RESEND = 8 /* times as many samples */
};

struct monitor {
    struct link *agent; /* for receiving */

    pthread_mutex_t lock; /* for these four */
    struct link *out;
    struct kernel_log log;
    bool logged_xid, closing;

    struct gpu_set set;
    cJSON *own, *work; /* the latest of those messages, or NULL */
    bool working;
    int64_t next_reading, next_sample, next_check, checks;
    size_t sampled; /* how many of the GPUs have had their turn in this period */
};

/* With the lock held. Takes the message over. */
static void send_message(struct monitor *monitor, cJSON *message)
{
    struct error ignored;
    link_queue(monitor->out, message);
    link_flush(monitor->out, clock_now() + SECONDS(60), &ignored);
    cJSON_Delete(message);
}

static void send_row(struct monitor *monitor, const char *table, size_t number, cJSON *data)
{
    cJSON *message = json_object();
    json_add_text(message, "table", table);
    json_add_textf(message, "key", "%s/%zu", table, number);
    json_add(message, "data", data);
    send_message(monitor, message);
}

static bool send_xids(struct monitor *monitor, struct xid_tally *tally, size_t first_number)
{
    bool any = false;
    for (size_t i = 0; i < tally->count; i++) {
        if (tally->at[i].changed)
            send_row(monitor, XIDS_TABLE, first_number + i, xid_to_json(&tally->at[i].xid));
        any |= tally->at[i].changed;
        tally->at[i].changed = false;
    }
    return any;
}

static void follow_log(struct monitor *monitor)
{
    kernel_log_follow(&monitor->log);
    monitor->logged_xid |= send_xids(monitor, &monitor->log.xids, 0);
}

static void *keep_following_log(void *arg)
{
    struct monitor *monitor = arg;
    for (bool closing = false; !closing; clock_sleep(LOG_PERIOD)) {
        pthread_mutex_lock(&monitor->lock);
        follow_log(monitor);
        closing = monitor->closing;
        pthread_mutex_unlock(&monitor->lock);
    }
    return NULL;
}

static void mark_gpus_with_xids(struct monitor *monitor, const struct xid_tally *tally)
{
    for (size_t i = 0; i < tally->count; i++) {
        struct monitored_gpu *gpu = gpu_set_find(&monitor->set, tally->at[i].xid.pci);
        if (gpu)
            gpu->has_xid = true;
    }
}

/* Returns whether any was new. */
static bool report_xids(struct monitor *monitor)
{
    bool any = gpu_set_take_events(&monitor->set);
    pthread_mutex_lock(&monitor->lock);
    follow_log(monitor);
    send_xids(monitor, &monitor->set.xids, MOST_XID_ENTRIES);
    mark_gpus_with_xids(monitor, &monitor->log.xids);
    mark_gpus_with_xids(monitor, &monitor->set.xids);
    any |= monitor->logged_xid;
    monitor->logged_xid = false;
    pthread_mutex_unlock(&monitor->lock);
    return any;
}

static void report_state(struct monitor *monitor, struct monitored_gpu *gpu)
{
    if (!gpu->own && !gpu->has_xid && !gpu_state_is_faulty(&gpu->state))
        return;
    struct buf text = {0};
    pthread_mutex_lock(&monitor->lock);
    gpu->state.kernel_log = monitor->log.fd >= 0;
    cJSON *row = gpu_state_to_json(&gpu->state);
    json_print(&text, row);
    if (streq(gpu->sent, text.data))
        cJSON_Delete(row);
    else
        send_row(monitor, GPU_STATES_TABLE, (size_t)(gpu - monitor->set.gpus), row);
    pthread_mutex_unlock(&monitor->lock);
    free(gpu->sent);
    gpu->sent = buf_take(&text);
}

static void report_states(struct monitor *monitor, bool of_all)
{
    struct gpu_set *set = &monitor->set;
    int64_t start = clock_now();
    for (struct monitored_gpu *gpu = set->gpus; gpu < set->gpus + set->count; gpu++) {
        if (!of_all && !gpu->own)
            continue;
        gpu_set_read(set, gpu);
        report_state(monitor, gpu);
    }
    int64_t now = clock_now();
    monitor->next_reading = now + MAX_OF(READING_PERIOD, REST_PER_READING * (now - start));
}

/* A step of thousands of rounds sends a few rows. */
static bool is_worth_sending(const struct gpu_load *load, const struct gpu_load *sent)
{
    return load->samples > 0 && (load->samples >= LOAD_GROWTH_TO_RESEND * sent->samples ||
                                 gpu_load_fault(load) != gpu_load_fault(sent));
}

static void on_read(struct monitor *monitor, const cJSON *message)
{
    struct gpu_set *set = &monitor->set;
    bool trouble = report_xids(monitor) || json_flag(message, "trouble");
    if (trouble || clock_now() >= monitor->next_reading)
        report_states(monitor, trouble);
    monitor->working &= !json_flag(message, "idle");
    pthread_mutex_lock(&monitor->lock);
    for (size_t i = 0; i < set->count; i++) {
        struct monitored_gpu *gpu = &set->gpus[i];
        gpu->busy &= monitor->working;
        if (!is_worth_sending(&gpu->load, &gpu->sent_load))
            continue;
        send_row(monitor, GPU_LOADS_TABLE, i, gpu_state_load_row(&gpu->state, &gpu->load));
        gpu->sent_load = gpu->load;
    }
    send_message(monitor, json_object());
    pthread_mutex_unlock(&monitor->lock);
}

/* NULL while the rank's GPU is not known. */
static struct monitored_gpu *gpu_of_rank(const struct monitor *monitor, int local)
{
    const cJSON *address = cJSON_GetArrayItem(json_get(monitor->own, "gpus"), local);
    return gpu_set_find(&monitor->set, cJSON_GetStringValue(address));
}

static void mark_busy(struct monitor *monitor)
{
    const cJSON *local;
    cJSON_ArrayForEach(local, json_get(monitor->work, "local")) {
        struct monitored_gpu *gpu = gpu_of_rank(monitor, local->valueint);
        if (gpu && gpu->device && monitor->working)
            gpu->busy = true;
    }
}

static void on_own(struct monitor *monitor, const cJSON *message)
{
    cJSON_Delete(monitor->own);
    monitor->own = json_copy(message);
    for (int local = cJSON_GetArraySize(json_get(message, "gpus")); local-- > 0;) {
        struct monitored_gpu *gpu = gpu_of_rank(monitor, local);
        if (gpu)
            gpu->own = true;
    }
    mark_busy(monitor);
    report_states(monitor, false);
    if (monitor->working) /* that was the count from which its task's errors rise */
        monitor->next_reading = 0;
}

static void on_work(struct monitor *monitor, const cJSON *message)
{
    struct gpu_set *set = &monitor->set;
    if (!streq(json_text(message, "step", ""), json_text(monitor->work, "step", NULL))) {
        for (size_t i = 0; i < set->count; i++)
            set->gpus[i].load = set->gpus[i].sent_load = (struct gpu_load){0};
        monitor->next_reading = 0;
    }
    cJSON_Delete(monitor->work);
    monitor->work = json_copy(message);
    monitor->working = true;
    monitor->next_check = clock_now() + READING_PERIOD;
    mark_busy(monitor);
}

/* A task may last for hours, and be cancelled. */
static void check_during_task(struct monitor *monitor)
{
    if (!monitor->own || clock_now() < monitor->next_check)
        return;
    bool trouble = report_xids(monitor);
    if (trouble || ++monitor->checks % CHECKS_PER_READING == 0) {
        int64_t due = monitor->next_reading; /* the task's end gets its own */
        report_states(monitor, trouble);
        monitor->next_reading = due;
    }
    monitor->next_check = clock_now() + READING_PERIOD;
}

/* One GPU at a time, so that a request waits for no more than one. */
static void sample_next(struct monitor *monitor)
{
    struct gpu_set *set = &monitor->set;
    if (monitor->sampled >= set->count) {
        monitor->sampled = 0;
        monitor->next_sample = clock_now() + SAMPLE_PERIOD;
        check_during_task(monitor);
        return;
    }
    struct monitored_gpu *gpu = &set->gpus[monitor->sampled++];
    if (gpu->busy && gpu->state.presence == GPU_PRESENT)
        gpu_sample(set->nvml, gpu->device, &gpu->load);
}

static void serve(struct monitor *monitor)
{
    report_xids(monitor);
    report_states(monitor, true);
    for (;;) {
        struct error ignored;
        cJSON *message = NULL;
        int64_t deadline = monitor->working ? monitor->next_sample : clock_now() + SECONDS(3600);
        enum link_result result = link_receive(monitor->agent, deadline, &message, &ignored);
        const char *type = json_text(message, "type", NULL);
        if (result == LINK_TIMED_OUT)
            sample_next(monitor);
        else if (result != LINK_OK)
            return;
        else if (streq(type, "own"))
            on_own(monitor, message);
        else if (streq(type, "work"))
            on_work(monitor, message);
        else if (streq(type, "read"))
            on_read(monitor, message);
        cJSON_Delete(message);
    }
}

/* `nvml` is NULL where there is none. */
static void monitor_host(struct monitor *monitor, const struct nvml *nvml)
{
    pthread_t follower;
    bool following =
        monitor->log.fd >= 0 && pthread_create(&follower, NULL, keep_following_log, monitor) == 0;
    bool started = nvml && nvml->init() == NVML_OK;
    if (started)
        gpu_set_open(&monitor->set, nvml);
    if (started || following)
        serve(monitor);
    pthread_mutex_lock(&monitor->lock);
    monitor->closing = true;
    pthread_mutex_unlock(&monitor->lock);
    if (following)
        pthread_join(follower, NULL);
    gpu_set_close(&monitor->set);
    if (started)
        nvml->shutdown();
}

int monitor_main(void)
{
    struct monitor monitor = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct setup setup;
    struct nvml nvml;
    cJSON *greeting = setup_receive(&monitor.agent, &setup);
    if (!greeting)
        return EXIT_USAGE;
    bool has_nvml = nvml_load(&nvml);
    int out = has_nvml || setup.kernel_log ? dup(CHILD_LINK_FD) : -1;
    if (out >= 0) {
        monitor.out = link_adopt(out);
        monitor.log = kernel_log_open(setup.kernel_log ? setup.kernel_log : "/dev/kmsg");
        monitor_host(&monitor, has_nvml ? &nvml : NULL);
        kernel_log_close(&monitor.log);
        link_close(monitor.out);
    }
    cJSON_Delete(monitor.own);
    cJSON_Delete(monitor.work);
    link_close(monitor.agent);
    cJSON_Delete(greeting);
    return EXIT_PASS;
}
