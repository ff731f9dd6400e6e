/* agent_message: keeps the last words that a script without the toolkit leaves in output/message.
 */
#pragma once

#include "host/attempt/attempt.h"
#include "spec/events.h"

/* Copies them into the job's folder, as LAYOUT_MESSAGE, and adds them to the reason of a failure.
 */
void agent_message_keep(const struct attempt *attempt, struct outcome *outcome);
