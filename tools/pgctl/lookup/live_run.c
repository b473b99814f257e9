#include "tools/pgctl/lookup/live_run.h"

#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "tools/pgctl/lookup/private_run.h"

static bool is_later(const cJSON *document, const struct result *other)
{
    return strcmp(json_text(document, "started", ""), known_or(other->started, "")) > 0;
}

/* With `after`, only a run that was launched from this folder and started later. */
static bool open_run(struct run_source *source, const char *name, const struct result *after,
                     const struct client_options *options, struct client *client)
{
    struct private_run run;
    if (client_server_was_typed(options) || (!name && client_pool_was_typed(options)) ||
        !private_run_find(name, &run))
        return false;
    struct error ignored;
    cJSON *document =
        !after || run.launched_here ? client_status(&run.client, run.id, 0, &ignored) : NULL;
    bool wanted = document && (!after || is_later(document, after));
    if (wanted) {
        run_source_close(source);
        client_close(client);
        *client = run.client;
        *source =
            (struct run_source){.client = client, .private_daemon = true, .reading = run.reading};
        run_source_take(source, document);
        run = (struct private_run){.id = run.id};
    } else {
        cJSON_Delete(document);
    }
    if (wanted && !name)
        log_info("showing run %s, which was launched on this machine", run.id);
    private_run_close(&run);
    return wanted;
}

bool live_run_open(struct run_source *source, const char *name,
                   const struct client_options *options, struct client *client)
{
    return open_run(source, name, NULL, options, client);
}

bool live_run_open_if_later(struct run_source *source, const struct client_options *options,
                            struct client *client)
{
    return open_run(source, NULL, source->result.run ? &source->result : NULL, options, client);
}
