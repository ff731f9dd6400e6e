/* keyboard: passes what the user types to the script of an --interactive job. It is the other side
 * of host/agent/agent_terminal.h. The user's terminal is changed only while a script runs, so
 * before and after, Ctrl-C stops the job as usual. */
#pragma once

#include "spec/spec.h"
#include "sys/loop.h"

struct keyboard;

/* Call it before the job starts. It refuses a job or an input with which this cannot work. */
bool keyboard_new(const struct spec *spec, const char *job_dir, struct keyboard **ret_keyboard,
                  struct error *err);
void keyboard_free(struct keyboard *keyboard);
DEFINE_FREEP(struct keyboard, keyboard_free)

/* Both accept NULL. Stop it before the loop is freed, which also restores the terminal. */
void keyboard_start(struct keyboard *keyboard, struct loop *loop);
void keyboard_stop(struct keyboard *keyboard);
