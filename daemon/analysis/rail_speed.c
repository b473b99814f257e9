/* A rail's normal speed is held against the median of the other rails', for each kind of unit. The
 * least deficit counts, and is confirmed as a unit's is, with the rails as the candidates. */
#include "daemon/analysis/rail_speed.h"

#include <math.h>

#include "proto/util/stats.h"

/* Rails differ more than hosts do, by design: some GPUs are further from their interface. */
static const double LEAST_RAIL_DEFICIT = 0.15;
/* A rail's ranks only ever meet each other, and may all have settled on the busiest core. */
static const double LEAST_NOISY_RAIL_DEFICIT = 1.2;

/* What the other rails reach with units like most of this one's. */
static struct speed_level other_rails(const struct pair_evidence *evidence,
                                      const struct pair_table *rail, const struct unit *like)
{
    struct samples speeds = {0};
    struct speed_level peers = {.noisy = rail->record.noisy};
    double squares = 0;
    for (const struct pair_table *other = evidence->rails;
         other < evidence->rails + evidence->rail_count; other++) {
        if (other == rail || (size_t)like->likeness * LINK_KIND_COUNT >= other->fit.class_count)
            continue;
        const struct speed_level level = speed_fit_level_of(&other->fit, like);
        if (level.count == 0)
            continue;
        samples_add(&speeds, level.normal);
        squares += level.noise * level.noise * level.freedom;
        peers.freedom += level.freedom;
        peers.count = MAX_OF(peers.count, level.count);
    }
    peers.normal = samples_median(&speeds);
    peers.noise = sqrt(squares / MAX_OF(peers.freedom, 1));
    samples_free(&speeds);
    return peers;
}

/* A rail is as fast as its fastest kind of unit shows it to be. */
struct rail_speed rail_speed_weigh(const struct pair_evidence *evidence,
                                   const struct pair_table *rail)
{
    struct rail_speed speed = {HEALTH_CLEAR, .deficit = INFINITY};
    for (int likeness = 0; (size_t)likeness * LINK_KIND_COUNT < rail->fit.class_count; likeness++) {
        const struct unit like = {.likeness = likeness};
        const struct speed_level own = speed_fit_level_of(&rail->fit, &like),
                                 peers = other_rails(evidence, rail, &like);
        if (own.count == 0 || peers.count == 0)
            continue;
        /* Where pairs hold each other back, one at full speed clears it. */
        const struct speed_class *inside = speed_fit_inside(&rail->fit, &like);
        double deficit = inside->timings && inside->best > peers.normal - LEAST_RAIL_DEFICIT / 2 &&
                                 rail->fit.uneven
                             ? 0
                             : peers.normal - own.normal;
        if (deficit >= speed.deficit)
            continue;
        speed = (struct rail_speed){HEALTH_CLEAR, peers, deficit, own.count};
        speed.peers.noise = MAX_OF(peers.noise, own.noise);
        speed.peers.freedom += own.freedom;
    }
    double least = rail->record.noisy ? LEAST_NOISY_RAIL_DEFICIT : LEAST_RAIL_DEFICIT;
    if (speed.tests > 0 && speed.deficit >= MAX_OF(speed_doubt(&speed.peers), least))
        speed.health = rail->record.round >= LEAST_TESTS && speed.tests >= LEAST_TESTS &&
                               speed_confirms(&speed.peers, speed.deficit, speed.tests,
                                              (int)evidence->rail_count)
                           ? HEALTH_SLOW
                           : HEALTH_SUSPECT;
    return speed;
}

bool rail_speed_any_doubt(const struct pair_evidence *evidence)
{
    for (const struct pair_table *rail = evidence->rails;
         rail < evidence->rails + evidence->rail_count; rail++)
        if ((rail->record.round < LEAST_TESTS && rail->record.timing_count > 0) ||
            rail_speed_weigh(evidence, rail).health == HEALTH_SUSPECT)
            return true;
    return false;
}
