#include "backend/kubernetes/kube_objects.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"

#define DEFAULT_INIT_IMAGE "localhost/spotter:" SPOTTER_VERSION
#define FLUSH_MS MINUTE_MS /* on top of the script's time to save */

enum {
    NAME_CHARACTERS = 38, /* so that a pod's host name stays within 63 */
    /* A finished Job has the verdict if the store was down, and so waits a day to be asked. */
    FINISHED_SECONDS = 24 * 60 * 60,
    LOST_NODE_SECONDS = 60,
    FAILURES_PER_HOST = 1000,
};

char *kube_objects_name(const struct spec *spec)
{
    char *name = xasprintf("spotter-%.*s-%.8s", NAME_CHARACTERS, spec->name,
                           json_get_str(spec->settings, SETTING_ID) ?: "0");
    for (char *c = name; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    return name;
}

int64_t kube_objects_grace_ms(const struct spec *spec)
{
    int64_t grace_ms = spec->stop_grace_ms + FLUSH_MS;
    const char *given = kube_option(spec->settings, "grace");
    struct error checked_before;
    if (given) {
        units_parse_time(given, &grace_ms, &checked_before);
    }
    return MAX(grace_ms / SECOND_MS, 1) * SECOND_MS;
}

void kube_objects_folders(const struct spec *spec, struct strv *out)
{
    strv_add(out, "ml");
    const char *const paths[] = {spec->checkpoints.path, spec->tensorboard.path,
                                 spec->tensors.path};
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        SCOPED(freep) char *folder = paths[i] ? xasprintf("outside%s", paths[i]) : NULL;
        if (folder && !path_below(paths[i], SPEC_BASE_DIR) && !strv_has(out, folder)) {
            strv_add(out, folder);
        }
    }
}

static void add_pairs(json_t *object, const struct spec *spec, const char *key)
{
    SCOPED(strv_done) struct strv pairs = {0};
    kube_options_all(spec->settings, key, &pairs);
    VEC_EACH(pair, &pairs) {
        size_t len = strcspn(*pair, "=");
        json_object_setn_new(object, *pair, len, json_text(*pair + len + 1));
    }
}

static json_t *pairs_of(const struct spec *spec, const char *key)
{
    json_t *object = json_object();
    add_pairs(object, spec, key);
    return object;
}

/* Gives {name} for each value of an option, below the key `wrapper` unless that is NULL. */
static json_t *list_of(const struct spec *spec, const char *key, const char *wrapper)
{
    SCOPED(strv_done) struct strv names = {0};
    kube_options_all(spec->settings, key, &names);
    json_t *list = json_array();
    VEC_EACH(name, &names) {
        json_t *item = json_pack("{ss}", "name", *name);
        json_array_append_new(list, wrapper ? json_pack("{so}", wrapper, item) : item);
    }
    return list;
}

static json_t *metadata_of(const struct spec *spec)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    json_t *labels = pairs_of(spec, "label");
    json_set_str(labels, KUBE_NAME_LABEL, name);
    json_set_str(labels, "app.kubernetes.io/managed-by", "spotter");
    return json_pack("{so so}", "labels", labels, "annotations", pairs_of(spec, "annotation"));
}

static json_t *object_of(const struct spec *spec, const char *version, const char *kind)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    json_t *metadata = metadata_of(spec);
    json_set_str(metadata, "name", name);
    return json_pack("{ss ss so}", "apiVersion", version, "kind", kind, "metadata", metadata);
}

/* A pod needs the larger of its containers' amounts, and a quota may demand some of each. */
static json_t *resources_of(const struct spec *spec, bool is_main)
{
    json_t *amounts = is_main ? pairs_of(spec, "resource") : json_object();
    static const char *const keys[][2] = {
        {"cpu", "cpu"}, {"memory", "memory"}, {"disk", "ephemeral-storage"}};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (kube_option(spec->settings, keys[i][0])) {
            json_set_str(amounts, keys[i][1], kube_option(spec->settings, keys[i][0]));
        }
    }
    if (is_main && spec->groups.items[0].gpus > 0) {
        json_set_int(amounts, kube_option(spec->settings, "gpu-resource") ?: "nvidia.com/gpu",
                     spec->groups.items[0].gpus);
    }
    return json_pack("{sO so}", "requests", amounts, "limits", amounts);
}

/* What the "restricted" level of Pod Security demands. `user` may be NULL for the image's. */
static json_t *restricted(const char *user)
{
    json_t *context =
        json_pack("{sb sb s{s[s]} s{ss}}", "runAsNonRoot", true, "allowPrivilegeEscalation", false,
                  "capabilities", "drop", "ALL", "seccompProfile", "type", "RuntimeDefault");
    int64_t id;
    if (user && str_to_int(user, 1, INT32_MAX, &id)) {
        json_set_int(context, "runAsUser", id);
    }
    return context;
}

static json_t *mount_of(const char *volume, const char *path, const char *part)
{
    return json_pack("{ss ss ss*}", "name", volume, "mountPath", path, "subPath", part);
}

static json_t *variable_from(const char *name, const char *field)
{
    return json_pack("{ss s{s{ss}}}", "name", name, "valueFrom", "fieldRef", "fieldPath", field);
}

/* Kubernetes replaces $(NAME) in a value, and $$ by $. */
static json_t *folders_variable(const struct spec *spec)
{
    SCOPED(strv_done) struct strv folders = {0};
    kube_objects_folders(spec, &folders);
    SCOPED_JSON json_t *list = json_from_strings(folders.items);
    SCOPED(freep) char *text = json_compact(list);
    SCOPED(buf_done) struct buf value = {0};
    for (const char *c = text; *c; c++) {
        buf_add(&value, *c == '$' ? "$$" : c, *c == '$' ? 2 : 1);
    }
    return json_pack("{ss ss}", "name", POD_FOLDERS_VARIABLE, "value", buf_str(&value));
}

static json_t *kit_container(const struct spec *spec)
{
    return json_pack(
        "{ss ss ss s[sss] s[o] so so s[o] ss}", "name", POD_KIT_CONTAINER, "image",
        kube_option(spec->settings, "init-image") ?: DEFAULT_INIT_IMAGE, "imagePullPolicy",
        "IfNotPresent", "command", "/spotter", "_kit", "spotter", "env", folders_variable(spec),
        "resources", resources_of(spec, false), "securityContext", restricted(NULL), "volumeMounts",
        mount_of("spotter", POD_ROOT, NULL), "terminationMessagePolicy", "FallbackToLogsOnError");
}

/* `words` follow the path of Spotter. */
static json_t *image_container(const struct spec *spec, const char *name, char *const *words)
{
    const char *user = kube_option(spec->settings, "user");
    json_t *command = json_from_strings(words);
    json_array_insert_new(command, 0, json_string(POD_SPOTTER));
    return json_pack("{ss ss ss* so so so* s[o] ss}", "name", name, "image", spec->image,
                     "imagePullPolicy", kube_option(spec->settings, "pull-policy"), "command",
                     command, "resources", resources_of(spec, str_eq(name, POD_CONTAINER)),
                     "securityContext", user ? restricted(user) : NULL, "volumeMounts",
                     mount_of("spotter", POD_ROOT, NULL), "terminationMessagePolicy",
                     "FallbackToLogsOnError");
}

static void add_volumes(const struct spec *spec, json_t *volumes, json_t *mounts)
{
    SCOPED(freep) char *secret = kube_objects_name(spec);
    json_t *shm = json_pack("{ss}", "medium", "Memory");
    if (spec->shm_bytes > 0) {
        json_object_set_new(shm, "sizeLimit", json_sprintf("%" PRId64, spec->shm_bytes));
    }
    json_array_append_new(volumes, json_pack("{ss s{}}", "name", "spotter", "emptyDir"));
    json_array_append_new(volumes, json_pack("{ss so}", "name", "shm", "emptyDir", shm));
    json_array_append_new(
        volumes, json_pack("{ss s{ss}}", "name", "secret", "secret", "secretName", secret));
    json_array_append_new(mounts, mount_of("shm", "/dev/shm", NULL));
    json_array_append_new(mounts, mount_of("secret", POD_SECRET, NULL));
    json_array_append_new(mounts, mount_of("spotter", "/etc/hosts", path_base(POD_HOSTS)));
    SCOPED(strv_done) struct strv folders = {0};
    kube_objects_folders(spec, &folders);
    VEC_EACH(folder, &folders) {
        SCOPED(freep) char *part = path_join(path_base(POD_ATTEMPT), *folder);
        json_array_append_new(
            mounts, mount_of("spotter", str_after(*folder, "outside") ?: SPEC_BASE_DIR, part));
    }
    SCOPED(strv_done) struct strv given = {0};
    kube_options_all(spec->settings, "volume", &given);
    for (size_t i = 0; i < given.len; i++) {
        SCOPED(freep) char *name = xasprintf("volume-%zu", i + 1);
        json_t *volume;
        json_t *mount;
        if (kube_options_volume(given.items[i], name, &volume, &mount)) {
            json_array_append_new(volumes, volume);
            json_array_append_new(mounts, mount);
        }
    }
}

/* Kubernetes would wait five minutes for a lost node, during which all other hosts stand idle. */
static json_t *tolerations_of(const struct spec *spec)
{
    static const char *const troubles[] = {"node.kubernetes.io/unreachable",
                                           "node.kubernetes.io/not-ready"};
    json_t *list = json_array();
    SCOPED(strv_done) struct strv given = {0};
    kube_options_all(spec->settings, "toleration", &given);
    VEC_EACH(text, &given) {
        json_array_append_new(list, kube_options_toleration(*text));
    }
    for (size_t i = 0; i < ARRAY_LEN(troubles); i++) {
        json_array_append_new(list, json_pack("{ss ss ss si}", "key", troubles[i], "operator",
                                              "Exists", "effect", "NoExecute", "tolerationSeconds",
                                              LOST_NODE_SECONDS));
    }
    return list;
}

/* A container that is killed starts again in its pod, which still has what it had not stored. */
static json_t *pod_of(const struct spec *spec)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    json_t *volumes = json_array();
    json_t *own = image_container(spec, POD_CONTAINER, (char *[]){"_pod", NULL});
    add_volumes(spec, volumes, json_object_get(own, "volumeMounts"));
    json_object_set_new(own, "envFrom", list_of(spec, "env-from", "secretRef"));
    json_object_set_new(own, "env",
                        json_pack("[ooo]", variable_from(POD_NAME_VARIABLE, "metadata.name"),
                                  variable_from(POD_NODE_VARIABLE, "spec.nodeName"),
                                  variable_from(POD_ADDRESS_VARIABLE, "status.podIP")));
    json_t *first = json_pack("[o]", kit_container(spec));
    if (!spec_brings_code(spec)) {
        json_array_append_new(first,
                              image_container(spec, "image", (char *[]){"_kit", "image", NULL}));
    }
    const json_t *settings = spec->settings;
    json_t *pod = json_pack("{ss ss sb sb sI so s[o] so so so so}", "restartPolicy", "OnFailure",
                            "subdomain", name, "automountServiceAccountToken", false,
                            "enableServiceLinks", false, "terminationGracePeriodSeconds",
                            (json_int_t)(kube_objects_grace_ms(spec) / SECOND_MS), "initContainers",
                            first, "containers", own, "volumes", volumes, "tolerations",
                            tolerations_of(spec), "nodeSelector", pairs_of(spec, "node-selector"),
                            "imagePullSecrets", list_of(spec, "pull-secret", NULL));
    json_set_str(pod, "serviceAccountName", kube_option(settings, "service-account"));
    json_set_str(pod, "priorityClassName", kube_option(settings, "priority-class"));
    json_set_str(pod, "runtimeClassName", kube_option(settings, "runtime-class"));
    return pod;
}

json_t *kube_objects_job(const struct spec *spec)
{
    json_t *job = object_of(spec, "batch/v1", "Job");
    const char *queue = kube_option(spec->settings, "queue");
    if (queue) {
        json_set_str(json_object_get(json_object_get(job, "metadata"), "labels"),
                     "kueue.x-k8s.io/queue-name", queue);
    }
    int hosts = (int)spec->hosts.len;
    json_object_set_new(job, "spec",
                        json_pack("{ss si si si si s{s[{ss}]} s{so so}}", "completionMode",
                                  "Indexed", "completions", hosts, "parallelism", hosts,
                                  "backoffLimit", FAILURES_PER_HOST * hosts,
                                  "ttlSecondsAfterFinished", FINISHED_SECONDS, "successPolicy",
                                  "rules", "succeededIndexes", "0", "template", "metadata",
                                  metadata_of(spec), "spec", pod_of(spec)));
    return job;
}

static json_t *dependent_of(const struct spec *spec, const char *kind, const char *uid)
{
    json_t *object = object_of(spec, "v1", kind);
    json_t *metadata = json_object_get(object, "metadata");
    json_object_set_new(metadata, "ownerReferences",
                        json_pack("[{ss ss sO ss}]", "apiVersion", "batch/v1", "kind", "Job",
                                  "name", json_object_get(metadata, "name"), "uid", uid));
    return object;
}

json_t *kube_objects_dependents(const struct spec *spec, const char *uid, json_t *files)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    json_t *secret = dependent_of(spec, "Secret", uid);
    json_object_set(secret, "stringData", files);
    json_object_set_new(secret, "immutable", json_true());
    json_t *service = dependent_of(spec, "Service", uid);
    json_object_set_new(service, "spec",
                        json_pack("{ss sb s{ss}}", "clusterIP", "None", "publishNotReadyAddresses",
                                  true, "selector", KUBE_NAME_LABEL, name));
    return json_pack("{ss ss s[oo]}", "apiVersion", "v1", "kind", "List", "items", secret, service);
}
