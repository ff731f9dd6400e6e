#include "sys/worker.h"

#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/mem.h"
#include "sys/thread.h"

#define LONGEST_PAUSE_MS (30 * SECOND_MS)

enum { FIRST_PAUSE_MS = 500, RELAY_MS = 20 };

struct worker {
    worker_step *step;
    void *arg;
    struct progress progress;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    pthread_t thread;
    bool has_thread;
    bool is_stopped;
    int64_t due_ms;
    int64_t paused_until_ms;
    int64_t steps_begun;
    int64_t steps_ended;
    bool has_failed; /* in its last step */
    struct error error;
};

struct worker *worker_new(worker_step *step, void *arg)
{
    struct worker *worker = xmalloc(sizeof(*worker));
    *worker = (struct worker){.step = step, .arg = arg, .lock = PTHREAD_MUTEX_INITIALIZER};
    progress_init(&worker->progress, NEVER_MS);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &monotonic);
    return worker;
}

static void wait_until(struct worker *worker, int64_t until_ms)
{
    until_ms = MIN(until_ms, clock_now_ms() + HOUR_MS);
    const struct timespec until = {until_ms / SECOND_MS, until_ms % SECOND_MS * MILLISECOND_NS};
    pthread_cond_timedwait(&worker->changed, &worker->lock, &until);
}

static void *run(void *arg)
{
    struct worker *worker = arg;
    pthread_mutex_lock(&worker->lock);
    for (int64_t pause_ms = 0; !worker->is_stopped;) {
        if (clock_now_ms() < MAX(worker->due_ms, worker->paused_until_ms)) {
            wait_until(worker, MAX(worker->due_ms, worker->paused_until_ms));
            continue;
        }
        int64_t due_ms = worker->due_ms = NEVER_MS;
        worker->steps_begun++;
        pthread_mutex_unlock(&worker->lock);
        struct error err;
        progress_touch(&worker->progress);
        bool ok = worker->step(worker->arg, &worker->progress, &due_ms, &err);
        progress_set_trouble(&worker->progress, NULL);
        pthread_mutex_lock(&worker->lock);
        worker->steps_ended++;
        worker->has_failed = !ok;
        worker->error = ok ? (struct error){0} : err;
        worker->due_ms = ok ? MIN(worker->due_ms, due_ms) : 0;
        pause_ms = ok ? 0 : MIN(MAX(2 * pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
        worker->paused_until_ms = clock_now_ms() + pause_ms;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

void worker_wake(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->due_ms = 0;
    if (!worker->is_stopped && !TAKE_AND_SET(worker->has_thread, true)) {
        worker->thread = thread_start(run, worker);
    }
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

void worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->is_stopped = true;
    worker->progress.cancelled = true;
    bool had_thread = TAKE_AND_SET(worker->has_thread, false);
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    if (had_thread) {
        pthread_join(worker->thread, NULL);
    }
}

void worker_free(struct worker *worker)
{
    if (worker) {
        worker_stop(worker);
        pthread_cond_destroy(&worker->changed);
        free(worker);
    }
}

char *worker_trouble(struct worker *worker, bool *has_failed)
{
    char *trouble = progress_trouble(&worker->progress);
    pthread_mutex_lock(&worker->lock);
    if (worker->has_failed && !worker->is_stopped) {
        trouble = trouble ?: xstrdup(worker->error.text);
        *has_failed = true;
    }
    pthread_mutex_unlock(&worker->lock);
    return trouble;
}

const struct progress *worker_progress(const struct worker *worker)
{
    return &worker->progress;
}

/* What of a worker's progress has been passed on. */
struct relay {
    int64_t total_bytes;
    int64_t done_bytes;
    int64_t moved_at_ms;
};

static void pass_on(struct worker *worker, struct relay *relay, bool has_failed,
                    struct progress *progress)
{
    const struct relay before = *relay;
    const struct progress *own = &worker->progress;
    *relay = (struct relay){own->total_bytes, own->done_bytes, own->moved_at_ms};
    progress->total_bytes += relay->total_bytes - before.total_bytes;
    progress->done_bytes += relay->done_bytes - before.done_bytes;
    if (relay->moved_at_ms != before.moved_at_ms &&
        (!has_failed || relay->done_bytes > before.done_bytes)) {
        progress_touch(progress);
    }
    SCOPED(freep) char *text = worker_trouble(worker, &has_failed);
    struct error trouble;
    (void)error_set(&trouble, ERROR_TRANSIENT, "%s", text ?: "");
    progress_set_trouble(progress, text ? &trouble : NULL);
}

bool worker_await(struct worker *worker, bool (*is_done)(void *arg), struct progress *progress,
                  struct error *err)
{
    const struct progress *own = &worker->progress;
    struct relay relay = {own->done_bytes, own->done_bytes, own->moved_at_ms};
    pthread_mutex_lock(&worker->lock);
    int64_t earlier_steps = worker->steps_begun;
    int64_t seen_steps = worker->steps_ended;
    worker->paused_until_ms = 0;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    while (!is_done(worker->arg)) {
        pthread_mutex_lock(&worker->lock);
        if (worker->steps_ended == seen_steps) {
            wait_until(worker, clock_now_ms() + RELAY_MS);
        }
        seen_steps = worker->steps_ended;
        bool has_failed = worker->has_failed;
        *err = worker->error;
        pthread_mutex_unlock(&worker->lock);
        pass_on(worker, &relay, has_failed, progress);
        if ((has_failed && seen_steps > earlier_steps && err->kind != ERROR_TRANSIENT) ||
            !progress_check(progress, err)) {
            return false;
        }
    }
    return true;
}
