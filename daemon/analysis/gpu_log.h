/* What a step has measured of the GPUs themselves, with each measurement beside its like. */
#pragma once

#include "proto/model/class_speed.h"
#include "proto/model/cluster.h"
#include "proto/model/gpu_measurement.h"
#include "proto/util/map.h"

/* What an entry is held against in the baseline. Zeroed is nothing. */
struct gpu_reference {
    const struct class_speed *class;
    double speed, tolerance;
    char *new_setup; /* the entry's, if the class had another */
    double expected; /* that speed, less what all hosts have lost */
    bool fell;       /* it is slower than that, and its like in this run do not show as much */
    bool regressed;  /* it is slower along with most hosts */
    int retests;     /* for that alone */
};

/* One test of one GPU, of one pair of them, or of one host's. */
struct gpu_entry {
    struct gpu_measurement measurement; /* a suspect's latest, with the first wrong words of any */
    struct gpu_measurement *retest;     /* until it has been reviewed */
    struct ranks ranks;                 /* that it is about */
    struct gpu_class *class;            /* NULL if it has no speed */
    double peer_speed;                  /* the median of the others of its class, or 0 */
    int retests;                        /* as a suspect */
    bool wrong_again;
    bool slot_is_wide; /* most hosts have all the lanes of this GPU's slot */
    struct gpu_reference accepted;
};

/* Entries that should be equally fast. */
struct gpu_class {
    struct gpu_entry **entries;
    size_t count;
    double speed, deviation; /* the median, and a share of it */
    int multiprocessors;     /* the most */
    bool has_full_link;      /* some GPU's PCIe link is as good as it can be */
    bool all_wrong;          /* in their products, which is then no fault of any one of them */
};

/* Zeroed, with its cluster, is empty. */
struct gpu_log {
    const struct cluster *cluster;
    bool disturbed;            /* ranks ran on one GPU or core at once, so the speeds say nothing */
    bool all_reduce_spans_run; /* so that its speed is no single host's */
    const cJSON *env;          /* borrowed, or NULL: the variables that the step ran with */
    struct map entries, classes;
    const char *baseline;               /* borrowed: the run that entries are held against */
    double common_loss[GPU_TEST_COUNT]; /* against that, of most hosts */
};

#define GPU_LOG_FOREACH(entry, log)                                      \
    for (struct map_entry *entry##_at = (log)->entries.head; entry##_at; \
         entry##_at = map_next(entry##_at))                              \
        for (struct gpu_entry * (entry) = map_value(entry##_at); (entry); (entry) = NULL)

/* Both take the measurement over. Its rank and peer are among `task`'s. */
void gpu_log_add(struct gpu_log *log, struct gpu_measurement measurement, const struct ranks *task);
void gpu_log_add_retest(struct gpu_log *log, struct gpu_measurement measurement);
void gpu_log_free(struct gpu_log *log);

/* Once all have been added: sorts them into classes, and finds each one's peer_speed. */
void gpu_log_compare(struct gpu_log *log);
/* Again, after speeds have changed. Those that were retested keep their controls' speed. */
void gpu_class_compare(const struct gpu_log *log, struct gpu_class *class);

/* Appends how the GPUs of an entry of several are joined. */
void gpu_entry_describe_links(struct buf *out, const struct cluster *cluster,
                              const struct gpu_entry *entry);

static inline size_t gpu_entry_peers(const struct gpu_entry *entry)
{
    return entry->class ? entry->class->count - 1 : 0;
}
