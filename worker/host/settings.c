#include "worker/host/settings.h"

#include <pwd.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "worker/host/nccl_conf.h"

enum {
    MAX_FILE_SIZE = 1 << 20,
    MAX_VALUE_LENGTH = 1024,
    MAX_SETTINGS = 256,
    MAX_FAULTS = 32,

    /* Releases of NCCL that changed how it reads its files. */
    OBEYS_CONF_FILE = 22300,
    TRUSTS_HOME = 23000,
    DROPS_CARRIAGE_RETURN = 23000,
    ASSUMED_VERSION = 22900,
};

/* `number` is 0 for the file as a whole. */
static void add_fault(struct nccl_settings *settings, const char *path, int number,
                      const struct conf_line *line)
{
    if (cJSON_GetArraySize(settings->faults) >= MAX_FAULTS)
        return;
    cJSON *fault = json_add_object(settings->faults, NULL);
    json_add_text(fault, "file", path);
    json_add_integer(fault, "line", number);
    json_add_known_text(fault, "name", line->name);
    json_add_known_text(fault, "value", line->value);
    json_add_text(fault, "problem", line->problem);
    json_add_flag(fault, "tolerated", line->tolerated);
}

/* NCCL's plug-ins carry the data through libfabric on EFA and Slingshot, or through UCX. */
static bool concerns_nccl(const char *name)
{
    return starts_with(name, "NCCL_") || starts_with(name, "FI_") ||
           starts_with(name, "OFI_NCCL_") || starts_with(name, "UCX_");
}

/* For NCCL the first source wins. */
static void take(struct nccl_settings *settings, const char *name, const char *value,
                 const char *origin)
{
    if (!concerns_nccl(name) || json_get(settings->values, name))
        return;
    if (cJSON_GetArraySize(settings->values) >= MAX_SETTINGS) {
        if (!settings->overflowed)
            add_fault(
                settings, origin ? origin : "the environment", 0,
                &(struct conf_line){
                    .problem =
                        "has more NCCL settings than the 256 that are recorded and compared"});
        settings->overflowed = true;
        return;
    }
    json_add_text(settings->values, name, value);
    json_add_known_text(settings->origins, name, origin);
}

struct nccl_settings settings_from_environment(void)
{
    struct nccl_settings settings = {json_object(), json_object(), json_array()};
    for (char **variable = environ; *variable; variable++) {
        size_t length = strcspn(*variable, "=");
        char *name = xstrndup(*variable, length);
        if ((*variable)[length])
            take(&settings, name, *variable + length + 1, NULL);
        free(name);
    }
    return settings;
}

static void take_line(struct nccl_settings *settings, const char *path, int number,
                      struct conf_line *line)
{
    bool repeated =
        line->takes_effect && streq(json_text(settings->origins, line->name, NULL), path);
    if (repeated && !streq(json_text(settings->values, line->name, NULL), line->value)) {
        line->problem = "has no effect, because an earlier line sets it and the first wins";
        line->tolerated = false;
    }
    if (line->problem)
        add_fault(settings, path, number, line);
    if (line->takes_effect)
        take(settings, line->name, line->value, path);
}

/* NCCL silently skips a file that it cannot open. */
static void take_file(struct nccl_settings *settings, const char *path, bool named, int version)
{
    struct buf text = {0};
    struct error err;
    const char *problem = NULL;
    if (file_read(path, MAX_FILE_SIZE, &text, &err) < 0) {
        if (named || access(path, F_OK) == 0)
            problem = "cannot be read, or is larger than 1 MiB";
        buf_free(&text);
    } else if (text.length && memchr(text.data, '\0', text.length)) {
        problem = "has NUL bytes, as UTF-16 does, and NCCL reads no line beyond one";
    }
    if (problem)
        add_fault(settings, path, 0, &(struct conf_line){.problem = problem});

    int number = 0;
    for (size_t at = 0, length; at < text.length; at += length + 1) {
        const char *newline = memchr(text.data + at, '\n', text.length - at);
        length = newline ? (size_t)(newline - text.data) - at : text.length - at;
        text.data[at + length] = '\0';
        struct conf_line line = conf_line_read(text.data + at, version >= DROPS_CARRIAGE_RETURN);
        take_line(settings, path, ++number, &line);
        conf_line_free(&line);
    }
    buf_free(&text);
}

static const char *find_home(int version)
{
    if (version >= TRUSTS_HOME)
        return getenv("HOME");
    const struct passwd *user = getpwuid(getuid());
    return user ? user->pw_dir : NULL;
}

void settings_add_files(struct nccl_settings *settings, int version_code)
{
    int version = version_code ? version_code : ASSUMED_VERSION;
    const char *named = getenv("NCCL_CONF_FILE"), *home;
    if (named && *named && version < OBEYS_CONF_FILE)
        add_fault(settings, named, 0,
                  &(struct conf_line){.problem = "has no effect: NCCL_CONF_FILE needs NCCL 2.23"});
    if (named && *named && version >= OBEYS_CONF_FILE) {
        take_file(settings, named, true, version);
    } else if ((home = find_home(version))) {
        char *path = xasprintf("%s/.nccl.conf", home);
        take_file(settings, path, false, version);
        free(path);
    }
    take_file(settings, "/etc/nccl.conf", false, version);
}

void settings_free(struct nccl_settings *settings)
{
    cJSON_Delete(settings->values);
    cJSON_Delete(settings->origins);
    cJSON_Delete(settings->faults);
}

cJSON *settings_collect(void)
{
    struct nccl_settings settings = settings_from_environment();
    settings_add_files(&settings, 0);
    cJSON *values = json_copy(settings.values);
    settings_free(&settings);
    return values;
}

void settings_export(const char *prefix)
{
    cJSON *settings = settings_collect(), *setting;
    cJSON_ArrayForEach(setting, settings)
        if (starts_with(setting->string, prefix))
            setenv(setting->string, setting->valuestring, false);
    cJSON_Delete(settings);
}

/* The hash keeps apart values that differ only in what is left out. */
static void append_cut(struct buf *out, const struct buf *whole)
{
    unsigned char hash[crypto_generichash_BYTES_MIN];
    char digits[2 * sizeof hash + 1];
    crypto_generichash(hash, sizeof hash, (const unsigned char *)whole->data, whole->length, NULL,
                       0);
    buf_printf(out, "[%zu bytes left out; hash %s]", whole->length - MAX_VALUE_LENGTH,
               sodium_bin2hex(digits, sizeof digits, hash, sizeof hash));
}

static void set_masked(cJSON *object, const char *key, const char *name, const char *value,
                       struct mask *mask)
{
    struct buf masked = {0}, printable = {0};
    mask_value(mask, name, value, &masked);
    text_append_printable(&printable, buf_text(&masked), MIN_OF(masked.length, MAX_VALUE_LENGTH));
    if (masked.length > MAX_VALUE_LENGTH)
        append_cut(&printable, &masked);
    json_set(object, key, cJSON_CreateString(buf_text(&printable)));
    buf_free(&masked);
    buf_free(&printable);
}

cJSON *settings_mask_values(const cJSON *values, struct mask *mask)
{
    cJSON *masked = json_object();
    const cJSON *value;
    cJSON_ArrayForEach(value, values)
        if (value->string && cJSON_IsString(value))
            set_masked(masked, value->string, value->string, value->valuestring, mask);
    return masked;
}

cJSON *settings_mask_faults(const cJSON *faults, struct mask *mask)
{
    cJSON *masked = json_array();
    const cJSON *fault;
    cJSON_ArrayForEach(fault, faults) {
        cJSON *copy = json_add(masked, NULL, json_copy(fault));
        const char *value = json_text(fault, "value", NULL);
        if (value)
            set_masked(copy, "value", json_text(fault, "name", ""), value, mask);
    }
    return masked;
}
