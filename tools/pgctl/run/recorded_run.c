#include "tools/pgctl/run/recorded_run.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/interrupt.h"

static const int64_t FIRST_ANSWER = SECONDS(3);

static int check_daemon(const struct client_options *options, struct error *err)
{
    /* The status of a pool without workers or runs is short. */
    struct client client;
    if (client_init(&client, options, err) < 0)
        return -1;
    client.pool = "launch";
    client.deadline = clock_now() + FIRST_ANSWER;
    cJSON *status = client_status(&client, NULL, 0, err);
    int outcome = status ? 0 : -1;
    cJSON_Delete(status);
    client_close(&client);
    return outcome;
}

/* Leaves `why_not` empty unless the run is still to be done. */
static int run_on_site_daemon(struct run_client_options options, const struct plan *plan,
                              char **argv, struct run_client_view view, struct error *why_not)
{
    if (check_daemon(&options.client, why_not) < 0)
        return EXIT_INCONCLUSIVE;
    *why_not = (struct error){0};
    options.client.launches_there = true;
    options.launch.listen = NULL;
    view.unfinished = why_not;
    return run_client_execute(&options, plan, argv, &view);
}

int recorded_run_execute(const struct run_client_options *options, const struct plan *plan,
                         char **argv, const struct run_client_view *view)
{
    struct run_client_options own = *options;
    /* The variable names the pool of the standing workers. */
    if (!client_pool_was_typed(&own.client))
        own.client.pool = NULL;
    if (!own.client.server || !*own.client.server)
        return run_client_execute(&own, plan, argv, view);

    struct error why_not = {0};
    int status = run_on_site_daemon(own, plan, argv, *view, &why_not);
    if (!why_not.text[0])
        return status;
    if (interrupted())
        return cli_fail_result(status, &why_not, own.json);
    log_warn("this check is not recorded by %s: %s", own.client.server, why_not.text);
    if (own.baseline && access(own.baseline, F_OK) < 0) {
        log_warn("it goes without the baseline %s, which is no folder here", own.baseline);
        own.baseline = NULL;
    }
    own.client.server = NULL;
    return run_client_execute(&own, plan, argv, view);
}
