/* The libraries and settings that all of a job's processes must agree on. These are
 * mostly the user's own doing, so they are of scope job and drain no host. */
#include <fnmatch.h>
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"

enum {
    MAX_SETTINGS = 256
};

/* They name a host's own devices and files, or only concern logging and building. */
static const char *const may_differ[] = {
    "NCCL_HOSTID",
    "NCCL_DEBUG*",
    "FI_LOG_*",
    "*_IFNAME",
    "*_IFACE",
    "*_DEVICE_NAME",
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

/* Ranks that disagree on one of these choose differently and wait for each other, or
 * cannot talk. */
static const char *const must_agree[] = {
    "NCCL_ALGO", "NCCL_PROTO",      "NCCL_BUFFSIZE",      "NCCL_LL_BUFFSIZE", "NCCL_LL128_BUFFSIZE",
    "NCCL_NET",  "NCCL_IB_DISABLE", "NCCL_SOCKET_FAMILY", "FI_PROVIDER",      NULL,
};

static void check_loading(struct facts *facts, int rank)
{
    const char *error = json_text(facts->ranks[rank], "load_error", NULL);
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "nccl_missing",
         .advice =
             "Install NCCL there, activate the environment that has it, or name it with --nccl."},
        .set_aside = facts->on_gpus};
    if (error)
        facts_report(facts, rank, report, "%s", error);
}

/* One version may rightly be installed in several places, so the path only labels the answer. */
static void check_library(struct facts *facts)
{
    struct vote versions = {0}, labelled = {0};
    vote_column(&versions, facts->cluster, facts->ranks, "nccl_version");
    MAP_FOREACH(entry, &versions.answers) {
        const struct answer *answer = map_value(entry);
        char *label = xasprintf("%s (%s)", answer->text,
                                json_text(facts->ranks[answer->ranks.at[0]], "nccl_path", "?"));
        for (size_t i = 0; i < answer->ranks.count; i++)
            vote_add(&labelled, answer->ranks.at[i], label);
        free(label);
    }
    facts_report_dissent(
        facts, &labelled, "NCCL",
        (struct fault_report){{FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "nccl_version",
                               .advice =
                                   "All ranks must load one version of NCCL. Look at "
                                   "LD_LIBRARY_PATH and the active environment there, or name the "
                                   "library with --nccl."},
                              .set_aside = facts->on_gpus});
    vote_free(&labelled);
    vote_free(&versions);
}

static void check_driver(struct facts *facts)
{
    struct vote vote = {0};
    vote_column(&vote, facts->cluster, facts->ranks, "driver");
    facts_report_dissent(
        facts, &vote, "the NVIDIA driver",
        (struct fault_report){{FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, .cause = "driver",
                               .advice = "Install one driver version on all hosts."}});
    vote_free(&vote);
}

static bool is_free_to_differ(const char *name)
{
    for (const char *const *pattern = may_differ; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static const char *value_of(struct facts *facts, int rank, const char *name)
{
    const char *value = facts_setting(facts, rank, name);
    bool is_off_switch = fnmatch("*_DISABLE", name, 0) == 0;
    return value && !(is_off_switch && streq(value, "0")) ? value : "unset";
}

static void check_setting(struct facts *facts, const char *name)
{
    struct vote vote = {0};
    const char *file = NULL;
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        if (facts->ranks[rank])
            vote_add(&vote, rank, value_of(facts, rank, name));
        file = json_text(json_get(facts->ranks[rank], "settings_files"), name, file);
    }
    bool fatal = name_index(must_agree, name) >= 0;
    char *advice =
        xasprintf("Give %s one value on all hosts.%s%s%s", name,
                  file ? " At least one takes it from " : "", file ? file : "", file ? "." : "");
    /* Something that each host has its own value of is an identity, not a setting gone astray. */
    bool identity = map_count(&vote.answers) >= MAX_OF(facts->cluster->host_count, 3);
    if (fatal || !identity)
        facts_report_dissent(
            facts, &vote, name,
            (struct fault_report){{FINDING_CONFIG, fatal ? SEVERITY_FAIL : SEVERITY_WARN, SCOPE_JOB,
                                   .cause = "setting", .advice = advice},
                                  .set_aside = fatal && facts->on_gpus});
    free(advice);
    vote_free(&vote);
}

static void check_settings(struct facts *facts)
{
    struct map checked = {0};
    for (size_t rank = 0; rank < facts->cluster->size; rank++) {
        const cJSON *settings = json_get(facts->ranks[rank], "settings"), *setting;
        cJSON_ArrayForEach(setting, settings) {
            const char *name = setting->string;
            if (name && map_count(&checked) < MAX_SETTINGS &&
                !map_put_text(&checked, name, (void *)setting) && !is_free_to_differ(name))
                check_setting(facts, name);
        }
    }
    map_clear(&checked, NULL);
}

void check_software(struct facts *facts)
{
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        check_loading(facts, rank);
    check_library(facts);
    check_driver(facts);
    check_settings(facts);
}
