#include "job/status/describe_kind.h"

#include <string.h>

#include "base/fs.h"
#include "base/utf8.h"
#include "job/status/describe.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "spec/trial.h"
#include "spec/tuning.h"

enum { MESSAGE_BYTES = 1024, MESSAGE_FILE_MAX_BYTES = 65536 };

/* The start of all hosts' messages, a line each. */
static void add_exit_message(const struct job *job, json_t *answer)
{
    SCOPED(buf_done) struct buf all = {0};
    for (size_t i = 0; i < job->spec->hosts.len && all.len < MESSAGE_BYTES; i++) {
        SCOPED(freep)
        char *path = layout_attempt_file(job->dir, job->state.attempt, job->spec->hosts.items[i],
                                         LAYOUT_MESSAGE);
        SCOPED(buf_done) struct buf own = {0};
        struct error absent;
        if (fs_read(path, MESSAGE_FILE_MAX_BYTES, &own, &absent) && own.len > 0) {
            buf_printf(&all, "%s%s", all.len > 0 && all.data[all.len - 1] != '\n' ? "\n" : "",
                       own.data);
        }
    }
    if (all.len > 0) {
        all.data[utf8_prefix(all.data, MESSAGE_BYTES)] = '\0';
        json_set_str(answer, "ExitMessage", all.data);
    }
}

json_t *describe_kind_summary(const struct job *job)
{
    const struct spec *spec = job->spec;
    const struct state *state = &job->state;
    if (spec->kind == &job_kind_training) {
        return describe_summary(job);
    }
    SCOPED(freep) char *arn = spec_arn(spec);
    json_t *summary = json_pack("{so so}", "CreationTime", describe_time(state->created_ms),
                                "LastModifiedTime", describe_time(state->modified_ms));
    json_set_str(summary, job_kind_word(spec->kind, "JobName").text, spec->name);
    json_set_str(summary, job_kind_word(spec->kind, "JobArn").text, arn);
    json_set_str(summary, job_kind_word(spec->kind, "JobStatus").text,
                 state_status_name(state->status));
    json_set_str(summary, "FailureReason", state->failure_reason);
    if (state->ended_ms) {
        json_object_set_new(summary, job_kind_word(spec->kind, "EndTime").text,
                            describe_time(state->ended_ms));
    }
    if (spec->kind->is_controller) {
        json_object_update_new(summary, json_deep_copy(json_object_get(state->fields, FIELD_SEARCH))
                                            ?: trial_counters(&(struct trials){0}));
        request_carry(summary, "Strategy", spec->own_request, TUNING_CONFIG ".Strategy");
        request_carry(summary, "ResourceLimits", spec->own_request,
                      TUNING_CONFIG ".ResourceLimits");
    } else if (state_has_ended(state)) {
        add_exit_message(job, summary);
    }
    return summary;
}

json_t *describe_kind(const struct job *job, int64_t wall_ms)
{
    const struct job_kind *kind = job->spec->kind;
    SCOPED_JSON json_t *plan = describe_job(job, wall_ms);
    if (kind == &job_kind_training) {
        return TAKE(plan);
    }
    json_t *answer = describe_kind_summary(job);
    json_object_update_missing_new(answer, spec_echo(job->spec));
    if (kind->is_controller) {
        json_object_del(answer, "Strategy");
        json_object_del(answer, "ResourceLimits");
        request_set(answer, "ConsumedResources.RuntimeInSeconds",
                    json_integer(describe_duration_ms(job, wall_ms) / SECOND_MS));
    } else {
        request_carry(answer, job_kind_word(kind, "StartTime").text, plan, "TrainingStartTime");
    }
    request_carry(answer, "Spotter", plan, "Spotter");
    return answer;
}
