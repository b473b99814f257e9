/* The least speeds lie well below what healthy GPUs are known to reach, and above half of it:
 *
 *     bf16 products   0.58 to 0.87 of multiprocessors x operations a cycle x the highest clock
 *     memory          0.8 to 0.9 of clock x bus width, and 0.7 where ECC takes part of the bus
 *     pinned copies   0.7 to 0.88 of the PCIe line rate
 *
 * Products run at the power limit, and how far that lowers the clock depends on the board. So a
 * small board, or one whose limit was lowered, is held against the clock that it ran at. */
#include "daemon/analysis/gpu_peaks.h"

#include <ctype.h>

static const double PRODUCT_SHARE = 0.55, CAPPED_PRODUCT_SHARE = 0.42;
static const double MEMORY_SHARE = 0.55, PCIE_SHARE = 0.5;
static const double LARGE_BOARD_WATTS = 600;

/* Smaller work fills neither the GPU nor the link. */
static const int64_t LEAST_MATRIX_BYTES = 32 << 20, LEAST_MEMORY_BYTES = 256 << 20;
static const int64_t LEAST_COPY_BYTES = 16 << 20;

/* Dense bf16, summed in float, for each multiprocessor. It goes by the name, because chips of one
 * compute capability are sold with very different rates. */
static const struct {
    const char *model;
    int operations;
} tensor_rates[] = {
    {"A30", 2048},   {"A100", 2048}, {"A800", 2048}, {"A10", 1024},   {"A40", 1024},
    {"L4", 1024},    {"L40S", 1024}, {"H100", 4096}, {"H800", 4096},  {"H200", 4096},
    {"GH200", 4096}, {"B200", 8192}, {"B300", 8192}, {"GB200", 8192}, {"GB300", 8192},
};

static bool has_word(const char *name, const char *word)
{
    for (const char *at = name; (at = strstr(at, word)); at++)
        if ((at == name || !isalnum((unsigned char)at[-1])) &&
            !isalnum((unsigned char)at[strlen(word)]))
            return true;
    return false;
}

bool gpu_is_partitioned(const char *name)
{
    const char *last = strrchr(name, '-');
    size_t digits = last ? strspn(last + 1, "0123456789") : 0;
    return has_word(name, "MIG") || has_word(name, "GRID") ||
           (digits > 0 && strlen(last + 1) == digits + 1);
}

static struct gpu_peak peak_of_products(const struct gpu_measurement *measurement)
{
    const struct gpu_load *load = &measurement->load;
    double per_megahertz = 0;
    for (size_t i = 0; i < COUNT_OF(tensor_rates); i++)
        if (has_word(measurement->model, tensor_rates[i].model))
            per_megahertz = (double)measurement->multiprocessors * tensor_rates[i].operations / 1e6;
    double peak = per_megahertz * load->max_sm_clock;
    bool capped = load->throttled[THROTTLE_POWER_CAP] > 0;
    bool large =
        load->power_limit >= LARGE_BOARD_WATTS && load->power_limit >= load->default_power_limit;
    if (large)
        return (struct gpu_peak){peak, CAPPED_PRODUCT_SHARE * peak};
    bool at_its_limit = capped && !gpu_load_fault(load);
    return (struct gpu_peak){peak, PRODUCT_SHARE *
                                       (at_its_limit ? per_megahertz * load->sm_clock : peak)};
}

struct gpu_peak gpu_peak_of(const struct gpu_measurement *measurement)
{
    if (!measurement->model || gpu_is_partitioned(measurement->model))
        return (struct gpu_peak){0};
    if (measurement->test == GPU_TEST_BF16 && measurement->bytes >= LEAST_MATRIX_BYTES)
        return peak_of_products(measurement);
    if (measurement->test == GPU_TEST_MEMORY && measurement->bytes >= LEAST_MEMORY_BYTES)
        return (struct gpu_peak){measurement->memory_peak, MEMORY_SHARE * measurement->memory_peak};

    /* Beside a Grace CPU the data takes a faster way than PCIe. */
    double line = pcie_link_rate(measurement->load.max_link);
    if (gpu_test_copies_to_host(measurement->test) && measurement->bytes >= LEAST_COPY_BYTES &&
        measurement->speed <= line)
        return (struct gpu_peak){line, PCIE_SHARE * line};
    return (struct gpu_peak){0};
}
