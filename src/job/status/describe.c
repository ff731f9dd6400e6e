#include "job/status/describe.h"

#include "backend/backends.h"
#include "base/clock.h"
#include "base/secrets.h"
#include "base/str.h"
#include "job/status/last_metrics.h"
#include "job/status/rule_status.h"
#include "observe/stall/stall_report.h"
#include "spec/layout.h"
#include "spec/parameters.h"
#include "spec/python_record.h"
#include "spec/request.h"

#define NOTABLE_LAG_MS (30 * SECOND_MS)

static void mask_in_place(const struct secrets *secrets, char **text)
{
    free(TAKE_AND_SET(*text, secrets_mask(secrets, *text)));
}

void describe_hide_secrets(struct job *job)
{
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, job->spec->request);
    secrets_learn_json(&secrets, job->spec->settings);
    SCOPED_JSON json_t *request = secrets_mask_json(&secrets, job->spec->request);
    SCOPED_JSON json_t *settings = secrets_mask_json(&secrets, job->spec->settings);
    json_set_str(request, "TrainingJobName", job->spec->name);
    spec_free(TAKE_AND_SET(job->spec, spec_load(request, settings)));

    /* An earlier release stored these as they came. */
    struct state *state = &job->state;
    mask_in_place(&secrets, &state->failure_reason);
    VEC_EACH(transition, &state->transitions) {
        mask_in_place(&secrets, &transition->message);
    }
    json_decref(TAKE_AND_SET(state->fields, secrets_mask_json(&secrets, state->fields)));
}

json_t *describe_time(int64_t wall_ms)
{
    return wall_ms > 0 ? json_real((double)wall_ms / SECOND_MS) : json_null();
}

int64_t describe_duration_ms(const struct job *job, int64_t wall_ms)
{
    return (job->state.ended_ms ?: wall_ms) - job->state.created_ms;
}

char *describe_hosts(const struct spec *spec, size_t first, size_t count)
{
    char *const *names = spec->hosts.items + first;
    return count == 1 ? xstrdup(*names)
                      : xasprintf("%s %s %s", *names, count == 2 ? "and" : "to", names[count - 1]);
}

static void add_words(struct buf *command, const struct strv *words)
{
    VEC_EACH(word, words) {
        buf_add_str(command, command->len > 0 ? " " : "");
        str_add_shell_word(command, *word);
    }
}

char *describe_command(const struct spec *spec)
{
    struct buf command = {0};
    if (spec->command.len == 0 && spec->program) {
        str_add_shell_word(&command, spec->program);
    }
    add_words(&command, &spec->command);
    add_words(&command, &spec->arguments);
    return buf_take(&command);
}

const char *describe_phase(const struct spec *spec, const struct transition *transition)
{
    return str_eq(transition->status, job_kind_training.phase) ? spec->kind->phase
                                                               : transition->status;
}

json_t *describe_summary(const struct job *job)
{
    const struct state *state = &job->state;
    SCOPED(freep) char *arn = spec_arn(job->spec);
    return json_pack("{ss ss ss ss so so so*}", "TrainingJobName", job->spec->name,
                     "TrainingJobArn", arn, "TrainingJobStatus", state_status_name(state->status),
                     "SecondaryStatus", describe_phase(job->spec, state_current(state)),
                     "CreationTime", describe_time(state->created_ms), "LastModifiedTime",
                     describe_time(state->modified_ms), "TrainingEndTime",
                     state->ended_ms ? describe_time(state->ended_ms) : NULL);
}

static json_t *transitions(const struct job *job)
{
    const struct state *state = &job->state;
    json_t *list = json_array();
    VEC_EACH(transition, &state->transitions) {
        int64_t end_ms =
            transition == state_current(state) ? state->ended_ms : transition[1].start_ms;
        json_array_append_new(list, json_pack("{ss so so* so}", "Status",
                                              describe_phase(job->spec, transition), "StartTime",
                                              describe_time(transition->start_ms), "EndTime",
                                              end_ms ? describe_time(end_ms) : NULL,
                                              "StatusMessage", json_text(transition->message)));
    }
    return list;
}

bool describe_is_nan(const struct state *state)
{
    return json_get_bool(json_object_get(state->fields, FIELD_MIRROR), "NaN");
}

json_t *describe_mirror(const struct state *state, int64_t wall_ms)
{
    const json_t *reading = json_object_get(state->fields, FIELD_MIRROR);
    int64_t since_ms = json_get_int(reading, "LagSinceMs", 0);
    int64_t lag_ms = since_ms > 0 ? MAX((state->ended_ms ?: wall_ms) - since_ms, 0) : 0;
    const char *error = json_get_str(reading, "LastError");
    int64_t safe = json_get_int(reading, "SafeSave", 0);
    const char *place = json_get_str(reading, "Folder");
    return json_pack("{so? so sb so? so sI sf ss?}", "SafeSave", safe ? json_integer(safe) : NULL,
                     "SafeSaveTime", describe_time(json_get_int(reading, "SafeSaveMs", 0)), "NaN",
                     describe_is_nan(state), "Folder",
                     place ? json_sprintf(SPEC_BASE_DIR "/%s", place) : NULL, "LastCommitTime",
                     describe_time(json_get_int(reading, "LastCommitMs", 0)), "PendingBytes",
                     (json_int_t)json_get_int(reading, "PendingBytes", 0), "LagSeconds",
                     (double)lag_ms / SECOND_MS, "LastError", str_empty(error) ? NULL : error);
}

json_t *describe_troubles(const struct state *state, int64_t wall_ms)
{
    SCOPED_JSON json_t *mirror = describe_mirror(state, wall_ms);
    int64_t lag_ms = json_get_ms(mirror, "LagSeconds");
    bool runs = !state_has_ended(state);
    bool lags = runs && (json_get_str(mirror, "LastError") || lag_ms >= NOTABLE_LAG_MS);
    return json_pack(
        "{sb sb sb sI}", "Stalled", runs && json_object_get(state->fields, FIELD_STALL), "Frozen",
        runs && json_object_get(state->fields, FIELD_FROZEN), "NaN", describe_is_nan(state),
        "LagSeconds", (json_int_t)(lags ? lag_ms / SECOND_MS : 0));
}

json_t *describe_stall(const struct state *state, int64_t wall_ms)
{
    return stall_report_as_of(json_object_get(state->fields, FIELD_STALL),
                              state_has_ended(state) ? 0 : wall_ms);
}

static json_t *final_metrics(const struct state *state)
{
    json_t *list = json_array();
    size_t i;
    const json_t *metric;
    json_array_foreach(json_object_get(json_object_get(state->fields, FIELD_METRICS), "Values"), i,
                       metric) {
        json_array_append_new(list,
                              json_pack("{sO sO so}", "MetricName", json_object_get(metric, "Name"),
                                        "Value", json_object_get(metric, "Value"), "Timestamp",
                                        describe_time(json_get_int(metric, "WallMs", 0))));
    }
    return list;
}

char *describe_cluster_id(const struct job *job)
{
    const struct backend *backend = backend_of(job->spec);
    return backend->job_id ? backend->job_id(job->spec, job->dir) : NULL;
}

static json_t *our_part(const struct job *job, int64_t wall_ms)
{
    const struct state *state = &job->state;
    SCOPED(freep) char *dir = layout_attempt_dir(job->dir, state->attempt, LAYOUT_FIRST_HOST);
    json_t *ours =
        json_pack("{si so so? sO? so ss? so so}", "Attempt", state->attempt, "Mirror",
                  describe_mirror(state, wall_ms), "Stall", describe_stall(state, wall_ms),
                  "Diagnosis", json_object_get(state->fields, FIELD_DIAGNOSIS), "ExitCode",
                  state_has_ended(state) ? json_integer(state_exit_code(state)) : json_null(),
                  "Resumes", json_get_str(job->spec->settings, SETTING_RESUMES), "Folder",
                  json_text(dir), "Hosts", json_from_strings(job->spec->hosts.items));
    SCOPED(freep) char *id = describe_cluster_id(job);
    if (id) {
        json_set_str(ours, backend_of(job->spec)->id_field, id);
    }
    return ours;
}

static bool is_queued(const struct state *state, const struct transition *transition)
{
    bool is_being_queued = transition == state->transitions.items && state->transitions.len > 1 &&
                           str_eq(transition[1].status, STATE_QUEUED);
    return is_being_queued || str_eq(transition->status, STATE_QUEUED);
}

int64_t describe_start_ms(const struct state *state)
{
    VEC_EACH(transition, &state->transitions) {
        if (!is_queued(state, transition)) {
            return transition->start_ms;
        }
    }
    return 0;
}

/* Adds when the job left the queue, and how long it has been out of it. */
static void add_training_time(const struct state *state, int64_t wall_ms, json_t *answer)
{
    int64_t start_ms = describe_start_ms(state);
    int64_t total_ms = 0;
    VEC_EACH(transition, &state->transitions) {
        int64_t end_ms = transition == state_current(state) ? state->ended_ms ?: wall_ms
                                                            : transition[1].start_ms;
        total_ms += is_queued(state, transition) ? 0 : end_ms - transition->start_ms;
    }
    if (start_ms) {
        json_object_set_new(answer, "TrainingStartTime", describe_time(start_ms));
        json_set_int(answer, "TrainingTimeInSeconds", MAX(total_ms / SECOND_MS, 1));
    }
}

/* Arguments from Spotter's command line count as hyperparameters. A request's own arguments do not,
 * since its sender expects to get the request back. */
static void add_parameters(const struct spec *spec, json_t *answer)
{
    SCOPED_JSON json_t *parameters = spec_parameters(spec);
    if (json_object_get(spec->settings, SETTING_ARGUMENTS) && json_object_size(parameters) > 0) {
        json_object_update_missing(json_ensure_object(answer, "HyperParameters"), parameters);
    }
}

json_t *describe_job(const struct job *job, int64_t wall_ms)
{
    const struct state *state = &job->state;
    json_t *answer = describe_summary(job);
    json_set_str(answer, "FailureReason", state->failure_reason);
    json_object_update_missing_new(answer, json_deep_copy(job->spec->request));
    json_object_del(answer, "Tags"); /* the API lists those apart */
    if (!request_get(answer, "ResourceConfig.InstanceCount")) {
        request_set(answer, "ResourceConfig.InstanceCount",
                    json_integer((json_int_t)job->spec->hosts.len));
    }
    json_ensure_object(answer, "StoppingCondition");
    SCOPED(freep) char *model = spec_model_uri(job->spec);
    request_set(answer, "ModelArtifacts.S3ModelArtifacts", json_string(model));
    add_parameters(job->spec, answer);
    add_training_time(state, wall_ms, answer);
    json_object_set_new(answer, "SecondaryStatusTransitions", transitions(job));
    json_object_set_new(answer, "FinalMetricDataList", final_metrics(state));
    rule_status_describe(job, answer);
    json_t *ours = our_part(job, wall_ms);
    json_object_set(ours, "Notice", json_object_get(state->fields, FIELD_NOTICE) ?: json_null());
    json_object_set(ours, "Git", json_object_get(job->spec->settings, SETTING_GIT) ?: json_null());
    json_object_set_new(ours, "Python", python_record_read(job->dir) ?: json_null());
    SCOPED(freep) char *uid = NULL;
    struct error just_removed;
    db_read_uid(job->db, job->id, &uid, &just_removed);
    json_set_str(ours, "Id", uid);
    json_set_str(ours, "Kind", job->spec->kind->name);
    json_set_str(ours, "Parent", job->spec->parent);
    json_object_set_new(answer, "Spotter", ours);
    if (job->spec->parent) {
        SCOPED(freep) char *arn = job_kind_arn(&job_kind_tuning, job->spec->parent);
        json_set_str(answer, "TuningJobArn", arn);
    }
    return answer;
}
