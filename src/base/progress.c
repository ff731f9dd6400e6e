#include "base/progress.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"

enum { SLEEP_SLICE_MS = 50 };

void progress_init(struct progress *progress, int64_t idle_timeout_ms)
{
    *progress = (struct progress){.lock = PTHREAD_MUTEX_INITIALIZER};
    progress_set_idle_timeout(progress, idle_timeout_ms);
}

void progress_set_idle_timeout(struct progress *progress, int64_t idle_timeout_ms)
{
    progress->moved_at_ms = clock_now_ms();
    progress->idle_timeout_ms = idle_timeout_ms;
}

void progress_touch(struct progress *progress)
{
    progress->moved_at_ms = clock_now_ms();
}

void progress_advance(struct progress *progress, int64_t bytes)
{
    progress->done_bytes += bytes;
    if (bytes >= 0) {
        progress_touch(progress);
    }
}

void progress_set_trouble(struct progress *progress, const struct error *trouble)
{
    pthread_mutex_lock(&progress->lock);
    snprintf(progress->trouble, sizeof(progress->trouble), "%s", trouble ? trouble->text : "");
    pthread_mutex_unlock(&progress->lock);
}

char *progress_trouble(struct progress *progress)
{
    pthread_mutex_lock(&progress->lock);
    char *text = progress->trouble[0] ? xstrdup(progress->trouble) : NULL;
    pthread_mutex_unlock(&progress->lock);
    return text;
}

bool progress_check(struct progress *progress, struct error *err)
{
    if (progress->cancelled) {
        return error_set(err, ERROR_CANCELLED, "cancelled");
    }
    int64_t idle_timeout_ms = progress->idle_timeout_ms;
    if (clock_now_ms() - progress->moved_at_ms <= idle_timeout_ms) {
        return true;
    }
    SCOPED(freep) char *trouble = progress_trouble(progress);
    return error_set(err, ERROR_TRANSIENT, "%s (gave up after %s without progress)",
                     trouble ?: "the store does not answer", units_time(idle_timeout_ms).text);
}

bool progress_check_local(struct progress *progress, struct error *err)
{
    progress_touch(progress);
    return !progress->cancelled || progress_check(progress, err);
}

bool progress_sleep(struct progress *progress, int64_t duration_ms, struct error *err)
{
    int64_t until_ms = clock_now_ms() + duration_ms;
    while (progress_check(progress, err)) {
        int64_t left_ms = until_ms - clock_now_ms();
        if (left_ms <= 0) {
            return true;
        }
        clock_sleep_ms(MIN(left_ms, SLEEP_SLICE_MS));
    }
    return false;
}
