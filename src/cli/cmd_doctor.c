#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "backend/backends.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/printer.h"
#include "cli/terminal.h"
#include "db/db.h"
#include "host/attempt/accelerators.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/sandbox.h"
#include "host/train/venv.h"
#include "observe/stack/python_process.h"
#include "sys/dirwatch.h"
#include "sys/proc.h"

#define ANSWER_TIMEOUT_MS (30 * SECOND_MS)
#define LITTLE_DISK_BYTES GIB
#define LITTLE_SHARED_MEMORY_BYTES (256 * MIB)

/* A check describes what it found, or fails with what is missing and how to get it. */
typedef bool check(struct buf *found, struct error *err);

static bool ask(char *const *argv, struct buf *answer, struct error *err)
{
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    if (!proc_capture(&(struct proc_options){.argv = argv}, ANSWER_TIMEOUT_MS, MIB, &child, err)) {
        return false;
    }
    if (child.status.code != 0) {
        SCOPED(freep) char *status = proc_status_text(child.status);
        const char *said = buf_str(child.errors.len > 0 ? &child.errors : &child.out);
        return error_set(err, ERROR_SYSTEM, "%s %s%s%.*s", argv[0], status, *said ? ": " : "",
                         (int)strcspn(said, "\n"), said);
    }
    buf_add(answer, buf_str(&child.out), strcspn(buf_str(&child.out), "\n"));
    return true;
}

static bool check_home(struct buf *found, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(fd_close) int fd = -1;
    if (!home_path("", &home, err)) {
        return false;
    }
    if (!fs_open_nameless(home, &fd, err) || !fd_write_all(fd, "x", 1, err)) {
        error_wrap(err, "write in %s", home);
        return error_hint(err,
                          "make room there, or set SPOTTER_HOME to a folder that you can write");
    }
    buf_add_str(found, home);
    return db_open(&db, err) && db_check_place(db, err);
}

static bool measure(const char *path, struct statvfs *disk, struct error *err)
{
    return statvfs(path, disk) == 0 || error_errno(err, errno, "%s", path);
}

static bool check_disk(struct buf *found, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    struct statvfs disk;
    if (!home_path("", &home, err) || !measure(home, &disk, err)) {
        return false;
    }
    int64_t bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    buf_printf(found, "%s free", units_size(bytes).text);
    if (bytes < LITTLE_DISK_BYTES) {
        return error_set(err, ERROR_SYSTEM,
                         "only %s is free in %s; run 'spotter prune', or set SPOTTER_HOME to a "
                         "folder on a larger disk",
                         units_size(bytes).text, home);
    }
    return !(disk.f_flag & ST_NOEXEC) ||
           error_set(err, ERROR_SYSTEM,
                     "%s is mounted with noexec, so what a job installs cannot run; set "
                     "SPOTTER_HOME to a folder on another disk",
                     home);
}

static bool check_shared_memory(struct buf *found, struct error *err)
{
    struct statvfs disk;
    bool exists = measure("/dev/shm", &disk, err);
    int64_t bytes = exists ? (int64_t)(disk.f_blocks * disk.f_frsize) : 0;
    buf_printf(found, "/dev/shm has %s", bytes > 0 ? units_size(bytes).text : "no limit");
    if (exists && (bytes == 0 || bytes >= LITTLE_SHARED_MEMORY_BYTES)) {
        return true;
    }
    if (exists) {
        error_set(err, ERROR_SYSTEM, "/dev/shm has only %s", units_size(bytes).text);
    }
    return error_hint(err,
                      "PyTorch's data loader workers need more; in Docker, pass --shm-size 8g");
}

static bool ask_python(char *const *arguments, struct buf *found, struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    char *python = NULL;
    if (!venv_find(&(struct strv){0}, &python, err)) {
        return false;
    }
    strv_add_owned(&argv, python);
    strv_extend(&argv, arguments);
    return ask(argv.items, found, err);
}

static bool check_python(struct buf *found, struct error *err)
{
    char *code = "import sys; print('%s, version %d.%d' % (sys.executable, *sys.version_info[:2]))";
    return ask_python((char *[]){"-c", code, NULL}, found, err) ||
           error_hint(err, "install Python, or activate your environment");
}

static bool check_uv(struct buf *found, struct error *err)
{
    return ask((char *[]){"uv", "--version", NULL}, found, err) ||
           error_hint(err, "only a project with a uv.lock needs it (pip install uv)");
}

static bool check_pip(struct buf *found, struct error *err)
{
    struct error no_uv;
    if (ask_python((char *[]){"-m", "pip", "--version", NULL}, found, err)) {
        return true;
    }
    buf_add_str(found, "not needed, since requirements are installed with ");
    return check_uv(found, &no_uv) ||
           error_hint(err, "a job's requirements need pip or uv (on Debian: apt install "
                           "python3-pip)");
}

static bool check_backend(const struct backend *backend, struct buf *found, struct error *err)
{
    return ask(backend->client, found, err) ||
           error_hint(err, "only --backend %s needs it; %s", backend->name, backend->client_hint);
}

static bool check_git(struct buf *found, struct error *err)
{
    return ask((char *[]){"git", "--version", NULL}, found, err) ||
           error_hint(err, "install git, or else the files that it ignores are copied with the "
                           "code, and no commit is recorded");
}

/* The child only waits, for its input to end. */
static bool check_stacks(struct buf *found, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "create a pipe");
    }
    SCOPED(fd_close) int input = ends[0];
    SCOPED(fd_close) int holder = ends[1];
    const struct proc_options options = {.argv = (char *[]){"/bin/sh", NULL},
                                         .env = (char *[]){NULL},
                                         .fds = (int[]){input, -1, -1},
                                         .fd_count = 3};
    pid_t child;
    buf_add_str(found, "a stalled job can be shown with its Python line");
    return proc_spawn(&options, &child, err) &&
           (python_process_may_read(child, err) ||
            error_hint(err, "in Docker, pass --cap-add SYS_PTRACE"));
}

static bool check_events(struct buf *found, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    if (!home_path("", &home, err)) {
        return false;
    }
    struct dirwatch *watch = dirwatch_new();
    const char *limit = !watch ? "instances" : !dirwatch_add(watch, home, "") ? "watches" : NULL;
    dirwatch_free(watch);
    buf_add_str(found, "the mirror hears of a new checkpoint at once");
    return !limit || error_set(err, ERROR_SYSTEM,
                               "inotify is used up, so the mirror has to search for changes; raise "
                               "the sysctl fs.inotify.max_user_%s",
                               limit);
}

static bool check_namespaces(struct buf *found, struct error *err)
{
    buf_add_str(found, "jobs see a literal /opt/ml");
    return sandbox_probe(false, err) ||
           error_hint(err, "jobs get real paths in the SM_* variables instead of /opt/ml. An "
                           "administrator can allow user namespaces: raise the sysctl "
                           "user.max_user_namespaces, on Ubuntu install Spotter's .deb for its "
                           "AppArmor profile, and in Docker relax the seccomp profile");
}

static bool check_isolation(struct buf *found, struct error *err)
{
    buf_add_str(found, "a job can be cut off from the network");
    return sandbox_probe(true, err) ||
           error_hint(err, "EnableNetworkIsolation works only with --image, until namespaces are "
                           "allowed");
}

static bool check_fuse(struct buf *found, struct error *err)
{
    buf_add_str(found, "FastFile inputs are fetched on demand");
    if (!sandbox_probe_fuse(NULL, err)) {
        return error_hint(err, "FastFile inputs are downloaded first. To fetch them on demand, a "
                               "job needs namespaces, and /dev/fuse with mode 0666; in Docker, "
                               "add --device /dev/fuse");
    }
    if (!namespace_is_administrator()) {
        buf_add_str(found, "; with --image, only if the engine is rootless");
    }
    return true;
}

static bool check_containers(struct buf *found, struct error *err)
{
    SCOPED(freep) char *engine = NULL;
    return (container_engine_find(NULL, &engine, err) &&
            ask((char *[]){engine, "--version", NULL}, found, err)) ||
           error_wrap(err, "--image needs an engine");
}

static bool check_leases(struct buf *found, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED(freep) char *name = xasprintf("lease-%d", getpid());
    if (!home_path(name, &path, err)) {
        return false;
    }
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    unlink(path);
    buf_add_str(found, "the mirror can tell when a checkpoint is being written");
    return (fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0) ||
           error_errno(err, errno, "take a lease on %s", path) ||
           error_hint(err, "the mirror's guarantee is weaker; set SPOTTER_HOME to a folder on a "
                           "local disk");
}

static bool check_gpus(struct buf *found, struct error *err)
{
    SCOPED(buf_done) struct buf first = {0};
    if (!ask((char *[]){"nvidia-smi", "--list-gpus", NULL}, &first, err)) {
        return error_hint(err, "jobs run on the CPU; for a GPU, install NVIDIA's driver");
    }
    SCOPED(strv_done) struct strv gpus = {0};
    accelerators_machine_gpus(&gpus);
    buf_printf(found, "%zu for jobs; nvidia-smi lists %s", gpus.len, buf_str(&first));
    return gpus.len > 0 || error_set(err, ERROR_NOT_FOUND, "jobs run on the CPU, since %s",
                                     getenv(ACCELERATORS_VISIBLE_VARIABLE)
                                         ? ACCELERATORS_VISIBLE_VARIABLE " names no GPU; unset it"
                                         : "nvidia-smi lists no GPU; check NVIDIA's driver");
}

static const struct {
    const char *name;
    check *run;
    bool essential;
} checks[] = {
    {"home", check_home, true},
    {"disk", check_disk, false},
    {"python", check_python, false},
    {"pip", check_pip, false},
    {"uv", check_uv, false},
    {"git", check_git, false},
    {"namespaces", check_namespaces, false},
    {"isolation", check_isolation, false},
    {"fuse", check_fuse, false},
    {"containers", check_containers, false},
    {"leases", check_leases, false},
    {"inotify", check_events, false},
    {"stacks", check_stacks, false},
    {"shm", check_shared_memory, false},
    {"gpu", check_gpus, false},
};

/* Adds to `results`, or without them prints a line. */
static void report(json_t *results, const char *name, bool ok, bool is_essential,
                   const char *detail)
{
    enum colour colour = ok ? COLOUR_GREEN : is_essential ? COLOUR_RED : COLOUR_YELLOW;
    if (results) {
        json_array_append_new(
            results, json_pack("{ss sb so}", "Name", name, "Ok", ok, "Detail", json_text(detail)));
    } else {
        printf("%s%-3s%s %-11s %s\n", terminal_colour(stdout, colour), ok ? "ok" : "no",
               terminal_colour(stdout, COLOUR_NONE), name, detail);
    }
}

int cmd_doctor(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {
        {"json", .help = "print the checks as JSON", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "doctor",
        .usage = "[OPTION...]",
        .about = "Shows what this machine can do, and how to get the rest. Exits 1 only if no job\n"
                 "can run.",
        .examples = "spotter doctor",
        .options = options,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code = EXIT_SUCCESS;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    SCOPED_JSON json_t *results = json_array();
    for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
        SCOPED(buf_done) struct buf found = {0};
        struct error err;
        bool ok = checks[i].run(&found, &err);
        exit_code = !ok && checks[i].essential ? EXIT_FAILURE : exit_code;
        report(json ? results : NULL, checks[i].name, ok, checks[i].essential,
               ok ? buf_str(&found) : err.text);
    }
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        SCOPED(buf_done) struct buf found = {0};
        struct error err;
        if (backends[i]->client) {
            bool ok = check_backend(backends[i], &found, &err);
            report(json ? results : NULL, backends[i]->name, ok, false,
                   ok ? buf_str(&found) : err.text);
        }
    }
    if (json) {
        printer_json(json_pack("{sO}", "Checks", results));
    }
    return exit_code;
}
