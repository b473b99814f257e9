/* A node counts if it is in the job's partition and reservation, is not excluded, and has the GPUs
 * and features that the job asks of each. Those that are down may come back, and count too. The job
 * needs as many as it has now, and the largest of them must hold all its GPUs.
 *
 * A job that waits for ever is worse than one that ends and says why. So where a constraint is more
 * than a list with & or with |, a node must be able to stand in for those that are avoided: it
 * needs each of the named features that they have. */
#include "tools/pgctl/slurm/spare_nodes.h"

#include <stdlib.h>

struct listed_node {
    const char *name, *gres;
    struct strings features;
};

struct gpu_gres {
    char type[64]; /* or empty */
    int64_t count;
};

static void split(const char *text, const char *separators, struct strings *words)
{
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        strings_addf(words, "%.*s", (int)length, text);
        text += length;
    }
}

/* Takes the next GPUs off a list such as a node's "gpu:h100:8(S:0,1),nic:2", or a job's "gres:gpu"
 * or "cpu=2,gres/gpu:h100=1". False at its end. */
static bool next_gpus(const char **list, struct gpu_gres *gpus)
{
    bool found = false;
    while (**list && !found) {
        struct strings words = {0};
        char *entry = xstrndup(*list, strcspn(*list, "(,"));
        split(entry, ":/=", &words);
        size_t first = words.count > 0 && streq(words.at[0], "gres");
        found = first < words.count && streq(words.at[first], "gpu");
        *gpus = (struct gpu_gres){.count = 1};
        for (size_t i = first + 1; i < words.count; i++) {
            char *end;
            long number = strtol(words.at[i], &end, 10);
            if (!*end && i + 1 == words.count)
                gpus->count = CLAMP(number, 0, INT32_MAX);
            else if (i == first + 1)
                text_copy(gpus->type, sizeof gpus->type, words.at[i]);
        }
        *list += strlen(entry);
        *list += **list == '(' ? strcspn(*list, ")") : 0;
        *list += strspn(*list, "),");
        strings_free(&words);
        free(entry);
    }
    return found;
}

static int64_t count_gpus(const struct listed_node *node, const char *type)
{
    int64_t count = 0;
    struct gpu_gres has;
    for (const char *list = node->gres; next_gpus(&list, &has);)
        count += !*type || streq(type, has.type) ? has.count : 0;
    return MIN_OF(count, INT32_MAX);
}

/* Of those for the whole job, every node must give one. */
static bool has_gpus(const struct slurm_component *component, const struct listed_node *node)
{
    struct gpu_gres wanted;
    for (int scope = 0; scope < GRES_SCOPE_COUNT; scope++)
        for (const char *list = component->gres_per[scope]; next_gpus(&list, &wanted);)
            if (count_gpus(node, wanted.type) <
                (scope == GRES_PER_JOB ? MIN_OF(wanted.count, 1) : wanted.count))
                return false;
    return true;
}

static int by_size(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

/* Whether the `needed` largest have room for `total` portions of those GPUs. */
static bool have_room(const struct listed_node *nodes, size_t count, size_t needed,
                      const struct gpu_gres *portion, int64_t total)
{
    int64_t *room = xcalloc(count + 1, sizeof *room);
    for (size_t i = 0; i < count; i++)
        room[i] = portion->count ? count_gpus(&nodes[i], portion->type) / portion->count : total;
    qsort(room, count, sizeof *room, by_size);
    for (size_t i = 0; i < MIN_OF(count, needed); i++)
        total -= room[i];
    free(room);
    return total <= 0;
}

static bool hold_the_job(const struct slurm_component *component, const struct listed_node *nodes,
                         size_t count)
{
    size_t needed = component->nodes.count;
    bool hold = count >= needed;
    struct gpu_gres wanted;
    for (const char *list = component->gres_per[GRES_PER_TASK]; hold && next_gpus(&list, &wanted);)
        hold = have_room(nodes, count, needed, &wanted, component->tasks);
    for (const char *list = component->gres_per[GRES_PER_JOB]; hold && next_gpus(&list, &wanted);) {
        int64_t total = wanted.count;
        wanted.count = 1;
        hold = have_room(nodes, count, needed, &wanted, total);
    }
    return hold;
}

/* Returns whether one of them is enough. */
static bool list_features(const char *constraint, const struct listed_node *nodes, size_t count,
                          const struct strings *avoid, struct strings *features)
{
    struct strings named = {0};
    bool any = strchr(constraint, '|'), simple = !strpbrk(constraint, any ? "[*&," : "[*");
    split(constraint, "&,|()[]*", simple ? features : &named);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < named.count; j++)
            if (strings_contain(&nodes[i].features, named.at[j]) &&
                strings_contain(avoid, nodes[i].name))
                strings_add(features, named.at[j]);
    strings_free(&named);
    return simple && any;
}

static bool has_features(const struct listed_node *node, const struct strings *features, bool any)
{
    for (size_t i = 0; i < features->count; i++)
        if (strings_contain(&node->features, features->at[i]) == any)
            return any;
    return !any;
}

bool spare_nodes_suffice(const struct slurm_component *component, const struct strings *avoid,
                         const char *listing, const struct strings *reserved)
{
    struct listed_node *nodes = NULL, *left = NULL;
    size_t count = 0, left_count = 0;
    char *text = xstrdup(listing);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        struct listed_node node = {.name = strsep(&line, " ")};
        node.gres = strsep(&line, " ");
        if (!line)
            continue;
        split(line, ", ", &node.features);
        *ARRAY_PUSH(nodes, count) = node;
    }
    struct strings features = {0};
    bool any = list_features(component->features, nodes, count, avoid, &features);
    for (size_t i = 0; i < count; i++) {
        const struct listed_node *node = &nodes[i];
        if (strings_contain(avoid, node->name) || strings_contain(&component->excluded, node->name))
            continue;
        if (strings_contain(&component->nodes, node->name) ||
            (has_gpus(component, node) && has_features(node, &features, any) &&
             (reserved->count == 0 || strings_contain(reserved, node->name))))
            *ARRAY_PUSH(left, left_count) = *node;
    }
    bool suffice = count < component->nodes.count || hold_the_job(component, left, left_count);
    for (size_t i = 0; i < count; i++)
        strings_free(&nodes[i].features);
    strings_free(&features);
    free(nodes);
    free(left);
    free(text);
    return suffice;
}
