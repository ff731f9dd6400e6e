/* failure_inputs: collects, for the watchdog, what a failure's reason is made from. */
#pragma once

#include "host/watchdog/watchdog.h"

struct failure_inputs;

struct failure_inputs *failure_inputs_new(struct loop *loop,
                                          const struct watchdog_options *options);
void failure_inputs_free(struct failure_inputs *reason);

void failure_inputs_output(struct failure_inputs *reason, int fd, const char *data, size_t len);

/* As diagnoser_finisher. */
int failure_inputs_finisher(const struct failure_inputs *reason);

/* As diagnoser_notice. */
json_t *failure_inputs_notice(struct failure_inputs *reason);

/* The command is being stopped, or has ended. Only the first call counts. */
void failure_inputs_stopping(struct failure_inputs *reason);

/* As watchdog_conclude. `stall` is the report of the stall that ended the command, or NULL. */
json_t *failure_inputs_conclude(struct failure_inputs *reason, const struct watchdog_end *end,
                                const json_t *stall);
