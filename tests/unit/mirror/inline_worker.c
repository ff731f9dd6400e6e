#include "inline_worker.h"

#include "base/clock.h"
#include "fake_clock.h"
#include "sys/worker.h"
#include "unit.h"

/* A test fails at these limits, where the real workers would spin or wait for good. */
#define LONGEST_WAIT_MS (10 * MINUTE_MS)
enum { MAX_STEPS_AT_ONCE = 1000 };

struct worker {
    struct worker *next;
    worker_step *step;
    void *arg;
    struct progress progress;
    int64_t due_ms;
    int64_t pause_ms;
    int64_t paused_until_ms;
    int64_t steps;
    bool is_stopped;
    bool is_frozen;
    bool has_failed;
    struct error error;
};

static struct worker *workers; /* oldest first */

static struct worker **link_to(const struct worker *worker)
{
    struct worker **link = &workers;
    while (*link != worker) {
        link = &(*link)->next;
    }
    return link;
}

struct worker *worker_new(worker_step *step, void *arg)
{
    struct worker *worker = xmalloc(sizeof(*worker));
    *worker = (struct worker){.step = step, .arg = arg, .due_ms = NEVER_MS};
    progress_init(&worker->progress, NEVER_MS);
    *link_to(NULL) = worker;
    return worker;
}

void worker_wake(struct worker *worker)
{
    worker->due_ms = 0;
}

void worker_stop(struct worker *worker)
{
    worker->is_stopped = true;
}

void worker_free(struct worker *worker)
{
    if (worker) {
        *link_to(worker) = worker->next;
        free(worker);
    }
}

char *worker_trouble(struct worker *worker, bool *has_failed)
{
    bool is_troubled = worker->has_failed && !worker->is_stopped;
    *has_failed |= is_troubled;
    return is_troubled ? xstrdup(worker->error.text) : NULL;
}

const struct progress *worker_progress(const struct worker *worker)
{
    return &worker->progress;
}

static int64_t next_step_ms(const struct worker *worker)
{
    return worker->is_stopped || worker->is_frozen ? NEVER_MS
                                                   : MAX(worker->due_ms, worker->paused_until_ms);
}

static void take_step(struct worker *worker)
{
    int64_t due_ms = worker->due_ms = NEVER_MS;
    bool ok = worker->step(worker->arg, &worker->progress, &due_ms, &worker->error);
    worker->steps++;
    worker->has_failed = !ok;
    worker->due_ms = ok ? MIN(worker->due_ms, due_ms) : 0;
    worker->pause_ms = ok ? 0 : MIN(MAX(2 * worker->pause_ms, SECOND_MS / 2), 30 * SECOND_MS);
    worker->paused_until_ms = clock_now_ms() + worker->pause_ms;
}

/* Gives each worker that is due one step. Returns when the next is due. */
static int64_t take_turns(void)
{
    for (struct worker *worker = workers; worker; worker = worker->next) {
        if (next_step_ms(worker) <= clock_now_ms()) {
            take_step(worker);
        }
    }
    int64_t due_ms = NEVER_MS;
    for (const struct worker *worker = workers; worker; worker = worker->next) {
        due_ms = MIN(due_ms, next_step_ms(worker));
    }
    return due_ms;
}

void inline_worker_run(void)
{
    for (int turns = 0; take_turns() <= clock_now_ms(); turns++) {
        assert_true(turns < MAX_STEPS_AT_ONCE);
    }
}

void inline_worker_freeze(bool is_frozen)
{
    for (struct worker *worker = workers; worker; worker = worker->next) {
        worker->is_frozen = is_frozen;
    }
}

bool worker_await(struct worker *worker, bool (*is_done)(void *arg), struct progress *progress,
                  struct error *err)
{
    (void)progress;
    int64_t deadline_ms = clock_now_ms() + LONGEST_WAIT_MS;
    int64_t earlier_steps = worker->steps;
    int64_t due_ms = 0;
    worker->paused_until_ms = 0;
    for (int turns = 0; !is_done(worker->arg); turns++) {
        assert_true(due_ms < deadline_ms && turns < MAX_STEPS_AT_ONCE);
        if (due_ms > clock_now_ms()) {
            fake_clock_advance(due_ms - clock_now_ms());
            turns = 0;
        }
        due_ms = take_turns();
        if (worker->has_failed && worker->steps > earlier_steps &&
            worker->error.kind != ERROR_TRANSIENT) {
            *err = worker->error;
            return false;
        }
    }
    return true;
}
