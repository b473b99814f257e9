/* A finished run, indexed by host for the fleet. */
#pragma once

#include "proto/model/host_specs.h"
#include "proto/model/part_speeds.h"
#include "proto/util/map.h"

/* One finding may name every host, so each gets its share once, and nothing searches the whole. */
struct host_finding {
    const struct finding *whole;
    struct finding share; /* with only this host's names, parts and endpoints, which it borrows */
};

/* A host's part in the run. */
struct host_facts {
    const char *name; /* as the run spells it */
    bool tested, excluded, avoided;
    int ranks;
    struct strings gpus;           /* their PCI addresses, where known */
    const struct host_spec *spec;  /* NULL if it sent no inventory */
    struct host_finding *findings; /* the warnings and failures that accuse or affect it */
    size_t finding_count;
    const struct part_speed **speeds;
    size_t speed_count;
    bool troubled; /* for the fleet to set: it came with a fault that makes it a poor reference */
};

struct run_facts {
    const struct result *result; /* borrowed */
    struct part_speeds speeds;
    struct host_specs specs;
    struct map hosts; /* by name */
    size_t tested_count, untroubled_count;
};

struct run_facts run_facts_of(const struct result *result);
void run_facts_free(struct run_facts *run);
/* NULL unless the finding is one of the host's. */
const struct finding *run_facts_share_of(const struct host_facts *host,
                                         const struct finding *finding);

/* Adds the address, if it is one, in one spelling: CUDA, NVML and the kernel each have their own.
 */
void run_facts_add_gpu(struct strings *gpus, const char *pci);

/* Whether the step ran to its end on this host, and nothing that the run found casts doubt on
 * that. */
bool run_facts_step_passed(const struct run_facts *run, const struct host_facts *host,
                           const struct step_result *step);
/* Whether some step passed on it, and every other was skipped. */
bool run_facts_host_passed(const struct run_facts *run, const struct host_facts *host);
/* Whether the two were timed with each other, and never failed. */
bool run_facts_pair_passed(const struct run_facts *run, const char *a, const char *b);
