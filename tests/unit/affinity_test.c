#include <stdio.h>
#include <stdlib.h>

#include "proto/util/file.h"
#include "tests/unit/unit.h"
#include "worker/host/affinity.h"

/* Two GPUs on each of two sockets, and one of which sysfs says nothing. */
static char *folder;
static struct strings gpus;

static int make_host(void **unused)
{
    static const char *const lists[] = {"0-7,16-23\n", "0-7,16-23\n", "8-15\n", "8-15\n"};
    struct error err;
    folder = xasprintf("%s/affinity-XXXXXX", file_temporary_folder());
    assert_non_null(mkdtemp(folder));
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        char *device = xasprintf("%s/0000:%02zx:00.0", folder, 0x1a + i);
        char *path = xasprintf("%s/local_cpulist", device);
        assert_int_equal(file_make_folders(device, 0700, &err), 0);
        assert_int_equal(file_replace(path, lists[i], strlen(lists[i]), 0600, &err), 0);
        strings_addf(&gpus, "00000000:%02zx:00.0", 0x1a + i);
        free(path);
        free(device);
    }
    strings_add(&gpus, "");
    return 0;
}

static int remove_host(void **unused)
{
    file_remove_tree(folder);
    free(folder);
    strings_free(&gpus);
    return 0;
}

/* CPUs are bits. 0 if the rank is left as it is. */
static uint32_t chosen(uint32_t allowed, size_t gpu, int host_ranks)
{
    cpu_set_t set;
    uint32_t bits = 0;
    CPU_ZERO(&set);
    for (unsigned cpu = 0; cpu < 32; cpu++)
        if (allowed >> cpu & 1)
            CPU_SET(cpu, &set);
    struct affinity affinity = affinity_choose(&set, folder, &gpus, gpu, host_ranks);
    for (unsigned cpu = 0; affinity.narrows && cpu < 32; cpu++)
        bits |= CPU_ISSET(cpu, &affinity.near) ? 1U << cpu : 0;
    return bits;
}

static void a_rank_gets_its_gpus_cpus_within_its_own(void **unused)
{
    assert_int_equal(chosen(0xffffffff, 0, 5), 0xff00ff);
    assert_int_equal(chosen(0xffffffff, 3, 5), 0xff00);
    assert_int_equal(chosen(0x0ff0, 1, 5), 0x00f0);
}

static void it_is_left_alone_if_those_are_too_few(void **unused)
{
    assert_int_equal(chosen(0xff00, 0, 5), 0);
    assert_int_equal(chosen(0xff07, 0, 5), 0);
    assert_int_equal(chosen(0x0ff0, 1, 6), 0);
    assert_int_equal(chosen(0xffffffff, 4, 5), 0);
}

static void narrowing_can_be_undone(void **unused)
{
    struct affinity affinity = {true};
    cpu_set_t now;
    sched_getaffinity(0, sizeof affinity.allowed, &affinity.allowed);
    CPU_SET((unsigned)sched_getcpu(), &affinity.near);
    affinity_narrow(&affinity);
    sched_getaffinity(0, sizeof now, &now);
    assert_true(CPU_EQUAL(&now, &affinity.near));
    affinity_restore(&affinity);
    sched_getaffinity(0, sizeof now, &now);
    assert_true(CPU_EQUAL(&now, &affinity.allowed));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_gets_its_gpus_cpus_within_its_own),
        cmocka_unit_test(it_is_left_alone_if_those_are_too_few),
        cmocka_unit_test(narrowing_can_be_undone),
    };
    return cmocka_run_group_tests(tests, make_host, remove_host);
}
