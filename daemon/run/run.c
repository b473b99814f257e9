#include "daemon/run/run.h"

#include <stdlib.h>

#include "daemon/run/document.h"
#include "daemon/run/rounds.h"
#include "proto/report/result.h"
#include "proto/util/log.h"
#include "proto/util/text.h"

/* How long a restarted daemon waits for a run's workers. */
#define REGROUP_PATIENCE SECONDS(30)
/* Workers hang up on a daemon that says nothing for 20 s. */
#define LONGEST_STALL SECONDS(15)
/* After a stall, this is how long it takes to learn who has hung up. */
#define STALL_AFTERMATH SECONDS(2)
/* How long a run outlasts an archive that cannot write. */
#define ARCHIVE_PATIENCE SECONDS(30)

static void save(struct run *run, struct run_record *record)
{
    const struct archive *archive = &run->context->archive;
    record->name = run->name;
    record->pool = run->submission.pool;
    record->token = run->submission.token;
    record->started = run->started;
    archive->save_run(archive->arg, record);
}

static char *summarise(const struct run *run)
{
    cJSON *document = document_describe(run);
    char *summary = message_to_text(document_summary(document));
    cJSON_Delete(document);
    return summary;
}

static cJSON *parse(const char *text)
{
    struct error ignored;
    return text ? json_parse(text, strlen(text), &ignored) : NULL;
}

void run_set_reason(struct run *run, const char *reason)
{
    free(run->reason);
    run->reason = reason ? xstrdup(reason) : NULL;
}

static struct run *allocate(struct context *context, const char *name)
{
    struct run *run = xcalloc(1, sizeof *run);
    run->context = context;
    run->queued_at = context->now;
    run->next_task = 1;
    text_copy(run->name, sizeof run->name, name);
    return run;
}

struct run *run_create(struct context *context, const char *name, struct submission *submission)
{
    struct run *run = allocate(context, name);
    run->submission = *submission;
    run->started = context->ops.wall_clock(context->ops.arg);
    struct buf request = {0};
    json_print(&request, submission->request);
    char *summary = summarise(run);
    save(run, &(struct run_record){.request = buf_text(&request), .summary = summary});
    run->saved_ticket = context_commit(run->context);
    free(summary);
    buf_free(&request);
    return run;
}

void run_destroy(struct run *run)
{
    rounds_drop(run);
    if (run->inquiry)
        inquiry_destroy(run->inquiry);
    lineup_destroy(run->lineup);
    submission_free(&run->submission);
    free(run->reason);
    free(run->result);
    free(run);
}

static void save_parts(const struct run *run, const cJSON *result)
{
    const struct archive *archive = &run->context->archive;
    const cJSON *entry, *device;
    cJSON_ArrayForEach(entry, json_get(result, "inventory")) {
        const char *host = json_text(entry, "host", "");
        archive->add_part(archive->arg, run->name, host, NULL);
        cJSON_ArrayForEach(device, json_get(entry, "devices")) {
            const char *uuid = json_text(device, "uuid", NULL);
            if (uuid)
                archive->add_part(archive->arg, run->name, host, uuid);
        }
    }
    const cJSON *untested = run->lineup ? run->lineup->untested : NULL;
    cJSON_ArrayForEach(entry, untested) {
        if (cJSON_IsString(entry))
            archive->add_part(archive->arg, run->name, entry->valuestring, NULL);
    }
}

/* `reason` is NULL if the plan was carried out to its end. */
static void conclude(struct run *run, const char *reason)
{
    rounds_drop(run);
    run_set_reason(run, reason);
    run->ended = run->context->ops.wall_clock(run->context->ops.arg);
    cJSON *result = document_conclude(run, reason == NULL);
    log_info("run %s: %s%s%s", run->name, json_text(result, "verdict", ""), reason ? ": " : "",
             reason ? reason : "");
    save_parts(run, result);
    char *summary = message_to_text(document_summary(result));
    run->exit_status = result_exit_status(result, run->submission.strict);
    run->result = message_to_text(result);
    save(run, &(struct run_record){
                  .summary = summary, .result = run->result, .exit_status = run->exit_status});
    free(summary);
    run->ticket = context_commit(run->context);
    run->stage = RUN_CONCLUDING;
}

void run_abandon(struct run *run, const char *reason)
{
    if (run->stage < RUN_CONCLUDING)
        conclude(run, reason);
}

static void release_workers(struct run *run)
{
    for (size_t i = 0; run->lineup && i < run->lineup->member_count; i++) {
        struct worker *worker = run->lineup->members[i].worker;
        if (worker->run != run)
            continue;
        worker->run = NULL;
        worker->member = NULL;
        worker_release(run->context, worker, run->name, run->exit_status);
    }
    run->stage = RUN_DONE;
}

static void prepare_round(struct run *run)
{
    rounds_drop(run);
    size_t last_step = run->round ? run->round->step : SIZE_MAX;
    int last_attempt = run->round ? run->round->attempt : 0;
    run->round = inquiry_next_round(run->inquiry);
    if (!run->round) {
        conclude(run, NULL);
        return;
    }
    if (run->round->step != last_step) {
        run->step_began_at = run->context->now;
        run->rounds_in_step = 0;
    }
    if (run->round->step != last_step || run->round->attempt != last_attempt) {
        char *checkpoint = message_to_text(inquiry_checkpoint(run->inquiry));
        save(run, &(struct run_record){.checkpoint = checkpoint});
        free(checkpoint);
    }
    rounds_record(run);
    run->ticket = context_commit(run->context);
    run->stage = RUN_PREPARING;
}

static void review_round(struct run *run)
{
    if (lineup_cut_off(run->lineup, run->context->now)) {
        conclude(run, "every host stopped answering at the same moment, which points at the "
                      "daemon's own network rather than at them");
        return;
    }
    rounds_review(run);
    if (run->tasks_left == 0)
        prepare_round(run);
}

static int take_workers(struct run *run, struct roster *roster, const cJSON *selection,
                        const cJSON *checkpoint, struct error *err)
{
    run->lineup = lineup_create(roster, selection, run->submission.allow_busy, err);
    if (!run->lineup)
        return -1;
    for (size_t i = 0; i < run->lineup->member_count; i++) {
        struct member *member = &run->lineup->members[i];
        member->worker->run = run;
        member->worker->member = member;
    }
    if (run->lineup->member_count == 0)
        return error_set(err, "no worker joined pool \"%s\"", run->submission.pool);
    if (run->lineup->world.size == 0)
        return error_set(err, "no worker in pool \"%s\" is usable", run->submission.pool);
    run->inquiry = inquiry_create(&run->lineup->world, run->submission.plan, checkpoint);
    run->began_at = run->context->now;
    return 0;
}

void run_begin(struct run *run, struct roster *roster, const cJSON *selection)
{
    struct error err;
    if (take_workers(run, roster, selection, NULL, &err) < 0) {
        conclude(run, err.text);
        return;
    }
    log_info("run %s: %s on %zu ranks of %zu hosts", run->name, run->submission.plan->name,
             run->lineup->world.size, run->lineup->world.host_count);
    run_set_reason(run, NULL);
    run->stage = RUN_PREPARING;
    struct buf lineup = {0};
    json_print(&lineup, selection);
    char *summary = summarise(run);
    save(run, &(struct run_record){.lineup = buf_text(&lineup), .summary = summary});
    free(summary);
    buf_free(&lineup);
    prepare_round(run);
}

static void start_regrouping(struct run *run, int64_t at_least)
{
    run->stage = RUN_REGROUPING;
    run->regroup_from = run->context->now + at_least;
    run_set_reason(run, "the daemon was away; waiting for the run's workers to reconnect");
}

void run_stalled(struct run *run, int64_t stall)
{
    if (run->stage != RUN_PREPARING && run->stage != RUN_TESTING)
        return;
    if (stall < MIN_OF(LONGEST_STALL, run->submission.plan->steps[run->round->step].timeout))
        return;
    log_warn("run %s: the daemon stood still for %.0f s, so step %s starts again", run->name,
             to_seconds(stall), rounds_step_name(run));
    rounds_drop(run);
    run->round = NULL;
    cJSON *checkpoint = inquiry_checkpoint(run->inquiry);
    inquiry_destroy(run->inquiry);
    run->inquiry = inquiry_create(&run->lineup->world, run->submission.plan, checkpoint);
    cJSON_Delete(checkpoint);
    start_regrouping(run, STALL_AFTERMATH);
}

static int restore_workers(struct run *run, struct roster *roster,
                           const struct interrupted_run *saved, struct error *err)
{
    cJSON *selection = parse(saved->record.lineup), *checkpoint = parse(saved->record.checkpoint);
    int status = take_workers(run, roster, selection, checkpoint, err);
    cJSON_Delete(selection);
    cJSON_Delete(checkpoint);
    if (status < 0)
        return -1;
    for (size_t i = 0; i < run->lineup->member_count; i++) {
        struct member *member = &run->lineup->members[i];
        const char *inventory = map_get_text(&saved->inventories, member->worker->id);
        if (inventory)
            run_inventory(run, member, inventory, strlen(inventory));
    }
    run->next_task = saved->last_task + 1;
    start_regrouping(run, 0);
    return 0;
}

struct run *run_resume(struct context *context, struct roster *roster,
                       const struct interrupted_run *saved)
{
    struct run *run = allocate(context, saved->record.name);
    run->started = saved->record.started;
    log_info("run %s was interrupted; taking it up again", run->name);
    struct error err;
    cJSON *request = parse(saved->record.request);
    if (submission_parse(&run->submission, request, &err) < 0 ||
        (saved->record.lineup && restore_workers(run, roster, saved, &err) < 0)) {
        error_wrap(&err, "cannot go on after the daemon's restart");
        conclude(run, err.text);
    }
    cJSON_Delete(request);
    return run;
}

static void regroup(struct run *run)
{
    size_t back = 0, missing = 0;
    for (size_t i = 0; i < run->lineup->member_count; i++) {
        const struct member *member = &run->lineup->members[i];
        if (member->rank_count > 0)
            *(member->worker->presence == WORKER_PRESENT ? &back : &missing) += 1;
    }
    if (run->context->now - run->regroup_from < (missing > 0 ? REGROUP_PATIENCE : 0))
        return;
    if (back == 0) {
        conclude(run, "the daemon was away, and none of the run's workers came back");
        return;
    }
    run_set_reason(run, NULL);
    prepare_round(run);
}

void run_advance(struct run *run)
{
    const struct context *context = run->context;
    bool archive_lost =
        context->archive_error && context->now - context->archive_failed_at >= ARCHIVE_PATIENCE;
    if (archive_lost)
        run_abandon(run, context->archive_error);

    if (run->stage == RUN_REGROUPING)
        regroup(run);
    if (run->stage == RUN_PREPARING && context->committed >= run->ticket) {
        rounds_start(run);
        run->stage = RUN_TESTING;
    }
    if (run->stage == RUN_TESTING)
        review_round(run);
    if (run->stage == RUN_CONCLUDING && (context->committed >= run->ticket || archive_lost))
        release_workers(run);
}

void run_inventory(struct run *run, struct member *member, const char *line, size_t length)
{
    free(member->inventory);
    member->inventory = xstrndup(line, length);
    if (!run->inquiry || member->rank_count == 0)
        return;
    struct ranks ranks = {0};
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++)
        ranks_add(&ranks, rank);
    cJSON *message = parse(member->inventory);
    inquiry_inventory(run->inquiry, ranks.at, ranks.count, json_get(message, "data"));
    cJSON_Delete(message);
    ranks_free(&ranks);
}
