/* kube_objects: writes the objects of a job: an Indexed Job, a headless Service and a Secret. Pure.
 *
 * The keeper, not Kubernetes, decides whether to try again. So the Job has no failure policy, which
 * would also keep a pod on a lost node from being replaced, and it succeeds with any verdict. */
#pragma once

#include "spec/spec.h"

#define KUBE_NAME_LABEL "app.kubernetes.io/instance"

/* That of all three. */
char *kube_objects_name(const struct spec *spec);

/* From the cluster's SIGTERM to its SIGKILL. */
int64_t kube_objects_grace_ms(const struct spec *spec);

/* Adds the folders that the script sees and that are mounted, as paths below POD_ATTEMPT. */
void kube_objects_folders(const struct spec *spec, struct strv *out);

json_t *kube_objects_job(const struct spec *spec);

/* The other two, as a List. They go when the Job of that `uid` does. `files` has the Secret's. */
json_t *kube_objects_dependents(const struct spec *spec, const char *uid, json_t *files);
