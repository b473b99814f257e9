/* What a process's NCCL log says of the communicators that it is creating. It does no I/O. */
#pragma once

#include "proto/model/job_report.h"

enum {
    FIRST_WATCHABLE_NCCL = 22600
};

struct logged_init {
    uint64_t address; /* of the communicator, in the process */
    struct joining joining;
    char pci[GPU_ADDRESS_SIZE];
    bool complete;
};

/* Zeroed has seen nothing. */
struct init_log {
    int version;               /* as in 22809, or 0 */
    struct logged_init *inits; /* oldest first, until they are destroyed */
    size_t count;
    bool begun, completed; /* any with peers */
};

/* True if the process began or ceased to wait for its peers. */
bool init_log_take_line(struct init_log *log, const char *line);
void init_log_free(struct init_log *log);
/* Of text such as "2.28.9+cuda12.9"; 0 if it is none. */
int init_log_parse_version(const char *text);
