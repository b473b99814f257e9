#include "worker/rank/setup.h"

#include <fcntl.h>
#include <sodium.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/text.h"

cJSON *setup_to_json(const struct setup *setup)
{
    char key[2 * sizeof setup->key.bytes + 1];
    sodium_bin2hex(key, sizeof key, setup->key.bytes, sizeof setup->key.bytes);

    cJSON *message = json_object();
    json_add_text(message, "server", setup->server.host);
    json_add_integer(message, "port", setup->server.port);
    json_add_text(message, "key", key);
    json_add_text(message, "launch", setup->key.launch);
    json_add_text(message, "host", setup->host);
    json_add_text(message, "backend", setup->backend);
    json_add_text(message, "nccl", setup->nccl);
    json_add_text(message, "inject", setup->inject);
    json_add_text(message, "kernel_log", setup->kernel_log);
    json_add_flag(message, "share_gpu", setup->share_gpu);
    json_add_integer(message, "ranks", setup->ranks);
    json_add_integer(message, "first_local_rank", setup->first_local_rank);
    json_add_integer(message, "index", setup->index);
    return message;
}

void setup_from_json(const cJSON *message, struct setup *setup)
{
    *setup = (struct setup){
        .server.port = json_int(message, "port", 0),
        .host = json_text(message, "host", ""),
        .backend = json_text(message, "backend", ""),
        .nccl = json_text(message, "nccl", NULL),
        .inject = json_text(message, "inject", NULL),
        .kernel_log = json_text(message, "kernel_log", NULL),
        .share_gpu = json_flag(message, "share_gpu"),
        .ranks = json_int(message, "ranks", 0),
        .first_local_rank = json_int(message, "first_local_rank", 0),
        .index = json_int(message, "index", 0),
    };
    text_copy(setup->server.host, sizeof setup->server.host, json_text(message, "server", ""));
    text_copy(setup->key.launch, sizeof setup->key.launch, json_text(message, "launch", ""));
    const char *key = json_text(message, "key", "");
    sodium_hex2bin(setup->key.bytes, sizeof setup->key.bytes, key, strlen(key), NULL, NULL, NULL);
}

cJSON *setup_receive(struct link **link, struct setup *setup)
{
    struct error ignored;
    cJSON *message = NULL;
    *link = fcntl(CHILD_LINK_FD, F_SETFD, FD_CLOEXEC) == 0 ? link_adopt(CHILD_LINK_FD) : NULL;
    if (!*link || link_receive(*link, clock_now() + SECONDS(60), &message, &ignored) != LINK_OK) {
        log_error("no orders came from the pgworker that should have started this process");
        link_close(*link);
        return NULL;
    }
    setup_from_json(message, setup);
    return message;
}
