#include "job/manage/remove.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/sandbox/sandbox.h"
#include "spec/debug_hook.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "sys/lock.h"

/* A keeper exits just after it has recorded the end. */
enum { KEEPER_EXIT_MS = 10000 };

static bool take_over(const struct job *job, int *ret_lock, struct error *err)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_KEEPER_LOCK);
    /* If the folder is gone, there is nothing to lock. */
    if (!lock_await(path, KEEPER_EXIT_MS, ret_lock, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    /* Another command may have removed the job meanwhile, and a third reused its name. */
    SCOPED(state_done) struct state state = {0};
    return db_read_state(job->db, job->id, &state, err);
}

/* The path is checked as well as the setting: the home may have been copied from elsewhere. */
static bool remove_owned(const struct job *job, const char *setting, const char *uri,
                         struct error *err)
{
    SCOPED(freep) char *store = NULL;
    if (!home_path("store", &store, err)) {
        return false;
    }
    const char *path = uri_display(uri);
    if (!json_get_bool(job->spec->settings, setting) || !path_below(path, store)) {
        return true;
    }
    SCOPED(freep) char *parent = path_dir(path);
    bool ok = tree_remove(path, err);
    rmdir(parent); /* if that was the last thing in it */
    return ok;
}

/* Unless the request names a place for them, they are beside the output. */
static bool remove_tensors(const struct job *job, struct error *err)
{
    const struct spec *spec = job->spec;
    return !spec->tensors.uri || request_get(spec->request, DEBUG_HOOK_OUTPUT) ||
           remove_owned(job, SETTING_OWNS_OUTPUT, spec->tensors.uri, err);
}

static bool remove_checkpoints(const struct job *job, struct error *err)
{
    const char *uri = job->spec->checkpoints.uri;
    SCOPED(strv_done) struct strv users = {0};
    if (!db_checkpoint_users(job->db, uri, &users, err)) {
        return false;
    }
    if (users.len > 0 && json_get_bool(job->spec->settings, SETTING_OWNS_CHECKPOINTS)) {
        log_info("keeping the checkpoints of %s, which %s uses", job->spec->name, users.items[0]);
    }
    return users.len > 0 || remove_owned(job, SETTING_OWNS_CHECKPOINTS, uri, err);
}

/* One is left only if every process of the job was killed, or the machine went down. */
static void remove_containers(const struct job *job)
{
    for (int number = 1; job->spec->image && number <= job->state.attempt; number++) {
        VEC_EACH(host, &job->spec->hosts) {
            SCOPED(attempt_done) struct attempt attempt = {0};
            struct error err;
            if (attempt_init(&attempt, job->dir, *host, number, &err)) {
                sandbox_finish(&attempt);
            }
        }
    }
}

/* Moved aside first, so that nobody finds it without its lock and makes another. */
static bool remove_folder(const struct job *job, struct error *err)
{
    SCOPED(freep) char *aside = xasprintf("%s.removed-%" PRId64, job->dir, job->id);
    return tree_remove(rename(job->dir, aside) == 0 ? aside : job->dir, err);
}

bool remove_job(const struct job *job, bool force, struct error *err)
{
    const struct spec *spec = job->spec;
    if (!state_has_ended(&job->state)) {
        return error_set(err, ERROR_CONFLICT, "%s is running; end it first with 'spotter stop %s'",
                         spec->name, spec->name);
    }
    SCOPED(fd_close) int lock = -1;
    if (!take_over(job, &lock, err)) {
        return false;
    }
    if (job_has_agent(job)) {
        return error_set(err, ERROR_CONFLICT, "%s is still storing its files; try again shortly",
                         spec->name);
    }
    SCOPED(freep) char *dir = force ? NULL : job_unstored_dir(job);
    if (dir) {
        return error_set(err, ERROR_CONFLICT,
                         "%s has files that were never stored, in %s; 'spotter resume' stores "
                         "them, and 'spotter rm --force' gives them up",
                         spec->name, dir);
    }
    remove_containers(job);
    /* The row goes before the checkpoints, so that of two users removed at once, one is the last.
     */
    return remove_owned(job, SETTING_OWNS_OUTPUT, spec->output_uri, err) &&
           remove_owned(job, SETTING_OWNS_TENSORBOARD, spec->tensorboard.uri, err) &&
           remove_tensors(job, err) && db_delete(job->db, job->id, err) &&
           remove_checkpoints(job, err) && remove_folder(job, err);
}
