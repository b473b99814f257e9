/* Who waits for what. Every step costs only as much as the watches that it adds or removes. */
#pragma once

#include "daemon/store/space.h"

/* Answers now if every key is ready, and otherwise once each has been written. */
int waits_wait(struct space_client *client, const struct c10d_request *request, int64_t now,
               struct error *err);
/* Fails if the client could not start another wait now. */
int waits_check_idle(const struct space_client *client, struct error *err);
void waits_join_barrier(struct space_client *client, struct key_entry *entry, int64_t size,
                        int64_t now);
/* Without an answer. */
void waits_cancel(struct space_client *client);

/* Each needs an entry that is ready. */
void waits_value_written(struct key_entry *entry);
void waits_item_pushed(struct key_entry *entry, int64_t now);
void waits_open_barrier(struct key_entry *entry);

/* Offers the item that was kept for the client, if it is still there, to the next in line. */
void waits_end_reservation(struct space_client *client, int64_t now);
