#include "server/s3/s3_write_guard.h"

#include <pthread.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "db/db.h"
#include "server/s3/job_places.h"

/* A job's request never changes, so each is read only once, and not at every write. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job_places known;
static int64_t last_id;

static bool learn_new_jobs(struct db *db, const char *store_root, struct error *err)
{
    SCOPED(db_cursor_done)
    struct db_cursor cursor = {DB_BY_ID, .ascending = true, .text = xstrdup(""), .id = last_id};
    for (const char *name; (name = db_cursor_next(db, &cursor, err));) {
        SCOPED(spec_freep) struct spec *spec = NULL;
        int64_t id;
        if (db_find(db, name, &id, &spec, err)) {
            job_places_add(&known, store_root, id, spec);
        } else if (err->kind == ERROR_SYSTEM) {
            return false; /* A job that is damaged or gone names no place, but this one may. */
        }
    }
    last_id = cursor.failed ? last_id : cursor.id;
    return !cursor.failed;
}

static bool find_id(struct db *db, const char *name, int64_t *ret_id, struct error *err)
{
    SCOPED(spec_freep) struct spec *spec = NULL;
    return db_find(db, name, ret_id, &spec, err);
}

static bool check_path(struct db *db, int64_t writer, const char *path, struct error *err)
{
    for (const struct job_place *place; (place = job_places_obstacle(&known, writer, path));) {
        int64_t id = 0;
        if (!find_id(db, place->job_name, &id, err) && err->kind != ERROR_NOT_FOUND) {
            return false;
        }
        if (id == place->job_id) {
            return error_set(err, ERROR_DENIED,
                             "a job's key cannot change the %s of the job %s; write elsewhere",
                             place->what, place->job_name);
        }
        job_places_drop(&known, place->job_id); /* It has been removed since. */
    }
    return true;
}

bool s3_write_guard_check(const char *store_root, const char *job_name, const char *bucket,
                          const char *key, struct error *err)
{
    SCOPED(db_freep) struct db *db = NULL;
    int64_t writer;
    if (!db_open(&db, err) || !find_id(db, job_name, &writer, err)) {
        return false;
    }
    /* A bucket may be a link, and a job of `spotter run` names its places as files. */
    SCOPED(freep) char *folder = path_join(store_root, bucket);
    SCOPED(freep) char *real_folder = fs_resolve(folder);
    SCOPED(freep) char *path = xasprintf("%s%s%s", folder, *key ? "/" : "", key);
    SCOPED(freep) char *real = xasprintf("%s%s%s", real_folder, *key ? "/" : "", key);
    pthread_mutex_lock(&lock);
    bool ok = learn_new_jobs(db, store_root, err) && check_path(db, writer, path, err) &&
              check_path(db, writer, real, err);
    pthread_mutex_unlock(&lock);
    return ok;
}
