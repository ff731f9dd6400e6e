#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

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
#include "host/sandbox/container_engine.h"
#include "host/sandbox/sandbox.h"
#include "host/train/venv.h"
#include "sys/proc.h"

#define ANSWER_TIMEOUT_MS (30 * SECOND_MS)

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
        return error_set(err, ERROR_SYSTEM, "%s %s", argv[0], status);
    }
    buf_add(answer, buf_str(&child.out), strcspn(buf_str(&child.out), "\n"));
    return true;
}

static bool check_home(struct buf *found, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    SCOPED(db_freep) struct db *db = NULL;
    struct statfs st;
    if (!home_path("", &home, err) || !db_open(&db, err)) {
        return false;
    }
    if (statfs(home, &st) < 0) {
        return error_errno(err, errno, "%s", home);
    }
    if (!db_check_place(db, err)) {
        return false;
    }
    buf_printf(found, "%s, %s free", home, units_size((int64_t)st.f_bavail * st.f_bsize).text);
    return true;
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

static bool check_pip(struct buf *found, struct error *err)
{
    return ask_python((char *[]){"-m", "pip", "--version", NULL}, found, err) ||
           error_hint(err, "requirements.txt needs pip (on Debian: apt install python3-pip)");
}

static bool check_slurm(struct buf *found, struct error *err)
{
    return ask((char *[]){"sbatch", "--version", NULL}, found, err) ||
           error_hint(err, "only --backend slurm needs it");
}

static bool check_git(struct buf *found, struct error *err)
{
    return ask((char *[]){"git", "--version", NULL}, found, err) ||
           error_hint(err, "without git, the files that it ignores are copied with the code");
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
    return ask((char *[]){"nvidia-smi", "--list-gpus", NULL}, found, err) ||
           error_hint(err, "jobs run on the CPU; for a GPU, install NVIDIA's driver");
}

static const struct {
    const char *name;
    check *run;
    bool essential;
} checks[] = {
    {"home", check_home, true},
    {"python", check_python, false},
    {"pip", check_pip, false},
    {"git", check_git, false},
    {"namespaces", check_namespaces, false},
    {"isolation", check_isolation, false},
    {"containers", check_containers, false},
    {"leases", check_leases, false},
    {"gpu", check_gpus, false},
    {"slurm", check_slurm, false},
};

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
        const char *detail = ok ? buf_str(&found) : err.text;
        enum colour colour = ok ? COLOUR_GREEN : checks[i].essential ? COLOUR_RED : COLOUR_YELLOW;
        exit_code = colour == COLOUR_RED ? EXIT_FAILURE : exit_code;
        json_array_append_new(results, json_pack("{ss sb so}", "Name", checks[i].name, "Ok", ok,
                                                 "Detail", json_text(detail)));
        if (!json) {
            printf("%s%-3s%s %-11s %s\n", terminal_colour(stdout, colour), ok ? "ok" : "no",
                   terminal_colour(stdout, COLOUR_NONE), checks[i].name, detail);
        }
    }
    if (json) {
        printer_json(json_pack("{sO}", "Checks", results));
    }
    return exit_code;
}
