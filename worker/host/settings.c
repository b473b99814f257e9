#include "worker/host/settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"

enum {
    MAX_FILE_SIZE = 1 << 20,
    MAX_VALUE_LENGTH = 1024,
    MAX_SETTINGS = 256,
};

/* Plug-ins and site scripts use NCCL's prefix too, so the prefix alone does not make one safe. */
static bool may_be_secret(const char *name, const char *value)
{
    static const char *const words[] = {"TOKEN", "SECRET", "PASS",   "PWD",
                                        "CRED",  "AUTH",   "COOKIE", "PRIVATE"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasestr(name, words[i]))
            return true;
    if (strcasestr(name, "KEY") && !streq(name, "NCCL_IB_PKEY"))
        return true;
    return strstr(value, "://") && strpbrk(value, "@?");
}

/* Takes "NAME=VALUE", unless the name already has one: for NCCL the first source wins. */
static void take(const char *assignment, const char *origin, cJSON *settings, cJSON *origins)
{
    const char *equals = strchr(assignment, '=');
    if (!equals || !starts_with(assignment, "NCCL_") ||
        cJSON_GetArraySize(settings) >= MAX_SETTINGS)
        return;
    char *name = xstrndup(assignment, (size_t)(equals - assignment));
    if (!json_get(settings, name) && !may_be_secret(name, equals + 1)) {
        json_add_textf(settings, name, "%.*s", MAX_VALUE_LENGTH, equals + 1);
        if (origin && origins)
            json_add_text(origins, name, origin);
    }
    free(name);
}

/* Like NCCL, this trims nothing, so a stray space or carriage return shows up as a difference. */
static void take_file(const char *path, cJSON *settings, cJSON *origins)
{
    struct buf text = {0};
    struct error ignored;
    if (file_read(path, MAX_FILE_SIZE, &text, &ignored) == 0)
        for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
            take(line, path, settings, origins);
    buf_free(&text);
}

/* NCCL asks the password database for the home folder, and ignores HOME. */
static char *user_file(void)
{
    const char *chosen = getenv("NCCL_CONF_FILE");
    if (chosen && *chosen)
        return xstrdup(chosen);
    const struct passwd *user = getpwuid(getuid());
    return user ? xasprintf("%s/.nccl.conf", user->pw_dir) : NULL;
}

cJSON *settings_collect(cJSON *origins)
{
    cJSON *settings = json_object();
    for (char **variable = environ; *variable; variable++)
        take(*variable, NULL, settings, origins);
    char *path = user_file();
    if (path)
        take_file(path, settings, origins);
    free(path);
    take_file("/etc/nccl.conf", settings, origins);
    return settings;
}

void settings_export(const char *prefix)
{
    cJSON *settings = settings_collect(NULL), *setting;
    cJSON_ArrayForEach(setting, settings)
        if (starts_with(setting->string, prefix))
            setenv(setting->string, setting->valuestring, false);
    cJSON_Delete(settings);
}
