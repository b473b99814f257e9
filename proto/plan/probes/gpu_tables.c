#include "proto/plan/probes/gpu_tables.h"

/* clang-format off */
const struct column_spec gpu_measurement_columns[] = {
    {"rank"}, {"host"}, {"model"}, {"test"}, {"peer"}, {"speed"}, {"unit"}, {"duration", "s"},
    {"elapsed", "s"}, {"bytes", "B"}, {"multiprocessors"}, {"memory_peak", "GB/s"},
    {"memory_size", "B"},
    {"library"}, {"algorithm"}, {"digest"}, {"checked", "B"}, {"wrong"}, {"failed_check"},
    {"iteration"}, {"offset", "B"}, {"expected_bits"}, {"actual_bits"}, {"untested"},
    {"samples"}, {"sm_clock", "MHz"}, {"max_sm_clock", "MHz"}, {"power", "W"},
    {"power_limit", "W"}, {"default_power_limit", "W"}, {"temperature", "C"}, {"power_capped"},
    {"clock_set"}, {"sw_thermal"}, {"hw_thermal"}, {"power_brake"}, {"hw_slowdown"},
    {"pcie_generation"}, {"pcie_width"}, {"pcie_max_generation"}, {"pcie_max_width"},
    {"processes"}, {"limited"},
    {NULL},
};
/* clang-format on */

const struct column_spec gpu_summary_columns[] = {
    {"test", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"model", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"tested", NULL, COLUMN_SHOWN},
    {"speed", NULL, COLUMN_SHOWN | COLUMN_HIGHER_BETTER | COLUMN_HEADLINE},
    {"slowest", NULL, COLUMN_SHOWN},
    {"unit", NULL, COLUMN_SHOWN},
    {"of_peak", NULL, COLUMN_SHOWN},
    {"wrong", NULL, COLUMN_SHOWN},
    {"spread", NULL, COLUMN_SPREAD},
    {NULL},
};

/* Single GPUs are judged by the daemon, which can retest them, and not by `compare`. */
const struct column_spec gpu_figure_columns[] = {
    {"test", NULL, COLUMN_KEY},
    {"rank", NULL, COLUMN_KEY},
    {"host"},
    {"model"},
    {"speed"},
    {"unit"},
    {"peers"},
    {"peer_speed"},
    {"relative"},
    {"state"},
    {"sm_clock", "MHz"},
    {"power", "W"},
    {"temperature", "C"},
    {"throttling"},
    {"pcie"},
    {"accepted"},
    {NULL},
};

const struct column_spec class_speed_columns[] = {
    {"test", NULL, COLUMN_KEY},
    {"build", NULL, COLUMN_KEY},
    {"setup", NULL, COLUMN_KEY},
    {"speed"},
    {"spread"},
    {"count"},
    {NULL},
};
