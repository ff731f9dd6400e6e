#include "host/runner/runner.h"

#include "host/process/output_forward.h"

struct task {
    runner_work *work;
    void *arg;
    bool outlives_stop;
    struct progress progress;
    struct error *err;
    bool ok;
};

struct runner {
    struct loop *loop;
    int64_t stopped_at_ms; /* NEVER_MS until a stop is asked for */
    bool orphaned;
    bool waiting;
    void (*on_stop)(void *arg);
    void *stop_arg;
    struct task *task;         /* the one that is running */
    struct script_run *script; /* likewise */
};

static void press_task(struct runner *runner)
{
    struct task *task = runner->task;
    if (!task || runner->stopped_at_ms == NEVER_MS) {
        return;
    }
    int64_t left_ms = runner->stopped_at_ms + RUNNER_STOP_LIMIT_MS - clock_now_ms();
    if (runner->orphaned || !task->outlives_stop) {
        task->progress.cancelled = true;
    } else if (left_ms > 0 && left_ms < task->progress.idle_timeout_ms) {
        progress_set_idle_timeout(&task->progress, left_ms);
    }
}

static void on_stop(void *arg)
{
    struct runner *runner = arg;
    if (runner->stopped_at_ms == NEVER_MS) {
        runner->stopped_at_ms = clock_now_ms();
        if (runner->on_stop) {
            runner->on_stop(runner->stop_arg);
        }
    }
    press_task(runner);
    runner_wake(runner);
    output_forward_hurry();
    if (runner->script) {
        script_run_stop(runner->script, runner->orphaned ? 0 : NEVER_MS);
    }
}

void runner_stop(struct runner *runner, int64_t grace_ms)
{
    on_stop(runner);
    if (runner->script) {
        script_run_stop(runner->script, grace_ms);
    }
}

void runner_stop_for_peer(struct runner *runner, int64_t grace_ms)
{
    on_stop(runner);
    if (runner->script) {
        script_run_stop_for_peer(runner->script, grace_ms);
    }
}

bool runner_is_stopped(const struct runner *runner)
{
    return runner->stopped_at_ms != NEVER_MS;
}

void runner_on_stop(struct runner *runner, void (*handler)(void *arg), void *arg)
{
    runner->on_stop = handler;
    runner->stop_arg = arg;
}

void runner_set_waiting(struct runner *runner, bool waiting)
{
    runner->waiting = waiting;
}

static void on_orphaned(void *arg)
{
    struct runner *runner = arg;
    runner->orphaned = true;
    on_stop(runner);
}

/* As PID 1 we inherit orphans between commands too. */
static void on_child(void *arg)
{
    (void)arg;
    proc_reap();
}

bool runner_new(struct runner **ret_runner, struct error *err)
{
    struct loop *loop;
    if (!loop_new(&loop, err)) {
        return false;
    }
    struct runner *runner = xcalloc(1, sizeof(*runner));
    runner->loop = loop;
    runner->stopped_at_ms = NEVER_MS;
    loop_on_signal(loop, SIGTERM, on_stop, runner);
    loop_on_signal(loop, SIGINT, on_stop, runner);
    loop_on_signal(loop, SUPERVISOR_ORPHANED, on_orphaned, runner);
    loop_on_signal(loop, SIGCHLD, on_child, NULL);
    *ret_runner = runner;
    return true;
}

void runner_free(struct runner *runner)
{
    if (runner) {
        loop_free(runner->loop);
        free(runner);
    }
}

struct loop *runner_loop(const struct runner *runner)
{
    return runner->loop;
}

bool runner_check(struct runner *runner, struct error *err)
{
    sigset_t pending;
    sigpending(&pending);
    if (runner->stopped_at_ms != NEVER_MS || sigismember(&pending, SIGTERM) ||
        sigismember(&pending, SIGINT) || sigismember(&pending, SUPERVISOR_ORPHANED)) {
        return error_set(err, ERROR_CANCELLED, "stopped before the script started");
    }
    return true;
}

void runner_wake(struct runner *runner)
{
    if (runner->waiting) {
        loop_quit(runner->loop);
    }
}

static void quit(void *loop)
{
    loop_quit(loop);
}

bool runner_wait(struct runner *runner, bool (*done)(void *arg), void *arg, int64_t timeout_ms,
                 struct error *err)
{
    int64_t since_ms = clock_now_ms();
    struct loop_source *timer = loop_timer(runner->loop, quit, runner->loop);
    runner->waiting = true;
    for (int64_t spent_ms = 0; spent_ms < timeout_ms && !done(arg) && runner_check(runner, err);
         spent_ms = clock_now_ms() - since_ms) {
        loop_timer_set(timer, MIN(timeout_ms - spent_ms, DAY_MS));
        loop_run(runner->loop);
    }
    runner->waiting = false;
    loop_source_free(timer);
    return runner_check(runner, err);
}

bool runner_script(struct runner *runner, const struct script_run_options *options,
                   struct script_end *end, json_t **ret_diagnosis, struct error *err)
{
    if (!runner_check(runner, err) ||
        !script_run_start(runner->loop, options, &runner->script, err)) {
        return false;
    }
    SCOPED_JSON json_t *diagnosis = script_run_wait(runner->script, end);
    script_run_free(TAKE(runner->script));
    if (ret_diagnosis) {
        *ret_diagnosis = TAKE(diagnosis);
    }
    return true;
}

static void work_on_task(void *arg)
{
    struct task *task = arg;
    task->ok = task->work(task->arg, &task->progress, task->err);
}

static bool run_task(struct runner *runner, struct task task, int64_t idle_timeout_ms)
{
    progress_init(&task.progress, idle_timeout_ms);
    runner->task = &task;
    press_task(runner);
    loop_call(runner->loop, work_on_task, &task);
    runner->task = NULL;
    return task.ok;
}

bool runner_prepare(struct runner *runner, runner_work *work, void *arg, int64_t idle_timeout_ms,
                    struct error *err)
{
    bool ok =
        runner_check(runner, err) &&
        run_task(runner, (struct task){.work = work, .arg = arg, .err = err}, idle_timeout_ms);
    return runner_check(runner, err) && ok;
}

bool runner_conclude(struct runner *runner, runner_work *work, void *arg, int64_t idle_timeout_ms,
                     struct error *err)
{
    struct task task = {.work = work, .arg = arg, .outlives_stop = true, .err = err};
    return run_task(runner, task, idle_timeout_ms);
}
