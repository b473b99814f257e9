/* The libraries and settings that all of a job's processes must agree on. These are
 * mostly the user's own doing, so they are of scope job and drain no host. */
#include <fnmatch.h>
#include <stdlib.h>

#include "daemon/judge/rules/preflight/survey.h"
#include "proto/plan/collective.h"

enum {
    MAX_SETTINGS = 256
};

/* They name a host's own devices and files, or only concern logging and building. */
static const char *const may_differ[] = {
    "NCCL_HOSTID",
    "NCCL_DEBUG*",
    "*_IFNAME",
    "NCCL_IB_HCA",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_ADDR_RANGE",
    "*_ADDR",
    "*_FILE",
    "*_DIR",
    "*_PATH",
    "*_HOME",
    "*_ROOT",
    "*_VERSION",
    NULL,
};

/* Ranks that disagree on one of these choose differently and wait for each other, or cannot talk.
 */
static const char *const must_agree[] = {
    "NCCL_ALGO",        "NCCL_PROTO",          "NCCL_BUFFSIZE",
    "NCCL_LL_BUFFSIZE", "NCCL_LL128_BUFFSIZE", "NCCL_NET",
    "NCCL_IB_DISABLE",  "NCCL_SOCKET_FAMILY",  NULL,
};

static void check_loading(const struct survey *survey, int rank)
{
    const char *error = json_text(survey->ranks[rank], "load_error", NULL);
    struct finding finding = {
        "config", SEVERITY_FAIL, SCOPE_JOB, .set_aside = survey->on_gpus,
        .advice =
            "Install NCCL there, activate the environment that has it, or name it with --nccl."};
    if (error)
        survey_report(survey, rank, finding, "%s", error);
}

/* One version may rightly be installed in several places, so the path only labels the answer. */
static void check_library(const struct survey *survey)
{
    struct poll versions = {0}, labelled = {0};
    poll_column(&versions, survey->world, survey->ranks, "nccl_version");
    MAP_FOREACH(entry, &versions.factions) {
        const struct faction *faction = map_value(entry);
        char *label = xasprintf("%s (%s)", faction->answer,
                                json_text(survey->ranks[faction->ranks.at[0]], "nccl_path", "?"));
        for (size_t i = 0; i < faction->ranks.count; i++)
            poll_add(&labelled, faction->ranks.at[i], label);
        free(label);
    }
    survey_report_dissent(
        survey, &labelled, "NCCL",
        (struct finding){"config", SEVERITY_FAIL, SCOPE_JOB, .set_aside = survey->on_gpus,
                         .advice = "All ranks must load one version of NCCL. Look at "
                                   "LD_LIBRARY_PATH and the active environment there, or name the "
                                   "library with --nccl."});
    poll_free(&labelled);
    poll_free(&versions);
}

static void check_driver(const struct survey *survey)
{
    struct poll poll = {0};
    poll_column(&poll, survey->world, survey->ranks, "driver");
    survey_report_dissent(survey, &poll, "the NVIDIA driver",
                          (struct finding){"config", SEVERITY_WARN, SCOPE_HOST,
                                           .advice = "Install one driver version on all hosts."});
    poll_free(&poll);
}

static bool is_free_to_differ(const char *name)
{
    for (const char *const *pattern = may_differ; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static const char *value_of(const struct survey *survey, int rank, const char *name)
{
    const char *value = survey_setting(survey, rank, name);
    bool is_off_switch = fnmatch("*_DISABLE", name, 0) == 0;
    return value && !(is_off_switch && streq(value, "0")) ? value : "unset";
}

static void check_setting(const struct survey *survey, const char *name)
{
    struct poll poll = {0};
    const char *file = NULL;
    for (int rank = 0; rank < (int)survey->world->size; rank++) {
        if (survey->ranks[rank])
            poll_add(&poll, rank, value_of(survey, rank, name));
        file = json_text(json_get(survey->ranks[rank], "settings_files"), name, file);
    }
    bool fatal = name_index(must_agree, name) >= 0;
    char *advice =
        xasprintf("Give %s one value on all hosts.%s%s%s", name,
                  file ? " At least one takes it from " : "", file ? file : "", file ? "." : "");
    /* Something that each host has its own value of is an identity, not a setting gone astray. */
    bool identity = map_count(&poll.factions) >= MAX_OF(survey->world->host_count, 3);
    if (fatal || !identity)
        survey_report_dissent(survey, &poll, name,
                              (struct finding){"config", fatal ? SEVERITY_FAIL : SEVERITY_WARN,
                                               SCOPE_JOB, .advice = advice,
                                               .set_aside = fatal && survey->on_gpus});
    free(advice);
    poll_free(&poll);
}

static void check_settings(const struct survey *survey)
{
    struct map checked = {0};
    for (size_t rank = 0; rank < survey->world->size; rank++) {
        const cJSON *settings = json_get(survey->ranks[rank], "settings"), *setting;
        cJSON_ArrayForEach(setting, settings) {
            const char *name = setting->string;
            if (name && map_count(&checked) < MAX_SETTINGS &&
                !map_put_text(&checked, name, (void *)setting) && !is_free_to_differ(name))
                check_setting(survey, name);
        }
    }
    map_clear(&checked, NULL);
}

void check_software(const struct survey *survey)
{
    for (int rank = 0; rank < (int)survey->world->size; rank++)
        check_loading(survey, rank);
    check_library(survey);
    check_driver(survey);
    check_settings(survey);
}
