/* model: checks a model's description, and compiles the two kinds of job that run one into plans
 * (job_kind.h): an endpoint's instance and a batch transform. Pure.
 *
 * Both requests have the CreateModel request as their member Model. */
#pragma once

#include "base/json.h"
#include "spec/schema.h"

#define MODEL_DIR "/opt/ml/model"
#define MODEL_CHANNEL "model"

/* In the output folder of an endpoint's job: a socket that leads to the model, once that is ready.
 * The job's folder is private, so it is the one way there. */
#define MODEL_DOOR "door"

#define TRANSFORM_CHANNEL "data"
#define TRANSFORM_OUTPUT_DIR "/opt/ml/transform"

enum { TRANSFORM_MAX_MIB = 100, TRANSFORM_MAX_CALLS = 64 }; /* in a request, and at once */

extern const struct field model_fields[];
extern const struct field model_config_fields[]; /* of CreateEndpointConfig */

/* The one container of a valid CreateModel request, or NULL if it has none. */
json_t *model_container(const json_t *model);

/* What is left to check once the fields are right, and any package has been looked up. */
bool model_check(const json_t *model, struct error *err);

/* Its request has the EndpointName, one of the ProductionVariants as Variant, and the Model. */
bool model_compile_endpoint(json_t *request, json_t *plans, struct error *err);

bool model_compile_transform(json_t *request, json_t *plans, struct error *err);
