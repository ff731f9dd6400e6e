/* kubernetes: runs a job as one Indexed Job, with a pod for each host and the keeper in the first.
 */
#pragma once

#include "backend/core/backend.h"

extern const struct backend backend_kubernetes;
