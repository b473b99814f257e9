#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"

/* "name" or "name*slots" for each host, in order. */
static void assert_expands(const char *text, const char *expected)
{
    struct hostlist hosts;
    struct error err;
    struct buf names = {0};
    if (hostlist_parse(text, &hosts, &err) < 0)
        fail_msg("%s: %s", text, err.text);
    for (size_t i = 0; i < hosts.count; i++) {
        buf_printf(&names, "%s%s", i ? " " : "", hosts.at[i].name);
        if (hosts.at[i].slots)
            buf_printf(&names, "*%d", hosts.at[i].slots);
    }
    assert_string_equal(buf_text(&names), expected);
    buf_free(&names);
    hostlist_free(&hosts);
}

static void ranges_expand_as_in_pdsh_and_slurm(void **state)
{
    assert_expands("gpu[08-10]", "gpu08 gpu09 gpu10");
    assert_expands("n[7, 9-10]-eth0,a1", "n7-eth0 n9-eth0 n10-eth0 a1");
    assert_expands("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2");
    assert_expands("b a b", "b a");
    assert_expands("10.0.0.[1-2],fd00::1,[fd00::2]:8", "10.0.0.1 10.0.0.2 fd00::1 fd00::2*8");
}

static void host_files_carry_slots_and_comments(void **state)
{
    assert_expands("# rack 1\r\n\r\na slots=8 max_slots=8 # new\r\nb[1-2]:4\n\tc\n",
                   "a*8 b1*4 b2*4 c");
}

static void what_is_ambiguous_is_refused_with_line_and_cause(void **state)
{
    static const char *const cases[][2] = {
        {"a\nb 8\n", "line 2: \"8\" could be a host or a count"},
        {"a:8\na:4\n", "line 2: a has 8 slots in one place and 4 in another"},
        {"a:29450", "it is no port"},
        {"a\nslots=8", "line 2: slots=8 follows no host"},
        {"n[4-1]", "runs backwards"},
        {"n[1-04]", "padded differently"},
        {"n[1-4", "never closed"},
        {"n[a-c]", "brackets hold numbers"},
        {"n[1-999999]", "more than 65536 hosts"},
        {"-oProxyCommand", "is not a host name"},
        {"a;reboot", "is not a host name"},
        {"# nothing\n", "no host is named"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist hosts;
        struct error err;
        assert_int_equal(hostlist_parse(cases[i][0], &hosts, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

static void names_fold_into_ranges(void **state)
{
    const char *names[] = {"login", "gpu10", "gpu09", "gpu03", "gpu09", "n9", "n10", "gpu02"};
    struct buf text = {0};
    hostlist_format(&text, names, COUNT_OF(names));
    assert_string_equal(text.data, "gpu[02-03,09-10],login,n[9-10]");
    buf_free(&text);
}

/* A script drains the nodes in a folded list, so it must name exactly the hosts it was given. */
static void folding_never_changes_which_hosts_are_meant(void **state)
{
    unsigned seed = 1;
    for (int trial = 0; trial < 500; trial++) {
        struct strings names = {0};
        while (names.count < 30) {
            char name[32];
            int draw = rand_r(&seed);
            snprintf(name, sizeof name, "r%dn%0*d%s", draw % 2, 1 + draw / 2 % 3,
                     draw / 6 % 14 + (draw / 84 % 2) * 92, draw / 168 % 5 ? "" : "-ib");
            if (!strings_contain(&names, name))
                strings_add(&names, name);
        }
        struct buf text = {0};
        struct hostlist hosts;
        struct error err;
        hostlist_format(&text, (const char *const *)names.at, names.count);
        assert_int_equal(hostlist_parse(text.data, &hosts, &err), 0);
        assert_int_equal(hosts.count, names.count);
        for (size_t i = 0; i < hosts.count; i++)
            assert_true(strings_contain(&names, hosts.at[i].name));
        hostlist_free(&hosts);
        buf_free(&text);
        strings_free(&names);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_expand_as_in_pdsh_and_slurm),
        cmocka_unit_test(host_files_carry_slots_and_comments),
        cmocka_unit_test(what_is_ambiguous_is_refused_with_line_and_cause),
        cmocka_unit_test(names_fold_into_ranges),
        cmocka_unit_test(folding_never_changes_which_hosts_are_meant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
