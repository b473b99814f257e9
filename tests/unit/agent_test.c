/* The parts of the agent that do no I/O. */
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/unit/unit.h"
#include "worker/agent/outbox.h"
#include "worker/agent/transcript.h"
#include "worker/rank/fault.h"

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

static void feed(struct transcript *transcript, const char *text, struct buf *ready)
{
    transcript_feed(transcript, text, strlen(text), ready);
}

static void a_transcript_yields_whole_lines_and_the_first_warning(void **unused)
{
    struct transcript transcript = {0};
    struct buf ready = {0};
    feed(&transcript, "one\n\nh:1:2 [0] a.cc:3 NCCL WA", &ready);
    assert_string_equal(buf_text(&ready), "one\n\n");
    feed(&transcript, "RN cause\nh:1:2 [0] a.cc:4 NCCL WARN fallout\nbad \xff", &ready);
    transcript_finish(&transcript, &ready);
    assert_string_equal(transcript.warning, "cause");
    assert_contains(ready.data, "fallout\nbad \xef\xbf\xbd\n");
    buf_free(&ready);
}

static void a_flood_keeps_its_two_ends(void **unused)
{
    struct transcript transcript = {0};
    struct buf ready = {0};
    feed(&transcript, "first\n", &ready);
    for (int i = 0; i < 200000; i++)
        feed(&transcript, i == 100000 ? "\nNCCL WARN buried\n" : "no end of line in sight", &ready);
    feed(&transcript, "last", &ready);
    transcript_finish(&transcript, &ready);

    assert_true(ready.length <
                TRANSCRIPT_HEAD_BYTES + TRANSCRIPT_TAIL_BYTES + 3 * TRANSCRIPT_LINE_BYTES);
    assert_true(starts_with(ready.data, "first\n"));
    assert_contains(ready.data, " bytes left out]\n");
    assert_string_equal(ready.data + ready.length - 5, "last\n");
    assert_string_equal(transcript.warning, "buried");
    buf_free(&ready);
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
        cmocka_unit_test(faults_have_sensible_defaults),
        cmocka_unit_test(bad_faults_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
