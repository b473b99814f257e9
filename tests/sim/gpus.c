#include "tests/sim/gpus.h"

#include <math.h>
#include <stdlib.h>

static const double usual_speeds[GPU_TEST_COUNT] = {680, 51, 1220, 3010, 47, 52, 330, 370};
static const int64_t usual_bytes[GPU_TEST_COUNT] = {128 << 20, 64 << 20, 64 << 20, 1 << 30,
                                                    64 << 20,  64 << 20, 64 << 20, 256 << 20};

struct sim_gpus sim_gpus_create(struct sim *sim, double spread)
{
    size_t size = sim->cluster.size;
    struct sim_gpus gpus = {sim, xcalloc(size, sizeof *gpus.at),
                            .tasks = xcalloc(size, sizeof(int))};
    for (int rank = 0; rank < (int)size; rank++) {
        struct sim_gpu *gpu = &gpus.at[rank];
        *gpu = (struct sim_gpu){"NVIDIA H100 80GB HBM3", "cuBLASLt 130100", .first_speed = 1,
                                .slow_peer = -1, .multiprocessors = 132};
        gpu->load = (struct gpu_load){
            20, 1460, 1980, 690, 700, 700, 60, {[THROTTLE_POWER_CAP] = 1}, {5, 16}, {5, 16}, 1};
        double chip = 1 + spread * sim_normal(sim);
        for (int test = 0; test < GPU_TEST_COUNT; test++)
            gpu->speeds[test] = gpu_test_multiplies(test) ? chip : 1;
        cluster_learn_wiring(&sim->cluster, rank,
                             &(struct wiring){.nvlink_group = 1, .nvlink_rate = 450});
    }
    return gpus;
}

void sim_gpus_free(struct sim_gpus *gpus)
{
    free(gpus->at);
    free(gpus->tasks);
    *gpus = (struct sim_gpus){0};
}

struct sim_task {
    struct sim_gpus *gpus;
    struct planner *planner;
    size_t number;
    const struct task_order *order;
};

static struct gpu_measurement measure(const struct sim_task *task, int rank, enum gpu_test test,
                                      double factor)
{
    struct sim *sim = task->gpus->sim;
    const struct sim_gpu *gpu = &task->gpus->at[rank];
    return (struct gpu_measurement){
        test,
        rank,
        .model = (char *)gpu->model,
        .speed =
            usual_speeds[test] * factor * gpu->first_speed * (1 + sim->noise * sim_normal(sim)),
        .duration = json_number(task->order->params, "duration", 0),
        .bytes = usual_bytes[test],
        .multiprocessors = gpu->multiprocessors,
        .memory_peak = 3352,
        .load = gpu->load,
        .wrong = {test == GPU_TEST_MEMORY && gpu->wrong_memory},
    };
}

static void send(const struct sim_task *task, struct gpu_measurement measurement)
{
    cJSON *row = gpu_measurement_to_json(&measurement, "");
    planner_row(task->planner, task->number, measurement.rank, task->order->probe->name, row);
    cJSON_Delete(row);
}

static void multiply(const struct sim_task *task, int rank)
{
    struct sim_gpu *gpu = &task->gpus->at[rank];
    struct gpu_measurement measurement =
        measure(task, rank, GPU_TEST_BF16, gpu->speeds[GPU_TEST_BF16]);
    measurement.untested = gpu->lacks_cublas ? "cuBLAS was not found" : NULL;
    measurement.library = (char *)gpu->library;
    measurement.algorithm = "66";
    measurement.digest = gpu->products == SIM_ODD_DIGEST ? "bad" : "600d";
    measurement.wrong.count = gpu->products == SIM_WRONG_ONCE || gpu->products == SIM_WRONG_ALWAYS;
    if (gpu->products == SIM_WRONG_ONCE)
        gpu->products = SIM_RIGHT;
    send(task, measurement);
}

static void copy_between(const struct sim_task *task)
{
    const struct ranks *ranks = &task->order->ranks;
    const struct sim_gpu *gpus = task->gpus->at;
    double ring = INFINITY;
    for (const int *a = ranks->at; a < ranks->at + ranks->count; a++) {
        ring = fmin(ring, gpus[*a].speeds[GPU_TEST_PEER] * gpus[*a].speeds[GPU_TEST_ALL_REDUCE]);
        for (const int *b = ranks->at; b < ranks->at + ranks->count; b++) {
            double factor = fmin(gpus[*a].speeds[GPU_TEST_PEER], gpus[*b].speeds[GPU_TEST_PEER]);
            bool slow = gpus[*a].slow_peer == *b || gpus[*b].slow_peer == *a;
            struct gpu_measurement cell = measure(task, *a, GPU_TEST_PEER, slow ? 0.5 : factor);
            cell.peer = *b;
            cell.wrong = (struct wrong_words){
                gpus[*a].wrong_peer_copies || gpus[*b].wrong_peer_copies, GPU_CHECK_PATTERN};
            if (a != b)
                send(task, cell);
        }
    }
    send(task, measure(task, ranks->at[0], GPU_TEST_ALL_REDUCE, ring));
}

/* A GPU's own speed sets in once it is hot, after the first third. */
static void burn(const struct sim_task *task)
{
    const struct ranks *ranks = &task->order->ranks;
    for (int point = 1; point <= 6; point++)
        for (const int *rank = ranks->at; rank < ranks->at + ranks->count; rank++) {
            double factor = point > 2 ? task->gpus->at[*rank].speeds[GPU_TEST_BF16] : 1;
            struct gpu_measurement measurement = measure(task, *rank, GPU_TEST_BF16, factor);
            measurement.elapsed = measurement.duration * point / 6;
            measurement.wrong.count = task->gpus->at[*rank].products == SIM_WRONG_ALWAYS;
            send(task, measurement);
            send(task, measure(task, *rank, GPU_TEST_MEMORY, 1));
        }
}

static void send_rows(const struct sim_task *task)
{
    const char *probe = task->order->probe->name;
    int rank = task->order->ranks.at[0];
    const double *speeds = task->gpus->at[rank].speeds;
    if (streq(probe, "compute")) {
        multiply(task, rank);
    } else if (streq(probe, "burn")) {
        burn(task);
    } else if (streq(probe, "memory")) {
        send(task, measure(task, rank, GPU_TEST_MEMORY, speeds[GPU_TEST_MEMORY]));
    } else if (task->order->ranks.count > 1) {
        copy_between(task);
    } else {
        send(task, measure(task, rank, GPU_TEST_TO_DEVICE, speeds[GPU_TEST_TO_DEVICE]));
        send(task, measure(task, rank, GPU_TEST_TO_HOST, speeds[GPU_TEST_TO_DEVICE]));
    }
}

static void play_gpu_task(const struct sim_task *task)
{
    const struct ranks *ranks = &task->order->ranks;
    struct rank_outcome *outcomes = xcalloc(ranks->count, sizeof *outcomes);
    bool hangs = false, crashes = false;
    for (size_t i = 0; i < ranks->count; i++) {
        struct sim_gpu *gpu = &task->gpus->at[ranks->at[i]];
        task->gpus->tasks[ranks->at[i]]++;
        gpu->first_speed = task->order->fresh ? 1 : gpu->first_speed;
        hangs |= gpu->hangs-- > 0 || (gpu->links_hang && ranks->count > 1);
        crashes |= gpu->crashes || gpu->faults;
        if (gpu->faults)
            outcomes[i] =
                (struct rank_outcome){FATE_ERROR, "unspecified launch failure", ERROR_DEVICE};
        if (gpu->crashes)
            outcomes[i] = (struct rank_outcome){FATE_DIED, .code = ERROR_CRASHED};
    }
    for (size_t i = 0; !hangs && !crashes && i < ranks->count; i++)
        outcomes[i].fate = FATE_FINISHED;
    if (!hangs && !crashes)
        send_rows(task);
    if (!task->gpus->cancelled)
        planner_task_ended(
            task->planner, task->number,
            &(struct task_outcome){hangs ? task->order->deadline.least : 0, outcomes});
    free(outcomes);
}

void sim_gpus_play(struct sim_gpus *gpus, struct planner *planner, const struct round *round)
{
    size_t busy = 0;
    sim_check_disjoint(gpus->sim, round);
    for (size_t i = 0; i < round->task_count; i++) {
        play_gpu_task(&(struct sim_task){gpus, planner, i, &round->tasks[i]});
        busy += round->tasks[i].ranks.count;
    }
    gpus->most_busy = MAX_OF(gpus->most_busy, busy);
}

cJSON *sim_gpus_run(struct sim_gpus *gpus, const struct plan *plan)
{
    struct sim *sim = gpus->sim;
    struct planner *planner = planner_create(&sim->cluster, plan, gpus->allow_busy, NULL);
    planner_use_baseline(planner, sim->baseline);
    memset(gpus->tasks, 0, sim->cluster.size * sizeof(int));
    gpus->most_busy = 0;
    sim->rounds = 0;
    for (const struct round *round; (round = planner_next_round(planner)); sim->rounds++) {
        sim_gpus_play(gpus, planner, round);
        if (gpus->cancelled)
            break;
    }
    cJSON *result = sim_result(planner);
    planner_destroy(planner);
    return result;
}
