/* wrapper_detect: recognises other people's processes that start a script and pass on its status.
 * AWS's die of SIGTERM without passing it on, and take the script's stdout with them. torchrun cuts
 * the grace time short. */
#pragma once

#include "host/process/sigterm_plan.h"

/* The toolkit, SDK v3's drivers and the shells above either are relays. */
sigterm_recogniser wrapper_detect_role;
