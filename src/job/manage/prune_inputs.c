/* Frees this machine's input caches (cache/cache.h): the home's, and those that it has as a node.
 */
#include "backend/backends.h"
#include "base/home.h"
#include "cache/cache.h"
#include "job/manage/prune.h"
#include "spec/layout.h"
#include "sys/scheduler.h"

static void prune_one(struct prune *prune, const char *dir)
{
    SCOPED(cache_freep) struct cache *cache = cache_new(dir, -1);
    struct cache_pruning pruning =
        cache_prune(cache, prune->unused_since_ms[PRUNE_CACHES], prune->is_dry);
    const int64_t bytes[] = {[PRUNE_FREED] = pruning.freed_bytes,
                             [PRUNE_TOO_NEW] = pruning.new_bytes,
                             [PRUNE_IN_USE] = pruning.pinned_bytes};
    for (enum prune_fate fate = 0; fate < ARRAY_LEN(bytes); fate++) {
        if (bytes[fate] > 0) {
            prune->report(&(struct prune_item){PRUNE_CACHES, NULL, dir, bytes[fate], fate},
                          prune->arg);
        }
    }
}

static void add_node_cache(struct strv *dirs, const char *scratch_setting)
{
    SCOPED(freep) char *dir = layout_node_cache(layout_scratch(scratch_setting));
    if (!strv_has(dirs, dir)) {
        strv_add(dirs, dir);
    }
}

bool prune_inputs(struct prune *prune, const struct strv *names, struct error *err)
{
    SCOPED(strv_done) struct strv dirs = {0};
    char *own;
    if (!home_path(LAYOUT_INPUT_CACHE, &own, err)) {
        return false;
    }
    strv_add_owned(&dirs, own);
    VEC_EACH(name, names) {
        SCOPED(job_done) struct job job = {0};
        struct error reported_later;
        if (job_load(&job, prune->db, *name, &reported_later) && backend_of(job.spec)->remote &&
            backend_of(job.spec)->shares_files) {
            add_node_cache(&dirs, json_get_str(job.spec->settings, SETTING_SCRATCH));
        }
    }
    if (scheduler_runs_us()) {
        add_node_cache(&dirs, NULL);
    }
    VEC_EACH(dir, &dirs) {
        prune_one(prune, *dir);
    }
    return true;
}
