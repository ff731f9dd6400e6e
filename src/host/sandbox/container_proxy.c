/* The proxy: starts a container, and stands for it among the agent's processes. */
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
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
#include "host/handoff/script_report.h"
#include "host/input/inputs.h"
#include "host/process/supervisor.h"
#include "host/sandbox/container.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/container_loopback.h"
#include "host/sandbox/container_permissions.h"
#include "host/sandbox/container_socket.h"
#include "host/sandbox/container_state.h"
#include "host/sandbox/sandbox.h"
#include "host/sandbox/sandbox_env.h"

#define CALL_TIMEOUT_MS (2 * MINUTE_MS)

enum { CALL_POLL_MS = 1000 };

struct proxy {
    const struct attempt *attempt;
    struct container_state record;
    struct loop *loop;
    int lock;
    int link;
    int report_fd; /* to the agent */
    bool orphaned;
};

static void proxy_done(struct proxy *proxy)
{
    loop_free(proxy->loop);
    fd_close(&proxy->link);
    fd_close(&proxy->lock);
    container_state_done(&proxy->record);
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
    strv_split(&paths, SPEC_BASE_DIR "/input " SPEC_BASE_DIR "/output", " ");
    if (!inputs_hold_path(attempt, SPEC_BASE_DIR "/model")) {
        strv_add(&paths, SPEC_BASE_DIR "/model");
    }
    SCOPED(freep) char *code = path_join(attempt->ml, "code");
    if (fs_is_dir(code) && tree_has_files(code)) {
        strv_add(&paths, SPEC_BASE_DIR "/code");
    }
    if (attempt->spec->kind->request_file) {
        strv_add(&paths, SPEC_BASE_DIR "/config");
    }
    VEC_EACH(output, &attempt->spec->outputs) {
        if (!strv_has(&paths, output->path) && !inputs_hold_path(attempt, output->path)) {
            strv_add(&paths, output->path);
        }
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
        if (!bind->read_only && !container_permissions_open_up(bind->source, files, err)) {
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
        SCOPED(freep) char *place = attempt_mount_point(attempt, bind->target);
        if (!fs_exists(place) && !namespace_make_mount_point(place, fs_is_dir(bind->source), err)) {
            return false;
        }
    }
    return true;
}

static bool build_view(const struct proxy *proxy, struct namespace_view *view, struct error *err)
{
    const struct attempt *attempt = proxy->attempt;
    view->hostname = xstrdup(attempt->host);
    view->isolated = attempt->spec->isolated;
    bind_folders(view, attempt);
    inputs_bind(attempt, view);
    return make_mount_points(view, attempt, err) &&
           (container_image_runs_as_root(proxy->record.image) || open_up_folders(view, err));
}

/* What the kernel gives /dev/shm outside a container. It costs only what is used. */
static int64_t half_of_memory(void)
{
    struct sysinfo machine;
    return sysinfo(&machine) == 0 ? (int64_t)machine.totalram * machine.mem_unit / 2 : 0;
}

/* RDMA pins its buffers. An engine without root cannot grant more than its user may have. */
static int64_t lockable_bytes(const struct container_state *record)
{
    struct rlimit limit;
    bool is_limited = record->mode.is_rootless && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                      limit.rlim_max != RLIM_INFINITY;
    return is_limited ? (int64_t)limit.rlim_max : -1;
}

static bool start_container(const struct proxy *proxy, struct error *err)
{
    const struct spec *spec = proxy->attempt->spec;
    SCOPED(namespace_view_done) struct namespace_view view = {0};
    SCOPED(strv_done) struct strv gpus = {0};
    if (!build_view(proxy, &view, err)) {
        return false;
    }
    accelerators_host_gpus(proxy->attempt, &gpus);
    SCOPED(strv_done) struct strv hosts = {0};
    for (size_t i = 0; i < spec->hosts.len; i++) {
        strv_addf(&hosts, "%s:%s", spec->hosts.items[i],
                  resource_config_address(proxy->attempt, i));
    }
    const struct container_settings settings = {.hosts = hosts.items,
                                                .network = proxy->record.network,
                                                .shm_bytes = spec->shm_bytes ?: half_of_memory(),
                                                .gpus = gpus.items,
                                                .infiniband = !spec->isolated &&
                                                              tree_has_files(CONTAINER_INFINIBAND),
                                                .locked_bytes = lockable_bytes(&proxy->record)};
    return container_state_make_network(&proxy->record, proxy->attempt, err) &&
           container_state_run(&proxy->record, "--detach", "_init", settings, &view, err);
}

static bool ask(const struct proxy *proxy, char *verb, char *option, struct buf *answer,
                struct error *err)
{
    const struct container_state *record = &proxy->record;
    char *const arguments[] = {verb, option, record->name, NULL};
    return container_engine_ask(record->engine, arguments, answer, err);
}

static bool await_call(const struct proxy *proxy, int listener, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + CALL_TIMEOUT_MS;
    while (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, CALL_POLL_MS) <= 0) {
        SCOPED(buf_done) struct buf running = {0};
        if (!ask(proxy, "inspect", "--format={{.State.Running}}", &running, err)) {
            return false;
        }
        if (!str_starts(buf_str(&running), "true") || clock_now_ms() > deadline_ms) {
            SCOPED(buf_done) struct buf log = {0};
            ask(proxy, "logs", "--tail=3", &log, err);
            const char *words = log.len > 0 ? log_last_words(log.data) : "it printed nothing";
            return error_set(err, ERROR_SYSTEM, "its first process did not get going: %s", words);
        }
    }
    return true;
}

static void fill_args(const struct proxy *proxy, struct container_args *args)
{
    const struct attempt *attempt = proxy->attempt;
    const json_t *image = proxy->record.image;
    static const char *const python[] = {"PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"};
    for (size_t i = 0; i < ARRAY_LEN(python); i++) {
        strv_setenv(&args->env, python[i], container_image_variable(image, python[i]) ?: "1");
    }
    strv_setenv(&args->env, "LD_PRELOAD", container_image_variable(image, "LD_PRELOAD"));
    sandbox_env_variables(&args->env, attempt, true);
    if (!attempt->spec->isolated) {
        container_loopback_ports(&args->env, &args->ports);
    }
    if (attempt->spec->kind->runs_model) {
        strv_extend(&args->command, proxy->record.spotter.items);
        strv_add(&args->command, "_model");
    }
    args->serves = container_command_inside(attempt->spec, image, &args->command);
    args->report_fd = proxy->report_fd;
    args->grace_ms = attempt->spec->stop_grace_ms;
    strv_add(&args->mirrored, attempt->checkpoints.spec->path);
    strv_add(&args->mirrored, attempt->tensorboard.spec->path);
    strv_extend(&args->mirrored, (char *[]){attempt->spec->tensors.path, NULL});
    VEC_EACH(output, &attempt->spec->outputs) {
        if (output->is_continuous) {
            strv_add(&args->mirrored, output->path);
        }
    }
}

static bool start(struct proxy *proxy, struct error *err)
{
    struct container_state *record = &proxy->record;
    SCOPED(container_args_done) struct container_args args = {0};
    SCOPED(fd_close) int listener = -1;
    SCOPED(fd_close) int stacks = -1;
    if (!container_state_lock(record, &proxy->lock, err) || !container_state_read(record, err) ||
        !container_socket_listen_for_stacks(record->dir, &stacks, err)) {
        return false;
    }
    fill_args(proxy, &args);
    args.stacks_fd = stacks;
    pid_t pid;
    if (!container_socket_listen(record->kit, &listener, err) || !start_container(proxy, err) ||
        !await_call(proxy, listener, err) ||
        !container_socket_accept(listener, &proxy->link, &pid, err) ||
        !sandbox_mount_in_container(proxy->attempt, pid, err) ||
        !container_socket_answer(proxy->link, &args, err)) {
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
    const struct proxy *proxy = arg;
    (void)!write(proxy->link, &(char){SIGTERM}, 1);
}

static void on_link_end(void *arg)
{
    const struct proxy *proxy = arg;
    unlink(proxy->record.pid_file);
    loop_quit(proxy->loop);
}

static void on_orphaned(void *arg)
{
    struct proxy *proxy = arg;
    proxy->orphaned = true;
    loop_quit(proxy->loop);
}

/* For a first process that was killed. A lost status is never success. */
static void ask_status(const struct proxy *proxy, struct script_report *report)
{
    SCOPED(buf_done) struct buf answer = {0};
    struct error err;
    int64_t code;
    bool answered = ask(proxy, "wait", "--", &answer, &err);
    if (answered && answer.len > 0 && str_to_int(str_trim(answer.data), 0, 255, &code)) {
        report->status = (struct proc_status){(int)code, code == 128 + SIGKILL ? SIGKILL : 0};
    } else {
        report->status.code = EXIT_FAILURE;
        report->failure = xasprintf("the container ended, and its status is lost: %s",
                                    answered ? buf_str(&answer) : err.text);
    }
}

/* Returns the exit code. It reports to the agent only where the first process has not. */
static int run_container(struct proxy *proxy)
{
    SCOPED(script_report_done) struct script_report report = {.status.code = EXIT_FAILURE};
    struct error err;
    if (start(proxy, &err)) {
        struct loop_source *link = loop_on_readable(proxy->loop, proxy->link, on_link_end, proxy);
        loop_run(proxy->loop);
        loop_source_free(link);
        uint8_t code = EXIT_FAILURE;
        bool is_over = proxy->orphaned || read(proxy->link, &code, 1) == 1;
        fd_close(&proxy->link);
        if (is_over) {
            return code;
        }
        script_report_started(proxy->report_fd, clock_file_ns());
        ask_status(proxy, &report);
    } else {
        error_wrap(&err, "start a container of %s", proxy->attempt->spec->image);
        report.failure = xstrdup(err.text);
    }
    script_report_end(proxy->report_fd, &report);
    return report.status.code;
}

int container_proxy_main(const struct attempt *attempt)
{
    SCOPED(proxy_done)
    struct proxy proxy = {attempt, container_state_of(attempt), .lock = -1, .link = -1,
                          .report_fd = script_report_inherit()};
    struct error err;
    pid_t agent = getppid();
    if (!loop_new(&proxy.loop, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    loop_on_signal(proxy.loop, SIGTERM, on_stop, &proxy);
    loop_on_signal(proxy.loop, SUPERVISOR_ORPHANED, on_orphaned, &proxy);
    int code = run_container(&proxy);
    /* A living agent does this itself, where it does not count against the script's grace. */
    if (proxy.record.engine && (proxy.orphaned || getppid() != agent)) {
        container_state_close(&proxy.record, attempt, &err);
    }
    return code;
}
