#include "job/manage/preflight.h"

#include <errno.h>
#include <unistd.h>

#include "backend/backends.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "cache/cache.h"
#include "host/input/channel.h"
#include "host/sandbox/sandbox.h"
#include "host/sandbox/sdk_mpi_check.h"
#include "host/train/venv.h"
#include "job/manage/backend_settings.h"
#include "job/record/job.h"
#include "mirror/remote/save_list.h"
#include "observe/metrics/metric_regex.h"
#include "spec/debug_hook.h"
#include "spec/ports.h"
#include "spec/request.h"
#include "spec/tuning.h"
#include "store/store.h"
#include "store/transfer.h"

static bool check_input(const char *uri, struct progress *progress, struct error *err)
{
    const char *path = str_after(uri, "file://");
    if (!path) {
        return transfer_check_input(uri, progress, err);
    }
    return access(path, R_OK) == 0 || error_errno(err, errno, "%s", path) ||
           error_hint(err, "name a folder or a file that you can read");
}

static bool check_code(const struct spec *spec, struct progress *progress, struct error *err)
{
    if (spec->command.len > 0 || !spec->program ||
        (spec->kind->runs_model && !spec->code_uri && !spec->source_dir)) {
        return true;
    }
    if (spec->source_dir) {
        SCOPED(freep) char *path = path_join(spec->source_dir, spec->program);
        return fs_is_file(path) ||
               error_set(err, ERROR_NOT_FOUND, "there is no script %s; check its path", path);
    }
    const char *code = spec->code_uri;
    if (!code && !spec->image) {
        return error_set(err, ERROR_INVALID,
                         "nothing says where %s is; pass --source-dir, or set the hyperparameter "
                         "sagemaker_submit_directory",
                         spec->program);
    }
    SCOPED(uri_done) struct uri uri = {0};
    if (!code || !uri_parse(code, &uri, err)) {
        return !code || error_wrap(err, "sagemaker_submit_directory");
    }
    SCOPED(freep) char *text = uri_format(&uri);
    bool in_job = uri.kind == URI_LOCAL && (spec->image || path_below(uri.path, SPEC_BASE_DIR));
    return in_job || check_input(text, progress, err) || error_wrap(err, "the code");
}

static bool check_python(const struct spec *spec, struct error *err)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, environ);
    spec_restore_python(spec, &env);
    const char *path = request_get_str(spec->request, "Environment.PATH");
    if (path) {
        strv_setenv(&env, "PATH", path);
    }
    SCOPED(freep) char *python = NULL;
    const char *program = spec->kind->runs_model ? "the model" : spec->program;
    return spec->image || spec->command.len > 0 ||
           !(spec->kind->runs_model || str_ends(program, ".py")) || venv_find(&env, &python, err) ||
           error_wrap(err, "%s needs Python", program);
}

static bool check_hosts(const struct spec *spec, struct error *err)
{
    return spec->hosts.len <= PORTS_MAX_SHARING ||
           error_set(err, ERROR_INVALID, "one machine can run up to %d hosts of a job, not %zu",
                     PORTS_MAX_SHARING, spec->hosts.len);
}

static bool check_destinations(const struct spec *spec, struct progress *progress,
                               struct error *err)
{
    if (debug_hook_is_wanted(spec->request) &&
        (!spec->tensors.uri || path_below(spec->tensors.uri, spec->checkpoints.uri))) {
        return error_set(err, ERROR_INVALID,
                         DEBUG_HOOK_OUTPUT " must be a URI, outside that of the checkpoints");
    }
    SCOPED(spec_destinations_done) struct spec_destinations destinations = {0};
    spec_destinations(spec, &destinations);
    VEC_EACH(place, &destinations.all) {
        SCOPED(store_freep) struct store *store = NULL;
        if (!store_open(place->uri, &store, err) || !store_check(store, progress, err)) {
            bool is_named = place < destinations.all.items + spec->outputs.len;
            return error_wrap(err, "%s%s", is_named ? "output: " : "", place->label);
        }
    }
    return true;
}

static bool check_in_bucket(const char *label, const char *uri, struct error *err)
{
    return !uri || str_starts(uri, "s3://") ||
           error_set(err, ERROR_INVALID,
                     "%s: %s is on this machine, which the cluster cannot see; use an s3:// URI",
                     label, uri_display(uri));
}

/* A plain path to the code is one in the image. */
static bool check_nothing_is_local(const struct spec *spec, struct error *err)
{
    SCOPED(spec_destinations_done) struct spec_destinations destinations = {0};
    spec_destinations(spec, &destinations);
    VEC_EACH(place, &destinations.all) {
        if (!check_in_bucket(place->label, place->uri, err)) {
            return false;
        }
    }
    VEC_EACH(channel, &spec->channels) {
        if (!check_in_bucket(channel->name, channel->uri, err)) {
            return error_wrap(err, "input");
        }
    }
    bool names_file = spec->code_uri && !spec->source_dir && str_starts(spec->code_uri, "file://");
    return check_in_bucket("--from", spec->saves.from, err) &&
           check_in_bucket("the code", names_file ? spec->code_uri : NULL, err);
}

static bool check_start(const struct spec *spec, struct progress *progress, struct error *err)
{
    const struct save_policy *policy = &spec->saves;
    if (policy->from && (path_below(policy->from, spec->checkpoints.uri) &&
                         path_below(spec->checkpoints.uri, policy->from))) {
        return error_set(err, ERROR_INVALID,
                         "--from never writes to the checkpoints that it starts from; give the job "
                         "other --checkpoints, or leave out --from");
    }
    return (!policy->from && !policy->save) ||
           save_list_check(policy->from ?: spec->checkpoints.uri, policy->save, progress, err);
}

/* A job goes on without a metric whose regex is wrong, but a search would be blind. */
static bool check_regexes(const struct spec *spec, struct error *err)
{
    SCOPED(tuning_done) struct tuning tuning = {0};
    bool ok = tuning_read(&tuning, spec->own_request, err);
    VEC_EACH(definition, &tuning.definitions) {
        ok = ok && metric_regex_check(definition->metric, definition->regex, err);
    }
    return ok;
}

bool preflight_checkpoints_free(struct db *db, const struct spec *spec, struct error *err)
{
    SCOPED(strv_done) struct strv users = {0};
    if (!db_checkpoint_users(db, spec->checkpoints.uri, &users, err)) {
        return false;
    }
    VEC_EACH(name, &users) {
        SCOPED(job_done) struct job other = {0};
        struct error gone;
        if (job_load(&other, db, *name, &gone) && !job_is_over(&other)) {
            return error_set(err, ERROR_CONFLICT,
                             "the job %s is writing checkpoints to %s; stop it first, or give "
                             "this one other --checkpoints",
                             *name, uri_display(spec->checkpoints.uri));
        }
    }
    return true;
}

bool preflight(struct db *db, const struct spec *spec, struct error *err)
{
    struct error unsafe;
    bool remote = backend_of(spec)->remote;
    if (remote && !db_check_place(db, &unsafe)) {
        log_warning("%s", unsafe.text);
    }
    if (!backend_of(spec)->shares_files && !check_nothing_is_local(spec, err)) {
        return false;
    }
    struct progress progress;
    progress_init(&progress, PREFLIGHT_TIMEOUT_MS);
    /* What a node has, only its agent can find out. */
    if (!(remote ? backend_settings_check_job(spec, err)
                 : check_hosts(spec, err) && check_python(spec, err)) ||
        !check_code(spec, &progress, err)) {
        return false;
    }
    if (!cache_size_setting(&(int64_t){0}, err)) {
        return false;
    }
    VEC_EACH(channel, &spec->channels) {
        if (!channel_check(spec, channel, err) || !check_input(channel->uri, &progress, err)) {
            return error_wrap(err, "input %s", channel->name);
        }
    }
    return sdk_mpi_check_check(spec, remote, &progress, err) &&
           check_destinations(spec, &progress, err) && check_start(spec, &progress, err) &&
           (spec->kind->is_controller ? check_regexes(spec, err)
                                      : preflight_checkpoints_free(db, spec, err)) &&
           sandbox_check(spec, remote, err);
}
