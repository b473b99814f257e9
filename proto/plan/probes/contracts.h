#pragma once

/* The cases of the contracts probe. Each of the three on waiting comes in WAIT_VARIANTS, at an
 * offset of 2 * blocking + barrier. */
enum {
    WAIT_VARIANTS = 4
};

enum contract {
    SAME_DEVICE_KEY,
    NEW_DEVICE_KEY,
    SAME_KEY_OTHER_PG,
    COLLECTIVE_KEY,
    P2P_PAIR_KEY,
    P2P_PAIR_SYMMETRIC,
    WAIT_STREAM,
    WAIT_HOST_POLL = WAIT_STREAM + WAIT_VARIANTS,
    BARRIER_HOST_SYNC = WAIT_HOST_POLL + WAIT_VARIANTS,
    FUTURE_MARKED_AFTER_ENQUEUE = BARRIER_HOST_SYNC + WAIT_VARIANTS,
    FUTURE_DEVICE_AWARE,
    FUTURE_NOT_COMPLETION_PROOF,
    BLOCKING_DISABLES_ASYNC_HANDLER,
    NONBLOCKING_HAS_WATCHDOG,
    TIMEOUT_USES_WORK_START,
    CONTRACTS
};

struct contract_case {
    const char *topic, *name;
    const char *promise;
};

extern const struct contract_case contract_cases[CONTRACTS];
