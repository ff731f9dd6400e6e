/* train: turns /opt/ml/input/config into an environment and a command, and runs it. docs/train.md
 * has the contract. */
#pragma once

#include "base/progress.h"

/* Under an agent, an empty file with this after the report's path shows that the steps before the
 * script are over. */
#define TRAIN_STARTED_SUFFIX ".started"

/* Returns the exit code. Call it while the process has one thread. */
int train_main(void);

/* Fills the empty `code_dir` from a submit directory: an archive, a script or a local folder. */
bool train_fetch_code_from(const char *submit_dir, const char *code_dir, struct progress *progress,
                           struct error *err);
