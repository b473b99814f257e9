#include "proto/plan/expect.h"

#include "proto/plan/hostlist.h"
#include "proto/util/units.h"

static int add_count(cJSON *request, const char *text, struct error *err)
{
    int64_t ranks;
    if (units_parse_integer(text, 1, INT32_MAX, &ranks, err) < 0)
        return -1;
    json_add_integer(request, "expect", ranks);
    return 0;
}

static int add_hosts(cJSON *request, const char *list, struct error *err)
{
    struct hostlist hosts = {0};
    if (hostlist_load(list, HOSTLIST_ANY_SLOTS, &hosts, err) < 0)
        return -1;
    cJSON *names = json_add_array(request, "expect");
    for (size_t i = 0; i < hosts.count; i++)
        json_add_text(names, NULL, hosts.at[i].name);
    hostlist_free(&hosts);
    return 0;
}

int expect_add(cJSON *request, const char *who, struct error *err)
{
    bool is_count = *who && !who[strspn(who, "+-0123456789")];
    int status = (is_count ? add_count : add_hosts)(request, who, err);
    return status < 0 ? error_wrap(err, "--expect") : 0;
}
