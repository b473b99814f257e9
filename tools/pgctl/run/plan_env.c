#include "tools/pgctl/run/plan_env.h"

#include <stdlib.h>

#include "proto/plan/env.h"
#include "proto/plan/params.h"
#include "proto/plan/variations.h"
#include "proto/util/log.h"
#include "proto/util/variables.h"

static int check(const cJSON *variable, struct error *err)
{
    static const struct param_spec text = {.kind = PARAM_TEXT};
    if (env_check(variable->string, variable->valuestring, err) < 0)
        return -1;
    cJSON *value = param_resolve(&text, variable, err);
    int status = value ? 0 : -1;
    cJSON_Delete(value);
    return status;
}

static int refuse(const char *name, struct error *err)
{
    if (name_index(tuning_variables, name) >= 0)
        return error_wrap(err, "--env %s", name);
    return error_set(err,
                     "--env %s: standing workers take only NCCL's tuning variables, so that no "
                     "plan can make them load a file. Check the name; or set it where pgworker "
                     "is started, or start workers with --local, --hosts or --launcher",
                     name);
}

static int check_not_varied(const cJSON *plan, const cJSON *given, struct error *err)
{
    const cJSON *step;
    cJSON_ArrayForEach(step, json_get(plan, "steps"))
        if (variations_check_env(json_get(step, "variables"), given, err) < 0)
            return error_wrap(err, "--env");
    return 0;
}

int plan_env_add(cJSON *plan, const struct launch_options *options, struct error *err)
{
    cJSON *given = launch_given_variables(options, err), *variable;
    int status = given ? check_not_varied(plan, given, err) : -1;
    cJSON_ArrayForEach(variable, given) {
        cJSON *env = json_get(plan, "env");
        cJSON_DeleteItemFromObjectCaseSensitive(env, variable->string);
        if (check(variable, err) == 0) {
            json_add(env ? env : json_add_object(plan, "env"), variable->string,
                     json_copy(variable));
        } else if (!launch_wanted(options)) {
            status = refuse(variable->string, err);
            break;
        }
    }
    cJSON_Delete(given);
    return status;
}

static bool is_set_throughout(const cJSON *plan, const char *name)
{
    const cJSON *step;
    cJSON_ArrayForEach(step, json_get(plan, "steps"))
        if (!json_get(json_get(step, "env"), name) && !json_get(json_get(step, "variables"), name))
            return json_get(json_get(plan, "env"), name) != NULL;
    return true;
}

void plan_env_warn_of_shell(const cJSON *plan)
{
    struct buf flags = {0};
    for (const char *const *name = tuning_variables; *name; name++)
        if (getenv(*name) && !is_set_throughout(plan, *name))
            buf_printf(&flags, " --env %s", *name);
    if (flags.length > 0)
        log_warn("this shell's NCCL variables do not reach standing workers; to pass them, add%s",
                 buf_text(&flags));
    buf_free(&flags);
}
