/* Alone, `train` watches its script for stalls and finds a failure's cause. Under an agent the
 * agent does both, from outside. */
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "host/train/train_internal.h"

static void add_folder(struct strv *pairs, const char *path)
{
    if (!str_empty(path) && !strv_has(pairs, path)) {
        strv_add(pairs, path);
        strv_add(pairs, path);
    }
}

static void list_folders(const struct train *train, struct strv *pairs)
{
    static const char *const names[] = {"model", "output", "checkpoints"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        SCOPED(freep) char *path = path_join(train->base, names[i]);
        add_folder(pairs, path);
    }
    SCOPED(freep) char *synced = train_service_checkpoint_dir(train);
    add_folder(pairs, synced);
    add_folder(pairs, strv_getenv(&train->env, "SPOTTER_CHECKPOINT_DIR"));
}

bool train_run_watched(struct train *train, const struct supervisor_options *options,
                       const struct supervisor_result **ret_result, struct error *err)
{
    const struct config *config = &train->config;
    SCOPED(strv_done) struct strv names = {0};
    VEC_EACH(item, &config->hyperparameters->items) {
        strv_add(&names, (*item)->key);
    }
    SCOPED(strv_done) struct strv folders = {0};
    list_folders(train, &folders);
    SCOPED(freep) char *failure_path = path_join(train->base, "output/failure");
    const struct watchdog_options watching = {
        .policy = train->stall,
        .program = config->entry_point,
        .host = config->hosts->items.len > 1 ? config->current_host : NULL,
        .peers = train->peers,
        .code_dirs = (char *[]){config->code_dir, NULL},
        .hyperparameters = names.items,
        .folders = folders.items,
        .failure_path = failure_path,
    };
    SCOPED(watchdog_freep) struct watchdog *watchdog = NULL;
    if (!runner_watch(train->runner, options, &watching, ret_result, &watchdog, err)) {
        return false;
    }
    const struct supervisor_result *result = *ret_result;
    bool script_wrote = fs_exists(failure_path);
    const struct watchdog_end end = {.failed = result->status.code != 0 && !result->killed &&
                                               !train->for_peer,
                                     .status = result->status,
                                     .for_peer = train->for_peer};
    train->diagnosis = watchdog_conclude(watchdog, &end);
    train->report.status.code = watchdog_exit_code(watchdog, result->status.code);
    train->report.failure = xstrdup(json_get_str(train->diagnosis, "Reason"));
    train->failure_is_ours = !script_wrote;
    return true;
}
