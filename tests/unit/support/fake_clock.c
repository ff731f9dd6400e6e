/* The linker sends our own calls of clock_gettime and nanosleep here; libraries keep the real. */
#include "fake_clock.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "base/clock.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
int __real_clock_gettime(clockid_t clock, struct timespec *ret_time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_time);
int __real_nanosleep(const struct timespec *duration, struct timespec *ret_left);
int __wrap_nanosleep(const struct timespec *duration, struct timespec *ret_left);

static _Atomic int64_t lead_ns;
static _Atomic int64_t stopped_ns[CLOCK_BOOTTIME + 1]; /* by clock */
static atomic_bool is_stopped;

static int64_t real_ns(clockid_t clock)
{
    struct timespec now;
    __real_clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

void fake_clock_stop(void)
{
    for (clockid_t clock = 0; clock <= CLOCK_BOOTTIME && !is_stopped; clock++) {
        stopped_ns[clock] = real_ns(clock);
    }
    is_stopped = true;
}

void fake_clock_start(void)
{
    is_stopped = false;
}

void fake_clock_advance(int64_t duration_ms)
{
    lead_ns += duration_ms * MILLISECOND_NS;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_time)
{
    if (clock == CLOCK_THREAD_CPUTIME_ID) {
        return __real_clock_gettime(clock, ret_time);
    }
    int64_t now_ns = (is_stopped ? stopped_ns[clock] : real_ns(clock)) + lead_ns;
    *ret_time = (struct timespec){now_ns / SECOND_NS, now_ns % SECOND_NS};
    return 0;
}

int __wrap_nanosleep(const struct timespec *duration, struct timespec *ret_left)
{
    if (!is_stopped) {
        return __real_nanosleep(duration, ret_left);
    }
    lead_ns += duration->tv_sec * SECOND_NS + duration->tv_nsec;
    return sched_yield();
}
// NOLINTEND(bugprone-reserved-identifier)
