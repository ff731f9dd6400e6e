#include "spec/job_kind.h"

#include <stdio.h>

#include "base/str.h"
#include "spec/model.h"
#include "spec/processing.h"
#include "spec/request.h"
#include "spec/spec.h"
#include "spec/tuning_request.h"

static bool compile_training(json_t *request, json_t *plans, struct error *err)
{
    json_array_append_new(plans, json_pack("{sO s{}}", "Request", request, "Settings"));
    return request_validate(request, err);
}

const struct job_kind job_kind_training = {
    .name = "training",
    .noun = "Training",
    .arn_type = "training-job",
    .log_group = "/aws/sagemaker/TrainingJobs",
    .phase = "Training",
    .variable = "TRAINING_JOB",
    .compile = compile_training,
};

const struct job_kind job_kind_processing = {
    .name = "processing",
    .noun = "Processing",
    .arn_type = "processing-job",
    .log_group = "/aws/sagemaker/ProcessingJobs",
    .phase = "Processing",
    .variable = "PROCESSING_JOB",
    .request_file = "processingjobconfig.json",
    .compile = processing_compile,
};

const struct job_kind job_kind_tuning = {
    .name = "tuning",
    .noun = "HyperParameterTuning",
    .arn_type = "hyper-parameter-tuning-job",
    .phase = "Tuning",
    .is_controller = true,
    .compile = tuning_request_compile,
};

const struct job_kind job_kind_transform = {
    .name = "transform",
    .noun = "Transform",
    .arn_type = "transform-job",
    .log_group = "/aws/sagemaker/TransformJobs",
    .phase = "Transforming",
    .variable = "TRANSFORM_JOB",
    .request_file = JOB_KIND_MODEL_REQUEST,
    .runs_model = true,
    .compile = model_compile_transform,
};

const struct job_kind job_kind_endpoint = {
    .name = "endpoint",
    .noun = "Endpoint",
    .arn_type = "endpoint-job",
    .log_group = "/aws/sagemaker/Endpoints/", /* and the endpoint's name */
    .phase = "Serving",
    .variable = "ENDPOINT_JOB",
    .request_file = JOB_KIND_MODEL_REQUEST,
    .runs_model = true,
    .compile = model_compile_endpoint,
};

const struct job_kind *const job_kinds[] = {&job_kind_training, &job_kind_processing,
                                            &job_kind_tuning,   &job_kind_transform,
                                            &job_kind_endpoint, NULL};

const struct job_kind *job_kind_find(const char *name)
{
    const struct job_kind *const *kind = job_kinds;
    while (name && *kind && !str_eq((*kind)->name, name)) {
        kind++;
    }
    return *kind;
}

struct job_kind_word job_kind_word(const struct job_kind *kind, const char *ending)
{
    struct job_kind_word word;
    snprintf(word.text, sizeof(word.text), "%s%s", kind->noun, ending);
    return word;
}

char *job_kind_arn(const struct job_kind *kind, const char *name)
{
    return xasprintf("arn:aws:sagemaker:us-east-1:000000000000:%s/%s", kind->arn_type, name);
}

bool job_kind_compile(const struct job_kind *kind, const json_t *request, json_t **ret_plans,
                      struct error *err)
{
    SCOPED_JSON json_t *own = json_deep_copy(request);
    SCOPED_JSON json_t *plans = json_array();
    if (!kind->compile(own, plans, err)) {
        return false;
    }
    if (kind != &job_kind_training) {
        json_t *plan = json_array_get(plans, 0);
        request_carry(plan, "Request.TrainingJobName", own, job_kind_word(kind, "JobName").text);
        request_carry(plan, "Request.Tags", own, "Tags");
        request_set(plan, "Settings." SETTING_KIND, json_string(kind->name));
        request_set(plan, "Settings." SETTING_OWN_REQUEST, TAKE(own));
    }
    *ret_plans = TAKE(plans);
    return true;
}
