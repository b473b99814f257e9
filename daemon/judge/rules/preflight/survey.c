#include "daemon/judge/rules/preflight/survey.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FACTIONS_DESCRIBED = 6,
    EVIDENCE_SIZE = 4096,
};

void survey_report(const struct survey *survey, int rank, struct finding finding,
                   const char *evidence_format, ...)
{
    char evidence[EVIDENCE_SIZE];
    va_list arguments;
    va_start(arguments, evidence_format);
    vsnprintf(evidence, sizeof evidence, evidence_format, arguments);
    va_end(arguments);

    struct ranks alone = {&rank, 1};
    finding.evidence = evidence;
    if (!finding.accused && rank >= 0)
        finding.accused = &alone;
    findings_add(survey->findings, &finding);
}

const char *survey_setting(const struct survey *survey, int rank, const char *name)
{
    return json_text(json_get(survey->ranks[rank], "settings"), name, NULL);
}

void poll_add(struct poll *poll, int rank, const char *answer)
{
    if (!answer)
        return;
    struct faction *faction = map_get_text(&poll->factions, answer);
    if (!faction) {
        faction = xcalloc(1, sizeof *faction);
        faction->answer = xstrdup(answer);
        map_put_text(&poll->factions, answer, faction);
    }
    ranks_add(&faction->ranks, rank);
}

void poll_column(struct poll *poll, const struct world *world, cJSON *const *rows,
                 const char *column)
{
    for (int rank = 0; rank < (int)world->size; rank++) {
        char number[32];
        const cJSON *value = json_get(rows[rank], column);
        if (cJSON_IsNumber(value))
            snprintf(number, sizeof number, "%g", value->valuedouble);
        poll_add(poll, rank, cJSON_IsNumber(value) ? number : cJSON_GetStringValue(value));
    }
}

const struct faction *poll_close(struct poll *poll, const struct world *world)
{
    const struct faction *largest = NULL;
    size_t most = 0;
    MAP_FOREACH(entry, &poll->factions) {
        struct faction *faction = map_value(entry);
        faction->hosts = world_count_hosts(world, &faction->ranks);
        size_t votes = world->host_count > 1 ? faction->hosts : faction->ranks.count;
        if (votes >= most)
            largest = votes > most ? faction : NULL;
        most = MAX_OF(most, votes);
    }
    return largest;
}

void faction_describe(struct buf *out, const struct world *world, const struct faction *faction)
{
    buf_printf(out, "%s on ", faction->answer);
    name_party(out, world, &faction->ranks);
    if (world->host_count > 1)
        buf_printf(out, " (%zu host%s)", faction->hosts, faction->hosts == 1 ? "" : "s");
}

void poll_describe(struct buf *out, const struct world *world, const struct poll *poll)
{
    size_t described = 0;
    MAP_FOREACH(entry, &poll->factions) {
        if (described == FACTIONS_DESCRIBED) {
            buf_printf(out, "; and %zu more", map_count(&poll->factions) - described);
            return;
        }
        buf_puts(out, described++ ? "; " : "");
        faction_describe(out, world, map_value(entry));
    }
}

static void free_faction(void *arg)
{
    struct faction *faction = arg;
    free((char *)faction->answer);
    ranks_free(&faction->ranks);
    free(faction);
}

void poll_free(struct poll *poll)
{
    map_clear(&poll->factions, free_faction);
}

void survey_report_dissent(const struct survey *survey, struct poll *poll, const char *subject,
                           struct finding finding)
{
    const struct faction *majority = poll_close(poll, survey->world);
    struct buf text = {0};
    if (map_count(&poll->factions) < 2)
        return;
    if (!majority) {
        poll_describe(&text, survey->world, poll);
        survey_report(survey, -1, finding, "%s differs, with no majority: %s", subject, text.data);
        buf_free(&text);
        return;
    }
    MAP_FOREACH(entry, &poll->factions) {
        const struct faction *faction = map_value(entry);
        if (faction == majority)
            continue;
        faction_describe(&text, survey->world, faction);
        buf_puts(&text, ", against ");
        faction_describe(&text, survey->world, majority);
        finding.accused = &faction->ranks;
        survey_report(survey, -1, finding, "%s is %s", subject, text.data);
        buf_free(&text);
    }
}
