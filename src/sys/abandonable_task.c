#include "sys/abandonable_task.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/mem.h"
#include "sys/thread.h"

struct abandonable_task {
    const struct abandonable_task_kind *kind;
    void *data;
    atomic_int holders; /* the owner, and the thread while there is one */
    int back_fd;

    /* The loop's. */
    void *arg;
    struct loop_source *source;
    pthread_t thread;
    bool out;
};

static void release(struct abandonable_task *task)
{
    if (atomic_fetch_sub(&task->holders, 1) == 1) {
        task->kind->discard(task->data);
        close(task->back_fd);
        free(task);
    }
}

static void *run(void *arg)
{
    struct abandonable_task *task = arg;
    task->kind->work(task->data);
    eventfd_write(task->back_fd, 1);
    release(task);
    return NULL;
}

static void on_back(void *arg)
{
    struct abandonable_task *task = arg;
    eventfd_t count;
    if (eventfd_read(task->back_fd, &count) < 0) {
        return;
    }
    pthread_join(task->thread, NULL);
    task->out = false;
    if (task->kind->done) {
        task->kind->done(task->arg);
    }
}

struct abandonable_task *abandonable_task_new(struct loop *loop,
                                              const struct abandonable_task_kind *kind, void *data,
                                              void *arg)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct abandonable_task *task = mem_checked(fd < 0 ? NULL : malloc(sizeof(*task)));
    *task = (struct abandonable_task){
        .kind = kind, .data = data, .holders = 1, .back_fd = fd, .arg = arg};
    task->source = loop_on_readable(loop, fd, on_back, task);
    return task;
}

void abandonable_task_free(struct abandonable_task *task)
{
    if (!task) {
        return;
    }
    loop_source_free(task->source);
    if (task->out) {
        pthread_detach(task->thread);
    }
    release(task);
}

void abandonable_task_start(struct abandonable_task *task)
{
    if (!task->out) {
        task->out = true;
        task->holders++;
        task->thread = thread_start(run, task);
    }
}

bool abandonable_task_is_running(const struct abandonable_task *task)
{
    return task->out;
}

bool abandonable_task_await(struct abandonable_task *task, int64_t timeout_ms)
{
    struct pollfd back = {.fd = task->back_fd, .events = POLLIN};
    if (task->out && poll(&back, 1, (int)timeout_ms) > 0) {
        on_back(task);
    }
    return !task->out;
}
