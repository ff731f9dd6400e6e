#include "observe/stack/wait_kind.h"

#include <string.h>

#include "base/str.h"

static const char *const collective_files[] = {
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
    "/horovod/torch/mpi_ops.py",
    "/horovod/common/basics.py",
    "/deepspeed/comm/",
    NULL,
};
static const char *const thread_files[] = {"/threading.py", "/queue.py", "/concurrent/futures/",
                                           NULL};
static const char *const process_files[] = {"/multiprocessing/", "/subprocess.py", "/selectors.py",
                                            "/torch/distributed/elastic/", NULL};

/* mpi4py and ctypes have no frames of their own, so the caller's line has to tell. */
static const char *const mpi_calls[] = {
    "barrier(", "allreduce(", ".reduce(",  "_reduce(", "bcast(",    "gather(",
    "gatherv(", "scatter(",   "alltoall(", "recv(",    "send(",     "probe(",
    ".wait(",   "_wait(",     "waitall(",  "waitany(", "finalize(", NULL,
};
static const char *const gpu_calls[] = {
    "synchronize(", ".item(", ".cpu(", ".tolist(", "run_backward(", NULL,
};

static bool has_any(const char *text, const char *const *parts)
{
    while (text && *parts && !strcasestr(text, *parts)) {
        parts++;
    }
    return text && *parts;
}

enum wait_kind wait_kind_of_thread(const json_t *process, const json_t *thread)
{
    const json_t *frame = json_array_get(json_object_get(thread, "Frames"), 0);
    const char *file = json_get_str(frame, "File");
    const char *code = json_get_str(frame, "Code");
    if (json_get_bool(process, "Spinning") || has_any(file, collective_files) ||
        (json_get_bool(process, "Mpi") && has_any(code, mpi_calls))) {
        return WAIT_RANKS;
    }
    if (has_any(code, gpu_calls)) {
        return WAIT_GPU;
    }
    if (has_any(file, process_files)) {
        return WAIT_PROCESS;
    }
    return has_any(file, thread_files) ? WAIT_THREAD : WAIT_UNKNOWN;
}

bool wait_kind_in_mpi_unseen(const json_t *process)
{
    return json_get_bool(process, "Mpi") && !json_object_get(process, "Threads") &&
           str_eq(json_get_str(process, "Kernel"), "running");
}

static bool is_in(const json_t *thread, const char *file, const char *function)
{
    size_t i;
    const json_t *frame;
    json_array_foreach(json_object_get(thread, "Frames"), i, frame) {
        if (strstr(json_get_str(frame, "File") ?: "", file) &&
            str_ends(json_get_str(frame, "Function") ?: "", function ?: "")) {
            return true;
        }
    }
    return false;
}

bool wait_kind_at_exit(const json_t *thread)
{
    return is_in(thread, "/threading.py", "_shutdown");
}

bool wait_kind_for_an_end(const json_t *thread)
{
    static const struct {
        const char *file;
        const char *function;
    } waits[] = {
        {"/threading.py", "join"},      {"/queue.py", "join"},
        {"/multiprocessing/", "join"},  {"/multiprocessing/pool.py", NULL},
        {"/concurrent/futures/", NULL}, {"/subprocess.py", NULL},
        {"/joblib/parallel.py", NULL},  {"/asyncio/base_events.py", "_run_once"},
    };
    for (size_t i = 0; i < ARRAY_LEN(waits); i++) {
        if (is_in(thread, waits[i].file, waits[i].function)) {
            return true;
        }
    }
    return wait_kind_at_exit(thread);
}

bool wait_kind_for_ranks(const json_t *process)
{
    bool any = false;
    size_t i;
    const json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        enum wait_kind kind = wait_kind_of_thread(process, thread);
        if (kind == WAIT_RANKS) {
            any = true;
        } else if (kind != WAIT_THREAD && json_get_bool(thread, "Running")) {
            return false;
        }
    }
    return any;
}
