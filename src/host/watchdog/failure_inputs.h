/* watch_reason: the part of a watch that collects what a failure's reason is made from. */
#pragma once

#include "host/watchdog/watchdog.h"

struct reason;

struct reason *reason_new(struct loop *loop, const struct watch_options *options);
void reason_free(struct reason *reason);

void reason_output(struct reason *reason, int fd, const char *data, size_t len);

/* As diagnoser_finisher. */
int reason_finisher(const struct reason *reason);

/* The command is being stopped, or has ended. Only the first call counts. */
void reason_stopping(struct reason *reason);

/* As watch_conclude. `stall` is the report of the stall that ended the command, or NULL. */
json_t *reason_conclude(struct reason *reason, const struct watch_end *end, const json_t *stall);
