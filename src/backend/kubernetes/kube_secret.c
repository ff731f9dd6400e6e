#include "backend/kubernetes/kube_secret.h"

#include "aws/credentials.h"
#include "aws/endpoint.h"
#include "backend/core/backend_cluster.h"
#include "backend/kubernetes/kube_objects.h"
#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/fs.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "http/tls.h"
#include "spec/request.h"
#include "spec/roster.h"

#define KEYS_TIMEOUT_MS (30 * SECOND_MS)
#define CERTIFICATES_MAX_BYTES (512 * KIB)

static bool is_loopback(const char *host)
{
    return str_starts(host, "127.") || str_starts(host, "localhost:") ||
           str_eq(host, "localhost") || str_starts(host, "[::1]");
}

static bool add_endpoint(const struct spec *spec, const struct endpoint *endpoint,
                         json_t *variables, struct error *err)
{
    const char *given = kube_option(spec->settings, "endpoint");
    if (!given &&
        (aws_env(STORE_EMBEDDED_VARIABLE) || (endpoint->host && is_loopback(endpoint->host)))) {
        return error_set(
            err, ERROR_INVALID,
            "pods cannot reach the store at %s, which is on this machine; use another, "
            "or give its address in the cluster with --kube endpoint=URL",
            aws_env(STORE_EMBEDDED_VARIABLE) ?: endpoint->host);
    }
    SCOPED(freep)
    char *url = given || !endpoint->host
                    ? xstrdup(given)
                    : xasprintf("%s://%s%s", endpoint->plain ? "http" : "https", endpoint->host,
                                endpoint->base ?: "");
    json_set_str(variables, "AWS_ENDPOINT_URL_S3", url);
    json_set_str(variables, "S3_ENDPOINT_URL", url); /* for the script's own libraries */
    json_set_str(variables, "S3_ENDPOINT", url);
    json_set_str(variables, "AWS_REGION", endpoint->region);
    json_set_str(variables, "AWS_DEFAULT_REGION", endpoint->region);
    json_set_str(variables, "AWS_USE_FIPS_ENDPOINT", endpoint->fips ? "true" : NULL);
    json_set_str(variables, "AWS_USE_DUALSTACK_ENDPOINT", endpoint->dual_stack ? "true" : NULL);
    json_set_str(variables, "SPOTTER_S3_ADDRESSING_STYLE",
                 endpoint->style == ENDPOINT_PATH      ? "path"
                 : endpoint->style == ENDPOINT_VIRTUAL ? "virtual"
                                                       : NULL);
    return true;
}

/* Nobody could renew temporary keys while the submitter sleeps, and checkpoints would then fail. */
static bool add_keys(const struct spec *spec, json_t *variables, struct error *err)
{
    const char *source = kube_option(spec->settings, "credentials");
    if (source ? str_eq(source, "cluster")
               : kube_option(spec->settings, "service-account") != NULL) {
        return true;
    }
    if (aws_is_true(aws_env("AWS_NO_SIGN_REQUEST"))) {
        json_set_str(variables, "AWS_NO_SIGN_REQUEST", "true");
        return true;
    }
    SCOPED(aws_credentials_done) struct aws_credentials keys = {0};
    struct progress progress;
    progress_init(&progress, KEYS_TIMEOUT_MS);
    if (!credentials_get(NULL, NULL, &progress, &keys, err)) {
        return false;
    }
    if (keys.token && !source) {
        return error_set(err, ERROR_INVALID,
                         "the keys from %s are temporary, and checkpoints would fail once they "
                         "expire; give the pods a role with --kube service-account=NAME, or for a "
                         "short job pass --kube credentials=copy",
                         keys.origin);
    }
    json_set_str(variables, "AWS_ACCESS_KEY_ID", keys.access_key);
    json_set_str(variables, "AWS_SECRET_ACCESS_KEY", keys.secret_key);
    json_set_str(variables, "AWS_SESSION_TOKEN", keys.token);
    return true;
}

/* An image may have no certificates, so those of this machine go along. */
static bool add_certificates(const struct aws_config *config, json_t *variables, json_t *files,
                             struct error *err)
{
    const char *own = aws_config_setting(config, "AWS_CA_BUNDLE", "ca_bundle");
    const char *path = own ? aws_config_ca_file(config) : tls_ca_file();
    SCOPED(buf_done) struct buf text = {0};
    if (!path || str_starts(json_get_str(variables, "AWS_ENDPOINT_URL_S3") ?: "", "http:")) {
        return true;
    }
    if (!fs_read(path, CERTIFICATES_MAX_BYTES, &text, err)) {
        return !own;
    }
    json_set_str(files, POD_CERTIFICATES, buf_str(&text));
    json_set_str(variables, "AWS_CA_BUNDLE", own ? POD_SECRET "/" POD_CERTIFICATES : NULL);
    return true;
}

static bool find_store(const struct spec *spec, json_t *variables, json_t *files, struct error *err)
{
    static const char *const passed[] = {"AWS_EC2_METADATA_DISABLED",
                                         "AWS_RESPONSE_CHECKSUM_VALIDATION"};
    for (size_t i = 0; i < ARRAY_LEN(passed); i++) {
        json_set_str(variables, passed[i], aws_env(passed[i]));
    }
    SCOPED(aws_config_done) struct aws_config config = {0};
    SCOPED(endpoint_done) struct endpoint endpoint = {0};
    return aws_config_load(&config, err) && endpoint_load(&endpoint, &config, "s3", err) &&
           add_endpoint(spec, &endpoint, variables, err) && add_keys(spec, variables, err) &&
           add_certificates(&config, variables, files, err);
}

bool kube_secret_check(const struct spec *spec, struct error *err)
{
    SCOPED_JSON json_t *variables = json_object();
    SCOPED_JSON json_t *files = json_object();
    return find_store(spec, variables, files, err);
}

/* A program that is to be notified is on this machine, and so is a job's controller. */
static json_t *spec_for_pods(const struct spec *spec)
{
    SCOPED_JSON json_t *shared = spec_to_json(spec);
    json_t *copy = json_deep_copy(shared);
    json_t *targets = request_get(copy, "Settings." SETTING_NOTIFY);
    for (size_t i = json_array_size(targets); i-- > 0;) {
        if (!json_is_string(json_array_get(targets, i))) {
            json_array_remove(targets, i);
        }
    }
    json_object_del(request_get(copy, "Settings." SETTING_PARENT), "Row");
    return copy;
}

bool kube_secret_files(const struct spec *spec, int64_t created_ms, json_t **ret_files,
                       struct error *err)
{
    SCOPED_JSON json_t *variables = json_object();
    SCOPED_JSON json_t *files = json_object();
    if (!find_store(spec, variables, files, err)) {
        return false;
    }
    SCOPED(freep) char *secret = random_hex(ROSTER_SECRET_BYTES);
    SCOPED_JSON json_t *orders =
        json_pack("{si so sI ss sO sI}", "Version", POD_ORDERS_VERSION, KEEPER_ORDERS_SPEC,
                  spec_for_pods(spec), KEEPER_ORDERS_CREATED, (json_int_t)created_ms,
                  KEEPER_ORDERS_SECRET, secret, POD_ORDERS_VARIABLES, variables, POD_ORDERS_GRACE,
                  (json_int_t)kube_objects_grace_ms(spec));
    SCOPED(freep) char *text = json_compact(orders);
    json_set_str(files, POD_ORDERS, text);
    *ret_files = TAKE(files);
    return true;
}
