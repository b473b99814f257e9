/* The lines that matter end like these, where COMM is "comm" and an address:
 *
 *     COMM rank 1 nranks 4 ... busId 2b000 commId 0xab - Init START
 *     COMM rank 0 nranks 2 ... busId 2b000 parent 0x55 splitCount 1 color 0 key 1- Init START
 *
 * and the same with "Init COMPLETE". A split has no id, so it is named by a hash of what its
 * members agree on: its parent's name, its place among that parent's splits, and its colour. */
#include "worker/watch/init_log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_INITS = 512,
    MAX_SIZE = 1 << 20,
};

int init_log_parse_version(const char *text)
{
    int version = 0;
    for (int part = 0; part < 3; part++) {
        char *end;
        long number = strtol(text, &end, 10);
        if (end == text || number < 0 || number > 99 || (part < 2 && *end != '.'))
            return 0;
        version = version * 100 + (int)number;
        text = end + 1;
    }
    return version;
}

/* 0 if the line has none. */
static uint64_t field(const char *line, const char *label, int base)
{
    const char *at = strstr(line, label);
    return at ? strtoull(at + strlen(label), NULL, base) : 0;
}

static struct logged_init *find(const struct init_log *log, uint64_t address)
{
    for (size_t i = 0; i < log->count; i++)
        if (log->inits[i].address == address)
            return &log->inits[i];
    return NULL;
}

static void forget(struct init_log *log, struct logged_init *init)
{
    memmove(init, init + 1, (size_t)(log->inits + --log->count - init) * sizeof *init);
}

static uint64_t id_of(const struct init_log *log, const char *line)
{
    if (!strstr(line, " parent "))
        return field(line, " commId ", 16);
    const struct logged_init *parent = find(log, field(line, " parent ", 16));
    uint64_t id = parent ? strtoull(parent->joining.name, NULL, 16) : 0;
    const uint64_t parts[] = {field(line, " splitCount ", 10), field(line, " childCount ", 10),
                              field(line, " color ", 10), field(line, " commId ", 16)};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        id = ((id ^ id >> 31) + parts[i] + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return id;
}

static bool begin(struct init_log *log, uint64_t address, const char *line)
{
    uint64_t size = field(line, " nranks ", 10), rank = field(line, " rank ", 10);
    uint64_t bus = field(line, " busId ", 16);
    if (size < 2 || size > MAX_SIZE || rank >= size)
        return false;
    struct logged_init init = {address, {.size = (int)size, .rank = (int)rank}};
    char pci[GPU_TEXT_SIZE];
    snprintf(init.joining.name, sizeof init.joining.name, "%016" PRIx64, id_of(log, line));
    snprintf(pci, sizeof pci, "%04x:%02x:%02x.%x", (unsigned)(bus >> 20),
             (unsigned)(bus >> 12 & 0xff), (unsigned)(bus >> 4 & 0xff), (unsigned)(bus & 0xf));
    if (!gpu_address_parse(pci, init.pci))
        *init.pci = '\0';
    if (log->count == MAX_INITS)
        forget(log, log->inits);
    *ARRAY_PUSH(log->inits, log->count) = init;
    log->begun = true;
    return true;
}

bool init_log_take_line(struct init_log *log, const char *line)
{
    const char *version = strstr(line, "NCCL version ");
    if (version && !log->version)
        log->version = init_log_parse_version(version + strlen("NCCL version "));
    if (!(line = strstr(line, " NCCL INFO ")))
        return false;
    uint64_t address = field(line, " comm ", 16);
    struct logged_init *known = find(log, address);
    bool starts = strstr(line, "- Init START"), was_waiting = known && !known->complete;
    if (known && strstr(line, "- Init COMPLETE")) {
        known->complete = log->completed = true;
        return was_waiting;
    }
    if (!starts && !strstr(line, "- Abort COMPLETE") && !strstr(line, "- Destroy COMPLETE"))
        return false;
    if (known)
        forget(log, known);
    return (starts && begin(log, address, line)) || was_waiting;
}

void init_log_free(struct init_log *log)
{
    free(log->inits);
    *log = (struct init_log){0};
}
