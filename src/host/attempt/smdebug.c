#include "host/attempt/smdebug.h"

#include "base/path.h"
#include "store/store.h"

#define END_MARKER "training_job_end.ts"

enum { HOOK, CHECKPOINTS, TENSORBOARD, FILES };

static const char *const variables[FILES] = {
    [HOOK] = "SMDEBUG_CONFIG_FILE_PATH",
    [CHECKPOINTS] = "CHECKPOINT_CONFIG_FILE_PATH",
    [TENSORBOARD] = "TENSORBOARD_CONFIG_FILE_PATH",
};

/* The form of a file that has the host's paths, not the script's. */
static char *host_form(const struct attempt *attempt, size_t file)
{
    return xasprintf("%s/%s.json", attempt->dir, variables[file]);
}

static bool write_config(const struct attempt *attempt, size_t file, const char *path,
                         const char *local_path, struct error *err)
{
    SCOPED_JSON json_t *config =
        file == HOOK ? json_copy((json_t *)attempt->spec->debug_hook) : json_object();
    json_set_str(config, "LocalPath", local_path);
    return json_write(path, config, 0644, err);
}

bool smdebug_configure(const struct attempt *attempt, struct error *err)
{
    if (!attempt->tensors.dir) {
        return true;
    }
    const char *const dirs[FILES] = {
        [HOOK] = attempt->tensors.dir,
        [CHECKPOINTS] = attempt->checkpoints.dir,
        [TENSORBOARD] = attempt->tensorboard.dir,
    };
    SCOPED(freep) char *usual = path_join(attempt->ml, "input/config/debughookconfig.json");
    bool ok = write_config(attempt, HOOK, usual, attempt->tensors.spec->path, err);
    for (size_t file = 0; ok && file < FILES; file++) {
        SCOPED(freep) char *path = host_form(attempt, file);
        ok = write_config(attempt, file, path, dirs[file], err);
    }
    return ok;
}

void smdebug_add_variables(struct strv *env, const struct attempt *attempt)
{
    for (size_t file = 0; attempt->tensors.dir && file < FILES; file++) {
        SCOPED(freep) char *path = host_form(attempt, file);
        strv_setenv(env, variables[file], path);
    }
}

/* No host knows whether another attempt will follow its own. */
static bool withdraw_end(const struct attempt *attempt, struct progress *progress,
                         struct error *err)
{
    SCOPED(store_freep) struct store *store = NULL;
    SCOPED(strv_done) struct strv keys = {0};
    strv_add(&keys, END_MARKER);
    return store_open(attempt->tensors.spec->uri, &store, err) &&
           store_delete(store, &keys, progress, err);
}

bool smdebug_start(const struct attempt *attempt, struct progress *progress, struct error *err)
{
    bool may_be_marked = attempt->host_index == 0 && attempt->number > 1;
    return !attempt->tensors.dir || ((!may_be_marked || withdraw_end(attempt, progress, err)) &&
                                     mirror_start(attempt->tensors.mirror, progress, err));
}

bool smdebug_mark_end(const struct attempt *attempt, struct progress *progress, struct error *err)
{
    SCOPED(store_freep) struct store *store = NULL;
    return !attempt->tensors.dir ||
           (store_open(attempt->tensors.spec->uri, &store, err) &&
            store_write(store, END_MARKER, "", 0, NULL, progress, NULL, err)) ||
           error_wrap(err, "mark the end of the debug output");
}
