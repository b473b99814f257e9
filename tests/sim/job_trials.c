#include "tests/sim/job_trials.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/watch/job.h"

enum {
    TICK = 25000,
    REVIEW_PERIOD = 250000,
    /* A finding must last so long, and no other join it. */
    AFTERMATH = 3000000,
    MOST_RANKS_THROUGH_JSON = 16,
};

#define DAEMON_CLOCK SECONDS(86400)

const struct job_shape small_job_shapes[] = {
    {"ddp-4", 1, 1, 4, 4, 3, 1, 0.3},
    {"fsdp-4", 1, 1, 4, 1, 3, 1, 0.4, GRADIENTS_SHARDED},
    {"2x1x2", 2, 1, 2, 2, 2, 1, 0.3, GRADIENTS_AFTERWARDS},
    {"1x4x1", 1, 4, 1, 4, 1, 6, 0.5, .transfers = TRANSFERS_PAIRED},
    {"1x2x4", 1, 2, 4, 4, 2, 4, 0.5, .transfers = TRANSFERS_EARLY},
    {"2x2x2", 2, 2, 2, 4, 2, 4, 0.7, GRADIENTS_AFTERWARDS, TRANSFERS_SYNCED},
    {"4x2x1", 4, 2, 1, 4, 4, 6, 0.7},
    {"ddp-32", 1, 1, 32, 8, 4, 1, 0.5},
    {"fsdp-8x1x4", 8, 1, 4, 8, 3, 1, 0.8, GRADIENTS_SHARDED},
    {"4x4x4", 4, 4, 4, 8, 2, 6, 6, .transfers = TRANSFERS_PAIRED},
    {"8x4x3", 8, 4, 3, 8, 2, 4, 1, .transfers = TRANSFERS_EARLY},
    {"8x8x8", 8, 8, 8, 8, 1, 4, 1.3},
    {NULL},
};

const struct job_shape large_job_shapes[] = {
    {"8x16x128", 8, 16, 128, 8, 2, 4, 1.5},
    {"8x8x256", 8, 8, 256, 8, 1, 8, 1.5, GRADIENTS_AFTERWARDS, TRANSFERS_SYNCED},
    {"4x4x1024", 4, 4, 1024, 8, 2, 4, 1.2, .transfers = TRANSFERS_EARLY},
    {"8x32x64", 8, 32, 64, 8, 1, 6, 5, .transfers = TRANSFERS_PAIRED},
    {"fsdp-8x1x2048", 8, 1, 2048, 8, 3, 1, 1, GRADIENTS_SHARDED},
    {"ddp-16384", 1, 1, 16384, 8, 4, 1, 0.6},
    {NULL},
};

struct trial {
    struct job_case what;
    struct job *job;
    struct job_part **parts;
    struct job_score *score;
    job_time exact_since; /* or JOB_NEVER */
    double cost;
    bool named_victim, was_wrong;
    struct buf story;
};

const struct job_shape *job_find_shape(const char *name)
{
    const struct job_shape *lists[] = {small_job_shapes, large_job_shapes};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct job_shape *shape = lists[i]; shape->name; shape++)
            if (streq(shape->name, name))
                return shape;
    return NULL;
}

static int64_t daemon_time(job_time now)
{
    return DAEMON_CLOCK + MICROSECONDS(now);
}

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void pass_through_json(struct job_report *report)
{
    cJSON *message = json_object();
    job_report_to_json(report, message);
    job_report_free(report);
    *report = job_report_from_json(message);
    cJSON_Delete(message);
}

static void deliver_reports(struct trial *trial, job_time now)
{
    struct job_watchers *watchers = trial->what.watchers;
    for (int host = 0; host < watchers->count; host++) {
        struct job_report report;
        if (!job_watchers_report(watchers, host, now, &report))
            continue;
        const char *name = watchers->at[host].host;
        if (!trial->parts[host])
            trial->parts[host] = job_part(trial->job, name, name, daemon_time(now));
        if (watchers->timeline->size <= MOST_RANKS_THROUGH_JSON)
            pass_through_json(&report);
        job_take_report(trial->job, trial->parts[host], &report, daemon_time(now));
    }
}

static void deliver_orders(struct trial *trial, job_time now)
{
    for (int host = 0; host < trial->what.watchers->count; host++) {
        cJSON *order = trial->parts[host] ? job_take_order(trial->job, trial->parts[host]) : NULL;
        if (order)
            job_watchers_obey(trial->what.watchers, host, order, now);
        cJSON_Delete(order);
    }
}

static bool names_victim(const struct job_case *what, const struct finding *finding)
{
    for (size_t i = 0; i < finding->ranks.count; i++)
        if (!ranks_contain(&what->culprits, finding->ranks.at[i]) &&
            !ranks_contain(&what->doubtful, finding->ranks.at[i]))
            return true;
    return false;
}

static bool is_exact(const struct job_case *what, const struct finding *finding)
{
    bool named = *what->communicator
                     ? streq(json_text(finding->details, "communicator", NULL), what->communicator)
                     : ranks_contain_all(&finding->ranks, &what->culprits);
    return what->culprits.count && finding->kind == what->kind && named &&
           !names_victim(what, finding) && (!what->cause || streq(finding->cause, what->cause));
}

static void judge(struct trial *trial, job_time now)
{
    const struct findings *findings = job_findings(trial->job);
    int count = 0, exact = 0;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        if (finding->severity == SEVERITY_NOTE)
            continue;
        count++;
        exact += is_exact(&trial->what, finding);
        trial->named_victim |= names_victim(&trial->what, finding);
        trial->cost = json_number(finding->details, "cost", NAN);
        buf_printf(&trial->story, "  at %.2f s, %s (%s) of ", now / 1e6, finding_kind_name(finding),
                   finding->cause ? finding->cause : "no cause");
        ranks_name(&trial->story, &finding->ranks);
        buf_printf(&trial->story, ": %.400s\n", finding->evidence);
    }
    if (count == 0)
        buf_printf(&trial->story, "  at %.2f s, no finding\n", now / 1e6);
    trial->was_wrong |= trial->named_victim || (count && !trial->what.culprits.count);
    trial->exact_since = count == 1 && exact == 1 ? MIN_OF(trial->exact_since, now) : JOB_NEVER;
}

static void play(struct trial *trial)
{
    job_time now = 0;
    for (; now < trial->what.end && now - AFTERMATH < trial->exact_since; now += TICK) {
        deliver_reports(trial, now);
        if (now % REVIEW_PERIOD)
            continue;
        double before = cpu_seconds();
        bool changed = job_review(trial->job, daemon_time(now));
        trial->score->longest_review = fmax(trial->score->longest_review, cpu_seconds() - before);
        if (changed)
            judge(trial, now);
        deliver_orders(trial, now);
        if (now > trial->what.began && job_is_over(trial->job, daemon_time(now))) {
            job_conclude(trial->job, 1, daemon_time(now));
            break;
        }
    }
    judge(trial, now);
}

static void tell(const struct trial *trial, enum job_fault fault, uint64_t seed, FILE *show)
{
    const struct job_case *what = &trial->what;
    struct buf culprits = {0};
    ranks_format(&culprits, &what->culprits);
    fprintf(show, "%s --shape %s --seed %llu: at %.2f s, ranks [%.80s]", job_fault_names[fault],
            what->timeline->shape.name, (unsigned long long)seed, what->began / 1e6,
            buf_text(&culprits));
    if (what->lengthening != 0)
        fprintf(show, ", with steps %.1f%% longer", 100 * what->lengthening);
    fprintf(show, "\n%.2000s", buf_text(&trial->story));
    buf_free(&culprits);
}

void job_run_trial(const struct job_shape *shape, enum job_fault fault, uint64_t seed, FILE *show,
                   struct job_score *score)
{
    struct trial trial = {job_case_create(shape, fault, seed), job_create(NULL, DAEMON_CLOCK),
                          .score = score, .exact_since = JOB_NEVER};
    trial.parts = xcalloc((size_t)trial.what.watchers->count, sizeof(struct job_part *));
    play(&trial);

    bool found = trial.exact_since != JOB_NEVER;
    bool exact = !trial.was_wrong && (found || !trial.what.culprits.count);
    score->trials++;
    score->exact += exact;
    score->victims += trial.named_victim;
    if (found)
        samples_add(&score->delays, (trial.exact_since - trial.what.began) / 1e6);
    if (found && trial.what.lengthening > 0)
        samples_add(&score->cost_ratios, trial.cost / trial.what.lengthening);
    if (!exact && show)
        tell(&trial, fault, seed, show);

    buf_free(&trial.story);
    free(trial.parts);
    job_destroy(trial.job);
    job_case_free(&trial.what);
}

void job_score_free(struct job_score *score)
{
    samples_free(&score->delays);
    samples_free(&score->cost_ratios);
}
