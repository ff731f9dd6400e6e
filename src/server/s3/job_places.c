#include "server/s3/job_places.h"

#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/request.h"

#define CODE "code"

/* The channels in which the SDKs send what a job runs. */
static const char *const code_channels[] = {
    "code", "sm_drivers", "recipe", "sm_rf_user_ws", "sagemaker_remote_function_bootstrap",
};

struct adder {
    struct job_places *places;
    const char *store_root;
    int64_t job_id;
    const char *job_name;
};

static void add_prefix(const struct adder *adder, const char *what, const char *path,
                       bool is_folder)
{
    const struct job_place place = {
        adder->job_id, xstrdup(adder->job_name), what,
        xasprintf("%s%s", path, is_folder && !str_ends(path, "/") ? "/" : "")};
    VEC_PUSH(&adder->places->all, place);
}

/* Unless it `is_folder`, the place is all that starts with `uri`, as in an S3 listing. */
static void add(const struct adder *adder, const char *what, const char *uri, bool is_folder)
{
    const char *key = str_after(uri ?: "", "s3://");
    const char *file = str_after(uri ?: "", "file://");
    if (!key && !file) {
        return;
    }
    SCOPED(freep) char *path = key ? path_join(adder->store_root, key) : xstrdup(file);
    SCOPED(freep) char *real = fs_resolve(path);
    is_folder = is_folder || file || str_ends(path, "/") || !strchr(key, '/');
    add_prefix(adder, what, path, is_folder);
    if (!str_eq(real, path)) {
        add_prefix(adder, what, real, is_folder);
    }
}

void job_places_add(struct job_places *places, const char *store_root, int64_t job_id,
                    const struct spec *spec)
{
    const struct adder adder = {places, store_root, job_id, spec->name};
    const char *code = spec->code_uri;
    add(&adder, CODE, code, true);
    VEC_EACH(channel, &spec->channels) {
        for (size_t i = 0; i < ARRAY_LEN(code_channels); i++) {
            if (str_eq(channel->name, code_channels[i])) {
                add(&adder, CODE, channel->uri, false);
            }
        }
    }
    SCOPED(spec_destinations_done) struct spec_destinations destinations = {0};
    spec_destinations(spec, &destinations);
    VEC_EACH(destination, &destinations.all) {
        add(&adder, destination->uri == spec->checkpoints.uri ? "checkpoints" : "results",
            destination->uri, true);
    }
    SCOPED(freep) char *root = request_hyperparameter(spec->request, "sagemaker_s3_output");
    if (!str_empty(root)) {
        SCOPED(freep) char *leaf = path_join(spec->name, "output/intermediate");
        SCOPED(freep) char *intermediate = path_join(root, leaf);
        add(&adder, "results", intermediate, true);
    }
}

static void place_done(struct job_place *place)
{
    free(place->job_name);
    free(place->prefix);
}

void job_places_done(struct job_places *places)
{
    VEC_EACH(place, &places->all) {
        place_done(place);
    }
    free(places->all.items);
}

void job_places_drop(struct job_places *places, int64_t job_id)
{
    size_t kept = 0;
    VEC_EACH(place, &places->all) {
        if (place->job_id == job_id) {
            place_done(place);
        } else {
            places->all.items[kept++] = *place;
        }
    }
    places->all.len = kept;
}

const struct job_place *job_places_obstacle(const struct job_places *places, int64_t writer,
                                            const char *path)
{
    SCOPED(freep) char *as_folder = xasprintf("%s%s", path, str_ends(path, "/") ? "" : "/");
    size_t own_len = 0;
    VEC_EACH(place, &places->all) {
        /* Code that two jobs share is not for either of them to change. */
        if (place->job_id == writer && !str_eq(place->what, CODE) &&
            str_starts(as_folder, place->prefix)) {
            own_len = MAX(own_len, strlen(place->prefix));
        }
    }
    VEC_EACH(place, &places->all) {
        /* An object that has the name of a folder on the way to a place would block that place. */
        bool blocks = !str_ends(path, "/") && str_starts(place->prefix, as_folder);
        if (place->job_id != writer && strlen(place->prefix) > own_len &&
            (blocks || str_starts(path, place->prefix))) {
            return place;
        }
    }
    return NULL;
}
