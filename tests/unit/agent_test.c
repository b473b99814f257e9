/* The parts of the agent and the rank that need no daemon. */
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "tests/unit/tcp_info.h"
#include "tests/unit/unit.h"
#include "worker/agent/child.h"
#include "worker/agent/counter_reader.h"
#include "worker/agent/outbox.h"
#include "worker/agent/transcript.h"
#include "worker/rank/fault.h"
#include "worker/rank/traffic.h"

static void the_outbox_sends_again_what_was_not_acknowledged(void **unused)
{
    struct outbox outbox = {0};
    for (int i = 0; i < 3; i++)
        outbox_add(&outbox, json_object());
    assert_string_equal(outbox_next(&outbox), "{\"seq\":1}");
    assert_string_equal(outbox_next(&outbox), "{\"seq\":2}");
    outbox_acknowledge(&outbox, 1);
    outbox_rewind(&outbox);
    assert_string_equal(outbox_next(&outbox), "{\"seq\":2}");

    /* A restarted daemon may know of more than this connection has carried. */
    outbox_acknowledge(&outbox, 3);
    assert_null(outbox_next(&outbox));
    outbox_add(&outbox, json_object());
    assert_string_equal(outbox_next(&outbox), "{\"seq\":4}");
    outbox_free(&outbox);
    assert_int_equal(outbox.bytes, 0);
}

static void the_outbox_is_full_until_acknowledged(void **unused)
{
    struct outbox outbox = {0};
    while (!outbox_is_full(&outbox)) {
        cJSON *message = json_object();
        json_add_textf(message, "text", "%100000s", "");
        outbox_add(&outbox, message);
        assert_in_range(outbox.last_seq, 1, 1000);
    }
    outbox_acknowledge(&outbox, 2);
    assert_false(outbox_is_full(&outbox));
    outbox_free(&outbox);
}

static struct mask mask = {.key = "key"};

static void feed(struct transcript *transcript, const char *text, struct buf *ready)
{
    transcript_feed(transcript, text, strlen(text), ready);
}

static void a_transcript_yields_whole_lines_and_the_first_warning(void **unused)
{
    struct transcript transcript = {.stream.mask = &mask};
    struct buf ready = {0};
    feed(&transcript, "one\n\nh:1:2 [0] a.cc:3 NCCL WA", &ready);
    assert_string_equal(buf_text(&ready), "one\n\n");
    feed(&transcript, "RN cause\nh:1:2 [0] a.cc:4 NCCL WARN fallout\nbad \xff", &ready);
    transcript_finish(&transcript, &ready);
    assert_string_equal(transcript.warnings[0], "cause");
    assert_contains(ready.data, "fallout\nbad \xef\xbf\xbd\n");
    buf_free(&ready);
}

static void a_flood_keeps_its_two_ends(void **unused)
{
    struct transcript transcript = {.stream.mask = &mask};
    struct buf ready = {0};
    feed(&transcript, "first\n", &ready);
    for (int i = 0; i < 200000; i++)
        feed(&transcript, i == 100000 ? "NCCL WARN buried\n" : "one line like the others\n",
             &ready);
    feed(&transcript, "last", &ready);
    transcript_finish(&transcript, &ready);

    assert_true(ready.length <
                TRANSCRIPT_HEAD_BYTES + TRANSCRIPT_TAIL_BYTES + 3 * TRANSCRIPT_LINE_BYTES);
    assert_true(starts_with(ready.data, "first\n"));
    assert_contains(ready.data, " bytes left out]\n");
    assert_string_equal(ready.data + ready.length - 5, "last\n");
    assert_string_equal(transcript.warnings[0], "buried");
    buf_free(&ready);
}

static void a_value_is_hidden_across_reads_and_beyond_the_longest_line(void **unused)
{
    struct transcript transcript = {.stream.mask = &mask};
    struct buf ready = {0};
    feed(&transcript, "a.cc:1 NCCL WARN no TOK", &ready);
    feed(&transcript, "EN=hun", &ready);
    feed(&transcript, "ter2 here\ndeclare -x A=\"x\n", &ready);
    feed(&transcript, "hunter3\"\nLONG=", &ready);
    for (int i = 0; i < TRANSCRIPT_LINE_BYTES; i++)
        feed(&transcript, "hunter4 ", &ready);
    transcript_finish(&transcript, &ready);
    assert_null(strstr(ready.data, "ter"));
    assert_contains(ready.data, "more bytes of that line are left out\n");
    assert_contains(transcript.warnings[0], "no TOKEN=<hidden:");
    buf_free(&ready);
    mask_free(&mask);
}

static void the_first_and_the_latest_distinct_warnings_are_kept(void **unused)
{
    struct transcript transcript = {.stream.mask = &mask};
    struct buf ready = {0}, kept = {0};
    for (const char *letter = "aabcdefghijkbk"; *letter; letter++) {
        feed(&transcript, "a.cc:1 NCCL WARN ", &ready);
        feed(&transcript, (char[]){*letter, '\n', '\0'}, &ready);
    }
    transcript_finish(&transcript, &ready);
    for (size_t i = 0; i < transcript.warning_count; i++)
        buf_puts(&kept, transcript.warnings[i]);
    assert_string_equal(buf_text(&kept), "abcdhijk");
    buf_free(&ready);
    buf_free(&kept);
}

static void each_way_to_end_has_its_code(void **unused)
{
    static const struct {
        struct child child;
        enum error_code code;
    } cases[] = {
        {{.status = SIGSEGV}, ERROR_CRASHED},
        {{.status = SIGABRT, .out_of_cpu_time = true}, ERROR_CRASHED},
        {{.status = SIGTERM}, ERROR_KILLED},
        {{.status = SIGKILL}, ERROR_KILLED},
        {{.status = SIGKILL, .out_of_cpu_time = true}, ERROR_LIMIT},
        {{.status = SIGXCPU}, ERROR_LIMIT},
        {{.status = SIGXFSZ}, ERROR_LIMIT},
        {{.status = W_EXITCODE(CHILD_EXIT_LIMIT + EMFILE, 0)}, ERROR_LIMIT},
        {{.status = W_EXITCODE(127, 0)}, ERROR_OTHER},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error how;
        child_explain_end(&cases[i].child, &how);
        assert_int_equal(how.code, cases[i].code);
    }
}

/* Leaves the two ends of a new loopback connection in `ends`, after `count` bytes have crossed. */
static void connect_and_send(int ends[2], size_t count)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    char bytes[1000] = "";
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, any, sizeof address) || listen(listener, 1) ||
                         getsockname(listener, any, &(socklen_t){sizeof address}),
                     0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(ends[0], any, sizeof address), 0);
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
    assert_int_equal(write(ends[0], bytes, count), count);
    assert_int_equal(recv(ends[1], bytes, count, MSG_WAITALL), count);
}

static void traffic_outlasts_its_sockets_and_needs_no_descriptor(void **unused)
{
    struct traffic_counter traffic = {0};
    struct rlimit usual;
    int ends[2];
    if (tcp_info_is_cut_short())
        skip();
    getrlimit(RLIMIT_NOFILE, &usual);
    uint64_t expected = traffic_sample(&traffic);
    for (size_t count = 300; count <= 900; count += 300) {
        connect_and_send(ends, count);
        expected += count;
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
        uint64_t first = traffic_sample(&traffic);
        setrlimit(RLIMIT_NOFILE, &usual);
        assert_int_equal(first, expected);
        assert_int_equal(traffic_sample(&traffic), expected);
        close(ends[0]);
        close(ends[1]);
    }
    assert_int_equal(traffic_sample(&traffic), expected);
    traffic_free(&traffic);
}

static size_t count_entries(const char *folder)
{
    struct strings names = {0};
    struct error err;
    assert_int_equal(file_list(folder, &names, &err), 0);
    size_t count = names.count;
    strings_free(&names);
    return count;
}

static void wait_for_threads(size_t most)
{
    int64_t deadline = clock_now() + SECONDS(60);
    while (count_entries("/proc/self/task") > most) {
        assert_true(clock_now() < deadline);
        clock_sleep(MILLISECONDS(1));
    }
}

/* The reader's descriptor shows whether it was freed, also without a sanitizer. */
static void a_counter_reader_is_freed_whether_its_reading_ends_first_or_last(void **unused)
{
    size_t descriptors = count_entries("/proc/self/fd");
    size_t threads = count_entries("/proc/self/task"); /* an emulator has one of its own */
    for (int i = 0; i < 100; i++) {
        struct counter_reader *reader = counter_reader_create();
        counter_reader_restart(reader);
        if (i % 2)
            wait_for_threads(threads);
        counter_reader_destroy(reader);
        wait_for_threads(threads);
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
}

static struct fault parsed(const char *text)
{
    struct fault fault;
    struct error err;
    assert_int_equal(fault_parse(text, &fault, &err), 0);
    return fault;
}

static void faults_have_sensible_defaults(void **unused)
{
    assert_int_equal(parsed("skip").local, 0);
    assert_int_equal(parsed("skip").call, 1);
    assert_int_equal(parsed("corrupt:rank=1,every=200").local, -1);
    assert_int_equal(parsed("corrupt:rank=1,every=200").call, 200);
    assert_int_equal(parsed("delay=5ms").local, -1);
    assert_int_equal(parsed("delay=5ms").delay, MILLISECONDS(5));
    assert_int_equal(parsed("slow-start=90s").local, -1);
    assert_int_equal(parsed("slow-start=90s").delay, SECONDS(90));
    struct fault hang = parsed("hang-unless=NCCL_NVLS_ENABLE=0:probe=mapping");
    assert_string_equal(hang.workaround, "NCCL_NVLS_ENABLE=0");
    assert_string_equal(hang.probe, "mapping");
}

static void bad_faults_are_explained(void **unused)
{
    static const char *const cases[][2] = {
        {"corupt", "\"corrupt\""},
        {"", "unknown fault"},
        {"hang-unless", "name a variable"},
        {"skip=3", "follow a colon"},
        {"skip:rnak=1", "\"rank\""},
        {"skip:every=0", "every"},
        {"skip:call", "needs a value"},
        {"slow-start", "give a time"},
        {"delay=soon", "soon"},
        {"crash:probe=maping", "\"mapping\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fault fault;
        struct error err;
        assert_int_equal(fault_parse(cases[i][0], &fault, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_outbox_sends_again_what_was_not_acknowledged),
        cmocka_unit_test(the_outbox_is_full_until_acknowledged),
        cmocka_unit_test(a_transcript_yields_whole_lines_and_the_first_warning),
        cmocka_unit_test(a_flood_keeps_its_two_ends),
        cmocka_unit_test(a_value_is_hidden_across_reads_and_beyond_the_longest_line),
        cmocka_unit_test(the_first_and_the_latest_distinct_warnings_are_kept),
        cmocka_unit_test(each_way_to_end_has_its_code),
        cmocka_unit_test(traffic_outlasts_its_sockets_and_needs_no_descriptor),
        cmocka_unit_test(a_counter_reader_is_freed_whether_its_reading_ends_first_or_last),
        cmocka_unit_test(faults_have_sensible_defaults),
        cmocka_unit_test(bad_faults_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
