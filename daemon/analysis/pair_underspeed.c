/* Holds the normal speed of pairs against what their hardware should reach. */
#include <math.h>

#include "daemon/analysis/pair_evidence.h"
#include "daemon/analysis/underspeed.h"

/* The fastest pair that no uplink held back: if even that is far too slow, all are. */
static const struct timing *find_fastest(const struct pair_table *table)
{
    const struct timing *fastest = NULL;
    PAIR_LOG_FOREACH_TIMING(timing, &table->record)
        if (timing->link != LINK_UPLINKS && (!fastest || timing->speed > fastest->speed))
            fastest = timing;
    return fastest;
}

static bool report_table(const struct pair_table *table, const struct transport_log *transports,
                         const cJSON *env, struct findings *findings)
{
    const struct timing *fastest = find_fastest(table);
    if (!fastest)
        return false;
    struct ranks ranks = {0};
    ranks_add_all(&ranks, &table->units[table->record.paths[fastest->path].a]);
    ranks_add_all(&ranks, &table->units[table->record.paths[fastest->path].b]);
    struct ring_speed speed = {"the fastest pair",  &ranks, table->bytes,
                               exp(fastest->speed), env,    .by_nics = table->rail != NO_RAIL};
    /* A whole host's other NICs may be on other leaves. */
    speed.inside_leaf = table->record.wired && ranks.count == 2;
    for (size_t i = 0; i < ranks.count; i++)
        speed.by_tcp |= transport_log_uses_tcp(transports, ranks.at[i]);
    bool judged = underspeed_report(&speed, findings);
    ranks_free(&ranks);
    return judged;
}

bool pair_underspeed_report(const struct pair_evidence *evidence,
                            const struct transport_log *transports, const cJSON *env,
                            struct findings *findings)
{
    if (!evidence->timed)
        return false;
    const struct pair_table *best = NULL;
    for (const struct pair_table *rail = evidence->rails;
         rail < evidence->rails + evidence->rail_count; rail++)
        best = !best || rail->fit.level.normal > best->fit.level.normal ? rail : best;
    if (best)
        report_table(best, transports, env, findings);
    return report_table(&evidence->whole, transports, env, findings);
}
