#include <stdlib.h>
#include <unistd.h>

#include "proto/plan/env.h"
#include "tests/unit/unit.h"
#include "worker/agent/environment.h"
#include "worker/watch/site.h"

#define WORLD "00000000000000aa"

/* This process as a job of its own, on a clock that the test moves. */
struct bench {
    struct board *board;
    int world;
    int64_t now, gpu_time;

    struct local_job *job;
    struct process_tree tree;
    struct mask mask;
    struct job_report report;
    size_t report_size;
};

static const struct board_call small = {OP_ALL_REDUCE, TYPE_FLOAT, 4};
static const struct board_call large = {OP_ALL_GATHER, TYPE_HALF, 1000};

static int open_communicator(struct bench *bench, uint64_t id, int rank, int size, const char *pci)
{
    struct board_device device = {0};
    text_copy(device.pci, sizeof device.pci, pci);
    int group = board_open_communicator(bench->board, &device);
    board_name_communicator(bench->board, group, id, rank, size);
    return group;
}

static int open_bench(void **fixture)
{
    static struct bench bench;
    struct handed_board handed;
    int fd;
    bench = (struct bench){board_create(&fd), .now = SECONDS(100), .gpu_time = 1};
    board_introduce(bench.board, fd, &(struct board_identity){.rank = 7, .interface = 5});
    assert_true(listener_inspect(fd, &handed));
    close(fd);
    bench.world = open_communicator(&bench, 0xaa, 1, 4, "");
    bench.job = local_job_create("job", geteuid());
    local_job_take_board(bench.job, local_job_add(bench.job, getpid(), bench.now), &handed,
                         bench.now);
    *fixture = &bench;
    return 0;
}

static int close_bench(void **fixture)
{
    struct bench *bench = *fixture;
    board_detach(bench->board);
    local_job_destroy(bench->job);
    process_tree_free(&bench->tree);
    job_report_free(&bench->report);
    return 0;
}

static void run_calls(struct bench *bench, int group, const struct board_call *call, int count,
                      int64_t duration)
{
    for (int i = 0; i < count; i++) {
        uint64_t ticket = board_launched(bench->board, group, call, false);
        board_channel_started(bench->board, ticket, bench->gpu_time);
        board_channel_finished(bench->board, ticket, bench->gpu_time += duration);
    }
}

static void pass(struct bench *bench, int ticks)
{
    for (int i = 0; i < ticks; i++)
        local_job_poll(bench->job, &bench->tree, &bench->mask, bench->now += MILLISECONDS(100));
}

/* The first rank, as the daemon reads it. */
static const struct watched_rank *report(struct bench *bench)
{
    struct buf text = {0};
    pass(bench, 1);
    cJSON *message = local_job_report(bench->job, &(struct fault_counts){0}, bench->now);
    json_print(&text, message);
    job_report_free(&bench->report);
    bench->report = job_report_from_json(message);
    bench->report_size = text.length;
    cJSON_Delete(message);
    buf_free(&text);
    return bench->report.ranks;
}

static void order(struct bench *bench, const char *kind)
{
    cJSON *message = json_object(), *item = json_add_object(json_add_array(message, kind), NULL);
    json_add_text(item, "id", bench->report.ranks->id);
    json_add_text(item, "communicator", WORLD);
    local_job_take_order(bench->job, message);
    cJSON_Delete(message);
}

static void a_report_does_not_grow_with_the_rate_of_calls(void **fixture)
{
    struct bench *bench = *fixture;
    run_calls(bench, bench->world, &small, 15, 1000);
    report(bench);
    size_t slow = bench->report_size;
    run_calls(bench, bench->world, &small, 300000, 1000);
    const struct communicator_use *use = report(bench)->communicators;
    assert_int_equal(use->collectives, 300015);
    assert_int_equal(use->bytes, 300015 * 16);
    assert_in_range(bench->report_size, slow, slow + 50); /* more digits */
}

static void marks_are_the_roundest_new_ones_and_at_a_standstill_the_latest(void **fixture)
{
    struct bench *bench = *fixture;
    run_calls(bench, bench->world, &small, 31, 1000);
    const struct communicator_use *use = report(bench)->communicators;
    assert_int_equal(use->mark_count, 3);
    for (int i = 0; i < 3; i++)
        assert_int_equal(use->marks[i].number, ((int[]){16, 24, 28})[i]);
    assert_int_equal(report(bench)->communicators->mark_count, 0);
    run_calls(bench, bench->world, &small, 32, 1000);
    pass(bench, 13);
    use = report(bench)->communicators;
    assert_int_equal(use->marks[0].number, 63);
    assert_int_equal(use->marks[1].number, 32);
    assert_int_equal(report(bench)->communicators->marks[0].number, 63);
}

static void the_quickest_is_of_the_largest_since_the_last_report(void **fixture)
{
    struct bench *bench = *fixture;
    const struct board_call send = {OP_SEND, TYPE_INT8, 9000}, receive = {OP_RECV, TYPE_INT8, 8000};
    int pipe = open_communicator(bench, 0xbb, 0, 2, "");
    run_calls(bench, bench->world, &large, 1, 900);
    run_calls(bench, bench->world, &small, 1, 10);
    run_calls(bench, bench->world, &large, 1, 700);
    run_calls(bench, bench->world, &receive, 1, 20);
    run_calls(bench, pipe, &send, 1, 30);
    run_calls(bench, pipe, &receive, 1, 500);
    const struct communicator_use *uses = report(bench)->communicators;
    assert_int_equal(uses[0].quickest.op, OP_ALL_GATHER);
    assert_int_equal(uses[0].quickest.bytes, 2000);
    assert_int_equal(uses[0].quickest.time, 700);
    assert_int_equal(uses[1].quickest.time, 500);
    assert_int_equal(report(bench)->communicators->quickest.time, 0);
}

static void a_standstill_is_reported_at_once_with_its_calls(void **fixture)
{
    struct bench *bench = *fixture;
    board_launched(bench->board, bench->world, &large, false);
    assert_null(report(bench)->state);
    pass(bench, 8);
    assert_false(local_job_report_is_due(bench->job, bench->now));
    pass(bench, 1);
    assert_null(report(bench)->state);
    pass(bench, 2);
    assert_true(local_job_report_is_due(bench->job, bench->now));
    const struct watched_rank *rank = report(bench);
    assert_int_equal(rank->still_for, MILLISECONDS(1300));
    assert_true(rank->state->groups[0].pending[0].queued);
    assert_non_null(rank->process);
    run_calls(bench, bench->world, &small, 1, 1000);
    assert_int_equal(report(bench)->still_for, 0);
}

static void time_that_went_unseen_is_no_standstill(void **fixture)
{
    struct bench *bench = *fixture;
    report(bench);
    bench->now += SECONDS(600);
    assert_int_equal(report(bench)->still_for, 0);
}

static void ranks_are_told_apart_by_gpu_or_by_a_second_membership(void **fixture)
{
    struct bench *bench = *fixture;
    char id[WATCHED_RANK_ID_SIZE];
    open_communicator(bench, 0xbb, 0, 2, "0000:2B:00.0");
    open_communicator(bench, 0xcc, 0, 1, "0000:99:00.0");
    text_copy(id, sizeof id, report(bench)->id);
    assert_int_equal(bench->report.rank_count, 1);
    assert_int_equal(bench->report.ranks->launcher_rank, 7);
    assert_int_equal(bench->report.ranks->communicator_count, 2);
    assert_string_equal(bench->report.ranks->pci, "0000:2b:00");

    open_communicator(bench, 0xaa, 2, 4, "");
    open_communicator(bench, 0xdd, 2, 4, "");
    open_communicator(bench, 0xee, 0, 2, "0000:3c:00.0");
    const struct watched_rank *ranks = report(bench);
    assert_int_equal(bench->report.rank_count, 2);
    assert_string_equal(ranks[0].id, id);
    assert_int_equal(ranks[0].launcher_rank, -1);
    assert_int_equal(ranks[1].communicator_count, 3);
    assert_string_equal(ranks[1].pci, "0000:3c:00");
}

static void a_closed_communicator_returns_when_the_rank_stands_still(void **fixture)
{
    struct bench *bench = *fixture;
    board_close_communicator(bench->board, open_communicator(bench, 0xbb, 0, 2, ""));
    assert_true(report(bench)->communicators[1].closed);
    pass(bench, 101);
    assert_int_equal(report(bench)->communicator_count, 2);
    run_calls(bench, bench->world, &small, 1, 1000);
    assert_int_equal(report(bench)->communicator_count, 1);
}

static void a_trace_begins_with_the_latest_and_is_thinned_by_blocks(void **fixture)
{
    struct bench *bench = *fixture;
    run_calls(bench, bench->world, &small, 1000, 1000);
    assert_int_equal(report(bench)->communicators->trace_count, 0);
    order(bench, "trace");
    const struct communicator_use *use = report(bench)->communicators;
    assert_int_equal(use->trace_count, 512);
    assert_int_equal(use->trace[511].call.number, 1000);

    for (int tick = 0; tick < 4; tick++) { /* more than the ring holds */
        run_calls(bench, bench->world, &small, 1000, 1000);
        run_calls(bench, bench->world, &(struct board_call){OP_SEND}, 1, 1000);
        pass(bench, 1);
    }
    use = report(bench)->communicators;
    assert_int_equal(use->trace_count, 512);
    for (size_t i = 0; i < use->trace_count; i++)
        assert_int_equal(use->trace[i].call.number, 1024 + i / 64 * 512 + i % 64);

    run_calls(bench, bench->world, &small, 3, 1000);
    order(bench, "trace");
    assert_int_equal(report(bench)->communicators->trace_count, 3);
    run_calls(bench, bench->world, &small, 3, 1000);
    local_job_take_order(bench->job, NULL);
    assert_int_equal(report(bench)->communicators->trace_count, 0);
}

static void a_recall_comes_once_and_has_unfinished_calls(void **fixture)
{
    struct bench *bench = *fixture;
    run_calls(bench, bench->world, &small, 3000, 1000);
    board_launched(bench->board, bench->world, &large, false);
    report(bench);
    order(bench, "recall");
    const struct communicator_use *use = report(bench)->communicators;
    assert_int_equal(use->trace_count, 2048);
    assert_int_equal(use->trace[2047].call.op, OP_ALL_GATHER);
    assert_int_equal(use->trace[2047].duration, 0);
    assert_int_equal(report(bench)->communicators->trace_count, 0);
}

static void a_gone_rank_stays_until_it_has_been_replaced(void **fixture)
{
    struct bench *bench = *fixture;
    board_exited(bench->board, 3);
    report(bench);
    pass(bench, 400);
    const struct watched_rank *rank = report(bench);
    assert_int_equal(rank->life, LIFE_EXITED);
    assert_int_equal(rank->exit_status, 3);
    assert_int_equal(rank->gone_for, MILLISECONDS(40100));
    assert_int_equal(rank->state->group_count, 1);
    local_job_add(bench->job, getppid(), bench->now);
    assert_int_equal(report(bench)->pid, getppid());
    assert_int_equal(bench->report.rank_count, 1);
}

static void limited_sight_is_a_notice(void **fixture)
{
    struct bench *bench = *fixture;
    board_limit_sight(bench->board, BOARD_SEES_CALLS);
    report(bench);
    assert_int_equal(report(bench)->sight, SIGHT_CALLS);
    assert_int_equal(bench->report.notices.count, 1);
    assert_non_null(strstr(bench->report.notices.at[0], "/dev/shm"));
}

#define INFO "h:1:2 [0] NCCL INFO "
#define INIT(address, rank, rest) \
    INFO "ncclCommInitRank comm " address " rank " rank " nranks 2 cudaDev 0 nvmlDev 0 " rest

static void a_process_joins_once_for_each_of_its_gpus(void **fixture)
{
    struct bench *bench = *fixture;
    struct init_log log = {0};
    bench->job->processes[0]->log = &log;
    assert_true(init_log_take_line(&log, INIT("0x1", "0", "busId 2b000 commId 0xab - Init START")));
    assert_true(init_log_take_line(&log, INIT("0x2", "1", "busId 3c000 commId 0xab - Init START")));
    const struct watched_rank *ranks = report(bench);
    assert_int_equal(bench->report.rank_count, 2);
    assert_string_equal(ranks[1].joining.name, "00000000000000ab");
    assert_int_equal(ranks[0].joining.rank + ranks[1].joining.rank, 1);
    assert_string_equal(log.inits[0].pci, "0000:2b:00");
    assert_true(init_log_take_line(&log, INIT("0x1", "0", "commId 0xab - Init COMPLETE")));
    assert_true(init_log_take_line(&log, INFO "comm 0x2 rank 1 nranks 2 - Abort COMPLETE"));
    assert_int_equal(report(bench)->joining.size, 0);
    init_log_free(&log);
}

static uint64_t split_name(const char *parent_line, const char *split_line)
{
    struct init_log log = {0};
    init_log_take_line(&log, parent_line);
    assert_true(init_log_take_line(&log, split_line));
    uint64_t name = strtoull(log.inits[1].joining.name, NULL, 16);
    init_log_free(&log);
    return name;
}

static void members_of_a_split_agree_on_its_name(void **fixture)
{
    const char *parent = INIT("0x1", "0", "commId 0xab - Init START");
    const char *split = INIT("0x2", "0", "parent 0x1 splitCount 1 color 5 key 0- Init START");
    uint64_t name = split_name(parent, split);
    assert_int_equal(
        name, split_name(INIT("0x7", "1", "commId 0xab - Init START"),
                         INIT("0x8", "1", "parent 0x7 splitCount 1 color 5 key 1- Init START")));
    assert_int_not_equal(name, split_name(INIT("0x1", "0", "commId 0xac - Init START"), split));
    assert_int_not_equal(
        name,
        split_name(parent, INIT("0x2", "0", "parent 0x1 splitCount 1 color 6 key 0- Init START")));
    assert_int_not_equal(
        name,
        split_name(parent, INIT("0x2", "0", "parent 0x1 splitCount 2 color 5 key 0- Init START")));
}

static void slurms_job_is_read_from_either_kind_of_cgroup(void **fixture)
{
    static const char *const cases[][2] = {
        {"0::/system.slice/slurmstepd.scope/job_812/step_3/user/task_0\n", "812.3"},
        {"5:cpu:/\n4:memory:/slurm_gpu01/uid_1000/job_812/step_batch/task_0\n", "812"},
        {"0::/system.slice/slurmd.service\n1:cpu:/mine/job_5\n", ""},
        {"0::/slurm/job_12x/step_0\n", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char name[MAX_JOB_NAME + 1] = "";
        assert_int_equal(site_slurm_job(cases[i][0], name), *cases[i][1] != '\0');
        assert_string_equal(name, cases[i][1]);
    }
}

static void one_user_cannot_take_all_the_room(void **fixture)
{
    struct local_jobs jobs = {0};
    const struct fault_counts none = {0};
    const pid_t unused = 1 << 22;
    for (int i = 0; i <= MAX_USER_BOARDS; i++)
        site_take_board(&jobs, &(struct handed_board){unused + i, 60001}, "h", &none, 1);
    site_take_board(&jobs, &(struct handed_board){unused, 60002}, "h", &none, 1);
    assert_int_equal(jobs.count, 2);
    assert_int_equal(jobs.at[0]->process_count, MAX_USER_BOARDS);
    assert_non_null(strstr(jobs.at[0]->heading.notices.at[1], "left out"));
    assert_string_equal(jobs.at[1]->heading.user, "60002");
    for (size_t i = 0; i < jobs.count; i++)
        local_job_destroy(jobs.at[i]);
    free(jobs.at);
}

static void a_stack_keeps_the_main_thread_and_the_active_ones(void **fixture)
{
    struct buf summary = {0};
    stack_summarise(
        "Process 10: python train.py\nPython v3.11.7 (/usr/bin/python3.11)\n\n"
        "Thread 12 (active+gil): \"saver\"\n    save (io.py:3)\n"
        "Thread 11 (idle): \"pin\"\n    wait (threading.py:327)\n"
        "Thread 10 (idle): \"MainThread\"\n    step (train.py:7)\n"
        "        Arguments:\n            word: \"private\"\n    <module> (train.py:9)\n",
        10, &summary);
    assert_string_equal(buf_text(&summary),
                        "Thread 10 (idle): \"MainThread\"\n    step (train.py:7)\n"
                        "    <module> (train.py:9)\n"
                        "Thread 12 (active+gil): \"saver\"\n    save (io.py:3)");
    buf_free(&summary);
}

static void faults_count_from_the_jobs_start(void **fixture)
{
    struct port_fault ports[] = {{{"mlx5_0:1", "link_downed", 2}, 1}, {{"eth0", "rx_crc", 0}, 10}};
    struct fault_counts totals = {.ports = ports, .port_count = 2};
    struct fault_counts before = fault_counts_copy(&totals);
    struct job_report made = {0};
    ports[0].rise.count += 3;
    ports[1].rise.count += 9;
    fault_counts_report(&totals, &before, &made);
    assert_int_equal(made.counter_count, 1);
    assert_int_equal(made.counters->count, 3);
    job_report_free(&made);
    fault_counts_free(&before);
}

static void our_ranks_are_watched_only_inside_a_wrapper(void **fixture)
{
    struct error err;
    setenv(PLUGIN_VARIABLE, "/lib/" PLUGIN_FILE, true);
    setenv("PGSTORE_WATCH_SOCKET", "@here", true);
    unsetenv("PGSTORE_WRAPPED");
    for (int wrapped = 0; wrapped < 2; wrapped++, setenv("PGSTORE_WRAPPED", "1", true)) {
        struct strings variables = {0};
        assert_int_equal(environment_build(&(struct env_request){0}, &variables, &err), 0);
        assert_int_equal(strings_contain(&variables, PLUGIN_VARIABLE "=/lib/" PLUGIN_FILE),
                         wrapped);
        assert_true(strings_contain(&variables, wrapped ? "PGSTORE_WATCH_SOCKET=@here"
                                                        : "PGSTORE_WATCH_SOCKET="));
        strings_free(&variables);
    }
}

#define ON_BENCH(test) cmocka_unit_test_setup_teardown(test, open_bench, close_bench)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BENCH(a_report_does_not_grow_with_the_rate_of_calls),
        ON_BENCH(marks_are_the_roundest_new_ones_and_at_a_standstill_the_latest),
        ON_BENCH(the_quickest_is_of_the_largest_since_the_last_report),
        ON_BENCH(a_standstill_is_reported_at_once_with_its_calls),
        ON_BENCH(time_that_went_unseen_is_no_standstill),
        ON_BENCH(ranks_are_told_apart_by_gpu_or_by_a_second_membership),
        ON_BENCH(a_closed_communicator_returns_when_the_rank_stands_still),
        ON_BENCH(a_trace_begins_with_the_latest_and_is_thinned_by_blocks),
        ON_BENCH(a_recall_comes_once_and_has_unfinished_calls),
        ON_BENCH(a_gone_rank_stays_until_it_has_been_replaced),
        ON_BENCH(limited_sight_is_a_notice),
        ON_BENCH(a_process_joins_once_for_each_of_its_gpus),
        cmocka_unit_test(members_of_a_split_agree_on_its_name),
        cmocka_unit_test(slurms_job_is_read_from_either_kind_of_cgroup),
        cmocka_unit_test(one_user_cannot_take_all_the_room),
        cmocka_unit_test(a_stack_keeps_the_main_thread_and_the_active_ones),
        cmocka_unit_test(faults_count_from_the_jobs_start),
        cmocka_unit_test(our_ranks_are_watched_only_inside_a_wrapper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
