#include "worker/host/launcher.h"

#include <limits.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/util/units.h"

/* A family applies only if its rank, size and local rank are all set. That tells a launcher's task
 * from a shell that merely inherited some of them: a batch script has SLURM_PROCID but no step, and
 * srun sets PMI_RANK but no MPI_LOCALRANKID. */
struct launcher_variables {
    const char *name;
    const char *rank, *size, *local_rank, *local_size;
    const char *node; /* if set, `local_size` lists every node's, and this one indexes it */
};

/* Innermost first. */
static const struct launcher_variables launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
     "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_NODEID"},
    {"Kubernetes", "JOB_COMPLETION_INDEX"},
};

static bool is_set(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    return text && *text;
}

static bool applies(const struct launcher_variables *variables)
{
    return is_set(variables->rank) && (!variables->size || is_set(variables->size)) &&
           (!variables->local_rank || is_set(variables->local_rank));
}

/* An unset variable leaves `*value` alone. */
static int read_number(const char *variable, int min, int max, int *value, struct error *err)
{
    int64_t number;
    if (!is_set(variable))
        return 0;
    if (units_parse_integer(getenv(variable), min, max, &number, err) < 0)
        return error_wrap(err, "%s", variable);
    *value = (int)number;
    return 0;
}

/* Entry number `node` of a list such as "8(x63),4", or 0. */
static int tasks_on_node(const char *list, long node)
{
    for (char *end; *list; list = end + (*end == ',')) {
        long tasks = strtol(list, &end, 10), nodes = 1;
        if (starts_with(end, "(x")) {
            nodes = strtol(end + 2, &end, 10);
            end += *end == ')';
        }
        if (tasks < 1 || tasks > INT_MAX || nodes < 1)
            break;
        if (node < nodes)
            return (int)tasks;
        node -= nodes;
    }
    return 0;
}

static int read_local_size(const struct launcher_variables *variables, int *local_size,
                           struct error *err)
{
    int node = 0;
    if (!variables->node || !is_set(variables->local_size))
        return read_number(variables->local_size, 1, INT_MAX, local_size, err);
    if (read_number(variables->node, 0, INT_MAX, &node, err) < 0)
        return -1;
    const char *list = getenv(variables->local_size);
    *local_size = list ? tasks_on_node(list, node) : 0;
    if (!*local_size)
        return error_set(err, "%s: \"%s\" has no count for node %d", variables->local_size, list,
                         node);
    return 0;
}

/* enroot's hook for PyTorch images copies Slurm's numbers to torchrun's names, all but the local
 * size. So a family that lacks it borrows that of an outer one in which the task has its place. */
static const struct launcher_variables *source_of_local_size(const struct launcher_variables *own)
{
    if (!own->local_rank || is_set(own->local_size))
        return own;
    for (const struct launcher_variables *outer = own + 1; outer < launchers + COUNT_OF(launchers);
         outer++)
        if (applies(outer) && is_set(outer->local_size) &&
            streq(getenv(outer->local_rank), getenv(own->local_rank)))
            return outer;
    return own;
}

static int read_variables(const struct launcher_variables *variables,
                          struct launcher_info *launcher, struct error *err)
{
    enum {
        MAX_LOCAL_RANK = 65535
    };
    launcher->name = variables->name;
    if (read_number(variables->size, 1, INT_MAX, &launcher->size, err) < 0 ||
        read_number(variables->rank, 0, launcher->size ? launcher->size - 1 : INT_MAX,
                    &launcher->rank, err) < 0 ||
        read_number(variables->local_rank, 0, MAX_LOCAL_RANK, &launcher->local_rank, err) < 0 ||
        read_local_size(source_of_local_size(variables), &launcher->local_size, err) < 0)
        return error_wrap(err, "%s's variables", variables->name);
    launcher->local_size = MAX_OF(launcher->local_size, launcher->local_rank + 1);
    struct error ignored;
    if (is_set("SLURM_STEP_GPUS"))
        read_number("SLURM_GPUS_ON_NODE", 1, MAX_RANKS_PER_WORKER, &launcher->slurm_gpus, &ignored);
    return 0;
}

int launcher_detect(struct launcher_info *launcher, struct error *err)
{
    *launcher = (struct launcher_info){.local_size = 1};
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (applies(&launchers[i]))
            return read_variables(&launchers[i], launcher, err);
    return 0;
}

void launcher_describe(const struct launcher_info *launcher, cJSON *parent)
{
    if (!launcher->name)
        return;
    cJSON *out = json_add_object(parent, "launcher");
    json_add_text(out, "name", launcher->name);
    json_add_integer(out, "rank", launcher->rank);
    if (launcher->size)
        json_add_integer(out, "size", launcher->size);
    json_add_integer(out, "local_rank", launcher->local_rank);
}

void launcher_describe_switches(cJSON *parent)
{
    json_add_known_text(parent, "slurm_address", getenv("SLURM_TOPOLOGY_ADDR"));
    json_add_known_text(parent, "slurm_pattern", getenv("SLURM_TOPOLOGY_ADDR_PATTERN"));
}
