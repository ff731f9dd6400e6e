/* fake_clock: lets a test decide what base/clock.h says, so that its result does not depend on the
 * machine's speed. Any thread may call these. */
#pragma once

#include <stdint.h>

/* From now on, time passes only by fake_clock_advance and by clock_sleep_ms, which then returns at
 * once. */
void fake_clock_stop(void);

/* Time runs again, from where it stands. */
void fake_clock_start(void);

void fake_clock_advance(int64_t duration_ms);
