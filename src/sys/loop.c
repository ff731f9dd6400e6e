#include "sys/loop.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "sys/thread.h"

struct loop_source {
    struct event *event;
    int signal; /* 0 for other kinds of source */
    loop_callback *callback;
    void *arg;
    LIST_ENTRY(loop_source) link;
};

struct task {
    pthread_t thread;
    int wake_fd;
    loop_callback *work;
    loop_callback *done;
    void *arg;
    atomic_bool finished;
    LIST_ENTRY(task) link;
};

struct loop {
    struct event_base *base;
    int signal_fd;
    sigset_t signals;
    pid_t sender;
    int task_fd; /* written by a task's thread when it has finished */
    bool quit;
    LIST_HEAD(, loop_source) sources;
    LIST_HEAD(, task) tasks;
};

static void dispatch(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    const struct loop_source *source = arg;
    source->callback(source->arg);
}

static struct loop_source *add_source(struct loop *loop, int fd, short what,
                                      loop_callback *callback, void *arg)
{
    struct loop_source *source = xmalloc(sizeof(*source));
    *source = (struct loop_source){.callback = callback, .arg = arg};
    source->event = mem_checked(event_new(loop->base, fd, what, dispatch, source));
    LIST_INSERT_HEAD(&loop->sources, source, link);
    return source;
}

/* Takes one signal a turn, so that two in a row are two callbacks. */
static void take_signal(void *arg)
{
    struct loop *loop = arg;
    struct signalfd_siginfo info;
    if (read(loop->signal_fd, &info, sizeof(info)) != sizeof(info)) {
        return;
    }
    loop->sender = (pid_t)info.ssi_pid;
    for (struct loop_source *s = LIST_FIRST(&loop->sources); s; s = LIST_NEXT(s, link)) {
        if (s->signal == (int)info.ssi_signo) {
            event_active(s->event, 0, 0);
        }
    }
}

static void collect_tasks(void *arg)
{
    struct loop *loop = arg;
    eventfd_t count;
    eventfd_read(loop->task_fd, &count);
    for (struct task *task = LIST_FIRST(&loop->tasks), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        if (task->finished) {
            pthread_join(task->thread, NULL);
            LIST_REMOVE(task, link);
            task->done(task->arg);
            free(task);
        }
    }
}

bool loop_new(struct loop **ret_loop, struct error *err)
{
    SCOPED(loop_freep) struct loop *loop = xcalloc(1, sizeof(*loop));
    sigemptyset(&loop->signals);
    loop->signal_fd = signalfd(-1, &loop->signals, SFD_CLOEXEC | SFD_NONBLOCK);
    loop->task_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->base = loop->signal_fd < 0 || loop->task_fd < 0 ? NULL : event_base_new();
    if (!loop->base) {
        return error_errno(err, errno, "create the event loop");
    }
    loop_on_readable(loop, loop->signal_fd, take_signal, loop);
    loop_on_readable(loop, loop->task_fd, collect_tasks, loop);
    *ret_loop = TAKE(loop);
    return true;
}

void loop_free(struct loop *loop)
{
    if (!loop) {
        return;
    }
    for (struct loop_source *s = LIST_FIRST(&loop->sources), *next; s; s = next) {
        next = LIST_NEXT(s, link);
        loop_source_free(s);
    }
    if (loop->base) {
        event_base_free(loop->base);
    }
    fd_close(&loop->signal_fd);
    fd_close(&loop->task_fd);
    free(loop);
}

void loop_run(struct loop *loop)
{
    while (!loop->quit) {
        event_base_loop(loop->base, EVLOOP_ONCE);
    }
    loop->quit = false;
}

void loop_quit(struct loop *loop)
{
    loop->quit = true;
}

struct loop_source *loop_on_readable(struct loop *loop, int fd, loop_callback *callback, void *arg)
{
    struct loop_source *source = add_source(loop, fd, EV_READ | EV_PERSIST, callback, arg);
    event_add(source->event, NULL);
    return source;
}

struct loop_source *loop_on_writable(struct loop *loop, int fd, loop_callback *callback, void *arg)
{
    struct loop_source *source = add_source(loop, fd, EV_WRITE | EV_PERSIST, callback, arg);
    event_add(source->event, NULL);
    return source;
}

struct loop_source *loop_on_signal(struct loop *loop, int signal, loop_callback *callback,
                                   void *arg)
{
    sigaddset(&loop->signals, signal);
    pthread_sigmask(SIG_BLOCK, &loop->signals, NULL);
    signalfd(loop->signal_fd, &loop->signals, 0);
    struct loop_source *source = add_source(loop, -1, 0, callback, arg);
    source->signal = signal;
    return source;
}

pid_t loop_signal_sender(const struct loop *loop)
{
    return loop->sender;
}

struct loop_source *loop_timer(struct loop *loop, loop_callback *callback, void *arg)
{
    return add_source(loop, -1, 0, callback, arg);
}

void loop_timer_set(struct loop_source *timer, int64_t delay_ms)
{
    if (delay_ms == NEVER_MS) {
        event_del(timer->event);
        return;
    }
    int64_t ms = MAX(delay_ms, 0);
    event_add(timer->event, &(struct timeval){ms / SECOND_MS, ms % SECOND_MS * 1000});
}

void loop_source_free(struct loop_source *source)
{
    if (source) {
        LIST_REMOVE(source, link);
        event_free(source->event);
        free(source);
    }
}

static void *run_task(void *arg)
{
    struct task *task = arg;
    task->work(task->arg);
    task->finished = true;
    eventfd_write(task->wake_fd, 1);
    return NULL;
}

void loop_task(struct loop *loop, loop_callback *work, loop_callback *done, void *arg)
{
    struct task *task = xmalloc(sizeof(*task));
    *task = (struct task){.wake_fd = loop->task_fd, .work = work, .done = done, .arg = arg};
    LIST_INSERT_HEAD(&loop->tasks, task, link);
    task->thread = thread_start(run_task, task);
}

struct call {
    struct loop *loop;
    loop_callback *work;
    void *arg;
    bool has_returned;
};

static void make_call(void *arg)
{
    const struct call *call = arg;
    call->work(call->arg);
}

static void end_call(void *arg)
{
    struct call *call = arg;
    call->has_returned = true;
    loop_quit(call->loop);
}

void loop_call(struct loop *loop, loop_callback *work, void *arg)
{
    struct call call = {loop, work, arg, false};
    loop_task(loop, make_call, end_call, &call);
    while (!call.has_returned) {
        loop_run(loop);
    }
}
