/* The folders that `train` mirrors itself: checkpoints when it is alone, and intermediate output.
 */
#include <string.h>

#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/train/train_internal.h"
#include "mirror/mirror.h"

/* Of SageMaker's 120 s, this leaves a quarter for the last flush. */
#define MIRRORED_GRACE_MS (90 * SECOND_MS)

/* Training does not wait long for the store of its intermediate output. */
#define INTERMEDIATE_TIMEOUT_MS MINUTE_MS

struct train_mirror {
    struct mirror *mirror;
    struct mirror_ending ending;
};

void train_mirror_free(struct train_mirror *folder)
{
    if (folder) {
        mirror_free(folder->mirror);
        free(folder);
    }
}
DEFINE_FREEP(struct train_mirror, train_mirror_free)

static bool open_folder(const struct train *train, struct mirror_options options,
                        struct train_mirror **ret_folder, struct error *err)
{
    SCOPED(train_mirror_freep) struct train_mirror *folder = xcalloc(1, sizeof(*folder));
    /* In output/, which any image's user can write, and which is not archived as a whole. */
    SCOPED(freep)
    char *state_dir =
        xasprintf("%s/output/.spotter/%s", train->base,
                  options.kind == MIRROR_CHECKPOINTS ? "checkpoints" : "intermediate");
    options.state_dir = state_dir;
    if (!fs_mkdirs(options.dir, 0777, err) || !mirror_open(&options, &folder->mirror, err)) {
        return false;
    }
    *ret_folder = TAKE(folder);
    return true;
}

static bool resume(void *arg, struct progress *progress, struct error *err)
{
    struct train_mirror *folder = arg;
    return mirror_resume(folder->mirror, progress, err);
}

static bool start(void *arg, struct progress *progress, struct error *err)
{
    struct train_mirror *folder = arg;
    return mirror_start(folder->mirror, progress, err);
}

static bool finish(void *arg, struct progress *progress, struct error *err)
{
    struct train_mirror *folder = arg;
    return mirror_finish(folder->mirror, &folder->ending, progress, err);
}

char *train_service_checkpoint_dir(const struct train *train)
{
    SCOPED(freep) char *path = path_join(train->base, "input/config/checkpointconfig.json");
    SCOPED_JSON json_t *file = NULL;
    struct error absent;
    if (!json_read(path, MIB, &file, &absent)) {
        return NULL;
    }
    const char *dir = json_get_str(file, "LocalPath");
    return path_clean(str_starts(dir ?: "", "/") ? dir : "/opt/ml/checkpoints");
}

static char *choose_checkpoint_dir(const struct train *train)
{
    const char *named = getenv("SPOTTER_CHECKPOINT_DIR");
    SCOPED(freep) char *synced = train_service_checkpoint_dir(train);
    SCOPED(freep)
    char *chosen = !str_empty(named) ? path_absolute(named)
                   : synced          ? xstrdup(synced)
                                     : path_join(train->base, "checkpoints");
    char *dir = path_clean(chosen);
    if (synced && (path_below(dir, synced) || path_below(synced, dir))) {
        log_warning("SageMaker syncs %s too, and may put marker files or a torn save there; remove "
                    "CheckpointConfig from the job, or name another folder in "
                    "SPOTTER_CHECKPOINT_DIR",
                    synced);
    }
    return dir;
}

/* Hosts are numbered in the order of their names, which is the same on all. */
static struct mirror_job describe_job(const struct config *config)
{
    struct mirror_job job = {.name = getenv("TRAINING_JOB_NAME") ?: config->job_name,
                             .hosts = config->hosts->items.len,
                             .keeps_final = true};
    VEC_EACH(host, &config->hosts->items) {
        job.host += strcmp((*host)->text ?: "", config->current_host) < 0;
    }
    job.host = MIN(job.host, MAX(job.hosts, 1) - 1);
    return job;
}

static bool read_policy(struct save_policy *policy, struct error *err)
{
    const char *keep = getenv("SPOTTER_KEEP");
    const char *gap = getenv("SPOTTER_SAVE_GAP");
    return (str_empty(keep) || save_policy_parse_keep(keep, &policy->keep, err) ||
            error_wrap(err, "SPOTTER_KEEP")) &&
           (str_empty(gap) || units_parse_time(gap, &policy->gap_ms, err) ||
            error_wrap(err, "SPOTTER_SAVE_GAP"));
}

static bool start_checkpoints(struct train *train, const char *uri, struct error *err)
{
    bool is_named = !str_empty(getenv("SPOTTER_CHECKPOINT_DIR"));
    SCOPED(freep) char *dir = choose_checkpoint_dir(train);
    strv_setenv(&train->env, "SPOTTER_CHECKPOINT_DIR", dir);
    SCOPED(own_files_done) struct own_files own = {.since_ns = clock_file_ns()};
    SCOPED(freep) char *inputs = path_join(train->base, "input");
    own_files_add(&own, train->base, train->base);
    own.inputs = fs_resolve(inputs);
    struct mirror_options options = {.kind = MIRROR_CHECKPOINTS,
                                     .label = "checkpoints",
                                     .dir = dir,
                                     .uri = uri,
                                     .job = describe_job(&train->config),
                                     .own = &own,
                                     .base = is_named ? NULL : train->base};
    SCOPED(train_mirror_freep) struct train_mirror *folder = NULL;
    if (!read_policy(&options.policy, err) || !open_folder(train, options, &folder, err) ||
        !runner_prepare(train->runner, resume, folder, train->upload_timeout_ms, err)) {
        return false;
    }
    train->grace_ms = MIN(train->grace_ms, MIRRORED_GRACE_MS);
    if (train->chatty) {
        log_info("mirroring %s to %s; after a stop the script has %s", dir, uri,
                 units_time(train->grace_ms).text);
    }
    train->checkpoints = TAKE(folder);
    return true;
}

static void start_intermediate(struct train *train, const char *uri)
{
    SCOPED(freep) char *dir = path_join(train->base, "output/intermediate");
    struct mirror_options options = {
        .kind = MIRROR_OUTPUT, .label = "intermediate output", .dir = dir, .uri = uri};
    SCOPED(train_mirror_freep) struct train_mirror *folder = NULL;
    int64_t idle_timeout_ms = MIN(train->upload_timeout_ms, INTERMEDIATE_TIMEOUT_MS);
    struct error err;
    if (open_folder(train, options, &folder, &err) &&
        runner_prepare(train->runner, start, folder, idle_timeout_ms, &err)) {
        train->intermediate = TAKE(folder);
    } else if (err.kind != ERROR_CANCELLED) {
        log_warning("intermediate output will not be uploaded: %s", err.text);
    }
}

bool train_start_mirrors(struct train *train, struct error *err)
{
    const char *uri = getenv("SPOTTER_CHECKPOINTS");
    if (train->alone && !str_empty(uri) && !start_checkpoints(train, uri, err)) {
        return err->kind != ERROR_CANCELLED && error_wrap(err, "SPOTTER_CHECKPOINTS");
    }
    if (train->config.intermediate_uri) {
        start_intermediate(train, train->config.intermediate_uri);
    }
    return true;
}

struct mirror *train_checkpoint_mirror(const struct train *train)
{
    return train->checkpoints ? train->checkpoints->mirror : NULL;
}

static bool flush(struct train *train, struct train_mirror *folder, struct error *err)
{
    if (!folder) {
        return true;
    }
    folder->ending = script_end_judge(&train->end).ending;
    return runner_conclude(train->runner, finish, folder, train->upload_timeout_ms, err);
}

bool train_finish_mirrors(struct train *train, struct error *err)
{
    bool stored = flush(train, train->checkpoints, err);
    struct error lesser;
    if (!flush(train, train->intermediate, &lesser)) {
        log_warning("not all intermediate output was uploaded: %s", lesser.text);
    }
    return stored || error_wrap(err, "the last checkpoints were not stored");
}
