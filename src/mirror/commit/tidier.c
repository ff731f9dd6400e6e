#include "mirror/commit/tidier.h"

struct tidier {
    struct worker *worker;
    struct worker *owner;
    struct tidy_job job;  /* the worker's while it is busy */
    int64_t late_copy_ms; /* as the pass found it */
    atomic_bool is_busy;
    atomic_bool is_abandoned;
};

static bool step(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    (void)due_ms;
    struct tidier *tidier = arg;
    if (!tidier->is_busy) {
        return true;
    }
    if (!tidier->is_abandoned && !tidy_run(&tidier->job, progress, err)) {
        tidier->job.follows_death = true;
        return false;
    }
    tidier->is_busy = false;
    worker_wake(tidier->owner);
    return true;
}

struct tidier *tidier_new(struct prefix *prefix, const _Atomic int64_t *trusted_until_ms,
                          struct worker *owner)
{
    struct tidier *tidier = xmalloc(sizeof(*tidier));
    *tidier = (struct tidier){.worker = worker_new(step, tidier),
                              .owner = owner,
                              .job = {.prefix = prefix, .trusted_until_ms = trusted_until_ms},
                              .is_abandoned = true};
    return tidier;
}

void tidier_free(struct tidier *tidier)
{
    if (tidier) {
        worker_free(tidier->worker);
        head_done(&tidier->job.head);
        free(tidier);
    }
}

void tidier_start(struct tidier *tidier, const struct head *head, bool follows_death, bool is_last)
{
    SCOPED(head_done) struct head copy = head_copy(head);
    tidier_collect(tidier, &copy); /* the stored head may not know of the last pass */
    copy = TAKE_AND_SET(tidier->job.head, copy);
    tidier->late_copy_ms = tidier->job.head.late_copy_ms;
    tidier->job.follows_death = follows_death;
    tidier->job.is_last = is_last;
    tidier->is_abandoned = false;
    tidier->is_busy = true;
    worker_wake(tidier->worker);
}

bool tidier_is_busy(struct tidier *tidier)
{
    return tidier->is_busy;
}

bool tidier_collect(struct tidier *tidier, struct head *head)
{
    bool is_busy = tidier->is_busy;
    for (size_t i = 0; !is_busy && !tidier->is_abandoned && i < ARRAY_LEN(head->plain); i++) {
        journal_assign(&head->plain[i], &tidier->job.head.plain[i]);
    }
    if (!is_busy && !tidier->is_abandoned && head->late_copy_ms == tidier->late_copy_ms) {
        head->late_copy_ms = tidier->job.head.late_copy_ms;
    }
    return !is_busy;
}

void tidier_abandon(struct tidier *tidier)
{
    tidier->is_abandoned = true;
}

static bool is_idle(void *tidier)
{
    return !tidier_is_busy(tidier);
}

bool tidier_await(struct tidier *tidier, struct progress *progress, struct error *err)
{
    return worker_await(tidier->worker, is_idle, progress, err);
}

char *tidier_trouble(struct tidier *tidier, bool *has_failed)
{
    return worker_trouble(tidier->worker, has_failed);
}
