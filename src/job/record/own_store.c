#include "job/record/own_store.h"

#include <unistd.h>

#include "aws/endpoint.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "store/store.h"

#define KEY_VARIABLE "AWS_ACCESS_KEY_ID"

static const char *const word_variables[] = {
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL_STS",
    "S3_ENDPOINT_URL",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_USE_FIPS_ENDPOINT",
    "AWS_USE_DUALSTACK_ENDPOINT",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_NO_SIGN_REQUEST",
    "AWS_RESPONSE_CHECKSUM_VALIDATION",
    "SPOTTER_S3_ADDRESSING_STYLE",
};

static const char *const path_variables[] = {
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CA_BUNDLE",   STORE_EMBEDDED_VARIABLE,
};

static const char *value_of(const struct strv *env, const char *name)
{
    const char *value = env->len > 0 ? strv_getenv(env, name) : getenv(name);
    return str_empty(value) ? NULL : value;
}

/* Null stands for a variable that was not set, and so must not be set for a reader either. */
static void record_value(json_t *record, const char *name, const char *value)
{
    json_object_set_new(record, name, value ? json_text(value) : json_null());
}

void own_store_record(struct spec *spec, const struct strv *env)
{
    json_object_del(spec->settings, SETTING_STORE_VARIABLES); /* of a job that this one resumes */
    if (!str_starts(spec->output_uri, "s3://") && !str_starts(spec->checkpoints.uri, "s3://")) {
        return;
    }
    json_t *record = json_ensure_object(spec->settings, SETTING_STORE_VARIABLES);
    for (size_t i = 0; i < ARRAY_LEN(word_variables); i++) {
        record_value(record, word_variables[i], value_of(env, word_variables[i]));
    }
    for (size_t i = 0; i < ARRAY_LEN(path_variables); i++) {
        const char *path = value_of(env, path_variables[i]);
        SCOPED(freep) char *absolute = path && !str_starts(path, "~/") ? path_absolute(path) : NULL;
        record_value(record, path_variables[i], absolute ?: path);
    }
    if (!value_of(env, KEY_VARIABLE)) {
        record_value(record, KEY_VARIABLE, NULL);
    }
}

void own_store_environment(const struct spec *spec, struct strv *out)
{
    strv_extend(out, environ);
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(spec->settings, SETTING_STORE_VARIABLES), name, value) {
        strv_setenv(out, name, json_string_value(value));
    }
    const char *embedded = json_get_str(spec->settings, SETTING_EMBEDDED_STORE);
    if (embedded) {
        strv_setenv(out, STORE_EMBEDDED_VARIABLE, embedded);
    }
}

char *own_store_name(const struct strv *env)
{
    const char *embedded = value_of(env, STORE_EMBEDDED_VARIABLE);
    if (embedded) {
        return xstrdup(embedded);
    }
    SCOPED(aws_config_done) struct aws_config config = {.env = env->len > 0 ? env : NULL};
    SCOPED(endpoint_done) struct endpoint endpoint = {0};
    struct error told_on_use;
    if (!aws_config_load(&config, &told_on_use) ||
        !endpoint_load(&endpoint, &config, "s3", &told_on_use)) {
        return NULL;
    }
    return endpoint.host ? xasprintf("%s%s", endpoint.host, endpoint.base ?: "")
                         : xstrdup("Amazon S3");
}

/* Returns the name of the job's store if this process's settings lead to another, else NULL. */
static char *name_if_other(const struct spec *spec)
{
    SCOPED(strv_done) struct strv env = {0};
    own_store_environment(spec, &env);
    SCOPED(freep) char *its = own_store_name(&env);
    SCOPED(freep) char *ours = own_store_name(&(struct strv){0});
    return str_eq(its, ours) ? NULL : TAKE(its);
}

void own_store_use(const struct spec *spec)
{
    const char *embedded = json_get_str(spec->settings, SETTING_EMBEDDED_STORE);
    if (embedded) {
        setenv(STORE_EMBEDDED_VARIABLE, embedded, 1);
        return;
    }
    SCOPED(freep) char *store = name_if_other(spec);
    if (!store) {
        return;
    }
    log_info("using the store that %s ran with, %s", spec->name, store);
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(spec->settings, SETTING_STORE_VARIABLES), name, value) {
        if (json_is_string(value)) {
            setenv(name, json_string_value(value), 1);
        } else {
            unsetenv(name);
        }
    }
}

bool own_store_check(const struct spec *spec, const char *uri, struct error *err)
{
    SCOPED(freep) char *store = str_starts(uri, "s3://") ? name_if_other(spec) : NULL;
    if (!store) {
        return true;
    }
    error_set(err, ERROR_INVALID, "%s wrote to %s, but this shell's AWS settings lead elsewhere",
              spec->name, store);
    return error_hint(err, "use the settings that it ran with, or if its store has moved, name %s",
                      uri);
}
