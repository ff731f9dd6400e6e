/* Frees the cached requirements (venv_cache.h) that no running job uses. */
#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/train/venv_cache.h"
#include "job/manage/prune.h"
#include "spec/layout.h"

struct layer {
    char *path;
    int64_t last_used_ms; /* NEVER_MS while it is in use */
};

struct layers {
    VEC(struct layer) all;
};

static void layers_done(struct layers *layers)
{
    VEC_EACH(layer, &layers->all) {
        free(layer->path);
    }
    free(layers->all.items);
}

static bool list_layers(struct layers *layers, struct error *err)
{
    SCOPED(freep) char *cache = NULL;
    SCOPED(strv_done) struct strv names = {0};
    if (!home_path(LAYOUT_PYTHON_CACHE, &cache, err) || !fs_list(cache, &names, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    VEC_EACH(name, &names) {
        SCOPED(freep) char *path = path_join(cache, *name);
        struct stat st;
        if (lstat(path, &st) == 0 && S_ISDIR(st.st_mode)) {
            VEC_PUSH(&layers->all, (struct layer){TAKE(path), st.st_mtime * SECOND_MS});
        }
    }
    return true;
}

/* Adds the text of the environment's .pth files, which name the layers below it. */
static void read_chain(const char *environment, struct buf *out)
{
    SCOPED(freep) char *lib = path_join(environment, "lib");
    SCOPED(strv_done) struct strv versions = {0};
    struct error absent;
    fs_list(lib, &versions, &absent);
    VEC_EACH(version, &versions) {
        SCOPED(freep) char *site = xasprintf("%s/%s/site-packages", lib, *version);
        SCOPED(strv_done) struct strv names = {0};
        fs_list(site, &names, &absent);
        VEC_EACH(name, &names) {
            SCOPED(freep) char *path = path_join(site, *name);
            if (str_ends(*name, ".pth")) {
                fs_read(path, MIB, out, &absent);
            }
        }
    }
}

/* A job that is on its way to its script, or is on a cluster, may be about to use any layer. */
static void note_job(struct layers *layers, const struct job *job)
{
    bool is_over = job_is_over(job);
    const char *status = state_current(&job->state)->status;
    if (job->spec->image || (str_eq(status, STATE_QUEUED) && !job->spec->backend)) {
        return;
    }
    VEC_EACH(host, &job->spec->hosts) {
        SCOPED(freep)
        char *environment = layout_attempt_file(job->dir, job->state.attempt, *host, LAYOUT_VENV);
        SCOPED(buf_done) struct buf chain = {0};
        read_chain(environment, &chain);
        VEC_EACH(layer, &layers->all) {
            if (chain.len > 0 ? strstr(chain.data, path_base(layer->path)) != NULL : !is_over) {
                layer->last_used_ms =
                    MAX(layer->last_used_ms, is_over ? job->state.ended_ms : NEVER_MS);
            }
        }
    }
}

/* A running job that cannot be read is an error, since it may use any layer. */
static bool note_jobs(struct db *db, struct layers *layers, bool with_ended, struct error *err)
{
    SCOPED(strv_done) struct strv unended = {0};
    SCOPED(strv_done) struct strv all = {0};
    if (!db_unended_before(db, INT64_MAX, &unended, err) ||
        (with_ended && !db_names(db, &all, err))) {
        return false;
    }
    VEC_EACH(name, with_ended ? &all : &unended) {
        SCOPED(job_done) struct job job = {0};
        if (job_load(&job, db, *name, err)) {
            note_job(layers, &job);
        } else if (err->kind != ERROR_NOT_FOUND && strv_has(&unended, *name)) {
            return false;
        }
    }
    return true;
}

/* Once the layer is withdrawn, a job that wants it waits for the lock. One that had found it before
 * that shows in a second look at the jobs. */
static bool remove_unless_used(struct db *db, struct layers *layers, struct layer *layer,
                               struct error *err)
{
    SCOPED(fd_close) int lock = -1;
    bool was_ready;
    if (!venv_cache_withdraw(layer->path, &lock, &was_ready, err)) {
        layer->last_used_ms = NEVER_MS;
        return err->kind == ERROR_CONFLICT;
    }
    bool has_looked = note_jobs(db, layers, false, err);
    if (has_looked && layer->last_used_ms != NEVER_MS) {
        return tree_remove(layer->path, err);
    }
    return (!was_ready || venv_cache_publish(layer->path, err)) && has_looked;
}

bool prune_caches(struct prune *prune, struct error *err)
{
    SCOPED(layers_done) struct layers layers = {0};
    if (!list_layers(&layers, err) ||
        (layers.all.len > 0 && !note_jobs(prune->db, &layers, true, err))) {
        return error_wrap(err, "prune the cached requirements");
    }
    VEC_EACH(layer, &layers.all) {
        struct prune_item item = {PRUNE_CACHES, NULL, layer->path,
                                  .bytes = prune_measure(layer->path)};
        bool is_old = layer->last_used_ms <= prune->unused_since_ms[item.kind];
        if (is_old && !prune->is_dry && !remove_unless_used(prune->db, &layers, layer, err)) {
            return error_wrap(err, "prune the cached requirements");
        }
        item.fate = layer->last_used_ms == NEVER_MS ? PRUNE_IN_USE
                    : is_old                        ? PRUNE_FREED
                                                    : PRUNE_TOO_NEW;
        prune->report(&item, prune->arg);
    }
    return true;
}
