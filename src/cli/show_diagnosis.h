/* show_diagnosis: prints a failed job's diagnosis (observe/failure/diagnoser.h) for people. */
#pragma once

#include "base/json.h"

/* Prints nothing for NULL, or where the diagnosis has nothing to add to the reason. */
void show_diagnosis(const json_t *diagnosis);
