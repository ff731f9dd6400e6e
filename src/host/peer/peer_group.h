/* peer_group: makes the hosts of one attempt act as one job, with no keeper. On the loop's thread.
 *
 * Each host's agent, or its `train` where that runs alone, keeps a link to the first host, the
 * leader. Over it go heartbeats, alarms, and the messages of other modules. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "sys/loop.h"

enum peer_cause {
    PEER_FAILED,      /* the host's script, or a step before it */
    PEER_LOST,        /* the host never started, or has died, frozen or been cut off */
    PEER_STOPPED,     /* the host was asked to stop */
    PEER_INTERRUPTED, /* the host is about to be taken away */
};

/* Why all hosts must end. */
struct peer_alarm {
    enum peer_cause cause;
    const char *host;
    const char *text; /* for PEER_LOST, the whole reason */
    /* PEER_FAILED: for scripts to end by themselves. PEER_LOST: since the host was last heard.
     * PEER_INTERRUPTED: until it goes. */
    int64_t span_ms;
};

struct peer_group_options {
    char *const *hosts; /* NULL-terminated; the first leads */
    size_t self;
    const char *leader;  /* its address or name */
    bool listens_on_all; /* else the leader listens only on that, which is then numeric */
    int port;
    const char *secret;
    int64_t start_timeout_ms; /* for each host to join; NEVER_MS if it need not */
    int64_t host_timeout_ms;  /* of silence, once it has */
    /* For the job's first alarm, unless it is this host's own, and for each peer that is lost. The
     * leader hears every alarm. */
    void (*on_alarm)(const struct peer_alarm *alarm, void *arg);
    void *arg;
};

struct peer_group;

bool peer_group_start(struct loop *loop, const struct peer_group_options *options,
                      struct peer_group **ret_peers, struct error *err);

/* Says goodbye, so that this host does not count as lost. Accepts NULL. Free it before the loop. */
void peer_group_free(struct peer_group *peers);

size_t peer_group_size(const struct peer_group *peers);
size_t peer_group_self(const struct peer_group *peers); /* 0 on the leader */
const char *peer_group_name(const struct peer_group *peers, size_t host);

enum peer_presence { PEER_AWAITED, PEER_PRESENT, PEER_GONE };

/* The leader knows it of every host, and the others only of the leader. */
enum peer_presence peer_group_presence(const struct peer_group *peers, size_t host);

/* Tells all other hosts that they must end. */
void peer_group_raise(struct peer_group *peers, enum peer_cause cause, int64_t span_ms);

/* The span for a failure with this diagnosis, which may be NULL. A rank that has raised may be slow
 * to say so, and after a mere effect the cause is surely still to come. */
int64_t peer_group_failure_span_ms(const json_t *diagnosis);

/* Messages by topic, which has one subscriber on a host; NULL unsubscribes. They arrive in order,
 * never inside the call that sends them, and the sender is among those told. Those to the leader
 * wait until it is there; those to all reach the hosts that are present. Both take the reference to
 * `body`. */
typedef void peer_group_handler(size_t from, const json_t *body, void *arg);
void peer_group_subscribe(struct peer_group *peers, const char *topic, peer_group_handler *handler,
                          void *arg);
void peer_group_tell_leader(struct peer_group *peers, const char *topic, json_t *body);
void peer_group_tell_all(struct peer_group *peers, const char *topic,
                         json_t *body); /* from the leader */

/* Runs the loop until `done`, which is asked after each message and each change of presence. */
void peer_group_wait(struct peer_group *peers, bool (*done)(void *arg), void *arg);
