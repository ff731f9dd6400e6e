#include "host/sandbox.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/stage.h"
#include "spec/request.h"

#define PROBE_TIMEOUT_MS (60 * SECOND_MS)
#define HOSTS_MAX_BYTES (64 * MIB)
#define REPORT_NAME "report.json"

bool sandbox_probe_child(const char *scratch, struct error *err)
{
    SCOPED(namespace_view_done) struct namespace_view view = {.scratch = xstrdup(scratch)};
    SCOPED(freep) char *empty = path_join(scratch, "ml");
    namespace_view_bind(&view, empty, SPEC_BASE_DIR, true);
    return fs_mkdirs(empty, 0700, err) && namespace_enter(&view, err);
}

bool sandbox_probe(struct error *err)
{
    SCOPED(freep) char *scratch = NULL;
    if (!home_path("probe-XXXXXX", &scratch, err)) {
        return false;
    }
    if (!mkdtemp(scratch)) {
        return error_errno(err, errno, "create %s", scratch);
    }
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    const struct proc_options options = {.program = PROC_SELF,
                                         .argv = (char *[]){"spotter", "_probe", scratch, NULL}};
    bool ran = proc_capture(&options, PROBE_TIMEOUT_MS, 64 * KIB, &child, err);
    struct error ignored;
    tree_remove(scratch, &ignored);
    if (!ran || child.status.code == 0) {
        return ran;
    }
    SCOPED(freep) char *status = proc_status_text(child.status);
    return error_set(err, ERROR_DENIED, "%s", child.out.len > 0 ? child.out.data : status);
}

static const char *outside_path(const struct spec_folder *folder)
{
    return path_below(folder->path, SPEC_BASE_DIR) ? NULL : folder->path;
}

/* `why` is the probe's error. */
static bool check_without_namespace(const struct spec *spec, const struct error *why,
                                    struct error *err)
{
    const char *outside = outside_path(&spec->checkpoints) ?: outside_path(&spec->tensorboard);
    return !outside ||
           error_set(err, ERROR_INVALID,
                     "the LocalPath %s needs a mount namespace, which this machine forbids (%s); "
                     "use a path below " SPEC_BASE_DIR ", or see 'spotter doctor'",
                     outside, why->text);
}

bool sandbox_check(const struct spec *spec, struct error *err)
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
    return (!covers[0] && !covers[1]) || sandbox_probe(&why) ||
           check_without_namespace(spec, &why, err);
}

/* A single file appears in its channel's folder under its own name, as on SageMaker. */
static char *mount_point(const struct spec_channel *channel, const char *source)
{
    SCOPED(freep) char *path = stage_channel_path(channel);
    return path_join(path, fs_is_dir(source) ? "" : path_base(source));
}

static bool bind_hosts_file(const struct attempt *attempt, struct namespace_view *view,
                            struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read("/etc/hosts", HOSTS_MAX_BYTES, &text, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    buf_printf(&text, "\n127.0.0.1 %s\n", attempt->host);
    SCOPED(freep) char *path = path_join(attempt->dir, "hosts");
    namespace_view_bind(view, path, "/etc/hosts", false);
    return fs_write(path, text.data, text.len, 0644, err);
}

static bool build_view(const struct attempt *attempt, struct namespace_view *view,
                       struct error *err)
{
    view->scratch = path_join(attempt->dir, "view");
    view->hostname = xstrdup(attempt->host);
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
    VEC_EACH(channel, &attempt->spec->channels) {
        if (stage_channel_is_mounted(channel)) {
            SCOPED(freep) char *source = stage_channel_source(attempt, channel);
            SCOPED(freep) char *target = mount_point(channel, source);
            namespace_view_bind(view, source, target, true);
        }
    }
    return bind_hosts_file(attempt, view, err);
}

static bool link_inputs(const struct attempt *attempt, struct error *err)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        if (!stage_channel_is_mounted(channel)) {
            continue;
        }
        SCOPED(freep) char *source = stage_channel_source(attempt, channel);
        SCOPED(freep) char *target = mount_point(channel, source);
        SCOPED(freep) char *link = attempt_host_path(attempt, target);
        SCOPED(freep) char *parent = path_dir(link);
        if (!fs_mkdirs(parent, 0777, err)) {
            return false;
        }
        if (symlink(source, link) < 0) {
            return error_errno(err, errno, "link channel %s", channel->name);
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

static void build_environment(struct strv *env, const struct attempt *attempt, bool own_view)
{
    const struct spec *spec = attempt->spec;
    /* Run from inside another job, that job's channels and parameters must not show through. */
    for (char **item = environ; *item; item++) {
        if (!str_starts(*item, "SM_CHANNEL_") && !str_starts(*item, "SM_HP_") &&
            !str_starts(*item, "SAGEMAKER_PROGRAM=")) {
            strv_add(env, *item);
        }
    }
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(spec->request, "Environment"), name, value) {
        strv_setenv(env, name, json_string_value(value));
    }
    SCOPED(freep) char *arn = spec_arn(spec);
    SCOPED(freep) char *number = xasprintf("%d", attempt->number);
    SCOPED(freep) char *grace = xasprintf("%" PRId64 "ms", spec->stop_grace_ms);
    strv_setenv(env, "TRAINING_JOB_NAME", spec->name);
    strv_setenv(env, "TRAINING_JOB_ARN", arn);
    strv_setenv(env, "SPOTTER_ATTEMPT", number);
    strv_setenv(env, "SPOTTER_STOP_GRACE", grace);
    strv_setenv(env, "SAGEMAKER_BASE_DIR", own_view ? NULL : attempt->ml);
    strv_setenv(env, "SPOTTER_CHECKPOINT_DIR",
                own_view ? spec->checkpoints.path : attempt->checkpoints.dir);
    strv_setenv(env, "SPOTTER_TENSORBOARD_DIR",
                own_view ? spec->tensorboard.path : attempt->tensorboard.dir);
}

bool sandbox_prepare(struct sandbox *sandbox, const struct attempt *attempt, struct error *err)
{
    SCOPED(handoff_done)
    struct handoff handoff = {.python_env = path_join(attempt->dir, "python"),
                              .report_path = path_join(attempt->dir, REPORT_NAME)};
    strv_extend(&handoff.command, attempt->spec->command.items);
    strv_extend(&handoff.arguments, attempt->spec->arguments.items);
    struct error why;
    bool own_view = sandbox_probe(&why);
    if (own_view ? !build_view(attempt, &handoff.view, err)
                 : !do_without_namespace(attempt, &why, err)) {
        return false;
    }
    SCOPED(freep) char *path = path_join(attempt->dir, "handoff.json");
    strv_extend(&sandbox->argv, (char *[]){"spotter", "train", NULL});
    build_environment(&sandbox->env, attempt, own_view);
    strv_setenv(&sandbox->env, HANDOFF_VARIABLE, path);
    return home_path("cache/python", &handoff.python_cache, err) &&
           handoff_write(path, &handoff, err);
}

void sandbox_done(struct sandbox *sandbox)
{
    strv_done(&sandbox->argv);
    strv_done(&sandbox->env);
}

bool sandbox_read_report(const struct attempt *attempt, struct handoff_report *ret_report,
                         struct error *err)
{
    SCOPED(freep) char *path = path_join(attempt->dir, REPORT_NAME);
    return handoff_report_read(path, ret_report, err);
}
