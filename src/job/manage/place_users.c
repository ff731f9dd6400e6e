#include "job/manage/place_users.h"

#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "spec/request.h"

struct reading {
    struct place_users *users;
    const char *home_store;
    const struct spec *spec;
    bool is_leaving;
};

void place_users_done(struct place_users *users)
{
    VEC_EACH(use, &users->all) {
        free(use->job_name);
        free(use->path);
    }
    free(users->all.items);
    free(users->leaving.items);
}

void place_uses_done(struct place_uses *uses)
{
    free(uses->all.items);
}

/* A job's record does not show whether a variable made its s3:// URIs mean the embedded store, so
 * any of them may. */
static void add_use(const struct reading *reading, const char *uri, bool is_input)
{
    const char *key = uri ? str_after(uri, "s3://") : NULL;
    if (!key && (!uri || *uri_display(uri) != '/')) {
        return;
    }
    const char *store = json_get_str(reading->spec->settings, SETTING_EMBEDDED_STORE);
    SCOPED(freep)
    char *path = key ? path_join(store ?: reading->home_store, key) : xstrdup(uri_display(uri));
    SCOPED(freep) char *real = fs_resolve(path);
    const struct place_use use = {reading->users->last_id,
                                  xstrdup(reading->spec->name),
                                  path_clean(real),
                                  key && is_input && !str_ends(key, "/"),
                                  uri == reading->spec->checkpoints.uri,
                                  reading->is_leaving};
    VEC_PUSH(&reading->users->all, use);
}

static void add_job(int64_t id, const struct spec *spec, void *arg)
{
    struct reading *reading = arg;
    reading->users->last_id = id;
    reading->spec = spec;
    reading->is_leaving = false;
    VEC_EACH(leaving, &reading->users->leaving) {
        reading->is_leaving |= *leaving == id;
    }
    VEC_EACH(channel, &spec->channels) {
        add_use(reading, channel->uri, true);
    }
    add_use(reading, spec->code_uri, false);
    add_use(reading, spec->saves.from, false);
    SCOPED(spec_destinations_done) struct spec_destinations destinations = {0};
    spec_destinations(spec, &destinations);
    VEC_EACH(destination, &destinations.all) {
        add_use(reading, destination->uri, false);
    }
}

static bool covers(const struct place_use *use, const char *path)
{
    return use->is_key_prefix ? str_starts(path, use->path) : path_below(path, use->path) != NULL;
}

bool place_users_find(struct place_users *users, struct db *db, int64_t job_id, const char *folder,
                      struct place_uses *out, struct error *err)
{
    SCOPED(freep) char *home_store = NULL;
    if (!home_path("store", &home_store, err) ||
        !db_specs_after(db, users->last_id, add_job,
                        &(struct reading){users, .home_store = home_store}, err)) {
        return false;
    }
    VEC_EACH(use, &users->all) {
        if (use->job_id == job_id || !(covers(use, folder) || path_below(use->path, folder))) {
            continue;
        }
        SCOPED(state_done) struct state state = {0};
        if (db_read_state(db, use->job_id, &state, err) || err->kind != ERROR_NOT_FOUND) {
            VEC_PUSH(&out->all, use);
        }
    }
    return true;
}

void place_uses_staying(const struct place_uses *uses, struct place_uses *out)
{
    VEC_EACH(use, &uses->all) {
        if (!(*use)->is_leaving) {
            VEC_PUSH(&out->all, *use);
        }
    }
}

const char *place_uses_who(const struct place_uses *uses, const char *path)
{
    VEC_EACH(use, &uses->all) {
        if (covers(*use, path)) {
            return (*use)->job_name;
        }
    }
    return NULL;
}
