/* Prints how often the real planner is right on simulated fabrics. */
#include "proto/util/options.h"
#include "tests/sim/fabric_trials.h"

struct fabric_settings {
    const char *design, *fault, *routing, *topology, *names;
    int hosts, trials, seed;
    bool summary, show;
};

#define AT(field) .offset = offsetof(struct fabric_settings, field)

static const char *const name_orders[] = {"shuffled", "racks", NULL};

static const struct option_spec options[] = {
    {"design", .kind = OPTION_TEXT, AT(design), .argument = "NAME",
     .help = "only fat-tree, 2:1, 4:1, rail, nvl72, nvl72+1, pcie, mixed or partial"},
    {"fault", .kind = OPTION_TEXT, AT(fault), .argument = "NAME", .choices = fabric_fault_names,
     .help = "only none, host, nic, rail, leaf, uplinks or nvlink; with --design, on any design"},
    {"hosts", .kind = OPTION_INT, AT(hosts), .argument = "N", .min = 2, .max = 8192,
     .help = "this size only (default 64 and 2048)"},
    {"routing", .kind = OPTION_TEXT, AT(routing), .argument = "NAME",
     .choices = fabric_routing_names, .help = "only adaptive or hashed"},
    {"topology", .kind = OPTION_TEXT, AT(topology), .argument = "NAME",
     .choices = fabric_topology_names,
     .help = "yes, no, or hosts for one that knows no NICs (default yes and no)"},
    {"names", .kind = OPTION_TEXT, AT(names), .argument = "ORDER", .choices = name_orders,
     .help = "of hosts: shuffled (default), or in the order of racks"},
    {"trials", .kind = OPTION_INT, AT(trials), .argument = "N", .min = 1, .max = 1000000,
     .help = "for each design of a row (default 100)"},
    {"seed", .kind = OPTION_INT, AT(seed), .argument = "N", .max = 1000000000,
     .help = "of the first trial; the others count on (default 1)"},
    {"summary", .kind = OPTION_FLAG, AT(summary), .help = "pool the designs of each row"},
    {"show", .kind = OPTION_FLAG, AT(show), .help = "describe each trial that is wrong or late"},
    {NULL},
};

static bool passes(const char *filter, const char *name)
{
    return !filter || streq(filter, name);
}

static void print_row(const char *design, const struct fabric_case *what,
                      const struct fabric_score *score)
{
    double percent = 100.0 / score->trials;
    printf("| %s | %s | %d | %s | %s | %d | ", design, fabric_fault_names[what->fault], what->hosts,
           fabric_routing_names[what->routing], fabric_topology_names[what->topology],
           score->trials);
    if (what->fault == FABRIC_HEALTHY)
        printf("%.1f%% | %.1f%% | | | ", percent * score->failed, percent * score->warned);
    else
        printf("| | %.1f%% | %.1f%% | ", percent * score->exact, percent * score->in_time);
    printf("%.2f%% | %.1f | %d |\n", percent * score->excluded_healthy,
           (double)score->rounds / score->trials, score->most_rounds);
    fflush(stdout);
}

static void run_designs(const struct fabric_settings *settings, struct fabric_case what)
{
    bool any_design = what.fault == FABRIC_HEALTHY || (settings->design && settings->fault);
    struct fabric_score score = {0};
    for (what.design = fabric_designs; what.design->name; what.design++) {
        if (!passes(settings->design, what.design->name) ||
            !(any_design || what.design->takes_faults))
            continue;
        fabric_run_trials(&what, settings->trials, (uint64_t)settings->seed,
                          settings->show ? stdout : NULL, &score);
        if (!settings->summary) {
            print_row(what.design->name, &what, &score);
            score = (struct fabric_score){0};
        }
    }
    if (score.trials > 0)
        print_row(settings->design ? settings->design : "all", &what, &score);
}

static void run_size(const struct fabric_settings *settings, enum fabric_fault fault, int hosts)
{
    struct fabric_case what = {
        .hosts = hosts,
        .fault = fault,
        .names_in_order = streq(settings->names, "racks"),
    };
    for (what.routing = 0; fabric_routing_names[what.routing]; what.routing++)
        for (what.topology = 0; fabric_topology_names[what.topology]; what.topology++)
            if (passes(settings->routing, fabric_routing_names[what.routing]) &&
                passes(settings->topology, fabric_topology_names[what.topology]) &&
                (settings->topology || what.topology != FABRIC_BY_HOST) &&
                fabric_can_be_named(&what))
                run_designs(settings, what);
}

int main(int argc, char **argv)
{
    struct fabric_settings settings = {.trials = 100, .seed = 1};
    const struct command_line line = {
        .usage = "fabric [OPTION]...",
        .summary = "Measure how often the pair tests are right on simulated fabrics.",
        .groups = (const struct option_group[]){{"Options", options, &settings}, {NULL}},
    };
    struct error err;
    enum options_result parsed = options_parse(&line, argc, argv, NULL, &err);
    if (parsed == OPTIONS_BAD)
        fprintf(stderr, "%s\n", err.text);
    if (parsed != OPTIONS_PARSED)
        return parsed == OPTIONS_BAD ? EXIT_USAGE : EXIT_PASS;
    if (settings.design && !fabric_find_design(settings.design)) {
        fprintf(stderr, "there is no design \"%s\"; --help lists them\n", settings.design);
        return EXIT_USAGE;
    }

    puts("| Design | Fault | Hosts | Routing | Topology | Trials | Fail | Warn | Exact | In time "
         "| Healthy host excluded | Mean rounds | Most |\n"
         "|---|---|--:|---|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    const int sizes[] = {settings.hosts ? settings.hosts : 64, settings.hosts ? 0 : 2048, 0};
    for (enum fabric_fault fault = 0; fabric_fault_names[fault]; fault++)
        for (const int *hosts = sizes; *hosts; hosts++)
            if (passes(settings.fault, fabric_fault_names[fault]))
                run_size(&settings, fault, *hosts);
    return EXIT_PASS;
}
