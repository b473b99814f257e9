#include "tools/pgctl/lookup/cache_link.h"

#include <libgen.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"

#define LINKS_RUNNING "running"

enum {
    DIGEST_TEXT_SIZE = 2 * crypto_generichash_BYTES_MIN + 1
};

/* NULL if there is no cache. */
static char *kind_path(const char *kind)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache == '/')
        return xasprintf("%s/pgstore/%s", cache, kind);
    return home && *home == '/' ? xasprintf("%s/.cache/pgstore/%s", home, kind) : NULL;
}

static const char *digest_of(const char *key, char text[DIGEST_TEXT_SIZE])
{
    unsigned char digest[crypto_generichash_BYTES_MIN];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)key, strlen(key), NULL, 0);
    return sodium_bin2hex(text, DIGEST_TEXT_SIZE, digest, sizeof digest);
}

static char *link_path(const char *kind, const char *prefix, const char *key)
{
    char *folder = kind_path(kind), digest[DIGEST_TEXT_SIZE];
    char *path = folder ? xasprintf("%s/%s%s", folder, prefix, digest_of(key, digest)) : NULL;
    free(folder);
    return path;
}

/* Frees `link`, which may be NULL. */
static int replace_link(char *link, const char *folder, struct error *err)
{
    char *parent = text_dup(link);
    char *target = folder ? realpath(folder, NULL) : NULL;
    int status = 0;
    if (link)
        unlink(link);
    if (link && target && file_make_folders(dirname(parent), 0700, err) == 0 &&
        symlink(target, link) < 0)
        status = error_errno(err, "cannot make %s", link);
    free(link);
    free(target);
    free(parent);
    return status;
}

int cache_link_set(const char *kind, const char *key, const char *folder, struct error *err)
{
    return replace_link(link_path(kind, "", key), folder, err);
}

char *cache_link_follow(const char *kind, const char *key)
{
    char *link = link_path(kind, "", key), *folder = link ? realpath(link, NULL) : NULL;
    free(link);
    return folder;
}

static void list_links(const char *kind, const char *prefix, struct strings *links)
{
    char *folder = kind_path(kind);
    struct strings names = {0};
    struct error none;
    if (folder)
        file_list(folder, &names, &none);
    for (size_t i = 0; i < names.count; i++)
        if (starts_with(names.at[i], prefix))
            strings_addf(links, "%s/%s", folder, names.at[i]);
    strings_free(&names);
    free(folder);
}

struct dated_link {
    const char *path;
    time_t made;
};

static int compare_newest_first(const void *left, const void *right)
{
    const struct dated_link *a = left, *b = right;
    return (a->made < b->made) - (a->made > b->made);
}

void cache_link_trim(const char *kind, size_t keep)
{
    struct strings links = {0};
    list_links(kind, "", &links);
    struct dated_link *dated = xcalloc(links.count + 1, sizeof *dated);
    for (size_t i = 0; i < links.count; i++) {
        struct stat info;
        dated[i] = (struct dated_link){links.at[i], lstat(links.at[i], &info) ? 0 : info.st_mtime};
    }
    qsort(dated, links.count, sizeof *dated, compare_newest_first);
    for (size_t i = keep; i < links.count; i++)
        unlink(dated[i].path);
    free(dated);
    strings_free(&links);
}

/* Machines may share a home, and to one of them another's links lead nowhere. */
static const char *machine_prefix(char text[DIGEST_TEXT_SIZE])
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return digest_of(host, text);
}

void cache_link_add_running(const char *state)
{
    char prefix[DIGEST_TEXT_SIZE];
    struct error ignored;
    replace_link(link_path(LINKS_RUNNING, machine_prefix(prefix), state), state, &ignored);
}

void cache_link_list_running(struct strings *states)
{
    char prefix[DIGEST_TEXT_SIZE];
    struct strings links = {0};
    list_links(LINKS_RUNNING, machine_prefix(prefix), &links);
    for (size_t i = 0; i < links.count; i++) {
        char *state = realpath(links.at[i], NULL);
        if (state)
            strings_add(states, state);
        else
            unlink(links.at[i]);
        free(state);
    }
    strings_free(&links);
}
