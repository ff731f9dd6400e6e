#include "base/clock.h"

#include <errno.h>
#include <time.h>

static int64_t read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_MS + now.tv_nsec / 1000000;
}

int64_t clock_now_ms(void)
{
    return read_ms(CLOCK_MONOTONIC);
}

int64_t clock_wall_ms(void)
{
    return read_ms(CLOCK_REALTIME);
}

int64_t clock_wall_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t clock_file_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t clock_to_wall_ms(int64_t monotonic_ms)
{
    return clock_wall_ms() - (clock_now_ms() - monotonic_ms);
}

int64_t clock_from_wall_ms(int64_t wall_ms)
{
    return clock_now_ms() - (clock_wall_ms() - wall_ms);
}

int64_t clock_boot_ms(void)
{
    return read_ms(CLOCK_BOOTTIME);
}

int64_t clock_thread_cpu_ms(void)
{
    return read_ms(CLOCK_THREAD_CPUTIME_ID);
}

void clock_sleep_ms(int64_t duration_ms)
{
    struct timespec left = {duration_ms / SECOND_MS, duration_ms % SECOND_MS * 1000000};
    while (nanosleep(&left, &left) < 0 && errno == EINTR) {
    }
}
