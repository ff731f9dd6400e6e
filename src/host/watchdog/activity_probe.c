#include "host/watchdog/activity_probe.h"

#include <unistd.h>

#include "base/str.h"
#include "base/tree.h"
#include "observe/stack/stacks.h"
#include "observe/stack/wait_kind.h"
#include "observe/stall/log_files.h"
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
    int64_t started_ms;
    struct process_activity activity;
    struct workers workers;
    int64_t looked_ms; /* at the stacks */
    json_t *stacks;    /* by pid, of the busy processes at that look */
    bool all_wait;     /* they showed only waits, and the same ones as at the look before */
    bool worked;
    bool advanced; /* workers computed, and not in one place */
    bool spinning;
    int64_t cost_ms;
};

struct folders {
    struct strv paths;
    struct task_ids pids; /* whose logs are to be read */
    struct log_files logs;
    struct stat outputs[2]; /* ours, which the user may have sent into a folder */
    uint64_t sum;
    int64_t newest_wall_ms;
    int64_t walked_ms;
    int64_t took_ms;
    int64_t rest_ms;
    int64_t wrote_ms;
    int64_t repeated_ms;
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
    struct task_ids bystanders;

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

static enum workers_wait ask_wait(pid_t pid, void *arg)
{
    const struct activity_probe_request *request = &((const struct processes *)arg)->request;
    SCOPED_JSON json_t *process =
        stacks_of_process(pid, request->contained, clock_now_ms() + STACKS_TIMEOUT_MS);
    const json_t *thread = json_array_get(json_object_get(process, "Threads"), 0);
    const char *kernel = json_get_str(process, "Kernel") ?: "";
    if (request->crashed && wait_kind_at_exit(thread)) {
        return WORKERS_WAIT_DEAD;
    }
    if (!thread || wait_kind_for_an_end(thread) || str_eq(kernel, "waiting for a child")) {
        return WORKERS_WAIT_END;
    }
    return str_eq(kernel, "sleeping") || str_starts(kernel, "waiting on a lock")
               ? WORKERS_WAIT_OTHER
               : WORKERS_WAIT_INPUT;
}

/* The stacks of the main thread and of those that run. A heartbeat's is seldom among them. */
static json_t *telling_stacks(const json_t *process)
{
    json_t *stacks = json_array();
    size_t i;
    const json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        if (i == 0 || (json_get_bool(thread, "Running") &&
                       wait_kind_of_thread(process, thread) != WAIT_THREAD)) {
            json_array_append(stacks, json_object_get(thread, "Frames"));
        }
    }
    return stacks;
}

/* While the GPUs spin, a stack that stays where it is waits for them, whatever its line says. The
 * ranks of a job that is bound by its network are always in some wait, but not in the same one.
 * Returns whether any process has moved on since the last look, or may have. */
static bool look_at_stacks(struct processes *processes)
{
    SCOPED_JSON json_t *before = TAKE_AND_SET(processes->stacks, json_object());
    int64_t deadline_ms = clock_now_ms() + STACKS_TIMEOUT_MS;
    bool moved = false;
    bool all_wait = true;
    VEC(pid_t) unseen = {0};
    VEC_EACH(pid, &processes->workers.busy) {
        SCOPED_JSON json_t *process =
            stacks_of_process(*pid, processes->request.contained, deadline_ms);
        SCOPED(freep) char *key = pid_key(*pid);
        json_t *stacks = telling_stacks(process);
        const json_t *earlier = json_object_get(before, key);
        json_object_set_new(processes->stacks, key, stacks);
        if (json_array_size(stacks) > 0) {
            bool waits = processes->gpus_spin || wait_kind_for_ranks(process);
            moved |= earlier ? !json_equal(earlier, stacks) : !waits;
            all_wait &= waits;
        } else if (processes->request.spread && json_get_bool(process, "Mpi")) {
            VEC_PUSH(&unseen, *pid);
        } else {
            moved = true;
        }
        if (moved && !all_wait) {
            break;
        }
    }
    moved = moved || !process_activity_is_polling(unseen.items, unseen.len);
    free(unseen.items);
    processes->all_wait = all_wait && !moved;
    processes->looked_ms = clock_now_ms();
    return moved;
}

static bool all_were_seen(const struct processes *processes)
{
    VEC_EACH(pid, &processes->workers.busy) {
        SCOPED(freep) char *key = pid_key(*pid);
        if (!json_object_get(processes->stacks, key)) {
            return false;
        }
    }
    return true;
}

/* Stacks are read only in a silence, or when the signs of progress may not be the workers' own. */
static void sample_processes(void *data)
{
    struct processes *processes = data;
    const struct activity_probe_request *request = &processes->request;
    const struct workers *workers = &processes->workers;
    int64_t began_cpu_ms = clock_thread_cpu_ms();
    process_activity_sample(&processes->activity, &request->tree, processes->started_ms);
    processes->workers.thread_has_died = request->thread_has_died;
    workers_judge(&processes->workers, &processes->activity, ask_wait, processes);
    bool busy = workers->busy.len > 0;
    bool in_doubt = !request->calm || (workers->helper_wrote && !workers->wrote);
    bool is_due = !processes->stacks || request->decisive ||
                  clock_now_ms() - processes->looked_ms >= request->spacing_ms;
    processes->advanced = false;
    if (!in_doubt && workers->wrote) {
        json_decref(TAKE(processes->stacks));
    } else if (in_doubt && busy && is_due) {
        processes->advanced = look_at_stacks(processes) && workers->computed;
    }
    processes->spinning =
        busy && !workers->moved_data && processes->all_wait && all_were_seen(processes);
    processes->worked = workers->moved_data || (busy && !processes->spinning);
    processes->cost_ms = clock_thread_cpu_ms() - began_cpu_ms;
}

static void free_processes(void *data)
{
    struct processes *processes = data;
    proctree_done(&processes->request.tree);
    process_activity_done(&processes->activity);
    workers_done(&processes->workers);
    json_decref(processes->stacks);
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
    if (log_files_has(&folders->logs, st)) {
        return true;
    }
    uint64_t changed_ms =
        (uint64_t)st->st_mtim.tv_sec * SECOND_MS + (uint64_t)st->st_mtim.tv_nsec / 1000000;
    folders->sum += changed_ms + (uint64_t)st->st_size;
    folders->newest_wall_ms = MAX(folders->newest_wall_ms, (int64_t)changed_ms);
    entry->skip = S_ISDIR(st->st_mode) && faccessat(entry->dir, entry->name, R_OK | X_OK, 0) < 0;
    return true;
}

/* A file server's clock may be off, so a file's time only places a change between two walks. */
static int64_t place_change(const struct folders *folders, int64_t wall_ms)
{
    return MAX(clock_now_ms() - MAX(clock_wall_ms() - wall_ms, 0), folders->walked_ms);
}

static void read_logs(struct folders *folders)
{
    struct log_files *logs = &folders->logs;
    log_files_read(logs, folders->pids.items, folders->pids.len);
    if (logs->news_wall_ms) {
        folders->wrote_ms = place_change(folders, logs->news_wall_ms);
    }
    if (logs->repeat_wall_ms) {
        folders->repeated_ms = place_change(folders, logs->repeat_wall_ms);
    }
}

static void walk_folders(void *data)
{
    struct folders *folders = data;
    int64_t began_ms = clock_now_ms();
    int64_t began_cpu_ms = clock_thread_cpu_ms();
    uint64_t before = TAKE_AND_SET(folders->sum, 0);
    folders->newest_wall_ms = 0;
    read_logs(folders);
    VEC_EACH(path, &folders->paths) {
        struct error ignored; /* what cannot be read shows no progress */
        tree_walk(*path, add_entry, NULL, folders, &ignored);
    }
    int64_t now_ms = clock_now_ms();
    if (folders->sum != before) {
        int64_t changed_ms = place_change(folders, folders->newest_wall_ms);
        folders->wrote_ms = MAX(folders->wrote_ms, changed_ms);
    }
    folders->walked_ms = began_ms;
    folders->took_ms = now_ms - began_ms;
    int64_t cpu_ms = clock_thread_cpu_ms() - began_cpu_ms;
    folders->rest_ms = MAX(WALK_REST_FACTOR * folders->took_ms,
                           MIN(WALK_CPU_FACTOR * cpu_ms, WALK_CPU_MAX_REST_MS));
}

static void free_folders(void *data)
{
    struct folders *folders = data;
    strv_done(&folders->paths);
    free(folders->pids.items);
    log_files_done(&folders->logs);
    free(data);
}

static void query_gpus(void *data)
{
    struct gpus *gpus = data;
    SCOPED(strv_done) struct strv env = {0};
    if (gpus->pid) {
        procfs_read_list(gpus->pid, "environ", &env);
    }
    /* A container's GPUs are those that its agent was given. */
    const char *visible =
        gpus->pid ? strv_getenv(&env, "CUDA_VISIBLE_DEVICES") : getenv("CUDA_VISIBLE_DEVICES");
    gpus->ok = gpu_activity_query(visible, &gpus->use, &gpus->error);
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
                         ? reading->authors.known_ms + ACTIVITY_PROBE_TIMEOUT_MS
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
    const struct processes *processes = probe->processes;
    struct activity_probe_reading *reading = &probe->reading;
    struct signs_authors *authors = &reading->authors;
    const struct workers *workers = &processes->workers;
    int64_t at_ms = processes->activity.sampled_ms;
    authors->active_ms = processes->worked ? clock_now_ms() : authors->active_ms;
    authors->computed_ms = processes->advanced ? at_ms : authors->computed_ms;
    authors->moved_ms = processes->advanced || workers->wrote ? at_ms : authors->moved_ms;
    authors->helper_wrote_ms = workers->helper_wrote ? at_ms : authors->helper_wrote_ms;
    authors->doubtful_ms = workers->doubtful ? at_ms : authors->doubtful_ms;
    authors->stirred_ms = workers->stirred ? at_ms : authors->stirred_ms;
    reading->replaced = workers->replaced;
    reading->spinning = processes->spinning;
    reading->cost_ms = processes->cost_ms;
    probe->bystanders.len = 0;
    VEC_EACH(tid, &processes->workers.bystanders) {
        VEC_PUSH(&probe->bystanders, *tid);
    }
    answer(probe);
}

static void on_folders(void *arg)
{
    struct activity_probe *probe = arg;
    probe->reading.wrote_ms = probe->folders->wrote_ms;
    probe->reading.repeated_ms = probe->folders->repeated_ms;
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
        struct signs_authors *authors = &probe->reading.authors;
        authors->active_ms = authors->moved_ms = authors->computed_ms = clock_now_ms();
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
        if (request->tree.nodes.len > 0) { /* otherwise those of the last request serve */
            probe->folders->pids.len = 0;
        }
        VEC_EACH(node, &request->tree.nodes) {
            VEC_PUSH(&probe->folders->pids, node->pid);
        }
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
    probe->reading.authors.known_ms = now_ms;
    if (!request->calm) {
        ask_folders(probe, request, now_ms);
    }
    if (!request->calm && request->tree.nodes.len > 0) {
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

void activity_probe_mark(const struct activity_probe *probe, json_t *processes)
{
    workers_mark(processes, &probe->bystanders);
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
    probe->processes->started_ms = clock_now_ms();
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
        free(probe->bystanders.items);
        free(probe);
    }
}
