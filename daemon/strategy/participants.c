#include "daemon/strategy/participants.h"

#include <assert.h>
#include <stdlib.h>

enum rank_status {
    RANK_UNTRIED = '.',
    RANK_TESTED = 't',
    RANK_FAILED = 'x',      /* and set aside */
    RANK_LEFT_OUT = 's',    /* set aside untested */
    RANK_SITTING_OUT = 'd', /* for as long as it would cross an avoided link */
};

void participants_init(struct participants *participants, const struct cluster *cluster)
{
    char *status = memset(xcalloc(cluster->size + 1, 1), RANK_UNTRIED, cluster->size);
    *participants = (struct participants){cluster, status};
}

void participants_free(struct participants *participants)
{
    free(participants->status);
    ranks_free(&participants->out_for_step);
    free(participants->avoided_links);
}

bool participants_has(const struct participants *participants, int rank)
{
    assert(rank >= 0 && (size_t)rank < participants->cluster->size);
    char status = participants->status[rank];
    return (status == RANK_UNTRIED || status == RANK_TESTED) &&
           !ranks_contain(&participants->out_for_step, rank);
}

bool participants_has_all(const struct participants *participants, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (!participants_has(participants, ranks->at[i]))
            return false;
    return true;
}

void participants_list(const struct participants *participants, struct ranks *ranks)
{
    for (int rank = 0; rank < (int)participants->cluster->size; rank++)
        if (participants_has(participants, rank))
            ranks_add(ranks, rank);
}

static void set_status(struct participants *participants, const struct ranks *ranks,
                       enum rank_status to)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (participants->status[ranks->at[i]] != RANK_FAILED &&
            participants->status[ranks->at[i]] != RANK_LEFT_OUT)
            participants->status[ranks->at[i]] = (char)to;
}

void participants_mark_tested(struct participants *participants, const struct ranks *ranks)
{
    set_status(participants, ranks, RANK_TESTED);
}

void participants_set_aside(struct participants *participants, const struct ranks *ranks)
{
    set_status(participants, ranks, RANK_FAILED);
}

void participants_leave_out(struct participants *participants, const struct ranks *ranks)
{
    set_status(participants, ranks, RANK_LEFT_OUT);
}

static void avoid_link(struct participants *participants, struct avoided_link link)
{
    const struct part *parts = participants->cluster->parts;
    for (size_t i = 0; i < parts[link.a].ranks.count; i++)
        if (participants_has(participants, parts[link.a].ranks.at[i]))
            set_status(participants, &parts[link.b].ranks, RANK_SITTING_OUT);
}

static void add_avoided_link(struct participants *participants, struct avoided_link link)
{
    *ARRAY_PUSH(participants->avoided_links, participants->avoided_link_count) = link;
    avoid_link(participants, link);
}

/* A ring may use any path, so tasks of everyone must do without one of its ends. */
static void avoid_path(struct participants *participants, const struct ranks *ends)
{
    assert(ends->count >= 2);
    const struct cluster_rank *ranks = participants->cluster->ranks;
    struct avoided_link link = {ranks[ends->at[0]].host, ranks[ends->at[0]].host};
    for (size_t i = 1; i < ends->count && link.a == link.b; i++)
        link.b = ranks[ends->at[i]].host;
    if (link.a != link.b)
        add_avoided_link(participants, link);
    else if (participants_has(participants, ends->at[0]))
        participants_set_aside(participants, ONE_RANK(ends->at[1]));
}

/* A ring takes whole hosts. If every host has a rank behind the fault, as with a rail, the other
 * ranks go on. */
static void leave_out_behind_fabric(struct participants *participants, const struct ranks *behind)
{
    const struct cluster *cluster = participants->cluster;
    struct ranks hosts = {0}, left = {0};
    set_status(participants, behind, RANK_LEFT_OUT);
    cluster_hosts_of(cluster, behind, &hosts);
    participants_list(participants, &left);
    bool others = false;
    for (size_t i = 0; i < left.count; i++)
        others |= !ranks_contain(&hosts, cluster->ranks[left.at[i]].host);
    for (size_t i = 0; others && i < hosts.count; i++)
        set_status(participants, &cluster->parts[hosts.at[i]].ranks, RANK_LEFT_OUT);
    ranks_free(&hosts);
    ranks_free(&left);
}

void participants_work_around(struct participants *participants, const struct finding *finding,
                              const struct ranks *among)
{
    const struct cluster *cluster = participants->cluster;
    if (finding->scope == SCOPE_PATH && !among) {
        avoid_path(participants, &finding->ranks);
        return;
    }
    if (finding->scope == SCOPE_FABRIC && !among) {
        leave_out_behind_fabric(participants, &finding->waiting);
        return;
    }
    bool failed = finding->severity == SEVERITY_FAIL;
    bool whole_hosts = failed && finding->scope == SCOPE_HOST && cluster->host_count > 1;
    for (size_t i = 0; i < finding->ranks.count; i++) {
        int rank = finding->ranks.at[i];
        if (!among || ranks_contain(among, rank))
            set_status(participants,
                       whole_hosts ? &cluster_host_of(cluster, rank)->ranks : ONE_RANK(rank),
                       failed ? RANK_FAILED : RANK_LEFT_OUT);
    }
}

void participants_end_step(struct participants *participants)
{
    ranks_free(&participants->out_for_step);
}

void participants_allow_avoided_links(struct participants *participants)
{
    for (char *status = participants->status; *status; status++)
        if (*status == RANK_SITTING_OUT)
            *status = RANK_TESTED;
}

void participants_avoid_links(struct participants *participants)
{
    for (size_t i = 0; i < participants->avoided_link_count; i++)
        avoid_link(participants, participants->avoided_links[i]);
}

void participants_describe(const struct participants *participants, struct result *result)
{
    const struct cluster *cluster = participants->cluster;
    for (const struct part *host = cluster->parts; host < cluster->parts + cluster->host_count;
         host++) {
        size_t tested = 0;
        for (size_t i = 0; i < host->ranks.count; i++) {
            char status = participants->status[host->ranks.at[i]];
            tested += status != RANK_UNTRIED && status != RANK_LEFT_OUT;
        }
        result->tested_ranks += (int)tested;
        strings_add(tested == host->ranks.count ? &result->tested : &result->untested, host->name);
    }
}

void participants_save(const struct participants *participants, cJSON *saved)
{
    json_add_text(saved, "standing", participants->status);
    cJSON *links = json_add_array(saved, "detours");
    for (size_t i = 0; i < participants->avoided_link_count; i++) {
        cJSON *link = json_add_object(links, NULL);
        json_add_integer(link, "a", participants->avoided_links[i].a);
        json_add_integer(link, "b", participants->avoided_links[i].b);
    }
}

void participants_restore(struct participants *participants, const cJSON *saved)
{
    const struct cluster *cluster = participants->cluster;
    const char *status = json_text(saved, "standing", "");
    if (strlen(status) == cluster->size)
        memcpy(participants->status, status, cluster->size);
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(saved, "detours")) {
        struct avoided_link link = {json_int(item, "a", -1), json_int(item, "b", -1)};
        if ((size_t)link.a < cluster->host_count && (size_t)link.b < cluster->host_count)
            add_avoided_link(participants, link);
    }
}
