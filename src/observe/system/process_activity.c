#include "observe/system/process_activity.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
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

struct sample {
    struct process_activity *activity;
    struct map counters;
    struct map starters; /* by the pid of a child: the thread, not a main one, that started it */
    struct buf text;
};

bool process_activity_is_computing(int64_t run_ns, int64_t queued_ns, int64_t elapsed_ns)
{
    return run_ns > 0 && run_ns * 100 >= (elapsed_ns - queued_ns) * BUSY_PERCENT;
}

/* Adds `part` times `sign`. */
static void add_counts(struct task_counts *sum, const struct task_counts *part, int sign)
{
    sum->run_ns += sign * part->run_ns;
    sum->queued_ns += sign * part->queued_ns;
    sum->writes += sign * part->writes;
    sum->written_bytes += sign * part->written_bytes;
    sum->read_bytes += sign * part->read_bytes;
    sum->fetched_bytes += sign * part->fetched_bytes;
    sum->stored_bytes += sign * part->stored_bytes;
}

/* Keeps `now` for the next sample, and returns the change. What is new started from zero. */
static struct task_counts advance(struct sample *sample, const char *key, struct task_counts now)
{
    struct task_counts *kept = xmalloc(sizeof(*kept));
    *kept = now;
    free(map_put(&sample->counters, key, kept));
    add_counts(&now, map_get(&sample->activity->counters, key) ?: &(struct task_counts){0}, -1);
    return now;
}

static void parse_io(const char *io, struct task_counts *counts)
{
    counts->writes = procfs_number(io, "syscw:");
    counts->written_bytes = procfs_number(io, "wchar:");
    counts->read_bytes = procfs_number(io, "rchar:");
    counts->fetched_bytes = procfs_number(io, "\nread_bytes:");
    counts->stored_bytes = procfs_number(io, "\nwrite_bytes:");
}

static const char *read_thread(struct sample *sample, pid_t pid, const char *tid, const char *file)
{
    SCOPED(freep) char *path = xasprintf("task/%s/%s", tid, file);
    return procfs_read(pid, path, &sample->text);
}

static void note_children(struct sample *sample, pid_t pid, const char *tid)
{
    SCOPED(strv_done) struct strv children = {0};
    strv_split(&children, read_thread(sample, pid, tid, "children"), " ");
    VEC_EACH(child, &children) {
        free(map_put(&sample->starters, *child, xstrdup(tid)));
    }
}

/* The text is the call's number and its arguments, of which a futex's fourth is the timeout. */
static bool sleeps_without_timeout(const char *call)
{
    char *rest;
    bool is_futex = strtol(call, &rest, 10) == SYS_futex;
    unsigned long long argument = 0;
    for (int i = 0; i < 4; i++) {
        argument = strtoull(rest, &rest, 16);
    }
    return is_futex && argument == 0;
}

static void sample_thread(struct sample *sample, const char *tid, struct task_activity *task)
{
    struct task_counts now = {0};
    char *rest;
    now.run_ns = strtoll(read_thread(sample, task->pid, tid, "schedstat"), &rest, 10);
    now.queued_ns = strtoll(rest, NULL, 10);
    const struct task_counts *before = map_get(&sample->activity->counters, tid);
    char state = *procfs_stat_field(read_thread(sample, task->pid, tid, "stat"), 0);
    if (before && now.run_ns > 0 && now.run_ns == before->run_ns && state != 'R') {
        now = *before;
    } else if (task->python) {
        parse_io(read_thread(sample, task->pid, tid, "io"), &now);
    }
    task->did = advance(sample, tid, now);
    task->woke = task->did.run_ns > 0 || task->did.writes > 0;
    task->wrote_file = task->did.stored_bytes > 0;
    if (state == 'D') {
        long call = strtol(read_thread(sample, task->pid, tid, "syscall"), NULL, 10);
        task->syncing = call == SYS_fsync || call == SYS_fdatasync || call == SYS_sync ||
                        call == SYS_syncfs || call == SYS_msync;
    }
    if (task->python && task->woke && task->tid != task->pid) {
        note_children(sample, task->pid, tid);
        task->on_call = task->did.writes > 0 &&
                        sleeps_without_timeout(read_thread(sample, task->pid, tid, "syscall"));
    }
    /* Time in the queue is counted only when it ends. */
    bool starved = state == 'R' && task->did.run_ns == 0;
    task->computed =
        starved || process_activity_is_computing(task->did.run_ns, task->did.queued_ns,
                                                 sample->activity->elapsed_ms * MILLISECOND_NS);
}

/* These also hold the threads and children that came and went between two samples. */
static struct task_counts sample_totals(struct sample *sample, pid_t pid)
{
    struct task_counts now = {0};
    const char *times = procfs_stat_field(procfs_read(pid, "stat", &sample->text), STAT_TIMES);
    int64_t tick_ns = SECOND_NS / sysconf(_SC_CLK_TCK);
    for (int i = 0; i < 4; i++) {
        char *rest;
        now.run_ns += strtoll(times, &rest, 10) * tick_ns;
        times = rest;
    }
    parse_io(procfs_read(pid, "io", &sample->text), &now);
    SCOPED(freep) char *key = xasprintf("process %d", pid);
    struct task_counts change = advance(sample, key, now);
    change.run_ns -= ROUNDING_TICKS * tick_ns;
    return change;
}

/* Gives a task what its process did apart from its live threads. */
static void add_remainder(const struct sample *sample, struct task_activity *task,
                          const struct task_counts *left)
{
    const struct task_counts share = {
        .run_ns = MAX(left->run_ns, 0),
        .writes = MAX(left->writes, 0),
        .written_bytes = MAX(left->written_bytes, 0),
        .read_bytes = MAX(left->read_bytes, 0),
        .fetched_bytes = MAX(left->fetched_bytes, 0),
        .stored_bytes = MAX(left->stored_bytes, 0),
    };
    add_counts(&task->did, &share, 1);
    task->wrote_file |= share.stored_bytes > 0;
    struct network_bytes traffic = network_activity_of(&sample->activity->traffic, task->pid);
    task->did.fetched_bytes += traffic.received;
    task->did.stored_bytes += traffic.sent;
    task->computed |= process_activity_is_computing(task->did.run_ns, 0,
                                                    sample->activity->elapsed_ms * MILLISECOND_NS);
}

static struct task_activity identify(struct sample *sample, const struct proctree_node *node)
{
    struct task_activity task = {.pid = node->pid, .tid = node->pid, .owner = node->parent};
    SCOPED(freep) char *key = xasprintf("%d", node->pid);
    const char *starter = map_get(&sample->starters, key);
    task.owner = starter ? (pid_t)strtol(starter, NULL, 10) : task.owner;
    SCOPED(freep) char *program = procfs_link(node->pid, "exe");
    task.python = program && str_starts(path_base(program), "python");
    const char *command = procfs_read(node->pid, "cmdline", &sample->text);
    for (size_t i = 0; i < sample->text.len; i++) {
        bool is_digit = command[i] >= '0' && command[i] <= '9'; /* ranks differ in their numbers */
        task.program = is_digit ? task.program : task.program * 31 + (unsigned char)command[i];
    }
    return task;
}

/* The remainder goes to the thread that ran longest, as the likeliest to have caused it. The totals
 * are read first, so that what a thread does meanwhile is not taken for a part of it. */
static void sample_process(struct sample *sample, const struct proctree_node *node)
{
    __auto_type tasks = &sample->activity->tasks;
    const struct task_activity process = identify(sample, node);
    struct task_counts left = sample_totals(sample, node->pid);
    size_t first = tasks->len;
    size_t busiest = first;
    VEC_PUSH(tasks, process);
    SCOPED(strv_done) struct strv tids = {0};
    procfs_list(node->pid, "task", &tids);
    VEC_EACH(tid, &tids) {
        struct task_activity thread = process;
        thread.tid = (pid_t)strtol(*tid, NULL, 10);
        sample_thread(sample, *tid, &thread);
        add_counts(&left, &thread.did, -1);
        if (process.python && thread.tid != thread.pid) {
            thread.owner = thread.pid;
            busiest = thread.did.run_ns > tasks->items[busiest].did.run_ns ? tasks->len : busiest;
            VEC_PUSH(tasks, thread);
        } else {
            struct task_activity *whole = &tasks->items[first];
            add_counts(&whole->did, &thread.did, 1);
            whole->woke |= thread.woke;
            whole->computed |= thread.computed;
            whole->wrote_file |= thread.wrote_file;
            whole->syncing |= thread.syncing;
        }
    }
    if (process.python) {
        busiest = tasks->items[busiest].woke ? busiest : tasks->len;
        VEC_PUSH(tasks,
                 (struct task_activity){
                     .pid = node->pid, .tid = -node->pid, .owner = node->pid, .python = true});
    }
    add_remainder(sample, &tasks->items[busiest], &left);
}

void process_activity_sample(struct process_activity *activity, const struct proctree *tree,
                             int64_t since_ms)
{
    int64_t now_ms = clock_now_ms();
    struct sample sample = {.activity = activity};
    activity->elapsed_ms = MAX(now_ms - (activity->sampled_ms ?: since_ms), 1);
    activity->tasks.len = 0;
    network_activity_sample(&activity->traffic, tree);
    VEC_EACH(node, &tree->nodes) {
        sample_process(&sample, node);
    }
    buf_done(&sample.text);
    map_done_with(&sample.starters, free);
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
    free(activity->tasks.items);
    map_done_with(&activity->counters, free);
    network_activity_done(&activity->traffic);
    *activity = (struct process_activity){0};
}
