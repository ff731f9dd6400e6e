#include "job/manage/default_places.h"

#include <string.h>

#include "backend/backends.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "job/manage/preflight.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "store/store.h"

static bool stop_at_object(const char *key, const struct store_object *object, void *found,
                           struct error *err)
{
    (void)key, (void)object;
    *(bool *)found = true;
    return error_set(err, ERROR_CANCELLED, "found an object");
}

/* A store that cannot be asked is left to the preflight, which says why. */
static bool holds_anything(const char *uri)
{
    if (!str_starts(uri, "s3://")) {
        return fs_exists(uri_display(uri));
    }
    SCOPED(store_freep) struct store *store = NULL;
    struct progress progress;
    struct error ignored;
    bool found = false;
    progress_init(&progress, PREFLIGHT_TIMEOUT_MS);
    if (store_open(uri, &store, &ignored)) {
        store_list(store, "", stop_at_object, &found, &progress, &ignored);
    }
    return found;
}

/* A removed job's checkpoints outlive it in a bucket, or while another job uses them. A new job of
 * the same name must not take them for its own. */
static bool unused_checkpoints(struct db *db, const char *bucket, const char *name, char **ret_uri,
                               struct error *err)
{
    SCOPED(freep) char *folder = path_join(bucket, name);
    for (int number = 1;; number++) {
        SCOPED(freep)
        char *leaf = number > 1 ? xasprintf("checkpoints-%d", number) : xstrdup("checkpoints");
        SCOPED(freep) char *uri = path_join(folder, leaf);
        SCOPED(strv_done) struct strv users = {0};
        if (!db_checkpoint_users(db, uri, &users, err)) {
            return false;
        }
        if (users.len == 0 && !holds_anything(uri)) {
            *ret_uri = TAKE(uri);
            return true;
        }
    }
}

/* Where a cluster without our disk puts what the job names no place for: beside its output, else
 * where the back end's options say, else in the bucket of its first named output. */
static char *bucket_for_cluster(const struct backend *backend, const json_t *request,
                                const json_t *settings)
{
    const json_t *named = json_array_get(json_object_get(settings, SETTING_OUTPUTS), 0);
    const char *key = str_after(json_get_str(named, "Uri") ?: "", "s3://");
    return xstrdup(request_get_str(request, "OutputDataConfig.S3OutputPath"))
               ?: backend->default_bucket(settings)
               ?: key ? xasprintf("s3://%.*s/spotter", (int)strcspn(key, "/"), key)
                      : NULL;
}

static bool find_default_bucket(const struct backend *backend, const json_t *request,
                                const json_t *settings, char **ret_uri, struct error *err)
{
    if (!backend->shares_files) {
        *ret_uri = bucket_for_cluster(backend, request, settings);
        return *ret_uri || error_set(err, ERROR_INVALID,
                                     "the cluster cannot store results on this machine; name a "
                                     "bucket that both reach, as in --output s3://BUCKET/jobs");
    }
    SCOPED(freep) char *path = NULL;
    /* A transform's answers go to s3://spotter/NAME by default, and clients read all there. */
    bool runs_model = job_kind_find(json_get_str(settings, SETTING_KIND))->runs_model;
    if (!home_path(runs_model ? LAYOUT_MODEL_BUCKET : LAYOUT_DEFAULT_BUCKET, &path, err)) {
        return false;
    }
    *ret_uri = xasprintf("file://%s", path);
    return true;
}

static void default_to(json_t *request, const char *field, const char *uri, json_t *settings,
                       const char *owned)
{
    if (!request_get(request, field)) {
        request_set(request, field, json_text(uri));
        request_set(settings, owned, str_starts(uri, "file://") ? json_true() : NULL);
    }
}

bool default_places_fill(struct db *db, json_t *request, json_t *settings, struct error *err)
{
    const struct backend *backend =
        backend_find(json_get_str(settings, SETTING_BACKEND)) ?: backends[BACKEND_LOCAL];
    SCOPED(freep) char *bucket = NULL;
    SCOPED(freep) char *checkpoints = NULL;
    if (!find_default_bucket(backend, request, settings, &bucket, err) ||
        (!request_get(request, "CheckpointConfig.S3Uri") &&
         !unused_checkpoints(db, bucket, json_get_str(request, "TrainingJobName"), &checkpoints,
                             err))) {
        return false;
    }
    default_to(request, "OutputDataConfig.S3OutputPath", bucket, settings, SETTING_OWNS_OUTPUT);
    default_to(request, "CheckpointConfig.S3Uri", checkpoints, settings, SETTING_OWNS_CHECKPOINTS);
    default_to(request, "TensorBoardOutputConfig.S3OutputPath", bucket, settings,
               SETTING_OWNS_TENSORBOARD);
    return true;
}
