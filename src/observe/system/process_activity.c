#include "observe/system/process_activity.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "sys/procfs.h"

enum {
    BUSY_PERCENT = 10,
    STAT_TIMES = 11, /* user and system time, then those of the children that it has collected */
    STAT_FAULTS = 7,
    POLLING_TICKS = 20,   /* of CPU time, to judge by */
    POLLING_PERCENT = 15, /* of it in the kernel */
    POLLING_TIMEOUT_MS = 2000,
    POLLING_PAUSE_MS = 100,
    ROUNDING_TICKS = 2,
};

#define DEVICE_BYTES_PER_SECOND (8 * KIB) /* disks and the network */
#define CALL_BYTES_PER_SECOND (256 * KIB) /* any read or write, a repeated warning included */

struct counters {
    int64_t ticks; /* these three for a process */
    int64_t device_bytes;
    int64_t call_bytes;
    int64_t run_ns; /* these two for a thread */
    int64_t queued_ns;
};

struct sample {
    const struct map *before;
    struct map counters;
    int64_t elapsed_ms;
    int64_t device_bytes;
    int64_t call_bytes;
    bool syncing;
    struct buf text;
};

bool process_activity_is_computing(int64_t run_ns, int64_t queued_ns, int64_t elapsed_ns)
{
    return run_ns > 0 && run_ns * 100 >= (elapsed_ns - queued_ns) * BUSY_PERCENT;
}

/* Keeps `now` for the next sample, and returns the change. What is new started from zero. */
static struct counters advance(struct sample *sample, const char *key, struct counters now)
{
    const struct counters *before = map_get(sample->before, key) ?: &(struct counters){0};
    struct counters *kept = xmalloc(sizeof(*kept));
    *kept = now;
    free(map_put(&sample->counters, key, kept));
    return (struct counters){now.ticks - before->ticks, now.device_bytes - before->device_bytes,
                             now.call_bytes - before->call_bytes, now.run_ns - before->run_ns,
                             now.queued_ns - before->queued_ns};
}

static const char *read_thread(struct sample *sample, pid_t pid, const char *tid, const char *file)
{
    SCOPED(freep) char *path = xasprintf("task/%s/%s", tid, file);
    return procfs_read(pid, path, &sample->text);
}

static bool sample_thread(struct sample *sample, pid_t pid, const char *tid)
{
    struct counters now = {0};
    char *rest;
    now.run_ns = strtoll(read_thread(sample, pid, tid, "schedstat"), &rest, 10);
    now.queued_ns = strtoll(rest, NULL, 10);
    struct counters change = advance(sample, tid, now);
    char state = *procfs_stat_field(read_thread(sample, pid, tid, "stat"), 0);
    if (state == 'D') {
        long call = strtol(read_thread(sample, pid, tid, "syscall"), NULL, 10);
        sample->syncing |= call == SYS_fsync || call == SYS_fdatasync || call == SYS_sync ||
                           call == SYS_syncfs || call == SYS_msync;
    }
    /* Time in the queue is counted only when it ends. */
    bool starved = state == 'R' && change.run_ns == 0;
    return starved || process_activity_is_computing(change.run_ns, change.queued_ns,
                                                    sample->elapsed_ms * MILLISECOND_NS);
}

static bool sample_process(struct sample *sample, pid_t pid)
{
    struct counters now = {0};
    const char *times = procfs_stat_field(procfs_read(pid, "stat", &sample->text), STAT_TIMES);
    for (int i = 0; i < 4; i++) {
        char *rest;
        now.ticks += strtoll(times, &rest, 10);
        times = rest;
    }
    const char *io = procfs_read(pid, "io", &sample->text);
    now.device_bytes = procfs_number(io, "\nread_bytes:") + procfs_number(io, "\nwrite_bytes:");
    now.call_bytes = procfs_number(io, "rchar:") + procfs_number(io, "wchar:");
    SCOPED(freep) char *key = xasprintf("process %d", pid);
    struct counters change = advance(sample, key, now);
    sample->device_bytes += MAX(change.device_bytes, 0);
    sample->call_bytes += MAX(change.call_bytes, 0);

    /* The sum also has the threads and children that came and went between two samples. */
    int64_t cpu_ms = (change.ticks - ROUNDING_TICKS) * SECOND_MS / sysconf(_SC_CLK_TCK);
    bool busy = process_activity_is_computing(cpu_ms, 0, sample->elapsed_ms);
    SCOPED(strv_done) struct strv tids = {0};
    procfs_list(pid, "task", &tids);
    VEC_EACH(tid, &tids) {
        busy |= sample_thread(sample, pid, *tid);
    }
    return busy;
}

void process_activity_sample(struct process_activity *activity, const struct proctree *tree)
{
    int64_t now_ms = clock_now_ms();
    struct sample sample = {.before = &activity->counters,
                            .elapsed_ms = MAX(now_ms - activity->sampled_ms, 1)};
    activity->busy.len = 0;
    VEC_EACH(node, &tree->nodes) {
        if (sample_process(&sample, node->pid)) {
            VEC_PUSH(&activity->busy, node->pid);
        }
    }
    sample.device_bytes += network_activity_sample(&activity->traffic, tree);
    activity->moved_data =
        sample.syncing ||
        sample.device_bytes * SECOND_MS >= DEVICE_BYTES_PER_SECOND * sample.elapsed_ms ||
        sample.call_bytes * SECOND_MS >= CALL_BYTES_PER_SECOND * sample.elapsed_ms;
    buf_done(&sample.text);
    map_done_with(&activity->counters, free);
    activity->counters = sample.counters;
    activity->sampled_ms = now_ms;
}

struct spent {
    int64_t faults;
    int64_t user;
    int64_t system;
};

static struct spent spent_since(pid_t pid, struct spent before)
{
    SCOPED(buf_done) struct buf text = {0};
    const char *stat = procfs_read(pid, "stat", &text);
    return (struct spent){strtoll(procfs_stat_field(stat, STAT_FAULTS), NULL, 10) - before.faults,
                          strtoll(procfs_stat_field(stat, STAT_TIMES), NULL, 10) - before.user,
                          strtoll(procfs_stat_field(stat, STAT_TIMES + 1), NULL, 10) -
                              before.system};
}

/* Computing spends time in the kernel too, but to get memory. */
bool process_activity_is_polling(const pid_t *pids, size_t count)
{
    SCOPED(freep) struct spent *before = xcalloc(count + 1, sizeof(*before));
    for (size_t i = 0; i < count; i++) {
        before[i] = spent_since(pids[i], before[i]);
    }
    int64_t deadline_ms = clock_now_ms() + POLLING_TIMEOUT_MS;
    for (size_t i = 0; i < count;) {
        struct spent used = spent_since(pids[i], before[i]);
        int64_t ticks = used.user + used.system;
        if (used.faults == 0 && ticks < POLLING_TICKS && clock_now_ms() < deadline_ms) {
            clock_sleep_ms(POLLING_PAUSE_MS);
        } else if (used.faults != 0 || used.system * 100 < ticks * POLLING_PERCENT) {
            return false;
        } else {
            i++;
        }
    }
    return true;
}

void process_activity_done(struct process_activity *activity)
{
    free(activity->busy.items);
    map_done_with(&activity->counters, free);
    network_activity_done(&activity->traffic);
    *activity = (struct process_activity){0};
}
