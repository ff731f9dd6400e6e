/* train: turns /opt/ml/input/config into an environment and a command, and runs it.
 * docs/train.md has the contract. */
#pragma once

/* Under an agent, an empty file with this after the report's path shows that the steps before the
 * script are over. */
#define TRAIN_STARTED_SUFFIX ".started"

/* Returns the exit code. Call it while the process has one thread. */
int train_main(void);
