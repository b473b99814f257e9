/* The agent's connection to the daemon, and the outbox that outlives it. */
#pragma once

#include "proto/wire/link.h"
#include "worker/agent/config.h"
#include "worker/agent/outbox.h"
#include "worker/agent/signals.h"

struct uplink {
    const struct agent_config *config;
    struct key key;
    bool has_key, was_connected;
    struct link *link;   /* NULL while there is no connection */
    struct address peer; /* numeric */
    bool welcomed;       /* the outbox flows only then */
    struct outbox outbox;
    int64_t heard_at;
    int64_t next_attempt, pause;
    struct error logged_failure; /* so that a repeat is not logged */
};

/* One attempt, which may block for some seconds: make it while there is no rank to supervise.
 * After LINK_FAILED, try again at `next_attempt`; LINK_REFUSED is final. */
enum link_result uplink_connect(struct uplink *uplink, int64_t deadline, struct error *err);
void uplink_disconnect(struct uplink *uplink);
void uplink_free(struct uplink *uplink);

/* For messages that are worthless once the connection is lost. Takes `message` over. */
void uplink_send(struct uplink *uplink, cJSON *message);
void uplink_watch(const struct uplink *uplink, struct pollset *pollset);
/* Neither blocks, and LINK_FAILED means that the daemon is lost. */
enum link_result uplink_flush(struct uplink *uplink, struct error *err);
enum link_result uplink_receive(struct uplink *uplink, cJSON **message, struct error *err);
