#include <malloc.h>
#include <stdlib.h>

#include "daemon/rules/rules.h"
#include "tests/unit/unit.h"

/* One host's worth of ranks, in groups of `group_size`. */
struct story {
    struct cluster cluster;
    struct step step;
    struct rule_context context;
    void *state;
    int group_size;
    struct mallinfo2 heap_before_rule;
};

static void send_row(struct story *story, int rank, const char *table, cJSON *row)
{
    collective_rule.row(story->state, &story->context, rank, table, row);
    cJSON_Delete(row);
}

static void begin(struct story *story, int size, int group_size)
{
    struct error err;
    *story = (struct story){.group_size = group_size};
    for (int rank = 0; rank < size; rank++)
        cluster_add_rank(&story->cluster, "gpu01", false);
    cluster_finish(&story->cluster);
    story->step.params = plan_resolve_params(catalog_find("collective"), NULL, &err);
    story->context =
        (struct rule_context){&story->cluster, &story->step, &story->cluster.parts->ranks};
    story->heap_before_rule = mallinfo2();
    story->state = xcalloc(1, collective_rule.state_size);
    for (int rank = size - 1; rank >= 0; rank--) {
        cJSON *row = json_object();
        json_add_integer(row, "group", rank / group_size);
        json_add_integer(row, "group_size", group_size);
        send_row(story, rank, "collective_members", row);
    }
}

static void send_line(struct story *story, int rank, int line, double time)
{
    cJSON *row = json_object();
    json_add_integer(row, "line", line);
    json_add_integer(row, "bytes", 1000000);
    json_add_number(row, "time", time);
    send_row(story, rank, "collective", row);
}

/* The caller owns the array. */
static cJSON *figures_of(struct story *story, const char *table)
{
    cJSON *all = json_array();
    cJSON *chosen = json_array();
    collective_rule.figures(story->state, &story->context, all);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, all)
        if (streq(json_text(figure, "table", NULL), table))
            json_add(chosen, NULL, json_copy(figure));
    cJSON_Delete(all);
    return chosen;
}

static void end(struct story *story)
{
    collective_rule.release(story->state);
    free(story->state);
    cluster_free(&story->cluster);
    cJSON_Delete(story->step.params);
}

static void expect_carriers(const char *small, const char *large, const char *transport,
                            const char *interface)
{
    struct story story;
    begin(&story, 1, 1);
    for (int line = 0; line < 2; line++) {
        cJSON *row = json_object();
        json_add_integer(row, "line", line);
        json_add_text(row, "kernel", line ? large : small);
        send_row(&story, 0, "collective", row);
    }
    cJSON *setup = json_object();
    json_add_text(setup, "transport", "NET/Socket");
    json_add_text(setup, "interface", "lo");
    send_row(&story, 0, "collective_setup", setup);
    cJSON *groups = figures_of(&story, "collective_groups");
    assert_string_equal(json_text(groups->child, "transport", "?"), transport);
    assert_string_equal(json_text(groups->child, "interface", "?"), interface);
    cJSON_Delete(groups);
    end(&story);
}

static void the_transport_is_what_carried_the_data(void **state)
{
    expect_carriers("one-shot", "two-shot", "peer memory", "");
    expect_carriers("two-shot", "nccl", "peer memory,NET/Socket", "lo");
    expect_carriers("nccl", "nccl", "NET/Socket", "lo");
    expect_carriers("cpu", "cpu", "NET/Socket", "lo");
}

static void a_line_waits_for_every_rank_and_counts_each_once(void **state)
{
    struct story story;
    begin(&story, 2, 2);
    send_line(&story, 1, 0, 300);
    send_line(&story, 1, 0, 300);
    send_line(&story, 0, 1000000, 5);
    send_line(&story, 7, 0, 5);
    send_row(&story, 0, "collective", json_array());
    cJSON *lines = figures_of(&story, "collective_summary");
    assert_int_equal(cJSON_GetArraySize(lines), 0);
    cJSON_Delete(lines);

    send_line(&story, 0, 0, 100);
    lines = figures_of(&story, "collective_summary");
    assert_int_equal(json_int(lines->child, "time", 0), 200);
    assert_int_equal(json_int(lines->child, "busbw", 0), 5);
    assert_int_equal(json_int(lines->child, "slowest_rank", 0), 1);
    cJSON_Delete(lines);
    end(&story);
}

static void an_endless_sweep_keeps_its_latest_lines(void **state)
{
    struct story story;
    begin(&story, 1, 1);
    for (int line = 0; line < 20000; line++)
        send_line(&story, 0, line, 10);
    cJSON *lines = figures_of(&story, "collective_summary");
    assert_int_equal(cJSON_GetArraySize(lines), 16384);
    assert_int_equal(json_int(lines->child, "line", 0), 20000 - 16384);
    cJSON_Delete(lines);
    end(&story);
}

static void sixteen_thousand_ranks_take_a_few_megabytes(void **state)
{
    enum {
        RANKS = 16384,
        LINES = 20
    };
    struct story story;
    begin(&story, RANKS, 8);
    for (int line = 0; line < LINES; line++)
        for (int rank = 0; rank < RANKS; rank++)
            send_line(&story, rank, line, 100 * (line + 1));
    for (int rank = 0; rank < RANKS; rank++)
        send_row(&story, rank, "collective_setup", json_object());
    struct mallinfo2 after = mallinfo2();
    struct mallinfo2 before = story.heap_before_rule;
    assert_true(after.uordblks + after.hblkhd <= before.uordblks + before.hblkhd + (8 << 20));

    cJSON *groups = figures_of(&story, "collective_groups");
    assert_int_equal(cJSON_GetArraySize(groups), RANKS / 8);
    assert_string_equal(json_text(cJSON_GetArrayItem(groups, 5), "ranks", ""), "40-47");
    assert_true(json_number(cJSON_GetArrayItem(groups, 5), "best_busbw", 0) == 17.5);
    cJSON_Delete(groups);
    end(&story);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_transport_is_what_carried_the_data),
        cmocka_unit_test(a_line_waits_for_every_rank_and_counts_each_once),
        cmocka_unit_test(an_endless_sweep_keeps_its_latest_lines),
        cmocka_unit_test(sixteen_thousand_ranks_take_a_few_megabytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
