/* stack_dump: has Python's faulthandler print the stacks of a job that is about to be ended.
 *
 * That takes SIGABRT, which also kills. So it is done only if no process has a use for its grace
 * time, and to one process after another, since their dumps would mingle. */
#pragma once

#include "base/json.h"
#include "sys/loop.h"

struct stack_dump;

/* `processes` is as in stacks.h; each that has no Threads gets those of its dump. `report` gives
 * the order. Calls `done` later, unless it is freed first. */
struct stack_dump *stack_dump_start(struct loop *loop, json_t *processes, const json_t *report,
                                    loop_callback *done, void *arg);

/* Takes the job's stderr. */
void stack_dump_output(struct stack_dump *dump, const char *data, size_t len);

/* Reads what there is of the last dump, too. */
void stack_dump_free(struct stack_dump *dump);
