/* group_split over a real store, with a thread for each rank: the groups that it makes, and the
 * bytes that it takes to make them. An argument sets the largest world. */
#include <dirent.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "tests/unit/loopback_store.h"
#include "tests/unit/tcp_info.h"
#include "tests/unit/unit.h"
#include "worker/pg/pg.h"

enum {
    SMALLEST_WORLD = 16
};

struct rank {
    struct store_client *store;
    struct pg *pg;
    int64_t colour;
    struct group *group;
    struct error err;
    pthread_t thread;
};

typedef int64_t colouring(int rank);

static int largest_world = 256;

/* What every connection of this process has received. It holds both ends of each. */
static uint64_t bytes_moved(void)
{
    uint64_t bytes = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    assert_non_null(descriptors);
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct tcp_info info = {0};
        socklen_t size = sizeof info;
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
            bytes += info.tcpi_bytes_received;
    }
    closedir(descriptors);
    return bytes;
}

static void *split(void *arg)
{
    struct rank *rank = arg;
    rank->group = group_split(rank->pg, rank->colour, NULL, &rank->err);
    return NULL;
}

static void *shut_down(void *arg)
{
    struct rank *rank = arg;
    pg_destroy(rank->pg, &rank->err);
    store_client_close(rank->store);
    return NULL;
}

/* The highest rank starts first, so that the order of arrival is not that of the members. */
static void run_everywhere(struct rank *ranks, int size, void *(*script)(void *rank))
{
    for (int i = size - 1; i >= 0; i--)
        assert_int_equal(pthread_create(&ranks[i].thread, NULL, script, &ranks[i]), 0);
    for (int i = 0; i < size; i++)
        pthread_join(ranks[i].thread, NULL);
}

static void join(struct rank *rank, struct loopback_store *store, int number, int size,
                 int64_t timeout)
{
    rank->store = loopback_store_join(store, &rank->err);
    assert_non_null(rank->store);
    const struct pg_config config = {.backend = backend_find("cpu", &rank->err),
                                     .store = rank->store,
                                     .rank = number,
                                     .size = size,
                                     .timeout = timeout};
    rank->pg = pg_create(&config, &rank->err);
    assert_non_null(rank->pg);
}

static void start_store(struct loopback_store *store)
{
    struct error err;
    assert_int_equal(loopback_store_listen(store, &err), 0);
    assert_int_equal(loopback_store_serve(store), 0);
}

static void check_group(const struct rank *ranks, int size, int number)
{
    const struct rank *rank = &ranks[number];
    struct ranks members = {0};
    if (!rank->group)
        fail_msg("rank %d: %s", number, rank->err.text);
    for (int i = 0; i < size; i++)
        if (ranks[i].colour == rank->colour)
            ranks_add(&members, i);
    assert_int_equal(group_size(rank->group), members.count);
    assert_int_equal(group_rank(rank->group), ranks_find(&members, number));
    assert_int_equal(ranks_find(&members, group_first_member(rank->group)), 0);
    ranks_free(&members);
}

static uint64_t bytes_to_split(int size, colouring *colour_of)
{
    struct loopback_store store;
    struct rank *ranks = xcalloc((size_t)size, sizeof *ranks);
    start_store(&store);
    for (int i = 0; i < size; i++) {
        join(&ranks[i], &store, i, size, SECONDS(120));
        ranks[i].colour = colour_of(i);
    }

    uint64_t before = bytes_moved();
    run_everywhere(ranks, size, split);
    uint64_t bytes = bytes_moved() - before;

    for (int i = 0; i < size; i++)
        check_group(ranks, size, i);
    run_everywhere(ranks, size, shut_down);
    loopback_store_stop(&store);
    free(ranks);
    return bytes;
}

/* The tenth to spare is for the digits that larger ranks add to keys. */
static void each_rank_costs_the_same_in_any_world(colouring *colour_of)
{
    uint64_t each = bytes_to_split(SMALLEST_WORLD, colour_of) / SMALLEST_WORLD;
    if (tcp_info_is_cut_short())
        skip();
    assert_true(each > 0);
    for (int size = SMALLEST_WORLD * 4; size <= largest_world; size *= 4) {
        uint64_t bytes = bytes_to_split(size, colour_of);
        print_message("%d ranks: %llu bytes\n", size, (unsigned long long)bytes);
        assert_in_range(bytes / (uint64_t)size, 1, each + each / 10);
    }
}

static int64_t all_alike(int rank)
{
    return 7;
}

static int64_t in_turn(int rank)
{
    return rank % 3 - 1;
}

static int64_t in_blocks(int rank)
{
    return rank / 8;
}

static int64_t at_random(int rank)
{
    static const int64_t colours[] = {INT64_MIN, -1, 0, INT64_C(1) << 32, INT64_MAX};
    return colours[(size_t)random() % COUNT_OF(colours)];
}

static int64_t all_distinct(int rank)
{
    return -rank;
}

static void bytes_grow_linearly_for_any_colours(void **state)
{
    static const struct {
        const char *name;
        colouring *colour_of;
    } colourings[] = {{"all alike", all_alike},
                      {"in turn", in_turn},
                      {"in blocks", in_blocks},
                      {"at random", at_random},
                      {"all distinct", all_distinct}};
    for (size_t i = 0; i < COUNT_OF(colourings); i++) {
        print_message("%s\n", colourings[i].name);
        each_rank_costs_the_same_in_any_world(colourings[i].colour_of);
    }
}

/* Whichever of the two it is: the first rank has a part of its own in a split. */
static void a_rank_that_stays_away_holds_the_other_at_the_barrier(void **state)
{
    for (int present = 0; present < 2; present++) {
        struct loopback_store store;
        struct rank rank = {0};
        start_store(&store);
        join(&rank, &store, present, 2, MILLISECONDS(200));
        split(&rank);
        assert_null(rank.group);
        assert_int_equal(rank.err.code, ERROR_TIMEOUT);
        assert_contains(rank.err.text, "waiting for the members of group 0/0");
        shut_down(&rank);
        loopback_store_stop(&store);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        largest_world = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_grow_linearly_for_any_colours),
        cmocka_unit_test(a_rank_that_stays_away_holds_the_other_at_the_barrier),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
