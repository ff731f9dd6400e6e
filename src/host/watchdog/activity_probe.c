#include "host/watchdog/activity_probe.h"

#include <unistd.h>

#include "base/str.h"
#include "base/tree.h"
#include "observe/stack/stacks.h"
#include "observe/stack/wait_kind.h"
#include "observe/system/gpu_activity.h"
#include "observe/system/process_activity.h"
#include "sys/abandonable_task.h"
#include "sys/procfs.h"

#define SIDE_TIMEOUT_MS (2500) /* for the folders and the GPUs */
#define GPU_RETRY_MS MINUTE_MS

/* Between walks that cannot raise the alarm we rest this many times as long as one took, and this
 * many times its CPU time, up to a limit. */
enum { WALK_REST_FACTOR = 20, WALK_CPU_FACTOR = 1000 };
#define WALK_CPU_MAX_REST_MS (5 * MINUTE_MS)

struct processes {
    struct activity_probe_request request;
    bool gpus_spin;
    struct process_activity activity;
    int64_t looked_ms; /* at the stacks */
    json_t *waiting;   /* by pid, the stacks that then showed a wait for other ranks */
    bool worked;
    bool spinning;
};

struct folders {
    struct strv paths;
    struct stat outputs[2]; /* ours, which the user may have sent into a folder */
    uint64_t sum;
    int64_t newest_wall_ms;
    int64_t walked_ms;
    int64_t took_ms;
    int64_t rest_ms;
    int64_t wrote_ms;
};

struct gpus {
    pid_t pid; /* whose environment names them, or 0 */
    enum gpu_activity use;
    bool ok;
    struct error error;
};

struct activity_probe {
    struct processes *processes;
    struct folders *folders;
    struct gpus *gpus;
    struct abandonable_task *processes_task;
    struct abandonable_task *folders_task;
    struct abandonable_task *gpus_task;
    int64_t gpus_asked_ms;
    int64_t folders_asked_ms;
    int64_t folders_timeout_ms;
    enum gpu_activity gpu_use;
    char *gpu_trouble;

    bool asked;
    struct activity_probe_reading reading;
    struct loop_source *timer;
    activity_probe_callback *callback;
    void *arg;
};

static char *pid_key(pid_t pid)
{
    return xasprintf("%d", pid);
}

/* Ends at the first process that does real work. Returns whether any has moved on since the last
 * look, as the ranks of a job that is bound by its network do. */
static bool look_at_stacks(struct processes *processes)
{
    SCOPED_JSON json_t *before = TAKE_AND_SET(processes->waiting, json_object());
    int64_t deadline_ms = clock_now_ms() + STACKS_TIMEOUT_MS;
    bool moved = false;
    VEC(pid_t) unseen = {0};
    VEC_EACH(pid, &processes->activity.busy) {
        SCOPED_JSON json_t *process =
            stacks_of_process(*pid, processes->request.contained, deadline_ms);
        if (processes->request.spread && json_get_bool(process, "Mpi") &&
            !json_object_get(process, "Threads")) {
            VEC_PUSH(&unseen, *pid);
            continue;
        }
        if (!wait_kind_for_ranks(process, processes->gpus_spin)) {
            break;
        }
        SCOPED(freep) char *key = pid_key(*pid);
        json_t *stack =
            json_object_get(json_array_get(json_object_get(process, "Threads"), 0), "Frames");
        moved |= json_object_get(before, key) && !json_equal(json_object_get(before, key), stack);
        json_object_set(processes->waiting, key, stack);
    }
    bool polling = process_activity_is_polling(unseen.items, unseen.len);
    for (size_t i = 0; polling && i < unseen.len; i++) {
        SCOPED(freep) char *key = pid_key(unseen.items[i]);
        json_object_set_new(processes->waiting, key, json_array());
    }
    free(unseen.items);
    processes->looked_ms = clock_now_ms();
    return moved;
}

static bool all_wait(const struct processes *processes)
{
    VEC_EACH(pid, &processes->activity.busy) {
        SCOPED(freep) char *key = pid_key(*pid);
        if (!json_object_get(processes->waiting, key)) {
            return false;
        }
    }
    return true;
}

static void sample_processes(void *data)
{
    struct processes *processes = data;
    const struct activity_probe_request *request = &processes->request;
    process_activity_sample(&processes->activity, &request->tree);
    processes->worked = !request->first && processes->activity.moved_data;
    processes->spinning = false;
    if (request->first) {
        json_decref(TAKE(processes->waiting));
    } else if (!processes->worked && processes->activity.busy.len > 0) {
        bool look = !processes->waiting || request->decisive ||
                    clock_now_ms() - processes->looked_ms >= request->spacing_ms;
        processes->worked = (look && look_at_stacks(processes)) || !all_wait(processes);
        processes->spinning = !processes->worked;
    }
}

static void free_processes(void *data)
{
    struct processes *processes = data;
    proctree_done(&processes->request.tree);
    process_activity_done(&processes->activity);
    json_decref(processes->waiting);
    free(processes);
}

static bool add_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    struct folders *folders = arg;
    const struct stat *st = &entry->st;
    if (str_eq(entry->name, ".spotter")) {
        entry->skip = true;
        return true;
    }
    for (size_t i = 0; i < ARRAY_LEN(folders->outputs); i++) {
        if (st->st_ino == folders->outputs[i].st_ino && st->st_dev == folders->outputs[i].st_dev) {
            return true;
        }
    }
    uint64_t changed_ms =
        (uint64_t)st->st_mtim.tv_sec * SECOND_MS + (uint64_t)st->st_mtim.tv_nsec / 1000000;
    folders->sum += changed_ms + (uint64_t)st->st_size;
    folders->newest_wall_ms = MAX(folders->newest_wall_ms, (int64_t)changed_ms);
    entry->skip = S_ISDIR(st->st_mode) && faccessat(entry->dir, entry->name, R_OK | X_OK, 0) < 0;
    return true;
}

/* A file server's clock may be off, so a file's time only places a change between two walks. */
static void walk_folders(void *data)
{
    struct folders *folders = data;
    int64_t began_ms = clock_now_ms();
    int64_t began_cpu_ms = clock_thread_cpu_ms();
    uint64_t before = TAKE_AND_SET(folders->sum, 0);
    folders->newest_wall_ms = 0;
    VEC_EACH(path, &folders->paths) {
        struct error ignored; /* what cannot be read shows no progress */
        tree_walk(*path, add_entry, NULL, folders, &ignored);
    }
    int64_t now_ms = clock_now_ms();
    if (folders->sum != before) {
        int64_t age_ms = clock_wall_ms() - folders->newest_wall_ms;
        folders->wrote_ms = MAX(now_ms - MAX(age_ms, 0), folders->walked_ms);
    }
    folders->walked_ms = began_ms;
    folders->took_ms = now_ms - began_ms;
    int64_t cpu_ms = clock_thread_cpu_ms() - began_cpu_ms;
    folders->rest_ms = MAX(WALK_REST_FACTOR * folders->took_ms,
                           MIN(WALK_CPU_FACTOR * cpu_ms, WALK_CPU_MAX_REST_MS));
}

static void free_folders(void *data)
{
    strv_done(&((struct folders *)data)->paths);
    free(data);
}

static void query_gpus(void *data)
{
    struct gpus *gpus = data;
    SCOPED(strv_done) struct strv env = {0};
    if (gpus->pid) {
        procfs_read_list(gpus->pid, "environ", &env);
    }
    gpus->ok =
        gpu_activity_query(strv_getenv(&env, "CUDA_VISIBLE_DEVICES"), &gpus->use, &gpus->error);
}

static void answer(void *arg)
{
    struct activity_probe *probe = arg;
    if (!probe->asked) {
        return;
    }
    /* An task that an earlier request sent has had its time. */
    struct activity_probe_reading *reading = &probe->reading;
    bool folders_out = abandonable_task_is_running(probe->folders_task);
    bool gpus_out = abandonable_task_is_running(probe->gpus_task);
    int64_t folders_due_ms = folders_out ? probe->folders_asked_ms + probe->folders_timeout_ms : 0;
    int64_t gpus_due_ms = gpus_out ? probe->gpus_asked_ms + SIDE_TIMEOUT_MS : 0;
    int64_t due_ms = abandonable_task_is_running(probe->processes_task)
                         ? reading->asked_ms + ACTIVITY_PROBE_TIMEOUT_MS
                         : MAX(folders_due_ms, gpus_due_ms);
    int64_t left_ms = due_ms - clock_now_ms();
    loop_timer_set(probe->timer, left_ms > 0 ? left_ms : NEVER_MS);
    if (left_ms <= 0) {
        probe->asked = false;
        reading->folders_hang = folders_out;
        reading->gpu_trouble = gpus_out ? "nvidia-smi does not answer" : probe->gpu_trouble;
        probe->callback(reading, probe->arg);
    }
}

static void on_processes(void *arg)
{
    struct activity_probe *probe = arg;
    if (probe->processes->worked) {
        probe->reading.active_ms = clock_now_ms();
    }
    probe->reading.spinning = probe->processes->spinning;
    answer(probe);
}

static void on_folders(void *arg)
{
    struct activity_probe *probe = arg;
    probe->reading.wrote_ms = probe->folders->wrote_ms;
    answer(probe);
}

static void on_gpus(void *arg)
{
    struct activity_probe *probe = arg;
    const struct gpus *gpus = probe->gpus;
    bool trouble = !gpus->ok && gpus->error.kind != ERROR_NOT_FOUND;
    str_assign(&probe->gpu_trouble, trouble ? gpus->error.text : NULL);
    probe->gpu_use = gpus->ok ? gpus->use : GPU_IDLE;
    if (probe->gpu_use == GPU_WORKING) {
        probe->reading.active_ms = clock_now_ms();
    }
    answer(probe);
}

static void ask_folders(struct activity_probe *probe, const struct activity_probe_request *request,
                        int64_t now_ms)
{
    if (abandonable_task_is_running(probe->folders_task)) {
        return;
    }
    int64_t rest_ms = MAX(request->spacing_ms, probe->folders->rest_ms);
    if (request->decisive || now_ms - probe->folders_asked_ms >= rest_ms) {
        /* The last walk may be long ago, so an alarm must wait for one that is only slow. */
        int64_t usual_ms = request->decisive ? probe->folders->took_ms : 0;
        probe->folders_timeout_ms = MIN(SIDE_TIMEOUT_MS + 2 * usual_ms, ACTIVITY_PROBE_TIMEOUT_MS);
        probe->folders_asked_ms = now_ms;
        abandonable_task_start(probe->folders_task);
    }
}

/* In a container the devices are numbered anew, so its environment says nothing about ours. */
static void ask_gpus(struct activity_probe *probe, const struct activity_probe_request *request,
                     int64_t now_ms)
{
    int64_t rest_ms = probe->gpu_trouble  ? GPU_RETRY_MS
                      : request->decisive ? 0
                                          : request->spacing_ms;
    if (!abandonable_task_is_running(probe->gpus_task) &&
        now_ms - probe->gpus_asked_ms >= rest_ms) {
        probe->gpus->pid = request->contained ? 0 : request->tree.nodes.items[0].pid;
        probe->gpus_asked_ms = now_ms;
        abandonable_task_start(probe->gpus_task);
    }
}

void activity_probe_look(struct activity_probe *probe, struct activity_probe_request *request)
{
    int64_t now_ms = clock_now_ms();
    probe->asked = true;
    probe->reading.asked_ms = now_ms;
    ask_folders(probe, request, now_ms);
    if (request->tree.nodes.len > 0) {
        ask_gpus(probe, request, now_ms);
    }
    if (request->tree.nodes.len > 0 && !abandonable_task_is_running(probe->processes_task)) {
        proctree_done(&probe->processes->request.tree);
        probe->processes->request = *request;
        probe->processes->gpus_spin = probe->gpu_use == GPU_SPINNING;
        request->tree = (struct proctree){0};
        abandonable_task_start(probe->processes_task);
    }
    proctree_done(&request->tree);
    loop_timer_set(probe->timer, 0);
}

struct activity_probe *activity_probe_new(struct loop *loop, const struct strv *folders,
                                          activity_probe_callback *callback, void *arg)
{
    static const struct abandonable_task_kind processes = {sample_processes, on_processes,
                                                           free_processes};
    static const struct abandonable_task_kind walk = {walk_folders, on_folders, free_folders};
    static const struct abandonable_task_kind gpus = {query_gpus, on_gpus, free};
    struct activity_probe *probe = xmalloc(sizeof(*probe));
    *probe = (struct activity_probe){
        .processes = xcalloc(1, sizeof(*probe->processes)),
        .folders = xcalloc(1, sizeof(*probe->folders)),
        .gpus = xcalloc(1, sizeof(*probe->gpus)),
        .timer = loop_timer(loop, answer, probe),
        .callback = callback,
        .arg = arg,
    };
    strv_extend(&probe->folders->paths, folders->items);
    fstat(STDOUT_FILENO, &probe->folders->outputs[0]);
    fstat(STDERR_FILENO, &probe->folders->outputs[1]);
    probe->processes_task = abandonable_task_new(loop, &processes, probe->processes, probe);
    probe->folders_task = abandonable_task_new(loop, &walk, probe->folders, probe);
    probe->gpus_task = abandonable_task_new(loop, &gpus, probe->gpus, probe);
    return probe;
}

void activity_probe_free(struct activity_probe *probe)
{
    if (probe) {
        abandonable_task_free(probe->processes_task);
        abandonable_task_free(probe->folders_task);
        abandonable_task_free(probe->gpus_task);
        loop_source_free(probe->timer);
        free(probe->gpu_trouble);
        free(probe);
    }
}
