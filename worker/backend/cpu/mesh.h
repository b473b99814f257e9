/* Messages between the ranks of a communicator. Each direction of each pair has its own connection,
 * which the sender makes when it first needs it. One thread at a time exchanges. */
#pragma once

#include "worker/backend/backend.h"
#include "worker/backend/interface.h"

struct mesh;

/* Goes before every message, so that ranks in different calls fail rather than mix their data. */
struct message_header {
    uint64_t count; /* of the whole call */
    uint8_t op, type, reduction, unused;
    int32_t root;
};

struct transfer {
    int peer;
    bool sending;
    void *data;
    size_t length; /* nothing travels if it is 0 */
    struct message_header header;

    size_t moved; /* the mesh's own, and zero at first */
    struct message_header received;
};

struct mesh *mesh_create(const struct interface *interface, const unsigned char id[COMM_ID_SIZE],
                         int rank, int size, int64_t deadline, struct error *err);
void mesh_destroy(struct mesh *mesh);
/* Runs the transfers at once, but those on one connection in order. Blocks until all are done, a
 * peer fails, or the mesh is interrupted. */
int mesh_exchange(struct mesh *mesh, struct transfer *transfers, size_t count, struct error *err);
/* Fails this exchange and all later ones. Safe from any thread. */
void mesh_interrupt(struct mesh *mesh);
