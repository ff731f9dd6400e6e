/* pod_folders: prepares a pod's volume (pod_layout.h), and makes it ready for each attempt. A pod
 * cannot mount anything, so the folders that the script sees stay, and only their content goes. */
#pragma once

#include "spec/spec.h"

/* In the first init container, whose user is not the image's. */
bool pod_folders_create(struct error *err);

/* In a second one, which has the job's image, before the volume covers its /opt/ml. */
bool pod_folders_keep_image(struct error *err);

bool pod_folders_reset(const struct spec *spec, struct error *err);

/* Makes algo-N, and each pod's own host name, mean these addresses. */
bool pod_folders_write_hosts(const struct spec *spec, const json_t *addresses,
                             const json_t *hostnames, struct error *err);
