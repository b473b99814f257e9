/* Ranks as forked processes on the cuda backend, with no daemon between them. Any failure prints
 * its cause and ends the rank. */
#pragma once

#include "worker/backend/backend.h"

struct test_rank {
    const struct backend *cuda;
    int rank, size;
    struct stream *stream;
    struct error err;
    struct shared_area *shared;
};

/* Runs `work` in `size` processes, on a GPU each if there are enough. Returns an exit status. */
int test_rank_run(int size, void (*work)(struct test_rank *self));

/* Fails with the rank's latest error, unless `holds`. */
void test_rank_require(struct test_rank *self, bool holds, const char *format, ...) PRINTF_LIKE(3);
void test_rank_barrier(struct test_rank *self);
/* Fills `all` with every rank's PEER_HANDLE_SIZE bytes. */
void test_rank_exchange(struct test_rank *self, const unsigned char *own, unsigned char *all);
void *test_rank_allocate(struct test_rank *self, size_t bytes);
/* Returns when the copy, and all before it on the stream, is done. */
void test_rank_copy(struct test_rank *self, void *to, const void *from, size_t bytes);
void test_rank_synchronize(struct test_rank *self);

struct peer_reducer *test_rank_connect_peers(struct test_rank *self, int64_t timeout);
void test_rank_disconnect_peers(struct test_rank *self, struct peer_reducer *reducer);
void test_rank_sum(struct test_rank *self, struct peer_reducer *reducer, enum peer_kernel kernel,
                   struct collective call);
