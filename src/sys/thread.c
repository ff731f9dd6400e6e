#include "sys/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "base/vec.h"

static bool try_start(pthread_t *ret_thread, void *(*run)(void *), void *arg)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(ret_thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code == 0;
}

pthread_t thread_start(void *(*run)(void *), void *arg)
{
    pthread_t thread;
    return *(pthread_t *)mem_checked(try_start(&thread, run, arg) ? &thread : NULL);
}

/* By the wall clock, since ThreadSanitizer does not know pthread_clockjoin_np. */
bool thread_join_within(pthread_t thread, int64_t duration_ms)
{
    int64_t until_ms = clock_wall_ms() + duration_ms;
    struct timespec until = {until_ms / SECOND_MS, until_ms % SECOND_MS * 1000000};
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

static void read_words(const char *path, struct strv *out)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    if (fs_read(path, 128, &text, &ignored)) {
        strv_split(out, buf_str(&text), " \n");
    }
}

/* The quota of the cgroup that is mounted as the root, which in a container is its own. */
static int quota_cpus(void)
{
    SCOPED(strv_done) struct strv words = {0};
    read_words("/sys/fs/cgroup/cpu.max", &words);
    read_words("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &words);
    read_words("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &words);
    int64_t quota;
    int64_t period;
    if (words.len < 2 || !str_to_int(words.items[0], 1, INT32_MAX, &quota) ||
        !str_to_int(words.items[1], 1, INT32_MAX, &period)) {
        return INT32_MAX;
    }
    return (int)((quota + period - 1) / period);
}

int thread_cpu_count(void)
{
    cpu_set_t set;
    int allowed = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
    int quota = quota_cpus();
    return MIN(allowed, quota);
}

struct batch {
    size_t count;
    thread_item *work;
    void *arg;
    atomic_size_t next;
    atomic_bool failed;
    struct error *err; /* written by the thread that sets `failed` */
};

static void *run_batch(void *arg)
{
    struct batch *batch = arg;
    for (size_t index; !batch->failed && (index = batch->next++) < batch->count;) {
        struct error err;
        if (!batch->work(index, batch->arg, &err) && !atomic_exchange(&batch->failed, true)) {
            *batch->err = err;
        }
    }
    return NULL;
}

bool thread_each(size_t count, int width, thread_item *work, void *arg, struct error *err)
{
    struct batch batch = {.count = count, .work = work, .arg = arg, .err = err};
    VEC(pthread_t) helpers = {0};
    pthread_t thread;
    while (helpers.len + 1 < MIN(count, (size_t)width) && try_start(&thread, run_batch, &batch)) {
        VEC_PUSH(&helpers, thread);
    }
    run_batch(&batch);
    VEC_EACH(helper, &helpers) {
        pthread_join(*helper, NULL);
    }
    free(helpers.items);
    return !batch.failed;
}
