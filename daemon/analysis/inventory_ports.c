/* Holds a host's RDMA ports against the baseline's.
 *
 * A host that has as many ports up, as fast, has only been cabled differently. Otherwise each port
 * that was up is looked for at its PCI address, since devices are numbered as they are found. One
 * that is not there may be hidden by a container, so it is missing only if its adapter has left the
 * PCI bus or its driver. A port that NCCL was told to leave out, or that is slower than those that
 * carry the most, is for something else, and only warns. */
#include <stdlib.h>

#include "daemon/analysis/inventory_faults.h"

#define FOREACH_PORT(port, spec)                       \
    for (const struct port_spec *port = (spec)->ports; \
         port && port < (spec)->ports + (spec)->port_count; port++)

static bool differ_in_layer(const struct port_spec *a, const struct port_spec *b)
{
    return a->link_layer && b->link_layer && !streq(a->link_layer, b->link_layer);
}

static size_t count_as_good(const struct host_spec *spec, const struct port_spec *like)
{
    size_t count = 0;
    FOREACH_PORT(port, spec)
        count += port->up && !differ_in_layer(port, like) &&
                 (port->rate >= like->rate || port->rate <= 0);
    return count;
}

static bool has_as_many(const struct inventory_faults *faults)
{
    FOREACH_PORT(old, faults->before)
        if (old->up && count_as_good(faults->now, old) < count_as_good(faults->before, old))
            return false;
    return true;
}

/* The rate of the ports that carry the most between them. */
static double main_rate(const struct host_spec *spec)
{
    double rate = 0, most = 0;
    FOREACH_PORT(port, spec) {
        double total = 0;
        FOREACH_PORT(other, spec)
            if (other->up && !other->left_out && other->rate >= port->rate &&
                other->rate <= port->rate)
                total += other->rate;
        if (total > most || (total >= most && port->rate > rate)) {
            most = total;
            rate = port->rate;
        }
    }
    return rate;
}

static const struct port_spec *find_by_address(const struct host_spec *spec,
                                               const struct port_spec *old)
{
    FOREACH_PORT(port, spec)
        if (streq(port->pci, old->pci) &&
            streq(port->name + strcspn(port->name, ":"), old->name + strcspn(old->name, ":")))
            return port;
    return NULL;
}

/* In some clouds, addresses change with every boot. With as many ports, the names have not moved.
 */
static bool goes_by_name(const struct inventory_faults *faults)
{
    FOREACH_PORT(old, faults->before)
        if (find_by_address(faults->now, old))
            return false;
    return faults->now->port_count == faults->before->port_count;
}

static const struct port_spec *find_by_name(const struct host_spec *spec, const char *name)
{
    FOREACH_PORT(port, spec)
        if (streq(port->name, name))
            return port;
    return NULL;
}

/* Only on a bus that is otherwise as it was. */
static bool adapter_is_gone(const struct inventory_faults *faults, const struct port_spec *old)
{
    const struct strings *now = &faults->now->adapters, *before = &faults->before->adapters;
    for (size_t i = 0; i < now->count; i++)
        if (!strings_contain(before, now->at[i]))
            return false;
    return faults->now->adapters_listed && old->pci && strings_contain(before, old->pci) &&
           !strings_contain(now, old->pci);
}

static void judge_absent(struct inventory_faults *faults, const struct port_spec *old,
                         enum fault_weight weight)
{
    if (adapter_is_gone(faults, old))
        inventory_fault_add(&faults->of[ASPECT_PORTS], weight, old->pci,
                            "the adapter at %s, which was %s, is off the PCI bus or has no driver",
                            old->pci, old->name);
    else
        inventory_fault_add(&faults->of[ASPECT_HIDDEN_PORTS],
                            old->virtual || weight < WEIGHT_PROOF ? WEIGHT_NOTE : WEIGHT_WARNING,
                            NULL, "%s is not visible", old->name);
}

/* A port with a link and no subnet manager stays in INIT or ARMED, which is not the host's doing.
 */
static bool judge_link(struct inventory_faults *faults, const struct port_spec *port,
                       const struct port_spec *old, enum fault_weight weight, const char *device)
{
    struct inventory_fault *fault = &faults->of[ASPECT_PORTS];
    enum fault_weight unproved = MIN_OF(weight, WEIGHT_UNPROVED);
    if (differ_in_layer(port, old))
        inventory_fault_add(&faults->of[ASPECT_LINK_LAYER], unproved, device,
                            "port %s is %s, not %s", port->name, port->link_layer, old->link_layer);
    else if (!port->up)
        inventory_fault_add(fault, streq(port->state, "DOWN") ? weight : unproved, device,
                            "port %s is %s", port->name, port->state ? port->state : "unreadable");
    else if (port->rate > 0 && port->rate < old->rate)
        inventory_fault_add(fault, weight, device, "port %s runs at %g Gb/s, not %g", port->name,
                            port->rate, old->rate);
    else
        return false;
    return true;
}

/* Half the lanes at twice the speed are as good. */
static void judge_pcie(struct inventory_faults *faults, const struct port_spec *port,
                       const struct port_spec *old, enum fault_weight weight, const char *device)
{
    struct inventory_fault *fault = &faults->of[ASPECT_PORT_PCIE];
    double rate = port->pcie_width * port->pcie_speed, had = old->pcie_width * old->pcie_speed;
    fault->compared |= rate > 0 && had > 0;
    if (port->up && rate > 0 && rate < had)
        inventory_fault_add(fault, weight, device,
                            "%s has a PCIe link of x%g at %g GT/s, not x%g at %g", device,
                            port->pcie_width, port->pcie_speed, old->pcie_width, old->pcie_speed);
}

/* A new host with no port as fast as those of similar hosts is of another build. */
static bool is_built_slower(const struct inventory_faults *faults, double rate)
{
    FOREACH_PORT(port, faults->now)
        if (port->up && port->rate >= rate)
            return false;
    return faults->replaces && host_spec_port_rate(faults->now) > 0;
}

/* An earlier release kept only the rates of the ports that NCCL could use. */
static void judge_rates(struct inventory_faults *faults)
{
    if (has_as_many(faults))
        return;
    bool hidden = faults->now->port_count < faults->before->port_count;
    inventory_fault_add(&faults->of[hidden ? ASPECT_HIDDEN_PORTS : ASPECT_PORTS], WEIGHT_WARNING,
                        NULL, "the ports that are up come to %g Gb/s, not %g",
                        host_spec_port_rate(faults->now), host_spec_port_rate(faults->before));
}

void inventory_judge_ports(struct inventory_faults *faults)
{
    if (!faults->now->ports_listed || host_spec_port_rate(faults->before) <= 0)
        return;
    faults->of[ASPECT_PORTS].compared = faults->of[ASPECT_LINK_LAYER].compared =
        faults->now->port_count > 0;
    if (!faults->before->ports_listed) {
        judge_rates(faults);
        return;
    }
    double rate = main_rate(faults->before);
    bool enough = has_as_many(faults), by_name = goes_by_name(faults);
    bool other_build = is_built_slower(faults, rate);
    FOREACH_PORT(old, faults->before) {
        if (!old->up)
            continue;
        const struct port_spec *port =
            by_name ? find_by_name(faults->now, old->name) : find_by_address(faults->now, old);
        enum fault_weight weight =
            old->left_out || old->rate < rate || other_build ? WEIGHT_WARNING : WEIGHT_PROOF;
        char *device = port ? xstrndup(port->name, strcspn(port->name, ":")) : NULL;
        if (!port && !enough)
            judge_absent(faults, old, weight);
        else if (port && (enough || !judge_link(faults, port, old, weight, device)))
            judge_pcie(faults, port, old, weight, device);
        free(device);
    }
}
