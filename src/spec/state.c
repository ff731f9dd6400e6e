#include "spec/state.h"

#include <signal.h>

#include "base/str.h"
#include "base/utf8.h"
#include "spec/request.h"

static const char *const status_names[] = {
    [JOB_IN_PROGRESS] = "InProgress", [JOB_STOPPING] = "Stopping", [JOB_COMPLETED] = "Completed",
    [JOB_FAILED] = "Failed",          [JOB_STOPPED] = "Stopped",
};

static void add_transition(struct state *state, const char *status, const char *message,
                           int64_t start_ms)
{
    VEC_PUSH(&state->transitions, (struct transition){xstrdup(status), xstrdup(message), start_ms});
}

void state_init(struct state *state, const char *status, const char *message, int64_t now_ms)
{
    *state = (struct state){
        .created_ms = now_ms, .modified_ms = now_ms, .attempt = 1, .fields = json_object()};
    add_transition(state, status, message, now_ms);
}

void state_done(struct state *state)
{
    VEC_EACH(transition, &state->transitions) {
        free(transition->status);
        free(transition->message);
    }
    free(state->transitions.items);
    free(state->failure_reason);
    json_decref(state->fields);
    *state = (struct state){0};
}

const struct transition *state_current(const struct state *state)
{
    return &state->transitions.items[state->transitions.len - 1];
}

void state_enter(struct state *state, const char *status, const char *message, int64_t now_ms)
{
    /* Hosts' clocks differ, and any clock may be set back. The order of events is known. */
    state->modified_ms = MAX(state->modified_ms, now_ms);
    struct transition *current = &state->transitions.items[state->transitions.len - 1];
    if (str_eq(current->status, status)) {
        str_assign(&current->message, message);
    } else {
        add_transition(state, status, message, state->modified_ms);
    }
}

void state_take_field(struct state *state, const char *name, const json_t *value)
{
    json_t *copy = json_is_object(value) ? json_deep_copy(value) : NULL;
    /* Each attempt's mirror knows only its own commits. */
    json_t *last_commit = json_object_get(json_object_get(state->fields, name), "LastCommitMs");
    if (copy && last_commit && json_get_int(copy, "LastCommitMs", 0) == 0) {
        json_object_set(copy, "LastCommitMs", last_commit);
    }
    request_set(state->fields, name, copy);
}

void state_end(struct state *state, enum job_status status, const char *secondary,
               const char *message, int64_t now_ms)
{
    SCOPED(freep) char *cut = xstrndup(message, utf8_prefix(message, STATE_REASON_MAX));
    state_enter(state, secondary, cut, now_ms);
    state->status = status;
    state->ended_ms = state->modified_ms;
    str_assign(&state->failure_reason, status == JOB_FAILED ? cut : NULL);
}

bool state_has_ended(const struct state *state)
{
    return state->status != JOB_IN_PROGRESS && state->status != JOB_STOPPING;
}

const char *state_status_name(enum job_status status)
{
    return status_names[status];
}

bool state_status_parse(const char *name, enum job_status *ret_status)
{
    for (size_t i = 0; i < ARRAY_LEN(status_names); i++) {
        if (str_eq(status_names[i], name)) {
            *ret_status = (enum job_status)i;
            return true;
        }
    }
    return false;
}

int state_exit_code(const struct state *state)
{
    if (state->status == JOB_COMPLETED) {
        return 0;
    }
    return state->status == JOB_STOPPED ? 128 + SIGTERM : state->exit_code ?: 1;
}

json_t *state_to_json(const struct state *state)
{
    json_t *transitions = json_array();
    VEC_EACH(transition, &state->transitions) {
        json_array_append_new(transitions, json_pack("{ss so sI}", "Status", transition->status,
                                                     "Message", json_text(transition->message),
                                                     "StartMs", (json_int_t)transition->start_ms));
    }
    json_t *json =
        json_pack("{ss so sb sO}", "Status", status_names[state->status], "Transitions",
                  transitions, "ModelStored", state->model_stored, "Readings", state->fields);
    json_set_int(json, "CreatedMs", state->created_ms);
    json_set_int(json, "ModifiedMs", state->modified_ms);
    json_set_int(json, "EndedMs", state->ended_ms);
    json_set_int(json, "Attempt", state->attempt);
    json_set_int(json, "ExitCode", state->exit_code);
    json_set_str(json, "FailureReason", state->failure_reason);
    return json;
}

bool state_from_json(const json_t *json, struct state *ret_state, struct error *err)
{
    enum job_status status;
    const json_t *transitions = json_object_get(json, "Transitions");
    if (!state_status_parse(json_get_str(json, "Status"), &status) ||
        json_array_size(transitions) == 0) {
        return error_set(err, ERROR_CORRUPT, "the job's state is damaged");
    }
    struct state state = {
        .status = status,
        .created_ms = json_get_int(json, "CreatedMs", 0),
        .modified_ms = json_get_int(json, "ModifiedMs", 0),
        .ended_ms = json_get_int(json, "EndedMs", 0),
        .attempt = (int)json_get_int(json, "Attempt", 1),
        .exit_code = (int)json_get_int(json, "ExitCode", 0),
        .failure_reason = xstrdup(json_get_str(json, "FailureReason")),
        .model_stored = json_get_bool(json, "ModelStored"),
        .fields = json_deep_copy(json_object_get(json, "Readings")) ?: json_object(),
    };
    size_t i;
    const json_t *transition;
    json_array_foreach(transitions, i, transition) {
        add_transition(&state, json_get_str(transition, "Status") ?: "",
                       json_get_str(transition, "Message") ?: "",
                       json_get_int(transition, "StartMs", 0));
    }
    *ret_state = state;
    return true;
}
