/* state: records where a job stands. The keeper changes it; everyone else reads it. Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"

enum { STATE_REASON_MAX = 1024 }; /* characters, as in SageMaker's FailureReason */

/* The secondary status of a job that waits for its turn, here or on a cluster. */
#define STATE_QUEUED "Pending"

enum job_status { JOB_IN_PROGRESS, JOB_STOPPING, JOB_COMPLETED, JOB_FAILED, JOB_STOPPED };

struct transition {
    char *status; /* one of SageMaker's secondary statuses */
    char *message;
    int64_t start_ms;
};

/* Times are wall times, and 0 until they have come. */
struct state {
    enum job_status status;
    int64_t created_ms;
    int64_t modified_ms;
    int64_t ended_ms;
    VEC(struct transition) transitions; /* never empty */
    int attempt;
    int exit_code; /* the script's; 0 if it did not fail */
    char *failure_reason;
    bool model_stored;
    json_t *fields; /* the latest of each kind of status field from the agent (events.h), by name */
};

void state_init(struct state *state, const char *status, const char *message, int64_t now_ms);
void state_done(struct state *state);

/* Begins a secondary status. If it is the current one, only changes its message. */
void state_enter(struct state *state, const char *status, const char *message, int64_t now_ms);
const struct transition *state_current(const struct state *state);

/* Replaces the status field of that name; null withdraws it. */
void state_take_field(struct state *state, const char *name, const json_t *value);

/* Ends the job. For JOB_FAILED, `message` is the reason. */
void state_end(struct state *state, enum job_status status, const char *secondary,
               const char *message, int64_t now_ms);
bool state_has_ended(const struct state *state);

const char *state_status_name(enum job_status status);
bool state_status_parse(const char *name, enum job_status *ret_status);

/* What `spotter run` and `spotter wait` exit with. */
int state_exit_code(const struct state *state);

json_t *state_to_json(const struct state *state);
bool state_from_json(const json_t *json, struct state *ret_state, struct error *err);
