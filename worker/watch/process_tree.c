#include "worker/watch/process_tree.h"

#include <dirent.h>
#include <stdlib.h>

enum {
    MAX_FAMILY = 4096,
    MAX_DEPTH = 64,
};

static int compare_entries(const void *a, const void *b)
{
    return ((const struct tree_entry *)a)->pid - ((const struct tree_entry *)b)->pid;
}

const struct tree_entry *process_tree_find(const struct process_tree *tree, pid_t pid)
{
    const struct tree_entry key = {pid};
    return tree->count ? bsearch(&key, tree->at, tree->count, sizeof key, compare_entries) : NULL;
}

static void add_entry(struct process_tree *tree, const struct process_tree *old,
                      const struct dirent *folder)
{
    struct proc_stat stat;
    pid_t pid = (pid_t)strtol(folder->d_name, NULL, 10);
    const struct tree_entry *known = process_tree_find(old, pid);
    struct tree_entry entry = known ? *known : (struct tree_entry){0};
    if (!known || known->inode != folder->d_ino) {
        if (pid <= 0 || !proc_read_stat(pid, &stat))
            return;
        if (!known || known->start != stat.start)
            entry = (struct tree_entry){pid, stat.parent, stat.start};
        entry.inode = folder->d_ino;
    }
    *ARRAY_PUSH(tree->at, tree->count) = entry;
}

static pid_t living_ancestor(const struct process_tree *tree, const struct process_tree *old,
                             const struct tree_entry *entry)
{
    pid_t pid = entry->parent;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        const struct tree_entry *found = process_tree_find(tree, pid);
        if (found && found->start <= entry->start)
            return pid;
        if (!(found = process_tree_find(old, pid)))
            break;
        pid = found->parent;
    }
    return 0;
}

void process_tree_refresh(struct process_tree *tree, int64_t age, int64_t now)
{
    DIR *folder = !tree->count || now - tree->read_at >= age ? opendir("/proc") : NULL;
    if (!folder)
        return;
    struct process_tree old = *tree;
    *tree = (struct process_tree){.read_at = now};
    for (const struct dirent *entry; (entry = readdir(folder));)
        add_entry(tree, &old, entry);
    closedir(folder);
    if (tree->count)
        qsort(tree->at, tree->count, sizeof *tree->at, compare_entries);
    for (size_t i = 0; i < tree->count; i++)
        tree->at[i].parent = living_ancestor(tree, &old, &tree->at[i]);
    process_tree_free(&old);
}

void process_tree_free(struct process_tree *tree)
{
    free(tree->at);
    *tree = (struct process_tree){0};
}

struct tree_entry *process_tree_family(const struct process_tree *tree, pid_t pid, size_t *count)
{
    struct tree_entry *family = NULL;
    const struct tree_entry *root = process_tree_find(tree, pid);
    *count = 0;
    if (root)
        *ARRAY_PUSH(family, *count) = *root;
    for (size_t parent = 0; parent < *count; parent++)
        for (size_t i = 0; i < tree->count && *count < MAX_FAMILY; i++)
            if (tree->at[i].parent == family[parent].pid)
                *ARRAY_PUSH(family, *count) = tree->at[i];
    return family;
}
