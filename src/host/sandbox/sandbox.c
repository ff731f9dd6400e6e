#include "host/sandbox/sandbox.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/uri.h"
#include "host/attempt/accelerators.h"
#include "host/attempt/resource_config.h"
#include "host/input/fast_file_mode.h"
#include "host/input/inputs.h"
#include "host/sandbox/container.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/sandbox_env.h"
#include "host/sandbox/sdk_mpi_check.h"
#include "host/train/train.h"
#include "spec/layout.h"
#include "sys/proc.h"

#define PROBE_TIMEOUT_MS (60 * SECOND_MS)
#define HOSTS_MAX_BYTES (64 * MIB)

/* Namespaces take a process with one thread. If it fails, it prints why. */
static bool run_child(char *const *argv, struct error *err)
{
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    const struct proc_options options = {.program = PROC_SELF, .argv = argv};
    bool ran = proc_capture(&options, PROBE_TIMEOUT_MS, 64 * KIB, &child, err);
    if (!ran || child.status.code == 0) {
        return ran;
    }
    SCOPED(freep) char *status = proc_status_text(child.status);
    return error_set(err, ERROR_DENIED, "%s", child.out.len > 0 ? child.out.data : status);
}

bool sandbox_probe_child(const char *scratch, bool isolated, struct error *err)
{
    SCOPED(namespace_view_done)
    struct namespace_view view = {.scratch = xstrdup(scratch), .isolated = isolated};
    SCOPED(freep) char *empty = path_join(scratch, "ml");
    namespace_view_bind(&view, empty, SPEC_BASE_DIR, true);
    return fs_mkdirs(empty, 0700, err) && namespace_enter(&view, err);
}

bool sandbox_probe(bool isolated, struct error *err)
{
    SCOPED(freep) char *scratch = NULL;
    if (!home_path("probe-XXXXXX", &scratch, err)) {
        return false;
    }
    if (!mkdtemp(scratch)) {
        return error_errno(err, errno, "create %s", scratch);
    }
    bool ok = run_child(
        (char *[]){"spotter", "_probe", scratch, isolated ? "isolated" : NULL, NULL}, err);
    struct error ignored;
    tree_remove(scratch, &ignored);
    return ok;
}

bool sandbox_probe_fuse(const char *image, struct error *err)
{
    if (!run_child((char *[]){"spotter", "_mount", NULL}, err)) {
        return false;
    }
    if (!image) {
        return sandbox_probe(false, err);
    }
    SCOPED(freep) char *engine = NULL;
    return namespace_is_administrator() ||
           (container_engine_find(image, &engine, err) &&
            (container_engine_mode(engine).is_rootless ||
             error_set(err, ERROR_DENIED, "only root may mount in a container that root's %s runs",
                       path_base(engine))));
}

bool sandbox_mount_in_container(const struct attempt *attempt, pid_t pid, struct error *err)
{
    SCOPED(freep) char *sockets = fast_file_mode_sockets(attempt);
    SCOPED(freep) char *number = xasprintf("%d", pid);
    return !sockets || run_child((char *[]){"spotter", "_mount", sockets, number, NULL}, err);
}

static const char *outside_path(const struct spec_folder *folder)
{
    return path_below(folder->path, SPEC_BASE_DIR) ? NULL : folder->path;
}

/* `why` is the probe's error. */
static bool check_without_namespace(const struct spec *spec, const struct error *why,
                                    struct error *err)
{
    if (spec->isolated) {
        return error_set(err, ERROR_INVALID,
                         "EnableNetworkIsolation needs a network namespace, which this machine "
                         "forbids (%s); use --image, or see 'spotter doctor'",
                         why->text);
    }
    if (spec->hosts.len > 1) {
        return error_set(err, ERROR_INVALID,
                         "each of several hosts needs its own name and " SPEC_BASE_DIR
                         ", but this machine forbids namespaces (%s); use --image or one host, or "
                         "see 'spotter doctor'",
                         why->text);
    }
    if (spec->kind->request_file) {
        return error_set(err, ERROR_INVALID,
                         "a %s job finds its files in " SPEC_BASE_DIR
                         ", but this machine forbids namespaces (%s); run it in its image, or see "
                         "'spotter doctor'",
                         spec->kind->name, why->text);
    }
    const char *outside = outside_path(&spec->checkpoints) ?: outside_path(&spec->tensorboard);
    return !outside ||
           error_set(err, ERROR_INVALID,
                     "the LocalPath %s needs a mount namespace, which this machine forbids (%s); "
                     "use a path below " SPEC_BASE_DIR ", or see 'spotter doctor'",
                     outside, why->text);
}

static bool check_host(const struct spec *spec, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    if (!home_path("", &home, err)) {
        return false;
    }
    const char *covers[] = {outside_path(&spec->checkpoints), outside_path(&spec->tensorboard),
                            SPEC_BASE_DIR};
    for (size_t i = 0; i < ARRAY_LEN(covers); i++) {
        if (covers[i] && path_below(home, covers[i])) {
            return error_set(err, ERROR_INVALID,
                             "inside the job, %s would hide Spotter's own folder %s; set "
                             "SPOTTER_HOME to a folder elsewhere",
                             covers[i], home);
        }
    }
    struct error why;
    bool needs_view =
        covers[0] || covers[1] || spec->isolated || spec->hosts.len > 1 || spec->kind->request_file;
    return !needs_view || sandbox_probe(spec->isolated, &why) ||
           check_without_namespace(spec, &why, err);
}

bool sandbox_check(const struct spec *spec, bool remote, struct error *err)
{
    if (spec->isolated && spec->hosts.len > 1) {
        return error_set(err, ERROR_INVALID,
                         "EnableNetworkIsolation would cut the job's hosts off from each other; "
                         "turn it off, or use one host");
    }
    if (remote) {
        return true; /* the rest is for each node to find out */
    }
    if (!spec->image) {
        return check_host(spec, err);
    }
    SCOPED(freep) char *engine = NULL;
    return container_engine_find(spec->image, &engine, err) ||
           error_wrap(err, "the image %s needs a container engine", spec->image);
}

static bool bind_hosts_file(const struct attempt *attempt, struct namespace_view *view,
                            struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read("/etc/hosts", HOSTS_MAX_BYTES, &text, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    buf_add_char(&text, '\n');
    for (size_t i = 0; i < attempt->spec->hosts.len; i++) {
        buf_printf(&text, "%s %s\n", resource_config_address(attempt, i),
                   attempt->spec->hosts.items[i]);
    }
    SCOPED(freep) char *path = path_join(attempt->dir, "hosts");
    namespace_view_bind(view, path, "/etc/hosts", false);
    return fs_write(path, text.data, text.len, 0644, err);
}

static bool build_view(const struct attempt *attempt, struct namespace_view *view,
                       struct error *err)
{
    view->scratch = path_join(attempt->dir, "view");
    view->hostname = xstrdup(attempt->host);
    view->isolated = attempt->spec->isolated;
    namespace_view_bind(view, attempt->ml, SPEC_BASE_DIR, false);
    /* If one folder holds the other, it must be bound first. */
    bool swap = path_below(attempt->checkpoints.spec->path, attempt->tensorboard.spec->path);
    const struct attempt_folder *folders[] = {&attempt->checkpoints, &attempt->tensorboard};
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        const struct attempt_folder *folder = folders[i ^ swap];
        if (outside_path(folder->spec)) {
            namespace_view_bind(view, folder->dir, folder->spec->path, false);
        }
    }
    inputs_bind(attempt, view);
    return bind_hosts_file(attempt, view, err);
}

static bool link_inputs(const struct attempt *attempt, struct error *err)
{
    SCOPED(namespace_view_done) struct namespace_view inputs = {0};
    inputs_bind(attempt, &inputs);
    VEC_EACH(input, &inputs.binds) {
        SCOPED(freep) char *link = attempt_host_path(attempt, input->target);
        SCOPED(freep) char *parent = path_dir(link);
        if (!fs_mkdirs(parent, 0777, err)) {
            return false;
        }
        if (symlink(input->source, link) < 0) {
            return error_errno(err, errno, "link %s", input->target);
        }
    }
    return true;
}

static bool do_without_namespace(const struct attempt *attempt, const struct error *why,
                                 struct error *err)
{
    if (!check_without_namespace(attempt->spec, why, err)) {
        return false;
    }
    if (attempt->number == 1) {
        log_warning("this machine allows no namespaces (%s), so a literal " SPEC_BASE_DIR
                    " will not work and inputs are not read-only. The SM_* variables hold the "
                    "real paths. See 'spotter doctor'.",
                    why->text);
    }
    return link_inputs(attempt, err);
}

static bool hand_to_train(struct sandbox *sandbox, const struct attempt *attempt,
                          struct handoff *handoff, bool own_view, struct error *err)
{
    SCOPED(freep) char *path = path_join(attempt->dir, LAYOUT_HANDOFF);
    strv_extend(&sandbox->argv, (char *[]){"spotter", "train", NULL});
    sandbox_env_variables(&sandbox->env, attempt, own_view);
    strv_setenv(&sandbox->env, HANDOFF_VARIABLE, path);
    return accelerators_export_gpus(attempt, &sandbox->env, err) &&
           home_path(LAYOUT_PYTHON_CACHE, &handoff->python_cache, err) &&
           handoff_write(path, handoff, err);
}

static bool prepare_on_host(struct sandbox *sandbox, const struct attempt *attempt,
                            struct progress *progress, struct error *err)
{
    SCOPED(handoff_done) struct handoff handoff = sandbox_env_handoff(attempt);
    handoff.python_env = path_join(attempt->dir, LAYOUT_VENV);
    handoff.mounts = fast_file_mode_sockets(attempt);
    if (attempt->spec->retries > 0 || attempt->spec->spot || attempt->node) {
        handoff.python_kept = xasprintf("%s/" LAYOUT_VENV "/%s", attempt->job_dir, attempt->host);
    }
    struct error why;
    bool own_view = sandbox_probe(attempt->spec->isolated, &why);
    if (own_view ? !inputs_prepare_mounts(attempt, progress, err) ||
                       !build_view(attempt, &handoff.view, err)
                 : !do_without_namespace(attempt, &why, err)) {
        return false;
    }
    return hand_to_train(sandbox, attempt, &handoff, own_view, err);
}

static bool prepare_in_image(struct sandbox *sandbox, const struct attempt *attempt,
                             struct progress *progress, struct error *err)
{
    strv_extend(&sandbox->argv, (char *[]){"spotter", "_container", (char *)attempt->job_dir,
                                           (char *)attempt->host, NULL});
    strv_addf(&sandbox->argv, "%d", attempt->number);
    strv_extend(&sandbox->env, environ);
    return inputs_prepare_mounts(attempt, progress, err) &&
           container_prepare(attempt, progress, err);
}

/* A channel that the script wants at a path of its own moves there, and leaves a link behind. */
static bool move_inputs(const struct attempt *attempt, struct error *err)
{
    SCOPED(namespace_view_done) struct namespace_view inputs = {0};
    inputs_bind(attempt, &inputs);
    VEC_EACH(input, &inputs.binds) {
        SCOPED(freep)
        char *place = path_join(attempt->ml, path_below(input->target, SPEC_BASE_DIR));
        SCOPED(freep) char *parent = path_dir(place);
        if (!tree_remove(place, err) || !fs_mkdirs(parent, 0777, err)) {
            return false;
        }
        if (rename(input->source, place) < 0 || symlink(place, input->source) < 0) {
            return error_errno(err, errno, "move an input to %s", input->target);
        }
    }
    return true;
}

/* The back end has mounted the attempt's folders where the script expects them. A job's code gets
 * an environment of its own, since the image's user may not be allowed to install anything. */
static bool prepare_in_place(struct sandbox *sandbox, const struct attempt *attempt,
                             struct error *err)
{
    const struct spec *spec = attempt->spec;
    SCOPED(handoff_done) struct handoff handoff = sandbox_env_handoff(attempt);
    if (spec_brings_code(spec) || spec_sdk_drivers(spec)) {
        handoff.python_env = path_join(attempt->dir, LAYOUT_VENV);
        handoff.python_kept = xasprintf("%s/" LAYOUT_VENV "/%s", attempt->job_dir, attempt->host);
    }
    if (spec->command.len == 0 && !spec->program && !getenv("SAGEMAKER_PROGRAM")) {
        SCOPED(freep) char *train = spec->kind->request_file ? NULL : proc_which("train", NULL);
        if (!train) {
            return error_set(err, ERROR_INVALID,
                             "the image has no `train`, and a pod does not show its ENTRYPOINT; "
                             "name a script, a command, or the ContainerEntrypoint");
        }
        strv_add(&handoff.command, train);
    }
    return move_inputs(attempt, err) && hand_to_train(sandbox, attempt, &handoff, true, err);
}

/* A container lacks our files and AWS profiles, and an isolated job the network. Saves may also be
 * restored among the code, which then has to be there. In a container, a plain path is left to
 * `train`, since it may be the image's own. */
bool sandbox_fetch_code(const struct attempt *attempt, struct progress *progress, struct error *err)
{
    const struct spec *spec = attempt->spec;
    const char *uri = spec->code_uri ?: "";
    bool is_ours = str_starts(uri, "s3://") ||
                   ((str_starts(uri, "file://") || (*uri == '/' && !spec->image)) &&
                    !path_below(uri_display(uri), SPEC_BASE_DIR));
    if (!is_ours || spec->source_dir || spec->command.len > 0) {
        return true;
    }
    SCOPED(freep) char *code = path_join(attempt->ml, "code");
    return fs_mkdirs(code, 0777, err) && train_fetch_code_from(uri, code, progress, err);
}

bool sandbox_prepare(struct sandbox *sandbox, const struct attempt *attempt,
                     struct progress *progress, struct error *err)
{
    if (!sdk_mpi_check_check(attempt->spec, attempt->node != NULL, progress, err)) {
        return false;
    }
    if (attempt->spec->is_in_place) {
        return prepare_in_place(sandbox, attempt, err);
    }
    return attempt->spec->image ? prepare_in_image(sandbox, attempt, progress, err)
                                : prepare_on_host(sandbox, attempt, progress, err);
}

void sandbox_done(struct sandbox *sandbox)
{
    strv_done(&sandbox->argv);
    strv_done(&sandbox->env);
}

void sandbox_finish(const struct attempt *attempt)
{
    struct error err;
    if (attempt->spec->needs_engine && !container_finish(attempt, &err)) {
        log_warning("%s", err.text);
    }
}

pid_t sandbox_container_pid(const struct attempt *attempt)
{
    return container_pid(attempt);
}
