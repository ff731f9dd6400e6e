/* agent_hint: adds to a failure's hint what only the job knows, such as the files that were left
 * out of its copy of the code, and logs the hint. */
#pragma once

#include "host/attempt/attempt.h"

/* `diagnosis` may be NULL. */
void agent_hint_give(const struct attempt *attempt, bool is_interactive, json_t *diagnosis);
