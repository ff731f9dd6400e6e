#include "backend/kubernetes/kube_options.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/spec.h"

json_t *kube_options_toleration(const char *text)
{
    SCOPED(freep) char *key = xstrndup(text, strcspn(text, "=:"));
    const char *rest = text + strlen(key);
    SCOPED(freep) char *value = *rest == '=' ? xstrndup(rest + 1, strcspn(rest + 1, ":")) : NULL;
    const char *effect = str_after(rest + strcspn(rest, ":"), ":");
    if (!*key || (effect && !str_eq(effect, "NoSchedule") && !str_eq(effect, "PreferNoSchedule") &&
                  !str_eq(effect, "NoExecute"))) {
        return NULL;
    }
    return json_pack("{ss ss ss* ss*}", "key", key, "operator", value ? "Equal" : "Exists", "value",
                     value, "effect", effect);
}

bool kube_options_volume(const char *text, const char *name, json_t **ret_volume,
                         json_t **ret_mount)
{
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, text, ":");
    if (parts.len < 2 || parts.len > 3 || *parts.items[1] != '/' ||
        (parts.len == 3 && !str_eq(parts.items[2], "ro"))) {
        return false;
    }
    SCOPED(freep) char *path = path_clean(parts.items[1]);
    if (path_below(path, SPEC_BASE_DIR) || path_below(SPEC_BASE_DIR, path)) {
        return false;
    }
    const char *source = parts.items[0];
    *ret_volume = *source == '/' ? json_pack("{ss s{ss}}", "name", name, "hostPath", "path", source)
                                 : json_pack("{ss s{ss}}", "name", name, "persistentVolumeClaim",
                                             "claimName", source);
    *ret_mount =
        json_pack("{ss ss sb}", "name", name, "mountPath", path, "readOnly", parts.len == 3);
    return true;
}

static bool is_pair(const char *value)
{
    return *value != '=' && strchr(value, '=');
}

static bool is_toleration(const char *value)
{
    SCOPED_JSON json_t *toleration = kube_options_toleration(value);
    return toleration;
}

static bool is_volume(const char *value)
{
    SCOPED_JSON json_t *volume = NULL;
    SCOPED_JSON json_t *mount = NULL;
    return kube_options_volume(value, "", &volume, &mount);
}

static bool is_bucket(const char *value)
{
    return !str_empty(str_after(value, "s3://"));
}

static bool is_url(const char *value)
{
    return str_starts(value, "http://") || str_starts(value, "https://");
}

static bool is_source_of_keys(const char *value)
{
    return str_eq(value, "copy") || str_eq(value, "cluster");
}

static bool is_pull_policy(const char *value)
{
    return str_eq(value, "Always") || str_eq(value, "IfNotPresent") || str_eq(value, "Never");
}

static bool is_user(const char *value)
{
    return str_to_int(value, 1, INT32_MAX, &(int64_t){0});
}

static bool is_time(const char *value)
{
    struct error said_by_example;
    return units_parse_time(value, &(int64_t){0}, &said_by_example);
}

/* The cluster checks the rest, and says what is wrong. */
static bool is_quantity(const char *value)
{
    const char *unit = value + strspn(value, "0123456789.");
    return unit > value &&
           (!*unit || (strchr("mkKMGTP", *unit) && (!unit[1] || str_eq(unit + 1, "i"))));
}

/* To Kubernetes, "16m" is 16 thousandths of a byte. */
static bool is_size(const char *value)
{
    return is_quantity(value) && !str_ends(value, "m");
}

static const struct key {
    const char *name;
    bool (*is_valid)(const char *value); /* NULL takes any */
    const char *example;
} keys[] = {
    {"context", NULL, "lab"},
    {"namespace", NULL, "training"},
    {"storage", is_bucket, "s3://BUCKET/jobs"},
    {"endpoint", is_url, "http://minio.storage:9000"},
    {"credentials", is_source_of_keys, "copy, or credentials=cluster"},
    {"init-image", NULL, "registry.example.org/spotter:" SPOTTER_VERSION},
    {"pull-policy", is_pull_policy, "Always, IfNotPresent or Never"},
    {"pull-secret", NULL, "registry"},
    {"label", is_pair, "team=vision"},
    {"annotation", is_pair, "NAME=VALUE"},
    {"queue", NULL, "gpus"},
    {"node-selector", is_pair, "pool=a100"},
    {"toleration", is_toleration, "KEY[=VALUE][:NoSchedule]"},
    {"service-account", NULL, "trainer"},
    {"priority-class", NULL, "low"},
    {"runtime-class", NULL, "nvidia"},
    {"cpu", is_quantity, "4"},
    {"memory", is_size, "16Gi"},
    {"disk", is_size, "200Gi"},
    {"gpu-resource", NULL, "amd.com/gpu"},
    {"resource", is_pair, "vpc.amazonaws.com/efa=4"},
    {"volume", is_volume, "CLAIM:/data[:ro], with a path outside " SPEC_BASE_DIR},
    {"env-from", NULL, "wandb"},
    {"user", is_user, "1000"},
    {"grace", is_time, "5m"},
};

static bool refuse_key(const char *name, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        strv_add(&names, keys[i].name);
    }
    const char *closest = str_closest(name, (const char *const *)names.items);
    SCOPED(freep) char *all = strv_join(&names, ", ");
    error_set(err, ERROR_INVALID, "--kube has no key '%s'", name);
    return closest ? error_hint(err, "did you mean %s?", closest)
                   : error_hint(err, "it takes %s", all);
}

bool kube_options_add(json_t *options, const char *option, struct error *err)
{
    SCOPED(freep) char *name = xstrndup(option, strcspn(option, "="));
    const char *value = str_after(option + strlen(name), "=");
    for (const struct key *key = keys; key < keys + ARRAY_LEN(keys); key++) {
        if (!str_eq(key->name, name)) {
            continue;
        }
        if (str_empty(value) || (key->is_valid && !key->is_valid(value))) {
            return error_set(err, ERROR_INVALID, "--kube '%s': write it like %s=%s", option, name,
                             key->example);
        }
        json_array_append_new(options, json_text(option));
        return true;
    }
    return refuse_key(name, err);
}

static const char *value_at(const json_t *options, size_t index, const char *key)
{
    const char *rest = str_after(json_string_value(json_array_get(options, index)) ?: "", key);
    return rest ? str_after(rest, "=") : NULL;
}

const char *kube_option(const json_t *settings, const char *key)
{
    const json_t *options = json_object_get(settings, KUBE_OPTIONS_SETTING);
    const char *value = NULL;
    for (size_t i = 0; i < json_array_size(options); i++) {
        value = value_at(options, i, key) ?: value;
    }
    return value;
}

void kube_options_all(const json_t *settings, const char *key, struct strv *out)
{
    const json_t *options = json_object_get(settings, KUBE_OPTIONS_SETTING);
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *value = value_at(options, i, key);
        if (value && !strv_has(out, value)) {
            strv_add(out, value);
        }
    }
}
