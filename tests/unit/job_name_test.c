#include "proto/board/job_name.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/unit.h"

/* Until the next call. */
static const char *name_under(const char *variables)
{
    static char name[BOARD_NAME_SIZE], words[512];
    clearenv();
    snprintf(words, sizeof words, "%s", variables);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " "))
        putenv(word);
    board_job_name(name);
    clearenv();
    return name;
}

static void the_first_launcher_that_names_the_job_counts(void **state)
{
    static const char *const cases[][2] = {
        {"PGSTORE_JOB=mine SLURM_JOB_ID=7", "mine"},
        {"PGSTORE_JOB= SLURM_JOB_ID=7 TORCHELASTIC_RUN_ID=run", "7"},
        {"SLURM_JOB_ID=7 SLURM_STEP_ID=0", "7.0"},
        {"SLURM_JOB_ID=7 SLURM_STEP_ID=4294967290", "7"},
        {"TORCHELASTIC_RUN_ID=run MASTER_ADDR=gpu1 MASTER_PORT=29500", "run"},
        {"TORCHELASTIC_RUN_ID=none MASTER_ADDR=gpu1 MASTER_PORT=29500", "gpu1:29500"},
        {"MASTER_ADDR=gpu1 PMIX_NAMESPACE=prterun-gpu1-88@1", "prterun-gpu1-88@1"},
        {"TORCHELASTIC_RUN_ID=none", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(name_under(cases[i][0]), cases[i][1]);
}

static void a_loopback_address_stands_for_this_host(void **state)
{
    char host[BOARD_NAME_SIZE / 2 + 1] = "";
    gethostname(host, sizeof host - 1);
    assert_contains(name_under("MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"), host);
    assert_contains(name_under("MASTER_ADDR=localhost MASTER_PORT=29500"), host);
}

static void long_names_that_differ_only_at_the_end_stay_apart(void **state)
{
    char variables[256], first[BOARD_NAME_SIZE];
    snprintf(variables, sizeof variables, "MASTER_ADDR=%0100d MASTER_PORT=1", 0);
    snprintf(first, sizeof first, "%s", name_under(variables));
    variables[strlen(variables) - 1] = '2';
    assert_int_equal(strlen(first), BOARD_NAME_SIZE - 1);
    assert_string_not_equal(name_under(variables), first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_launcher_that_names_the_job_counts),
        cmocka_unit_test(a_loopback_address_stands_for_this_host),
        cmocka_unit_test(long_names_that_differ_only_at_the_end_stay_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
