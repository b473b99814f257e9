#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/c10d.h"
#include "proto/wire/handshake.h"
#include "proto/wire/key_file.h"
#include "proto/wire/link.h"
#include "tests/unit/unit.h"

static void addresses_are_taken_as_people_write_them(void **state)
{
    static const char *const cases[][2] = {
        {"head", "head:7"},
        {"head:80", "head:80"},
        {":80", ":80"},
        {"10.0.0.1:0", "10.0.0.1:0"},
        {"::1", "[::1]:7"},
        {"[::1]", "[::1]:7"},
        {"[::]:65535", "[::]:65535"},
        {"[fe80::1%eth0]:80", "[fe80::1%eth0]:80"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        struct error err;
        char text[ADDRESS_TEXT_SIZE];
        assert_int_equal(address_parse(cases[i][0], 7, &address, &err), 0);
        assert_string_equal(address_format(&address, text), cases[i][1]);
    }
}

static void bad_addresses_say_what_to_write(void **state)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"head:", "not a number"},
        {"head:65536", "not a number"},
        {"head:-1", "not a number"},
        {"29450", "write :29450"},
        {"tcp://head:1", "not a URL"},
        {"[::1", "[IPV6]:PORT"},
        {"::1:29450", "[IPV6]:PORT"},
        {"two words", "HOST:PORT"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        struct error err;
        assert_int_equal(address_parse(cases[i][0], 7, &address, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

static void a_key_file_is_made_once_and_kept_private(void **state)
{
    char folder[] = "/tmp/pgstore-key-XXXXXX";
    assert_non_null(mkdtemp(folder));
    char *path = xasprintf("%s/key", folder);
    struct key first, second;
    struct error err;
    assert_int_equal(key_load(path, &first, &err), -1);
    assert_contains(err.text, path);
    assert_int_equal(key_load_or_create(path, &first, &err), 0);
    assert_int_equal(key_load_or_create(path, &second, &err), 0);
    assert_memory_equal(&first, &second, sizeof first);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
    free(path);
}

static void a_key_ignores_line_ends_and_must_be_long(void **state)
{
    struct key first, second;
    struct error err;
    assert_int_equal(key_from_text("a long enough secret", &first, &err), 0);
    assert_int_equal(key_from_text("a long enough secret\r\n", &second, &err), 0);
    assert_memory_equal(&first, &second, sizeof first);
    assert_int_equal(key_from_text("short", &first, &err), -1);
}

static void a_key_that_would_be_guessed_is_refused(void **state)
{
    static const char *const weak[] = {"aaaaaaaaaaaaaaaa", "passwordpassword",
                                       "1234512345123451234", "aaaaaaaaaaaaaaab",
                                       "0000111122223333"};
    struct key key;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(weak); i++) {
        assert_int_equal(key_from_text(weak[i], &key, &err), -1);
        assert_contains(err.text, "would be guessed");
    }
    assert_int_equal(key_from_text("4f9d0c7e21b8a653", &key, &err), 0);
}

static void a_launch_key_is_the_same_at_both_ends_and_no_other(void **state)
{
    char token[KEY_TEXT_SIZE], other_token[KEY_TEXT_SIZE];
    struct key shared, workers, daemons, other;
    struct error err;
    key_generate_text(token);
    key_generate_text(other_token);
    assert_int_equal(key_from_text("a long enough secret", &shared, &err), 0);
    char *text = key_launch_text(&shared, token);
    assert_int_equal(key_from_text(text, &workers, &err), 0);
    assert_string_equal(workers.launch, token);
    assert_int_equal(key_for_launch(&shared, token, &daemons, &err), 0);
    assert_int_equal(key_for_launch(&shared, other_token, &other, &err), 0);
    assert_memory_equal(&workers, &daemons, sizeof workers);
    assert_memory_not_equal(workers.bytes, shared.bytes, KEY_BYTES);
    assert_memory_not_equal(workers.bytes, other.bytes, KEY_BYTES);
    assert_int_equal(key_for_launch(&shared, "not a token", &other, &err), -1);
    free(text);
}

struct meeting {
    struct handshake client, daemon;
    struct key key;
    struct buf lines[4];
    struct error err;
};

static enum handshake_result to_daemon(struct meeting *m, const struct buf *line, struct buf *out)
{
    return handshake_daemon_step(&m->daemon, &m->key, line->data, line->length - 1, out, &m->err);
}

static enum handshake_result to_client(struct meeting *m, const struct buf *line, struct buf *out)
{
    return handshake_client_step(&m->client, line->data, line->length - 1, out, &m->err);
}

/* As far as the client's proof. */
static void meet(struct meeting *m)
{
    assert_int_equal(key_from_text("a long enough secret", &m->key, &m->err), 0);
    handshake_greet(&m->client, &m->key, "run/1", &m->lines[0]);
    assert_int_equal(to_daemon(m, &m->lines[0], &m->lines[1]), HANDSHAKE_CONTINUES);
    assert_int_equal(to_client(m, &m->lines[1], &m->lines[2]), HANDSHAKE_CONTINUES);
}

static void part(struct meeting *m)
{
    handshake_free(&m->client);
    handshake_free(&m->daemon);
    for (size_t i = 0; i < COUNT_OF(m->lines); i++)
        buf_free(&m->lines[i]);
}

static void proofs_hold_for_one_role_in_one_meeting(void **state)
{
    struct meeting first = {0}, second = {0};
    meet(&first);
    meet(&second);
    assert_int_equal(to_daemon(&first, &first.lines[2], &first.lines[3]), HANDSHAKE_DONE);
    assert_string_equal(first.daemon.space, "run/1");
    handshake_answer(&first.daemon, NULL, &first.lines[3]);
    assert_int_equal(to_client(&first, &first.lines[3], NULL), HANDSHAKE_DONE);

    assert_int_equal(to_client(&second, &first.lines[3], NULL), HANDSHAKE_REFUSED);
    assert_int_equal(to_client(&second, &second.lines[2], NULL), HANDSHAKE_REFUSED);
    assert_int_equal(to_daemon(&second, &first.lines[2], &second.lines[3]), HANDSHAKE_REFUSED);
    assert_contains(second.lines[3].data, "refused wrong key");
    part(&first);
    part(&second);
}

static void finish(struct meeting *m)
{
    meet(m);
    assert_int_equal(to_daemon(m, &m->lines[2], &m->lines[3]), HANDSHAKE_DONE);
    handshake_answer(&m->daemon, NULL, &m->lines[3]);
    assert_int_equal(to_client(m, &m->lines[3], NULL), HANDSHAKE_DONE);
}

static void a_changed_greeting_spoils_the_proof(void **state)
{
    struct meeting m = {0};
    assert_int_equal(key_from_text("a long enough secret", &m.key, &m.err), 0);
    handshake_greet(&m.client, &m.key, NULL, &m.lines[0]);
    m.lines[0].length--;
    buf_puts(&m.lines[0], "  ignored\n");
    assert_int_equal(to_daemon(&m, &m.lines[0], &m.lines[1]), HANDSHAKE_CONTINUES);
    assert_int_equal(to_client(&m, &m.lines[1], &m.lines[2]), HANDSHAKE_CONTINUES);
    assert_int_equal(to_daemon(&m, &m.lines[2], &m.lines[3]), HANDSHAKE_REFUSED);
    part(&m);
}

/* By a copy, so that the same end can be tried again. */
static bool opens(const struct records *records, const struct buf *wire)
{
    struct records copy = *records;
    struct buf contents = {0};
    struct error err;
    bool opened = records_read(&copy, wire->data, wire->length, &contents, &err) == 0;
    records_free(&copy);
    buf_free(&contents);
    return opened;
}

static void a_record_opens_once_at_the_other_end_and_unchanged(void **state)
{
    struct meeting m = {0}, other = {0};
    struct buf wire = {0};
    finish(&m);
    finish(&other);
    records_write(&m.client.records, "gpu17 failed", 12, &wire);
    records_flush(&m.client.records, &wire);
    assert_true(opens(&m.daemon.records, &wire));
    assert_false(opens(&m.client.records, &wire));
    assert_false(opens(&other.daemon.records, &wire));
    for (size_t bit = 0; bit < 8 * wire.length; bit++) {
        ((unsigned char *)wire.data)[bit / 8] ^= 1U << bit % 8;
        assert_false(opens(&m.daemon.records, &wire));
        ((unsigned char *)wire.data)[bit / 8] ^= 1U << bit % 8;
    }
    struct buf twice = {0};
    buf_append(&twice, wire.data, wire.length);
    buf_append(&twice, wire.data, wire.length);
    assert_false(opens(&m.daemon.records, &twice));
    buf_free(&twice);
    buf_free(&wire);
    part(&m);
    part(&other);
}

static void a_request_parses_only_once_it_is_whole(void **state)
{
    struct buf bytes = {0};
    c10d_put_u8(&bytes, C10D_MULTI_SET);
    c10d_put_u64(&bytes, 2);
    static const char *const strings[] = {"a", "", "key", "value"};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        c10d_put_string(&bytes, strings[i], strlen(strings[i]));
    struct c10d_parser parser = {0};
    struct c10d_request request;
    struct error err;
    for (size_t length = 0; length <= bytes.length; length++)
        assert_int_equal(c10d_parse(&parser, bytes.data, length, &request, &err),
                         length == bytes.length);
    assert_int_equal(request.size, bytes.length);
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        assert_true(slice_equal(c10d_take_string(&request.strings),
                                (struct slice){strings[i], strlen(strings[i])}));
    buf_free(&bytes);
}

static void a_link_delivers_what_came_before_the_close(void **state)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct link *near = link_adopt(ends[0]), *far = link_adopt(ends[1]);
    struct error err;
    cJSON *message;
    assert_int_equal(write(ends[0], "{\"n\"", 4), 4);
    assert_int_equal(link_receive(far, 0, &message, &err), LINK_TIMED_OUT);
    link_queue_line(near, ":1}", 3);
    link_queue_line(near, "{\"n\":2}", 7);
    assert_int_equal(link_flush(near, 0, &err), LINK_OK);
    assert_int_equal(link_unsent(near), 0);
    link_close(near);
    for (int n = 1; n <= 2; n++) {
        assert_int_equal(link_receive(far, 0, &message, &err), LINK_OK);
        assert_int_equal(json_int(message, "n", 0), n);
        cJSON_Delete(message);
    }
    assert_int_equal(link_receive(far, clock_now() + SECONDS(60), &message, &err), LINK_FAILED);
    link_close(far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_taken_as_people_write_them),
        cmocka_unit_test(bad_addresses_say_what_to_write),
        cmocka_unit_test(a_key_file_is_made_once_and_kept_private),
        cmocka_unit_test(a_key_ignores_line_ends_and_must_be_long),
        cmocka_unit_test(proofs_hold_for_one_role_in_one_meeting),
        cmocka_unit_test(a_key_that_would_be_guessed_is_refused),
        cmocka_unit_test(a_launch_key_is_the_same_at_both_ends_and_no_other),
        cmocka_unit_test(a_changed_greeting_spoils_the_proof),
        cmocka_unit_test(a_record_opens_once_at_the_other_end_and_unchanged),
        cmocka_unit_test(a_request_parses_only_once_it_is_whole),
        cmocka_unit_test(a_link_delivers_what_came_before_the_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
