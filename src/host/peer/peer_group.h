/* crew: makes the hosts of one attempt act as one job, with no keeper. On the loop's thread.
 *
 * Each host's agent, or its `train` where that runs alone, keeps a link to the first host, the
 * leader. Over it go heartbeats, alarms, and the messages of other modules. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "sys/loop.h"

enum crew_cause {
    CREW_FAILED,      /* the host's script, or a step before it */
    CREW_LOST,        /* the host never started, or has died, frozen or been cut off */
    CREW_STOPPED,     /* the host was asked to stop */
    CREW_INTERRUPTED, /* the host is about to be taken away */
};

/* Why all hosts must end. */
struct crew_alarm {
    enum crew_cause cause;
    const char *host;
    const char *text; /* for CREW_LOST, the whole reason */
    /* CREW_FAILED: for scripts to end by themselves. CREW_LOST: since the host was last heard.
     * CREW_INTERRUPTED: until it goes. */
    int64_t span_ms;
};

struct crew_options {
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
    void (*on_alarm)(const struct crew_alarm *alarm, void *arg);
    void *arg;
};

struct crew;

bool crew_start(struct loop *loop, const struct crew_options *options, struct crew **ret_crew,
                struct error *err);

/* Says goodbye, so that this host does not count as lost. Accepts NULL. Free it before the loop. */
void crew_free(struct crew *crew);

size_t crew_size(const struct crew *crew);
size_t crew_self(const struct crew *crew); /* 0 on the leader */
const char *crew_name(const struct crew *crew, size_t host);

enum crew_presence { CREW_AWAITED, CREW_PRESENT, CREW_GONE };

/* The leader knows it of every host, and the others only of the leader. */
enum crew_presence crew_presence(const struct crew *crew, size_t host);

/* Tells all other hosts that they must end. */
void crew_raise(struct crew *crew, enum crew_cause cause, int64_t span_ms);

/* The span for a failure with this diagnosis, which may be NULL. A rank that has raised may be slow
 * to say so, and after a mere effect the cause is surely still to come. */
int64_t crew_failure_span_ms(const json_t *diagnosis);

/* Messages by topic, which has one subscriber on a host; NULL unsubscribes. They arrive in order,
 * never inside the call that sends them, and the sender is among those told. Those to the leader
 * wait until it is there; those to all reach the hosts that are present. Both take the reference to
 * `body`. */
typedef void crew_handler(size_t from, const json_t *body, void *arg);
void crew_subscribe(struct crew *crew, const char *topic, crew_handler *handler, void *arg);
void crew_tell_leader(struct crew *crew, const char *topic, json_t *body);
void crew_tell_all(struct crew *crew, const char *topic, json_t *body); /* from the leader */

/* Runs the loop until `done`, which is asked after each message and each change of presence. */
void crew_wait(struct crew *crew, bool (*done)(void *arg), void *arg);
