/* What each host of a run had: its GPUs, RDMA ports, versions and settings. It is read from a
 * result's inventory, less all that identifies a part, so hosts that are alike share one spec. */
#pragma once

#include "proto/model/gpu_state.h"
#include "proto/model/result.h"
#include "proto/util/map.h"

/* Among preflight's figures. */
#define PROPERTY_RDMA_PORTS "RDMA ports"

enum host_version {
    VERSION_DRIVER,
    VERSION_NCCL,
    VERSION_CUDA,
    VERSION_KERNEL,
    VERSION_VBIOS,
    VERSION_NIC_FIRMWARE,
    VERSION_COUNT,
};

/* For people. */
extern const char *const host_version_names[VERSION_COUNT];

/* In the types below, a text that is not known is NULL, and such a number 0. */

struct gpu_spec {
    char pci[GPU_ADDRESS_SIZE];
    const char *model;
    double memory; /* bytes */
    int pcie_width;
    int nvlinks_up; /* -1 if unknown, or if MIG or an idle fabric has turned them off */
};

struct port_spec {
    const char *name, *pci, *state, *link_layer;
    bool up, left_out, virtual; /* left out by NCCL_IB_HCA; of a virtual function */
    double rate, pcie_width, pcie_speed;
};

struct host_spec {
    cJSON *json; /* owns the texts */
    struct strings hosts;
    int ranks;
    bool shares_gpus;
    const char *machine, *model;            /* the latter of its first GPU */
    struct strings versions[VERSION_COUNT]; /* several where its parts differ */
    const cJSON *settings;                  /* a hidden value has lost its hash */

    struct gpu_spec *gpus; /* those that its workers were allowed to use */
    size_t gpu_count;
    /* Of that model, whoever may use them. Their addresses are known if the PCI bus showed them. */
    int installed_gpus;
    struct strings gpu_addresses;

    bool ports_listed; /* if not, `ports` has no more than the rates of those that were up */
    struct port_spec *ports;
    size_t port_count;
    bool adapters_listed;
    struct strings adapters; /* the addresses of the network adapters that a driver has taken */
};

/* Zeroed is empty. */
struct host_specs {
    struct host_spec **at; /* the commonest first */
    size_t count;
    struct map by_host;
};

/* Takes the result of any release, or one whose inventory host_specs_to_json made. */
struct host_specs host_specs_of(const struct result *result);
/* An inventory with an entry for each spec. Of very many, it has only the commonest. */
cJSON *host_specs_to_json(const struct host_specs *specs);
void host_specs_free(struct host_specs *specs);

static inline const struct host_spec *host_specs_find(const struct host_specs *specs,
                                                      const char *host)
{
    return map_get_text(&specs->by_host, host);
}

/* Of the ports that are up, in Gb/s. */
double host_spec_port_rate(const struct host_spec *spec);
/* Whether `after` has a version of that kind that `before` is known not to have had. */
bool host_spec_version_changed(const struct host_spec *before, const struct host_spec *after,
                               enum host_version kind);
