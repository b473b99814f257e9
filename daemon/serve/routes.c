#include "daemon/serve/routes.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/report/fleet_page.h"
#include "proto/report/metrics.h"
#include "proto/report/page.h"

#define HTML "text/html; charset=utf-8"
#define NO_SUCH_RUN "there is no such run\n"
#define BAD_HOSTS "that is no host list, or too long a one\n"

enum {
    REFRESH_SECONDS = 3
};

struct route_query {
    const char *run, *host; /* each may be NULL */
    int64_t before;
};

static cJSON *parse(const struct buf *text)
{
    struct error ignored;
    return json_parse(text->data, text->length, &ignored);
}

static void render_page(struct buf *out, const struct buf *status)
{
    cJSON *document = parse(status);
    struct result result = result_from_json(document);
    cJSON *jobs = cJSON_DetachItemFromObjectCaseSensitive(document, "jobs");
    cJSON_Delete(document);
    page_render(
        out, &result,
        &(struct page_options){.jobs = jobs, .refresh_seconds = REFRESH_SECONDS, .served = true});
    cJSON_Delete(jobs);
    result_free(&result);
}

static void render_fleet(struct buf *out, const struct buf *text)
{
    cJSON *document = parse(text);
    struct fleet_status fleet = fleet_status_from_json(document);
    const struct fleet_history history = {json_text(document, "asked", NULL),
                                          json_get(document, "runs"),
                                          json_integer(document, "next", 0)};
    fleet_page_render(out, &fleet, &history);
    fleet_status_free(&fleet);
    cJSON_Delete(document);
}

static void render_run_metrics(struct buf *out, const struct buf *status)
{
    cJSON *document = parse(status);
    struct result result = result_from_json(document);
    cJSON_Delete(document);
    metrics_render(out, &result);
    result_free(&result);
}

static void render_all_metrics(struct buf *out, const struct buf *text)
{
    cJSON *all = parse(text);
    struct result latest = result_from_json(cJSON_GetArrayItem(all, 0));
    struct fleet_status fleet = fleet_status_from_json(cJSON_GetArrayItem(all, 2));
    metrics_render_daemon(out, &latest, cJSON_GetArrayItem(all, 1), &fleet);
    cJSON_Delete(all);
    fleet_status_free(&fleet);
    result_free(&latest);
}

static void render_json(struct buf *out, const struct buf *status)
{
    buf_append(out, status->data, status->length);
    buf_puts(out, "\n");
}

static render_function *gather_page(const struct server_handlers *handlers,
                                    const struct route_query *query, struct buf *out)
{
    return handlers->status(handlers->arg, query->run, out) ? render_page : NULL;
}

static render_function *gather_result(const struct server_handlers *handlers,
                                      const struct route_query *query, struct buf *out)
{
    return handlers->status(handlers->arg, query->run, out) ? render_json : NULL;
}

static render_function *gather_fleet(const struct server_handlers *handlers,
                                     const struct route_query *query, struct buf *out)
{
    int64_t before = query->before > 0 ? query->before : INT64_MAX;
    return handlers->fleet(handlers->arg, query->host, before, out) ? render_fleet : NULL;
}

static render_function *gather_hosts(const struct server_handlers *handlers,
                                     const struct route_query *query, struct buf *out)
{
    return handlers->fleet(handlers->arg, query->host, 0, out) ? render_json : NULL;
}

/* Where no run is named: [the latest, the unfinished jobs, the fleet]. */
static render_function *gather_metrics(const struct server_handlers *handlers,
                                       const struct route_query *query, struct buf *out)
{
    buf_puts(out, query->run ? "" : "[");
    if (!handlers->status(handlers->arg, query->run, out))
        return NULL;
    if (query->run)
        return render_run_metrics;
    buf_puts(out, ",");
    handlers->jobs(handlers->arg, out);
    buf_puts(out, ",");
    handlers->fleet(handlers->arg, NULL, 0, out);
    buf_puts(out, "]");
    return render_all_metrics;
}

static const struct route routes[] = {
    {"/", HTML, NO_SUCH_RUN, gather_page},
    {"/result.json", "application/json", NO_SUCH_RUN, gather_result},
    {"/fleet", HTML, BAD_HOSTS, gather_fleet},
    {"/hosts.json", "application/json", BAD_HOSTS, gather_hosts},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", NO_SUCH_RUN, gather_metrics},
};

const struct route *route_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (streq(path, routes[i].path))
            return &routes[i];
    return NULL;
}

/* In place. A "%" that starts no escape stands for itself, as does one that would end the text. */
static char *percent_decode(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool escape = *from == '%' && isxdigit((unsigned char)from[1]) &&
                      isxdigit((unsigned char)from[2]) && !starts_with(from, "%00");
        char digits[3] = {0};
        memcpy(digits, from + 1, escape ? 2 : 0);
        *to++ = (char)(escape ? strtol(digits, NULL, 16) : *from);
        from += escape ? 2 : 0;
    }
    *to = '\0';
    return text;
}

render_function *route_gather(const struct route *route, const struct server_handlers *handlers,
                              char *query, struct buf *out)
{
    struct route_query fields = {0};
    while (query) {
        char *value = strsep(&query, "&");
        const char *name = strsep(&value, "=");
        if (value && streq(name, "run") && !fields.run)
            fields.run = percent_decode(value);
        else if (value && streq(name, "host") && !fields.host)
            fields.host = percent_decode(value);
        else if (value && streq(name, "before"))
            fields.before = strtoll(value, NULL, 10);
    }
    return route->gather(handlers, &fields, out);
}
