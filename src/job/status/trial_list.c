#include "job/status/trial_list.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/path.h"
#include "base/secrets.h"
#include "base/str.h"
#include "base/utf8.h"
#include "job/status/describe.h"
#include "job/status/last_metrics.h"
#include "spec/layout.h"
#include "spec/request.h"

enum { RUNNING_CURVE_POINTS = 32 };

void trial_list_done(struct trial_list *list)
{
    tuning_done(&list->tuning);
    json_decref(list->request);
    trials_done(&list->trials);
}

static void take_event(const json_t *event, void *arg)
{
    struct trial_list *list = arg;
    if ((size_t)json_get_int(event, "Definition", 0) < list->tuning.definitions.len) {
        trials_take(&list->trials, event);
    }
}

bool trial_list_read(struct trial_list *list, const struct job *job, struct error *err)
{
    if (!list->request) {
        list->request = json_deep_copy(job->spec->own_request);
        if (!tuning_read(&list->tuning, list->request, err)) {
            return false;
        }
    }
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_TRIALS);
    if (!events_follow(path, &list->offset, take_event, list, err)) {
        return false;
    }
    size_t i;
    const json_t *running;
    json_array_foreach(request_get(job->state.fields, FIELD_RUNNING ".Trials"), i, running) {
        take_event(running, list);
    }
    return true;
}

json_t *trial_list_summary(const struct trial *trial, const struct tuning *tuning,
                           const char *tuner)
{
    const struct tuning_definition *definition = &tuning->definitions.items[trial->definition];
    SCOPED(freep) char *arn = job_kind_arn(&job_kind_training, trial->name);
    json_t *summary =
        json_pack("{ss ss ss ss ss sO so}", "TrainingJobName", trial->name, "TrainingJobArn", arn,
                  "TuningJobName", tuner, "TrainingJobStatus", state_status_name(trial->status),
                  "ObjectiveStatus", trial_objective_status(trial), "TunedHyperParameters",
                  trial->values, "CreationTime", describe_time(trial->created_ms));
    json_set_str(summary, "TrainingJobDefinitionName", definition->name);
    json_set_str(summary, "FailureReason", trial->status == JOB_FAILED ? trial->reason : NULL);
    if (trial->started_ms) {
        json_object_set_new(summary, "TrainingStartTime", describe_time(trial->started_ms));
    }
    if (trial->ended_ms) {
        json_object_set_new(summary, "TrainingEndTime", describe_time(trial->ended_ms));
    }
    if (trial_has_score(trial)) {
        json_object_set_new(summary, "FinalHyperParameterTuningJobObjectiveMetric",
                            json_pack("{ss ss sf}", "Type",
                                      tuning->stop.sign < 0 ? "Maximize" : "Minimize", "MetricName",
                                      definition->metric, "Value", trial->curve.last.value));
    }
    return summary;
}

static void add_overall_best(json_t *search, const struct spec *spec, const struct tuning *tuning,
                             const struct trial *best, const struct trials *earlier)
{
    if (!str_eq(request_get_str(spec->own_request, "WarmStartConfig.WarmStartType"),
                "IdenticalDataAndAlgorithm")) {
        return;
    }
    const struct trial *theirs = trials_best(earlier, tuning->stop.sign);
    if (theirs && trial_beats(theirs, best, tuning->stop.sign)) {
        const json_t *record =
            json_array_get(json_object_get(spec->settings, SETTING_EARLIER_TRIALS),
                           (size_t)(theirs - earlier->all.items));
        json_object_set_new(search, "OverallBestTrainingJob",
                            trial_list_summary(theirs, tuning, json_get_str(record, "TuningJob")));
    } else {
        request_carry(search, "OverallBestTrainingJob", search, "BestTrainingJob");
    }
}

void trial_list_publish(struct job *job, const struct tuning *tuning, const struct trials *trials,
                        const struct trials *earlier)
{
    json_t *fields = job->state.fields;
    json_t *running = json_array();
    VEC_EACH(trial, &trials->all) {
        if (!trial_has_ended(trial)) {
            json_array_append_new(running, trial_to_json(trial, RUNNING_CURVE_POINTS));
        }
    }
    json_object_set_new(fields, FIELD_RUNNING, json_pack("{so}", "Trials", running));
    json_t *search = trial_counters(trials);
    json_object_set_new(fields, FIELD_SEARCH, search);
    const struct trial *best = trials_best(trials, tuning->stop.sign);
    if (best) {
        json_object_set_new(search, "BestTrainingJob",
                            trial_list_summary(best, tuning, job->spec->name));
        SCOPED(last_metrics_done) struct last_metrics metrics = {0};
        last_metrics_add(
            &metrics, 0,
            &(struct metric_point){METRIC_REGEX, tuning->definitions.items[best->definition].metric,
                                   .wall_ms = best->ended_ms, .value = best->curve.last.value});
        json_object_set_new(fields, FIELD_METRICS, last_metrics_field(&metrics));
    }
    add_overall_best(search, job->spec, tuning, best, earlier);
}

char *trial_list_values(const struct trial *trial)
{
    SCOPED(buf_done) struct buf text = {0};
    const char *name;
    const json_t *value;
    SCOPED_JSON json_t *masked = secrets_mask_json(NULL, trial->values);
    json_object_foreach(masked, name, value) {
        buf_printf(&text, "%s%s=%s", text.len > 0 ? " " : "", name, json_string_value(value) ?: "");
    }
    return utf8_printable(buf_str(&text));
}

char *trial_list_tell(const struct trial *trial, const char *metric)
{
    const struct curve_point *last = &trial->curve.last;
    const char *verb = trial->status == JOB_COMPLETED ? "completed" : "was stopped";
    if (trial->status == JOB_FAILED) {
        return xasprintf("trial %zu failed: %s", trial->number, trial->reason ?: "");
    }
    if (last->step == 0) {
        return xasprintf("trial %zu %s, and never reported %s", trial->number, verb, metric);
    }
    SCOPED(freep) char *when = xasprintf(" at its value number %" PRId64, last->step);
    return xasprintf("trial %zu %s%s, with %s %g%s%s", trial->number, verb,
                     trial->is_partial ? when : "", metric, last->value, trial->reason ? ". " : "",
                     trial->reason ?: "");
}

bool trial_list_take_best(struct job *job, struct error *err)
{
    if (!job->spec->kind->is_controller) {
        return true;
    }
    const char *best =
        request_get_str(job->state.fields, FIELD_SEARCH ".BestTrainingJob.TrainingJobName");
    SCOPED(job_done) struct job trial = {0};
    if (!best) {
        return error_set(
            err, ERROR_INVALID, "no trial of %s has a result%s; 'spotter describe %s' lists them",
            job->spec->name, state_has_ended(&job->state) ? "" : " yet", job->spec->name);
    }
    if (!job_find(&trial, job->db, best, err)) {
        return error_wrap(err, "%s, the best trial of %s", best, job->spec->name);
    }
    log_info("the best trial of %s%s is %s", job->spec->name,
             state_has_ended(&job->state) ? "" : " so far", best);
    trial = TAKE_AND_SET(*job, trial);
    return true;
}
