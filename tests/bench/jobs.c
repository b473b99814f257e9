/* Prints how often the daemon names the right rank of a simulated training job. Trial number N has
 * seed N, and the shapes take turns, so a long run can be made in parts. */
#include <math.h>

#include "proto/util/options.h"
#include "tests/sim/job_trials.h"

struct settings {
    int trials, seed;
    const char *shape;
    bool small, show;
};

#define FIELD(name) .offset = offsetof(struct settings, name)
static const struct option_spec options[] = {
    {"trials", .kind = OPTION_INT, FIELD(trials), .argument = "N", .min = 1, .max = 100000000,
     .help = "jobs for each fault (default 60)"},
    {"seed", .kind = OPTION_INT, FIELD(seed), .argument = "N", .max = 1000000000,
     .help = "that of the first (default 1)"},
    {"shape", .kind = OPTION_TEXT, FIELD(shape), .argument = "NAME",
     .help = "this one only, such as 8x16x128 (tensor, pipeline, data)"},
    {"small", .kind = OPTION_FLAG, FIELD(small), .help = "jobs of 4 to 512 ranks, not of 16,384"},
    {"show", .kind = OPTION_FLAG, FIELD(show), .help = "describe the trials that are wrong"},
    {NULL},
};

/* NULL if none suits the fault. */
static const struct job_shape *pick_shape(const struct settings *settings, enum job_fault fault,
                                          int seed)
{
    const struct job_shape *all = settings->small ? small_job_shapes : large_job_shapes;
    const struct job_shape *shape = settings->shape ? job_find_shape(settings->shape) : NULL;
    if (shape)
        return job_fault_suits(fault, shape) ? shape : NULL;
    int suited = 0;
    for (shape = all; shape->name; shape++)
        suited += job_fault_suits(fault, shape);
    int turn = seed % MAX_OF(suited, 1);
    for (shape = all; shape->name; shape++)
        if (job_fault_suits(fault, shape) && turn-- == 0)
            return shape;
    return NULL;
}

static void print_row(const char *name, struct job_score *score)
{
    printf("| %s | %d | %.1f%% | %.2f%% | ", name, score->trials,
           100.0 * score->exact / score->trials, 100.0 * score->victims / score->trials);
    if (score->delays.count)
        printf("%.1f, %.1f ", samples_median(&score->delays), samples_quantile(&score->delays, 1));
    printf("| ");
    if (score->cost_ratios.count)
        printf("%.2f to %.2f ", samples_quantile(&score->cost_ratios, 0.1),
               samples_quantile(&score->cost_ratios, 0.9));
    printf("| %.0f |\n", 1000 * score->longest_review);
    fflush(stdout);
}

static void run_fault(const struct settings *settings, enum job_fault fault, struct job_score *all)
{
    struct job_score score = {0};
    for (int seed = settings->seed; seed < settings->seed + settings->trials; seed++) {
        const struct job_shape *shape = pick_shape(settings, fault, seed);
        if (shape)
            job_run_trial(shape, fault, (uint64_t)seed, settings->show ? stdout : NULL, &score);
    }
    if (score.trials)
        print_row(job_fault_names[fault], &score);
    all->trials += score.trials;
    all->exact += score.exact;
    all->victims += score.victims;
    all->longest_review = fmax(all->longest_review, score.longest_review);
    job_score_free(&score);
}

static int check(const struct settings *settings, const struct strings *names, struct error *err)
{
    if (settings->shape && !job_find_shape(settings->shape))
        return error_set(err, "there is no shape %s", settings->shape);
    for (size_t i = 0; i < names->count; i++)
        if (name_index(job_fault_names, names->at[i]) < 0)
            return error_set(err, "there is no fault %s", names->at[i]);
    return 0;
}

int main(int argc, char **argv)
{
    struct settings settings = {.trials = 60, .seed = 1};
    const struct command_line line = {
        .usage = "jobs [FAULT]... [OPTION]...",
        .summary = "Measure how often the right rank of a simulated training job is named.",
        .groups = (const struct option_group[]){{"Options", options, &settings}, {NULL}},
        .max_operands = SIZE_MAX,
    };
    struct strings names = {0};
    struct error err;
    enum options_result parsed = options_parse(&line, argc, argv, &names, &err);
    if (parsed == OPTIONS_ANSWERED)
        return EXIT_PASS;
    if (parsed == OPTIONS_BAD || check(&settings, &names, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_USAGE;
    }

    puts("| Fault | Trials | Exact | A victim named | Seconds to it: median, most | Stated cost "
         "over "
         "true: p10 to p90 | Longest review, ms |\n|---|--:|--:|--:|--:|--:|--:|");
    struct job_score all = {0};
    for (enum job_fault fault = 0; fault < JOB_FAULT_COUNT; fault++)
        if (!names.count || strings_contain(&names, job_fault_names[fault]))
            run_fault(&settings, fault, &all);
    if (all.trials)
        print_row("all", &all);
    strings_free(&names);
    return EXIT_PASS;
}
