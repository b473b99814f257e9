#include "worker/agent/environment.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/plan/env.h"
#include "worker/host/settings.h"

/* The first value of a name wins, so the sources are taken from the strongest down. */
static void offer(struct strings *out, const char *name, const char *value)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < out->count; i++)
        if (starts_with(out->at[i], name) && out->at[i][length] == '=')
            return;
    strings_addf(out, "%s=%s", name, value);
}

static int take_task_variables(const cJSON *variables, struct strings *out, struct error *err)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variables) {
        if (!variable->string || !cJSON_IsString(variable))
            return error_set(err, "the task's env is not an object of strings");
        if (env_check(variable->string, variable->valuestring, err) < 0)
            return error_wrap(err, "the task's env");
        offer(out, variable->string, variable->valuestring);
    }
    return 0;
}

static bool is_from_env_option(const char *name)
{
    const char *names = getenv(ENV_GIVEN_VARIABLE);
    char *word = xasprintf(" %s ", name);
    bool given = names && strstr(names, word);
    free(word);
    return given;
}

static bool is_inherited(const char *name, bool clean)
{
    /* It makes every communicator's id the same, which breaks subgroups. */
    if (streq(name, "NCCL_COMM_ID"))
        return false;
    return !clean || env_survives_cleaning(name) || is_from_env_option(name);
}

static void inherit(bool clean, struct strings *out)
{
    for (char **variable = environ; *variable; variable++) {
        size_t length = strcspn(*variable, "=");
        char *name = xstrndup(*variable, length);
        if ((*variable)[length] && is_inherited(name, clean))
            offer(out, name, *variable + length + 1);
        free(name);
    }
}

/* NCCL would fill the gaps from the user's file, so only its choice of network is passed on. */
static void bypass_configuration_file(struct strings *out)
{
    cJSON *settings = settings_collect(), *setting;
    cJSON_ArrayForEach(setting, settings)
        if (env_survives_cleaning(setting->string))
            offer(out, setting->string, setting->valuestring);
    cJSON_Delete(settings);
    offer(out, "NCCL_CONF_FILE", "/dev/null");
}

static void drop_own_plugin(struct strings *out)
{
    struct strings unwanted = {0};
    const char *plugin = getenv(PLUGIN_VARIABLE);
    if (env_names_own_plugin(plugin))
        strings_addf(&unwanted, "%s=%s", PLUGIN_VARIABLE, plugin);
    strings_remove_all(out, &unwanted);
    strings_free(&unwanted);
}

int environment_build(const struct env_request *request, struct strings *out, struct error *err)
{
    if (request->host_id)
        offer(out, "NCCL_HOSTID", request->host_id);
    if (take_task_variables(request->variables, out, err) < 0) {
        strings_free(out);
        return -1;
    }
    /* A site may give every process the plug-in, but our ranks are a job only inside a wrapper.
     * Where NCCL finds the plug-in without the variable, that has nowhere to report to. */
    bool wrapped = getenv(HANDOVER_WRAPPED_VARIABLE) != NULL;
    if (!wrapped)
        offer(out, HANDOVER_VARIABLE, "");
    inherit(request->clean, out);
    if (!wrapped)
        drop_own_plugin(out);
    if (request->share_gpu) {
        offer(out, "NCCL_SOCKET_IFNAME", "lo");
        offer(out, "NCCL_IB_DISABLE", "1");
    }
    if (request->clean)
        bypass_configuration_file(out);
    return 0;
}

bool environment_equal(const struct strings *a, const struct strings *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (!strings_contain(b, a->at[i]))
            return false;
    return a->count == b->count;
}
