/* Every node may find a fault at the same instant, so counting the drained and draining one more
 * must be one step. The controller refuses a second reservation of one name, which makes that a
 * lock for the whole cluster. It covers only the node to be drained, and lapses after a minute.
 * Those who wait for it go on counting, so that once the cap is reached nobody needs it. */
#include "tools/pgctl/slurm/node.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/model/verdict.h"
#include "proto/util/clock.h"
#include "proto/util/map.h"
#include "tools/pgctl/slurm/command.h"

#define OUR_REASON "pgstore: "
#define LOCK "ReservationName=pgstore-drain"

static const int64_t PATIENCE = SECONDS(4);

enum {
    NODES_PER_DRAIN = 20,
    LONGEST_PAUSE_MS = 1000,
};

/* All nodes are asked for, since the controller's answer about one has a stale count of CPUs. */
int slurm_node_load(const char *name, int64_t deadline, struct slurm_node *node, struct error *err)
{
    struct buf answer = {0};
    struct map seen = {0};
    *node = (struct slurm_node){0};
    int status =
        slurm_ask(SLURM_WORDS("sinfo", "--noheader", "--all", "--Node", "--format=%N %C %G %E"),
                  deadline, &answer, err);
    for (char *rest = answer.data, *reason; (reason = strsep(&rest, "\n"));) {
        char *other = strsep(&reason, " "), *cpus = strsep(&reason, " ");
        const char *gres = strsep(&reason, " ");
        /* A node has a line for each of its partitions. */
        if (!reason || map_put_text(&seen, other, other))
            continue;
        node->drained_by_us += starts_with(reason, OUR_REASON);
        if (!streq(other, name))
            continue;
        node->allocated = !starts_with(cpus, "0/");
        node->has_gpus = strstr(gres, "gpu") != NULL;
        node->out_of_service = *reason && !streq(reason, "none");
    }
    node->cluster_size = (int)map_count(&seen);
    if (status == 0 && !map_get_text(&seen, name))
        status = error_set(err, "sinfo lists no node %s", name);
    map_clear(&seen, NULL);
    buf_free(&answer);
    return status;
}

/* Newer releases print a line for each script if the two differ. */
int slurm_script_timeout(const char *script, int64_t deadline, int64_t *timeout, struct error *err)
{
    struct buf answer = {0};
    char *own = xasprintf("%sTimeout", script);
    int status = slurm_ask(SLURM_WORDS("scontrol", "show", "config"), deadline, &answer, err);
    *timeout = SECONDS(UINT16_MAX);
    for (char *rest = answer.data, *value; (value = strsep(&rest, "\n"));) {
        char *key = text_trim(strsep(&value, "=")), *end = value;
        long seconds = value ? strtol(value, &end, 10) : 0;
        if (end != value && (streq(key, own) || streq(key, "PrologEpilogTimeout")))
            *timeout = SECONDS(CLAMP(seconds, 0, UINT16_MAX));
    }
    free(own);
    buf_free(&answer);
    return status;
}

static void describe(const struct finding *finding, struct buf *text)
{
    buf_printf(text, OUR_REASON "%s", finding_kind_name(finding));
    if (finding->part_count > 0)
        buf_printf(text, " %s", finding->parts->name);
    if (finding->part_count > 1)
        buf_printf(text, " and %zu more", finding->part_count - 1);
    buf_printf(text, ": %s", finding->evidence ? finding->evidence : "");
}

void drain_reason(const struct finding *finding, char reason[DRAIN_REASON_SIZE])
{
    struct buf text = {0};
    describe(finding, &text);
    text_copy(reason, DRAIN_REASON_SIZE, text.data);
    if (text.length >= DRAIN_REASON_SIZE)
        text_copy(reason + DRAIN_REASON_SIZE - sizeof "...", sizeof "...", "...");
    /* scontrol strips quotes, and sacctmgr separates its columns with bars. */
    for (char *at = reason; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"'\\`|", *at))
            *at = ' ';
    buf_free(&text);
}

static int check_room(const char *name, int cap, struct error *err)
{
    struct slurm_node node;
    if (slurm_node_load(name, clock_now() + PATIENCE, &node, err) < 0)
        return -1;
    if (node.out_of_service)
        return error_set(err, "it has been taken out of service meanwhile");
    if (cap == DRAIN_CAP_BY_SIZE)
        cap = (node.cluster_size + NODES_PER_DRAIN - 1) / NODES_PER_DRAIN;
    if (node.drained_by_us >= cap)
        return error_set(err, "the cap is reached: pgstore has %d drained, and may have %d",
                         node.drained_by_us, cap);
    return 0;
}

static int lock(const char *name, struct error *err)
{
    char *nodes = xasprintf("Nodes=%s", name);
    int status =
        slurm_ask(SLURM_WORDS("scontrol", "create", "reservation", LOCK, nodes, "Users=root",
                              "StartTime=now", "Duration=1", "Flags=IGNORE_JOBS,OVERLAP"),
                  clock_now() + PATIENCE, NULL, err);
    free(nodes);
    return status;
}

static int drain_and_unlock(const char *name, const char *reason, int cap, struct error *err)
{
    char *node = xasprintf("NodeName=%s", name), *why = xasprintf("Reason=%s", reason);
    struct error ignored;
    int status = check_room(name, cap, err);
    if (status == 0)
        status = slurm_ask(SLURM_WORDS("scontrol", "update", node, "State=DRAIN", why),
                           clock_now() + PATIENCE, NULL, err);
    slurm_ask(SLURM_WORDS("scontrol", "delete", LOCK), clock_now() + PATIENCE, NULL, &ignored);
    free(node);
    free(why);
    return status;
}

int slurm_node_drain(const char *name, const char *reason, int cap, int64_t deadline,
                     struct error *err)
{
    while (check_room(name, cap, err) == 0) {
        if (lock(name, err) == 0)
            return drain_and_unlock(name, reason, cap, err);
        clock_sleep(MILLISECONDS(randombytes_uniform(LONGEST_PAUSE_MS)));
        if (clock_now() + PATIENCE >= deadline)
            return error_wrap(err, "cannot make the reservation that guards the cap");
    }
    return -1;
}
