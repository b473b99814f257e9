/* Simulated nightly checks, in which one host loses 2% a week over the last 30 nights. Says who was
 * flagged and when. With --state, stores them as a daemon would, for fleet_history.py. */
#include <stdlib.h>

#include "daemon/db/db.h"
#include "daemon/fleet/fleet.h"
#include "proto/util/clock.h"
#include "proto/util/options.h"
#include "tests/sim/nights.h"

enum {
    DRIFTING_NIGHTS = 30
};

static const char *const drifts[] = {"none", "host", "gpu", "network", NULL};

static struct nights_options {
    int hosts, gpus, nights, noise, seed, upgrade;
    const char *drift, *state;
} options = {512, 8, DRIFTING_NIGHTS, 10, 1, 0, "host"};

#define FIELD(name) .offset = offsetof(struct nights_options, name)
static const struct option_spec specs[] = {
    {"hosts", .kind = OPTION_INT, FIELD(hosts), "N", .min = 8, .help = "in the fleet"},
    {"gpus", .kind = OPTION_INT, FIELD(gpus), "N", .min = 1, .max = 8, .help = "in each"},
    {"nights", .kind = OPTION_INT, FIELD(nights), "N", .min = DRIFTING_NIGHTS,
     .help = "of history"},
    {"noise", .kind = OPTION_INT, FIELD(noise), "N", .help = "of a GPU's speed, in thousandths"},
    {"drift", .kind = OPTION_TEXT, FIELD(drift), .choices = drifts, .help = "what loses speed"},
    {"upgrade", .kind = OPTION_INT, FIELD(upgrade), "NIGHT", .help = "from which all is 6% slower"},
    {"seed", .kind = OPTION_INT, FIELD(seed), "N", .help = "of the noise"},
    {"state", .kind = OPTION_TEXT, FIELD(state), "DIR", .help = "a state folder to fill"},
    {0},
};

static char *text_of(cJSON *json)
{
    struct buf text = {0};
    json_print(&text, json);
    cJSON_Delete(json);
    return buf_take(&text);
}

/* Returns how long the run's end held the daemon's loop up. */
static int64_t store(struct db *db, const struct result *result)
{
    const struct storage storage = db_storage(db);
    char *summary = text_of(result_summary(result)), *whole = text_of(result_to_json(result));
    struct run_record record = {result->run, result->pool, .started = clock_parse(result->started)};
    storage.save_run(storage.arg, &record);
    for (size_t i = 0; i < result->tested.count; i++)
        storage.add_part(storage.arg, result->run, result->tested.at[i], NULL);
    record.summary = summary;
    record.result = whole;
    record.outcome = result;
    int64_t start = clock_now();
    storage.save_run(storage.arg, &record);
    free(summary);
    free(whole);
    return clock_now() - start;
}

static void print_newly_flagged(const struct fleet *fleet, int night, struct map *flagged)
{
    struct fleet_status status = fleet_describe(fleet, NULL);
    for (const struct host_status *host = status.hosts; host < status.hosts + status.host_count;
         host++)
        if (host->state != HOST_HEALTHY && !map_put_text(flagged, host->host, flagged))
            printf("flagged %s on night %d: %s\n", host->host, night, host->reason);
    fleet_status_free(&status);
}

int main(int argc, char **argv)
{
    const struct command_line line = {"nights [OPTION]...", "Simulates a fleet's nightly checks.",
                                      (const struct option_group[]){{NULL, specs, &options}, {0}}};
    struct error err;
    struct db *db = NULL;
    enum options_result parsed = options_parse(&line, argc, argv, NULL, &err);
    if (parsed == OPTIONS_ANSWERED)
        return 0;
    if (parsed == OPTIONS_BAD || (options.state && !(db = db_open(options.state, &err)))) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_USAGE;
    }
    const struct nights nights = {options.hosts,
                                  options.gpus,
                                  options.noise / 1000.0,
                                  name_index(drifts, options.drift),
                                  options.hosts / 2,
                                  options.nights - DRIFTING_NIGHTS,
                                  0.02,
                                  options.upgrade,
                                  .seed = (uint64_t)options.seed};
    printf("drifting gpu%03d from night %d\n", nights.drifting_host + 1, nights.drift_begins);
    struct fleet *fleet = fleet_create();
    struct map flagged = {0};
    int64_t latest = 0;
    for (int night = 0; night < options.nights; night++) {
        struct result result = nights_result(&nights, night, 0);
        fleet_record(fleet, &result);
        print_newly_flagged(fleet, night, &flagged);
        latest = db ? store(db, &result) : 0;
        result_free(&result);
    }
    if (db)
        printf("the last run's end took %.2f s\n", to_seconds(latest));
    map_clear(&flagged, NULL);
    fleet_destroy(fleet);
    db_close(db);
    return 0;
}
