/* Like is held against like. For products and memory that is one model at one power limit, and for
 * copies to the host, one kind of slot. Behind an NVSwitch all pairs of GPUs are alike. Without
 * one, pairs differ by design in ways that a virtual machine hides, so a pair is like only the
 * same two slots of other hosts. */
#include "daemon/analysis/gpu_log.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

/* From the median distance to the deviation of a normal distribution. */
static const double MAD_TO_DEVIATION = 1.4826;

struct gpu_entry_key {
    int test, rank, peer;
};

static struct gpu_entry_key key_of(const struct gpu_measurement *measurement)
{
    return (struct gpu_entry_key){measurement->test, measurement->rank,
                                  measurement->test == GPU_TEST_PEER ? measurement->peer : -1};
}

static void drop_retest(struct gpu_entry *entry)
{
    if (entry->retest)
        gpu_measurement_free(entry->retest);
    free(entry->retest);
}

static void destroy_entry(void *arg)
{
    struct gpu_entry *entry = arg;
    if (!entry)
        return;
    gpu_measurement_free(&entry->measurement);
    drop_retest(entry);
    ranks_free(&entry->ranks);
    free(entry->accepted.new_setup);
    free(entry);
}

void gpu_log_add(struct gpu_log *log, struct gpu_measurement measurement, const struct ranks *task)
{
    const struct gpu_entry_key key = key_of(&measurement);
    struct gpu_entry *entry = xcalloc(1, sizeof *entry);
    entry->measurement = measurement;
    ranks_add(&entry->ranks, measurement.rank);
    if (measurement.test == GPU_TEST_PEER)
        ranks_add(&entry->ranks, measurement.peer);
    if (measurement.test == GPU_TEST_ALL_REDUCE)
        ranks_add_all(&entry->ranks, task);

    /* What an earlier try found wrong stays found. */
    struct gpu_entry *earlier = map_put(&log->entries, &key, sizeof key, entry);
    if (earlier && earlier->measurement.wrong.count > 0)
        entry->measurement.wrong = earlier->measurement.wrong;
    destroy_entry(earlier);
}

void gpu_log_add_retest(struct gpu_log *log, struct gpu_measurement measurement)
{
    const struct gpu_entry_key key = key_of(&measurement);
    struct gpu_entry *entry = map_get(&log->entries, &key, sizeof key);
    if (!entry || !(measurement.speed > 0)) {
        gpu_measurement_free(&measurement);
        return;
    }
    drop_retest(entry);
    entry->retest = xcalloc(1, sizeof measurement);
    *entry->retest = measurement;
}

static void destroy_class(void *arg)
{
    struct gpu_class *class = arg;
    free((void *)class->entries);
    free(class);
}

void gpu_log_free(struct gpu_log *log)
{
    map_clear(&log->entries, destroy_entry);
    map_clear(&log->classes, destroy_class);
}

void gpu_entry_describe_links(struct buf *out, const struct cluster *cluster,
                              const struct gpu_entry *entry)
{
    const struct wiring *first = &cluster->ranks[entry->ranks.at[0]].wiring;
    for (size_t i = 0; i < entry->ranks.count; i++) {
        const struct cluster_rank *own = &cluster->ranks[entry->ranks.at[i]];
        const struct wiring *wiring = &own->wiring;
        bool switched = wiring->nvlink_group > 0 && wiring->nvlink_peers == 0;
        buf_printf(out, "; %s, NVLink group %d", wiring->model ? wiring->model : "GPU",
                   wiring->nvlink_group);
        if (!switched && !own->shares_gpu && cluster->on_gpus)
            buf_printf(out, ", slot %d at %g GB/s%s%s", own->rail, wiring->pcie_rate,
                       wiring->pci_switch == first->pci_switch ? "" : ", other switch",
                       wiring->socket == first->socket ? "" : ", other socket");
    }
}

static void describe_class(struct buf *key, const struct cluster *cluster,
                           const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const struct gpu_load *load = &measurement->load;
    buf_printf(key, "%d %lld %s\n", measurement->test, (long long)measurement->bytes,
               measurement->model ? measurement->model : "");
    if (gpu_test_multiplies(measurement->test))
        buf_printf(key, "%.0f %s", load->power_limit,
                   measurement->library ? measurement->library : "");
    else if (measurement->test ==
             GPU_TEST_MEMORY) /* its size shows ECC that takes part of the bus */
        buf_printf(key, "%.0f %.0f %.0f", load->power_limit, measurement->memory_peak,
                   measurement->memory_size / 0x1p30);
    else if (gpu_test_copies_to_host(measurement->test))
        buf_printf(key, "%d %d", load->max_link.generation, load->max_link.width);
    else
        gpu_entry_describe_links(key, cluster, entry);
}

static void join_class(struct gpu_log *log, struct gpu_entry *entry)
{
    const struct gpu_load *load = &entry->measurement.load;
    struct buf key = {0};
    describe_class(&key, log->cluster, entry);
    struct gpu_class *class = map_ensure_text(&log->classes, key.data, sizeof *class);
    buf_free(&key);
    *ARRAY_PUSH(class->entries, class->count) = entry;
    class->multiprocessors = MAX_OF(class->multiprocessors, entry->measurement.multiprocessors);
    class->has_full_link |= pcie_link_rate(load->link) >= pcie_link_rate(load->max_link);
    entry->class = class;
}

static int by_speed(const void *left, const void *right)
{
    const struct gpu_measurement *a = &(*(struct gpu_entry *const *)left)->measurement;
    const struct gpu_measurement *b = &(*(struct gpu_entry *const *)right)->measurement;
    return (a->speed > b->speed) - (a->speed < b->speed);
}

/* Of the sorted class without its entry number `skipped`, which may lie beyond it. */
static double median_without(const struct gpu_class *class, size_t skipped)
{
    size_t count = class->count - (skipped < class->count);
    if (count == 0)
        return 0;
    size_t low = (count - 1) / 2, high = count / 2;
    return (class->entries[low + (low >= skipped)]->measurement.speed +
            class->entries[high + (high >= skipped)]->measurement.speed) /
           2;
}

void gpu_class_compare(const struct gpu_log *log, struct gpu_class *class)
{
    struct samples distances = {0};
    qsort((void *)class->entries, class->count, sizeof *class->entries, by_speed);
    class->speed = median_without(class, SIZE_MAX);
    for (size_t i = 0; i < class->count; i++) {
        if (class->entries[i]->retests == 0 && !log->disturbed)
            class->entries[i]->peer_speed = median_without(class, i);
        samples_add(&distances, fabs(class->entries[i]->measurement.speed / class->speed - 1));
    }
    class->deviation = MAD_TO_DEVIATION * samples_median(&distances);
    samples_free(&distances);
}

/* The hosts on which a slot has all the lanes that its GPU could use, or as few as `width`. */
struct slot_widths {
    int wide, narrow, width;
};

static struct slot_widths *widths_of(struct map *slots, const struct gpu_log *log,
                                     const struct gpu_measurement *measurement)
{
    if (!gpu_test_copies_to_host(measurement->test) || !measurement->model ||
        measurement->load.link.width == 0)
        return NULL;
    char *key = xasprintf("%d %d %s", measurement->test,
                          log->cluster->ranks[measurement->rank].rail, measurement->model);
    struct slot_widths *widths = map_ensure_text(slots, key, sizeof(struct slot_widths));
    free(key);
    return widths;
}

/* Many boards wire fewer lanes than the GPU has, and only the same slot of other hosts tells. */
static void learn_slot_widths(struct gpu_log *log)
{
    struct map slots = {0};
    GPU_LOG_FOREACH(entry, log) {
        const struct gpu_load *load = &entry->measurement.load;
        struct slot_widths *widths = widths_of(&slots, log, &entry->measurement);
        if (widths && load->link.width >= load->max_link.width) {
            widths->wide++;
        } else if (widths) {
            widths->narrow++;
            widths->width = MAX_OF(widths->width, load->link.width);
        }
    }
    GPU_LOG_FOREACH(entry, log) {
        struct gpu_load *load = &entry->measurement.load;
        const struct slot_widths *widths = widths_of(&slots, log, &entry->measurement);
        entry->slot_is_wide = widths && widths->wide > widths->narrow;
        if (widths && !entry->slot_is_wide && widths->narrow > 1)
            load->max_link.width = MAX_OF(widths->width, load->link.width);
    }
    map_clear(&slots, free);
}

void gpu_log_compare(struct gpu_log *log)
{
    learn_slot_widths(log);
    GPU_LOG_FOREACH(entry, log)
        if (entry->measurement.speed > 0)
            join_class(log, entry);
    MAP_FOREACH(class, &log->classes)
        gpu_class_compare(log, map_value(class));
}
