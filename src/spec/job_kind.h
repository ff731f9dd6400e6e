/* job_kind: lists the kinds of job. Each compiles its own request into plans. Pure.
 *
 * A plan is {Request, Settings}, as spec_new takes them: inputs, outputs and a command, in the
 * words of a training job. So one keeper, agent and store serve every kind. */
#pragma once

#include "base/json.h"

/* The `request_file` of the kinds that run a model. */
#define JOB_KIND_MODEL_REQUEST "request.json"

struct job_kind {
    const char *name; /* as it is stored and shown: "processing" */
    const char *noun; /* of which the API's words are made: "Processing", as in ProcessingJobArn */
    const char *arn_type;  /* "processing-job" */
    const char *log_group; /* NULL if it runs no script */
    const char *phase;     /* the secondary status while it works */
    const char *variable;  /* with _NAME and _ARN, what the script's environment calls the job */
    /* If set, the script gets no toolkit and no model folder, but the request in this file of
     * /opt/ml/config. */
    const char *request_file;
    bool runs_model;    /* its script is host/serving/serving.h, always on this machine */
    bool is_controller; /* it runs nothing itself, but starts other jobs from its plans */
    /* Checks the request, and adds at least one plan. It may fill defaults into `request`. */
    bool (*compile)(json_t *request, json_t *plans, struct error *err);
};

extern const struct job_kind job_kind_training;
extern const struct job_kind job_kind_processing;
extern const struct job_kind job_kind_tuning;
extern const struct job_kind job_kind_transform;
extern const struct job_kind job_kind_endpoint; /* one start of an endpoint's model */

/* NULL-terminated. */
extern const struct job_kind *const job_kinds[];

/* No name stands for training. NULL if this release does not know the name. */
const struct job_kind *job_kind_find(const char *name);

/* An API word such as ProcessingJobName, for the ending "JobName". */
struct job_kind_word {
    char text[64];
};
struct job_kind_word job_kind_word(const struct job_kind *kind, const char *ending);

/* In the form that SageMaker's clients expect, with an account and a region that mean nothing. */
char *job_kind_arn(const struct job_kind *kind, const char *name);

/* Gives a list of plans. The first is the job's own, and has the kind and the request in its
 * settings. */
bool job_kind_compile(const struct job_kind *kind, const json_t *request, json_t **ret_plans,
                      struct error *err);
