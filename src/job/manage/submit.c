#include "job/manage/submit.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "backend/backends.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "job/manage/default_places.h"
#include "job/manage/own_python.h"
#include "job/manage/preflight.h"
#include "job/manage/source_origin.h"
#include "job/manage/warm_start.h"
#include "job/queue/queue.h"
#include "job/record/own_store.h"
#include "job/record/own_variables.h"
#include "job/record/spawn_detached.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "sys/lock.h"

enum { NAME_MAX_TRIES = 10000, ID_BYTES = 8, RESERVE_BYTES = 256 * 1024 };

static bool name_unused(struct db *db, const char *name, struct error *err)
{
    SCOPED(spec_freep) struct spec *spec = NULL;
    int64_t id;
    return db_find(db, name, &id, &spec, err) ? error_set(err, ERROR_CONFLICT, "taken")
                                              : err->kind == ERROR_NOT_FOUND;
}

/* What a submitter or a remover left when it was killed. */
static bool clear_leftovers(const char *dir, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    bool ok = fs_list(dir, &names, err);
    for (size_t i = 0; ok && i < names.len; i++) {
        SCOPED(freep) char *path = path_join(dir, names.items[i]);
        ok = str_eq(names.items[i], LAYOUT_KEEPER_LOCK) || tree_remove(path, err);
    }
    return ok;
}

/* ERROR_CONFLICT if the name is taken, or is just being taken or given up. */
static bool claim(struct submission *submission, const char *name, struct error *err)
{
    SCOPED(freep) char *dir = NULL;
    if (!request_name_valid(name, err) || !name_unused(submission->db, name, err) ||
        !job_dir(name, &dir, err) || !fs_mkdirs(dir, 0700, err)) {
        return false;
    }
    SCOPED(freep) char *lock_path = path_join(dir, LAYOUT_KEEPER_LOCK);
    SCOPED(fd_close) int lock = -1;
    if (!lock_take(lock_path, &lock, err)) {
        err->kind = err->kind == ERROR_NOT_FOUND ? ERROR_CONFLICT : err->kind;
        return false;
    }
    if (!name_unused(submission->db, name, err) || !clear_leftovers(dir, err)) {
        return false;
    }
    submission->dir = TAKE(dir);
    submission->lock = TAKE_FD(lock);
    return true;
}

static bool claim_name(struct submission *submission, json_t *request, const char *stem,
                       struct error *err)
{
    const char *given = json_get_str(request, "TrainingJobName");
    for (int number = 1; number <= (given ? 1 : NAME_MAX_TRIES); number++) {
        SCOPED(freep) char *name = given ? xstrdup(given) : request_name_numbered(stem, number);
        if (claim(submission, name, err)) {
            json_set_str(request, "TrainingJobName", name);
            return true;
        }
        if (err->kind != ERROR_CONFLICT) {
            return false;
        }
    }
    return error_set(err, ERROR_CONFLICT,
                     "the name %s is taken; choose another --name, or free it with 'spotter rm %s'",
                     given ?: stem, given ?: stem);
}

static bool survey_code(struct submission *submission, struct error *err)
{
    struct spec *spec = submission->spec;
    if (!source_copy_survey(&submission->source, spec->source_dir, spec, err)) {
        return false;
    }
    source_origin_record(spec, &submission->source, &submission->project);
    return true;
}

/* A controller has been through this for all the jobs that it starts. */
static bool examine(struct submission *submission, struct error *err)
{
    struct spec *spec = submission->spec;
    return preflight(submission->db, spec, err) && warm_start_gather(submission->db, spec, err) &&
           (!spec->source_dir || survey_code(submission, err));
}

bool submission_prepare(struct submission *submission, struct db *db, const json_t *request,
                        const json_t *settings, const char *name_stem, struct error *err)
{
    SCOPED_JSON json_t *full_request = json_deep_copy(request);
    SCOPED_JSON json_t *full_settings = json_deep_copy(settings);
    submission->db = db;
    SCOPED(freep) char *id = random_hex(ID_BYTES);
    json_set_str(full_settings, SETTING_ID, id);
    own_python_record(request, full_settings);
    return request_validate_local(request, err) &&
           claim_name(submission, full_request, name_stem, err) &&
           default_places_fill(db, full_request, full_settings, err) &&
           spec_new(full_request, full_settings, &submission->spec, err) &&
           (submission->spec->parent || examine(submission, err));
}

/* All of a controller's jobs run the one copy of the code that it has. */
static bool link_to_parent(const struct submission *submission, const char *name, struct error *err)
{
    SCOPED(freep) char *link = path_join(submission->dir, name);
    SCOPED(freep) char *target = xasprintf("../%s/%s", submission->spec->parent, name);
    return symlink(target, link) == 0 || error_errno(err, errno, "create %s", link);
}

static bool add_family_files(const struct submission *submission, struct error *err)
{
    const struct spec *spec = submission->spec;
    if (spec->kind->is_controller) {
        return own_variables_record(submission->dir, submission->env.items ?: environ, err);
    }
    return !spec->parent || !spec->source_dir ||
           (link_to_parent(submission, LAYOUT_SOURCE, err) &&
            link_to_parent(submission, LAYOUT_PROJECT, err));
}

static bool fill_folder(const struct submission *submission, struct error *err)
{
    SCOPED(freep) char *logs = path_join(submission->dir, LAYOUT_LOGS);
    SCOPED(freep) char *spec = path_join(submission->dir, LAYOUT_SPEC);
    SCOPED(freep) char *source = path_join(submission->dir, LAYOUT_SOURCE);
    SCOPED(freep) char *project = path_join(submission->dir, LAYOUT_PROJECT);
    SCOPED(freep) char *reserve = path_join(submission->dir, LAYOUT_RESERVE);
    SCOPED(freep) char *zeros = xcalloc(RESERVE_BYTES, 1);
    SCOPED_JSON json_t *whole = spec_to_json(submission->spec);
    /* The hosts read this copy, and a webhook's URL is a secret that only the keeper needs. */
    SCOPED_JSON json_t *json = json_deep_copy(whole);
    json_object_del(json_object_get(json, "Settings"), SETTING_NOTIFY);
    return fs_mkdirs(logs, 0700, err) && json_replace(spec, json, 0600, err) &&
           fs_write(reserve, zeros, RESERVE_BYTES, 0600, err) &&
           add_family_files(submission, err) &&
           (!submission->source.dir || source_copy_copy(&submission->source, source, err)) &&
           (!submission->project.dir || source_copy_copy(&submission->project, project, err));
}

/* Asked once the new row is there, after which `rm` spares the checkpoints. */
static bool check_predecessor(const struct submission *submission, struct error *err)
{
    const char *name = json_get_str(submission->spec->settings, SETTING_RESUMES);
    SCOPED(job_done) struct job job = {0};
    return !name || job_load(&job, submission->db, name, err) || error_wrap(err, "resume %s", name);
}

bool submission_start(struct submission *submission, struct job *ret_job, struct error *err)
{
    const struct spec *spec = submission->spec;
    bool queues = !spec->kind->is_controller && (backend_of(spec)->remote || queue_applies(spec));
    SCOPED(state_done) struct state state;
    state_init(&state, queues ? STATE_QUEUED : "Starting", "The job has been accepted",
               clock_wall_ms());
    SCOPED(fd_close) int control = -1;
    int64_t id;
    own_store_record(submission->spec, &submission->env);
    /* The FIFO is there before the row, so whoever finds the job can stop it. */
    if (!fill_folder(submission, err) ||
        !spawn_detached_open_control(submission->dir, &control, err) ||
        !db_insert(submission->db, submission->spec, &state, &id, err)) {
        return false;
    }
    if (!check_predecessor(submission, err) ||
        !spawn_detached_keeper(spec, submission->dir, submission->lock, control,
                               submission->env.items, err)) {
        struct error ignored;
        db_delete(submission->db, id, &ignored);
        return false;
    }
    free(TAKE(submission->dir));
    fd_close(&submission->lock);
    return job_load(ret_job, submission->db, submission->spec->name, err);
}

void submission_done(struct submission *submission)
{
    struct error ignored; /* the next claim of the name clears what is left */
    if (submission->dir) {
        tree_remove(submission->dir, &ignored);
    }
    fd_close(&submission->lock);
    free(submission->dir);
    source_copy_done(&submission->source);
    source_copy_done(&submission->project);
    strv_done(&submission->env);
    spec_free(submission->spec);
}
