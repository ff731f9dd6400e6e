/* request: checks the shape and limits of a CreateTrainingJob request. Pure. */
#pragma once

#include "base/json.h"

enum { REQUEST_NAME_MAX = 63, REQUEST_TUNING_NAME_MAX = 32 };

/* Checks names, types and limits, and refuses what Spotter cannot honour. Errors name the field.
 * Fields that only AWS needs, such as RoleArn, may be absent. */
bool request_validate(const json_t *request, struct error *err);

/* The same, but with room for the variables of a shell or an env file, which SageMaker lacks. */
bool request_validate_local(const json_t *request, struct error *err);

bool request_name_valid(const char *name, struct error *err);
bool request_channel_name_valid(const char *name, struct error *err);

/* A job's name for what a user has typed: "lr_0.1" gives "lr-0-1". Other faults are left in. */
char *request_name_mend(const char *typed);

/* "stem" for 1, and then "stem-2", with the stem cut so that it fits. */
char *request_name_numbered(const char *stem, int number);

/* The value at a dotted path such as "CheckpointConfig.S3Uri", or NULL. */
json_t *request_get(const json_t *request, const char *path);
const char *request_get_str(const json_t *request, const char *path);

/* Sets it, making the objects on the way, and takes the reference. NULL removes it. */
void request_set(json_t *request, const char *path, json_t *value);

/* The same, unless there is a value already. */
void request_default(json_t *request, const char *path, json_t *value);

/* Copies a value, if there is one, from one request to another. */
void request_carry(json_t *to, const char *to_path, const json_t *from, const char *from_path);

/* Rewrites the URI at `path` in the form that does not depend on the working directory. */
bool request_settle_uri(json_t *object, const char *path, struct error *err);

/* A channel that reads everything at `uri`. */
json_t *request_channel(const char *name, const char *uri);

/* The hyperparameters that turn a launcher on, NULL-terminated. */
extern const char *const request_launcher_switches[];

/* A hyperparameter as text, whether or not it was JSON-encoded as the SDK does. NULL if absent. */
char *request_hyperparameter(const json_t *request, const char *name);

/* Encodes the value as the SDK does. */
void request_set_hyperparameter(json_t *request, const char *name, const char *value);
