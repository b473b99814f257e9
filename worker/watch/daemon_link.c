#include "worker/watch/daemon_link.h"

#include "proto/util/clock.h"
#include "proto/util/log.h"

#define BEAT_AFTER SECONDS(1)
#define REFUSED_PAUSE SECONDS(30)
#define LEAVE_LIMIT MILLISECONDS(200)

enum {
    MOST_UNSENT = 256 << 10
};

static void lose(struct daemon_link *daemon, enum link_result result, const char *why, int64_t now)
{
    if (!daemon->failure_logged)
        log_warn("not watching until the daemon %s: %s",
                 daemon->uplink.welcomed ? "is back" : "can be reached", why);
    daemon->failure_logged = true;
    uplink_disconnect(&daemon->uplink);
    if (result == LINK_REFUSED)
        daemon->uplink.next_attempt = now + REFUSED_PAUSE;
}

static cJSON *message_of(const char *type)
{
    cJSON *message = json_object();
    json_add_text(message, "type", type);
    return message;
}

static void greet(struct daemon_link *daemon, int64_t now)
{
    cJSON *message = message_of("watcher");
    json_add_text(message, "watcher", daemon->id);
    json_add_text(message, "host", daemon->setup->host);
    json_add_text(message, "pool", daemon->pool);
    json_add_text(message, "version", PGSTORE_VERSION);
    daemon->uplink.heard_at = now;
    daemon_link_send(daemon, message, now);
}

static void keep_dialling(struct daemon_link *daemon, int64_t now)
{
    struct error err;
    if (daemon->needed && !daemon->dialer && now >= daemon->uplink.next_attempt &&
        (daemon->has_key || daemon->loads_key))
        daemon->dialer = dialer_start(
            &daemon->setup->server, daemon->has_key ? &daemon->setup->key : NULL, daemon->key_file);
    enum link_result result =
        daemon->dialer ? dialer_poll(daemon->dialer, &daemon->uplink.link, &err) : LINK_TIMED_OUT;
    if (result == LINK_TIMED_OUT)
        return;
    dialer_destroy(daemon->dialer);
    daemon->dialer = NULL;
    if (result == LINK_OK)
        greet(daemon, now);
    else
        lose(daemon, result, err.text, now);
}

cJSON *daemon_link_next(struct daemon_link *daemon, int64_t now)
{
    struct error err;
    cJSON *message = NULL;
    if (!daemon->uplink.link)
        keep_dialling(daemon, now);
    if (daemon->uplink.link && uplink_receive(&daemon->uplink, &message, &err) == LINK_FAILED)
        lose(daemon, LINK_FAILED, err.text, now);
    const char *type = json_text(message, "type", NULL);
    if (streq(type, "welcome")) {
        daemon->uplink.welcomed = true;
        daemon->failure_logged = false;
        if (daemon->leave_pending)
            daemon_link_send(daemon, message_of("leave"), now);
        daemon->leave_pending = false;
    } else if (streq(type, "refused") || (streq(type, "error") && !daemon->uplink.welcomed)) {
        error_set(&err, "it refused: %s", json_text(message, "error", "no reason given"));
        lose(daemon, LINK_REFUSED, err.text, now);
    }
    return message;
}

bool daemon_link_is_ready(const struct daemon_link *daemon)
{
    return daemon->uplink.welcomed && link_unsent(daemon->uplink.link) < MOST_UNSENT;
}

void daemon_link_send(struct daemon_link *daemon, cJSON *message, int64_t now)
{
    uplink_send(&daemon->uplink, message);
    daemon->sent_at = now;
}

/* If that fails, receiving will too, once it has had the daemon's last messages. */
void daemon_link_flush(struct daemon_link *daemon, int64_t now)
{
    struct error ignored;
    if (daemon_link_is_ready(daemon) && now - daemon->sent_at >= BEAT_AFTER)
        daemon_link_send(daemon, message_of("beat"), now);
    if (daemon->uplink.link)
        uplink_flush(&daemon->uplink, &ignored);
}

void daemon_link_watch(const struct daemon_link *daemon, struct pollset *pollset)
{
    uplink_watch(&daemon->uplink, pollset);
    dialer_watch(daemon->dialer, pollset);
}

void daemon_link_close(struct daemon_link *daemon, bool say_leave)
{
    struct error ignored;
    if (say_leave && daemon->uplink.link) {
        uplink_send(&daemon->uplink, message_of("leave"));
        link_flush(daemon->uplink.link, clock_now() + LEAVE_LIMIT, &ignored);
    }
    dialer_destroy(daemon->dialer);
    uplink_free(&daemon->uplink);
}
