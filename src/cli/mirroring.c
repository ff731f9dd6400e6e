#include "cli/mirroring.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/str.h"
#include "cli/options.h"

enum { METER_EVERY_MS = 200 };

static void count_signal(struct mirroring *mirroring, int signal)
{
    mirroring->last_signal = signal;
    if (++mirroring->signals >= mirroring->cancel_at) {
        mirroring->progress.cancelled = true;
    }
    if (mirroring->on_signal) {
        mirroring->on_signal(mirroring);
    }
}

static void on_interrupt(void *mirroring)
{
    count_signal(mirroring, SIGINT);
}

static void on_terminate(void *mirroring)
{
    count_signal(mirroring, SIGTERM);
}

static void on_hangup(void *mirroring)
{
    count_signal(mirroring, SIGHUP);
}

bool mirroring_begin(struct mirroring *mirroring, int64_t timeout_ms, struct error *err)
{
    *mirroring = (struct mirroring){.timeout_ms = timeout_ms, .cancel_at = 1};
    progress_init(&mirroring->progress, timeout_ms);
    if (!loop_new(&mirroring->loop, err)) {
        return false;
    }
    loop_on_signal(mirroring->loop, SIGINT, on_interrupt, mirroring);
    loop_on_signal(mirroring->loop, SIGTERM, on_terminate, mirroring);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) { /* not nohup */
        loop_on_signal(mirroring->loop, SIGHUP, on_hangup, mirroring);
    }
    return true;
}

bool mirroring_open(struct mirroring *mirroring, struct mirror_options options, int64_t timeout_ms,
                    struct error *err)
{
    const char *dir = options.dir;
    if (!mirroring_begin(mirroring, timeout_ms, err)) {
        return false;
    }
    if (!*dir || str_starts(dir, "s3://")) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is not a local folder; the forms are 'spotter sync DIR URI' and "
                         "'spotter restore URI DIR'",
                         dir);
    }
    options.label = "checkpoints";
    return mirror_open(&options, &mirroring->mirror, err);
}

void mirroring_done(struct mirroring *mirroring)
{
    mirror_free(mirroring->mirror);
    loop_free(mirroring->loop);
}

struct task {
    struct mirroring *mirroring;
    const char *label;
    mirroring_step *step;
    struct error *err;
    bool ok;
    bool told_trouble;
    struct meter meter;
    struct loop_source *timer;
};

static void work(void *arg)
{
    struct task *task = arg;
    task->ok = task->step(task->mirroring, task->err);
}

static void show(void *arg)
{
    struct task *task = arg;
    struct progress *progress = &task->mirroring->progress;
    SCOPED(freep) char *trouble = progress_trouble(progress);
    if (trouble && !TAKE_AND_SET(task->told_trouble, true)) {
        meter_erase(&task->meter);
        log_warning("%s; trying again", trouble);
    }
    if (progress->done_bytes < progress->total_bytes) {
        meter_update(&task->meter, task->label, progress->done_bytes, progress->total_bytes);
    } else {
        meter_erase(&task->meter);
    }
    loop_timer_set(task->timer, METER_EVERY_MS);
}

bool mirroring_run(struct mirroring *mirroring, const char *label, mirroring_step *step,
                   struct error *err)
{
    struct task task = {.mirroring = mirroring, .label = label, .step = step, .err = err};
    progress_init(&mirroring->progress, mirroring->timeout_ms);
    mirroring->progress.cancelled = mirroring->signals >= mirroring->cancel_at;
    task.timer = loop_timer(mirroring->loop, show, &task);
    loop_timer_set(task.timer, METER_EVERY_MS);
    loop_call(mirroring->loop, work, &task);
    loop_source_free(task.timer);
    meter_erase(&task.meter);
    return task.ok;
}

int mirroring_fail(const struct mirroring *mirroring, const struct error *err)
{
    int code = cli_fail(err);
    return err->kind == ERROR_CANCELLED && mirroring->signals > 0 ? 128 + mirroring->last_signal
                                                                  : code;
}
