#include "server/serving/routes.h"

#include <pthread.h>

#include "spec/layout.h"
#include "spec/model.h"
#include "spec/request.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *known; /* Routes by endpoint, and Calls by job */

static json_t *table(const char *name)
{
    known = known ?: json_object();
    return json_ensure_object(known, name);
}

static void count_call(const char *job, int change)
{
    int64_t calls = json_get_int(table("Calls"), job, 0) + change;
    json_set_int(table("Calls"), job, calls);
    if (calls == 0) {
        json_object_del(table("Calls"), job);
    }
}

char *routes_door_of(const struct job *job)
{
    return layout_attempt_file(job->dir, job->state.attempt, LAYOUT_FIRST_HOST,
                               "ml/output/" MODEL_DOOR);
}

void routes_set(const char *endpoint, const struct job *job)
{
    SCOPED(freep) char *door = job ? routes_door_of(job) : NULL;
    pthread_mutex_lock(&lock);
    json_object_del(table("Routes"), endpoint);
    if (job) {
        json_object_set_new(
            table("Routes"), endpoint,
            json_pack("{ss so ss?}", "Job", job->spec->name, "Door", json_string_nocheck(door),
                      "Variant", request_get_str(job->spec->own_request, "Variant.VariantName")));
    }
    pthread_mutex_unlock(&lock);
}

bool routes_enter(const char *endpoint, struct route *route)
{
    pthread_mutex_lock(&lock);
    const json_t *found = json_object_get(table("Routes"), endpoint);
    if (found) {
        *route = (struct route){xstrdup(json_get_str(found, "Job")),
                                xstrdup(json_get_str(found, "Door")),
                                xstrdup(json_get_str(found, "Variant") ?: "")};
        count_call(route->job, 1);
    }
    pthread_mutex_unlock(&lock);
    return route->job != NULL;
}

void routes_leave(struct route *route)
{
    if (route->job) {
        pthread_mutex_lock(&lock);
        count_call(route->job, -1);
        pthread_mutex_unlock(&lock);
    }
    free(route->job);
    free(route->door);
    free(route->variant);
}

bool routes_is_idle(const char *job)
{
    pthread_mutex_lock(&lock);
    bool is_idle = !json_object_get(table("Calls"), job);
    pthread_mutex_unlock(&lock);
    return is_idle;
}
