/* merge_hosts: makes one job's phase, status fields and outcome out of the events of its hosts.
 * Pure. */
#pragma once

#include "spec/events.h"
#include "spec/state.h"

struct merge_hosts_host {
    char *status; /* its phase */
    char *message;
    json_t *fields;
    struct outcome outcome; /* of a silent host, the reason is how it went */
    bool gone;
    bool silent; /* it went without telling its outcome */
    bool has_ended;
    bool has_released; /* it is only storing its results, and holds up no next attempt */
    bool has_spoken;   /* it has told its outcome or reported a loss, so it was not frozen */
    size_t reports;    /* by other hosts, that it is lost */
    char *report;      /* the first of them */
    int64_t lost_wall_ms;
    int64_t reported_ms; /* monotonic */
    bool destroyed;
};

struct merge_hosts {
    const struct strv *names;
    struct merge_hosts_host *hosts;
    char *status; /* the job's phase as last entered */
    char *message;
    bool fields_changed;
    int64_t first_wall_ms; /* the times of the first and the last event; 0 without one */
    int64_t last_wall_ms;
    int64_t known_wall_ms; /* the owner may set it: phases until then are in the state already */
};

/* `names` must outlive it. */
void merge_hosts_init(struct merge_hosts *merged, const struct strv *names);
void merge_hosts_done(struct merge_hosts *merged);

/* Returns whether `state` has changed. The job is in the phase of its slowest host. */
bool merge_hosts_event(struct merge_hosts *merged, size_t host, const json_t *event,
                       struct state *state, int64_t now_ms);

/* Brings the status fields in `state` up to date. Returns whether any had changed. */
bool merge_hosts_fields(struct merge_hosts *merged, struct state *state);

/* After the host's last event. A later salvage adds only what became of its files. */
void merge_hosts_gone(struct merge_hosts *merged, size_t index, const char *how, int64_t wall_ms);

/* Whether others have reported the host lost, and it has not answered that within
 * `idle_timeout_ms`. */
bool merge_hosts_is_frozen(const struct merge_hosts *merged, size_t host, int64_t idle_timeout_ms,
                           int64_t now_ms);

/* Whether every host has told its outcome. */
bool merge_hosts_is_complete(const struct merge_hosts *merged);

/* Whether every host has released the next attempt, or has told its outcome and gone. */
bool merge_hosts_is_released(const struct merge_hosts *merged);

/* Once all hosts are gone, or have released the next attempt. `ret_diagnosis` is NULL unless a
 * diagnosis is the reason. */
void merge_hosts_outcome(const struct merge_hosts *merged, struct outcome *ret_outcome,
                         json_t **ret_diagnosis);
