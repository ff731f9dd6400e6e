#include "job/manage/remove.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/stream/job_stream.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/utf8.h"
#include "host/sandbox/sandbox.h"
#include "job/manage/own_folder.h"
#include "job/manage/written_files.h"
#include "job/record/own_store.h"
#include "spec/debug_hook.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "store/store.h"

#define SIZEABLE_BYTES MIB
#define STREAM_TIMEOUT_MS (5 * SECOND_MS)

/* A folder of the embedded store that Spotter chose for the job. */
struct place {
    enum written_place kind;
    const char *label;
    char *folder; /* without links */
    struct written_files files;
};

struct removal {
    const struct job *job;
    struct place_users *users;
    VEC(struct place) places;
};

static void removal_done(struct removal *removal)
{
    VEC_EACH(place, &removal->places) {
        free(place->folder);
        written_files_done(&place->files);
    }
    free(removal->places.items);
}

static bool survey(struct removal *removal, struct error *err)
{
    const struct spec *spec = removal->job->spec;
    /* Unless the request names a place for the tensors, they are beside the output. */
    const char *tensors = request_get(spec->request, DEBUG_HOOK_OUTPUT) ? NULL : spec->tensors.uri;
    const struct {
        enum written_place kind;
        const char *label;
        const char *setting;
        const char *uri;
    } chosen[] = {
        {WRITTEN_OUTPUT, "results", SETTING_OWNS_OUTPUT, spec->output_uri},
        {WRITTEN_LOGS, "TensorBoard files", SETTING_OWNS_TENSORBOARD, spec->tensorboard.uri},
        {WRITTEN_LOGS, "tensors", SETTING_OWNS_OUTPUT, tensors},
        {WRITTEN_CHECKPOINTS, "checkpoints", SETTING_OWNS_CHECKPOINTS, spec->checkpoints.uri},
    };
    for (size_t i = 0; i < ARRAY_LEN(chosen); i++) {
        struct place place = {chosen[i].kind, .label = chosen[i].label};
        if (!own_folder_find(spec, chosen[i].setting, chosen[i].uri, &place.folder, err)) {
            return false;
        }
        if (!place.folder) {
            continue;
        }
        if (!written_files_in_store(removal->job, place.kind, place.folder, &place.files, err)) {
            log_warning("%s; keeping them all", err->text);
            written_files_done(&place.files);
            place.files = (struct written_files){0};
        }
        VEC_PUSH(&removal->places, place);
    }
    return true;
}

static bool find_uses(const struct removal *removal, const struct place *place,
                      struct place_uses *out, struct error *err)
{
    const struct job *job = removal->job;
    return place_users_find(removal->users, job->db, job->id, place->folder, out, err);
}

struct loss {
    int64_t bytes;
    const struct written_file *largest;
};

static void add_loss(struct loss *loss, const struct written_files *files,
                     const struct place_uses *uses)
{
    VEC_EACH(file, &files->all) {
        if (place_uses_who(uses, file->path)) {
            continue;
        }
        loss->bytes += file->bytes;
        /* The mirror's own names mean nothing to a user. */
        bool is_telling = !store_key_is_private(file->path);
        if (!loss->largest || (is_telling && (file->bytes > loss->largest->bytes ||
                                              store_key_is_private(loss->largest->path)))) {
            loss->largest = file;
        }
    }
}

/* `named` is the job that the user asked for, and `*bytes` what its other jobs would lose. */
static bool check_loss(const struct removal *removal, const char *named, int64_t *bytes,
                       struct error *err)
{
    const struct job *job = removal->job;
    SCOPED(freep) char *dir = job_unstored_dir(job);
    if (dir) {
        return error_set(err, ERROR_CONFLICT,
                         "%s has files that were never stored, in %s; 'spotter resume' stores "
                         "them, and 'spotter rm --force' gives them up",
                         job->spec->name, dir);
    }
    SCOPED(written_files_done) struct written_files left = {0};
    struct loss loss = {0};
    written_files_left_behind(job, &left);
    add_loss(&loss, &left, &(struct place_uses){0});
    VEC_EACH(place, &removal->places) {
        SCOPED(place_uses_done) struct place_uses uses = {0};
        if (!find_uses(removal, place, &uses, err)) {
            return false;
        }
        add_loss(&loss, &place->files, &uses);
    }
    *bytes += loss.bytes;
    if (!loss.largest || *bytes < SIZEABLE_BYTES) {
        return true;
    }
    SCOPED(freep) char *shown = utf8_printable(loss.largest->path);
    return error_set(err, ERROR_CONFLICT,
                     "removing %s would delete the only copy of %s%s of files, such as %s; copy "
                     "what you need, then run 'spotter rm --force %s'",
                     named, str_eq(named, job->spec->name) ? "" : "at least ",
                     units_size(*bytes).text, shown, named);
}

static bool remove_if_empty(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg, (void)err;
    unlinkat(entry->dir, entry->name, AT_REMOVEDIR);
    return true;
}

/* Another job's folder may be empty only for the moment. */
static void prune(const struct place *place, const struct place_uses *uses)
{
    SCOPED(freep) char *parent = path_dir(place->folder);
    struct error absent;
    if (!place_uses_who(uses, place->folder)) {
        tree_walk(place->folder, NULL, remove_if_empty, NULL, &absent);
    }
    rmdir(place->folder);
    rmdir(parent);
}

static bool clear_place(const struct removal *removal, const struct place *place, struct error *err)
{
    SCOPED(place_uses_done) struct place_uses uses = {0};
    if (!find_uses(removal, place, &uses, err)) {
        return false;
    }
    SCOPED(place_uses_done) struct place_uses staying = {0};
    place_uses_staying(&uses, &staying);
    const char *user = NULL;
    VEC_EACH(file, &place->files.all) {
        const char *who = place_uses_who(&uses, file->path);
        user = user ?: place_uses_who(&staying, file->path);
        if (!who && unlink(file->path) < 0 && errno != ENOENT) {
            return error_errno(err, errno, "remove %s", file->path);
        }
    }
    const char *name = removal->job->spec->name;
    if (user || (place->files.has_others && staying.all.len > 0)) {
        log_info("keeping the %s in %s, which %s uses", user ? place->label : "files",
                 place->folder, user ?: staying.all.items[0]->job_name);
    } else if (place->files.has_others && uses.all.len == 0) {
        log_info("keeping the files in %s that %s did not write", place->folder, name);
    }
    prune(place, &uses);
    return true;
}

/* One is left only if every process of the job was killed, or the machine went down. */
static void remove_containers(const struct job *job)
{
    for (int number = 1; job->spec->needs_engine && number <= job->state.attempt; number++) {
        VEC_EACH(host, &job->spec->hosts) {
            SCOPED(attempt_done) struct attempt attempt = {0};
            struct error err;
            if (attempt_init(&attempt, job->dir, *host, number, &err)) {
                sandbox_finish(&attempt);
            }
        }
    }
}

/* It has the job's code and log. A store that is still down keeps them. */
static void remove_stream(const struct job *job)
{
    SCOPED(freep) char *mark = path_join(job->dir, LAYOUT_STREAM_LEFT);
    if (!fs_exists(mark)) {
        return;
    }
    SCOPED(freep) char *uri = job_stream_uri(job->spec);
    SCOPED(strv_done) struct strv env = {0};
    own_store_environment(job->spec, &env);
    SCOPED(store_freep) struct store *store = NULL;
    struct progress progress;
    struct error err;
    progress_init(&progress, STREAM_TIMEOUT_MS);
    if (!store_open_in(&env, uri, &store, &err) || !job_stream_remove(store, &progress, &err)) {
        log_warning("the code and the log of %s stay in %s: %s", job->spec->name, uri, err.text);
    }
}

/* Moved aside first, so that nobody finds it without its lock and makes another. */
static bool remove_folder(const struct job *job, struct error *err)
{
    SCOPED(freep) char *aside = xasprintf("%s.removed-%" PRId64, job->dir, job->id);
    return tree_remove(rename(job->dir, aside) == 0 ? aside : job->dir, err);
}

bool remove_job(const struct job *job, bool force, struct place_users *users, struct error *err)
{
    const struct spec *spec = job->spec;
    if (!state_has_ended(&job->state)) {
        return error_set(err, ERROR_CONFLICT, "%s is running; end it first with 'spotter stop %s'",
                         spec->name, spec->name);
    }
    SCOPED(fd_close) int lock = -1;
    if (!job_take_over(job, &lock, err)) {
        return false;
    }
    if (job_has_agent(job)) {
        return error_set(err, ERROR_CONFLICT, "%s is still storing its files; try again shortly",
                         spec->name);
    }
    SCOPED(removal_done) struct removal removal = {job, .users = users};
    if (!survey(&removal, err) ||
        (!force && !check_loss(&removal, spec->name, &(int64_t){0}, err))) {
        return false;
    }
    remove_containers(job);
    remove_stream(job);
    /* The row goes before the checkpoints, so that of two jobs that share them and are removed at
     * once, one is the last. The other files go first, since they may free a full disk. */
    VEC_EACH(place, &removal.places) {
        if (place->kind != WRITTEN_CHECKPOINTS && !clear_place(&removal, place, err)) {
            return false;
        }
    }
    if (!db_delete(job->db, job->id, err)) {
        return false;
    }
    VEC_EACH(place, &removal.places) {
        if (place->kind == WRITTEN_CHECKPOINTS && !clear_place(&removal, place, err)) {
            return false;
        }
    }
    return remove_folder(job, err);
}

/* None goes unless all may. */
bool remove_job_children(const struct job *job, bool force, struct place_users *users,
                         struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!state_has_ended(&job->state)) {
        return true; /* which remove_job refuses */
    }
    bool ok = db_children(job->db, job->id, &names, err);
    int64_t bytes = 0;
    for (size_t i = 0; ok && !force && i < names.len; i++) {
        SCOPED(job_done) struct job child = {0};
        SCOPED(removal_done) struct removal removal = {&child, .users = users};
        ok = job_load(&child, job->db, names.items[i], err) && survey(&removal, err) &&
             check_loss(&removal, job->spec->name, &bytes, err);
    }
    for (size_t i = 0; ok && i < names.len; i++) {
        SCOPED(job_done) struct job child = {0};
        ok = job_load(&child, job->db, names.items[i], err) && remove_job(&child, true, users, err);
    }
    return ok;
}
