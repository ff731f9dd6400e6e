#include "observe/stack/python_process.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "observe/stack/python_stacks.h"
#include "sys/procfs.h"

/* The limit on reads is about twice what the fullest report takes. */
enum { READS_MAX = 2 * 1000 * 1000, FILES_MAX = 32 };

struct target {
    pid_t pid;
    bool denied;
};

static bool read_block(uint64_t address, void *block, void *arg)
{
    struct target *target = arg;
    const struct iovec ours = {block, REMOTE_MEMORY_BLOCK_BYTES};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is the other process's. */
    const struct iovec theirs = {(void *)address, REMOTE_MEMORY_BLOCK_BYTES};
    ssize_t len = process_vm_readv(target->pid, &ours, 1, &theirs, 1, 0);
    target->denied |= len < 0 && errno != EFAULT && errno != ESRCH;
    return len == REMOTE_MEMORY_BLOCK_BYTES;
}

static bool refuse(struct error *err)
{
    SCOPED(buf_done) struct buf scope = {0};
    struct error absent;
    error_set(err, ERROR_DENIED,
              "Python's frames cannot be read without the right to trace the job");
    if (fs_read("/proc/sys/kernel/yama/ptrace_scope", KIB, &scope, &absent) &&
        *buf_str(&scope) > '1') {
        return error_hint(err, "ask for the sysctl kernel.yama.ptrace_scope=1");
    }
    return false;
}

/* The kernel checks the right before it finds that nothing is at address 0. */
bool python_process_may_read(pid_t pid, struct error *err)
{
    struct target target = {.pid = pid};
    char block[REMOTE_MEMORY_BLOCK_BYTES];
    read_block(0, block, &target);
    return !target.denied || refuse(err);
}

/* Returns where a line of the maps has the first byte of the program, which may have any name, or
 * of a library that may be Python. Else 0. */
static uint64_t candidate(const char *line, const char *end, const char *program)
{
    const char *path = memchr(line, '/', (size_t)(end - line));
    if (!path || !memmem(line, (size_t)(path - line), "p 00000000 ", strlen("p 00000000 "))) {
        return 0;
    }
    size_t len = (size_t)(end - path);
    const char *name = (const char *)memrchr(path, '/', len) + 1;
    bool fits = str_starts(name, "libpython") || str_starts(name, "python") ||
                (program && strlen(program) == len && memcmp(path, program, len) == 0);
    return fits ? strtoull(line, NULL, 16) : 0;
}

/* A program with Python built in may also load libpython, which then never starts. */
static bool read_any(struct remote_memory *memory, pid_t pid, pid_t own_pid, const char *maps,
                     json_t *process, struct error *err)
{
    SCOPED(freep) char *program = procfs_link(pid, "exe");
    error_set(err, ERROR_NOT_FOUND, "no CPython was found in the process");
    int tried = 0;
    for (const char *end; tried < FILES_MAX && (end = strchr(maps, '\n')); maps = end + 1) {
        uint64_t start = candidate(maps, end, program);
        struct python python;
        struct error why;
        if (!start) {
            continue;
        }
        tried++;
        if (python_object_open(memory, start, &python, &why) &&
            python_stacks_read(&python, own_pid, process, &why)) {
            return true;
        }
        if (err->kind == ERROR_NOT_FOUND) {
            *err = why;
        }
    }
    return false;
}

void python_process_translate_ids(pid_t pid, json_t *process)
{
    const json_t *threads = json_object_get(process, "Threads");
    size_t left = MIN(json_array_size(threads), PYTHON_STACKS_THREADS_MAX);
    int64_t own_ids[PYTHON_STACKS_THREADS_MAX];
    size_t count = left;
    for (size_t i = 0; i < count; i++) {
        own_ids[i] = json_get_int(json_array_get(threads, i), "Id", 0);
        json_object_del(json_array_get(threads, i), "Id");
    }
    SCOPED(strv_done) struct strv tasks = {0};
    procfs_list(pid, "task", &tasks);
    for (size_t task = 0; task < tasks.len && left > 0; task++) {
        pid_t id = (pid_t)strtol(tasks.items[task], NULL, 10);
        pid_t own_id = procfs_own_id(id);
        for (size_t i = 0; i < count; i++) {
            if (own_ids[i] == own_id) {
                json_set_int(json_array_get(threads, i), "Id", id);
                left--;
            }
        }
    }
}

/* A thread of which nothing is known counts as running, since that raises no alarm. */
static bool is_running(pid_t pid, const json_t *thread)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(freep) char *file = xasprintf("task/%d/stat", (int)json_get_int(thread, "Id", 0));
    char state = *procfs_stat_field(procfs_read(pid, file, &text), 0);
    return state == 'R' || state == '\0';
}

bool python_process_read(pid_t pid, const char *maps, json_t *process, struct error *err)
{
    struct target target = {.pid = pid};
    SCOPED(remote_memory_freep)
    struct remote_memory *memory = remote_memory_new(read_block, &target, READS_MAX);
    pid_t own_pid = procfs_own_id(pid);
    if (!read_any(memory, pid, own_pid, maps, process, err)) {
        /* Without the right, even the maps may be hidden, and then nothing has been tried. */
        remote_memory_u8(memory, REMOTE_MEMORY_BLOCK_BYTES);
        return target.denied ? refuse(err) : false;
    }
    if (own_pid != pid) {
        python_process_translate_ids(pid, process);
    }
    size_t i;
    json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        json_object_set_new(thread, "Running", json_boolean(is_running(pid, thread)));
    }
    return true;
}
