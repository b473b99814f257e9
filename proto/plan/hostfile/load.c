/* Follows the items of a list into the files that they name, and expands the rest. */
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/plan/hostfile/collect.h"
#include "proto/plan/hostfile/internal.h"
#include "proto/util/file.h"
#include "proto/util/log.h"

enum {
    MOST_BYTES = 16 << 20, /* of all the files together */
    MOST_FILES = 4096,
    MOST_DEPTH = 16,
};

/* Repeats count toward each limit, so that they cannot cost unbounded time. */
struct host_loader {
    struct strings paths; /* of the files read */
    size_t bytes, names;
    struct strings *notices;
    struct error *err;
};

/* A text being read. */
struct host_source {
    const char *path;                 /* NULL on the command line */
    const struct host_source *parent; /* which named it */
    struct stat file;
    int depth;
};

static int load_text(struct host_loader *loader, const struct host_source *source, const char *text,
                     struct host_collection *collection);

/* As in pdsh: beside the file that the command line named, unless it starts with /, ./ or ../ */
static char *resolve(const struct host_source *source, const char *path)
{
    while (source->depth > 1)
        source = source->parent;
    const char *slash = source->path ? strrchr(source->path, '/') : NULL;
    if (!slash || path[0] == '/' || starts_with(path, "./") || starts_with(path, "../"))
        return xstrdup(path);
    return xasprintf("%.*s/%s", (int)(slash - source->path), source->path, path);
}

static int check_file(const struct host_loader *loader, struct host_source *source)
{
    if (stat(source->path, &source->file) < 0)
        return error_errno(loader->err, "cannot read %s", source->path);
    /* The command line may name a pipe, but a file must not make us wait on one. */
    if (source->depth > 1 && !S_ISREG(source->file.st_mode))
        return error_set(loader->err, "%s is not a regular file", source->path);
    for (const struct host_source *above = source->parent; above->path; above = above->parent)
        if (above->file.st_dev == source->file.st_dev && above->file.st_ino == source->file.st_ino)
            return error_set(loader->err, "%s includes itself", source->path);
    if (source->depth > MOST_DEPTH)
        return error_set(loader->err, "files include each other more than %d deep", MOST_DEPTH);
    if (loader->paths.count > MOST_FILES)
        return error_set(loader->err, "more than %d files are included", MOST_FILES);
    return 0;
}

static int load_file(struct host_loader *loader, const struct host_source *parent, const char *name,
                     struct host_collection *collection)
{
    char *path = resolve(parent, name);
    strings_add(&loader->paths, path);
    free(path);
    struct host_source source = {loader->paths.at[loader->paths.count - 1], parent,
                                 .depth = parent->depth + 1};
    struct buf text = {0};
    int status = check_file(loader, &source);
    if (status == 0)
        status = file_read_text(source.path, MOST_BYTES, &text, loader->err);
    if (status == 0 && (loader->bytes += text.length) > MOST_BYTES)
        status = error_set(loader->err, "the host files hold more than %d bytes", MOST_BYTES);
    if (status == 0)
        status = load_text(loader, &source, buf_text(&text), collection);
    buf_free(&text);
    return status;
}

/* The file's own exclusions apply to it alone. */
static int exclude_file(struct host_loader *loader, const struct host_source *parent,
                        const struct host_item *item, struct host_collection *collection)
{
    struct host_collection own = {0};
    struct hostlist hosts = {0};
    int status = load_file(loader, parent, item->entry.name, &own);
    if (status == 0)
        status = host_collection_finish(&own, UINT16_MAX, &hosts, loader->notices, loader->err);
    const struct host_place place = {parent->path, item->line};
    for (size_t i = 0; status == 0 && i < hosts.count; i++)
        status = host_collection_add(collection, &hosts.at[i], true, &place, loader->err);
    hostlist_free(&hosts);
    host_collection_free(&own);
    return status;
}

static int load_item(struct host_loader *loader, const struct host_source *source,
                     const struct host_item *item, struct host_collection *collection)
{
    if (item->kind == ITEM_FILE)
        return item->excluded ? exclude_file(loader, source, item, collection)
                              : load_file(loader, source, item->entry.name, collection);
    const struct host_place place = {source->path, item->line};
    struct strings names = {0};
    int status = hostlist_expand(item->entry.name, &names, loader->err);
    if (status == 0 && (loader->names += names.count) > MOST_HOST_ITEMS)
        status = error_set(loader->err, "more than %d names, with their repeats", MOST_HOST_ITEMS);
    struct hostlist_entry entry = item->entry;
    for (size_t i = 0; status == 0 && i < names.count; i++) {
        entry.name = names.at[i];
        status = host_collection_add(collection, &entry, item->excluded, &place, loader->err);
    }
    strings_free(&names);
    return status;
}

static int load_text(struct host_loader *loader, const struct host_source *source, const char *text,
                     struct host_collection *collection)
{
    struct host_parser parser = {.in_file = source->path || strchr(text, '\n'), .err = loader->err};
    int status = hostfile_parse(&parser, text);
    for (size_t i = 0; status == 0 && i < parser.count; i++) {
        parser.line = parser.items[i].line;
        status = load_item(loader, source, &parser.items[i], collection);
    }
    if (status < 0)
        host_place_blame(&(struct host_place){source->path, parser.line}, loader->err);
    else if (parser.notice.length)
        strings_addf(loader->notices, "%s: not read as hosts: %s",
                     source->path ? source->path : "the host list", buf_text(&parser.notice));
    hostfile_parser_free(&parser);
    return status;
}

/* A path may hold commas and blanks, so @ takes the whole argument if that is a file. */
static bool names_one_file(const char *argument)
{
    struct stat file;
    return (argument[0] == '@' || argument[0] == '^') && stat(argument + 1, &file) == 0;
}

static int load(const char *argument, int most_slots, struct hostlist *hosts,
                struct strings *notices, struct error *err)
{
    struct host_loader loader = {.notices = notices, .err = err};
    const struct host_source command_line = {0};
    struct host_collection collection = {0};
    int status = names_one_file(argument)
                     ? load_file(&loader, &command_line, argument + 1, &collection)
                     : load_text(&loader, &command_line, argument, &collection);
    if (status == 0)
        status = host_collection_finish(&collection, most_slots, hosts, notices, err);
    if (status == 0 && hosts->count == 0) {
        error_set(err, map_count(&collection.listed.names) ? "every host is excluded"
                                                           : "no host is named");
        status = host_place_blame(&(struct host_place){loader.paths.at ? loader.paths.at[0] : NULL},
                                  err);
    }
    host_collection_free(&collection);
    strings_free(&loader.paths);
    return status;
}

/* A file may also just be named after its host, as a log is. So it must look like a list of other
 * hosts, by its name or by what it holds. */
static bool lacks_at_sign(const char *argument)
{
    static const char *const list_names[] = {"*/*",    "*.txt",  "*.[ct]sv",  "*.lst", "*.list",
                                             "*hosts", "*nodes", "*machines", "*file", "*list"};
    struct stat file;
    if (strchr("@^", argument[0]) || stat(argument, &file) < 0)
        return false;
    for (size_t i = 0; !S_ISDIR(file.st_mode) && i < COUNT_OF(list_names); i++)
        if (fnmatch(list_names[i], argument, FNM_CASEFOLD) == 0)
            return true;
    char *as_file = xasprintf("@%s", argument);
    struct hostlist hosts = {0};
    struct strings notices = {0};
    struct error ignored;
    bool lists_others = S_ISREG(file.st_mode) &&
                        load(as_file, UINT16_MAX, &hosts, &notices, &ignored) == 0 &&
                        cell_is(hosts.at[hosts.count - 1].name, CELL_SURE_HOST);
    struct host_set listed = {0};
    for (size_t i = 0; i < hosts.count; i++)
        host_set_add(&listed, hosts.at[i].name);
    lists_others = lists_others && !host_set_match(&listed, argument, NULL).host;
    host_set_free(&listed, NULL);
    hostlist_free(&hosts);
    strings_free(&notices);
    free(as_file);
    return lists_others;
}

int hostlist_load(const char *argument, int most_slots, struct hostlist *hosts, struct error *err)
{
    *hosts = (struct hostlist){0};
    if (!lacks_at_sign(argument)) {
        struct strings notices = {0};
        int status = load(argument, most_slots, hosts, &notices, err);
        for (size_t i = 0; i < notices.count; i++)
            log_warn("%s", notices.at[i]);
        strings_free(&notices);
        return status;
    }
    if (strchr(argument, '/'))
        return error_set(err, "%s is a file: write @%s for the hosts in it", argument, argument);
    return error_set(
        err, "%s is a file: write @%s for the hosts in it, or \"%s,\" for a host of that name",
        argument, argument, argument);
}
