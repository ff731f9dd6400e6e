/* A message is {Topic, From, Body}. The crew's own topics begin with a dot. */
#include "host/peer/peer_group.h"

#include <sys/resource.h>

#include "base/map.h"
#include "base/str.h"
#include "base/vec.h"
#include "launch/cohort.h"
#include "net/link.h"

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
    struct crew *crew;
    struct link *link;
    enum crew_presence presence;
    int silent_beats;
};

struct subscription {
    crew_handler *handler;
    void *arg;
};

struct crew {
    struct loop *loop;
    struct crew_options options; /* its texts are those below */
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

size_t crew_size(const struct crew *crew)
{
    return crew->hosts.len;
}

size_t crew_self(const struct crew *crew)
{
    return crew->options.self;
}

const char *crew_name(const struct crew *crew, size_t host)
{
    return crew->hosts.items[host];
}

enum crew_presence crew_presence(const struct crew *crew, size_t host)
{
    return crew->peers[host].presence;
}

static bool leads(const struct crew *crew)
{
    return crew_self(crew) == LEADER;
}

static int64_t beat_ms(const struct crew *crew)
{
    return MAX(crew->options.host_timeout_ms / BEATS_PER_TIMEOUT, 1);
}

static size_t index_of(const struct peer *peer)
{
    return (size_t)(peer - peer->crew->peers);
}

/* The hosts that this one has, or will have, a link to. */
#define EACH_PEER(peer, crew)                                                                      \
    for (struct peer * (peer) = (crew)->peers + leads(crew);                                       \
         (peer) < (crew)->peers + (leads(crew) ? crew_size(crew) : 1); (peer)++)

static void wake(struct crew *crew)
{
    if (TAKE_AND_SET(crew->waiting, false)) {
        loop_quit(crew->loop);
    }
}

void crew_wait(struct crew *crew, bool (*done)(void *arg), void *arg)
{
    while (!done(arg)) {
        crew->waiting = true;
        loop_run(crew->loop);
    }
    crew->waiting = false;
}

static json_t *message_new(const struct crew *crew, const char *topic, json_t *body)
{
    return json_pack("{ss sI so*}", "Topic", topic, "From", (json_int_t)crew_self(crew), "Body",
                     body);
}

static void send_to_peers(struct crew *crew, const json_t *message, const struct peer *except)
{
    EACH_PEER(peer, crew) {
        if (peer->presence == CREW_PRESENT && peer != except) {
            link_send(peer->link, message);
        }
    }
}

static void send_to_self(struct crew *crew, json_t *message)
{
    json_array_append(crew->for_self, message);
    loop_timer_set(crew->self_timer, 0);
}

static void send_to_leader(struct crew *crew, json_t *message)
{
    if (leads(crew)) {
        send_to_self(crew, message);
    } else if (crew_presence(crew, LEADER) == CREW_AWAITED) {
        json_array_append(crew->for_leader, message);
    } else {
        send_to_peers(crew, message, NULL);
    }
}

void crew_tell_leader(struct crew *crew, const char *topic, json_t *body)
{
    SCOPED_JSON json_t *message = message_new(crew, topic, body);
    send_to_leader(crew, message);
}

void crew_tell_all(struct crew *crew, const char *topic, json_t *body)
{
    SCOPED_JSON json_t *message = message_new(crew, topic, body);
    send_to_peers(crew, message, NULL);
    send_to_self(crew, message);
}

void crew_subscribe(struct crew *crew, const char *topic, crew_handler *handler, void *arg)
{
    free(map_remove(&crew->subscriptions, topic));
    if (handler) {
        struct subscription *subscription = xmalloc(sizeof(*subscription));
        *subscription = (struct subscription){handler, arg};
        map_put(&crew->subscriptions, topic, subscription);
    }
}

static json_t *alarm_new(const struct crew *crew, const struct crew_alarm *alarm)
{
    return message_new(crew, TOPIC_ALARM,
                       json_pack("{si ss so sI}", "Cause", alarm->cause, "Host", alarm->host,
                                 "Text", json_text(alarm->text ?: ""), "SpanMs",
                                 (json_int_t)alarm->span_ms));
}

/* Only the first alarm is passed on: it ends every host, and each of them then has one to raise. */
static void spread(struct crew *crew, json_t *alarm, const struct peer *from)
{
    if (!leads(crew)) {
        if (!from) {
            send_to_leader(crew, alarm);
        }
    } else if (!crew->first_alarm) {
        crew->first_alarm = json_incref(alarm);
        send_to_peers(crew, alarm, from);
    }
}

void crew_raise(struct crew *crew, enum crew_cause cause, int64_t span_ms)
{
    const struct crew_alarm alarm = {cause, crew_name(crew, crew_self(crew)), NULL, span_ms};
    SCOPED_JSON json_t *message = alarm_new(crew, &alarm);
    spread(crew, message, NULL);
}

int64_t crew_failure_span_ms(const json_t *diagnosis)
{
    return (str_eq(json_get_str(diagnosis, "Kind"), "effect") ? 2 : 1) * COHORT_PAUSE_MS;
}

static void part(struct peer *peer)
{
    link_free(TAKE(peer->link));
    peer->presence = CREW_GONE;
    wake(peer->crew);
}

/* Takes `text`. */
static void lose(struct peer *peer, char *text)
{
    struct crew *crew = peer->crew;
    const struct crew_alarm alarm = {CREW_LOST, crew_name(crew, index_of(peer)), text,
                                     peer->silent_beats * beat_ms(crew)};
    part(peer);
    if (!crew->leaving) {
        SCOPED_JSON json_t *message = alarm_new(crew, &alarm);
        spread(crew, message, peer);
        crew->options.on_alarm(&alarm, crew->options.arg);
    }
    free(text);
}

static void take_alarm(struct crew *crew, const json_t *body, const struct peer *from)
{
    int64_t cause = json_get_int(body, "Cause", CREW_FAILED);
    const struct crew_alarm alarm = {
        .cause = cause >= 0 && cause <= CREW_INTERRUPTED ? (enum crew_cause)cause : CREW_FAILED,
        .host = json_get_str(body, "Host") ?: "",
        .text = json_get_str(body, "Text") ?: "",
        .span_ms = MIN(MAX(json_get_int(body, "SpanMs", 0), 0), DAY_MS),
    };
    SCOPED_JSON json_t *message = alarm_new(crew, &alarm);
    spread(crew, message, from);
    crew->options.on_alarm(&alarm, crew->options.arg);
}

static void deliver(struct crew *crew, size_t from, const json_t *message)
{
    const struct subscription *subscription =
        map_get(&crew->subscriptions, json_get_str(message, "Topic") ?: "");
    if (subscription) {
        subscription->handler(from, json_object_get(message, "Body"), subscription->arg);
    }
    wake(crew);
}

static void deliver_own(void *arg)
{
    struct crew *crew = arg;
    SCOPED_JSON json_t *messages = TAKE_AND_SET(crew->for_self, json_array());
    for (size_t i = 0; i < json_array_size(messages); i++) {
        deliver(crew, crew_self(crew), json_array_get(messages, i));
    }
}

static void forget_unnamed(struct crew *crew, const struct link *link)
{
    VEC_EACH(item, &crew->unnamed) {
        if (*item == link) {
            *item = crew->unnamed.items[--crew->unnamed.len];
            return;
        }
    }
}

static void take_hello(struct crew *crew, struct link *link, const json_t *message)
{
    forget_unnamed(crew, link);
    size_t host = (size_t)json_get_int(message, "From", LEADER);
    if (host >= crew_size(crew) || crew_presence(crew, host) != CREW_AWAITED) {
        link_free(link);
        return;
    }
    struct peer *peer = &crew->peers[host];
    peer->link = link;
    peer->presence = CREW_PRESENT;
    link_set_arg(link, peer);
    if (crew->first_alarm) {
        link_send(link, crew->first_alarm);
    }
    wake(crew);
}

/* Until its hello, a caller's `arg` is the leader's own entry. */
static void on_message(struct link *link, const json_t *message, void *arg)
{
    struct peer *peer = arg;
    struct crew *crew = peer->crew;
    const char *topic = json_get_str(message, "Topic");
    peer->silent_beats = 0;
    if (peer->link != link) {
        take_hello(crew, link, message);
    } else if (str_eq(topic, TOPIC_GOODBYE)) {
        part(peer);
    } else if (crew->leaving || str_eq(topic, TOPIC_BEAT)) {
        return;
    } else if (str_eq(topic, TOPIC_ALARM)) {
        take_alarm(crew, json_object_get(message, "Body"), peer);
        wake(crew);
    } else {
        deliver(crew, index_of(peer), message);
    }
}

static void on_open(struct link *link, void *arg)
{
    struct peer *peer = arg;
    struct crew *crew = peer->crew;
    if (leads(crew)) {
        VEC_PUSH(&crew->unnamed, link);
        return;
    }
    peer->presence = CREW_PRESENT;
    for (size_t i = 0; i < json_array_size(crew->for_leader); i++) {
        link_send(link, json_array_get(crew->for_leader, i));
    }
    json_array_clear(crew->for_leader);
    wake(crew);
}

static void on_close(struct link *link, const struct error *why, void *arg)
{
    struct peer *peer = arg;
    struct crew *crew = peer->crew;
    if (peer->link != link) {
        forget_unnamed(crew, link);
        link_free(link);
    } else if (peer->presence == CREW_PRESENT) {
        lose(peer, xasprintf("host %s has died or is cut off: %s", crew_name(crew, index_of(peer)),
                             why->text));
    } else {
        link_free(TAKE(peer->link));
        crew->dial_error = *why;
        loop_timer_set(crew->dial_timer, crew->dial_pause_ms);
        crew->dial_pause_ms = MIN(2 * crew->dial_pause_ms, LAST_DIAL_PAUSE_MS);
    }
}

static struct link_options link_options(struct crew *crew)
{
    static const struct link_handlers handlers = {on_open, on_message, on_close};
    return (struct link_options){crew->secret, "crew", &handlers, &crew->peers[LEADER]};
}

static void dial(void *arg)
{
    struct crew *crew = arg;
    const struct link_options options = link_options(crew);
    if (crew_presence(crew, LEADER) == CREW_AWAITED) {
        crew->peers[LEADER].link =
            link_dial(crew->loop, crew->leader, crew->options.port, &options);
    }
}

static void on_start_limit(void *arg)
{
    struct crew *crew = arg;
    SCOPED(freep)
    char *step = leads(crew) ? xasprintf("it never called %s on port %d", crew_name(crew, LEADER),
                                         crew->options.port)
                             : xasprintf("calling it on port %d: %s", crew->options.port,
                                         crew->dial_error.text);
    EACH_PEER(peer, crew) {
        if (peer->presence == CREW_AWAITED) {
            lose(peer, xasprintf("host %s did not join the job within %s: %s",
                                 crew_name(crew, index_of(peer)),
                                 units_time(crew->options.start_timeout_ms).text, step));
        }
    }
}

static void beat(void *arg)
{
    struct crew *crew = arg;
    int64_t timeout_ms = crew->options.host_timeout_ms;
    SCOPED_JSON json_t *message = message_new(crew, TOPIC_BEAT, NULL);
    send_to_peers(crew, message, NULL);
    EACH_PEER(peer, crew) {
        if (peer->presence == CREW_PRESENT && peer->silent_beats++ == BEATS_PER_TIMEOUT) {
            lose(peer, xasprintf("host %s is frozen or cut off: %s has not heard from it for %s",
                                 crew_name(crew, index_of(peer)), crew_name(crew, crew_self(crew)),
                                 units_time(timeout_ms).text));
        }
    }
    loop_timer_set(crew->beat_timer, beat_ms(crew));
}

static void allow_files(size_t count)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < count) {
        limit.rlim_cur = MIN(count, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

bool crew_start(struct loop *loop, const struct crew_options *options, struct crew **ret_crew,
                struct error *err)
{
    struct crew *crew = xmalloc(sizeof(*crew));
    *crew = (struct crew){
        .loop = loop,
        .options = *options,
        .leader = xstrdup(options->leader),
        .secret = xstrdup(options->secret),
        .for_leader = json_array(),
        .dial_pause_ms = FIRST_DIAL_PAUSE_MS,
        .dial_error.text = "no answer",
        .for_self = json_array(),
        .self_timer = loop_timer(loop, deliver_own, crew),
        .dial_timer = loop_timer(loop, dial, crew),
        .start_timer = loop_timer(loop, on_start_limit, crew),
        .beat_timer = loop_timer(loop, beat, crew),
    };
    strv_extend(&crew->hosts, options->hosts);
    crew->peers = xcalloc(crew_size(crew), sizeof(*crew->peers));
    for (size_t i = 0; i < crew_size(crew); i++) {
        crew->peers[i] =
            (struct peer){crew, .presence = i == options->self ? CREW_PRESENT : CREW_AWAITED};
    }
    if (leads(crew)) {
        const struct link_options listening = link_options(crew);
        allow_files(crew_size(crew) + SPARE_FILES);
        if (!link_listen(loop, options->listens_on_all ? NULL : options->leader, options->port,
                         &listening, &crew->listener, err)) {
            crew_free(crew);
            return error_wrap(err, "wait for the other hosts");
        }
    } else {
        crew_tell_leader(crew, TOPIC_HELLO, NULL);
        loop_timer_set(crew->dial_timer, 0);
    }
    loop_timer_set(crew->start_timer, options->start_timeout_ms);
    loop_timer_set(crew->beat_timer, 0);
    *ret_crew = crew;
    return true;
}

static bool is_alone(void *arg)
{
    struct crew *crew = arg;
    EACH_PEER(peer, crew) {
        if (peer->presence == CREW_PRESENT) {
            return false;
        }
    }
    return true;
}

static void part_from_all(void *arg)
{
    struct crew *crew = arg;
    EACH_PEER(peer, crew) {
        part(peer);
    }
}

/* The other side hangs up first: closing with its beats unread would drop our last words. */
static void say_goodbye(struct crew *crew)
{
    crew->leaving = true;
    link_listener_free(TAKE(crew->listener));
    SCOPED_JSON json_t *message = message_new(crew, TOPIC_GOODBYE, NULL);
    send_to_peers(crew, message, NULL);
    VEC_EACH(link, &crew->unnamed) {
        link_send(*link, message);
        link_free(*link);
    }
    crew->unnamed.len = 0;
    struct loop_source *timer = loop_timer(crew->loop, part_from_all, crew);
    loop_timer_set(timer, GOODBYE_MS);
    crew_wait(crew, is_alone, crew);
    loop_source_free(timer);
    part_from_all(crew);
}

void crew_free(struct crew *crew)
{
    if (!crew) {
        return;
    }
    map_done_with(&crew->subscriptions, free);
    say_goodbye(crew);
    loop_source_free(crew->self_timer);
    loop_source_free(crew->dial_timer);
    loop_source_free(crew->start_timer);
    loop_source_free(crew->beat_timer);
    json_decref(crew->for_self);
    json_decref(crew->for_leader);
    json_decref(crew->first_alarm);
    free(crew->unnamed.items);
    free(crew->peers);
    free(crew->secret);
    free(crew->leader);
    strv_done(&crew->hosts);
    free(crew);
}
