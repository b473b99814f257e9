/* What changes in the fleet when an operator clears or forgets hosts. */
#include <stdlib.h>

#include "daemon/fleet/state.h"

/* A fault without parts goes by the run that last found it. */
static bool names_part(const struct open_fault *fault, const char *name)
{
    if (fault->finding.part_count == 0 || fault->finding.scope == SCOPE_JOB)
        return streq(fault->run, name);
    for (size_t i = 0; i < fault->finding.part_count; i++) {
        const struct part_name *part = &fault->finding.parts[i];
        char *with_kind = xasprintf("%s%s", part_kind_names[part->kind], part->name);
        bool named = part->kind >= PART_RAIL && (streq(part->name, name) || streq(with_kind, name));
        free(with_kind);
        if (named)
            return true;
    }
    return false;
}

static bool is_shared_part(const struct fleet *fleet, const char *name)
{
    for (size_t i = 0; i < fleet->shared.count; i++)
        if (names_part(&fleet->shared.at[i], name))
            return true;
    return false;
}

static int check_names(const struct fleet *fleet, const struct hostlist *names, struct error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->at[i].name;
        if (fleet_find_host(fleet, name) || is_shared_part(fleet, name))
            continue;
        struct host_match match = host_set_match(&fleet->names, name, NULL);
        if (match.fits[1])
            return host_match_explain(&match, err);
        return error_set(
            err, "the fleet has no host %s, so nothing was changed; `pgctl hosts` lists them",
            name);
    }
    return 0;
}

/* A path goes with either end; a fault of the fabric with its part, or with all the hosts behind
 * it. Adds to `closed` the name that it goes with. */
static bool is_meant(const struct fleet *fleet, const struct open_fault *fault,
                     const struct hostlist *names, const struct host_set *hosts, struct map *closed)
{
    const struct finding *finding = &fault->finding;
    for (size_t i = 0; i < names->count; i++) {
        if (names_part(fault, names->at[i].name)) {
            map_put_text(closed, names->at[i].name, closed);
            return true;
        }
    }
    const struct strings *involved = finding_involved_hosts(finding);
    struct strings named = {0};
    for (size_t i = 0; i < involved->count; i++) {
        const struct fleet_host *host = fleet_find_host(fleet, involved->at[i]);
        if (host && host_set_match(hosts, host->name, NULL).host)
            strings_add(&named, host->name);
    }
    bool meant = named.count >= (finding_is_of_one_path(finding) ? 1 : involved->count);
    for (size_t i = 0; meant && i < named.count; i++)
        map_put_text(closed, named.at[i], closed);
    strings_free(&named);
    return meant;
}

static bool has_faults(const struct fleet_host *host)
{
    for (size_t i = 0; i < host->faults.count; i++)
        if (open_fault_counts(&host->faults.at[i]))
            return true;
    return trends_worst_drift(&host->trends) != NULL;
}

static void clear_host(struct fleet_host *host, const struct clearance *word)
{
    open_faults_free(&host->faults);
    trends_forget_drifting(&host->trends);
    clearance_free(&host->cleared);
    host->cleared =
        (struct clearance){text_dup(word->time), text_dup(word->user), text_dup(word->reason)};
    text_replace(&host->changed, word->time);
    host->passed = false;
    host->unsaved = true;
}

int fleet_clear(struct fleet *fleet, const struct hostlist *names, const struct clearance *word,
                bool forget, struct strings *closed, struct error *err)
{
    if (check_names(fleet, names, err) < 0)
        return -1;
    struct host_set hosts = {0};
    for (size_t i = 0; i < names->count; i++) {
        struct fleet_host *host = fleet_find_host(fleet, names->at[i].name);
        if (host)
            host_set_add(&hosts, host->name)->value = host;
    }
    struct map changed = {0};
    for (size_t i = fleet->shared.count; i-- > 0;) {
        if (is_meant(fleet, &fleet->shared.at[i], names, &hosts, &changed)) {
            open_faults_remove(&fleet->shared, i);
            fleet->shared_unsaved = true;
        }
    }
    MAP_FOREACH(entry, &hosts.names) {
        struct fleet_host *host = ((struct host_name *)map_value(entry))->value;
        if (forget || has_faults(host))
            map_put_text(&changed, host->name, &changed);
        if (forget)
            fleet_remove_host(fleet, host);
        else if (map_get_text(&changed, host->name))
            clear_host(host, word);
    }
    MAP_FOREACH(entry, &changed)
        strings_add(closed, map_key(entry, NULL));
    map_clear(&changed, NULL);
    host_set_free(&hosts, NULL);
    return 0;
}
