#include "tools/pgctl/save/recovery.h"

#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/launch.h"
#include "tools/pgctl/lookup/last_launch.h"
#include "tools/pgctl/lookup/private_run.h"
#include "tools/pgctl/save/save.h"

static const int64_t CANCEL_TIMEOUT = SECONDS(15);

static int save_cancelled(struct client *client, const char *run, const struct out_dir *out,
                          struct error *err)
{
    cJSON *document = client_cancel(client, run, err) == 0
                          ? client_status(client, run, CANCEL_TIMEOUT, err)
                          : NULL;
    if (!document)
        return -1;
    struct run_source source = {0};
    run_source_take_ended(&source, document, client);
    int status = save_run(out, &source, NULL, err);
    if (status == 0) {
        last_launch_note(&source);
        log_info("recovered run %s; saved in %s", run, source.folder);
    }
    run_source_close(&source);
    return status;
}

/* A private daemon has had one run at the most. */
static int save_only_run(struct client *client, const struct out_dir *out, struct error *err)
{
    cJSON *reply = client_call(client, client_request(client, "runs"), err);
    if (!reply)
        return -1;
    const char *run = json_text(cJSON_GetArrayItem(json_get(reply, "runs"), 0), "run", NULL);
    int status = run ? save_cancelled(client, run, out, err) : 0;
    cJSON_Delete(reply);
    return status;
}

static int resume_and_save(const char *state, const struct out_dir *out, struct error *err)
{
    struct client client = {0};
    struct mask mask;
    mask_init(&mask, NULL);
    struct launch *launch = launch_resume(state, &mask, &client, err);
    int status = launch ? 0 : client.failure;
    if (launch && save_only_run(&client, out, err) < 0)
        status = EXIT_INCONCLUSIVE;
    client_close(&client);
    launch_stop(launch, status == 0 ? LAUNCH_SAVED : LAUNCH_UNSAVED);
    mask_free(&mask);
    return status;
}

int recovery_save(const char *state, const struct out_dir *out, struct error *err)
{
    int status = !out && state_dispose(state) ? 0 : resume_and_save(state, out, err);
    private_run_forget_ended();
    return status;
}

int recovery_save_abandoned(void)
{
    struct strings states = {0};
    state_list_abandoned(&states);
    int failed = 0;
    for (size_t i = 0; i < states.count; i++) {
        struct error err;
        if (recovery_save(states.at[i], NULL, &err) != 0) {
            log_warn("an earlier run was not recovered: %s", err.text);
            failed++;
        }
    }
    strings_free(&states);
    return failed;
}
