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

#define SIDE_PATIENCE_MS (2500) /* for the folders and the GPUs */
#define GPU_RETRY_MS MINUTE_MS

/* Between walks that cannot raise the alarm we rest this many times as long as one took, and this
 * many times its CPU time, up to a limit. */
enum { WALK_REST_FACTOR = 20, WALK_CPU_FACTOR = 1000 };
#define WALK_CPU_MAX_REST_MS (5 * MINUTE_MS)

struct processes {
    struct senses_request request;
    bool gpus_spin;
    struct activity activity;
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
    enum gpu_use use;
    bool ok;
    struct error error;
};

struct senses {
    struct processes *processes;
    struct folders *folders;
    struct gpus *gpus;
    struct errand *processes_errand;
    struct errand *folders_errand;
    struct errand *gpus_errand;
    int64_t gpus_asked_ms;
    int64_t folders_asked_ms;
    int64_t folders_patience_ms;
    enum gpu_use gpu_use;
    char *gpu_trouble;

    bool asked;
    struct senses_reading reading;
    struct loop_source *timer;
    senses_callback *callback;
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
    int64_t deadline_ms = clock_now_ms() + STACKS_PATIENCE_MS;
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
        if (!waits_for_ranks(process, processes->gpus_spin)) {
            break;
        }
        SCOPED(freep) char *key = pid_key(*pid);
        json_t *stack =
            json_object_get(json_array_get(json_object_get(process, "Threads"), 0), "Frames");
        moved |= json_object_get(before, key) && !json_equal(json_object_get(before, key), stack);
        json_object_set(processes->waiting, key, stack);
    }
    bool polling = activity_is_polling(unseen.items, unseen.len);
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
    const struct senses_request *request = &processes->request;
    activity_sample(&processes->activity, &request->tree);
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
    activity_done(&processes->activity);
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
    gpus->ok = gpu_use_query(strv_getenv(&env, "CUDA_VISIBLE_DEVICES"), &gpus->use, &gpus->error);
}

static void answer(void *arg)
{
    struct senses *senses = arg;
    if (!senses->asked) {
        return;
    }
    /* An errand that an earlier request sent has had its time. */
    struct senses_reading *reading = &senses->reading;
    bool folders_out = errand_is_out(senses->folders_errand);
    bool gpus_out = errand_is_out(senses->gpus_errand);
    int64_t folders_due_ms =
        folders_out ? senses->folders_asked_ms + senses->folders_patience_ms : 0;
    int64_t gpus_due_ms = gpus_out ? senses->gpus_asked_ms + SIDE_PATIENCE_MS : 0;
    int64_t due_ms = errand_is_out(senses->processes_errand)
                         ? reading->asked_ms + SENSES_PATIENCE_MS
                         : MAX(folders_due_ms, gpus_due_ms);
    int64_t left_ms = due_ms - clock_now_ms();
    loop_timer_set(senses->timer, left_ms > 0 ? left_ms : NEVER_MS);
    if (left_ms <= 0) {
        senses->asked = false;
        reading->folders_hang = folders_out;
        reading->gpu_trouble = gpus_out ? "nvidia-smi does not answer" : senses->gpu_trouble;
        senses->callback(reading, senses->arg);
    }
}

static void on_processes(void *arg)
{
    struct senses *senses = arg;
    if (senses->processes->worked) {
        senses->reading.active_ms = clock_now_ms();
    }
    senses->reading.spinning = senses->processes->spinning;
    answer(senses);
}

static void on_folders(void *arg)
{
    struct senses *senses = arg;
    senses->reading.wrote_ms = senses->folders->wrote_ms;
    answer(senses);
}

static void on_gpus(void *arg)
{
    struct senses *senses = arg;
    const struct gpus *gpus = senses->gpus;
    bool trouble = !gpus->ok && gpus->error.kind != ERROR_NOT_FOUND;
    str_assign(&senses->gpu_trouble, trouble ? gpus->error.text : NULL);
    senses->gpu_use = gpus->ok ? gpus->use : GPU_USE_IDLE;
    if (senses->gpu_use == GPU_USE_WORKING) {
        senses->reading.active_ms = clock_now_ms();
    }
    answer(senses);
}

static void ask_folders(struct senses *senses, const struct senses_request *request, int64_t now_ms)
{
    if (errand_is_out(senses->folders_errand)) {
        return;
    }
    int64_t rest_ms = MAX(request->spacing_ms, senses->folders->rest_ms);
    if (request->decisive || now_ms - senses->folders_asked_ms >= rest_ms) {
        /* The last walk may be long ago, so an alarm must wait for one that is only slow. */
        int64_t usual_ms = request->decisive ? senses->folders->took_ms : 0;
        senses->folders_patience_ms = MIN(SIDE_PATIENCE_MS + 2 * usual_ms, SENSES_PATIENCE_MS);
        senses->folders_asked_ms = now_ms;
        errand_send(senses->folders_errand);
    }
}

/* In a container the devices are numbered anew, so its environment says nothing about ours. */
static void ask_gpus(struct senses *senses, const struct senses_request *request, int64_t now_ms)
{
    int64_t rest_ms = senses->gpu_trouble ? GPU_RETRY_MS
                      : request->decisive ? 0
                                          : request->spacing_ms;
    if (!errand_is_out(senses->gpus_errand) && now_ms - senses->gpus_asked_ms >= rest_ms) {
        senses->gpus->pid = request->contained ? 0 : request->tree.nodes.items[0].pid;
        senses->gpus_asked_ms = now_ms;
        errand_send(senses->gpus_errand);
    }
}

void senses_look(struct senses *senses, struct senses_request *request)
{
    int64_t now_ms = clock_now_ms();
    senses->asked = true;
    senses->reading.asked_ms = now_ms;
    ask_folders(senses, request, now_ms);
    if (request->tree.nodes.len > 0) {
        ask_gpus(senses, request, now_ms);
    }
    if (request->tree.nodes.len > 0 && !errand_is_out(senses->processes_errand)) {
        proctree_done(&senses->processes->request.tree);
        senses->processes->request = *request;
        senses->processes->gpus_spin = senses->gpu_use == GPU_USE_SPINNING;
        request->tree = (struct proctree){0};
        errand_send(senses->processes_errand);
    }
    proctree_done(&request->tree);
    loop_timer_set(senses->timer, 0);
}

struct senses *senses_new(struct loop *loop, const struct strv *folders, senses_callback *callback,
                          void *arg)
{
    static const struct errand_kind processes = {sample_processes, on_processes, free_processes};
    static const struct errand_kind walk = {walk_folders, on_folders, free_folders};
    static const struct errand_kind gpus = {query_gpus, on_gpus, free};
    struct senses *senses = xmalloc(sizeof(*senses));
    *senses = (struct senses){
        .processes = xcalloc(1, sizeof(*senses->processes)),
        .folders = xcalloc(1, sizeof(*senses->folders)),
        .gpus = xcalloc(1, sizeof(*senses->gpus)),
        .timer = loop_timer(loop, answer, senses),
        .callback = callback,
        .arg = arg,
    };
    strv_extend(&senses->folders->paths, folders->items);
    fstat(STDOUT_FILENO, &senses->folders->outputs[0]);
    fstat(STDERR_FILENO, &senses->folders->outputs[1]);
    senses->processes_errand = errand_new(loop, &processes, senses->processes, senses);
    senses->folders_errand = errand_new(loop, &walk, senses->folders, senses);
    senses->gpus_errand = errand_new(loop, &gpus, senses->gpus, senses);
    return senses;
}

void senses_free(struct senses *senses)
{
    if (senses) {
        errand_free(senses->processes_errand);
        errand_free(senses->folders_errand);
        errand_free(senses->gpus_errand);
        loop_source_free(senses->timer);
        free(senses->gpu_trouble);
        free(senses);
    }
}
