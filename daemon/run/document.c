#include "daemon/run/document.h"

#include <strings.h>

#include "daemon/run/rounds.h"
#include "proto/plan/hostlist.h"
#include "proto/report/compare.h"
#include "proto/report/result.h"

static void set_text(cJSON *object, const char *key, const char *text)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    json_add_text(object, key, text);
}

static void add_time(cJSON *document, const char *key, int64_t wall)
{
    char text[CLOCK_TEXT_SIZE];
    json_add_text(document, key, wall ? clock_format(wall, text) : NULL);
}

static cJSON *envelope(const char *run, const char *pool, const char *state)
{
    cJSON *document = json_object();
    json_add_integer(document, "format", RESULT_FORMAT);
    json_add_text(document, "version", PGSTORE_VERSION);
    json_add_text(document, "run", run);
    json_add_text(document, "pool", pool);
    json_add_text(document, "state", state);
    json_add_text(document, "verdict", NULL);
    return document;
}

/* What inquiry_describe would add, for a run that has tested nothing. */
static void add_blank_judgement(cJSON *document, const struct plan *plan)
{
    cJSON *steps = json_add_array(document, "steps");
    for (size_t i = 0; plan && i < plan->step_count; i++) {
        cJSON *step = json_add_object(steps, NULL);
        json_add_text(step, "name", plan->steps[i].name);
        json_add_text(step, "probe", plan->steps[i].probe->name);
        json_add_text(step, "state", "pending");
        json_add_text(step, "verdict", NULL);
        json_add_integer(step, "rows", 0);
        json_add_array(step, "figures");
    }
    json_add_array(document, "findings");
    json_add_text(document, "tested", "");
    json_add_text(document, "untested", "");
    json_add_text(document, "exclude", "");
}

cJSON *document_idle(const char *pool)
{
    cJSON *document = envelope(NULL, pool, "idle");
    json_add_text(document, "backend", NULL);
    json_add_integer(document, "world_size", 0);
    add_blank_judgement(document, NULL);
    return document;
}

static void collect_names(struct strings *list, const cJSON *names)
{
    const cJSON *name;
    cJSON_ArrayForEach(name, names) {
        if (cJSON_IsString(name))
            strings_add(list, name->valuestring);
    }
}

/* Puts `names` into the host list in the field, or takes them out of it. */
static void amend_host_list(cJSON *document, const char *key, const struct strings *names, bool add)
{
    if (names->count == 0)
        return;
    struct map named = {0};
    struct strings amended = {0};
    for (size_t i = 0; i < names->count; i++) {
        if (!map_put_text(&named, names->at[i], names->at[i]) && add)
            strings_add(&amended, names->at[i]);
    }
    struct hostlist listed = {0};
    struct error empty;
    hostlist_parse(json_text(document, key, ""), &listed, &empty);
    for (size_t i = 0; i < listed.count; i++) {
        if (!map_get_text(&named, listed.at[i].name))
            strings_add(&amended, listed.at[i].name);
    }
    struct buf text = {0};
    hostlist_format(&text, (const char *const *)amended.at, amended.count);
    set_text(document, key, buf_text(&text));
    buf_free(&text);
    hostlist_free(&listed);
    strings_free(&amended);
    map_clear(&named, NULL);
}

static void add_lineup_findings(cJSON *document, const struct lineup *lineup)
{
    cJSON *findings = json_get(document, "findings");
    struct strings excluded = {0}, left_out = {0};
    const cJSON *finding;
    cJSON_ArrayForEach(finding, lineup->findings) {
        json_add(findings, NULL, json_copy(finding));
        if (streq(json_text(finding, "severity", NULL), "fail") &&
            streq(json_text(finding, "scope", NULL), "host"))
            collect_names(&excluded, json_get(finding, "hosts"));
    }
    collect_names(&left_out, lineup->untested);
    amend_host_list(document, "exclude", &excluded, true);
    amend_host_list(document, "untested", &left_out, true);
    amend_host_list(document, "tested", &left_out, false);
    strings_free(&excluded);
    strings_free(&left_out);
}

static void add_injected(cJSON *document, const struct lineup *lineup)
{
    cJSON *injected = json_add_array(document, "injected");
    for (size_t i = 0; lineup && i < lineup->member_count; i++) {
        const struct worker *worker = lineup->members[i].worker;
        if (!worker->inject)
            continue;
        cJSON *entry = json_add_object(injected, NULL);
        json_add_text(entry, "host", worker->host);
        json_add_text(entry, "fault", worker->inject);
    }
}

static cJSON *describe(const struct run *run, const char *state, int64_t ended)
{
    const struct submission *submission = &run->submission;
    const struct lineup *lineup = run->lineup;
    cJSON *document = envelope(run->name, submission->pool, state);
    json_add_text(document, "reason", run->reason);
    json_add_text(document, "command", submission->command);
    add_time(document, "started", run->started);
    add_time(document, "ended", ended);
    json_add_text(document, "backend", lineup ? lineup->world.backend : NULL);
    json_add_integer(document, "world_size", lineup ? (int64_t)lineup->world.size : 0);
    if (run->inquiry && streq(state, "done"))
        inquiry_describe(run->inquiry, document);
    else if (run->inquiry)
        inquiry_outline(run->inquiry, document);
    else
        add_blank_judgement(document, submission->plan);
    if (lineup)
        add_lineup_findings(document, lineup);
    if (submission->plan)
        json_add(document, "plan", plan_to_json(submission->plan));
    add_injected(document, lineup);
    return document;
}

static void add_progress(cJSON *document, const struct run *run)
{
    const struct plan *plan = run->submission.plan;
    cJSON *progress = json_add_object(document, "progress");
    json_add_text(progress, "step", plan->steps[run->round->step].name);
    json_add_integer(progress, "step_index", (int64_t)run->round->step);
    json_add_integer(progress, "step_count", (int64_t)plan->step_count);
    json_add_integer(progress, "round", run->round->number);
    json_add_integer(progress, "round_count", MAX_OF(run->round->planned, 1));
    json_add_text(progress, "purpose", run->round->purpose);
    json_add_number(progress, "fraction", rounds_fraction(run));
    json_add_number(progress, "elapsed", to_seconds(run->context->now - run->began_at));
    json_add_number(progress, "step_elapsed", to_seconds(run->context->now - run->step_began_at));
}

cJSON *document_describe(const struct run *run)
{
    bool waiting = run->stage <= RUN_REGROUPING || !run->inquiry;
    cJSON *document = describe(run, waiting ? "waiting" : "running", 0);
    if (run->context->archive_error)
        set_text(document, "reason", run->context->archive_error);
    if (run->round)
        add_progress(document, run);
    /* It runs to megabytes on a large cluster, too much to repeat in every poll. */
    json_add_array(document, "inventory");
    return document;
}

static void add_inventory(cJSON *inventories, const struct member *member)
{
    cJSON *entry = json_add_object(inventories, NULL);
    json_add_text(entry, "host", member->worker->host);
    json_add_text(entry, "worker", member->worker->id);
    cJSON *ranks = json_add_array(entry, "ranks");
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++)
        json_add_integer(ranks, NULL, rank);
    if (!member->inventory)
        return;
    struct error ignored;
    cJSON *message = json_parse(member->inventory, strlen(member->inventory), &ignored);
    const cJSON *field;
    cJSON_ArrayForEach(field, json_get(message, "data")) {
        if (field->string && !json_get(entry, field->string))
            json_add(entry, field->string, json_copy(field));
    }
    cJSON_Delete(message);
}

static void close_open_steps(cJSON *document, const char *reason)
{
    cJSON *step;
    cJSON_ArrayForEach(step, json_get(document, "steps")) {
        if (!streq(json_text(step, "state", NULL), "running"))
            continue;
        set_text(step, "state", "done");
        if (!json_text(step, "verdict", NULL)) {
            set_text(step, "verdict", "inconclusive");
            set_text(step, "reason", reason);
        }
    }
}

static int compare_with_baseline(cJSON *document, const cJSON *baseline, struct error *err)
{
    json_add_text(document, "baseline", json_text(baseline, "run", NULL));
    struct comparison comparison;
    if (compare_results(baseline, document, &comparison, err) < 0)
        return error_wrap(err, "the baseline could not be used");
    comparison_free(&comparison);
    compare_find_regressions(baseline, document, json_get(document, "findings"));
    return 0;
}

/* For a run that reached the end of its plan without a verdict. */
static const char *why_inconclusive(const cJSON *document)
{
    const cJSON *step;
    cJSON_ArrayForEach(step, json_get(document, "steps")) {
        if (streq(json_text(step, "verdict", NULL), "inconclusive"))
            return json_text(step, "reason", "a step was inconclusive");
    }
    return "nothing was tested: every step was skipped";
}

cJSON *document_conclude(const struct run *run, bool finished)
{
    cJSON *document = describe(run, "done", run->ended);
    cJSON *inventories = json_add_array(document, "inventory");
    for (size_t i = 0; run->lineup && i < run->lineup->member_count; i++)
        add_inventory(inventories, &run->lineup->members[i]);
    struct error err;
    bool uncompared = false;
    if (!finished)
        close_open_steps(document, run->reason);
    else if (run->submission.baseline)
        uncompared = compare_with_baseline(document, run->submission.baseline, &err) < 0;

    const char *verdict = result_verdict(document, finished && !uncompared);
    json_set(document, "verdict", cJSON_CreateString(verdict));
    if (finished && streq(verdict, "inconclusive"))
        set_text(document, "reason", uncompared ? err.text : why_inconclusive(document));
    return document;
}

cJSON *document_summary(const cJSON *document)
{
    static const char *const fields[] = {"run",     "pool",    "state",   "verdict",
                                         "backend", "started", "ended",   "world_size",
                                         "tested",  "exclude", "findings"};
    cJSON *summary = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_add(summary, fields[i], json_copy(json_get(document, fields[i])));
    json_add_text(summary, "plan", json_text(json_get(document, "plan"), "name", NULL));
    return summary;
}

static bool accuses(const cJSON *finding, const char *host, const char *gpu)
{
    bool names_host = false, names_other_gpu = false;
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(finding, "hosts")) {
        names_host |= streq(cJSON_GetStringValue(item), host);
    }
    const cJSON *endpoints = gpu ? json_get(finding, "endpoints") : NULL;
    cJSON_ArrayForEach(item, endpoints) {
        const char *uuid = json_text(item, "uuid", NULL);
        if (uuid && strcasecmp(uuid, gpu) == 0)
            return true;
        names_other_gpu |= uuid && streq(json_text(item, "host", NULL), host);
    }
    return names_host && !names_other_gpu;
}

void document_narrow_summary(cJSON *summary, const char *host, const char *gpu)
{
    cJSON *kept = json_array();
    const cJSON *finding;
    cJSON_ArrayForEach(finding, json_get(summary, "findings")) {
        if (accuses(finding, host, gpu))
            json_add(kept, NULL, json_copy(finding));
    }
    json_set(summary, "findings", kept);
}
