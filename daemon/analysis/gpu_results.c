/* GPUs of one model, with one library and algorithm, must get the same bits from the same matrices.
 * So their digests are put to a vote, and a GPU that stands alone against a majority computed
 * wrongly. If all GPUs of a class are wrong, the library is blamed. */
#include "daemon/analysis/gpu_results.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/majority.h"

#define DISTRUST "Distrust what this GPU has computed. "
#define CAUSE_PRODUCT "product"
#define CAUSE_MULTIPROCESSORS "multiprocessors"

/* The number of multiprocessors decides how a product is divided, and so its rounding. */
static char *method_of(const struct gpu_measurement *measurement)
{
    if (!measurement->digest || !measurement->model || !measurement->library ||
        !measurement->algorithm || measurement->wrong.count > 0)
        return NULL;
    return xasprintf("%d %" PRId64 " %d\n%s\n%s\n%s", measurement->test, measurement->bytes,
                     measurement->multiprocessors, measurement->model, measurement->library,
                     measurement->algorithm);
}

/* Of one method. */
struct digest_vote {
    struct vote vote;
    size_t voters;
    const struct answer *usual; /* NULL without a majority */
};

static void destroy_vote(void *arg)
{
    struct digest_vote *digests = arg;
    vote_free(&digests->vote);
    free(digests);
}

static struct digest_vote *vote_of(struct map *votes, const struct gpu_measurement *measurement)
{
    char *method = method_of(measurement);
    struct digest_vote *digests = method ? map_ensure_text(votes, method, sizeof *digests) : NULL;
    free(method);
    return digests;
}

/* Two faulty GPUs are never wrong alike, so a digest that several share has another cause. */
static void close_vote(struct digest_vote *digests, const char *step, struct findings *findings)
{
    struct ranks unexplained = {0};
    MAP_FOREACH(at, &digests->vote.answers)
        if (2 * ((const struct answer *)map_value(at))->ranks.count > digests->voters)
            digests->usual = map_value(at);
    bool any_alone = false;
    MAP_FOREACH(at, &digests->vote.answers) {
        const struct answer *answer = map_value(at);
        if (answer == digests->usual || (digests->usual && answer->ranks.count == 1))
            continue;
        any_alone |= answer->ranks.count == 1;
        ranks_add_all(&unexplained, &answer->ranks);
    }
    if (unexplained.count > 0) {
        struct buf who = {0};
        cluster_name_ranks(&who, findings->cluster, &unexplained);
        const struct finding_draft draft = {
            FINDING_CORRUPT,
            any_alone ? SEVERITY_FAIL : SEVERITY_WARN,
            SCOPE_JOB,

            .step = step,
            .cause = "products_differ",
            .advice = "Run again with more GPUs of this model, and look for a driver or a setting "
                      "that differs."};
        findings_add(
            findings, &draft,
            "GPUs of one model got different products of the same matrices, and none of them "
            "stands alone against a majority: see %s",
            buf_text(&who));
        buf_free(&who);
    }
    ranks_free(&unexplained);
}

static void blame_the_library(struct gpu_class *class, const char *step, struct findings *findings)
{
    const struct gpu_measurement *example = &class->entries[0]->measurement;
    struct ranks ranks = {0};
    for (size_t i = 0; i < class->count && class->entries[i]->measurement.wrong.count != 0; i++)
        ranks_add(&ranks, class->entries[i]->measurement.rank);
    class->all_wrong =
        gpu_test_multiplies(example->test) && ranks.count == class->count && class->count > 1;
    bool told = false;
    for (size_t i = 0; class->all_wrong && i < findings->count; i++)
        told |= streq(findings->at[i].cause, CAUSE_LIBRARY) &&
                ranks_contain_all(&findings->at[i].ranks, &ranks);
    if (class->all_wrong && !told) {
        struct buf symptom = {0};
        gpu_results_describe(&symptom, example);
        cJSON *details = json_object();
        json_add_text(details, "test", gpu_test_names[example->test]);
        const struct finding_draft draft = {
            FINDING_CORRUPT,
            SEVERITY_FAIL,
            SCOPE_JOB,
            &ranks,
            .step = step,
            .cause = CAUSE_LIBRARY,
            .advice = "Suspect what they share: try another cuBLAS, and then another driver.",
            .details = details};
        findings_add(findings, &draft,
                     "all %zu comparable GPUs computed wrongly, such as rank %d: %s", class->count,
                     example->rank, buf_text(&symptom));
        cJSON_Delete(details);
        buf_free(&symptom);
    }
    ranks_free(&ranks);
}

void gpu_results_check_library(struct gpu_log *log, const char *step, struct findings *findings)
{
    MAP_FOREACH(at, &log->classes)
        blame_the_library(map_value(at), step, findings);
}

void gpu_results_compare(struct gpu_log *log, const char *step, struct findings *findings)
{
    struct map votes = {0};
    gpu_results_check_library(log, step, findings);
    GPU_LOG_FOREACH(entry, log) {
        struct digest_vote *digests = vote_of(&votes, &entry->measurement);
        if (!digests)
            continue;
        vote_add(&digests->vote, entry->measurement.rank, entry->measurement.digest);
        digests->voters++;
    }
    MAP_FOREACH(at, &votes)
        close_vote(map_value(at), step, findings);
    GPU_LOG_FOREACH(entry, log) {
        struct gpu_measurement *measurement = &entry->measurement;
        const struct digest_vote *digests = vote_of(&votes, measurement);
        if (!digests || !digests->usual)
            continue;
        const struct answer *own = map_get_text(&digests->vote.answers, measurement->digest);
        if (own != digests->usual && own->ranks.count == 1)
            measurement->wrong = (struct wrong_words){
                1, GPU_CHECK_PEERS, .expected = strtoull(digests->usual->text, NULL, 16),
                .actual = strtoull(measurement->digest, NULL, 16)};
    }
    map_clear(&votes, destroy_vote);
}

void gpu_results_describe(struct buf *out, const struct gpu_measurement *measurement)
{
    const struct wrong_words *wrong = &measurement->wrong;
    const char *type = gpu_test_names[measurement->test];
    if (wrong->check == GPU_CHECK_CHECKSUM) {
        buf_printf(out, "an exact %s product had the checksum", type);
    } else if (wrong->check == GPU_CHECK_PEERS) {
        buf_printf(out, "its %s products differ from those of all comparable GPUs, with the digest",
                   type);
    } else {
        buf_printf(out, "%" PRId64 " read%s wrong: ", wrong->count,
                   wrong->count == 1 ? " was" : "s were");
        if (wrong->check == GPU_CHECK_REPEAT)
            buf_printf(out, "%s product %" PRId64 " differed from the first, and ", type,
                       wrong->iteration);
        buf_printf(out, "offset %" PRId64 " held", wrong->offset);
    }
    buf_printf(out, " 0x%016" PRIx64 " where 0x%016" PRIx64 " was expected", wrong->actual,
               wrong->expected);
}

static struct finding *add_finding(const struct gpu_measurement *measurement, const char *step,
                                   struct findings *findings)
{
    static const struct wrong_work {
        const char *cause, *verb, *advice;
    } product =
        {CAUSE_PRODUCT, "computed wrongly",
         DISTRUST
         "A GPU that does so more than once must be replaced; the plan burn tests for longest."},
      memory = {"memory", "did not keep what was written to its memory",
                DISTRUST
                "Reset it, so that bad rows are remapped, and have it replaced if it still fails."},
      copy = {"copy", "got back other data than it had copied to the host",
              "The GPU, its riser or the host's memory is at fault. Test that memory, and reseat "
              "the GPU."};
    const struct wrong_work *work = gpu_test_multiplies(measurement->test) ? &product
                                    : measurement->test == GPU_TEST_MEMORY ? &memory
                                                                           : &copy;
    const struct wrong_words *wrong = &measurement->wrong;
    cJSON *details = json_object();
    json_add_text(details, "test", gpu_test_names[measurement->test]);
    json_add_text(details, "failed_check", gpu_check_names[wrong->check]);
    json_add_textf(details, "expected_bits", "0x%016" PRIx64, wrong->expected);
    json_add_textf(details, "actual_bits", "0x%016" PRIx64, wrong->actual);
    struct buf evidence = {0};
    cluster_name_ranks(&evidence, findings->cluster, ONE_RANK(measurement->rank));
    buf_printf(&evidence, " %s: ", work->verb);
    gpu_results_describe(&evidence, measurement);
    struct finding_draft draft = {
        FINDING_CORRUPT,   SEVERITY_FAIL, SCOPE_HOST,           ONE_RANK(measurement->rank),
        .part = PART_GPU,  .step = step,  .cause = work->cause, .advice = work->advice,
        .details = details};
    /* A healthy H200 that was held to 78 multiprocessors got wrong products from cuBLAS each time.
     */
    if (work == &product && measurement->limited) {
        draft.scope = SCOPE_JOB;
        draft.cause = CAUSE_MULTIPROCESSORS;
        draft.advice =
            "cuBLAS can compute wrongly under a limit such as CUDA_MPS_ACTIVE_THREAD_PERCENTAGE. "
            "Distrust this job's products, and run again without the limit.";
        buf_printf(&evidence, ". It may use only %d of its multiprocessors",
                   measurement->multiprocessors);
    }
    struct finding *finding = findings_add(findings, &draft, "%s", buf_text(&evidence));
    buf_free(&evidence);
    cJSON_Delete(details);
    return finding;
}

/* Wrong products may turn out to be the library's fault, so they are kept apart from the rest. */
static bool covers(const struct finding *finding, const struct gpu_measurement *measurement,
                   const char *step)
{
    if (finding->kind != FINDING_CORRUPT || !ranks_contain(&finding->ranks, measurement->rank) ||
        !streq(finding->step, step))
        return false;
    bool of_products = streq(finding->cause, CAUSE_PRODUCT) ||
                       streq(finding->cause, CAUSE_LIBRARY) ||
                       streq(finding->cause, CAUSE_MULTIPROCESSORS);
    return of_products == gpu_test_multiplies(measurement->test);
}

void gpu_results_report(const struct gpu_measurement *measurement, const char *recurred,
                        const char *step, struct findings *findings)
{
    struct finding *finding = NULL;
    for (size_t i = 0; i < findings->count && !finding; i++)
        if (covers(&findings->at[i], measurement, step))
            finding = &findings->at[i];
    if (!finding)
        finding = add_finding(measurement, step, findings);
    if (recurred && finding->scope == SCOPE_HOST && !finding->confirmed) {
        finding->confirmed = true;
        finding_add_evidence(finding, recurred);
    }
}
