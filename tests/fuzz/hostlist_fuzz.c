/* Whatever host list is accepted must fold into text that names the same hosts. */
#include "proto/plan/hostlist.h"
#include "proto/util/map.h"
#include "tests/fuzz/fuzz.h"

enum {
    /* Longer lists take long to check, and show nothing new. */
    MAX_CHECKED = 512
};

static void check_round_trip(const struct hostlist *hosts)
{
    char **names = xcalloc(hosts->count, sizeof *names);
    struct map known = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        names[i] = hosts->at[i].name;
        require(!map_put_text(&known, names[i], hosts->at[i].name), "each name comes once");
    }
    struct buf folded = {0};
    struct hostlist again = {0};
    struct error err;
    hostlist_format(&folded, &(struct strings){names, hosts->count});
    require(hostlist_parse(buf_text(&folded), &again, &err) == 0, "a folded list parses");
    require(again.count == hosts->count, "folding keeps the count");
    for (size_t i = 0; i < again.count; i++)
        require(map_get_text(&known, again.at[i].name), "folding keeps the names");
    hostlist_free(&again);
    buf_free(&folded);
    map_clear(&known, NULL);
    free(names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = xstrndup((const char *)data, size);
    struct hostlist hosts = {0};
    struct error err;
    if (hostlist_parse(text, &hosts, &err) == 0 && hosts.count && hosts.count <= MAX_CHECKED)
        check_round_trip(&hosts);
    hostlist_free(&hosts);
    free(text);
    return 0;
}
