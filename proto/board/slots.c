/* Which slot a new group gets. A closed group stays for as long as there is room: it shows that
 * this rank finished what a peer is still waiting in. */
#include <string.h>

#include "proto/board/layout.h"

static struct board_group *best_slot(struct board *board)
{
    struct board_group *oldest = NULL;
    for (struct board_group *group = board->groups; group < board->groups + BOARD_GROUPS; group++) {
        uint32_t state = group->state;
        if (state == GROUP_UNUSED)
            return group;
        if (state == GROUP_CLOSED && (!oldest || group->opened < oldest->opened))
            oldest = group;
    }
    return oldest;
}

struct board_group *board_claim_group(struct board *board)
{
    for (struct board_group *group; (group = best_slot(board));) {
        uint32_t state = group->state;
        if ((state != GROUP_UNUSED && state != GROUP_CLOSED) ||
            !atomic_compare_exchange_strong(&group->state, &state, GROUP_OPENING))
            continue;
        /* A reader that sees any of the new contents must also see that the slot was claimed. */
        atomic_thread_fence(memory_order_release);
        group->base = group->places;
        memset(&group->board, 0, sizeof *group - offsetof(struct board_group, board));
        return group;
    }
    return NULL;
}

void board_publish_group(struct board *board, struct board_group *group)
{
    group->opened = atomic_fetch_add(&board->groups_opened, 1) + 1;
    group->state = GROUP_OPEN;
}
