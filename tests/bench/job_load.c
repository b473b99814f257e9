/* Plays the watchers of a simulated training job to one daemon, in real time and over a connection
 * each. It prints a line when all have joined, and one when the fault begins.
 * tests/bench/watch_load.py drives it. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "proto/util/log.h"
#include "proto/util/options.h"
#include "proto/wire/key_file.h"
#include "proto/wire/link.h"
#include "tests/sim/job_trials.h"

static struct {
    const char *key_file, *server, *shape, *fault;
    int seed;
    int64_t duration;
} options = {.shape = "8x16x128", .fault = "healthy", .seed = 1, .duration = SECONDS(30)};

static struct {
    struct job_case what;
    struct link **links;
    int epoll;
    int64_t began;
} load;

static _Noreturn void give_up(const char *why)
{
    log_error("%s", why);
    exit(EXIT_FAIL);
}

static job_time job_now(void)
{
    return (job_time)((clock_now() - load.began) / 1000);
}

static cJSON *new_message(const char *type)
{
    cJSON *message = json_object();
    json_add_text(message, "type", type);
    return message;
}

/* Takes it over. Blocks while the daemon holds us back. */
static void send_message(int host, cJSON *message)
{
    struct error err = {"the daemon does not read"};
    link_queue(load.links[host], message);
    cJSON_Delete(message);
    if (link_flush(load.links[host], clock_now() + SECONDS(30), &err) != LINK_OK)
        give_up(err.text);
}

static void join(const struct address *server, const struct key *key)
{
    const struct job_watchers *watchers = load.what.watchers;
    for (int host = 0; host < watchers->count; host++) {
        struct error err;
        if (link_connect(server, key, clock_now() + SECONDS(30), &load.links[host], &err) !=
            LINK_OK)
            give_up(err.text);
        epoll_ctl(load.epoll, EPOLL_CTL_ADD, link_fd(load.links[host]),
                  &(struct epoll_event){.events = EPOLLIN, .data.u32 = (uint32_t)host});
    }
    for (int host = 0; host < watchers->count; host++) {
        cJSON *message = new_message("watcher");
        json_add_text(message, "watcher", watchers->at[host].host);
        json_add_text(message, "host", watchers->at[host].host);
        json_add_text(message, "pool", "default");
        json_add_text(message, "version", PGSTORE_VERSION);
        send_message(host, message);
    }
}

static void listen_to(int host)
{
    struct error err;
    cJSON *message;
    enum link_result result;
    while ((result = link_receive(load.links[host], 0, &message, &err)) == LINK_OK) {
        const char *type = json_text(message, "type", "");
        if (streq(type, "order"))
            job_watchers_obey(load.what.watchers, host, message, job_now());
        else if (streq(type, "refused"))
            give_up(json_text(message, "error", "refused"));
        cJSON_Delete(message);
    }
    if (result != LINK_TIMED_OUT)
        give_up(err.text);
}

static void send_reports(job_time now)
{
    for (int host = 0; host < load.what.watchers->count; host++) {
        struct job_report report;
        if (!job_watchers_report(load.what.watchers, host, now, &report))
            continue;
        cJSON *message = new_message("job");
        job_report_to_json(&report, message);
        job_report_free(&report);
        send_message(host, message);
    }
}

static void play(void)
{
    load.began = clock_now();
    bool announced = false;
    for (job_time now; MICROSECONDS(now = job_now()) < options.duration;) {
        send_reports(now);
        if (!announced && now >= load.what.began) {
            struct buf culprits = {0};
            ranks_format(&culprits, &load.what.culprits);
            printf("began [%s]\n", buf_text(&culprits));
            fflush(stdout);
            buf_free(&culprits);
            announced = true;
        }
        struct epoll_event events[256];
        int ready = epoll_wait(load.epoll, events, COUNT_OF(events), 1);
        for (int i = 0; i < ready; i++)
            listen_to((int)events[i].data.u32);
    }
}

int main(int argc, char **argv)
{
#define FIELD(name) .offset = offsetof(__typeof__(options), name)
    static const struct option_spec specs[] = {
        {"server", .kind = OPTION_TEXT, FIELD(server), .argument = "HOST:PORT",
         .help = "the daemon"},
        {"key-file", .kind = OPTION_TEXT, FIELD(key_file), .argument = "FILE",
         .variable = "PGSTORE_KEY_FILE", .help = "its key"},
        {"shape", .kind = OPTION_TEXT, FIELD(shape), .argument = "NAME",
         .help = "the job's (default 8x16x128)"},
        {"fault", .kind = OPTION_TEXT, FIELD(fault), .argument = "NAME", .choices = job_fault_names,
         .help = "what befalls it (default healthy)"},
        {"seed", .kind = OPTION_INT, FIELD(seed), .argument = "N", .help = "of the random numbers"},
        {"duration", .kind = OPTION_DURATION, FIELD(duration), .argument = "TIME",
         .help = "how long to play (default 30s)"},
        {0},
    };
    const struct command_line line = {
        .usage = "job_load --server HOST:PORT [OPTION]...",
        .summary = "Plays the watchers of a large job to a daemon.",
        .groups = (const struct option_group[]){{"Options", specs, &options}, {0}},
    };
    log_init("job_load", false);
    struct error err = {"--server is needed"};
    struct address server;
    struct key key;
    enum options_result parsed = options_parse(&line, argc, argv, NULL, &err);
    if (parsed == OPTIONS_ANSWERED)
        return EXIT_PASS;
    if (parsed == OPTIONS_BAD || !options.server ||
        address_parse(options.server, DEFAULT_PORT, &server, &err) < 0 ||
        key_load(options.key_file, &key, &err) < 0)
        give_up(err.text);
    const struct job_shape *shape = job_find_shape(options.shape);
    enum job_fault fault = name_index(job_fault_names, options.fault);
    if (!shape || !job_fault_suits(fault, shape))
        give_up("there is no such shape, or it cannot have that fault");
    if (options.duration > SECONDS(600))
        give_up("a simulated job lasts at most 600 s");

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    load.what = job_case_create(shape, fault, (uint64_t)options.seed);
    /* Now, so that no report is late for it. */
    job_timeline_advance(load.what.timeline, (job_time)(options.duration / 1000));
    load.links = xcalloc((size_t)load.what.watchers->count, sizeof(struct link *));
    load.epoll = epoll_create1(EPOLL_CLOEXEC);
    join(&server, &key);
    puts("joined");
    fflush(stdout);
    play();
    return EXIT_PASS;
}
