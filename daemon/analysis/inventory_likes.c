/* A host is held against itself. A new one, or one whose name has passed to another machine, is
 * held against the hosts with its GPU model and make. Where those are built in several ways, it
 * takes the one that suits it best, but not that of a single host, which may have been accepted
 * with a fault. */
#include "daemon/analysis/inventory_likes.h"

#include <stdlib.h>

enum {
    MOST_BUILDS = 64
};

struct like_build {
    const struct host_spec *spec;
    size_t hosts;
};

static bool are_of_one_make(const struct host_spec *a, const struct host_spec *b)
{
    return (a->model == b->model || streq(a->model, b->model)) &&
           (!a->machine || !b->machine || streq(a->machine, b->machine));
}

static int least_nvlinks(const struct host_spec *spec)
{
    int least = spec->gpu_count ? spec->gpus[0].nvlinks_up : 0;
    for (size_t i = 0; i < spec->gpu_count; i++)
        least = MIN_OF(least, spec->gpus[i].nvlinks_up);
    return least;
}

static bool are_built_alike(const struct host_spec *a, const struct host_spec *b)
{
    double gap = host_spec_port_rate(a) - host_spec_port_rate(b);
    return are_of_one_make(a, b) && a->installed_gpus == b->installed_gpus && gap > -1 && gap < 1 &&
           least_nvlinks(a) == least_nvlinks(b);
}

/* Of two that are as common, the better. */
static int commonest_first(const void *left, const void *right)
{
    const struct like_build *a = left, *b = right;
    double first = host_spec_port_rate(a->spec) + a->spec->installed_gpus + least_nvlinks(a->spec);
    double second = host_spec_port_rate(b->spec) + b->spec->installed_gpus + least_nvlinks(b->spec);
    if (a->hosts != b->hosts)
        return a->hosts > b->hosts ? -1 : 1;
    return (first < second) - (first > second);
}

struct like_builds like_builds_list(const struct host_specs *baseline)
{
    struct like_builds builds = {0};
    for (size_t i = 0; i < baseline->count; i++) {
        size_t index = 0;
        while (index < builds.count && !are_built_alike(builds.at[index].spec, baseline->at[i]))
            index++;
        if (index == MOST_BUILDS)
            continue;
        if (index == builds.count)
            *ARRAY_PUSH(builds.at, builds.count) = (struct like_build){baseline->at[i]};
        builds.at[index].hosts += baseline->at[i]->hosts.count;
    }
    if (builds.at)
        qsort(builds.at, builds.count, sizeof *builds.at, commonest_first);
    return builds;
}

/* Returns the weight of the worst fault. */
static enum fault_weight judge_hardware(struct inventory_faults *faults,
                                        const struct host_spec *before)
{
    enum fault_weight worst = WEIGHT_NONE;
    inventory_faults_clear(faults);
    faults->before = before;
    inventory_judge_gpus(faults);
    inventory_judge_ports(faults);
    for (enum aspect aspect = 0; aspect < ASPECT_COUNT; aspect++)
        worst = MAX_OF(worst, faults->of[aspect].weight);
    return worst;
}

static void judge_by_like(struct inventory_faults *faults, const struct like_builds *builds)
{
    const struct host_spec *best = NULL;
    enum fault_weight least = WEIGHT_PROOF;
    faults->replaces = true;
    for (size_t i = 0; i < builds->count && least > WEIGHT_NONE; i++) {
        if (!are_of_one_make(builds->at[i].spec, faults->now) || (best && builds->at[i].hosts < 2))
            continue;
        enum fault_weight weight = judge_hardware(faults, builds->at[i].spec);
        if (!best || weight < least) {
            best = builds->at[i].spec;
            least = weight;
        }
    }
    if (best != faults->before)
        judge_hardware(faults, best);
}

static void judge_versions(struct inventory_faults *faults, const struct host_spec *before)
{
    for (enum host_version kind = 0; kind < VERSION_COUNT; kind++) {
        const struct strings *old = &before->versions[kind], *new = &faults->now->versions[kind];
        if (!host_spec_version_changed(before, faults->now, kind))
            continue;
        size_t i = 0;
        while (strings_contain(old, new->at[i]))
            i++;
        inventory_fault_add(&faults->of[ASPECT_VERSIONS + kind], WEIGHT_WARNING, NULL,
                            "%s is %s, not %s", host_version_names[kind], new->at[i], old->at[0]);
    }
}

/* Nothing says which of two models is the better, but more memory is a hint. */
static void judge_model(struct inventory_faults *faults, const struct host_spec *own)
{
    const struct host_spec *now = faults->now;
    if (!own->model || !now->model || streq(own->model, now->model))
        return;
    bool larger = own->gpus[0].memory > 0 && now->gpus[0].memory > own->gpus[0].memory;
    inventory_fault_add(&faults->of[ASPECT_GPU_MODEL], larger ? WEIGHT_NOTE : WEIGHT_WARNING, NULL,
                        "the GPU model is %s, not %s", now->model, own->model);
}

void inventory_faults_find(struct inventory_faults *faults, const struct host_specs *baseline,
                           const struct like_builds *builds)
{
    const struct host_spec *own = host_specs_find(baseline, faults->host);
    /* A driver that does not answer gives no model, and makes it no other machine. */
    if (own && (!own->model || !faults->now->model || are_of_one_make(own, faults->now)))
        judge_hardware(faults, own);
    else
        judge_by_like(faults, builds);
    if (own)
        judge_model(faults, own);
    if (faults->before)
        judge_versions(faults, faults->before);
}
