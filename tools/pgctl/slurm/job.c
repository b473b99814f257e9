/* scontrol prints a record for the job, and for the number of an array's or a heterogeneous job's
 * first also one for each of the others. A record starts with JobId= and is made of KEY=VALUE
 * words. With --details, a line that starts with Nodes= gives the resources of like nodes:
 *
 *     Nodes=gpu[1-2] CPU_IDs=0-63 Mem=0 GRES=gpu:h100:8(IDX:0-7),bandwidth(CNT:4)
 */
#include "tools/pgctl/slurm/job.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "tools/pgctl/slurm/command.h"

enum {
    MOST_GPUS_OF_A_NODE = 4096
};

static const char *const gres_keys[GRES_SCOPE_COUNT] = {"TresPerNode", "TresPerSocket",
                                                        "TresPerTask", "TresPerJob"};

/* The value of the first such word, for the caller to free; "" if there is none or it is unset. */
static char *field(const char *text, const char *key)
{
    size_t length = strlen(key);
    for (const char *at = text; (at = strstr(at, key)); at += length) {
        if ((at > text && at[-1] != ' ' && at[-1] != '\n') || at[length] != '=')
            continue;
        const char *value = at + length + 1;
        return xstrndup(value, starts_with(value, "(null)") ? 0 : strcspn(value, " \n"));
    }
    return xstrdup("");
}

static int number_in(const char *text, int most)
{
    long number = strtol(text, NULL, 10);
    return (int)CLAMP(number, 0, most);
}

static int number_field(const char *text, const char *key)
{
    char *value = field(text, key);
    int number = number_in(value, INT32_MAX);
    free(value);
    return number;
}

static bool field_is(const char *text, const char *key, const char *expected)
{
    char *value = field(text, key);
    bool is = streq(value, expected);
    free(value);
    return is;
}

static void hosts_field(const char *text, const char *key, struct strings *names)
{
    char *value = field(text, key);
    struct hostlist hosts = {0};
    struct error ignored;
    if (*value && hostlist_parse(value, &hosts, &ignored) == 0)
        hostlist_names(&hosts, names);
    hostlist_free(&hosts);
    free(value);
}

/* Returns the number of GPUs, and appends the rest to `others`. */
static int read_gres(const char *list, struct buf *others)
{
    int gpus = 0;
    while (*list) {
        size_t length = strcspn(list, "(,");
        bool counted = starts_with(list + length, "(CNT:");
        const char *colon = counted ? list + length + strlen("(CNT") : memrchr(list, ':', length);
        int count = colon ? number_in(colon + 1, INT32_MAX) : 0;
        if (starts_with(list, "gpu:") || starts_with(list, "gpu("))
            gpus = MIN_OF(gpus + MIN_OF(count, MOST_GPUS_OF_A_NODE), MOST_GPUS_OF_A_NODE);
        else if (count > 0)
            buf_printf(others, "%s%.*s:%d", others->length ? "," : "",
                       (int)(counted ? length : (size_t)(colon - list)), list, count);
        list += length;
        list += *list == '(' ? strcspn(list, ")") : 0;
        list += strspn(list, "),");
    }
    return gpus;
}

static void read_resources(struct slurm_job *job, struct slurm_component *component,
                           const char *line)
{
    struct strings nodes = {0};
    struct buf others = {0};
    char *gres = field(line, "GRES");
    int gpus = read_gres(gres, &others);
    bool first = !component->other_gres;
    if (first || !streq(component->other_gres, buf_text(&others)))
        text_replace(&component->other_gres, first ? buf_text(&others) : "");
    component->fewest_gpus = first ? gpus : MIN_OF(component->fewest_gpus, gpus);
    component->most_gpus = MAX_OF(component->most_gpus, gpus);
    hosts_field(line, "Nodes", &nodes);
    for (size_t i = 0; gpus > 0 && i < nodes.count; i++) {
        *(int *)map_ensure_text(&job->gpus, nodes.at[i], sizeof(int)) += gpus;
        component->gpus += gpus;
    }
    strings_free(&nodes);
    buf_free(&others);
    free(gres);
}

/* The plain number of an array's last task, or of a first component, stands for all the others. */
static char *unique_id(const char *record)
{
    int array = number_field(record, "ArrayJobId"), leader = number_field(record, "HetJobId");
    if (array)
        return xasprintf("%d_%d", array, number_field(record, "ArrayTaskId"));
    if (leader)
        return xasprintf("%d+%d", leader, number_field(record, "HetJobOffset"));
    return field(record, "JobId");
}

static void add_component(struct slurm_job *job, char *record)
{
    struct slurm_component *component = ARRAY_PUSH(job->components, job->component_count);
    *component = (struct slurm_component){unique_id(record), number_field(record, "HetJobOffset"),
                                          field(record, "Partition")};
    component->features = field(record, "Features");
    component->reservation = field(record, "Reservation");
    component->tasks = number_field(record, "NumTasks");
    for (size_t i = 0; i < COUNT_OF(gres_keys); i++)
        component->gres_per[i] = field(record, gres_keys[i]);
    hosts_field(record, "NodeList", &component->nodes);
    hosts_field(record, "ReqNodeList", &component->required);
    hosts_field(record, "ExcNodeList", &component->excluded);
    for (char *line; (line = strsep(&record, "\n"));)
        if (starts_with(line + strspn(line, " "), "Nodes="))
            read_resources(job, component, line);
    if (!component->other_gres)
        component->other_gres = xstrdup("");
}

/* The job's name, and all from its command on, are the user's text and may look like fields. Of
 * those lines only the requests for GRES are kept. */
static void blank_free_text(char *record)
{
    char *name = strstr(record, " JobName="), *line = strstr(record, "\n   Command=");
    for (; line; line = strchr(line + 1, '\n')) {
        size_t kept = starts_with(line, "\n   TresPer") ? 4 + strcspn(line + 4, " \n") : 1;
        memset(line + kept, ' ', strcspn(line + kept, "\n"));
    }
    if (name)
        memset(name, ' ', strcspn(name, "\n"));
}

static void split_records(const char *text, struct strings *records)
{
    while (*text) {
        const char *next = strstr(text, "\nJobId=");
        size_t length = next ? (size_t)(next + 1 - text) : strlen(text);
        char *record = xstrndup(text, length);
        blank_free_text(record);
        strings_add(records, record);
        free(record);
        text += length;
    }
}

int slurm_job_parse(const char *id, const char *text, struct slurm_job *job, struct error *err)
{
    struct strings records = {0};
    const char *own = NULL;
    *job = (struct slurm_job){0};
    split_records(text, &records);
    for (size_t i = 0; i < records.count && !own; i++)
        own = field_is(records.at[i], "JobId", id) ? records.at[i] : NULL;
    if (!own) {
        strings_free(&records);
        return error_set(err, "scontrol does not describe job %s", id);
    }
    int leader = number_field(own, "HetJobId");
    *job = (struct slurm_job){
        .id = leader ? xasprintf("%d", leader) : unique_id(own),
        .running = field_is(own, "JobState", "RUNNING"),
        .batch = number_field(own, "BatchFlag") > 0,
        .may_requeue = number_field(own, "Requeue") > 0,
        .heterogeneous = leader > 0,
        .restarts = number_field(own, "Restarts"),
    };
    for (size_t i = 0; i < records.count; i++)
        if (leader ? number_field(records.at[i], "HetJobId") == leader : records.at[i] == own)
            add_component(job, records.at[i]);
    strings_free(&records);
    return 0;
}

int slurm_job_load(const char *id, int64_t deadline, struct slurm_job *job, struct error *err)
{
    if (!*id || id[strspn(id, "0123456789")])
        return error_set(err, "SLURM_JOB_ID is \"%.40s\", which is no job's number", id);
    struct buf text = {0};
    int status =
        slurm_ask(SLURM_WORDS("scontrol", "--details", "show", "job", id), deadline, &text, err);
    if (status == 0)
        status = slurm_job_parse(id, buf_text(&text), job, err);
    buf_free(&text);
    return status;
}

void slurm_reservation_load(const char *name, int64_t deadline, struct strings *nodes)
{
    struct buf text = {0};
    struct error ignored;
    slurm_ask(SLURM_WORDS("scontrol", "show", "reservation", name), deadline, &text, &ignored);
    char *flags = field(buf_text(&text), "Flags");
    if (!strstr(flags, "FLEX") && !strstr(flags, "ANY_NODES"))
        hosts_field(buf_text(&text), "Nodes", nodes);
    free(flags);
    buf_free(&text);
}

void slurm_job_free(struct slurm_job *job)
{
    for (size_t i = 0; i < job->component_count; i++) {
        struct slurm_component *component = &job->components[i];
        free(component->id);
        free(component->partition);
        free(component->other_gres);
        free(component->features);
        free(component->reservation);
        for (size_t j = 0; j < GRES_SCOPE_COUNT; j++)
            free(component->gres_per[j]);
        strings_free(&component->nodes);
        strings_free(&component->required);
        strings_free(&component->excluded);
    }
    free(job->components);
    free(job->id);
    map_clear(&job->gpus, free);
    *job = (struct slurm_job){0};
}
