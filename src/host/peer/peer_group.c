/* A message is {Topic, From, Body}. The peer group's own topics begin with a dot. */
#include "host/peer/peer_group.h"

#include "base/map.h"
#include "base/str.h"
#include "base/vec.h"
#include "launch/rank_group.h"
#include "net/link.h"
#include "sys/proc.h"

#define TOPIC_HELLO ".hello"
#define TOPIC_BEAT ".beat"
#define TOPIC_ALARM ".alarm"
#define TOPIC_GOODBYE ".goodbye"

enum {
    LEADER = 0,
    /* Silence is counted in our own beats, so time in which we were suspended too is left out. */
    BEATS_PER_TIMEOUT = 10,
    FIRST_DIAL_PAUSE_MS = 10,
    LAST_DIAL_PAUSE_MS = 1000,
    GOODBYE_MS = 2000,
    SPARE_FILES = 512,
};

struct peer {
    struct peer_group *peers;
    struct link *link;
    enum peer_presence presence;
    int silent_beats;
};

struct subscription {
    peer_group_handler *handler;
    void *arg;
};

struct peer_group {
    struct loop *loop;
    struct peer_group_options options; /* its texts are those below */
    struct strv hosts;
    char *leader;
    char *secret;
    struct peer *peers; /* by host */
    struct map subscriptions;

    struct link_listener *listener;
    VEC(struct link *) unnamed; /* open, but without a hello so far */
    json_t *first_alarm;        /* for hosts that join after it */

    json_t *for_leader; /* messages that wait for it */
    int64_t dial_pause_ms;
    struct error dial_error;

    json_t *for_self;
    struct loop_source *self_timer;
    struct loop_source *dial_timer;
    struct loop_source *start_timer;
    struct loop_source *beat_timer;
    bool waiting;
    bool leaving;
};

size_t peer_group_size(const struct peer_group *peers)
{
    return peers->hosts.len;
}

size_t peer_group_self(const struct peer_group *peers)
{
    return peers->options.self;
}

const char *peer_group_name(const struct peer_group *peers, size_t host)
{
    return peers->hosts.items[host];
}

enum peer_presence peer_group_presence(const struct peer_group *peers, size_t host)
{
    return peers->peers[host].presence;
}

static bool leads(const struct peer_group *peers)
{
    return peer_group_self(peers) == LEADER;
}

static int64_t beat_ms(const struct peer_group *peers)
{
    return MAX(peers->options.host_timeout_ms / BEATS_PER_TIMEOUT, 1);
}

static size_t index_of(const struct peer *peer)
{
    return (size_t)(peer - peer->peers->peers);
}

/* The hosts that this one has, or will have, a link to. */
#define EACH_PEER(peer, peers)                                                                     \
    for (struct peer * (peer) = (peers)->peers + leads(peers);                                     \
         (peer) < (peers)->peers + (leads(peers) ? peer_group_size(peers) : 1); (peer)++)

static void wake(struct peer_group *peers)
{
    if (TAKE_AND_SET(peers->waiting, false)) {
        loop_quit(peers->loop);
    }
}

void peer_group_wait(struct peer_group *peers, bool (*done)(void *arg), void *arg)
{
    while (!done(arg)) {
        peers->waiting = true;
        loop_run(peers->loop);
    }
    peers->waiting = false;
}

static json_t *message_new(const struct peer_group *peers, const char *topic, json_t *body)
{
    return json_pack("{ss sI so*}", "Topic", topic, "From", (json_int_t)peer_group_self(peers),
                     "Body", body);
}

static void send_to_peers(struct peer_group *peers, const json_t *message,
                          const struct peer *except)
{
    EACH_PEER(peer, peers) {
        if (peer->presence == PEER_PRESENT && peer != except) {
            link_send(peer->link, message);
        }
    }
}

static void send_to_self(struct peer_group *peers, json_t *message)
{
    json_array_append(peers->for_self, message);
    loop_timer_set(peers->self_timer, 0);
}

static void send_to_leader(struct peer_group *peers, json_t *message)
{
    if (leads(peers)) {
        send_to_self(peers, message);
    } else if (peer_group_presence(peers, LEADER) == PEER_AWAITED) {
        json_array_append(peers->for_leader, message);
    } else {
        send_to_peers(peers, message, NULL);
    }
}

void peer_group_tell_leader(struct peer_group *peers, const char *topic, json_t *body)
{
    SCOPED_JSON json_t *message = message_new(peers, topic, body);
    send_to_leader(peers, message);
}

void peer_group_tell_all(struct peer_group *peers, const char *topic, json_t *body)
{
    SCOPED_JSON json_t *message = message_new(peers, topic, body);
    send_to_peers(peers, message, NULL);
    send_to_self(peers, message);
}

void peer_group_subscribe(struct peer_group *peers, const char *topic, peer_group_handler *handler,
                          void *arg)
{
    free(map_remove(&peers->subscriptions, topic));
    if (handler) {
        struct subscription *subscription = xmalloc(sizeof(*subscription));
        *subscription = (struct subscription){handler, arg};
        map_put(&peers->subscriptions, topic, subscription);
    }
}

static json_t *alarm_new(const struct peer_group *peers, const struct peer_alarm *alarm)
{
    return message_new(peers, TOPIC_ALARM,
                       json_pack("{si ss so sI}", "Cause", alarm->cause, "Host", alarm->host,
                                 "Text", json_text(alarm->text ?: ""), "SpanMs",
                                 (json_int_t)alarm->span_ms));
}

/* Only the first alarm is passed on: it ends every host, and each of them then has one to raise. */
static void spread(struct peer_group *peers, json_t *alarm, const struct peer *from)
{
    if (!leads(peers)) {
        if (!from) {
            send_to_leader(peers, alarm);
        }
    } else if (!peers->first_alarm) {
        peers->first_alarm = json_incref(alarm);
        send_to_peers(peers, alarm, from);
    }
}

void peer_group_raise(struct peer_group *peers, enum peer_cause cause, int64_t span_ms)
{
    const struct peer_alarm alarm = {cause, peer_group_name(peers, peer_group_self(peers)), NULL,
                                     span_ms};
    SCOPED_JSON json_t *message = alarm_new(peers, &alarm);
    spread(peers, message, NULL);
}

int64_t peer_group_failure_span_ms(const json_t *diagnosis)
{
    return (str_eq(json_get_str(diagnosis, "Kind"), "effect") ? 2 : 1) * RANK_GROUP_PAUSE_MS;
}

static void part(struct peer *peer)
{
    link_free(TAKE(peer->link));
    peer->presence = PEER_GONE;
    wake(peer->peers);
}

/* Takes `text`. */
static void lose(struct peer *peer, char *text)
{
    struct peer_group *peers = peer->peers;
    const struct peer_alarm alarm = {PEER_LOST, peer_group_name(peers, index_of(peer)), text,
                                     peer->silent_beats * beat_ms(peers)};
    part(peer);
    if (!peers->leaving) {
        SCOPED_JSON json_t *message = alarm_new(peers, &alarm);
        spread(peers, message, peer);
        peers->options.on_alarm(&alarm, peers->options.arg);
    }
    free(text);
}

static void take_alarm(struct peer_group *peers, const json_t *body, const struct peer *from)
{
    int64_t cause = json_get_int(body, "Cause", PEER_FAILED);
    const struct peer_alarm alarm = {
        .cause = cause >= 0 && cause <= PEER_INTERRUPTED ? (enum peer_cause)cause : PEER_FAILED,
        .host = json_get_str(body, "Host") ?: "",
        .text = json_get_str(body, "Text") ?: "",
        .span_ms = MIN(MAX(json_get_int(body, "SpanMs", 0), 0), DAY_MS),
    };
    SCOPED_JSON json_t *message = alarm_new(peers, &alarm);
    spread(peers, message, from);
    peers->options.on_alarm(&alarm, peers->options.arg);
}

static void deliver(struct peer_group *peers, size_t from, const json_t *message)
{
    const struct subscription *subscription =
        map_get(&peers->subscriptions, json_get_str(message, "Topic") ?: "");
    if (subscription) {
        subscription->handler(from, json_object_get(message, "Body"), subscription->arg);
    }
    wake(peers);
}

static void deliver_own(void *arg)
{
    struct peer_group *peers = arg;
    SCOPED_JSON json_t *messages = TAKE_AND_SET(peers->for_self, json_array());
    for (size_t i = 0; i < json_array_size(messages); i++) {
        deliver(peers, peer_group_self(peers), json_array_get(messages, i));
    }
}

static void forget_unnamed(struct peer_group *peers, const struct link *link)
{
    VEC_EACH(item, &peers->unnamed) {
        if (*item == link) {
            *item = peers->unnamed.items[--peers->unnamed.len];
            return;
        }
    }
}

static void take_hello(struct peer_group *peers, struct link *link, const json_t *message)
{
    forget_unnamed(peers, link);
    size_t host = (size_t)json_get_int(message, "From", LEADER);
    if (host >= peer_group_size(peers) || peer_group_presence(peers, host) != PEER_AWAITED) {
        link_free(link);
        return;
    }
    struct peer *peer = &peers->peers[host];
    peer->link = link;
    peer->presence = PEER_PRESENT;
    link_set_arg(link, peer);
    if (peers->first_alarm) {
        link_send(link, peers->first_alarm);
    }
    wake(peers);
}

/* Until its hello, a caller's `arg` is the leader's own entry. */
static void on_message(struct link *link, const json_t *message, void *arg)
{
    struct peer *peer = arg;
    struct peer_group *peers = peer->peers;
    const char *topic = json_get_str(message, "Topic");
    peer->silent_beats = 0;
    if (peer->link != link) {
        take_hello(peers, link, message);
    } else if (str_eq(topic, TOPIC_GOODBYE)) {
        part(peer);
    } else if (peers->leaving || str_eq(topic, TOPIC_BEAT)) {
        return;
    } else if (str_eq(topic, TOPIC_ALARM)) {
        take_alarm(peers, json_object_get(message, "Body"), peer);
        wake(peers);
    } else {
        deliver(peers, index_of(peer), message);
    }
}

static void on_open(struct link *link, void *arg)
{
    struct peer *peer = arg;
    struct peer_group *peers = peer->peers;
    if (leads(peers)) {
        VEC_PUSH(&peers->unnamed, link);
        return;
    }
    peer->presence = PEER_PRESENT;
    for (size_t i = 0; i < json_array_size(peers->for_leader); i++) {
        link_send(link, json_array_get(peers->for_leader, i));
    }
    json_array_clear(peers->for_leader);
    wake(peers);
}

static void on_close(struct link *link, const struct error *why, void *arg)
{
    struct peer *peer = arg;
    struct peer_group *peers = peer->peers;
    if (peer->link != link) {
        forget_unnamed(peers, link);
        link_free(link);
    } else if (peer->presence == PEER_PRESENT) {
        lose(peer, xasprintf("host %s has died or is cut off: %s",
                             peer_group_name(peers, index_of(peer)), why->text));
    } else {
        link_free(TAKE(peer->link));
        peers->dial_error = *why;
        loop_timer_set(peers->dial_timer, peers->dial_pause_ms);
        peers->dial_pause_ms = MIN(2 * peers->dial_pause_ms, LAST_DIAL_PAUSE_MS);
    }
}

static struct link_options link_options(struct peer_group *peers)
{
    static const struct link_handlers handlers = {on_open, on_message, on_close};
    return (struct link_options){peers->secret, "crew", &handlers, &peers->peers[LEADER]};
}

static void dial(void *arg)
{
    struct peer_group *peers = arg;
    const struct link_options options = link_options(peers);
    if (peer_group_presence(peers, LEADER) == PEER_AWAITED) {
        peers->peers[LEADER].link =
            link_dial(peers->loop, peers->leader, peers->options.port, &options);
    }
}

static void on_start_limit(void *arg)
{
    struct peer_group *peers = arg;
    SCOPED(freep)
    char *step = leads(peers) ? xasprintf("it never called %s on port %d",
                                          peer_group_name(peers, LEADER), peers->options.port)
                              : xasprintf("calling it on port %d: %s", peers->options.port,
                                          peers->dial_error.text);
    EACH_PEER(peer, peers) {
        if (peer->presence == PEER_AWAITED) {
            lose(peer, xasprintf("host %s did not join the job within %s: %s",
                                 peer_group_name(peers, index_of(peer)),
                                 units_time(peers->options.start_timeout_ms).text, step));
        }
    }
}

static void beat(void *arg)
{
    struct peer_group *peers = arg;
    int64_t timeout_ms = peers->options.host_timeout_ms;
    SCOPED_JSON json_t *message = message_new(peers, TOPIC_BEAT, NULL);
    send_to_peers(peers, message, NULL);
    EACH_PEER(peer, peers) {
        if (peer->presence == PEER_PRESENT && peer->silent_beats++ == BEATS_PER_TIMEOUT) {
            lose(peer, xasprintf("host %s is frozen or cut off: %s has not heard from it for %s",
                                 peer_group_name(peers, index_of(peer)),
                                 peer_group_name(peers, peer_group_self(peers)),
                                 units_time(timeout_ms).text));
        }
    }
    loop_timer_set(peers->beat_timer, beat_ms(peers));
}

bool peer_group_start(struct loop *loop, const struct peer_group_options *options,
                      struct peer_group **ret_peers, struct error *err)
{
    struct peer_group *peers = xmalloc(sizeof(*peers));
    *peers = (struct peer_group){
        .loop = loop,
        .options = *options,
        .leader = xstrdup(options->leader),
        .secret = xstrdup(options->secret),
        .for_leader = json_array(),
        .dial_pause_ms = FIRST_DIAL_PAUSE_MS,
        .dial_error.text = "no answer",
        .for_self = json_array(),
        .self_timer = loop_timer(loop, deliver_own, peers),
        .dial_timer = loop_timer(loop, dial, peers),
        .start_timer = loop_timer(loop, on_start_limit, peers),
        .beat_timer = loop_timer(loop, beat, peers),
    };
    strv_extend(&peers->hosts, options->hosts);
    peers->peers = xcalloc(peer_group_size(peers), sizeof(*peers->peers));
    for (size_t i = 0; i < peer_group_size(peers); i++) {
        peers->peers[i] =
            (struct peer){peers, .presence = i == options->self ? PEER_PRESENT : PEER_AWAITED};
    }
    if (leads(peers)) {
        const struct link_options listening = link_options(peers);
        proc_allow_files(peer_group_size(peers) + SPARE_FILES);
        if (!link_listen(loop, options->listens_on_all ? NULL : options->leader, options->port,
                         &listening, &peers->listener, err)) {
            peer_group_free(peers);
            return error_wrap(err, "wait for the other hosts");
        }
    } else {
        peer_group_tell_leader(peers, TOPIC_HELLO, NULL);
        loop_timer_set(peers->dial_timer, 0);
    }
    loop_timer_set(peers->start_timer, options->start_timeout_ms);
    loop_timer_set(peers->beat_timer, 0);
    *ret_peers = peers;
    return true;
}

static bool is_alone(void *arg)
{
    struct peer_group *peers = arg;
    EACH_PEER(peer, peers) {
        if (peer->presence == PEER_PRESENT) {
            return false;
        }
    }
    return true;
}

static void part_from_all(void *arg)
{
    struct peer_group *peers = arg;
    EACH_PEER(peer, peers) {
        part(peer);
    }
}

/* The other side hangs up first: closing with its beats unread would drop our last words. */
static void say_goodbye(struct peer_group *peers)
{
    peers->leaving = true;
    link_listener_free(TAKE(peers->listener));
    SCOPED_JSON json_t *message = message_new(peers, TOPIC_GOODBYE, NULL);
    send_to_peers(peers, message, NULL);
    VEC_EACH(link, &peers->unnamed) {
        link_send(*link, message);
        link_free(*link);
    }
    peers->unnamed.len = 0;
    struct loop_source *timer = loop_timer(peers->loop, part_from_all, peers);
    loop_timer_set(timer, GOODBYE_MS);
    peer_group_wait(peers, is_alone, peers);
    loop_source_free(timer);
    part_from_all(peers);
}

void peer_group_free(struct peer_group *peers)
{
    if (!peers) {
        return;
    }
    map_done_with(&peers->subscriptions, free);
    say_goodbye(peers);
    loop_source_free(peers->self_timer);
    loop_source_free(peers->dial_timer);
    loop_source_free(peers->start_timer);
    loop_source_free(peers->beat_timer);
    json_decref(peers->for_self);
    json_decref(peers->for_leader);
    json_decref(peers->first_alarm);
    free(peers->unnamed.items);
    free(peers->peers);
    free(peers->secret);
    free(peers->leader);
    strv_done(&peers->hosts);
    free(peers);
}
