/* keeper_pulse: tells a keeper that is frozen, as by SIGSTOP or a debugger, from one that runs. Its
 * lock says only that it exists, so it also writes its pid and the time into the lock's file. The
 * time is monotonic, and means nothing on another machine. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"

/* These two hold for an agent as well, whose pulse is the time of its event file. */
#define PULSE_EVERY_MS (2 * SECOND_MS)
#define PULSE_FROZEN_MS (20 * SECOND_MS)

/* The descriptor on which a keeper holds its lock. */
enum { KEEPER_LOCK_FD = 3 };

/* In the keeper. */
void keeper_pulse_beat(void);

/* Whether this process is the job's keeper. */
bool keeper_pulse_is_ours(const char *job_dir);

struct keeper_pulse {
    pid_t pid;
    int64_t silent_ms;
};

/* All zeros unless the process that last wrote is seen to hold the lock still. */
struct keeper_pulse keeper_pulse_read(const char *job_dir);

/* What to tell the user of a frozen keeper. */
char *keeper_pulse_complaint(struct keeper_pulse pulse);
