#include "proto/model/gpu_load.h"

#include <math.h>

#include "proto/util/speed.h"

#define COOLING "Check the host's fans, air flow and the GPU's heat sink."
#define POWER "Check the host's power supplies and the GPU's power cables."

const struct throttle_spec throttle_specs[THROTTLE_COUNT] = {
    [THROTTLE_POWER_CAP] = {"power_capped", "its power limit"},
    [THROTTLE_CLOCK_SETTING] = {"clock_set", "a clock setting"},
    [THROTTLE_SOFTWARE_THERMAL] = {"sw_thermal", "software thermal slowdown", "thermal", COOLING},
    [THROTTLE_HARDWARE_THERMAL] = {"hw_thermal", "hardware thermal slowdown", "thermal", COOLING},
    [THROTTLE_POWER_BRAKE] = {"power_brake", "the power brake", "power_brake", POWER},
    [THROTTLE_HARDWARE] = {"hw_slowdown", "hardware slowdown", "hardware_slowdown",
                           "Check the host's cooling and power supplies."},
};

/* A change of clocks may show as a slowdown for a moment. */
static const double LEAST_SHARE = 0.25, LEAST_SAMPLES = 2;
static const double LARGEST_READING = 1e6;

#define FIELD(name, member)                     \
    {                                           \
        name, offsetof(struct gpu_load, member) \
    }

struct load_field {
    const char *name;
    size_t offset;
};

static const struct load_field numbers[] = {
    FIELD("sm_clock", sm_clock),
    FIELD("max_sm_clock", max_sm_clock),
    FIELD("power", power),
    FIELD("power_limit", power_limit),
    FIELD("default_power_limit", default_power_limit),
    FIELD("temperature", temperature),
};

static const struct load_field counts[] = {
    FIELD("samples", samples),
    FIELD("pcie_generation", link.generation),
    FIELD("pcie_width", link.width),
    FIELD("pcie_max_generation", max_link.generation),
    FIELD("pcie_max_width", max_link.width),
    FIELD("processes", processes),
};

static struct pcie_link better_link(struct pcie_link a, struct pcie_link b)
{
    return (struct pcie_link){MAX_OF(a.generation, b.generation), MAX_OF(a.width, b.width)};
}

void gpu_load_merge(struct gpu_load *load, const struct gpu_load *more)
{
    if (more->samples == 0)
        return;
    load->samples += more->samples;
    double weight = (double)more->samples / load->samples;
    load->sm_clock += weight * (more->sm_clock - load->sm_clock);
    load->power += weight * (more->power - load->power);
    for (int i = 0; i < THROTTLE_COUNT; i++)
        load->throttled[i] += weight * (more->throttled[i] - load->throttled[i]);
    load->temperature = fmax(load->temperature, more->temperature);
    load->link = better_link(load->link, more->link);
    load->max_link = better_link(load->max_link, more->max_link);
    load->processes = MAX_OF(load->processes, more->processes);
    load->max_sm_clock = more->max_sm_clock;
    load->power_limit = more->power_limit;
    load->default_power_limit = more->default_power_limit;
}

const struct throttle_spec *gpu_load_fault(const struct gpu_load *load)
{
    for (int i = 0; i < THROTTLE_COUNT; i++)
        if (throttle_specs[i].cause && load->throttled[i] >= LEAST_SHARE &&
            round(load->throttled[i] * load->samples) >= LEAST_SAMPLES)
            return &throttle_specs[i];
    return NULL;
}

static void describe_reading(struct buf *out, size_t start, double value, double limit,
                             const char *unit)
{
    if (value <= 0)
        return;
    buf_printf(out, "%s%.0f", out->length > start ? ", " : "", value);
    if (limit > 0)
        buf_printf(out, " of %.0f", limit);
    buf_printf(out, " %s", unit);
}

void gpu_load_describe(struct buf *out, const struct gpu_load *load)
{
    size_t start = out->length;
    describe_reading(out, start, load->sm_clock, load->max_sm_clock, "MHz");
    describe_reading(out, start, load->power, load->power_limit, "W");
    describe_reading(out, start, load->temperature, 0, "C");
}

/* The first two generations spend a fifth of their bits on the encoding. */
double pcie_link_rate(struct pcie_link link)
{
    if (link.generation < 3)
        return link.width * link.generation * 0.25;
    return link.width * exp2(MIN_OF(link.generation, 9) - 3) * 128 / 130;
}

void gpu_load_to_json(const struct gpu_load *load, cJSON *row)
{
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        int count = *(const int *)((const char *)load + counts[i].offset);
        if (count > 0)
            json_add_integer(row, counts[i].name, count);
    }
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        double number = *(const double *)((const char *)load + numbers[i].offset);
        speed_add_positive(row, numbers[i].name, number);
    }
    for (int i = 0; i < THROTTLE_COUNT; i++)
        speed_add_positive(row, throttle_specs[i].column, load->throttled[i]);
}

static double read_up_to(const cJSON *row, const char *name, double most)
{
    double value = json_number(row, name, 0);
    return value > 0 && value <= most ? value : 0;
}

struct gpu_load gpu_load_from_json(const cJSON *row)
{
    struct gpu_load load = {0};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        *(int *)((char *)&load + counts[i].offset) =
            (int)read_up_to(row, counts[i].name, LARGEST_READING);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *(double *)((char *)&load + numbers[i].offset) =
            read_up_to(row, numbers[i].name, LARGEST_READING);
    for (int i = 0; i < THROTTLE_COUNT; i++)
        load.throttled[i] = read_up_to(row, throttle_specs[i].column, 1);
    return load;
}
