/* A GPU is held against the lower of two accepted speeds: that of its class, and that of the GPU
 * which was in its slot. So a chip that was always a little slow is not accused, and neither is one
 * that was lucky once.
 *
 * On several hosts, the loss of the median host is common to all: it is a regression of no host,
 * and a GPU has fallen only by what it lost beyond that. A lone host has nobody to share a loss
 * with, and all of it is its own. */
#include "daemon/analysis/gpu_baseline.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

/* Runs differ by this much even when each is steady in itself. */
static const double LEAST_COMMON_LOSS = 0.10;
/* A GPU that is known only by its class may be this many of its deviations slow by chance. */
static const double DEVIATIONS = 4.5, MOST_TOLERANCE = 0.45;

/* A slot may be wired unlike its neighbours, and a pair of GPUs unlike other pairs. */
static char *describe_build(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const struct cluster_rank *rank = &log->cluster->ranks[measurement->rank];
    struct buf text = {0};
    buf_printf(&text, "%s, %lld B", measurement->model ? measurement->model : "GPU",
               (long long)measurement->bytes);
    if (cluster_time_slices(log->cluster, &entry->ranks))
        buf_puts(&text, ", shared");
    if (gpu_test_copies_to_host(measurement->test) && log->cluster->on_gpus)
        buf_printf(&text, ", slot %d", rank->rail);
    if (measurement->test >= GPU_TEST_PEER)
        gpu_entry_describe_links(&text, log->cluster, entry);
    if (measurement->test == GPU_TEST_ALL_REDUCE)
        env_describe_tuning(&text, log->env);
    return buf_take(&text);
}

static char *describe_setup(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const struct part *host = cluster_host_of(log->cluster, measurement->rank);
    struct buf text = {0};
    if (log->cluster->on_gpus)
        buf_printf(&text, "driver %s", host->driver ? host->driver : "unknown");
    else
        buf_puts(&text, "pgstore " PGSTORE_VERSION);
    if (measurement->test == GPU_TEST_ALL_REDUCE && host->nccl)
        buf_printf(&text, ", %s", host->nccl);
    if (log->cluster->on_gpus && measurement->library)
        buf_printf(&text, ", %s", measurement->library);
    if (measurement->test <= GPU_TEST_MEMORY && measurement->load.power_limit > 0)
        buf_printf(&text, ", power limit %.0f W", measurement->load.power_limit);
    if (log->cluster->on_gpus && measurement->multiprocessors > 0)
        buf_printf(&text, ", %d multiprocessors", measurement->multiprocessors);
    if (measurement->test == GPU_TEST_MEMORY && measurement->memory_size > 0)
        buf_printf(&text, ", %.0f GiB at up to %.0f GB/s", measurement->memory_size / 0x1p30,
                   measurement->memory_peak);
    return buf_take(&text);
}

/* An all-reduce of threads goes as fast as they get their cores, on any day. */
static bool has_own_speed(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return entry->class && !log->disturbed &&
           (entry->measurement.test != GPU_TEST_ALL_REDUCE ||
            (log->cluster->on_gpus && !log->all_reduce_spans_run));
}

static void attach(const struct gpu_log *log, struct gpu_entry *entry,
                   const struct baseline_step *accepted)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const char *test = gpu_test_names[measurement->test];
    char *build = describe_build(log, entry), *setup = describe_setup(log, entry);
    const struct class_speed *class = baseline_find_class(accepted, test, build, setup);
    free(build);
    if (!class) {
        free(setup);
        return;
    }
    double own = baseline_gpu_speed(accepted, test, measurement->model,
                                    &log->cluster->ranks[measurement->rank]);
    double chance = own > 0 ? 0 : fmin(DEVIATIONS * class->spread, MOST_TOLERANCE);
    entry->accepted = (struct gpu_reference){
        .class = class,
        .speed = own > 0 ? fmin(own, class->speed) : class->speed,
        .tolerance = fmax(gpu_entry_failing_loss(log, entry), chance),
    };
    if (streq(setup, class->setup))
        free(setup);
    else
        entry->accepted.new_setup = setup;
}

void gpu_baseline_attach(struct gpu_log *log, const struct baseline_step *accepted)
{
    if (!accepted)
        return;
    log->baseline = accepted->run;
    GPU_LOG_FOREACH(entry, log)
        if (has_own_speed(log, entry))
            attach(log, entry, accepted);
    gpu_baseline_review(log);
}

static double whole_loss(const struct gpu_entry *entry)
{
    return 1 - entry->measurement.speed / entry->accepted.speed;
}

/* Of an even number of hosts it takes the better one, so that one of two does not speak for both.
 */
static double common_loss(const struct gpu_log *log, enum gpu_test test)
{
    const struct cluster *cluster = log->cluster;
    struct samples *own = xcalloc(cluster->host_count, sizeof *own), hosts = {0};
    GPU_LOG_FOREACH(entry, log)
        if (entry->measurement.test == test && entry->accepted.class)
            samples_add(&own[cluster->ranks[entry->measurement.rank].host], whole_loss(entry));
    for (size_t host = 0; host < cluster->host_count; host++) {
        samples_add(&hosts, samples_median(&own[host]));
        samples_free(&own[host]);
    }
    samples_sort(&hosts);
    double loss = hosts.count > 1 ? fmax(hosts.at[(hosts.count - 1) / 2], 0) : 0;
    samples_free(&hosts);
    free(own);
    return loss;
}

void gpu_baseline_review(struct gpu_log *log)
{
    if (!log->baseline)
        return;
    for (enum gpu_test test = 0; test < GPU_TEST_COUNT; test++)
        log->common_loss[test] = common_loss(log, test);
    GPU_LOG_FOREACH(entry, log) {
        struct gpu_reference *accepted = &entry->accepted;
        if (!accepted->class)
            continue;
        double common = log->common_loss[entry->measurement.test];
        accepted->expected = accepted->speed * (1 - common);
        accepted->regressed = fmin(common, whole_loss(entry)) >=
                              fmax(LEAST_COMMON_LOSS, gpu_entry_tolerance(log, entry));
        /* What comparable GPUs show in this run is the better proof. */
        accepted->fell =
            entry->measurement.speed <= accepted->expected * (1 - accepted->tolerance) &&
            gpu_entry_peer_loss(entry) < gpu_entry_failing_loss(log, entry);
    }
}

/* Of the test that lost the most, the entry whose loss is nearest to the common one. */
static const struct gpu_entry *find_typical(const struct gpu_log *log)
{
    const struct gpu_entry *typical = NULL;
    GPU_LOG_FOREACH(entry, log) {
        if (!entry->accepted.regressed)
            continue;
        double common = log->common_loss[entry->measurement.test];
        double most = typical ? log->common_loss[typical->measurement.test] : 0;
        if (!typical || common > most ||
            (common == most &&
             fabs(whole_loss(entry) - common) < fabs(whole_loss(typical) - common)))
            typical = entry;
    }
    return typical;
}

void gpu_baseline_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                         struct findings *findings)
{
    const struct gpu_entry *typical = find_typical(log);
    if (!typical || findings_have(findings, FINDING_UNDERSPEED, SEVERITY_FAIL))
        return;
    const struct gpu_measurement *measurement = &typical->measurement;
    struct ranks hosts = {0};
    GPU_LOG_FOREACH(entry, log)
        if (entry->accepted.regressed && entry->measurement.test == measurement->test)
            ranks_add(&hosts, log->cluster->ranks[entry->measurement.rank].host);
    double loss = whole_loss(typical);
    struct buf evidence = {0};
    buf_printf(&evidence,
               "%zu of %zu hosts are slower than in run %s, typically by %.0f%%: ", hosts.count,
               log->cluster->host_count, log->baseline, 100 * loss);
    gpu_speeds_state(&evidence, measurement);
    buf_printf(&evidence, ", against %.4g%s", typical->accepted.speed,
               typical->accepted.retests > 0 ? ", again in fresh processes" : "");
    gpu_speeds_state_new_setup(&evidence, typical);

    cJSON *details = json_object();
    json_add_text(details, "test", gpu_test_names[measurement->test]);
    finding_details_add_slowdown(details, loss, log->baseline);
    const struct finding_draft draft = {
        FINDING_REGRESSION,
        gpu_speeds_may_be_disturbed(log, conditions, typical) || !gpu_fall_is_grave(log, loss)
            ? SEVERITY_WARN
            : SEVERITY_FAIL,
        SCOPE_JOB,
        .advice = "Look for what the hosts share: the driver, a library, power limits or cooling. "
                  "If it is as it should be, accept a new run.",
        .details = details,
    };
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    cJSON_Delete(details);
    buf_free(&evidence);
    ranks_free(&hosts);
}

struct sound_class {
    struct class_speed class;
    struct samples speeds;
};

static void join_sound_class(const struct gpu_log *log, const struct gpu_entry *entry,
                             struct map *classes)
{
    struct class_speed class = {(char *)gpu_test_names[entry->measurement.test],
                                describe_build(log, entry), describe_setup(log, entry)};
    char *key = xasprintf("%s/%s/%s", class.test, class.build, class.setup);
    struct sound_class *sound = map_get_text(classes, key);
    if (sound) {
        free(class.build);
        free(class.setup);
    } else {
        sound = xcalloc(1, sizeof *sound);
        sound->class = class;
        map_put_text(classes, key, sound);
    }
    samples_add(&sound->speeds, entry->measurement.speed);
    free(key);
}

void gpu_baseline_add_classes(const struct gpu_log *log, const char *probe, cJSON *figures)
{
    struct map classes = {0};
    GPU_LOG_FOREACH(entry, log)
        if (has_own_speed(log, entry) && entry->measurement.wrong.count == 0 &&
            !gpu_entry_is_slow(log, entry))
            join_sound_class(log, entry, &classes);
    MAP_FOREACH(at, &classes) {
        struct sound_class *sound = map_value(at);
        sound->class.speed = samples_median(&sound->speeds);
        sound->class.count = (int)sound->speeds.count;
        if (sound->speeds.count > 1)
            sound->class.spread = samples_deviation(&sound->speeds) / sound->class.speed;
        class_speed_add_figure(figures, probe, &sound->class);
        samples_free(&sound->speeds);
        free(sound->class.build);
        free(sound->class.setup);
    }
    map_clear(&classes, free);
}
