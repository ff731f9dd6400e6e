#include "sys/abandonable_task.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/mem.h"
#include "sys/thread.h"

struct errand {
    const struct errand_kind *kind;
    void *data;
    atomic_int holders; /* the owner, and the thread while there is one */
    int back_fd;

    /* The loop's. */
    void *arg;
    struct loop_source *source;
    pthread_t thread;
    bool out;
};

static void release(struct errand *errand)
{
    if (atomic_fetch_sub(&errand->holders, 1) == 1) {
        errand->kind->discard(errand->data);
        close(errand->back_fd);
        free(errand);
    }
}

static void *run(void *arg)
{
    struct errand *errand = arg;
    errand->kind->work(errand->data);
    eventfd_write(errand->back_fd, 1);
    release(errand);
    return NULL;
}

static void on_back(void *arg)
{
    struct errand *errand = arg;
    eventfd_t count;
    if (eventfd_read(errand->back_fd, &count) < 0) {
        return;
    }
    pthread_join(errand->thread, NULL);
    errand->out = false;
    if (errand->kind->done) {
        errand->kind->done(errand->arg);
    }
}

struct errand *errand_new(struct loop *loop, const struct errand_kind *kind, void *data, void *arg)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct errand *errand = mem_checked(fd < 0 ? NULL : malloc(sizeof(*errand)));
    *errand = (struct errand){.kind = kind, .data = data, .holders = 1, .back_fd = fd, .arg = arg};
    errand->source = loop_on_readable(loop, fd, on_back, errand);
    return errand;
}

void errand_free(struct errand *errand)
{
    if (!errand) {
        return;
    }
    loop_source_free(errand->source);
    if (errand->out) {
        pthread_detach(errand->thread);
    }
    release(errand);
}

void errand_send(struct errand *errand)
{
    if (!errand->out) {
        errand->out = true;
        errand->holders++;
        errand->thread = thread_start(run, errand);
    }
}

bool errand_is_out(const struct errand *errand)
{
    return errand->out;
}

bool errand_await(struct errand *errand, int64_t timeout_ms)
{
    struct pollfd back = {.fd = errand->back_fd, .events = POLLIN};
    if (errand->out && poll(&back, 1, (int)timeout_ms) > 0) {
        on_back(errand);
    }
    return !errand->out;
}
