/* The submitter's side of a job on Kubernetes, and the back end's entry. */
#include "backend/kubernetes/kubernetes.h"

#include <unistd.h>

#include "backend/kubernetes/hub.h"
#include "backend/kubernetes/kube_objects.h"
#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/kube_secret.h"
#include "backend/kubernetes/kube_status.h"
#include "backend/kubernetes/kubectl.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/log.h"
#include "base/str.h"
#include "spec/layout.h"
#include "spec/request.h"

#define TIMEOUT "--request-timeout=10s"

static char *default_bucket(const json_t *settings)
{
    return xstrdup(kube_option(settings, "storage"));
}

static bool check(const struct spec *spec, struct error *err)
{
    if (!spec->image) {
        return error_set(err, ERROR_INVALID,
                         "a pod needs an image that the cluster can pull; name one with --image");
    }
    if (spec->isolated) {
        return error_set(err, ERROR_INVALID,
                         "EnableNetworkIsolation would cut a pod off from its store; turn it off, "
                         "and limit the pods with a NetworkPolicy");
    }
    return kube_secret_check(spec, err);
}

static char *job_id(const struct spec *spec, const char *job_dir)
{
    (void)job_dir;
    SCOPED(freep) char *name = kube_objects_name(spec);
    const char *namespace = kube_option(spec->settings, "namespace");
    return spec->kind->is_controller ? NULL
           : namespace               ? xasprintf("%s/%s", namespace, name)
                                     : TAKE(name);
}

static bool visit(const struct spec *spec, const char *job_dir, const char *node,
                  char *const *words, struct error *err)
{
    (void)job_dir;
    SCOPED(strv_done) struct strv argv = {0};
    strv_split(&argv, "exec --stdin --quiet --container=" POD_CONTAINER, " ");
    if (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
        strv_add(&argv, "--tty");
    }
    strv_addf(&argv, "pod/%s", node);
    strv_split(&argv, "-- " POD_SPOTTER " _visit", " ");
    strv_addf(&argv, POD_HOME "/jobs/%s", spec->name);
    strv_extend(&argv, words);
    return kubectl_replace(spec->settings, argv.items, err);
}

static bool say_rights(struct error *err)
{
    return err->kind == ERROR_DENIED &&
           error_hint(err, "Spotter needs to create and delete jobs, services and secrets, and to "
                           "get and list jobs, pods and events; ask for a Role with those, or try "
                           "another --kube namespace=");
}

/* kubectl would fetch the cluster's whole schema in order to check what the cluster checks again.
 */
#define CREATE "create", TIMEOUT, "--validate=false", "--filename=-"

/* The Job comes first, so that the others are never without an owner who takes them along. */
static bool submit(const struct spec *spec, const char *job_dir, int64_t created_ms,
                   struct error *err)
{
    (void)job_dir;
    SCOPED(freep) char *name = kube_objects_name(spec);
    SCOPED_JSON json_t *job = kube_objects_job(spec);
    SCOPED_JSON json_t *files = NULL;
    SCOPED_JSON json_t *created = NULL;
    if (!kube_secret_files(spec, created_ms, &files, err)) {
        return false;
    }
    if (!kubectl_json(spec->settings, (char *[]){CREATE, "--output=json", NULL}, job, &created,
                      err) &&
        (err->kind != ERROR_CONFLICT ||
         !kubectl_json(spec->settings,
                       (char *[]){"get", TIMEOUT, "--output=json", "job", name, NULL}, NULL,
                       &created, err))) {
        return say_rights(err);
    }
    SCOPED_JSON json_t *others =
        kube_objects_dependents(spec, request_get_str(created, "metadata.uid") ?: "", files);
    if (!kubectl_run(spec->settings, (char *[]){CREATE, NULL}, others, NULL, err) &&
        err->kind != ERROR_CONFLICT) {
        return say_rights(err);
    }
    SCOPED(freep) char *id = job_id(spec, job_dir);
    log_info("Submitted as Kubernetes job %s", id);
    return true;
}

static bool list(const struct spec *spec, char *kinds, char *selector, json_t **ret_list,
                 struct error *err)
{
    return kubectl_json(spec->settings,
                        (char *[]){"get", TIMEOUT, "--output=json", kinds, selector, NULL}, NULL,
                        ret_list, err) ||
           say_rights(err);
}

static char *selector_of(const struct spec *spec)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    return xasprintf("--selector=" KUBE_NAME_LABEL "=%s", name);
}

static bool look(const struct spec *spec, struct cluster_view *view, struct error *err)
{
    SCOPED(freep) char *selector = selector_of(spec);
    SCOPED_JSON json_t *objects = NULL;
    if (!list(spec, "jobs.batch,pods", selector, &objects, err)) {
        return false;
    }
    const char *vague = kube_status_read(spec, json_object_get(objects, "items"), view);
    SCOPED(freep)
    char *about = vague ? xasprintf("--field-selector=involvedObject.name=%s", vague) : NULL;
    SCOPED_JSON json_t *events = NULL;
    struct error only_detail_is_lost;
    if (about && list(spec, "events", about, &events, &only_detail_is_lost)) {
        kube_status_explain(spec, json_object_get(events, "items"), view);
    }
    return true;
}

static bool tell(const struct spec *spec, const char *node, const char *commands, struct error *err)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, "exec " TIMEOUT " --container=" POD_CONTAINER, " ");
    strv_addf(&words, "pod/%s", node);
    strv_split(&words, "-- " POD_SPOTTER " _tell", " ");
    strv_addf(&words, POD_KEEPER_HOME "/jobs/%s/" LAYOUT_CONTROL, spec->name);
    strv_add(&words, commands);
    SCOPED(freep) char *name = kube_objects_name(spec);
    return kubectl_run(spec->settings, words.items, NULL, NULL, err) ||
           error_hint(err, "'kubectl delete job %s' ends it, but gives it less time to store",
                      name);
}

static char *last_output(const struct spec *spec)
{
    SCOPED(freep) char *own = selector_of(spec);
    SCOPED(freep) char *first = xasprintf("%s,batch.kubernetes.io/job-completion-index=0", own);
    char *const container = "--container=" POD_CONTAINER;
    char *output = NULL;
    struct error ignored;
    kubectl_run(spec->settings, (char *[]){"logs", TIMEOUT, "--tail=200", container, first, NULL},
                NULL, &output, &ignored);
    return output;
}

static bool remove_objects(const struct spec *spec, struct error *err)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    char *const words[] = {
        "delete", TIMEOUT, "--ignore-not-found", "--wait=false", "jobs.batch,secrets,services",
        name,     NULL};
    return kubectl_run(spec->settings, words, NULL, NULL, err) ||
           error_hint(err, "remove the job from the cluster with: kubectl delete job %s", name);
}

static const struct backend_cluster cluster = {
    .submit = submit,
    .look = look,
    .tell = tell,
    .last_output = last_output,
    .remove = remove_objects,
    .hub_new = hub_new,
    .hub_free = hub_free,
};

const struct backend backend_kubernetes = {
    .name = "kubernetes",
    .detached = true,
    .remote = true,
    .provides_image = true,
    .start = hub_start,
    .send = hub_send,
    .destroy = hub_destroy,
    .free = hub_free_run,
    .flag = "kube",
    .options_setting = KUBE_OPTIONS_SETTING,
    .add_option = kube_options_add,
    .configure = kubectl_pin,
    .default_bucket = default_bucket,
    .client = (char *[]){KUBECTL, "version", "--client", NULL},
    .client_hint = "install it, and point it at your cluster",
    .check = check,
    .job_id = job_id,
    .id_field = "KubernetesJob",
    .id_label = "Kubernetes",
    .visit = visit,
    .cluster = &cluster,
};
