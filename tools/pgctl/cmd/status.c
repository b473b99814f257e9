#include <stdlib.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/report/describe.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/lookup/last_launch.h"
#include "tools/pgctl/lookup/live_run.h"
#include "tools/pgctl/output/progress.h"
#include "tools/pgctl/output/summary.h"

static const int64_t WATCH_INTERVAL = MILLISECONDS(500);
static const int64_t WATCH_PATIENCE = SECONDS(120);
static const int64_t PRIVATE_PATIENCE = SECONDS(30);
static const int64_t LONGEST_WAIT_FOR_RUN = SECONDS(600);

struct status_options {
    bool json, watch, check, strict;
    struct client_options client;
};

#define FIELD(name) .offset = offsetof(struct status_options, name)
static const struct option_spec specs[] = {
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print the result as JSON"},
    {"watch", .kind = OPTION_FLAG, FIELD(watch),
     .help = "refresh until the run is done; on a terminal, first wait for a run to start"},
    {"check", .kind = OPTION_FLAG, FIELD(check),
     .help = "exit with the status that `pgctl run` would give"},
    {"strict", .kind = OPTION_FLAG, FIELD(strict),
     .help = "with --check, exit with 1 on a warning or a skipped step"},
    {0},
};

static void draw_status(struct terminal *terminal, const struct run_source *source,
                        enum summary_order order)
{
    summary_draw(terminal, &source->result, order);
    summary_draw_jobs(terminal, json_get(source->document, "jobs"), &source->result);
}

/* Draws over the last frame, which had `lines`, and returns how many this one has. */
static size_t draw_frame(const struct run_source *source, size_t lines)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    draw_status(&terminal, source, SUMMARY_VERDICT_FIRST);
    struct buf frame = {0};
    if (lines > 0)
        buf_printf(&frame, "\r\033[%zuA", lines);
    const char *rest = buf_text(&terminal.text);
    for (lines = 0; *rest && lines + 1 < terminal.height; lines++) {
        int length = (int)strcspn(rest, "\n");
        buf_printf(&frame, "\033[K%.*s\n", length, rest);
        rest += length + 1;
    }
    buf_puts(&frame, "\033[J");
    cli_print(&frame);
    buf_free(&terminal.text);
    return lines;
}

/* A private daemon that is gone is either being replaced, or has ended with its run, which is then
 * saved. Leaves `source` as it is if neither comes true. */
static bool find_again(struct run_source *source, const struct client_options *options)
{
    struct client *client = source->client;
    int64_t deadline = clock_now() + PRIVATE_PATIENCE;
    const char *name = source->result.job ? source->result.job : source->result.run;
    while (clock_now() < deadline && !interrupted()) {
        client_close(client);
        *client = (struct client){0};
        struct run_source again;
        struct error ignored;
        if (last_launch_or_run(&again, name, options, client, &ignored) == 0 &&
            streq(again.result.run, source->result.run)) {
            run_source_close(source);
            *source = again;
            return true;
        }
        run_source_close(&again);
        interrupt_pause(WATCH_INTERVAL);
    }
    return false;
}

static int watch(struct run_source *source, const char *run, const struct client_options *options,
                 bool framed, struct error *err)
{
    struct progress progress = {0};
    size_t lines = 0;
    int status = 0;
    interrupt_catch();
    source->client->patience = source->private_daemon ? 0 : WATCH_PATIENCE;
    while (status == 0 && source->client && source->result.state != RESULT_DONE && !interrupted()) {
        if (framed)
            lines = draw_frame(source, lines);
        else
            progress_show(&progress, &source->result);
        /* Stay with one run, though the pool may get a later one. */
        const char *seen = source->result.run ? source->result.run : run;
        if (!seen)
            interrupt_pause(WATCH_INTERVAL);
        cJSON *next = client_status(source->client, seen, seen ? WATCH_INTERVAL : 0, err);
        if (next)
            run_source_take(source, next);
        else if (!source->private_daemon)
            status = source->client->failure;
        else if (!find_again(source, options))
            status = EXIT_INCONCLUSIVE;
    }
    progress_finish(&progress);
    if (lines > 0)
        printf("\r\033[%zuA\033[J", lines);
    return status;
}

/* On a terminal, what matters most must not scroll out of sight. */
static void print_summary(struct terminal *terminal, const struct run_source *source)
{
    draw_status(terminal, source, SUMMARY_VERDICT_FIRST);
    size_t lines = 0;
    for (const char *at = buf_text(&terminal->text); *at; at++)
        lines += *at == '\n';
    if (terminal->live && lines >= terminal->height) {
        buf_free(&terminal->text);
        draw_status(terminal, source, SUMMARY_VERDICT_LAST);
    }
    cli_print(&terminal->text);
}

/* A script asks about the daemon, and must not get an old pass for an answer when that is down. */
static bool is_for_a_person(const struct status_options *options)
{
    return !options->json && !options->check && !options->strict;
}

/* The run that a person means is one that they launched: under way, or else, with no daemon, saved.
 */
static int open_source(struct run_source *source, const struct status_options *options,
                       const char *run, struct client *client, struct error *err)
{
    bool for_person = is_for_a_person(options);
    if ((run || for_person) && live_run_open(source, run, &options->client, client))
        return 0;
    int status = run_source_open(source, run, &options->client, client, err);
    if (status != EXIT_INCONCLUSIVE || run)
        return status;
    if (!for_person)
        return live_run_open(source, NULL, &options->client, client) ? 0 : status;
    struct run_source launched;
    if (options->watch || !last_launch_open(&launched, &options->client))
        return status;
    log_info("%s; showing the run saved in %s", err->text, launched.folder);
    *source = launched;
    return 0;
}

static bool is_under_way(const struct result *result)
{
    return result->run && result->state != RESULT_DONE;
}

/* As open_source with no run, but waits for one. The daemon that is not there may be a launched
 * run's, yet to start, unless --server names it. */
static int await_run(struct run_source *source, const struct status_options *options,
                     struct client *client, struct error *err)
{
    int status = open_source(source, options, NULL, client, err);
    bool may_come = status == EXIT_INCONCLUSIVE && !client_server_was_typed(&options->client);
    if (is_under_way(&source->result) || (status != 0 && !may_come))
        return status;
    char *ended = text_dup(source->result.run);
    if (ended)
        log_info("the latest run, %s, has ended: %s", ended, describe_outcome(&source->result));
    else if (status != 0)
        log_info("%s", err->text);
    log_info("waiting up to %.0f min for a run; Ctrl-C ends that",
             to_seconds(LONGEST_WAIT_FOR_RUN) / 60);
    interrupt_catch();
    for (int64_t deadline = clock_now() + LONGEST_WAIT_FOR_RUN; clock_now() < deadline;) {
        interrupt_pause(WATCH_INTERVAL);
        if (interrupted())
            break;
        run_source_close(source);
        status = open_source(source, options, NULL, client, err);
        if (status == EXIT_USAGE || (source->result.run && !streq(source->result.run, ended)))
            break;
    }
    free(ended);
    return status;
}

static int show(const struct status_options *options, const char *run)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    struct client client = {0};
    struct run_source source = {0};
    struct error err;
    bool waits = options->watch && !run && terminal.live && is_for_a_person(options);
    int status = waits ? await_run(&source, options, &client, &err)
                       : open_source(&source, options, run, &client, &err);
    /* A gate asks about the hosts, which a job that happens to be the latest run has not tested. */
    if (status == 0 && !run && source.result.job && (options->check || options->strict)) {
        error_set(&err, "the pool has had only watched jobs; give a job's name to check that");
        status = EXIT_INCONCLUSIVE;
    }
    if (status == 0 && options->watch && source.client)
        status = watch(&source, run, &options->client, terminal.live && !options->json, &err);
    if (status != 0) {
        cli_fail_result(status, &err, options->json);
    } else if (options->json) {
        cli_print_json(source.document);
    } else {
        print_summary(&terminal, &source);
    }
    if (status == 0 && (options->check || options->strict))
        status = verdict_exit_status(&source.result, options->strict);
    run_source_close(&source);
    client_close(&client);
    return status;
}

int status_command(int argc, char **argv)
{
    struct status_options options = {0};
    const struct command_line line = {
        .usage = "pgctl status [RUN|JOB|DIR] [OPTION]...",
        .summary = "Shows a run's findings, its workers, the current step and the measurements so "
                   "far. For a watched job, it also shows which ranks wait for which. The default "
                   "is a run that you launched on this machine and that is still running, or else "
                   "the pool's latest.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (cli_parse_result(&line, argc, argv, &operands, &status))
        status = show(&options, cli_operand(&operands, 0));
    strings_free(&operands);
    return status;
}
