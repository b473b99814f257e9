#include "tools/pgctl/lookup/cache_link.h"

#include <libgen.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"

/* NULL if there is no cache. */
static char *link_path(const char *kind, const char *key)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache == '/';
    if (!has_cache && !(home && *home == '/'))
        return NULL;
    unsigned char digest[crypto_generichash_BYTES_MIN];
    char name[2 * sizeof digest + 1];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)key, strlen(key), NULL, 0);
    return xasprintf("%s%s/pgstore/%s/%s", has_cache ? cache : home, has_cache ? "" : "/.cache",
                     kind, sodium_bin2hex(name, sizeof name, digest, sizeof digest));
}

int cache_link_set(const char *kind, const char *key, const char *folder, struct error *err)
{
    char *link = link_path(kind, key), *parent = text_dup(link);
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

char *cache_link_follow(const char *kind, const char *key)
{
    char *link = link_path(kind, key), *folder = link ? realpath(link, NULL) : NULL;
    free(link);
    return folder;
}
