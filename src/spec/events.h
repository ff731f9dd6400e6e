/* events: defines all that passes between a keeper and an agent.
 *
 * Commands go down a pipe as single bytes. Events come back in a file of numbered JSON lines, one
 * file for each attempt on each host, which can be read again from its start at any time. */
#pragma once

#include "base/json.h"

enum command {
    COMMAND_STOP = 's',
    COMMAND_KILL = 'k',      /* a stop with no grace time */
    COMMAND_INTERRUPT = 'i', /* the machine is about to be taken away */
    COMMAND_EVICT = 'e',     /* the scheduler has begun to take it */
    COMMAND_ABANDON = 'a',   /* another host has gone, and has not completed; to a controller that
                                lacks a secret: give way to one that has it */
    COMMAND_STACKS = 't',    /* asks for a FIELD_STACKS */
    COMMAND_CUT = 'c',       /* to a trial's keeper: a stop, since the trial is behind the others */
    COMMAND_LOOK = 'l',      /* to a controller: one of its jobs has ended */
};

bool events_command_stops(enum command command);

/* Each event has Number, TimeMs and one of these as its Type. */
#define EVENT_PHASE "Phase"       /* Status (a secondary status), Message */
#define EVENT_FIELD "Reading"     /* Name, Value: replaces the last one; null withdraws it */
#define EVENT_LOST "Lost"         /* Host, Reason, HeardMs: another host cannot be heard */
#define EVENT_RELEASED "Released" /* a struct outcome: the next attempt may start already */
#define EVENT_ENDED "Ended"       /* a struct outcome */

/* Makes a keeper read the events now. Any other process ignores it. */
#define EVENTS_SIGNAL SIGURG

#define FIELD_TRANSFER "Transfer" /* Label, DoneBytes, TotalBytes */
#define FIELD_MIRROR "Mirror"     /* LastCommitMs, PendingBytes, LagSinceMs, LastError */

#define FIELD_STALL "Stall"     /* while it lasts; its Summary is the status message */
#define FIELD_FROZEN "Frozen"   /* Summary, SinceMs: an agent or the keeper does not run */
#define FIELD_UNHEARD "Unheard" /* Summary, IsDenied: a relay cannot read the job's store */
#define FIELD_DIAGNOSIS "Diagnosis"
#define FIELD_NOTICE                                                                               \
    "Notice" /* Summary, Traceback: a crash that the script logged, and exited with 0 */
#define FIELD_STACKS "Stacks" /* Id, which is new for each answer; Report */

/* How an attempt ended on one host. */
struct outcome {
    enum outcome_kind {
        OUTCOME_COMPLETED,
        OUTCOME_STOPPED,
        OUTCOME_INTERRUPTED, /* through no fault of its own */
        OUTCOME_FAILED,      /* the script did; another attempt may do better */
        OUTCOME_FATAL,       /* a failure that no retry is for, such as one before the script */
        OUTCOME_LOST,        /* the agent ended without saying how */
    } kind;
    int exit_code;
    char *reason;
    char *store_failure; /* why some of what the script wrote is not stored; NULL if all is */
    bool model_stored;   /* on a host but the first: its share of it */
    bool for_peer;       /* it failed only in that another host did */
    bool host_lost;      /* of a whole job: the cause is a host that died, froze or was cut off */
};

json_t *outcome_to_json(const struct outcome *outcome);
void outcome_from_json(const json_t *event, struct outcome *ret_outcome);
void outcome_done(struct outcome *outcome);

/* One end of an event file. */
struct events {
    int fd;
    int64_t offset;
    int64_t count;
};

typedef void events_visitor(const json_t *event, void *arg);

/* Creates the file if it is not there. */
bool events_open(const char *path, struct events *ret_events, struct error *err);
void events_done(struct events *events);

/* Visits the whole lines that are new since the last call. `visit` may be NULL. */
bool events_read(struct events *events, events_visitor *visit, void *arg, struct error *err);

/* The same without keeping the file open. One that is not there yet has no events. */
bool events_follow(const char *path, int64_t *offset, events_visitor *visit, void *arg,
                   struct error *err);

/* Adds to a file that has been read to its end. Takes the reference to `fields`. */
bool events_append(struct events *events, const char *type, json_t *fields, struct error *err);
