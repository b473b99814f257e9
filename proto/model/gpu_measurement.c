#include "proto/model/gpu_measurement.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/util/speed.h"
#include "proto/util/text.h"

const char *const gpu_test_names[] = {"bf16",    "fp32", "fp8",        "memory", "to_device",
                                      "to_host", "peer", "all_reduce", NULL};
const char *const gpu_check_names[] = {"repeat", "checksum", "pattern", "peers", NULL};

enum {
    LONGEST_TEXT = 400
};

static const double LARGEST = 1e15;

static void add_wrong(cJSON *row, const struct wrong_words *wrong)
{
    json_add_integer(row, "wrong", wrong->count);
    if (wrong->count == 0)
        return;
    json_add_text(row, "failed_check", gpu_check_names[wrong->check]);
    json_add_integer(row, "iteration", wrong->iteration);
    json_add_integer(row, "offset", wrong->offset);
    json_add_textf(row, "expected_bits", "0x%016" PRIx64, wrong->expected);
    json_add_textf(row, "actual_bits", "0x%016" PRIx64, wrong->actual);
}

cJSON *gpu_measurement_to_json(const struct gpu_measurement *measurement, const char *host)
{
    cJSON *row = json_object();
    json_add_integer(row, "rank", measurement->rank);
    json_add_text(row, "host", host);
    json_add_known_text(row, "model", measurement->model);
    json_add_text(row, "test", gpu_test_names[measurement->test]);
    if (measurement->test == GPU_TEST_PEER)
        json_add_integer(row, "peer", measurement->peer);
    json_add_known_text(row, "untested", measurement->untested);
    if (measurement->untested)
        return row;
    speed_add_positive(row, "speed", measurement->speed);
    json_add_text(row, "unit", gpu_test_unit(measurement->test));
    speed_add_positive(row, "duration", measurement->duration);
    speed_add_positive(row, "elapsed", measurement->elapsed);
    json_add_integer(row, "bytes", measurement->bytes);
    speed_add_positive(row, "multiprocessors", measurement->multiprocessors);
    speed_add_positive(row, "limited", measurement->limited);
    speed_add_positive(row, "memory_peak", measurement->memory_peak);
    speed_add_positive(row, "memory_size", measurement->memory_size);
    json_add_known_text(row, "library", measurement->library);
    json_add_known_text(row, "algorithm", measurement->algorithm);
    json_add_known_text(row, "digest", measurement->digest);
    json_add_integer(row, "checked", measurement->checked);
    add_wrong(row, &measurement->wrong);
    gpu_load_to_json(&measurement->load, row);
    return row;
}

static double read_amount(const cJSON *row, const char *key)
{
    double value = json_number(row, key, 0);
    return value > 0 ? MIN_OF(value, LARGEST) : 0;
}

static struct wrong_words read_wrong(const cJSON *row)
{
    return (struct wrong_words){
        .count = (int64_t)read_amount(row, "wrong"),
        .check = json_choice(row, "failed_check", gpu_check_names, GPU_CHECK_PATTERN),
        .iteration = (int64_t)read_amount(row, "iteration"),
        .offset = (int64_t)read_amount(row, "offset"),
        .expected = strtoull(json_text(row, "expected_bits", ""), NULL, 16),
        .actual = strtoull(json_text(row, "actual_bits", ""), NULL, 16),
    };
}

bool gpu_measurement_from_json(const cJSON *row, struct gpu_measurement *measurement)
{
    int test = json_choice(row, "test", gpu_test_names, -1);
    if (test < 0)
        return false;
    *measurement = (struct gpu_measurement){
        .test = test,
        .rank = json_int(row, "rank", -1),
        .peer = test == GPU_TEST_PEER ? json_int(row, "peer", -1) : -1,
        .model = json_dup_text_cut(row, "model", LONGEST_TEXT),
        .untested = json_dup_text_cut(row, "untested", LONGEST_TEXT),
        .speed = read_amount(row, "speed"),
        .duration = read_amount(row, "duration"),
        .elapsed = read_amount(row, "elapsed"),
        .bytes = (int64_t)read_amount(row, "bytes"),
        .multiprocessors = json_int(row, "multiprocessors", 0),
        .limited = json_flag(row, "limited"),
        .memory_peak = read_amount(row, "memory_peak"),
        .memory_size = read_amount(row, "memory_size"),
        .load = gpu_load_from_json(row),
        .library = json_dup_text_cut(row, "library", LONGEST_TEXT),
        .algorithm = json_dup_text_cut(row, "algorithm", LONGEST_TEXT),
        .digest = json_dup_text_cut(row, "digest", LONGEST_TEXT),
        .checked = (int64_t)read_amount(row, "checked"),
        .wrong = read_wrong(row),
    };
    return true;
}

struct gpu_measurement gpu_measurement_copy(const struct gpu_measurement *measurement)
{
    struct gpu_measurement copy = *measurement;
    copy.model = text_dup(copy.model);
    copy.untested = text_dup(copy.untested);
    copy.library = text_dup(copy.library);
    copy.algorithm = text_dup(copy.algorithm);
    copy.digest = text_dup(copy.digest);
    return copy;
}

void gpu_measurement_free(struct gpu_measurement *measurement)
{
    free(measurement->model);
    free(measurement->untested);
    free(measurement->library);
    free(measurement->algorithm);
    free(measurement->digest);
}
