#include "backend/kubernetes/kube_status.h"

#include <string.h>

#include "backend/core/last_word.h"
#include "backend/kubernetes/kube_objects.h"
#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/str.h"
#include "base/utf8.h"
#include "spec/request.h"

enum { MESSAGE_CHARACTERS = 600 }; /* so that the fix fits in a reason after it */

enum { EARLY_MOUNTS = 4 }; /* that the kubelet may try before the Secret is there */

struct reading {
    const struct spec *spec;
    struct cluster_view *view;
    size_t host;       /* of `waiting` */
    const char *vague; /* the object of `waiting`, if that names no cause */
};

static char *cut(const char *message)
{
    SCOPED(freep)
    char *start = xstrndup(message ?: "", utf8_prefix(message ?: "", MESSAGE_CHARACTERS));
    return utf8_printable(str_trim(start));
}

/* Takes `why`. The worst news counts, then that which names a cause, then the first host's. */
static void offer(struct reading *reading, size_t host, enum cluster_outlook outlook,
                  const char *vague, char *why)
{
    struct cluster_view *view = reading->view;
    bool is_better = !view->waiting || (outlook != view->outlook    ? outlook > view->outlook
                                        : !vague != !reading->vague ? !vague
                                                                    : host < reading->host);
    if (is_better) {
        why = TAKE_AND_SET(view->waiting, why);
        view->outlook = outlook;
        reading->host = host;
        reading->vague = vague;
    }
    free(why);
}

static const json_t *find_condition(const json_t *object, const char *type, const char *status)
{
    size_t i;
    const json_t *condition;
    json_array_foreach(request_get(object, "status.conditions"), i, condition) {
        if (str_eq(json_get_str(condition, "type"), type) &&
            str_eq(json_get_str(condition, "status"), status)) {
            return condition;
        }
    }
    return NULL;
}

static bool has_any(const char *text, const char *const *signs)
{
    while (*signs && !strcasestr(text, *signs)) {
        signs++;
    }
    return *signs;
}

static void read_pull(struct reading *reading, size_t host, const json_t *container)
{
    static const char *const final[] = {
        "InvalidImageName", "ErrImageNeverPull", "not found", "manifest unknown",
        "denied",           "unauthorized",      NULL};
    const char *reason = request_get_str(container, "state.waiting.reason");
    SCOPED(freep) char *message = cut(request_get_str(container, "state.waiting.message"));
    bool is_ours = str_eq(json_get_str(container, "name"), POD_KIT_CONTAINER);
    /* The kubelet puts its pause in front of the same error, and so would change the news. */
    const char *cause = strstr(message, "ErrImagePull: ");
    offer(
        reading, host,
        has_any(reason, final) || has_any(message, final) ? OUTLOOK_HOPELESS : OUTLOOK_DOUBTFUL,
        NULL,
        xasprintf(
            "The image %s cannot be pulled: %s; %s", json_get_str(container, "image") ?: "?",
            cause ? str_after(cause, "ErrImagePull: ") : message,
            is_ours
                ? "push spotter-image.tar to a registry, and name it with --kube "
                  "init-image=IMAGE"
                : "check its name, and for a private one name its Secret with --kube pull-secret"));
}

static json_t *last_word_of(const json_t *end)
{
    return json_loads(json_get_str(end, "message") ?: "", 0, NULL);
}

static char *memory_hint(const struct spec *spec)
{
    const char *limit = kube_option(spec->settings, "memory");
    return limit ? xasprintf("raise --kube memory=%s", limit)
                 : xstrdup("ask for more with --kube memory=SIZE");
}

/* A container that is between two tries. */
static void read_failure(struct reading *reading, size_t host, const json_t *end)
{
    const char *name = reading->spec->hosts.items[host];
    SCOPED_JSON json_t *word = last_word_of(end);
    SCOPED(freep) char *message = cut(last_word_error(word) ?: json_get_str(end, "message"));
    if (last_word_error(word)) {
        offer(reading, host, json_get_int(end, "exitCode", 0) ? OUTLOOK_HOPELESS : OUTLOOK_GIVEN_UP,
              NULL,
              xasprintf("The pod of %s cannot start the job: %s; pods need a way to the store, and "
                        "keys for it (see --kube endpoint= and credentials=)",
                        name, message));
    } else if (str_eq(json_get_str(end, "reason"), "OOMKilled")) {
        SCOPED(freep) char *hint = memory_hint(reading->spec);
        offer(reading, host, OUTLOOK_DOUBTFUL, NULL,
              xasprintf("The pod of %s ran out of memory (OOMKilled); %s", name, hint));
    } else if (json_get_int(end, "exitCode", 0) != 0) {
        bool has_other_build =
            strstr(message, "exec format error") || strstr(message, "newer Spotter");
        offer(reading, host, OUTLOOK_DOUBTFUL, NULL,
              xasprintf("A container of %s ended with code %d (%s)%s%s%s", name,
                        (int)json_get_int(end, "exitCode", 0), json_get_str(end, "reason") ?: "?",
                        *message ? ": " : "", message,
                        has_other_build ? "; --kube init-image= must be this version of Spotter, "
                                          "for the node's processor"
                                        : ""));
    }
}

static void read_container(struct reading *reading, size_t host, const json_t *container)
{
    const char *reason = request_get_str(container, "state.waiting.reason") ?: "";
    const json_t *end = request_get(container, "state.terminated");
    if (strstr(reason, "Image")) {
        read_pull(reading, host, container);
    } else if (end || str_eq(reason, "CrashLoopBackOff")) {
        read_failure(reading, host, end ?: request_get(container, "lastState.terminated"));
    } else if (str_ends(reason, "Error")) {
        SCOPED(freep) char *message = cut(request_get_str(container, "state.waiting.message"));
        offer(reading, host, OUTLOOK_DOUBTFUL, NULL,
              xasprintf("A container of %s cannot start (%s): %s", reading->spec->hosts.items[host],
                        reason, message));
    }
}

static void read_loss(struct reading *reading, const json_t *pod, const json_t *own)
{
    const json_t *disruption = find_condition(pod, "DisruptionTarget", "True");
    SCOPED(freep)
    char *message =
        cut(request_get_str(pod, "status.message") ?: json_get_str(disruption, "message"));
    const char *name = request_get_str(pod, "metadata.name") ?: "?";
    json_t *losses = reading->view->losses;
    if (str_eq(request_get_str(own, "lastState.terminated.reason"), "OOMKilled")) {
        json_set_str(losses, name, "Kubernetes confirms: OOMKilled");
    } else if (*message) {
        json_object_set_new(losses, name, json_sprintf("Kubernetes says: %s", message));
    }
}

/* Returns whether the pod runs, or is yet to. */
static bool read_pod(struct reading *reading, const json_t *pod)
{
    struct cluster_view *view = reading->view;
    const json_t *notes = request_get(pod, "metadata.annotations");
    int64_t index;
    if (!str_to_int(json_get_str(notes, "batch.kubernetes.io/job-completion-index") ?: "", 0,
                    (int64_t)reading->spec->hosts.len - 1, &index)) {
        return false;
    }
    size_t host = (size_t)index;
    const char *name = reading->spec->hosts.items[host];
    const json_t *own = json_array_get(request_get(pod, "status.containerStatuses"), 0);
    bool runs = request_get(own, "state.running");
    SCOPED_JSON json_t *word = last_word_of(request_get(own, "state.terminated"));
    if (host == 0 && last_word_has_verdict(word)) {
        json_decref(TAKE_AND_SET(view->last_word, json_incref(word)));
    }
    view->exists |= runs;
    if (runs && host == 0 &&
        (!view->keeper_node || !request_get(pod, "metadata.deletionTimestamp"))) {
        str_assign(&view->keeper_node, request_get_str(pod, "metadata.name") ?: "");
    }
    read_loss(reading, pod, own);
    const char *phase = request_get_str(pod, "status.phase");
    if (request_get(pod, "metadata.deletionTimestamp") || str_eq(phase, "Failed")) {
        return false;
    }
    size_t i;
    const json_t *container;
    json_array_foreach(request_get(pod, "status.initContainerStatuses"), i, container) {
        read_container(reading, host, container);
    }
    read_container(reading, host, own);
    const json_t *unplaced = find_condition(pod, "PodScheduled", "False");
    if (unplaced) {
        SCOPED(freep) char *message = cut(json_get_str(unplaced, "message"));
        offer(reading, host, strstr(message, "not found") ? OUTLOOK_DOUBTFUL : OUTLOOK_QUEUED, NULL,
              xasprintf("The pod of %s waits for a node: %s", name, message));
    } else if (!runs && !str_eq(phase, "Succeeded")) {
        offer(reading, host, OUTLOOK_QUEUED, request_get_str(pod, "metadata.name"),
              xasprintf("The pod of %s is starting, and may be pulling its image", name));
    }
    return true;
}

static void read_job(struct reading *reading, const json_t *job, size_t pods)
{
    const json_t *failure = find_condition(job, "Failed", "True");
    size_t last = reading->spec->hosts.len;
    if (failure) {
        SCOPED(freep) char *message = cut(json_get_str(failure, "message"));
        offer(reading, last, OUTLOOK_GIVEN_UP, NULL,
              xasprintf("Kubernetes has given the job up: %s", message));
    } else if (find_condition(job, "Complete", "True")) {
        offer(reading, last, OUTLOOK_GIVEN_UP, NULL,
              xstrdup("the job has ended without storing its verdict, and its first pod, which "
                      "had it, has been deleted"));
    } else if (json_is_true(request_get(job, "spec.suspend"))) {
        offer(reading, last, OUTLOOK_QUEUED, NULL,
              xstrdup("The Job is suspended, as it is until a queue admits it"));
    } else if (pods < reading->spec->hosts.len) {
        offer(reading, 0, OUTLOOK_QUEUED, request_get_str(job, "metadata.name"),
              xstrdup(
                  json_integer_value(request_get(job, "status.failed")) > 0
                      ? "Waiting for Kubernetes to replace a pod: it pauses for 10s, and twice as "
                        "long for each further pod that the job loses, up to 10m"
                      : "Waiting for Kubernetes to create the pods"));
    }
}

const char *kube_status_read(const struct spec *spec, const json_t *items,
                             struct cluster_view *view)
{
    struct reading reading = {spec, .view = view};
    view->losses = json_object();
    const json_t *job = NULL;
    size_t pods = 0;
    size_t i;
    const json_t *item;
    json_array_foreach(items, i, item) {
        if (str_eq(json_get_str(item, "kind"), "Job")) {
            job = item;
        } else {
            pods += read_pod(&reading, item);
        }
    }
    if (job) {
        view->exists = true;
        read_job(&reading, job, pods);
    }
    return reading.vague;
}

/* The name of a pod that was refused is drawn anew for each try, and would change the news. */
static void explain_refusal(const char *message, struct cluster_view *view)
{
    const char *after_name = strstr(message, "is forbidden: ");
    const char *cause = after_name ? str_after(after_name, "is forbidden: ") : message;
    bool is_full = strstr(cause, "exceeded quota");
    const char *fix = is_full ? "; the job waits for others to end, unless you ask for less with "
                                "--kube cpu=, memory= or --gpus"
                      : strstr(cause, "must specify") ? "; add --kube cpu=N and --kube memory=SIZE"
                      : strstr(cause, "PodSecurity")
                          ? "; add --kube user=1000, and mount no host path"
                      : strstr(cause, "service account") ? "; check --kube service-account="
                                                         : "";
    free(view->waiting);
    view->waiting = xasprintf("Kubernetes refuses the pods: %s%s", cause, fix);
    view->outlook = is_full ? OUTLOOK_QUEUED : OUTLOOK_DOUBTFUL;
}

void kube_status_explain(const struct spec *spec, const json_t *events, struct cluster_view *view)
{
    SCOPED(freep) char *name = kube_objects_name(spec);
    SCOPED(freep) char *own_secret = xasprintf("secret \"%s\" not found", name);
    const json_t *newest = NULL;
    size_t i;
    const json_t *event;
    json_array_foreach(events, i, event) {
        if (str_starts(json_get_str(event, "reason") ?: "", "Failed") &&
            !str_eq(json_get_str(event, "reason"), "FailedScheduling") &&
            (!strstr(json_get_str(event, "message") ?: "", own_secret) ||
             json_get_int(event, "count", 1) > EARLY_MOUNTS) &&
            strcmp(json_get_str(event, "lastTimestamp") ?: "",
                   json_get_str(newest, "lastTimestamp") ?: "") >= 0) {
            newest = event;
        }
    }
    SCOPED(freep) char *message = cut(json_get_str(newest, "message"));
    if (str_eq(json_get_str(newest, "reason"), "FailedCreate")) {
        explain_refusal(message, view);
    } else if (newest) {
        SCOPED(freep) char *vague = view->waiting;
        view->waiting = xasprintf("%s; Kubernetes has warned: %s", vague, message);
    }
}
