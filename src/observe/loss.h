/* loss: the diagnosis of a host that cannot give its own. Pure. */
#pragma once

#include "base/json.h"

/* An item for culprit_pick. */
json_t *loss_diagnosis(const char *host, const char *reason, int64_t last_heard_wall_ms);
