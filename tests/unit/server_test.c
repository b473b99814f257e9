/* The real loop on a thread of its own, against the real clients, over loopback. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/serve/network.h"
#include "daemon/serve/server.h"
#include "proto/util/clock.h"
#include "proto/wire/link.h"
#include "proto/wire/store_client.h"
#include "tests/unit/unit.h"

static struct {
    struct server *server;
    struct address address;
    struct key key;
    pthread_t thread;
    struct conn *paused;
    atomic_bool stop;
    atomic_int sessions, lines_while_paused;
} rig;

static int64_t soon(void)
{
    return clock_now() + SECONDS(60);
}

static void *on_opened(void *arg, struct conn *conn, const struct address *peer, const char *launch)
{
    rig.sessions++;
    return conn;
}

/* Echoes. The line "0" also pauses its sender until the next tick, and "-1" drops a space. */
static void on_line(void *arg, void *conn, const char *line, size_t length, int64_t now)
{
    rig.lines_while_paused += rig.paused == conn;
    if (length == 2 && memcmp(line, "-1", 2) == 0)
        server_drop_space(rig.server, "doomed");
    if (length == 1 && *line == '0') {
        conn_pause(conn, true);
        rig.paused = conn;
    }
    conn_send_line(conn, line, length);
}

static void on_closed(void *arg, void *conn, const char *why, int64_t now)
{
    rig.sessions--;
}

static void on_tick(void *arg, int64_t now)
{
    if (rig.paused)
        conn_pause(rig.paused, false);
    rig.paused = NULL;
    if (rig.stop)
        server_stop(rig.server);
}

static void *loop(void *arg)
{
    struct error err;
    server_run(rig.server, &err);
    return NULL;
}

static int start(void **state)
{
    struct error err;
    key_from_text("a long enough secret", &rig.key, &err);
    const struct server_handlers handlers = {NULL, on_opened, on_line, on_closed, on_tick};
    rig.server = server_create(&rig.key, &handlers, &err);
    rig.address = (struct address){"127.0.0.1"};
    server_open_space(rig.server, "one");
    server_open_space(rig.server, "two");
    server_open_space(rig.server, "doomed");
    return server_listen(rig.server, &rig.address, &err) ||
           pthread_create(&rig.thread, NULL, loop, NULL);
}

static int stop(void **state)
{
    rig.stop = true;
    pthread_join(rig.thread, NULL);
    server_destroy(rig.server);
    return rig.sessions;
}

static struct store_client *join(const char *space)
{
    struct error err;
    struct store_client *client = store_client_connect(&rig.address, &rig.key, space, soon(), &err);
    assert_non_null(client);
    return client;
}

static void echo_numbers(int first, int last)
{
    struct link *link;
    struct error err;
    assert_int_equal(link_connect(&rig.address, &rig.key, soon(), &link, &err), LINK_OK);
    for (int n = first; n <= last; n++) {
        cJSON *number = cJSON_CreateNumber(n);
        link_queue(link, number);
        cJSON_Delete(number);
    }
    assert_int_equal(link_flush(link, soon(), &err), LINK_OK);
    for (int n = first; n <= last; n++) {
        cJSON *number;
        assert_int_equal(link_receive(link, soon(), &number, &err), LINK_OK);
        assert_int_equal(number->valueint, n);
        cJSON_Delete(number);
    }
    link_close(link);
}

static void a_pause_holds_lines_back_and_loses_none(void **state)
{
    echo_numbers(0, 50000);
    assert_int_equal(rig.lines_while_paused, 0);
}

static void the_client_does_every_operation(void **state)
{
    struct store_client *client = join("one"), *neighbour = join("two");
    struct error err;
    struct buf value = {0};
    int64_t total;
    bool ready;
    assert_int_equal(store_client_set(client, "k", "a", 1, soon(), &err), 0);
    assert_int_equal(store_client_append(client, "k", "b", 1, soon(), &err), 0);
    assert_int_equal(store_client_get(client, "k", &value, soon(), &err), 0);
    assert_int_equal(store_client_compare_set(client, "k", "ab", "40", &value, soon(), &err), 0);
    assert_string_equal(value.data, "ab40");
    assert_int_equal(store_client_add(client, "k", 2, &total, soon(), &err), 0);
    assert_int_equal(total, 42);
    assert_int_equal(store_client_barrier(client, "b", 1, soon(), &err), 0);
    assert_int_equal(store_client_check(client, "k", &ready, soon(), &err), 0);
    assert_true(ready);
    assert_int_equal(store_client_check(neighbour, "k", &ready, soon(), &err), 0);
    assert_false(ready);
    buf_free(&value);
    store_client_close(client);
    store_client_close(neighbour);
}

static void a_client_carries_on_after_waits_time_out(void **state)
{
    struct store_client *client = join("one");
    struct error err;
    int64_t total;
    assert_int_equal(store_client_add(client, "n", 1, &total, soon(), &err), 0);
    for (int i = 0; i < 50; i++) {
        /* With no time to wait, the answer for "n" races with its cancellation. */
        store_client_wait(client, "n", 0, &err);
        assert_int_equal(store_client_wait(client, "never", 0, &err), -1);
        assert_contains(err.text, "timed out waiting for store key \"never\"");
        assert_int_equal(store_client_add(client, "n", 1, &total, soon(), &err), 0);
        assert_int_equal(total, i + 2);
    }
    store_client_close(client);
}

static void a_dropped_space_closes_its_clients_and_takes_no_more(void **state)
{
    struct store_client *client = join("doomed");
    struct error err;
    echo_numbers(-1, -1);
    assert_int_equal(store_client_wait(client, "never", soon(), &err), -1);
    assert_contains(err.text, "the connection");
    store_client_close(client);
    assert_null(store_client_connect(&rig.address, &rig.key, "doomed", soon(), &err));
    assert_contains(err.text, "no key space \"doomed\"");
}

static bool inside(const char *cidr, const char *host)
{
    struct network network;
    struct error err;
    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    assert_int_equal(network_parse(cidr, &network, &err), 0);
    if (inet_pton(AF_INET, host, &v4.sin_addr) == 1)
        return network_contains(&network, (struct sockaddr *)&v4);
    assert_int_equal(inet_pton(AF_INET6, host, &v6.sin6_addr), 1);
    return network_contains(&network, (struct sockaddr *)&v6);
}

static void networks_match_by_prefix(void **state)
{
    assert_true(inside("10.1.16.0/20", "10.1.31.255"));
    assert_false(inside("10.1.16.0/20", "10.1.32.0"));
    assert_true(inside("10.0.0.0/8", "::ffff:10.2.3.4"));
    assert_true(inside("10.0.0.1", "10.0.0.1"));
    assert_false(inside("10.0.0.1", "10.0.0.2"));
    assert_true(inside("fd00::/9", "fd7f::1"));
    assert_false(inside("fd00::/9", "fd80::1"));
    assert_false(inside("0.0.0.0/0", "::1"));

    static const char *const bad[] = {"", "10.0.0/8", "10.0.0.0/33", "10.0.0.0/", "::/-1", "head"};
    struct network network;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(network_parse(bad[i], &network, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pause_holds_lines_back_and_loses_none),
        cmocka_unit_test(the_client_does_every_operation),
        cmocka_unit_test(a_client_carries_on_after_waits_time_out),
        cmocka_unit_test(a_dropped_space_closes_its_clients_and_takes_no_more),
        cmocka_unit_test(networks_match_by_prefix),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
