/* The proxy: starts a container, and stands for it among the agent's processes. */
#include <poll.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/attempt/accelerators.h"
#include "host/attempt/resource_config.h"
#include "host/process/supervisor.h"
#include "host/sandbox/container.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/container_permissions.h"
#include "host/sandbox/container_socket.h"
#include "host/sandbox/container_state.h"
#include "host/sandbox/sandbox_env.h"

#define CALL_TIMEOUT_MS (2 * MINUTE_MS)

enum { CALL_POLL_MS = 1000 };

struct driver {
    const struct attempt *attempt;
    struct container_state record;
    struct loop *loop;
    int lock;
    int link;
    bool orphaned;
};

static void driver_done(struct driver *driver)
{
    loop_free(driver->loop);
    fd_close(&driver->link);
    fd_close(&driver->lock);
    container_state_done(&driver->record);
}

/* The agent follows these paths outside, where a link would lead to the host's files. A mount point
 * cannot be replaced by one, so each folder on the way down from another mount is one too. */
static void add_pinned(struct strv *paths, const char *path)
{
    SCOPED(freep) char *parent = path_dir(path);
    bool nested = false;
    VEC_EACH(outer, paths) {
        nested |= path_below(parent, *outer) != NULL;
    }
    if (nested && !strv_has(paths, parent)) {
        add_pinned(paths, parent);
    }
    if (!strv_has(paths, path)) {
        strv_add(paths, path);
    }
}

/* Not /opt/ml as a whole: many images keep their code in /opt/ml/code. */
static void bind_folders(struct namespace_view *view, const struct attempt *attempt)
{
    SCOPED(strv_done) struct strv paths = {0};
    strv_split(&paths, SPEC_BASE_DIR "/input " SPEC_BASE_DIR "/model " SPEC_BASE_DIR "/output",
               " ");
    SCOPED(freep) char *code = path_join(attempt->ml, "code");
    if (fs_is_dir(code) && tree_has_files(code)) {
        strv_add(&paths, SPEC_BASE_DIR "/code");
    }
    SCOPED(strv_done) struct strv stored = {0};
    strv_add(&stored, SPEC_BASE_DIR "/output/data");
    strv_add(&stored, attempt->checkpoints.spec->path);
    strv_add(&stored, attempt->tensorboard.spec->path);
    strv_extend(&stored, (char *[]){attempt->spec->tensors.path, NULL});
    strv_sort(&stored);
    VEC_EACH(path, &stored) {
        add_pinned(&paths, *path);
    }
    strv_sort(&paths);
    VEC_EACH(path, &paths) {
        SCOPED(freep) char *source = attempt_host_path(attempt, *path);
        namespace_view_bind(view, source, *path, false);
    }
}

static bool open_up_folders(const struct namespace_view *view, struct error *err)
{
    VEC_EACH(bind, &view->binds) {
        bool files = !str_eq(bind->target, SPEC_BASE_DIR "/input");
        if (!container_permissions_open_up(bind->source, files, err)) {
            return false;
        }
    }
    return true;
}

/* An engine would make these as root. */
static bool make_mount_points(const struct namespace_view *view, const struct attempt *attempt,
                              struct error *err)
{
    VEC_EACH(bind, &view->binds) {
        SCOPED(freep) char *place = attempt_host_path(attempt, bind->target);
        if (!fs_exists(place) && !namespace_make_mount_point(place, fs_is_dir(bind->source), err)) {
            return false;
        }
    }
    return true;
}

static bool build_view(const struct driver *driver, struct namespace_view *view, struct error *err)
{
    const struct attempt *attempt = driver->attempt;
    view->hostname = xstrdup(attempt->host);
    view->isolated = attempt->spec->isolated;
    bind_folders(view, attempt);
    if (!container_image_runs_as_root(driver->record.image) && !open_up_folders(view, err)) {
        return false;
    }
    sandbox_env_bind_channels(view, attempt);
    if (!make_mount_points(view, attempt, err)) {
        return false;
    }
    SCOPED(freep) char *report = sandbox_env_report_path(attempt);
    SCOPED(freep) char *report_dir = path_dir(report);
    namespace_view_bind(view, report_dir, CONTAINER_REPORT_DIR, false);
    return container_permissions_open_up(report_dir, true, err);
}

/* What the kernel gives /dev/shm outside a container. It costs only what is used. */
static int64_t half_of_memory(void)
{
    struct sysinfo machine;
    return sysinfo(&machine) == 0 ? (int64_t)machine.totalram * machine.mem_unit / 2 : 0;
}

static bool start_container(const struct driver *driver, struct error *err)
{
    const struct spec *spec = driver->attempt->spec;
    SCOPED(namespace_view_done) struct namespace_view view = {0};
    SCOPED(strv_done) struct strv gpus = {0};
    if (!build_view(driver, &view, err)) {
        return false;
    }
    accelerators_host_gpus(driver->attempt, &gpus);
    SCOPED(strv_done) struct strv hosts = {0};
    for (size_t i = 0; i < spec->hosts.len; i++) {
        strv_addf(&hosts, "%s:%s", spec->hosts.items[i],
                  resource_config_address(driver->attempt, i));
    }
    const struct container_settings settings = {.hosts = hosts.items,
                                                .network = driver->record.network,
                                                .shm_bytes = spec->shm_bytes ?: half_of_memory(),
                                                .gpus = gpus.items};
    return container_state_make_network(&driver->record, driver->attempt, err) &&
           container_state_run(&driver->record, "--detach", "_init", settings, &view, err);
}

static bool ask(const struct driver *driver, char *verb, char *option, struct buf *answer,
                struct error *err)
{
    const struct container_state *record = &driver->record;
    char *const arguments[] = {verb, option, record->name, NULL};
    return container_engine_ask(record->engine, arguments, answer, err);
}

static bool await_call(const struct driver *driver, int listener, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + CALL_TIMEOUT_MS;
    while (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, CALL_POLL_MS) <= 0) {
        SCOPED(buf_done) struct buf running = {0};
        if (!ask(driver, "inspect", "--format={{.State.Running}}", &running, err)) {
            return false;
        }
        if (!str_starts(buf_str(&running), "true") || clock_now_ms() > deadline_ms) {
            SCOPED(buf_done) struct buf log = {0};
            ask(driver, "logs", "--tail=3", &log, err);
            const char *words = log.len > 0 ? log_last_words(log.data) : "it printed nothing";
            return error_set(err, ERROR_SYSTEM, "its first process did not get going: %s", words);
        }
    }
    return true;
}

static void fill_args(const struct driver *driver, struct container_args *args)
{
    const struct attempt *attempt = driver->attempt;
    const json_t *image = driver->record.image;
    static const char *const python[] = {"PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"};
    for (size_t i = 0; i < ARRAY_LEN(python); i++) {
        strv_setenv(&args->env, python[i], container_image_variable(image, python[i]) ?: "1");
    }
    strv_setenv(&args->env, "LD_PRELOAD", container_image_variable(image, "LD_PRELOAD"));
    sandbox_env_variables(&args->env, attempt, true);
    args->serves = container_command_inside(attempt->spec, image, &args->command);
    args->grace_ms = attempt->spec->stop_grace_ms;
    strv_add(&args->mirrored, attempt->checkpoints.spec->path);
    strv_add(&args->mirrored, attempt->tensorboard.spec->path);
    strv_extend(&args->mirrored, (char *[]){attempt->spec->tensors.path, NULL});
}

static bool start(struct driver *driver, struct error *err)
{
    struct container_state *record = &driver->record;
    SCOPED(container_args_done) struct container_args args = {0};
    SCOPED(fd_close) int listener = -1;
    if (!container_state_lock(record, &driver->lock, err) || !container_state_read(record, err)) {
        return false;
    }
    fill_args(driver, &args);
    pid_t pid;
    if (!container_socket_listen(record->kit, &listener, err) || !start_container(driver, err) ||
        !await_call(driver, listener, err) ||
        !container_socket_answer(listener, &args, &driver->link, &pid, err)) {
        return false;
    }
    SCOPED(freep) char *text = xasprintf("%d", pid);
    if (!fs_replace(record->pid_file, text, strlen(text), 0600, err)) {
        log_warning("%s", err->text);
    }
    return true;
}

static void on_stop(void *arg)
{
    const struct driver *driver = arg;
    (void)!write(driver->link, &(char){SIGTERM}, 1);
}

static void on_link_end(void *arg)
{
    const struct driver *driver = arg;
    unlink(driver->record.pid_file);
    loop_quit(driver->loop);
}

static void on_orphaned(void *arg)
{
    struct driver *driver = arg;
    driver->orphaned = true;
    loop_quit(driver->loop);
}

/* For a first process that was killed, or could not write. A lost status is never success. */
static void ask_status(const struct driver *driver, struct handoff_report *report)
{
    SCOPED(buf_done) struct buf answer = {0};
    struct error err;
    int64_t code;
    report->script_started = true;
    bool answered = ask(driver, "wait", "--", &answer, &err);
    if (answered && answer.len > 0 && str_to_int(str_trim(answer.data), 0, 255, &code)) {
        report->status = (struct proc_status){(int)code, code == 128 + SIGKILL ? SIGKILL : 0};
    } else {
        report->status.code = EXIT_FAILURE;
        report->failure = xasprintf("the container ended, and its status is lost: %s",
                                    answered ? buf_str(&answer) : err.text);
    }
}

/* Returns whether the report is ours, and so has yet to be written. */
static bool drive(struct driver *driver, const char *report_path, struct handoff_report *report)
{
    struct error err;
    if (!start(driver, &err)) {
        error_wrap(&err, "start a container of %s", driver->attempt->spec->image);
        *report = (struct handoff_report){.status = {EXIT_FAILURE}, .failure = xstrdup(err.text)};
        return true;
    }
    struct loop_source *link = loop_on_readable(driver->loop, driver->link, on_link_end, driver);
    loop_run(driver->loop);
    loop_source_free(link);
    fd_close(&driver->link);
    if (driver->orphaned || handoff_report_read(report_path, report, &err)) {
        return false;
    }
    ask_status(driver, report);
    return true;
}

int container_proxy_main(const struct attempt *attempt)
{
    SCOPED(driver_done)
    struct driver driver = {attempt, container_state_of(attempt), .lock = -1, .link = -1};
    struct error err;
    pid_t agent = getppid();
    if (!loop_new(&driver.loop, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    loop_on_signal(driver.loop, SIGTERM, on_stop, &driver);
    loop_on_signal(driver.loop, SUPERVISOR_ORPHANED, on_orphaned, &driver);
    SCOPED(freep) char *report_path = sandbox_env_report_path(attempt);
    SCOPED(handoff_report_done) struct handoff_report report = {0};
    if (drive(&driver, report_path, &report) && !handoff_report_write(report_path, &report, &err)) {
        log_error("%s", report.failure ?: err.text);
    }
    /* A living agent does this itself, where it does not count against the script's grace. */
    if (driver.record.engine && (driver.orphaned || getppid() != agent)) {
        container_state_close(&driver.record, attempt, &err);
    }
    return report.status.code;
}
