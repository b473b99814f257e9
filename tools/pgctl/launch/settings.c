/* The settings become a script that ends by executing the worker. It is written as one line of
 * ASCII, which travels as the key does, in the environment or on standard input. Shell built-ins
 * alone read it, so no value is ever on a command line. */
#include "tools/pgctl/launch/settings.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/plan/env.h"
#include "proto/util/log.h"
#include "proto/util/variables.h"

#define MPI_SETTINGS_VARIABLE "OMPI_" SETTINGS_VARIABLE
#define SETUP_VARIABLE "PGSTORE_LAUNCH_SETUP"

/* Nobody is waiting for a job's hosts, but it must not hold them for ever. */
static const int64_t JOB_SETUP_TIMEOUT = SECONDS(300);

enum {
    LONGEST_SETTINGS = 100000 /* the kernel limits a variable to 128 KiB */
};

extern const char embedded_setup_bash[];

static bool concerns_network(const char *name)
{
    static const char *const prefixes[] = {"NCCL_",  "FI_",    "OFI_NCCL_", "UCX_",
                                           "SHARP_", "RDMAV_", "IBV_",      "MLX5_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(name, prefixes[i]))
            return true;
    return name_index(tuning_variables, name) >= 0;
}

/* Whether it says who or where this host or process is, or is from a wrapper that watches us. */
static bool holds_only_here(const char *name, const char *value)
{
    static const char *const identities[] = {
        "NCCL_HOSTID",     "NCCL_COMM_ID",         "NCCL_RAS_ADDR",
        "NCCL_MNNVL_UUID", "NCCL_MNNVL_CLIQUE_ID", NULL,
    };
    const char *wrapper = getenv(HANDOVER_WRAPPED_VARIABLE);
    if (wrapper && *wrapper == '/' && starts_with(name, "NCCL_DEBUG"))
        return true;
    return name_index(identities, name) >= 0 ||
           (streq(name, PLUGIN_VARIABLE) && env_names_own_plugin(value));
}

static cJSON *collect_from_shell(const cJSON *given)
{
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    cJSON *variables = json_object();
    for (char **entry = environ; *entry; entry++) {
        size_t length = strspn(*entry, plain);
        if ((*entry)[length] != '=')
            continue;
        char *name = xstrndup(*entry, length);
        const char *value = *entry + length + 1;
        if (concerns_network(name) && !holds_only_here(name, value) && !json_get(given, name))
            json_set(variables, name, cJSON_CreateString(value));
        free(name);
    }
    return variables;
}

static void append_exports(struct buf *script, const cJSON *variables, bool only_if_unset,
                           struct mask *mask)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variables) {
        struct buf masked = {0};
        mask_value(mask, variable->string, variable->valuestring, &masked);
        buf_free(&masked);
        if (only_if_unset)
            buf_printf(script, "[ \"${%s+set}\" ] || ", variable->string);
        buf_puts(script, "export ");
        launch_append_assignment(script, variable->string, variable->valuestring);
    }
}

static void append_names(struct buf *out, const cJSON *variables)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variables)
        buf_printf(out, " %s", variable->string);
}

static void append_given(struct buf *script, const cJSON *given, const struct launch_order *order)
{
    append_exports(script, given, false, order->mask);
    if (given->child && !order->for_job) {
        buf_puts(script, "export " ENV_GIVEN_VARIABLE "='");
        append_names(script, given);
        buf_puts(script, " '; ");
    }
    buf_puts(script, "exec \"$@\"");
}

/* A hang is reported before the wait for workers ends, which would only find that none came. */
static int64_t setup_timeout(const struct launch *launch, const struct launch_order *order)
{
    if (order->for_job)
        return JOB_SETUP_TIMEOUT;
    return MAX_OF((launch->wait_given ? launch->wait : ARRIVALS_PATIENCE) / 4 * 3, SECONDS(1));
}

static void append_setup(struct buf *script, const struct launch *launch, const cJSON *given,
                         const struct launch_order *order)
{
    /* ssh starts in the home folder, where `source site.sh` would find nothing. */
    char *folder = launch->options->hosts ? get_current_dir_name() : NULL;
    struct buf bash = {0};
    buf_printf(&bash, "unset " SETUP_VARIABLE "; pgstore_host=$1; shift; pgstore_limit=%.0f; ",
               to_seconds(setup_timeout(launch, order)));
    launch_append_assignment(&bash, "pgstore_failed", SETUP_FAILED);
    launch_append_assignment(&bash, "pgstore_folder", folder ? folder : ".");
    launch_append_assignment(&bash, "pgstore_setup", launch->options->setup);
    buf_printf(&bash, "\n%s", embedded_setup_bash);
    append_given(&bash, given, order);

    buf_puts(script, "command -v bash >/dev/null || { echo \"" SETUP_FAILED "$pgstore_host: "
                     "--setup needs bash, which is not on PATH\" >&2; exit 1; }; export ");
    launch_append_assignment(script, SETUP_VARIABLE, buf_text(&bash));
    buf_puts(script, "exec bash -c 'eval \"$" SETUP_VARIABLE "\"' bash \"$pgstore_host\" \"$@\"");
    buf_free(&bash);
    free(folder);
}

char *settings_encode(const char *script)
{
    struct buf line = {0};
    for (const unsigned char *at = (const unsigned char *)script; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '\\')
            buf_printf(&line, "\\0%03o", *at);
        else
            buf_append(&line, at, 1);
    return buf_take(&line);
}

/* A local worker inherits them. A launcher's own, as from `mpirun -x`, are meant to win. */
static void append_from_shell(struct buf *script, const cJSON *given,
                              const struct launch_order *order)
{
    const struct launch_options *options = order->options;
    if (!options->hosts && (options->local || order->for_job))
        return;
    cJSON *variables = collect_from_shell(given);
    append_exports(script, variables, options->launcher != NULL, order->mask);
    struct buf names = {0};
    append_names(&names, variables);
    if (names.length > 0 && !order->quiet)
        log_info("passing on from this shell:%s", buf_text(&names));
    buf_free(&names);
    cJSON_Delete(variables);
}

int launch_prepare_settings(struct launch *launch, const struct launch_order *order,
                            struct error *err)
{
    cJSON *given = launch_given_variables(launch->options, err);
    if (!given)
        return -1;
    struct buf script = {0};
    append_from_shell(&script, given, order);
    if (launch->options->setup)
        append_setup(&script, launch, given, order);
    else if (script.length > 0 || given->child)
        append_given(&script, given, order);
    launch->settings = script.length > 0 ? settings_encode(buf_text(&script)) : NULL;
    buf_free(&script);
    cJSON_Delete(given);
    if (launch->settings && strlen(launch->settings) > LONGEST_SETTINGS)
        return error_set(err,
                         "the variables to pass on and --setup take more than %d bytes; put them "
                         "in a file, and give --setup 'source FILE'",
                         LONGEST_SETTINGS);
    return 0;
}

void launch_add_settings(const struct launch *launch, struct strings *argv,
                         struct strings *variables)
{
    if (!launch->settings)
        return;
    strings_addf(variables, SETTINGS_VARIABLE "=%s", launch->settings);
    strings_addf(variables, MPI_SETTINGS_VARIABLE "=%s", launch->settings);
    child_add_shell(argv,
                    "pgstore_settings=${" SETTINGS_VARIABLE ":-${" MPI_SETTINGS_VARIABLE
                    ":?the launcher must pass on the environment}}; "
                    "unset " SETTINGS_VARIABLE " " MPI_SETTINGS_VARIABLE "; "
                    "pgstore_host=" TASK_HOST "; eval \"$(printf %b \"$pgstore_settings\")\"",
                    "pgworker");
}
