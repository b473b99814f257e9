#include "daemon/analysis/vary_advice.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/model/transport.h"
#include "proto/util/units.h"

enum {
    /* From this release NCCL_ALGO can name a collective, and one without an algorithm fails. Before
     * it, NCCL fell back to its ring. */
    STRICT_RELEASE = 22400
};

/* NCCL reads the other tuning variables with strtoll, and never looks at what follows. */
/* clang-format off */
static const char *const text_variables[] = {
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_CTA_POLICY", "NCCL_LAUNCH_MODE", "NCCL_P2P_LEVEL", "NCCL_NET",
    "NCCL_NET_GDR_LEVEL", "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_OOB_NET_IFNAME",
    "NCCL_IB_HCA", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS",
    NULL,
};
/* clang-format on */

static const char *op_of(const struct vary_log *log)
{
    return json_text(log->step->params, "op", "");
}

/* As NCCL_ALGO spells the collective; NULL for one that is made of sends and receives. */
static const char *function_of(const struct vary_log *log)
{
    static const char *const functions[][2] = {
        {"all_reduce", "allreduce"}, {"all_gather", "allgather"},
        {"broadcast", "broadcast"},  {"reduce_scatter", "reducescatter"},
        {"reduce", "reduce"},
    };
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (streq(functions[i][0], op_of(log)))
            return functions[i][1];
    return NULL;
}

static const char *size_text(const struct vary_log *log, size_t size, char text[UNITS_TEXT_SIZE])
{
    return units_format_bytes((int64_t)log->bytes[size], text);
}

static void describe_sizes(struct buf *out, const struct vary_log *log)
{
    char text[UNITS_TEXT_SIZE];
    buf_printf(out, "%s of %s", op_of(log), size_text(log, 0, text));
    if (log->sizes > 1)
        buf_printf(out, " to %s", size_text(log, log->sizes - 1, text));
}

static void describe_change(struct buf *out, struct gain gain)
{
    buf_printf(out, "%.1f%% %s (noise %.1f%%)", fabs(gain_percent(gain)),
               gain.mean < 0 ? "slower" : "faster", gain_noise_percent(gain));
}

static void describe_leader(struct buf *out, const struct vary_log *log)
{
    buf_puts(out, "In the retest, ");
    describe_sizes(out, log);
    buf_printf(out, " with %s was ", log->settings[log->leader].name);
    describe_change(out, vary_gain(log, log->leader, ALL_SIZES));
    buf_puts(out, " than with the default");
    bool first = true;
    for (size_t i = 1; i < log->count; i++) {
        const struct varied_setting *rival = &log->settings[i];
        if (i == log->leader || !(log->outcome == VARY_TIE ? rival->tied : rival->finalist))
            continue;
        if (rival->tied)
            buf_puts(out, first ? ", but could not be told from " : " or ");
        else
            buf_puts(out, first ? ", and also beat " : " and ");
        buf_puts(out, rival->name);
        first = false;
    }
    buf_puts(out, ".");
}

static void describe_mixed(struct buf *out, const struct vary_log *log)
{
    size_t best = DEFAULT_SETTING;
    for (size_t i = 1; i < log->count; i++)
        if (!log->settings[i].failure && vary_is_mixed(log, i) &&
            (!best || vary_gain(log, i, ALL_SIZES).mean > vary_gain(log, best, ALL_SIZES).mean))
            best = i;
    char text[UNITS_TEXT_SIZE];
    int costly = vary_costly_size(log, best);
    buf_printf(out, "%s beat the default at some sizes, but at %s it was ",
               log->settings[best].name, size_text(log, (size_t)costly, text));
    describe_change(out, vary_gain(log, best, costly));
    buf_puts(out, ". A setting applies to every size: keep the default, or compare again at only "
                  "the sizes that your jobs use.");
}

static void describe_no_gain(struct buf *out, const struct vary_log *log)
{
    size_t best = DEFAULT_SETTING;
    for (size_t i = 1; i < log->count; i++)
        if (!log->settings[i].failure &&
            (!best || vary_gain(log, i, ALL_SIZES).mean > vary_gain(log, best, ALL_SIZES).mean))
            best = i;
    buf_printf(out, "No setting was confirmed to beat the default. The best, %s, was ",
               log->settings[best].name);
    describe_change(out, vary_gain(log, best, ALL_SIZES));
    buf_puts(out, ". Keep the default, or take more passes to see a smaller gain.");
}

void vary_conclusion(struct buf *out, const struct vary_log *log)
{
    if (log->outcome == VARY_MIXED)
        describe_mixed(out, log);
    else if (log->outcome == VARY_NO_GAIN)
        describe_no_gain(out, log);
    else
        describe_leader(out, log);
}

/* Only the ring serves every collective, so any other algorithm would make the rest fail. */
static bool needs_function(const struct vary_log *log, const cJSON *variable)
{
    const char *value = variable->valuestring;
    bool allows_ring = (strcasestr(value, "ring") != NULL) != (*value == '^');
    return streq(variable->string, "NCCL_ALGO") && log->nccl_version >= STRICT_RELEASE &&
           function_of(log) && !strchr(value, ':') && !allows_ring;
}

void vary_conf_lines(struct strings *lines, const struct vary_log *log)
{
    const cJSON *variable;
    if (log->outcome != VARY_WINNER)
        return;
    cJSON_ArrayForEach(variable, log->settings[log->leader].env) {
        if (needs_function(log, variable))
            strings_addf(lines, "%s=%s:%s", variable->string, function_of(log),
                         variable->valuestring);
        else
            strings_addf(lines, "%s=%s", variable->string, variable->valuestring);
    }
}

static void take_note(struct strings *notes, struct buf *note)
{
    strings_add(notes, buf_text(note));
    buf_free(note);
}

static void note_possible_loss(struct strings *notes, const struct vary_log *log, size_t setting)
{
    int worst = 0;
    for (int size = 1; size < (int)log->sizes; size++)
        if (vary_gain(log, setting, size).mean < vary_gain(log, setting, worst).mean)
            worst = size;
    if (!gain_may_be_loss(vary_gain(log, setting, worst)))
        return;
    char text[UNITS_TEXT_SIZE];
    struct buf note = {0};
    buf_printf(&note, "At its worst size, %s, %s was ", size_text(log, (size_t)worst, text),
               log->settings[setting].name);
    describe_change(&note, vary_gain(log, setting, worst));
    buf_puts(&note, " than the default.");
    take_note(notes, &note);
}

static void note_limits(struct strings *notes, const struct vary_log *log)
{
    const cJSON *variable;
    struct buf note = {0};
    for (size_t i = 1; i < log->count; i++)
        if (i == log->leader || log->settings[i].tied)
            note_possible_loss(notes, log, i);
    cJSON_ArrayForEach(variable, log->settings[log->leader].env) {
        if (needs_function(log, variable))
            strings_addf(notes,
                         "Set NCCL_ALGO=%s:%s, for this collective alone: as plain NCCL_ALGO=%s, "
                         "NCCL fails every call that lacks that algorithm.",
                         function_of(log), variable->valuestring, variable->valuestring);
        if (!starts_with(variable->string, "NCCL_"))
            strings_addf(notes, "CUDA reads %s before NCCL starts, so set it in the environment.",
                         variable->string);
    }
    buf_puts(&note, "Only ");
    describe_sizes(&note, log);
    buf_printf(&note, " in %s was timed, on these ranks", json_text(log->step->params, "type", ""));
    cJSON *fixed = step_whole_env(log->step, log->step->env);
    const char *lead = " and with";
    cJSON_ArrayForEach(variable, fixed) {
        if (json_get(log->settings[log->leader].env, variable->string))
            continue;
        buf_printf(&note, "%s %s=%s", lead, variable->string, variable->valuestring);
        lead = "";
    }
    cJSON_Delete(fixed);
    buf_printf(&note, ". %s applies to every size, collective and job, so time a real job too.",
               log->outcome == VARY_WINNER ? "nccl.conf" : "A setting");
    if (log->outcome == VARY_WINNER)
        buf_puts(&note, " A variable in a job's environment overrides the file.");
    take_note(notes, &note);
}

static bool may_have_used_rdma(const struct vary_log *log)
{
    for (size_t i = 0; i < log->transports.count; i++)
        for (const char *at = log->transports.at[i]; (at = strstr(at, "NET/")); at++)
            if (!starts_with(at, TRANSPORT_SOCKETS))
                return true;
    return log->transports.count == 0;
}

static void note_ignored(struct strings *notes, const struct vary_log *log, const cJSON *variable)
{
    const char *name = variable->string;
    bool chooses_algorithm = streq(name, "NCCL_ALGO") || streq(name, "NCCL_PROTO");
    if (streq(name, "NCCL_ALGO") && !function_of(log))
        strings_addf(notes, "NCCL ignores NCCL_ALGO in %s, which only sends and receives.",
                     op_of(log));
    else if (chooses_algorithm && log->nccl_version > 0 && log->nccl_version < STRICT_RELEASE)
        strings_addf(notes,
                     "Before release 2.24, NCCL passes over a value of %s that it does not know or "
                     "cannot use, and may run its ring instead.",
                     name);
    if (starts_with(name, "NCCL_IB_") && !may_have_used_rdma(log))
        strings_addf(notes, "%s had no effect, as no trial used RDMA.", name);

    const cJSON *value;
    cJSON_ArrayForEach(value, variable) {
        char *rest;
        long long number = strtoll(value->valuestring, &rest, 0);
        if (*rest && name_index(text_variables, name) < 0)
            strings_addf(notes, "%s takes a plain integer, so %s is read as %lld.", name,
                         value->valuestring, number);
    }
}

void vary_notes(struct strings *notes, const struct vary_log *log)
{
    const cJSON *variable;
    if (log->leader != DEFAULT_SETTING)
        note_limits(notes, log);
    if (!log->on_gpus)
        strings_add(notes, "These ranks do not use NCCL, and heed only NCCL_SOCKET_IFNAME and "
                           "NCCL_SOCKET_FAMILY.");
    cJSON_ArrayForEach(variable, json_get(log->step->params, "variables"))
        note_ignored(notes, log, variable);
}
