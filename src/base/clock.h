/* clock: tells the time, in milliseconds. */
#pragma once

#include <stdint.h>

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS (1000 * MILLISECOND_NS)

/* A deadline that does not come. */
#define NEVER_MS INT64_MAX

/* Monotonic: for deadlines and durations. */
int64_t clock_now_ms(void);

/* Since 1970: for records and for people. */
int64_t clock_wall_ms(void);

/* A file that is written now gets a time between these two, which are up to a tick apart. So no
 * later write has a time before clock_file_ns, and no earlier write a time after clock_wall_ns. */
int64_t clock_file_ns(void);
int64_t clock_wall_ns(void);

/* One moment, from the first of those clocks to the second, and back. */
int64_t clock_to_wall_ms(int64_t monotonic_ms);
int64_t clock_from_wall_ms(int64_t wall_ms);

/* Monotonic too, but it counts the time for which the machine was suspended. */
int64_t clock_boot_ms(void);

/* The CPU time that the calling thread has used. */
int64_t clock_thread_cpu_ms(void);

void clock_sleep_ms(int64_t duration_ms);
