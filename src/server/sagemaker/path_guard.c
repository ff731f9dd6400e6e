#include "server/sagemaker/path_guard.h"

#include <string.h>
#include <sys/stat.h>

#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "spec/debug_hook.h"
#include "spec/request.h"
#include "spec/spec.h"
#include "store/store.h"

/* The absolute `path` without links, as far as it exists. NULL if a link in it leads nowhere. */
static char *resolve(const char *path)
{
    char *real = realpath(path, NULL);
    if (real || lstat(path, &(struct stat){0}) == 0) {
        return real;
    }
    SCOPED(freep) char *parent = path_dir(path);
    SCOPED(freep) char *real_parent = resolve(parent);
    return real_parent ? path_join(real_parent, path_base(path)) : NULL;
}

static bool is_inside(const char *path, const char *folder)
{
    const char *rest = path_below(path, folder);
    return rest && (!*rest || path_is_confined(rest));
}

static bool check_path(const struct server_config *config, const char *path, struct error *err)
{
    SCOPED(freep) char *real = resolve(path);
    SCOPED(freep) char *home = NULL;
    bool allowed = false;
    VEC_EACH(folder, &config->allowed) {
        allowed = allowed || (real && is_inside(real, *folder));
    }
    if (!allowed) {
        return error_set(err, ERROR_INVALID,
                         "%s is on the server's machine; use s3://, or have the operator allow "
                         "that folder with 'spotter serve --allow-path'",
                         path);
    }
    return home_path("", &home, err) &&
           ((!path_below(real, home) && !path_below(home, real)) ||
            error_set(err, ERROR_INVALID,
                      "%s overlaps Spotter's own folder, which holds the server's key; name "
                      "another",
                      path));
}

/* `leaf` is what Spotter appends, since a link may be there too. */
static bool check_uri(const struct server_config *config, const char *field, const char *text,
                      const char *leaf, struct error *err)
{
    if (!text || str_starts(text, "s3://")) {
        return true;
    }
    SCOPED(uri_done) struct uri uri = {0};
    if (!uri_parse(text, &uri, err)) {
        return error_wrap(err, "%s", field);
    }
    /* Another process would look for it in another working directory. */
    if (uri_display(text)[0] != '/') {
        return error_set(err, ERROR_INVALID, "%s must start with s3:// or file:///, not '%s'",
                         field, text);
    }
    SCOPED(freep) char *path = path_join(uri.path, leaf);
    return check_path(config, path, err) || error_wrap(err, "%s", field);
}

static char *job_leaf(const json_t *request, const char *name)
{
    return path_join(json_get_str(request, "TrainingJobName"), name);
}

static bool check_outputs(const struct server_config *config, const json_t *request,
                          struct error *err)
{
    static const struct {
        const char *field;
        const char *leaf;
    } outputs[] = {
        {"OutputDataConfig.S3OutputPath", "output"},
        {"TensorBoardOutputConfig.S3OutputPath", "tensorboard-output"},
        {"CheckpointConfig.S3Uri", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(outputs); i++) {
        const char *field = outputs[i].field;
        SCOPED(freep) char *leaf = outputs[i].leaf ? job_leaf(request, outputs[i].leaf) : NULL;
        if (!check_uri(config, field, request_get_str(request, field), leaf ?: "", err)) {
            return false;
        }
    }
    SCOPED(freep) char *leaf = job_leaf(request, DEBUG_HOOK_LEAF);
    const char *field = debug_hook_output_field(request);
    return !debug_hook_is_wanted(request) ||
           check_uri(config, field, request_get_str(request, field), leaf, err);
}

static bool check_channels(const struct server_config *config, const json_t *request,
                           struct error *err)
{
    size_t i;
    const json_t *channel;
    json_array_foreach(json_object_get(request, "InputDataConfig"), i, channel) {
        SCOPED(freep) char *field = xasprintf("InputDataConfig[%zu]", i);
        const char *uri = request_get_str(channel, "DataSource.S3DataSource.S3Uri");
        const char *type = request_get_str(channel, "DataSource.S3DataSource.S3DataType");
        if (!check_uri(config, field, uri, "", err)) {
            return false;
        }
        /* Only a local manifest can name local files. */
        if (type && !str_eq(type, "S3Prefix") && !str_starts(uri, "s3://")) {
            return error_set(err, ERROR_INVALID, "%s: a manifest must be on S3", field);
        }
    }
    return true;
}

static bool is_the_jobs_own(const char *text)
{
    return str_empty(text) ||
           (path_below(uri_display(text), SPEC_BASE_DIR) && !strstr(text, "/.."));
}

/* In an image these are the image's own paths, except for code that the agent fetches for it. */
static bool check_parameters(const struct server_config *config, const json_t *request,
                             bool in_image, struct error *err)
{
    SCOPED(freep) char *code = request_hyperparameter(request, "sagemaker_submit_directory");
    SCOPED(freep) char *output = request_hyperparameter(request, "sagemaker_s3_output");
    SCOPED(freep) char *leaf = job_leaf(request, "output/intermediate");
    return (is_the_jobs_own(code) || (in_image && !str_starts(code, "file://")) ||
            check_uri(config, "sagemaker_submit_directory", code, "", err)) &&
           (is_the_jobs_own(output) || in_image ||
            check_uri(config, "sagemaker_s3_output", output, leaf, err));
}

/* These tell Spotter's own process in the job where its files and buckets are. */
static bool check_variables(const json_t *request, struct error *err)
{
    static const char *const reserved[] = {"SPOTTER_HOME", STORE_EMBEDDED_VARIABLE};
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++) {
        if (json_object_get(json_object_get(request, "Environment"), reserved[i])) {
            return error_set(err, ERROR_INVALID, "Environment.%s is the server's to set; remove it",
                             reserved[i]);
        }
    }
    return true;
}

bool path_guard_check(const struct server_config *config, const json_t *request,
                      const json_t *settings, struct error *err)
{
    size_t i;
    const json_t *output;
    json_array_foreach(json_object_get(settings, SETTING_OUTPUTS), i, output) {
        if (!check_uri(config, "S3Output.S3Uri", json_get_str(output, "Uri"), "", err)) {
            return false;
        }
    }
    bool in_image = json_get_str(settings, SETTING_IMAGE) != NULL;
    return check_outputs(config, request, err) && check_channels(config, request, err) &&
           check_parameters(config, request, in_image, err) && check_variables(request, err);
}

/* Podman takes "oci-archive:/path" and its like for a file to load. */
bool path_guard_check_image(const char *image, struct error *err)
{
    static const char *const transports[] = {"containers-storage:",
                                             "dir:",
                                             "docker-archive:",
                                             "docker-daemon:",
                                             "oci:",
                                             "oci-archive:",
                                             "ostree:",
                                             "sif:",
                                             "tarball:"};
    for (size_t i = 0; i < ARRAY_LEN(transports); i++) {
        if (str_starts(image, transports[i])) {
            return error_set(err, ERROR_INVALID,
                             "AlgorithmSpecification.TrainingImage: %s is on the server's "
                             "machine; name an image in a registry",
                             image);
        }
    }
    return true;
}
