#include "worker/rank/heartbeat.h"

#include "proto/util/clock.h"
#include "worker/backend/thread.h"
#include "worker/rank/traffic.h"

#define BEAT_PERIOD MILLISECONDS(100)

/* Sampling takes each socket's lock, so it keeps away from calls short enough to notice. */
enum {
    STILL_BEATS = 5,
    BEATS_PER_SAMPLE = 2
};

static void *keep_beating(void *board)
{
    struct traffic_counter traffic = {0};
    uint64_t progress = 0, still = 0;
    for (;;) {
        board_beat(board);
        uint64_t latest = board_progress_count(board);
        still = latest == progress ? still + 1 : 0;
        progress = latest;
        if (still >= STILL_BEATS && (still - STILL_BEATS) % BEATS_PER_SAMPLE == 0) {
            uint64_t bytes = traffic_sample(&traffic);
            board_set_traffic(board, bytes, traffic.retransmitted);
        }
        clock_sleep(BEAT_PERIOD);
    }
    return NULL;
}

int heartbeat_start(struct board *board, struct error *err)
{
    pthread_t thread;
    board_beat(board); /* a short task may be over before the thread has run */
    if (thread_start(&thread, keep_beating, board, "the heartbeat", err) < 0)
        return -1;
    pthread_detach(thread);
    return 0;
}
