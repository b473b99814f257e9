#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"

static void assert_expands(const char *text, const char *expected)
{
    struct hostlist hosts;
    struct error err;
    struct buf names = {0};
    if (hostlist_parse(text, &hosts, &err) < 0)
        fail_msg("%s: %s", text, err.text);
    for (size_t i = 0; i < hosts.count; i++)
        buf_printf(&names, "%s%s", i ? " " : "", hosts.at[i].name);
    assert_string_equal(buf_text(&names), expected);
    buf_free(&names);
    hostlist_free(&hosts);
}

static void ranges_expand_as_in_pdsh_and_slurm(void **state)
{
    assert_expands("gpu[08-10]", "gpu08 gpu09 gpu10");
    assert_expands("n[7, 9-10]-eth0,a1", "n7-eth0 n9-eth0 n10-eth0 a1");
    assert_expands("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2");
    assert_expands("b a b B a.x", "b a B a.x");
    assert_expands("10.0.0.[1-2],fd00::1", "10.0.0.1 10.0.0.2 fd00::1");
}

static void bad_lists_are_refused_with_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {"n[4-1]", "runs backwards"},
        {"n[1-04]", "padded differently"},
        {"n[1-4", "never closed"},
        {"n[a-c]", "brackets hold numbers"},
        {"n[1-999999]", "more than 65536 hosts"},
        {"-oProxyCommand", "is not a host name"},
        {"a;reboot", "is not a host name"},
        {" ,", "no host is named"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist hosts;
        struct error err;
        assert_int_equal(hostlist_parse(cases[i][0], &hosts, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

static struct host_set set_of(const char *list)
{
    struct hostlist hosts;
    struct host_set set = {0};
    struct error err;
    assert_int_equal(hostlist_parse(list, &hosts, &err), 0);
    for (size_t i = 0; i < hosts.count; i++)
        host_set_add(&set, hosts.at[i].name);
    hostlist_free(&hosts);
    return set;
}

static void a_short_name_matches_its_one_long_name(void **state)
{
    static const struct {
        const char *name, *beside, *among, *found;
    } cases[] = {
        {"GPU01", "x", "gpu01", "gpu01"},
        {"gpu01", "x", "Gpu01.Example,gpu02", "Gpu01.Example"},
        {"gpu01.example", "gpu01.example", "gpu01", "gpu01"},
        {"gpu01.example.", "x", "gpu01.example", "gpu01.example"},
        {"gpu01", "x", "gpu01.a,gpu01.b,gpu01", "gpu01"},
        {"gpu01.a", "x", "gpu01.b", "none"},
        {"gpu01", "x", "gpu01.a,gpu01.b", "gpu01 could be gpu01.a or gpu01.b"},
        {"gpu01.a", "gpu01.a,gpu01.b", "gpu01", "gpu01 could be gpu01.a or gpu01.b"},
        {"10", "x", "10.0.0.1", "none"},
        {"10.0.0.1", "x", "10", "none"},
        {"FD00:0::01", "x", "fd00::1", "fd00::1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_set among = set_of(cases[i].among), beside = set_of(cases[i].beside);
        struct host_match match = host_set_match(&among, cases[i].name, &beside);
        struct error err = {"none"};
        if (match.fits[0])
            host_match_explain(&match, &err);
        assert_string_equal(match.host ? match.host->text : err.text, cases[i].found);
        host_set_free(&among, NULL);
        host_set_free(&beside, NULL);
    }
}

static void a_slip_is_near_and_another_number_is_not(void **state)
{
    static const struct {
        const char *missing, *other;
        bool near;
    } cases[] = {
        {"gpu01", "gpu1", true},
        {"gpu01", "GPU-001.example", true},
        {"gpu01.a", "gpu01.b", true},
        {"gpu01", "gup01", true},
        {"gpu01", "gpuu01", true},
        {"gpu01", "gp01", true},
        {"gpu01", "gpuO1", true},
        {"login", "logon", true},
        {"n1", "n01", true},
        {"gpu01", "gpu02", false},
        {"gpu01", "gpu10", false},
        {"gpu1", "gpu11", false},
        {"gpu10", "gpu100", false},
        {"n1-11", "n11-1", false},
        {"gpu01", "node01", false},
        {"a", "b", false},
        {"10.0.0.1", "10.0.0.2", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct strings missing = {0}, others = {0};
        struct buf text = {0};
        strings_add(&missing, cases[i].missing);
        strings_add(&others, cases[i].other);
        strings_add(&others, "storage01");
        host_names_near(&text, &missing, &others);
        char *named = xasprintf("%s for %s", cases[i].other, cases[i].missing);
        assert_string_equal(buf_text(&text), cases[i].near ? named : "");
        free(named);
        buf_free(&text);
        strings_free(&missing);
        strings_free(&others);
    }
}

static void names_fold_into_ranges(void **state)
{
    char *names[] = {"login", "gpu10", "gpu09", "gpu03", "gpu09", "n9", "n10", "gpu02"};
    struct buf text = {0};
    hostlist_format(&text, &(struct strings){names, COUNT_OF(names)});
    assert_string_equal(text.data, "gpu[02-03,09-10],login,n[9-10]");
    buf_free(&text);
}

static void a_sentence_counts_the_hosts_that_it_leaves_out(void **state)
{
    struct strings names = {0};
    struct buf whole = {0}, cut = {0};
    while (names.count < 4096)
        strings_addf(&names, "n%zu", names.count + 1);
    hostlist_mention(&whole, &names);
    strings_add(&names, "login");
    strings_add(&names, "head");
    hostlist_mention(&cut, &names);
    assert_string_equal(whole.data, "n[1-4096]");
    assert_string_equal(cut.data, "n[1-4096] and 2 more");
    buf_free(&whole);
    buf_free(&cut);
    strings_free(&names);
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
        hostlist_format(&text, &names);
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
        cmocka_unit_test(bad_lists_are_refused_with_the_cause),
        cmocka_unit_test(a_short_name_matches_its_one_long_name),
        cmocka_unit_test(a_slip_is_near_and_another_number_is_not),
        cmocka_unit_test(names_fold_into_ranges),
        cmocka_unit_test(a_sentence_counts_the_hosts_that_it_leaves_out),
        cmocka_unit_test(folding_never_changes_which_hosts_are_meant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
