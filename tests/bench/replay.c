/* Runs the real planner on a table of measured pair speeds. Each line of the standard input has the
 * numbers of two hosts, from 0, and their speed. A pair that the table lacks gets the median. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/stats.h"
#include "tests/sim/sim.h"

enum {
    MOST_HOSTS = 1024,
    TRIALS = 200, /* each with the hosts in another order */
};

struct pair_speeds {
    struct sim_path *at;
    size_t count;
    int hosts;
    double best, median;
};

static struct pair_speeds read_table(void)
{
    struct pair_speeds table = {0};
    struct samples speeds = {0};
    for (char line[256], *end; fgets(line, sizeof line, stdin);) {
        long a = strtol(line, &end, 10), b = strtol(end, &end, 10);
        double speed = strtod(end, NULL);
        if (a < 0 || b < 0 || a == b || MAX_OF(a, b) >= MOST_HOSTS || !(speed > 0)) {
            fprintf(stderr, "line %zu is not \"HOST HOST SPEED\"\n", table.count + 1);
            exit(EXIT_USAGE);
        }
        *ARRAY_PUSH(table.at, table.count) = (struct sim_path){(int)a, (int)b, speed};
        table.hosts = MAX_OF(table.hosts, (int)MAX_OF(a, b) + 1);
        samples_add(&speeds, speed);
    }
    table.best = samples_quantile(&speeds, 1);
    table.median = samples_median(&speeds);
    samples_free(&speeds);
    return table;
}

static double speed_of(const struct pair_speeds *table, int a, int b)
{
    for (const struct sim_path *pair = table->at; pair < table->at + table->count; pair++)
        if ((pair->a == a && pair->b == b) || (pair->a == b && pair->b == a))
            return pair->speed;
    return table->median;
}

static cJSON *replay(const struct pair_speeds *table, const struct plan *plan, int trial)
{
    struct sim *sim = sim_create(table->hosts, 1, (uint64_t)trial);
    int *order = xcalloc((size_t)table->hosts, sizeof *order);
    for (int host = 0; host < table->hosts; host++) {
        int other = trial > 0 ? sim_below(sim, host + 1) : host;
        order[host] = order[other];
        order[other] = host;
    }
    for (int a = 0; a < table->hosts; a++)
        for (int b = 0; b < a; b++)
            sim_add_path(sim, a, b, speed_of(table, order[a], order[b]) / table->best);
    sim->noise = 0.01;
    cJSON *result = sim_run(sim, plan);
    sim_destroy(sim);
    free(order);
    return result;
}

int main(void)
{
    static const char *const coverages[] = {"round", "all"};
    struct pair_speeds table = read_table();
    for (size_t i = 0; table.count > 0 && i < COUNT_OF(coverages); i++) {
        char *text =
            xasprintf("{\"steps\": [{\"probe\": \"pairs\", \"coverage\": \"%s\"}]}", coverages[i]);
        struct plan *plan = sim_plan(text);
        int failed = 0, excluded = 0;
        for (int trial = 0; trial < TRIALS; trial++) {
            cJSON *result = replay(&table, plan, trial);
            failed += streq(json_text(result, "verdict", NULL), "fail");
            excluded += *json_text(result, "exclude", "") != '\0';
            cJSON_Delete(result);
        }
        printf("coverage %s: of %d runs, %d failed and %d excluded a host\n", coverages[i], TRIALS,
               failed, excluded);
        plan_destroy(plan);
        free(text);
    }
    free(table.at);
    return table.count > 0 ? EXIT_PASS : EXIT_USAGE;
}
