/* Ranks as forked processes on the cuda backend, with no daemon between them. Any failure prints
 * its cause and ends the rank. */
#pragma once

#include "worker/backend/backend.h"

struct crew {
    const struct backend *cuda;
    int rank, size;
    struct stream *stream;
    struct error err;
    struct meeting_place *place;
};

/* Runs `work` in `size` processes, on a GPU each if there are enough. Returns an exit status. */
int crew_run(int size, void (*work)(struct crew *crew));

/* Fails with the crew's latest error, unless `holds`. */
void crew_require(struct crew *crew, bool holds, const char *format, ...) PRINTF_LIKE(3);
void crew_barrier(struct crew *crew);
/* Fills `all` with every rank's PEER_HANDLE_SIZE bytes. */
void crew_exchange(struct crew *crew, const unsigned char *own, unsigned char *all);
void *crew_allocate(struct crew *crew, size_t bytes);
/* Returns when the copy, and all before it on the stream, is done. */
void crew_copy(struct crew *crew, void *to, const void *from, size_t bytes);
void crew_synchronize(struct crew *crew);

struct peer_reducer *crew_connect_peers(struct crew *crew, int64_t timeout);
void crew_disconnect_peers(struct crew *crew, struct peer_reducer *reducer);
void crew_sum(struct crew *crew, struct peer_reducer *reducer, enum peer_kernel kernel,
              struct collective call);
