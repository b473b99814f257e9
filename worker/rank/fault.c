#include "worker/rank/fault.h"

#include <limits.h>
#include <stdlib.h>

#include "proto/plan/catalog.h"
#include "proto/plan/collective.h"
#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

/* Indexed by enum fault_kind. */
static const char *const kinds[] = {"corrupt",      "skip",        "mismatch",   "delay",
                                    "crash",        "hang-unless", "slow-start", "wrong-product",
                                    "always-wrong", "bad-word",    "slow-gpu",   NULL};

static const struct fault_option {
    const char *name;
    size_t offset;
    int min;
} options[] = {
    {"rank", offsetof(struct fault, rank), 0},
    {"local", offsetof(struct fault, local), 0},
    {"call", offsetof(struct fault, call), 1},
    {"every", offsetof(struct fault, every), 1},
    {"times", offsetof(struct fault, times), 1},
    {"runs", offsetof(struct fault, runs), 1},
    {"probe"},
    {"with"},
    {NULL},
};

static bool is_setting(const char *text, size_t room)
{
    return text && *text && *text != '=' && strlen(text) < room;
}

static int parse_kind(char *text, struct fault *fault, struct error *err)
{
    const char *name = strsep(&text, "=");
    int kind = name_index(kinds, name);
    if (kind < 0)
        return error_unknown(err, "fault", name, kinds, sizeof *kinds);
    fault->kind = (enum fault_kind)kind;
    if (kind == FAULT_SLOW_START && !text)
        return error_set(err, "give a time, as in slow-start=90s");
    if (kind == FAULT_SLOW_GPU)
        fault->delay = MILLISECONDS(5);
    if (kind == FAULT_DELAY || kind == FAULT_SLOW_START || kind == FAULT_SLOW_GPU)
        return text ? units_parse_duration(text, &fault->delay, err) : 0;
    if (kind != FAULT_HANG_UNLESS)
        return text ? error_set(err, "%s takes no value; its options follow a colon", name) : 0;
    if (!is_setting(text, sizeof fault->workaround))
        return error_set(err, "name a variable, as in hang-unless=NCCL_P2P_DISABLE");
    text_copy(fault->workaround, sizeof fault->workaround, text);
    return 0;
}

static int parse_probe(const char *name, struct fault *fault, struct error *err)
{
    const struct probe_spec *probe = catalog_find(name);
    if (probe) {
        fault->probe = probe->name;
        return 0;
    }
    struct strings names = {0};
    catalog_names(&names);
    error_unknown(err, "probe", name, names.at, sizeof *names.at);
    strings_free(&names);
    return -1;
}

static int parse_option(char *text, struct fault *fault, struct error *err)
{
    const char *name = text_trim(strsep(&text, "="));
    const struct fault_option *option = options;
    while (option->name && !streq(option->name, name))
        option++;
    if (!option->name)
        return error_unknown(err, "option", name, options, sizeof *options);
    if (!text)
        return error_set(err, "%s needs a value", name);
    if (streq(name, "probe"))
        return parse_probe(text, fault, err);
    if (streq(name, "with")) {
        if (!is_setting(text, sizeof fault->condition))
            return error_set(err, "name a variable, as in with=NCCL_PROTO=LL");
        text_copy(fault->condition, sizeof fault->condition, text);
        return 0;
    }
    int64_t value;
    if (units_parse_integer(text, option->min, INT_MAX, &value, err) < 0)
        return error_wrap(err, "%s", name);
    *(int *)((char *)fault + option->offset) = (int)value;
    return 0;
}

int fault_parse(const char *text, struct fault *fault, struct error *err)
{
    *fault = (struct fault){.delay = MILLISECONDS(20),
                            .rank = -1,
                            .local = -1,
                            .every = 1,
                            .times = INT_MAX,
                            .runs = INT_MAX};
    char *copy = xstrdup(text), *rest = copy;
    int status = parse_kind(strsep(&rest, ":"), fault, err);
    while (status == 0 && rest)
        status = parse_option(strsep(&rest, ","), fault, err);
    free(copy);

    /* Unless it is told otherwise, it affects one of the repeats. */
    if (fault->kind == FAULT_WRONG_PRODUCT && fault->every == 1 && fault->times == INT_MAX) {
        fault->call = fault->call ? fault->call : 5;
        fault->times = 1;
    }
    if (!fault->call)
        fault->call = fault->every;
    /* Slowness and hangs usually belong to a whole host, and the other faults to one rank. */
    bool whole_host = fault->kind == FAULT_DELAY || fault->kind == FAULT_HANG_UNLESS ||
                      fault->kind == FAULT_SLOW_START;
    if (!whole_host && fault->rank < 0 && fault->local < 0)
        fault->local = 0;
    return status;
}
