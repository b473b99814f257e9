/* The reader of the kernel's log, on files and on a pipe that stands for /dev/kmsg. */
#include "worker/monitor/kernel_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tests/unit/unit.h"

#define XID(number) "NVRM: Xid (PCI:0000:4C:00): " #number ", pid=71, name=my job, Ch 00000004\n"

static char *folder, *path;

static int make_folder(void **unused)
{
    folder = xasprintf("%s/kernel-log-XXXXXX", file_temporary_folder());
    path = xasprintf("%s/log", mkdtemp(folder));
    return 0;
}

static int remove_folder(void **unused)
{
    file_remove_tree(folder);
    free(folder);
    free(path);
    return 0;
}

static void write_log(const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* "48x2 old, 94x1" */
static void assert_xids(const struct kernel_log *log, const char *expected)
{
    struct buf found = {0};
    for (size_t i = 0; i < log->xids.count; i++) {
        const struct xid *xid = &log->xids.at[i].xid;
        assert_string_equal(xid->pci, "0000:4c:00");
        buf_printf(&found, "%s%dx%d%s", i ? ", " : "", xid->number, xid->count,
                   xid->before_run ? " old" : "");
    }
    assert_string_equal(buf_text(&found), expected);
    buf_free(&found);
}

static void assert_history(const char *text, const char *expected)
{
    write_log("w", text);
    struct kernel_log log = kernel_log_open(path);
    assert_xids(&log, expected);
    kernel_log_close(&log);
}

static void every_usual_prefix_is_skipped(void **unused)
{
    static const char *const prefixes[] = {
        "",
        "[ 9134.550012] ",
        "[ 9134.550012] [  T812] ",
        "<4>[ 9134.550012] ",
        "[Tue Mar  3 08:01:02 2026] ",
        "2026-03-03T08:01:02,550012+01:00 ",
        "kern  :err   : 2026-03-03T08:01:02,550012+01:00 ",
        "kern  :warn  : [ 9134.550012] ",
        "Mar  3 08:01:02 gpu07 kernel: ",
        "Mar  3 08:01:02 gpu07 kernel: [ 9134.550012] ",
        "2026-03-03T08:01:02.550012+01:00 gpu07 kernel: ",
        "[ 9134.550012] gpu07 kernel: ",
        "4,2210,9134550012,-;",
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        char *line = xasprintf("%s%s", prefixes[i], XID(48));
        assert_history(line, "48x1 old");
        free(line);
    }
}

static void the_drivers_other_forms_are_read(void **unused)
{
    assert_history("NVRM: Xid (0000:4c:00): 62, 0a1b(2c3d)", "62x1 old");
    assert_history("NVRM: GPU 0000:4c:00.0: GPU has fallen off the bus.\n", "79x1 old");
    assert_history("NVRM: GPU at 0000:4c:00.0 has fallen off the bus.\n", "79x1 old");
    assert_history("NVRM: GPU 0000:4c:00.0: RmInitAdapter failed! (0x62:0x65:1860)\n", "0x1 old");
}

static void a_message_that_only_quotes_an_xid_is_none(void **unused)
{
    assert_history("[ 5.1] a.out[9]: segfault at 0 ip 0 sp 0 error 4 in " XID(79), "");
    assert_history("Mar  3 08:01:02 gpu07 alice: kernel: " XID(79), "");
    assert_history("12,2210,9134550012,-;" XID(79), "");
    assert_history("NVRM: Xid (PCI:0000:4c): 79\nNVRM: Xid (PCI:0000:4c:00): \nNVRM: Xid (\n4,\n"
                   "NVRM: Xid (PCI:0000:4c:00): 99999999999999999999\n[\n<\nkern  :\nNVRM: GPU ",
                   "");
}

static void history_ends_at_a_boot_a_reload_or_a_recovery(void **unused)
{
    assert_history(XID(79) "[ 0.0] Linux version 6.8.0\n" XID(13) XID(13), "13x2 old");
    assert_history(XID(48) "NVRM: loading NVIDIA UNIX Open Kernel Module\n", "");
    assert_history(XID(119) "NVRM: Xid (PCI:0000:4c:00): 154, GPU recovery action changed from "
                            "0x1 (GPU Reset Required) to 0x0 (None)\n",
                   "");
}

static void a_file_is_followed_through_half_lines_and_rotation(void **unused)
{
    write_log("w", XID(94));
    struct kernel_log log = kernel_log_open(path);
    assert_string_equal(log.xids.at->xid.text, "Ch 00000004");
    write_log("a", "NVRM: Xid (PCI:0000:4c:00): 9");
    kernel_log_follow(&log);
    write_log("a", "4, Contained\n");
    kernel_log_follow(&log);
    assert_xids(&log, "94x1 old, 94x1");
    write_log("w", XID(95));
    kernel_log_follow(&log);
    unlink(path);
    write_log("w", XID(95) XID(95));
    kernel_log_follow(&log);
    assert_xids(&log, "94x1 old, 94x1, 95x3");
    kernel_log_close(&log);
}

static void records_have_an_age_and_are_never_waited_for(void **unused)
{
    assert_int_equal(mkfifo(path, 0600), 0);
    int kernel = open(path, O_RDWR);
    long long two_seconds_ago = (clock_now() - SECONDS(2)) / 1000;
    dprintf(kernel, "4,1,%lld,-;%s SUBSYSTEM=pci\n", two_seconds_ago, XID(119));
    struct kernel_log log = kernel_log_open(path);
    assert_in_range(log.xids.at->xid.age, 2, 600);
    dprintf(kernel, "4,2,%lld,-,caller=T9;%s", two_seconds_ago, XID(120));
    kernel_log_follow(&log);
    assert_xids(&log, "119x1 old, 120x1");
    kernel_log_close(&log);
    close(kernel);
}

static void a_flood_of_lesser_xids_hides_no_failure(void **unused)
{
    struct buf text = {0};
    for (int number = 1000; number < 1000 + 2 * MOST_XID_ENTRIES; number++)
        buf_printf(&text, "NVRM: Xid (PCI:0000:4c:00): %d, %*s\n", number, 20 * (number - 1000),
                   "");
    buf_puts(&text, XID(48));
    write_log("w", text.data);
    struct kernel_log log = kernel_log_open(path);
    assert_int_equal(log.xids.count, MOST_XID_ENTRIES);
    assert_int_equal(log.xids.at[MOST_XID_ENTRIES - 1].xid.number, 48);
    kernel_log_close(&log);
    buf_free(&text);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_usual_prefix_is_skipped),
        TEST(the_drivers_other_forms_are_read),
        TEST(a_message_that_only_quotes_an_xid_is_none),
        TEST(history_ends_at_a_boot_a_reload_or_a_recovery),
        TEST(a_file_is_followed_through_half_lines_and_rotation),
        TEST(records_have_an_age_and_are_never_waited_for),
        TEST(a_flood_of_lesser_xids_hides_no_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
