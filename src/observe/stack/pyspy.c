#include "observe/stack/pyspy.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "sys/proc.h"
#include "sys/procfs.h"

#define PROGRAM "py-spy"
#define DUMP_MAX_BYTES (32 * MIB)

enum { THREADS_MAX = 16, FRAMES_MAX = 100, TRIES = 3 };

static char *beside(const char *file)
{
    if (!file || *file != '/') {
        return NULL;
    }
    SCOPED(freep) char *dir = path_dir(file);
    SCOPED(freep) char *path = path_join(dir, PROGRAM);
    return fs_is_file(path) && access(path, X_OK) == 0 ? TAKE(path) : NULL;
}

/* In a virtual environment the executable is a link, and only argv[0] tells which it was. */
static char *find_with_job(pid_t pid)
{
    SCOPED(strv_done) struct strv argv = {0};
    SCOPED(strv_done) struct strv env = {0};
    procfs_read_list(pid, "cmdline", &argv);
    procfs_read_list(pid, "environ", &env);
    SCOPED(freep) char *python = procfs_link(pid, "exe");
    char *found = beside(argv.len > 0 ? argv.items[0] : NULL) ?: beside(python);
    return found ?: proc_which(PROGRAM, env.items);
}

char *pyspy_find(pid_t pid)
{
    SCOPED(freep) char *self = procfs_link(getpid(), "exe");
    return beside(self) ?: (pid ? find_with_job(pid) : NULL) ?: proc_which(PROGRAM, NULL);
}

/* Workers that a script starts itself get their rank as an argument, not in the environment.
 * Outer calls are seen later and win. No other value is kept: it might be a secret. */
static void note_arguments(const json_t *frame, json_t *process)
{
    size_t i;
    const json_t *local;
    json_array_foreach(json_object_get(frame, "locals"), i, local) {
        const char *name = json_get_str(local, "name");
        const char *value = json_get_str(local, "repr");
        int64_t number;
        if (json_get_bool(local, "arg") && (str_eq(name, "rank") || str_eq(name, "world_size")) &&
            value && str_to_int(value, 0, INT32_MAX, &number)) {
            json_set_str(json_ensure_object(process, "Variables"), name, value);
        }
    }
}

static json_t *convert_frames(const json_t *thread, json_t *process)
{
    json_t *frames = json_array();
    size_t i;
    const json_t *frame;
    json_array_foreach(json_object_get(thread, "frames"), i, frame) {
        note_arguments(frame, process);
        if (i < FRAMES_MAX) {
            json_t *ours = json_object();
            json_set_str(ours, "File", json_get_str(frame, "filename") ?: "");
            json_set_int(ours, "Line", json_get_int(frame, "line", 0));
            json_set_str(ours, "Function", json_get_str(frame, "name") ?: "");
            json_array_append_new(frames, ours);
        }
    }
    return frames;
}

/* The interpreter lists its newest thread first. */
void pyspy_convert(const json_t *dump, json_t *process)
{
    json_t *threads = json_array();
    for (size_t i = json_array_size(dump); i-- > 0 && json_array_size(threads) < THREADS_MAX;) {
        const json_t *thread = json_array_get(dump, i);
        if (json_array_size(json_object_get(thread, "frames")) > 0) {
            json_t *ours = json_pack("{sb so}", "Running", json_get_bool(thread, "active"),
                                     "Frames", convert_frames(thread, process));
            json_set_str(ours, "Name", json_get_str(thread, "thread_name"));
            json_array_append_new(threads, ours);
        }
    }
    json_object_set_new(process, "Threads", threads);
}

static bool run(char *const *argv, int64_t deadline_ms, json_t **ret_dump, struct error *err)
{
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    const struct proc_options options = {.argv = argv};
    if (!proc_capture(&options, deadline_ms - clock_now_ms(), DUMP_MAX_BYTES, &child, err)) {
        return false;
    }
    if (child.status.code != 0) {
        const char *said = buf_str(&child.errors);
        said = str_after(said, "Error: ") ?: said;
        SCOPED(freep) char *status = proc_status_text(child.status);
        return error_set(err, ERROR_SYSTEM, PROGRAM " %s%s%.*s", status, *said ? ": " : "",
                         (int)strcspn(said, "\n"), said);
    }
    return json_parse(buf_str(&child.out), child.out.len, ret_dump, err) ||
           error_wrap(err, "read " PROGRAM "'s answer");
}

/* A running process may change under py-spy's eyes, the more so if its variables are read. */
bool pyspy_dump(const char *program, json_t *process, int64_t deadline_ms, struct error *err)
{
    SCOPED(freep) char *pid = xasprintf("%lld", (long long)json_get_int(process, "Pid", 0));
    error_set(err, ERROR_TRANSIENT, "no time was left for " PROGRAM);
    for (int try = 0; try < TRIES && clock_now_ms() < deadline_ms; try++) {
        char *locals = try == 0 ? "--locals" : NULL;
        char *argv[] = {(char *)program, "dump", "--nonblocking", "--json", "--full-filenames",
                        "--pid",         pid,    locals,          NULL};
        SCOPED_JSON json_t *dump = NULL;
        if (run(argv, deadline_ms, &dump, err)) {
            pyspy_convert(dump, process);
            return true;
        }
    }
    return false;
}
