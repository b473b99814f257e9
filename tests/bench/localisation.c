/* Prints the table in docs/accuracy.md: the real planner on simulated clusters. */
#include <stdio.h>

#include "proto/util/options.h"
#include "tests/sim/trials.h"

struct settings {
    int trials, hosts, seed;
};

static const struct option_spec options[] = {
    {"trials", .kind = OPTION_INT, .offset = offsetof(struct settings, trials), .argument = "N",
     .min = 1, .max = 100000000, .help = "clusters for each row (default 10000)"},
    {"hosts", .kind = OPTION_INT, .offset = offsetof(struct settings, hosts), .argument = "N",
     .min = 3, .max = 65536, .help = "this size only (default 8, 64 and 2048; 128 for paths)"},
    {"seed", .kind = OPTION_INT, .offset = offsetof(struct settings, seed), .argument = "N",
     .max = 1000000000, .help = "of the random numbers (default 1)"},
    {NULL},
};

static void print_row(const struct scenario *scenario, int hosts, const struct settings *settings)
{
    struct score score =
        scenario_score(scenario, hosts, settings->trials, (uint64_t)settings->seed);
    double percent = 100.0 / score.trials;
    int limit = scenario_round_limit(scenario, hosts);
    printf("| %s | %d | %.2f%% | ", scenario->name, hosts, percent * score.exact);
    if (limit > 0)
        printf("%.2f%% in %d ", percent * score.in_time, limit);
    printf("| %.2f%% | %.2f%% | %.1f |\n", percent * score.false_alarms, percent * score.unjudged,
           score.mean_rounds);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    struct settings settings = {.trials = 10000, .seed = 1};
    const struct command_line line = {
        .usage = "localisation [SCENARIO]... [OPTION]...",
        .summary = "Measure how often localisation is right on simulated clusters.",
        .groups = (const struct option_group[]){{"Options", options, &settings}, {NULL}},
        .max_operands = SIZE_MAX,
    };
    struct strings names = {0};
    struct error err;
    enum options_result parsed = options_parse(&line, argc, argv, &names, &err);
    if (parsed == OPTIONS_BAD)
        fprintf(stderr, "%s\n", err.text);
    if (parsed != OPTIONS_PARSED)
        return parsed == OPTIONS_BAD ? EXIT_USAGE : EXIT_PASS;

    puts("| Scenario | Hosts | Exact | Exact and in time | False alarms | Unjudged | Rounds "
         "|\n|---|--:|--:|--:|--:|--:|--:|");
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        const int sizes[] = {8, 64, scenario->fault == SIM_PATH ? 128 : 2048};
        if (names.count > 0 && !strings_contain(&names, scenario->name))
            continue;
        for (size_t i = 0; i < (settings.hosts ? 1 : COUNT_OF(sizes)); i++) {
            int hosts = settings.hosts ? settings.hosts : sizes[i];
            if (scenario_suits(scenario, hosts))
                print_row(scenario, hosts, &settings);
        }
    }
    strings_free(&names);
    return EXIT_PASS;
}
