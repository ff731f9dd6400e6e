#include "observe/stack/stacks.h"
#include "base/own_secrets.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/stack/frame.h"
#include "observe/stack/python_process.h"
#include "observe/stack/stack_service.h"
#include "sys/procfs.h"
#include "sys/thread.h"

#define SOURCE_MAX_BYTES (4 * MIB)

enum {
    PROCESSES_MAX = 512,
    WIDTH = 8,
    TEXT_MAX = 160,
    SOURCE_CHUNK_BYTES = 16 * 1024,
    STAT_CAUGHT = 31,
    NAP_WATCH_MS = 100,
    NAPS_MIN = 5
};

/* The first of these that is set is the rank. */
static const char *const rank_names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SPOTTER_RANK",
                                         "rank"};
static const char *const variable_names[] = {
    "RANK",     "LOCAL_RANK", "WORLD_SIZE",           "MASTER_ADDR",          "MASTER_PORT",
    "PMI_RANK", "PMI_SIZE",   "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "SPOTTER_RANK",
};

static const struct call {
    long number;
    const char *doing;
    bool on_file; /* its first argument is a descriptor */
} calls[] = {
    {SYS_read, "reading", true},
    {SYS_readv, "reading", true},
    {SYS_pread64, "reading", true},
    {SYS_recvfrom, "reading", true},
    {SYS_recvmsg, "reading", true},
    {SYS_write, "writing to", true},
    {SYS_writev, "writing to", true},
    {SYS_pwrite64, "writing to", true},
    {SYS_sendto, "writing to", true},
    {SYS_sendmsg, "writing to", true},
    {SYS_fsync, "syncing", true},
    {SYS_flock, "locking", true},
    {SYS_connect, "connecting", true},
    {SYS_openat, "opening a file", false},
    {SYS_futex, "waiting on a lock or a condition", false},
    {SYS_nanosleep, "sleeping", false},
    {SYS_clock_nanosleep, "sleeping", false},
    {SYS_wait4, "waiting for a child", false},
    {SYS_waitid, "waiting for a child", false},
};

static void set_short(json_t *object, const char *key, const char *text)
{
    SCOPED(freep) char *start = own_secrets_mask(text);
    start[utf8_prefix(start, TEXT_MAX)] = '\0';
    json_set_str(object, key, str_trim(start));
}

static char *describe_call(pid_t pid, const struct call *call, unsigned long fd)
{
    SCOPED(freep) char *link = xasprintf("fd/%lu", fd);
    SCOPED(freep) char *target = call->on_file ? procfs_link(pid, link) : NULL;
    if (!target) {
        return xstrdup(call->doing);
    }
    const char *name = str_starts(target, "pipe:")     ? "a pipe"
                       : str_starts(target, "socket:") ? "a socket"
                                                       : target;
    return xasprintf("%s %s", call->doing, name);
}

static char *describe_sleep(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    char *rest;
    long number = strtol(procfs_read(pid, "syscall", &text), &rest, 10);
    for (size_t i = 0; i < ARRAY_LEN(calls) && rest != buf_str(&text); i++) {
        if (calls[i].number == number) {
            return describe_call(pid, &calls[i], strtoul(rest, NULL, 16));
        }
    }
    const char *place = procfs_read(pid, "wchan", &text);
    return text.len > 1 ? xasprintf("waiting in the kernel's %s", place) : xstrdup("waiting");
}

static char *kernel_view(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    char state = *procfs_stat_field(procfs_read(pid, "stat", &text), 0);
    if (state == 'S' || state == 'D') {
        SCOPED(freep) char *sleep = describe_sleep(pid);
        return xasprintf("%s%s", sleep, state == 'D' ? ", uninterruptibly" : "");
    }
    return xstrdup(state == 'R'   ? "running"
                   : state == 'T' ? "stopped by a signal"
                   : state == 't' ? "stopped by a debugger"
                                  : "ending");
}

/* A link that the job made must not lead to a file that only we can see. */
static int open_source(pid_t pid, const char *file)
{
    SCOPED(freep) char *root_path = xasprintf("/proc/%d/root", pid);
    SCOPED(freep) char *cwd = *file == '/' ? NULL : procfs_link(pid, "cwd");
    SCOPED(freep) char *path = path_join(cwd ?: "", file);
    SCOPED(fd_close) int root = open(root_path, O_PATH | O_CLOEXEC);
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    if (fd >= 0) {
        return fd;
    }
    SCOPED(freep) char *ours = procfs_link(getpid(), "ns/mnt");
    SCOPED(freep) char *theirs = procfs_link(pid, "ns/mnt");
    return str_eq(ours, theirs) ? open(path, (int)how.flags) : -1; /* before Linux 5.6 */
}

/* Adds the line of that number to `line`. A library's files are large, so none is kept whole. */
static void read_line(int fd, int64_t number, struct buf *line)
{
    char chunk[SOURCE_CHUNK_BYTES];
    ssize_t len;
    for (int64_t done = 0;
         number > 0 && done < SOURCE_MAX_BYTES && (len = read(fd, chunk, sizeof(chunk))) > 0;
         done += len) {
        for (const char *start = chunk; start && number > 0;) {
            size_t left = (size_t)(chunk + len - start);
            const char *end = memchr(start, '\n', left);
            if (number == 1) {
                buf_add(line, start, end ? (size_t)(end - start) : left);
            }
            number -= end != NULL;
            start = end ? end + 1 : NULL;
        }
    }
}

static void add_code(pid_t pid, json_t *frame)
{
    bool wanted = frame && !json_object_get(frame, "Code");
    SCOPED(fd_close) int fd = wanted ? open_source(pid, json_get_str(frame, "File")) : -1;
    SCOPED(buf_done) struct buf line = {0};
    struct stat st;
    if (fd >= 0 && fstat(fd, &st) == 0 && S_ISREG(st.st_mode)) {
        read_line(fd, json_get_int(frame, "Line", 0), &line);
    }
    if (line.len > 0) {
        set_short(frame, "Code", line.data + strspn(line.data, " \t"));
    }
}

/* Returns whether the process is a Python. */
static bool add_threads(json_t *process, pid_t pid, const char *maps)
{
    SCOPED(freep) char *program = procfs_link(pid, "exe");
    const char *name = program ? path_base(program) : json_get_str(process, "Name");
    struct error err;
    if (!python_process_read(pid, maps, process, &err)) {
        bool python = err.kind == ERROR_INVALID || err.kind == ERROR_TRANSIENT ||
                      strstr(maps, "/libpython") || str_starts(name, "python");
        json_set_str(process, "Problem", python ? err.text : NULL);
        return python;
    }
    size_t i;
    json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        const json_t *frames = json_object_get(thread, "Frames");
        add_code(pid, json_array_get(frames, 0));
        add_code(pid, (json_t *)frame_deepest(frames, NULL));
    }
    return true;
}

/* These handle SIGTERM only to end their workers, or to end quietly. */
static bool only_relays(const json_t *process, pid_t pid)
{
    static const char *const launchers[] = {"torchrun", "torch.distributed.run",
                                            "torch.distributed.launch", "mpirun", "mpiexec"};
    SCOPED(strv_done) struct strv argv = {0};
    procfs_read_list(pid, "cmdline", &argv);
    for (size_t i = 0; i < MIN(argv.len, 3); i++) {
        for (size_t j = 0; j < ARRAY_LEN(launchers); j++) {
            if (str_eq(path_base(argv.items[i]), launchers[j])) {
                return true;
            }
        }
    }
    return str_eq(json_get_str(process, "Name"), "pt_data_worker");
}

static void add_handlers(json_t *process, pid_t pid, bool faulthandler)
{
    SCOPED(buf_done) struct buf text = {0};
    int64_t caught =
        strtoll(procfs_stat_field(procfs_read(pid, "stat", &text), STAT_CAUGHT), NULL, 10);
    json_object_set_new(process, "Faulthandler",
                        json_boolean(faulthandler && (caught >> (SIGABRT - 1) & 1)));
    json_object_set_new(process, "MaySave",
                        json_boolean((caught >> (SIGTERM - 1) & 1) && !only_relays(process, pid)));
}

static void add_variables(json_t *process, const struct strv *env)
{
    json_t *variables = json_ensure_object(process, "Variables");
    for (size_t i = 0; i < ARRAY_LEN(variable_names); i++) {
        const char *value = strv_getenv(env, variable_names[i]);
        if (value) {
            set_short(variables, variable_names[i], value);
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(rank_names); i++) {
        const char *value = json_get_str(variables, rank_names[i]);
        int64_t rank;
        if (value && str_to_int(value, 0, INT32_MAX, &rank)) {
            json_set_int(process, "Rank", rank);
            return;
        }
    }
}

static int64_t count_sleeps(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    return procfs_number(procfs_read(pid, "status", &text), "\nvoluntary_ctxt_switches:");
}

/* A rank in MPI_Finalize takes many short naps, and is easily caught between two. */
static bool is_napping(pid_t pid)
{
    int64_t before = count_sleeps(pid);
    clock_sleep_ms(NAP_WATCH_MS);
    return count_sleeps(pid) - before >= NAPS_MIN;
}

static json_t *describe(pid_t pid)
{
    json_t *process = json_object();
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(freep) char *kernel = kernel_view(pid);
    json_set_int(process, "Pid", pid);
    set_short(process, "Name", procfs_read(pid, "comm", &text));
    set_short(process, "Kernel", kernel);

    const char *maps = procfs_read(pid, "maps", &text);
    json_object_set_new(process, "Mpi", json_boolean(strstr(maps, "/libmpi")));
    bool python = add_threads(process, pid, maps);
    SCOPED(strv_done) struct strv env = {0};
    procfs_read_list(pid, "environ", &env);
    add_variables(process, &env);
    add_handlers(process, pid, python && !str_empty(strv_getenv(&env, "PYTHONFAULTHANDLER")));
    return process;
}

void stacks_serve(int listener)
{
    stack_service_start(listener, describe);
}

/* Opening this file takes both the right to trace the process and the right to read its files. */
static bool is_open_to_us(pid_t pid)
{
    SCOPED(freep) char *path = xasprintf("/proc/%d/mem", pid);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0;
}

/* The first process in its turn cannot read one that has changed to a further user. */
static void ask_container(json_t *process, pid_t pid, int64_t deadline_ms)
{
    SCOPED_JSON json_t *answer = stack_service_ask(procfs_own_id(pid), deadline_ms);
    if (answer && (json_object_get(answer, "Threads") || !json_object_get(process, "Threads"))) {
        stack_service_adopt(answer, process);
        python_process_translate_ids(pid, process);
    }
}

json_t *stacks_of_process(pid_t pid, bool contained, int64_t deadline_ms)
{
    json_t *process = describe(pid);
    if (contained && !is_open_to_us(pid)) {
        ask_container(process, pid, deadline_ms);
    }
    if (json_get_bool(process, "Mpi") && !json_object_get(process, "Threads") && is_napping(pid)) {
        json_set_str(process, "Kernel", "sleeping");
    }
    return process;
}

/* Our own launchers, and the programs that they start the ranks through, only wait. */
static bool is_go_between(const struct proctree_node *node)
{
    SCOPED(strv_done) struct strv argv = {0};
    procfs_read_list(node->pid, "cmdline", &argv);
    for (size_t i = 1; i < argv.len; i++) {
        const char *word = argv.items[i];
        if ((str_eq(word, "_launch") || str_eq(word, "_rank") || str_eq(word, "_minder")) &&
            argv.items[i - 1][0] != '-') {
            return true;
        }
    }
    bool shell = argv.len == 3 && str_eq(node->name, "sh");
    if (shell) {
        return strstr(argv.items[2], "orted ") || strstr(argv.items[2], "prted ");
    }
    return str_starts(node->name, "orted") || str_starts(node->name, "prted") ||
           str_starts(node->name, "sshd");
}

struct survey {
    pid_t pids[PROCESSES_MAX];
    bool contained;
    int64_t deadline_ms;
    json_t *processes[PROCESSES_MAX];
};

static bool survey_one(size_t index, void *arg, struct error *err)
{
    (void)err;
    struct survey *survey = arg;
    survey->processes[index] =
        stacks_of_process(survey->pids[index], survey->contained, survey->deadline_ms);
    return true;
}

json_t *stacks_of_tree(const struct proctree *tree, bool contained)
{
    struct survey survey = {.contained = contained,
                            .deadline_ms = clock_now_ms() + STACKS_TIMEOUT_MS};
    size_t count = 0;
    VEC_EACH(node, &tree->nodes) {
        if (count < PROCESSES_MAX && !is_go_between(node)) {
            survey.pids[count++] = node->pid;
        }
    }
    struct error never;
    thread_each(count, WIDTH, survey_one, &survey, &never);
    json_t *processes = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(processes, survey.processes[i]);
    }
    return processes;
}
