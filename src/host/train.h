/* train: turns /opt/ml/input/config into an environment and a command, and runs it.
 * docs/train.md has the contract. */
#pragma once

/* Returns the exit code. Call it while the process has one thread. */
int train_main(void);
