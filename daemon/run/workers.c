#include "daemon/run/workers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/topology.h"
#include "proto/util/log.h"

#define BEAT_INTERVAL SECONDS(1)
/* Until then, runs warn that it is missing. */
#define FORGET_LOST_AFTER SECONDS(3600)

enum {
    MAX_ID_LENGTH = 64,
    MAX_REMARK_LENGTH = 2048,
    MAX_GPU_ROWS_LENGTH = 256 << 10, /* above all that a monitor keeps */
};

static int check_word(const char *what, const char *word, size_t limit, struct error *err)
{
    size_t length = word ? strlen(word) : 0;
    if (length == 0 || length > limit)
        return error_set(err, "%s must be text of 1 to %zu bytes", what, limit);
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)word[i] < ' ' || word[i] == '\x7f')
            return error_set(err, "%s has a control character at byte %zu", what, i + 1);
    }
    return 0;
}

int workers_check_pool(const char *pool, struct error *err)
{
    return check_word("a pool's name", pool, POOL_NAME_SIZE - 1, err);
}

static int check_devices(const cJSON *message, struct error *err)
{
    int fewest = json_text(message, "error", NULL) || json_flag(message, "starting") ? 0 : 1;
    int ranks = json_int(message, "ranks", 0);
    if (ranks < fewest || ranks > MAX_RANKS_PER_WORKER)
        return error_set(err, "\"ranks\" must be from 1 to %d", MAX_RANKS_PER_WORKER);
    return 0;
}

static int check_join(const cJSON *join, struct error *err)
{
    if (check_word("\"worker\"", json_text(join, "worker", NULL), MAX_ID_LENGTH, err) < 0 ||
        check_word("\"backend\"", json_text(join, "backend", NULL), MAX_ID_LENGTH, err) < 0 ||
        hostlist_check_name(json_text(join, "host", ""), err) < 0 ||
        workers_check_pool(json_text(join, "pool", "default"), err) < 0)
        return -1;
    return check_devices(join, err);
}

static char *copy_remark(const cJSON *join, const char *key)
{
    const char *text = json_text(join, key, NULL);
    return text ? xstrndup(text, strnlen(text, MAX_REMARK_LENGTH)) : NULL;
}

/* Half of one could name the wrong switch, so one that is too long is left out. */
static char *copy_address(const cJSON *join, const char *key)
{
    const char *text = json_text(join, key, NULL);
    return text && strlen(text) <= TOPOLOGY_MAX_ADDRESS ? xstrdup(text) : NULL;
}

static char *copy_gpu_rows(const cJSON *message)
{
    const cJSON *rows = json_get(message, "gpu_rows");
    struct buf text = {0};
    if (cJSON_GetArraySize(rows) == 0)
        return NULL;
    json_print(&text, rows);
    if (text.length <= MAX_GPU_ROWS_LENGTH)
        return buf_take(&text);
    buf_free(&text);
    return NULL;
}

static void set_devices(struct worker *worker, const cJSON *message)
{
    free(worker->error);
    worker->error = copy_remark(message, "error");
    worker->error_code = json_choice(message, "code", error_code_names, ERROR_OTHER);
    free(worker->gpu_rows);
    worker->gpu_rows = worker->error ? copy_gpu_rows(message) : NULL;
    worker->rank_count = json_int(message, "ranks", 0);
    worker->starting = json_flag(message, "starting");
    free(worker->identity);
    worker->identity = NULL;
}

static struct worker *worker_create(const cJSON *join)
{
    const cJSON *launcher = json_get(join, "launcher");
    struct worker *worker = xcalloc(1, sizeof *worker);
    *worker = (struct worker){
        .id = xstrdup(json_text(join, "worker", "")),
        .host = xstrdup(json_text(join, "host", "")),
        .pool = xstrdup(json_text(join, "pool", "default")),
        .backend = xstrdup(json_text(join, "backend", "")),
        .inject = copy_remark(join, "inject"),
        .lacks_backend = json_flag(join, "lacks_backend"),
        .recounts = json_flag(join, "recounts"),
        .begins = json_flag(join, "begins"),
        .share_gpu = json_flag(join, "share_gpu"),
        .once = json_flag(join, "once"),
        .ranks_given = json_flag(join, "ranks_given"),
        .slurm_gpus = json_int(join, "slurm_gpus", 0),
        .launcher.rank = json_int(launcher, "rank", -1),
        .launcher.size = json_int(launcher, "size", 0),
        .launcher.local_rank = json_int(launcher, "local_rank", 0),
        .slurm_address = copy_address(join, "slurm_address"),
        .slurm_pattern = copy_address(join, "slurm_pattern"),
        .address = xstrdup(""),
        .presence = WORKER_LOST,
    };
    text_copy(worker->launcher.name, sizeof worker->launcher.name,
              json_text(launcher, "name", "the launcher"));
    set_devices(worker, join);
    return worker;
}

static void add_launcher(cJSON *parent, const struct worker *worker)
{
    if (worker->launcher.rank < 0)
        return;
    cJSON *launcher = json_add_object(parent, "launcher");
    json_add_text(launcher, "name", worker->launcher.name);
    json_add_integer(launcher, "rank", worker->launcher.rank);
    json_add_integer(launcher, "size", worker->launcher.size);
    json_add_integer(launcher, "local_rank", worker->launcher.local_rank);
}

void worker_describe_join(const struct worker *worker, cJSON *join)
{
    json_add_text(join, "worker", worker->id);
    json_add_text(join, "host", worker->host);
    json_add_text(join, "pool", worker->pool);
    json_add_text(join, "backend", worker->backend);
    json_add_integer(join, "ranks", worker->rank_count);
    json_add_flag(join, "share_gpu", worker->share_gpu);
    json_add_flag(join, "once", worker->once);
    json_add_flag(join, "lacks_backend", worker->lacks_backend);
    json_add_flag(join, "recounts", worker->recounts);
    json_add_flag(join, "begins", worker->begins);
    json_add_flag(join, "starting", worker->starting);
    json_add_flag(join, "ranks_given", worker->ranks_given);
    json_add_integer(join, "slurm_gpus", worker->slurm_gpus);
    if (worker->inject)
        json_add_text(join, "inject", worker->inject);
    if (worker->error)
        json_add_text(join, "error", worker->error);
    json_add_known_text(join, "slurm_address", worker->slurm_address);
    json_add_known_text(join, "slurm_pattern", worker->slurm_pattern);
    add_launcher(join, worker);
}

static void worker_destroy(void *arg)
{
    struct worker *worker = arg;
    free(worker->id);
    free(worker->host);
    free(worker->pool);
    free(worker->backend);
    free(worker->inject);
    free(worker->launch);
    free(worker->slurm_address);
    free(worker->slurm_pattern);
    free(worker->error);
    free(worker->gpu_rows);
    free(worker->address);
    free(worker->identity);
    cJSON_Delete(worker->phase);
    free(worker);
}

struct worker *workers_find(const struct workers *workers, const char *id)
{
    return map_get_text(&workers->all, id);
}

struct worker *workers_register(struct workers *workers, const cJSON *join, struct error *err)
{
    if (check_join(join, err) < 0)
        return NULL;
    const char *id = json_text(join, "worker", "");
    struct worker *worker = workers_find(workers, id);
    if (worker && !streq(worker->host, json_text(join, "host", ""))) {
        error_set(err, "the worker id %s belongs to %s", id, worker->host);
        return NULL;
    }
    if (worker)
        return worker;
    if (map_count(&workers->all) >= MAX_WORKERS) {
        error_set(err, "the daemon already has its limit of %d workers", MAX_WORKERS);
        return NULL;
    }
    const struct storage *storage = &workers->env->storage;
    int64_t stored = storage->stored_seq(storage->arg, id, err);
    if (stored < 0)
        return NULL;

    worker = worker_create(join);
    worker->received_seq = worker->stored_seq = stored;
    worker->heard_at = workers->env->now;
    map_put_text(&workers->all, id, worker);
    map_put_text(&workers->lost, id, worker);
    return worker;
}

/* A worker that was restarted has a new id, and nobody misses its old self. */
static void retire_predecessors(struct workers *workers, const struct worker *successor)
{
    MAP_FOREACH(entry, &workers->lost) {
        struct worker *worker = map_value(entry);
        if (streq(worker->host, successor->host) && streq(worker->pool, successor->pool))
            worker->retired = true;
    }
}

void workers_attach(struct workers *workers, struct worker *worker, struct session *session,
                    void *peer, const char *address)
{
    map_remove_text(&workers->lost, worker->id);
    retire_predecessors(workers, worker);
    free(worker->address);
    worker->address = xstrdup(address);
    free(worker->identity);
    worker->identity = NULL;
    worker->session = session;
    worker->peer = peer;
    worker->presence = WORKER_PRESENT;
    worker->retired = false;
    worker->joined_at = worker->heard_at = worker->greeted_at = workers->env->now;
}

void workers_detach(struct workers *workers, struct worker *worker)
{
    worker->session = NULL;
    worker->peer = NULL;
    worker->paused = false;
    worker->presence = WORKER_LOST;
    worker->heard_at = workers->env->now;
    map_put_text(&workers->lost, worker->id, worker);
}

/* Only once storage knows all that it sent, or a repeat could pass for news. */
static bool can_forget(const struct worker *worker, int64_t now)
{
    return !worker->run && worker->stored_seq == worker->received_seq &&
           (worker->retired || now - worker->heard_at > FORGET_LOST_AFTER);
}

void workers_tick(struct workers *workers, void (*unheard)(struct worker *worker))
{
    static const char beat[] = "{\"type\":\"beat\"}";
    const struct scheduler_env *env = workers->env;
    MAP_FOREACH(entry, &workers->all) {
        struct worker *worker = map_value(entry);
        if (worker->presence == WORKER_LOST) {
            if (can_forget(worker, env->now)) {
                map_remove_text(&workers->lost, worker->id);
                worker_destroy(map_remove_text(&workers->all, worker->id));
            }
            continue;
        }
        if (env->now - worker->greeted_at >= BEAT_INTERVAL) {
            worker->greeted_at = env->now;
            env->io.send(worker->peer, beat, sizeof beat - 1);
        }
        if (worker->paused) {
            worker->heard_at = env->now;
            unheard(worker);
        } else if (worker->presence == WORKER_PRESENT &&
                   env->now - worker->heard_at >= SILENT_AFTER) {
            log_warn("%s has stopped answering", worker->host);
            worker->presence = WORKER_SILENT;
            unheard(worker);
        }
    }
}

void workers_resume_paused(struct workers *workers)
{
    MAP_FOREACH(entry, &workers->all) {
        struct worker *worker = map_value(entry);
        if (worker->paused)
            workers->env->io.pause(worker->peer, false);
        worker->paused = false;
    }
}

static const char *state_name(const struct worker *worker)
{
    if (worker->presence != WORKER_PRESENT)
        return worker->presence == WORKER_SILENT ? "silent" : "lost";
    if (worker->starting)
        return "starting";
    if (worker->error)
        return "unusable";
    if (worker->slurm_job[0])
        return "busy";
    return worker->run ? "running" : "idle";
}

/* The fields of its entry that stay the same, without the closing brace. */
static char *print_identity(const struct worker *worker)
{
    cJSON *entry = json_object();
    json_add_text(entry, "host", worker->host);
    json_add_text(entry, "worker", worker->id);
    json_add_text(entry, "pool", worker->pool);
    json_add_text(entry, "address", worker->address);
    json_add_text(entry, "backend", worker->backend);
    json_add_integer(entry, "ranks", worker->rank_count);
    if (worker->error)
        json_add_text(entry, "error", worker->error);
    add_launcher(entry, worker); /* from which pgctl learns how many workers to wait for */
    char *text = message_to_text(entry);
    text[strlen(text) - 1] = '\0';
    return text;
}

static void print_worker(struct worker *worker, struct buf *out)
{
    if (!worker->identity)
        worker->identity = print_identity(worker);
    buf_puts(out, worker->identity);
    buf_printf(out, ",\"state\":\"%s\"", state_name(worker));
    if (worker->phase) {
        buf_puts(out, ",\"phase\":");
        json_print(out, worker->phase);
    }
    buf_puts(out, "}");
}

void workers_print(const struct workers *workers, const char *pool, struct buf *out)
{
    const char *separator = "";
    buf_puts(out, "[");
    MAP_FOREACH(entry, &workers->all) {
        struct worker *worker = map_value(entry);
        if (worker->retired || (pool && !streq(worker->pool, pool)))
            continue;
        buf_puts(out, separator);
        print_worker(worker, out);
        separator = ",";
    }
    buf_puts(out, "]");
}

void workers_clear(struct workers *workers)
{
    map_clear(&workers->lost, NULL);
    map_clear(&workers->all, worker_destroy);
}

int worker_take_devices(const struct scheduler_env *env, struct worker *worker,
                        const cJSON *message, struct error *err)
{
    if (check_devices(message, err) < 0)
        return -1;
    set_devices(worker, message);
    worker->counted_at = env->now;
    return 0;
}

void worker_take_slurm_job(struct worker *worker, const cJSON *message)
{
    text_copy(worker->slurm_job, sizeof worker->slurm_job, json_text(message, "slurm_job", ""));
}

bool worker_ask_to_recount(const struct scheduler_env *env, struct worker *worker, int64_t since)
{
    /* A driver that hangs would hold up every run, and the worker tries again by itself. */
    if (!worker->error || !worker->recounts || worker->starting || worker->counted_at >= since ||
        worker->error_code == ERROR_TIMEOUT)
        return false;
    worker->starting = true;
    worker_send(env, worker, message_create("count"));
    return true;
}

void worker_heard(const struct scheduler_env *env, struct worker *worker)
{
    if (worker->presence == WORKER_SILENT)
        log_info("%s answers again", worker->host);
    worker->presence = WORKER_PRESENT;
    worker->heard_at = env->now;
}

void worker_send(const struct scheduler_env *env, const struct worker *worker, cJSON *message)
{
    if (worker->peer)
        message_send(env, worker->peer, message);
    else
        cJSON_Delete(message);
}

void worker_acknowledge(const struct scheduler_env *env, const struct worker *worker)
{
    if (!worker->peer || worker->stored_seq == 0)
        return;
    char line[64];
    int length =
        snprintf(line, sizeof line, "{\"type\":\"ack\",\"seq\":%" PRId64 "}", worker->stored_seq);
    env->io.send(worker->peer, line, (size_t)length);
}

void worker_release(const struct scheduler_env *env, struct worker *worker, const char *run,
                    int exit_status)
{
    cJSON *release = message_create("release");
    json_add_text(release, "run", run);
    json_add_integer(release, "exit_status", exit_status);
    worker_send(env, worker, release);
    worker->retired |= worker->once;
    cJSON_Delete(worker->phase);
    worker->phase = NULL;
}
