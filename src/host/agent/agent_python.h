/* agent_python: does what the agent has to do about the script's Python. */
#pragma once

#include "host/attempt/attempt.h"

/* On the first host, stores what `train` has reported, which may be NULL. The first time, it warns
 * if the job asked for an image whose framework is not the installed one. */
void agent_python_record(const struct attempt *attempt, json_t *python);
