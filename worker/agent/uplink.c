#include "worker/agent/uplink.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/wire/key_file.h"

#define FIRST_PAUSE MILLISECONDS(20)
#define LONGEST_PAUSE SECONDS(1)
#define SILENCE_LIMIT SECONDS(20) /* the daemon speaks every second */

enum {
    QUEUE_BYTES = 64 << 10 /* how much of the outbox a heartbeat may have to wait behind */
};

/* The daemon creates a missing key file before it listens. So a worker that started first waits for
 * the file, and one that finds a daemon but still no file was given the wrong path. */
static enum link_result load_key(struct uplink *uplink, int64_t deadline, struct error *err)
{
    const char *given = uplink->config->key_file;
    char *path = given ? xstrdup(given) : key_default_path();
    bool missing = path && !streq(path, "-") && access(path, F_OK) < 0 && errno == ENOENT;
    int fd = missing ? address_connect(&uplink->config->server, deadline, err) : -1;
    enum link_result result = LINK_FAILED;
    if (missing && fd < 0)
        error_wrap(err, "there is no key in %s yet, and no daemon to create it",
                   key_path_label(path));
    else
        result = key_load(given, &uplink->key, err) == 0 ? LINK_OK : LINK_REFUSED;
    if (fd >= 0)
        close(fd);
    free(path);
    uplink->has_key = result == LINK_OK;
    return result;
}

/* At random, so that the workers of a restarted daemon do not all call at once. */
static void back_off(struct uplink *uplink)
{
    uplink->pause = CLAMP(2 * uplink->pause, FIRST_PAUSE, LONGEST_PAUSE);
    uplink->next_attempt =
        clock_now() + uplink->pause / 2 + randombytes_uniform((uint32_t)(uplink->pause / 2));
}

static void learn_peer(struct uplink *uplink)
{
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    uplink->peer = uplink->config->server;
    if (getpeername(link_fd(uplink->link), (struct sockaddr *)&peer, &length) == 0)
        address_from_socket((struct sockaddr *)&peer, &uplink->peer);
}

enum link_result uplink_connect(struct uplink *uplink, int64_t deadline, struct error *err)
{
    signals_exit_at_once(true);
    enum link_result result = uplink->has_key ? LINK_OK : load_key(uplink, deadline, err);
    if (result == LINK_OK)
        result = link_connect(&uplink->config->server, &uplink->key, deadline, &uplink->link, err);
    signals_exit_at_once(false);

    if (result == LINK_OK) {
        learn_peer(uplink);
        uplink->was_connected = true;
        uplink->heard_at = clock_now();
        uplink->logged_failure.text[0] = '\0';
        outbox_rewind(&uplink->outbox);
        return LINK_OK;
    }
    uplink->link = NULL;
    /* Once the key has worked, another program on the daemon's port must not be able to end
     * the worker. */
    if (result == LINK_REFUSED && !uplink->was_connected)
        return LINK_REFUSED;
    if (!streq(uplink->logged_failure.text, err->text))
        log_info("%s; trying again", err->text);
    uplink->logged_failure = *err;
    back_off(uplink);
    return LINK_FAILED;
}

void uplink_disconnect(struct uplink *uplink)
{
    link_close(uplink->link);
    uplink->link = NULL;
    if (uplink->welcomed)
        uplink->pause = 0;
    uplink->welcomed = false;
    back_off(uplink);
}

void uplink_free(struct uplink *uplink)
{
    link_close(uplink->link);
    outbox_free(&uplink->outbox);
}

void uplink_send(struct uplink *uplink, cJSON *message)
{
    if (uplink->link)
        link_queue(uplink->link, message);
    cJSON_Delete(message);
}

void uplink_watch(const struct uplink *uplink, struct pollset *pollset)
{
    pollset_add_link(pollset, uplink->link);
}

enum link_result uplink_flush(struct uplink *uplink, struct error *err)
{
    enum link_result result;
    do {
        const char *line;
        while (uplink->welcomed && link_unsent(uplink->link) < QUEUE_BYTES &&
               (line = outbox_next(&uplink->outbox)))
            link_queue_line(uplink->link, line, strlen(line));
        result = link_flush(uplink->link, 0, err);
    } while (result == LINK_OK && uplink->welcomed && uplink->outbox.unsent);
    return result < 0 ? LINK_FAILED : LINK_OK;
}

enum link_result uplink_receive(struct uplink *uplink, cJSON **message, struct error *err)
{
    int64_t now = clock_now();
    enum link_result result = link_receive(uplink->link, 0, message, err);
    if (result == LINK_OK)
        uplink->heard_at = clock_now();
    if (result == LINK_TIMED_OUT && now - uplink->heard_at > SILENCE_LIMIT)
        return error_set(err, "it has said nothing for %.0f s", to_seconds(SILENCE_LIMIT));
    return result < 0 ? LINK_FAILED : result;
}
