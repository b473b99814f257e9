/* An input is a series of steps: the plug-in writes to a board, bytes of the board are overwritten,
 * or the watcher reads it. Whatever it holds, a report is JSON that the daemon takes whole. The
 * same bytes also serve as a process's NCCL log. */
#include <unistd.h>

#include "proto/board/layout.h"
#include "tests/fuzz/fuzz.h"
#include "worker/watch/board_view.h"
#include "worker/watch/init_log.h"

enum {
    SLOTS = 4, /* that get damaged */
    MOST_STEPS = 48,
    STEP_SIZE = 12,
};

struct fuzzed_step {
    uint8_t kind, slot;
    uint16_t place;
    uint64_t value;
};

static void write_calls(struct board *board, const struct fuzzed_step *step)
{
    struct board_call call = {step->value % (OP_RECV + 2), step->value >> 8 & 15, step->value >> 24,
                              (int8_t)(step->value >> 16)};
    for (int i = 0; i <= step->place % (BOARD_RECORDS + 64); i++) {
        uint64_t ticket = board_launched(board, step->slot % SLOTS, &call, false);
        if (step->slot & 16)
            board_channel_started(board, ticket, 10 * i + 1);
        if (step->slot & 32)
            board_channel_finished(board, ticket, 10 * i + 7);
    }
}

static void damage(void *part, size_t size, const struct fuzzed_step *step)
{
    memcpy((char *)part + step->place % (size - sizeof step->value), &step->value,
           1 + step->slot / SLOTS % sizeof step->value);
}

static void check_report(struct board_view *view, bool still, int64_t now)
{
    struct job_report report = {0};
    struct early_call_lists early = {0};
    struct buf text = {0};
    struct error err;
    text_copy(report.job, sizeof report.job, board_view_process(view).identity.job);
    for (size_t i = 0; i < board_view_rank_count(view); i++) {
        struct watched_rank *rank = ARRAY_PUSH(report.ranks, report.rank_count);
        rank->state = still ? xcalloc(1, sizeof *rank->state) : NULL;
        board_view_fill(view, i, rank, &early, now);
    }
    hidden_waits_reveal(&early);
    cJSON *sent = json_object();
    job_report_to_json(&report, sent);
    json_print(&text, sent);
    cJSON *received = json_parse(text.data, text.length, &err);
    require(received, "a report is JSON");
    struct job_report read = job_report_from_json(received);
    require(read.rank_count == report.rank_count, "every rank arrives");
    for (size_t i = 0; i < read.rank_count; i++) {
        const struct watched_rank *rank = &report.ranks[i];
        require(read.ranks[i].communicator_count == rank->communicator_count,
                "every communicator arrives");
        for (size_t k = 0; k < rank->communicator_count; k++)
            require(read.ranks[i].communicators[k].trace_count ==
                        rank->communicators[k].trace_count,
                    "a trace is in order, and within its limit");
    }
    job_report_free(&read);
    job_report_free(&report);
    cJSON_Delete(sent);
    cJSON_Delete(received);
    buf_free(&text);
}

static void take_step(struct board *board, struct board_view *view, const struct fuzzed_step *step,
                      int64_t now)
{
    int slot = step->slot % SLOTS;
    switch (step->kind % 9) {
    case 0:
        board_name_communicator(board, board_open_communicator(board, NULL), step->value & 1, slot,
                                step->place % 4);
        break;
    case 1:
        board_close_communicator(board, slot);
        break;
    case 2:
        write_calls(board, step);
        break;
    case 3:
        damage(board, offsetof(struct board, groups), step);
        break;
    case 4: /* its peers would take most of the hits */
        damage(&board->groups[slot], offsetof(struct board_group, peers[2]), step);
        break;
    case 5:
        damage(&board->groups[slot].started_place,
               sizeof *board->groups - offsetof(struct board_group, started_place) + 1, step);
        break;
    case 6:
        damage(board->records[slot], 8 * sizeof **board->records, step);
        break;
    case 7:
        board_view_poll(view, now);
        board_view_order(view, step->place % 2, "0000000000000000", step->value & 1);
        break;
    default:
        if (step->place & 1) /* or else the board has changed since */
            board_view_poll(view, now);
        check_report(view, step->value & 1, now);
    }
}

static void read_as_log(const uint8_t *data, size_t size)
{
    struct init_log log = {0};
    char *text = xstrndup((const char *)data, size), *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));)
        init_log_take_line(&log, line);
    for (size_t i = 0; i < log.count; i++)
        require(log.inits[i].joining.rank >= 0 &&
                    log.inits[i].joining.rank < log.inits[i].joining.size,
                "a rank is within its communicator");
    init_log_free(&log);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd;
    struct board *board = board_create(&fd);
    require(board, "there is memory for a board");
    struct board_view *view = board_view_create(board_inspect(fd), 0);
    close(fd);
    board_name_communicator(board, board_open_communicator(board, NULL), 0, 0, 2);
    int64_t now = 0;
    for (size_t i = 0; i < MIN_OF(size / STEP_SIZE, MOST_STEPS); i++) {
        const uint8_t *at = data + i * STEP_SIZE;
        struct fuzzed_step step = {at[0], at[1], (uint16_t)(at[2] | at[3] << 8)};
        memcpy(&step.value, at + 4, sizeof step.value);
        take_step(board, view, &step, now += SECONDS(1));
    }
    board_view_poll(view, now);
    check_report(view, true, now);
    board_view_destroy(view);
    board_detach(board);
    read_as_log(data, size);
    return 0;
}
