/* An input is an argument of --hosts and then the files a, b and c, with a form feed between them.
 * Whatever is accepted must name each host once, and hold nothing that ssh or a shell could take
 * for more than a name. */
#include <ctype.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "tests/fuzz/fuzz.h"

static const char *const files[] = {"a", "b", "c"};
static char folder[] = "/tmp/hostfile-fuzz-XXXXXX";

static void remove_folder(void)
{
    rmdir(folder);
}

/* The reader must find no file but ours, so no path may be absolute or lead upward. */
static bool stays_in_folder(const char *text)
{
    for (const char *slash = text; (slash = strchr(slash, '/')); slash++) {
        bool within_word = slash > text && isalnum((unsigned char)slash[-1]);
        if (!within_word && (isalnum((unsigned char)slash[1]) || !isascii(slash[1]) ||
                             (slash[1] && strchr("._\r", slash[1]))))
            return false;
    }
    return !strstr(text, "..");
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    require(file && fputs(text ? text : "", file) >= 0 && fclose(file) == 0, "a file is written");
}

static void check_host(const struct hostlist_entry *host, struct host_set *seen)
{
    struct error err;
    require(hostlist_check_name(host->name, &err) == 0, "a name is valid");
    require(!host_set_match(seen, host->name, NULL).host, "each host comes once");
    host_set_add(seen, host->name);
    require(host->slots >= 0 && host->slots <= MAX_RANKS_PER_WORKER, "slots fit a worker");
    require(host->port >= 0 && host->port <= UINT16_MAX, "a port is one");
    if (!host->user)
        return;
    struct buf word = {0};
    text_append_shell_word(&word, host->user);
    require(streq(word.data, host->user) && host->user[0] != '-', "a user is a plain word");
    buf_free(&word);
}

static void load_in_folder(char *text)
{
    const char *argument = strsep(&text, "\f");
    for (size_t i = 0; i < COUNT_OF(files); i++)
        write_file(files[i], strsep(&text, "\f"));
    struct hostlist hosts;
    struct host_set seen = {0};
    struct error err;
    if (hostlist_load(argument, MAX_RANKS_PER_WORKER, &hosts, &err) == 0)
        require(hosts.count > 0 && hosts.count <= HOSTLIST_MAX_HOSTS, "the count is in range");
    for (size_t i = 0; i < hosts.count; i++)
        check_host(&hosts.at[i], &seen);
    host_set_free(&seen, NULL);
    hostlist_free(&hosts);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlink(files[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* libFuzzer's own paths may be relative. */
    static char *home;
    if (!home) {
        require((home = getcwd(NULL, 0)) && mkdtemp(folder), "there is a folder to work in");
        atexit(remove_folder);
    }
    char *text = xstrndup((const char *)data, size);
    if (stays_in_folder(text)) {
        require(chdir(folder) == 0, "the folder is entered");
        load_in_folder(text);
        require(chdir(home) == 0, "the folder is left");
    }
    free(text);
    return 0;
}
